"""A traced batch of dense datasets."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxfit.contract import Estimate, Fields
from jaxfit.layout.kernels.batch import map_each
from jaxfit.layout.traced.executor import Revision
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    own: Fields
    """With a first axis of datasets. One dataset alone has none of these."""
    shared: Fields

    @staticmethod
    def of(fields: Fields, batch: tuple[int, ...]) -> "Batch":
        rank, count = len(batch), math.prod(batch)
        own: Fields = {}
        shared: Fields = {}
        for name, values in fields.items():
            points = values.shape[rank:]
            if math.prod(values.shape[:rank]) == 1:
                shared[name] = values.reshape(points)
            else:
                own[name] = jnp.broadcast_to(values, batch + points).reshape(count, *points)
        return Batch(own, shared)

    @property
    def count(self) -> int:
        return max(map(len, self.own.values()), default=1)

    @property
    def n(self) -> int:
        return (self.own | self.shared)["y"].shape[-1]

    def reader(self) -> Callable[[Array], Fields]:
        # A loop would be given a copy of x, had it kept the axis of one feature that the user's array lacks.
        bare = {name: values[..., 0] if values.shape[2:] == (1,) else values for name, values in self.own.items()}

        def read(number: Array) -> Fields:
            rows = {name: lax.dynamic_index_in_dim(values, number) for name, values in bare.items()}
            return {name: row.reshape(self.own[name].shape[1:]) for name, row in rows.items()} | self.shared

        return read

    def map(self, function: Callable[..., Estimate], *others: Estimate, size: int | None = None) -> Estimate:
        if self.count == 1:  # as it is, so that a solver's branches stay branches
            return function(self.shared, *take(others, 0)).map(lambda values: values[None])
        return map_each(lambda own, *rest: function(own | self.shared, *rest), self.own, *others, size=size)

    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        return revise(self, estimates)
