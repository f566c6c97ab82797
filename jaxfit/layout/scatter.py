"""Groups in any order through an additive summary: each point's sums are added to its group's row of a table."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Fields, Form, Grouping, Method, Problem, Refinement, Summary
from jaxfit.layout.flat import Estimate, flat, typed
from jaxfit.layout.job import Job, full_pieces, padded
from jaxfit.layout.loading import load_dataset
from jaxfit.layout.long import survey
from jaxfit.layout.results import Packed, Results, pack
from jaxfit.layout.series import Run, Series
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array

BLOCK = 4096
"""Rows scattered at a time, so that their sums stay in cache."""
FINISHED_AT_ONCE = 2**14


def scatter_stages(job: Job, summaries: list[Summary], fields: Fields, grouping: Grouping) -> Estimate:
    """First about one frame for all groups; then, if many were too far from it, about each group's own."""
    n, slots = len(grouping.codes), padded(grouping.size, 2 if grouping.size <= FINISHED_AT_ONCE else 1.25)
    # As durations, the codes are passed as the integers they are.
    labelled = fields | {"group": grouping.codes.astype(np.int64, copy=False).view("m8[s]")}
    # Each run fills a table of its own, so it must be several times as long as that.
    series = Series(labelled, job.dtype, padded(min(max(min((n + 1) // 2, 2**20), 8 * slots), n), 2))
    results, width = Results(slots, 0), min(slots, FINISHED_AT_ONCE)

    def solve(summary: Summary, own_frames: bool, frames: Any) -> None:
        def scatter(part: slice) -> Any:
            return job.call(_scatter, (summary, slots, own_frames), series.run(part), frames)

        table = functools.reduce(np.add, job.each(scatter, series.parts, n))

        def finish(part: slice) -> None:
            like = load_dataset(take(fields, slice(1)), 1, job.dtype)
            packed = job.call(
                _finish, (summary, own_frames), like, take(frames, part) if own_frames else frames, table[part]
            )
            if own_frames:
                again = np.flatnonzero(results.status[part] == RETRY)
                results.write(again + part.start, packed, again)
            else:
                results.write(part, packed, slice(width))

        list(job.each(finish, full_pieces(slots, width), 0))

    solve(summaries[0], False, survey(job, summaries[0], fields)[0])
    for summary in (later for later in summaries[1:] if isinstance(later, Refinement)):
        if np.count_nonzero(results.status == RETRY) <= grouping.size // 16:
            break
        solve(summary, True, job.call(_reframe, (summary,), results.packed.unpack()))
    return results.packed.unpack(slice(grouping.size))


def _reframe(form: Form, summary: Refinement, method: Method, key: Array, estimates: Estimate) -> Any:
    return jax.vmap(summary.reframe)(typed(estimates))


def _scatter(
    form: Form, summary: Summary, slots: int, own_frames: bool, method: Method, key: Array, run: Run, frames: Any
) -> Array:
    def as_row(point: Fields, group: Array) -> Array:
        sums = summary.sums(Problem(take(point, None), key, form), take(frames, group) if own_frames else frames)
        return jnp.concatenate([leaf.astype(float).reshape(-1) for leaf in jax.tree.leaves(sums)])

    def block(number: Array) -> tuple[Array, Array]:
        points = run.problem(key, form, number * BLOCK, BLOCK).fields
        groups = points.pop("group").astype(np.int32)
        return groups, jax.vmap(as_row)(points, groups)

    def add_block(number: Array, table: Array) -> Array:
        groups, rows = block(number)
        return table.at[groups].add(rows, mode="drop", wrap_negative_indices=False)

    first, stop = run.wanted[0] // BLOCK, (run.wanted[1] + BLOCK - 1) // BLOCK
    return lax.fori_loop(first, stop, add_block, jnp.zeros((slots, jax.eval_shape(block, first)[1].shape[1])))


def _finish(
    form: Form, summary: Summary, own_frames: bool, method: Method, key: Array, like: Fields, frames: Any, table: Array
) -> Packed:
    def finish(frame: Any, row: Array) -> Estimate:
        shapes, tree = jax.tree.flatten(summary.sums(Problem.of(like, key, form), frame))
        parts = jnp.split(row, np.cumsum([shape.size for shape in shapes]))[:-1]
        leaves = [part.reshape(shape.shape).astype(shape.dtype) for part, shape in zip(parts, shapes, strict=True)]
        return flat(summary.finish(method, form, frame, jax.tree.unflatten(tree, leaves)))

    return pack(jax.vmap(finish, (0 if own_frames else None, 0))(frames, table))
