"""The uncertainty of a fitted curve."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.floats import Array
from jaxfit.numerics.linalg import semidefinite_root
from jaxfit.numerics.sums import product

MOST_UNKNOWN_COLUMNS = 64
"""A larger root that is NaN throughout is kept as one column."""


def root_columns(terms: int, known: bool) -> int:
    return terms if known or terms <= MOST_UNKNOWN_COLUMNS else 1


class Errors(NamedTuple):
    """A square root of the covariance, which stays in range where the covariance would not.

    At features f, the fitted value has variance level_error² + |level_root + f @ root|².
    """

    level_error: Array
    """The part of the level's error that is independent of the slopes."""
    level_root: Array
    """The part that it shares with them."""
    root: Array
    """That of the slopes."""

    def times(self, factor: Array) -> "Errors":
        """Scaled. A factor of NaN is kept out of the product, where it would spoil the derivatives of the line."""
        known = factor == factor
        return Errors(*(jnp.where(known, part * jnp.where(known, factor, 1), np.nan) for part in self))

    @staticmethod
    def unknown(slopes: Array) -> "Errors":
        root = jnp.full((len(slopes), root_columns(len(slopes), known=False)), np.nan, slopes.dtype)
        return Errors(root[0, 0], root[0], root)

    @staticmethod
    def from_covariance(covariance: Array, intercept: bool) -> "Errors":
        """From the covariance of (intercept, slopes), or of the slopes alone."""
        root = semidefinite_root(covariance)
        if intercept:
            return Errors(root[0, 0], root[0, 1:], root[1:, 1:])
        return Errors(jnp.zeros_like(root[0, 0]), jnp.zeros_like(root[0]), root)

    def sandwich(self, meat: Array, intercept: bool) -> "Errors":
        """The errors if the whitened score has covariance `meat` rather than the identity."""
        inner = Errors.from_covariance(meat, intercept)
        level_root = self.level_error * inner.level_root + product(self.level_root, inner.root)
        return Errors(self.level_error * inner.level_error, level_root, product(self.root, inner.root))
