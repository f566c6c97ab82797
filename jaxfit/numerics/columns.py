"""A tall matrix held so that XLA can work on its points as it reads them.

A few columns stay apart, as vectors: joining them would interleave them in memory, and nothing would vectorise.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp

from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import FEW_COLUMNS, cross, product, sum_each, symmetric


class Columns(NamedTuple):
    parts: list[Array]
    """A vector (n,) for each column, or one matrix (k, n) for all. Either way the points are on the last axis."""

    @staticmethod
    def affine(features: Array, matrix: Array, offset: Array) -> "Columns":
        """features @ matrix + offset."""
        if len(offset) > FEW_COLUMNS:
            return Columns([(product(features, matrix) + offset).T])
        return Columns([product(features, matrix[:, j]) + offset[j] for j in range(len(offset))])

    def after_constant(self, value: Array) -> "Columns":
        """With a first column that holds one value."""
        constant = jnp.full(self.parts[0].shape[-1], value)
        return Columns([constant, *self.parts] if self.are_apart else [jnp.vstack([constant, *self.parts])])

    @property
    def are_apart(self) -> bool:
        return self.parts[0].ndim == 1

    @property
    def width(self) -> int:
        return len(self.parts if self.are_apart else self.parts[0])

    def map(self, function: Callable[[Array], Array]) -> "Columns":
        return Columns([function(part) for part in self.parts])

    def times(self, factors: Array) -> "Columns":
        """Each row times its factor."""
        return self.map(lambda part: part * factors)

    def squared_lengths(self) -> Array:
        """Of the rows."""
        first, *rest = (part**2 for part in self.parts)
        return sum(rest, first) if self.are_apart else first.sum(axis=0)

    def gram(self) -> Array:
        """AᵀA."""
        if not self.are_apart:
            return cross(self.parts[0].T, self.parts[0].T)
        pairs = list(combinations_with_replacement(range(self.width), 2))
        sums = sum_each([self.parts[i] * self.parts[j] for i, j in pairs])
        return symmetric(dict(zip(pairs, sums, strict=True)), self.width)


def delayed(values: Array) -> Array:
    """Each point's value from the point before, and zero for the first."""
    return jnp.pad(values[..., :-1], [(0, 0)] * (values.ndim - 1) + [(1, 0)])


def picked(values: Array, points: Array, otherwise: float) -> Array:
    """The values at these points, and `otherwise` for any that are out of range."""
    return jnp.asarray(values).at[..., points].get(mode="fill", fill_value=otherwise, wrap_negative_indices=False)
