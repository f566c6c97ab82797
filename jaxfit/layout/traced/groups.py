"""One traced fit per group: by scattering a method's sums where it has them, else as dense batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Fields, Grouping, Stage
from jaxfit.layout.grouping import Bucket, buckets, group_sizes, rows_by_group
from jaxfit.layout.kernels.batch import map_each
from jaxfit.layout.kernels.groups import finish_groups, frames_from, scatter_sums
from jaxfit.layout.traced.batch import Batch
from jaxfit.layout.traced.executor import Executor, Revision, all_again
from jaxfit.numerics.control import only_if, take
from jaxfit.numerics.floats import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Membership:
    """A grouping as a program takes it."""

    codes: Array
    sorted_rows: Array | None
    sizes: Array
    buckets: tuple[Bucket, ...] = field(metadata={"static": True})

    @staticmethod
    def of(grouping: Grouping, sorts_on_host: bool, pads: bool | None) -> "Membership":
        """Where `pads` is None, no buckets are needed."""
        codes, sizes = grouping.codes, group_sizes(grouping)
        order = rows_by_group(codes) if sorts_on_host and isinstance(codes, np.ndarray) else None
        members = Membership(codes, order, sizes, () if pads is None else buckets(sizes, pads))
        return jax.tree.map(lambda numbers: numbers if numbers.dtype == np.int32 else numbers.astype(np.int32), members)

    def order(self) -> Array:
        """The rows by group."""
        return rows_by_group(self.codes) if self.sorted_rows is None else self.sorted_rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Groups:
    """The groups of each series. Their estimates have the shape (series, groups), and per point (series, n)."""

    series: Batch
    members: Membership

    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        order = self.members.order()
        for bucket in self.members.buckets:
            estimates = self._with_bucket(revise, estimates, *bucket.members(order, self.members.sizes))
        return estimates

    def _with_bucket(self, revise: Revision, estimates: Estimate, groups: Array, rows: Array) -> Estimate:
        def part_of(values: Array, places: Array) -> Array:
            return values[:, places].reshape(-1, *places.shape[1:], *values.shape[2:])

        def with_part(values: jax.Array, part: Array, places: Array) -> Array:
            part = part.reshape(self.series.count, len(places), *part.shape[1:])
            return values.at[:, places].set(part, mode="drop", wrap_negative_indices=False)

        places = estimates.map(lambda _: groups)._replace(per_point=dict.fromkeys(estimates.per_point, rows))
        parts = revise(_DenseGroups(self.series, rows), estimates.map(part_of, places))
        return estimates.map(with_part, parts, places)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _DenseGroups:
    """In each series in turn, the groups whose rows these are."""

    series: Batch
    rows: Array

    @property
    def count(self) -> int:
        return self.series.count * len(self.rows)

    @property
    def n(self) -> int:
        return self.rows.shape[1]

    def reader(self) -> Callable[[Array], Fields]:
        return self._read

    def _read(self, number: Array) -> Fields:
        series, rows = number // len(self.rows), self.rows[number % len(self.rows)]
        points = take(self.series.own, (series, rows)) | take(self.series.shared, rows)
        points["y"] = jnp.where(rows >= 0, points["y"], np.nan)
        return points

    def map(self, function: Callable[..., Estimate], *others: Estimate, size: int | None = None) -> Estimate:
        numbers = jnp.arange(self.count, dtype=np.int32)
        return map_each(lambda number, *rest: function(self._read(number), *rest), numbers, *others, size=size)


def solve_groups(executor: Executor, groups: Groups) -> Estimate:
    series, size, longest = groups.series, len(groups.members.sizes), groups.members.buckets[0].length
    scatters = executor.plan.scatters(executor.stages(series.n), series.n, lambda: longest)
    if not scatters:
        solver = executor.solver(executor.stages(longest)[0])
        by_row = solver.unsolved((series.count,), series.n).per_point
        room = solver.unsolved((series.count, size), 0)._replace(per_point=by_row)
        return groups.revised(lambda datasets, _: executor.dense(datasets), room)

    def scattered(stage: Stage, earlier: tuple[Estimate, ...], groups: Groups) -> Estimate:
        return groups.series.map(partial(_scatter, executor, stage, groups.members), *earlier)

    estimates, most = scattered(scatters[0], (), groups), executor.plan.most_groups_alone(series.count * size)
    for stage in scatters[1:]:
        estimates = all_again(most, partial(scattered, stage, (estimates,)), groups, estimates)
    any_pending = (estimates.status == RETRY).any()
    return only_if(any_pending, lambda groups: groups.revised(executor.last_resort, estimates), groups, estimates)


def _scatter(
    executor: Executor, stage: Stage, members: Membership, fields: Fields, earlier: Estimate | None = None
) -> Estimate:
    solver, n, own_frames = executor.solver(stage), len(members.codes), earlier is not None
    frames = solver.summary.frame(solver.problem(fields)) if earlier is None else frames_from(solver, earlier)
    block = executor.plan.scatter_block(n)

    def read(number: Array) -> tuple[Fields, Array]:
        """The last block reaches back, and leaves out the rows that it has seen."""
        start = jnp.minimum(number * block, n - block)
        points, codes = jax.tree.map(lambda v: lax.dynamic_slice_in_dim(v, start, block), (fields, members.codes))
        return points, jnp.where(start + jnp.arange(block) >= number * block, codes, -1)

    blocks = None if block == n else (0, -(-n // block))
    table = scatter_sums(solver, own_frames, frames, len(members.sizes), read, blocks)
    return finish_groups(solver, own_frames, frames, take(fields, slice(1)), table)
