"""One fit per group of host data: by scattering a method's sums where it has them, else as dense batches."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.layout.dense import solve_dense
from jaxfit.layout.grouping import buckets
from jaxfit.layout.job import Job, padded
from jaxfit.layout.loading import Piece, Rows, Task, gap, storable
from jaxfit.layout.long import point_tasks, points_as_rows, survey
from jaxfit.layout.results import Packed, Results, pack
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array
from jaxfit.problem import (
    PER_POINT_RESULTS,
    RETRY,
    Data,
    Estimate,
    Fields,
    Form,
    Grouping,
    Method,
    Problem,
    Refinement,
    Summary,
)

SCATTER_BLOCK = 4096
"""Rows scattered at a time, so that their sums stay in cache."""


def solve_groups(job: Job, data: Data, grouping: Grouping) -> Estimate:
    """Estimates of shape (*batch, groups); per-point results keep the shape (*batch, n)."""
    estimate: Estimate = {}
    pending = None
    summaries = [stage.summary for stage in job.method.stages(job.form, data.n)]
    scattering = [summary for summary in summaries if summary and summary.additive]
    if scattering and not data.batch and data.n >= 2**15 and job.form.terms <= 3 and job.dtype == np.float64:
        estimate = _scatter_stages(job, scattering, data.fields, grouping)
        pending = np.flatnonzero(estimate["status"] == RETRY)
        if not len(pending):
            return estimate

    lead = (slice(None),) * len(data.batch)
    for bucket in buckets(grouping, job.method.tolerates_padding, pending):
        fields = {name: values[(*lead, bucket.rows)] for name, values in data.fields.items()}
        y = fields["y"] = fields["y"].astype(storable(fields["y"], job.dtype), copy=False)
        real = bucket.rows >= 0
        np.copyto(y, gap(y.dtype), where=~real)
        batch, length = (*data.batch, len(bucket.groups)), bucket.rows.shape[1]
        results = Results(math.prod(batch), length)
        solve_dense(job, Rows(Data(fields, batch, length, job.form, job.dtype)), results)
        for name, values in results.packed.unpack().items():
            values = values.reshape(*batch, *values.shape[1:])
            per_point = name in PER_POINT_RESULTS
            if name not in estimate:
                tail = (data.n,) if per_point else (grouping.size, *values.shape[len(batch) :])
                estimate[name] = np.zeros(data.batch + tail, values.dtype)
            if per_point:
                estimate[name][(*lead, bucket.rows[real])] = values[(*lead, real)]
            else:
                estimate[name][(*lead, bucket.groups)] = values
    return estimate


def _scatter_stages(job: Job, summaries: list[Summary], fields: Fields, grouping: Grouping) -> Estimate:
    """First about one frame for all groups; then, if many were too far from it, about each group's own."""
    slots = padded(grouping.size, 2)
    results = Results(grouping.size, 0)
    frames, _, _ = survey(job, summaries[0], points_as_rows(job, fields))
    # As durations, the codes are passed as the integers they are, and padding is out of range.
    rows = points_as_rows(job, fields | {"group": grouping.codes.astype(np.int64, copy=False).view("m8[s]")})
    tasks = point_tasks(rows, max(2**19, 4 * slots))
    packed = None
    for summary in summaries:
        if packed is not None:
            if np.count_nonzero(results.status == RETRY) < grouping.size // 16:
                break
            frames = job.call(_reframe, (summary,), packed.unpack())

        def work(task: Task, summary: Summary = summary, frames: Any = frames, own: bool = packed is not None) -> Array:
            return job.call(_scatter, (summary, slots, own), rows.load(task, 1), frames)

        tables = job.each(work, tasks, rows.count)
        table = next(tables).copy()
        for part in tables:
            table += part
        like = rows.load(Task([slice(0, 1)], 1), 1)
        own = packed is not None
        packed = job.call(_finish, (summary, own), like, frames, table)
        chosen = np.flatnonzero(results.status == RETRY) if own else slice(grouping.size)
        results.write(chosen, packed, chosen)
    return results.packed.unpack()


def _reframe(form: Form, summary: Refinement, method: Method, key: Array, estimates: Estimate) -> Any:
    return jax.vmap(summary.reframe)(estimates)


def _point_sums(form: Form, summary: Summary, key: Array, point: Fields, frame: Any) -> Any:
    return summary.sums(Problem.of({name: v for name, v in point.items() if name != "group"}, key, form), frame)


def _scatter(
    form: Form, summary: Summary, slots: int, own_frames: bool, method: Method, key: Array, piece: Piece, frames: Any
) -> Array:
    def as_row(point: Fields) -> Array:
        sums = _point_sums(form, summary, key, point, take(frames, point["group"][0]) if own_frames else frames)
        return jnp.concatenate([leaf.astype(float).reshape(-1) for leaf in jax.tree.leaves(sums)])

    rows = piece.rows()
    block = min(SCATTER_BLOCK, len(rows["y"]))

    def add_block(number: Array, table: Array) -> Array:
        points = piece.rows_from(number * block, block)
        groups = jnp.maximum(points["group"][:, 0], -1).astype(np.int32)
        return table.at[groups].add(jax.vmap(as_row)(points), mode="drop", wrap_negative_indices=False)

    width = jax.eval_shape(as_row, take(rows, 0)).size
    return lax.fori_loop(0, len(rows["y"]) // block, add_block, jnp.zeros((slots, width)))


def _finish(
    form: Form, summary: Summary, own_frames: bool, method: Method, key: Array, like: Piece, frames: Any, table: Array
) -> Packed:
    def finish(frame: Any, row: Array) -> Estimate:
        shapes, tree = jax.tree.flatten(_point_sums(form, summary, key, take(like.rows(), 0), frame))
        parts = jnp.split(row, np.cumsum([shape.size for shape in shapes]))[:-1]
        leaves = [part.reshape(shape.shape).astype(shape.dtype) for part, shape in zip(parts, shapes, strict=True)]
        return summary.finish(method, form, frame, jax.tree.unflatten(tree, leaves))

    return pack(jax.vmap(finish, (0 if own_frames else None, 0))(frames, table))
