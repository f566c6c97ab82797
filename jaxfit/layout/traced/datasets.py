"""The layouts of a traced fit, each as datasets that can be read by number."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields
from jaxfit.layout.grouping import Bucket, rows_by_group
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


class Datasets(Protocol):
    @property
    def count(self) -> int: ...

    @property
    def n(self) -> int: ...

    def __getitem__(self, number: Array) -> Fields: ...

    def map(self, function: Callable[..., Estimate], *others: Estimate) -> Estimate:
        """`function` of each dataset's fields and of its entries in the others, in a way that suits derivatives."""


Revision = Callable[[Datasets, Estimate], Estimate]
"""Gives new estimates of dense datasets, from their old ones."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    own: Fields
    """With a first axis of datasets."""
    shared: Fields

    @staticmethod
    def of(fields: Fields, batch: tuple[int, ...]) -> "Batch":
        rank, count = len(batch), math.prod(batch)
        own: Fields = {}
        shared: Fields = {}
        for name, values in fields.items():
            points = values.shape[rank:]
            if count > 1 and math.prod(values.shape[:rank]) == 1:
                shared[name] = values.reshape(points)
            else:
                own[name] = jnp.broadcast_to(values, batch + points).reshape(count, *points)
        return Batch(own, shared)

    @property
    def count(self) -> int:
        return len(next(iter(self.own.values())))

    @property
    def n(self) -> int:
        return next(iter(self.own.values())).shape[1]

    def __getitem__(self, number: Array) -> Fields:
        return {name: lax.dynamic_index_in_dim(v, number, keepdims=False) for name, v in self.own.items()} | self.shared

    def map(self, function: Callable[..., Estimate], *others: Estimate) -> Estimate:
        if self.count == 1:  # as it is, so that the points may stay sharded and a solver's branches stay branches
            return function(take(self.own, 0), *take(others, 0)).map(lambda values: values[None])
        return jax.vmap(lambda own, *rest: function(own | self.shared, *rest))(self.own, *others)

    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        return revise(self, estimates)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """The window that ends at each point of a series. Those that are not `complete` hold only gaps."""

    series: Fields
    complete: Array
    n: int = field(metadata={"static": True})
    at_once: int = field(metadata={"static": True})
    """Windows overlap, so all of them together would take many times the memory of the series."""

    @property
    def count(self) -> int:
        return len(self.complete)

    def __getitem__(self, number: Array) -> Fields:
        start = jnp.maximum(number - self.n + 1, 0)
        points = {name: lax.dynamic_slice_in_dim(values, start, self.n) for name, values in self.series.items()}
        return points | {"y": jnp.where(self.complete[number], points["y"], np.nan)}

    def map(self, function: Callable[..., Estimate], *others: Estimate) -> Estimate:
        def of_one(number: Array, *rest: Estimate) -> Estimate:
            return function(self[number], *rest)

        numbers = jnp.arange(self.count, dtype=np.int32)
        if self.count <= self.at_once:
            return jax.vmap(of_one)(numbers, *others)
        estimates: Estimate = lax.map(lambda one: of_one(*one), (numbers, *others), batch_size=self.at_once)
        return estimates

    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        return revise(self, estimates)


@dataclass(frozen=True)
class GroupsOfBucket:
    """In each series in turn, the groups whose rows these are."""

    series: Batch
    rows: Array

    @property
    def count(self) -> int:
        return self.series.count * len(self.rows)

    @property
    def n(self) -> int:
        return self.rows.shape[1]

    def __getitem__(self, number: Array) -> Fields:
        series, rows = number // len(self.rows), self.rows[number % len(self.rows)]
        points = take(self.series.own, (series, rows)) | take(self.series.shared, rows)
        return points | {"y": jnp.where(rows >= 0, points["y"], np.nan)}

    def map(self, function: Callable[..., Estimate], *others: Estimate) -> Estimate:
        numbers = jnp.arange(self.count, dtype=np.int32)
        return jax.vmap(lambda number, *rest: function(self[number], *rest))(numbers, *others)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Groups:
    """The groups of each series. Their estimates have the shape (series, groups), and per point (series, n)."""

    series: Batch
    codes: Array
    order: Array | None
    """The rows by group, if the host has sorted them."""
    buckets: list[Bucket]

    @property
    def size(self) -> int:
        return sum(len(bucket.groups) for bucket in self.buckets)

    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        order = rows_by_group(self.codes) if self.order is None else self.order
        for bucket in self.buckets:
            estimates = self._with_bucket(revise, estimates, bucket.groups, bucket.rows(order))
        return estimates

    def _with_bucket(self, revise: Revision, estimates: Estimate, groups: Array, rows: Array) -> Estimate:
        def part_of(values: Array, places: Array) -> Array:
            return values[:, places].reshape(-1, *places.shape[1:], *values.shape[2:])

        def with_part(values: jax.Array, part: Array, places: Array) -> Array:
            part = part.reshape(self.series.count, len(places), *part.shape[1:])
            return values.at[:, places].set(part, mode="drop", wrap_negative_indices=False)

        places = estimates.map(lambda _: groups)._replace(per_point=dict.fromkeys(estimates.per_point, rows))
        parts = revise(GroupsOfBucket(self.series, rows), estimates.map(part_of, places))
        return estimates.map(with_part, parts, places)
