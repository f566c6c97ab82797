"""Windows of varying length through a summary, in time that does not depend on those lengths.

As for windows of one length, each is the end of one block plus the start of the next, and nothing is subtracted. The
blocks differ in length here, so the running sums go along the whole series and start anew at each joint.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Fields, Summary
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.kernels.windows import running_totals
from jaxfit.layout.plan import ONE_BY_ONE
from jaxfit.layout.spans import Spans
from jaxfit.numerics.control import choose, iterate, take
from jaxfit.numerics.floats import Array
from jaxfit.status import Status


class _Segment(NamedTuple):
    restarts: Array
    sums: Any


def _join(summary: Summary, earlier: _Segment, later: _Segment) -> _Segment:
    sums = choose(later.restarts, later.sums, summary.add(earlier.sums, later.sums))
    return _Segment(earlier.restarts | later.restarts, sums)


def scan_spans(solver: Solver, tile: int | None, fields: Fields, spans: Spans) -> Estimate:
    """The window that ends at each point. Those that reach back past the first point, or are empty, mean nothing."""
    summary, series, n = solver.summary, solver.problem(fields), len(spans.length)
    places = jnp.arange(n, dtype=np.int32)
    # The frame of a block, and of the end of the one before, is its first present point.
    next_present = lax.cummin(jnp.where(series.present, places, n - 1), reverse=True)
    anchors, later_anchors = (_at(next_present, joints) for joints in (places - spans.before, places + spans.after + 1))

    def frames_at(positions: Array) -> Any:
        return jax.vmap(lambda point: summary.frame(solver.problem(take(point, None))))(_at(series.fields, positions))

    def totals(points: Fields, frames: Any, restarts: Array) -> Any:
        sums = jax.vmap(lambda point, frame: summary.sums(solver.problem(take(point, None)), frame))(points, frames)
        if tile == ONE_BY_ONE:
            return jax.tree.map(partial(_running_sum, restarts), sums)
        if tile is None:
            return _by_doubling(summary, _Segment(restarts | (places == 0), sums))
        segments = take(_Segment(restarts, sums), np.s_[:, None])
        return take(running_totals(partial(_join, summary), segments, tile).sums, np.s_[:, 0])

    def with_ends(beginnings: Any) -> Any:
        ends = totals(*take((series.fields, frames_at(later_anchors), spans.after == 0), np.s_[::-1]))
        own_ends = _at(ends, n - 1 - (places + 1 - spans.length))
        return jax.vmap(partial(_join, summary))(
            _Segment(in_own_block, own_ends), _Segment(in_own_block, beginnings)
        ).sums

    frames, in_own_block = frames_at(anchors), spans.length <= spans.before + 1
    beginnings = totals(series.fields, frames, spans.before == 0)
    sums = lax.cond(in_own_block.all(), lambda same: same, with_ends, beginnings)  # as expanding windows all are
    estimates = jax.vmap(solver.finish)(frames, sums)
    if summary.self_checking:
        return estimates
    foreign = (anchors > places) | ~_at(series.present, anchors)
    doubtful = foreign & (estimates.status != int(Status.TOO_FEW_POINTS))
    return estimates._replace(status=jnp.where(doubtful, RETRY, estimates.status))


def _running_sum(restarts: Array, values: Array) -> Array:
    def step(total: jax.Array, item: tuple[Array, Array]) -> tuple[jax.Array, Array]:
        restart, value = item
        total = jnp.where(restart, value, total + value)
        return total, total

    return lax.scan(step, jnp.zeros_like(values[0]), (restarts, values))[1]


def _by_doubling(summary: Summary, segments: _Segment) -> Any:
    """For an accelerator: each turn doubles how far back a sum reaches, until all reach their joint."""

    def double(turn: Array, segments: _Segment) -> _Segment:
        earlier = _at(segments, jnp.arange(len(segments.restarts)) - (1 << turn))
        return jax.vmap(partial(_join, summary))(earlier, segments)

    return iterate(
        lambda segments: ~jnp.all(segments.restarts), double, segments, len(segments.restarts).bit_length()
    ).sums


def _at(tree: Any, positions: Array) -> Any:
    return jax.tree.map(lambda v: jnp.asarray(v).at[positions].get(mode="clip", wrap_negative_indices=False), tree)
