"""One fit per group of host data: by scattering a method's sums where it has them, else as dense batches."""

import functools
from typing import Any

import jax
import numpy as np

from jaxfit.contract import Data, Estimate, Fields, Grouping, Stage
from jaxfit.layout.grouping import buckets, group_sizes, rows_by_group
from jaxfit.layout.host.batch import solve_dense
from jaxfit.layout.host.job import Job, Pending, escalate
from jaxfit.layout.host.loading import Datasets, HostFields, gap, host_fields, load_dataset, storable
from jaxfit.layout.host.long import survey
from jaxfit.layout.host.results import Packed, Results, pack
from jaxfit.layout.host.series import Chunk, Series
from jaxfit.layout.kernels.groups import finish_groups, frames_from, scatter_sums
from jaxfit.layout.kernels.solver import Solver
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


def solve_groups(job: Job, data: Data, grouping: Grouping) -> Estimate:
    """Estimates of shape (*batch, groups); per-point results keep the shape (*batch, n)."""
    scatters = [] if data.batch else job.plan.scatters(job.stages(data.n), data.n, lambda: group_sizes(grouping).max())
    if not scatters:
        return _in_buckets(job, data, grouping, None, None)
    results = Results(job.plan.group_slots(grouping.size), 0)
    for (number, stage), pending in escalate(enumerate([*scatters, None]), results):
        if stage is None:
            _in_buckets(job, data, grouping, pending, results.estimates(slice(grouping.size)))
        elif pending is None or len(pending) > job.plan.most_groups_alone(grouping.size):
            _scatter(job, stage, number > 0, host_fields(data), grouping, results)
    return results.estimates(slice(grouping.size))


def _in_buckets(job: Job, data: Data, grouping: Grouping, pending: Pending, into: Estimate | None) -> Estimate:
    """The pending groups, as dense batches."""
    codes, groups = np.asarray(grouping.codes), np.arange(grouping.size) if pending is None else pending
    wanted = np.zeros(grouping.size + 1, bool)
    wanted[groups] = True
    chosen = np.flatnonzero(wanted[codes])
    order, sizes = chosen[rows_by_group(codes[chosen])], np.bincount(codes[chosen], minlength=grouping.size)[groups]
    lead = (slice(None),) * len(data.batch)
    for bucket in buckets(sizes, job.method.tolerates_padding):
        members, rows = bucket.members(order, sizes)
        real, batch = rows >= 0, (*data.batch, bucket.size)
        fields = {name: values[(*lead, rows)] for name, values in host_fields(data).items()}
        y = fields["y"] = fields["y"].astype(storable(fields["y"], job.dtype), copy=False)
        np.copyto(y, gap(y.dtype), where=~real)
        part = solve_dense(job, Datasets(Data({**fields}, batch, bucket.length, job.form, job.dtype)))
        part = part.map(lambda values, batch=batch: values.reshape(*batch, *values.shape[1:]))
        into = into or _room_like(part, data, grouping.size)
        for whole, values in zip(*(jax.tree.leaves(one._replace(per_point={})) for one in (into, part)), strict=True):
            whole[(*lead, groups[members])] = values
        for name, values in part.per_point.items():
            np.asarray(into.per_point[name])[(*lead, rows[real])] = values[(*lead, real)]
    assert into is not None
    return into


def _room_like(longest: Estimate, data: Data, groups: int) -> Estimate:
    """Groups too short for errors have one column of them, so the shapes are those of the longest."""
    rank = len(data.batch) + 1
    per_point: Fields = {name: np.zeros((*data.batch, data.n), v.dtype) for name, v in longest.per_point.items()}
    room = longest._replace(per_point={}).map(lambda v: np.zeros((*data.batch, groups, *v.shape[rank:]), v.dtype))
    return room._replace(per_point=per_point)


def _scatter(
    job: Job, stage: Stage, own_frames: bool, fields: HostFields, grouping: Grouping, results: Results
) -> None:
    frames = job.call(frames_from, stage, (), results.estimates()) if own_frames else survey(job, stage, fields)[0]
    # As durations, the codes are passed as the integers they are.
    labelled = fields | {"group": np.asarray(grouping.codes, np.int64).view("m8[s]")}
    chunks = job.plan.scattered(len(grouping.codes), results.count)
    series = Series(labelled, job.dtype, chunks)
    static = own_frames, results.count, job.plan.scatter_block(chunks.capacity)

    def scatter(part: slice) -> Any:
        return job.call(_scatter_chunk, stage, static, frames, series[part])

    table = functools.reduce(np.add, job.each(scatter, chunks.parts, len(grouping.codes)))

    def finish(part: slice) -> None:
        like = load_dataset(take(fields, slice(1)), 1, job.dtype)
        frames_here = take(frames, part) if own_frames else frames
        packed = job.call(_finish, stage, (own_frames,), frames_here, like, table[part])
        if own_frames:
            again = results.pending(part)
            results.write(again + part.start, packed, again)
        else:
            results.write(part, packed, slice(None))

    job.run(finish, job.plan.finished(results.count), 0)


def _scatter_chunk(solver: Solver, own_frames: bool, slots: int, block: int, frames: Any, chunk: Chunk) -> Array:
    def read(number: Array) -> tuple[Fields, Array]:
        points = chunk.problem(solver, number * block, block).fields
        return points, points.pop("group").astype(np.int32)

    blocks = chunk.wanted[0] // block, (chunk.wanted[1] + block - 1) // block
    return scatter_sums(solver, own_frames, frames, slots, read, None if block == chunk.capacity else blocks)


def _finish(solver: Solver, own_frames: bool, frames: Any, like: Fields, table: Array) -> Packed:
    return pack(finish_groups(solver, own_frames, frames, like, table))
