"""Windows of varying length through a summary, in time that does not depend on those lengths.

As for windows of one length, each is the end of one block plus the start of the next, and nothing is subtracted. The
blocks differ in length here, so the running sums go along the whole series and start anew at each joint.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Fields, Summary
from jaxfit.layout.kernels.batch import map_each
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


class _Side(NamedTuple):
    """A series that is read away from its joints: forward for the starts of blocks, and reversed for their ends."""

    fields: Fields
    before: Array
    """The points between each and its joint."""
    anchors: Array
    """The point whose frame each takes."""


def _sides(solver: Solver, fields: Fields, spans: Spans) -> tuple[_Side, _Side]:
    """The frame of a block, and of the end of the one before, is that of its first present point."""
    series, n = solver.problem(fields), len(spans.length)
    places = jnp.arange(n, dtype=np.int32)
    next_present = lax.cummin(jnp.where(series.present, places, n - 1), reverse=True)
    own, later = (_at(next_present, joints) for joints in (places - spans.before, places + spans.after + 1))
    return _Side(series.fields, spans.before, own), take(_Side(series.fields, spans.after, n - 1 - later), np.s_[::-1])


def _frame(solver: Solver, side: _Side, anchor: Array) -> Any:
    return solver.summary.frame(solver.problem(take(_at(side.fields, anchor), None)))


def scan_spans(solver: Solver, tile: int | None, fields: Fields, spans: Spans) -> Estimate:
    """The window that ends at each point, by sums that check their own frame.

    Those that reach back past the first point, or are empty, mean nothing.
    """
    summary, n = solver.summary, len(spans.length)
    forward, backward = _sides(solver, fields, spans)

    def point_sums(side: _Side, point: Fields, anchor: Array) -> Any:
        return summary.sums(solver.problem(take(point, None)), _frame(solver, side, anchor))

    def totals(side: _Side) -> Any:
        segments = _Segment(side.before == 0, jax.vmap(partial(point_sums, side))(side.fields, side.anchors))
        if tile == ONE_BY_ONE:
            return jax.tree.map(partial(_running_sum, segments.restarts), segments.sums)
        if tile is None:
            return _by_doubling(summary, segments).sums
        return take(running_totals(partial(_join, summary), take(segments, np.s_[:, None]), tile).sums, np.s_[:, 0])

    def with_ends(beginnings: Any) -> Any:
        starts = jnp.arange(n, dtype=np.int32) + 1 - spans.length
        ends = _Segment(in_own_block, _at(totals(backward), n - 1 - starts))
        return jax.vmap(partial(_join, summary))(ends, _Segment(in_own_block, beginnings)).sums

    in_own_block = spans.length <= spans.before + 1
    sums = lax.cond(in_own_block.all(), lambda same: same, with_ends, totals(forward))  # as expanding windows all are
    return jax.vmap(solver.finish)(jax.vmap(partial(_frame, solver, forward))(forward.anchors), sums)


def span_solver(solver: Solver, stride: int, at_once: int, fields: Fields, spans: Spans) -> Callable[[Array], Estimate]:
    """Gives the windows that end at some points, for the few that need a costly summary.

    Running sums are kept only at every `stride` points. A window adds the points beyond the last of those.
    """
    summary, n = solver.summary, len(spans.length)
    forward, backward = _sides(solver, fields, spans)

    def since_stop(side: _Side, place: Array) -> _Segment:
        rows, joint = place - place % stride + jnp.arange(stride, dtype=place.dtype), place - side.before[place]
        points = solver.problem(_at(side.fields, rows)).keeping((rows >= joint) & (rows <= place))
        return _Segment(joint >= rows[0], summary.sums(points, _frame(solver, side, side.anchors[place])))

    def total_reader(side: _Side) -> Callable[[Array], Any]:
        stops = jnp.minimum(jnp.arange(stride - 1, n + stride - 1, stride, dtype=np.int32), n - 1)
        totals = _by_doubling(summary, map_each(partial(since_stop, side), stops, size=at_once))
        return lambda place: _join(summary, _at(totals, place // stride - 1), since_stop(side, place)).sums

    beginning_at, end_at = total_reader(forward), total_reader(backward)

    def solve(place: Array) -> Estimate:
        length, anchor = spans.length[place], forward.anchors[place]
        in_own_block = length <= spans.before[place] + 1
        end = _Segment(in_own_block, end_at(n - 1 - (place + 1 - length)))
        sums = _join(summary, end, _Segment(in_own_block, beginning_at(place))).sums
        estimate = solver.finish(_frame(solver, forward, anchor), sums)
        foreign = (anchor > place) | ~solver.problem(take(_at(forward.fields, anchor), None)).present[0]
        doubtful = foreign & (estimate.status != int(Status.TOO_FEW_POINTS))
        return estimate._replace(status=jnp.where(doubtful, RETRY, estimate.status))

    return lambda places: map_each(solve, places, size=at_once)


def _running_sum(restarts: Array, values: Array) -> Array:
    def step(total: jax.Array, item: tuple[Array, Array]) -> tuple[jax.Array, Array]:
        restart, value = item
        total = jnp.where(restart, value, total + value)
        return total, total

    return lax.scan(step, jnp.zeros_like(values[0]), (restarts, values))[1]


def _by_doubling(summary: Summary, segments: _Segment) -> _Segment:
    """Running sums in few turns. Each doubles how far back a sum reaches, until all reach their joint."""
    places = jnp.arange(len(segments.restarts))

    def double(turn: Array, segments: _Segment) -> _Segment:
        return jax.vmap(partial(_join, summary))(_at(segments, places - (1 << turn)), segments)

    first = segments._replace(restarts=segments.restarts | (places == 0))
    return iterate(lambda segments: ~jnp.all(segments.restarts), double, first, len(places).bit_length())


def _at(tree: Any, positions: Array) -> Any:
    return jax.tree.map(lambda v: jnp.asarray(v).at[positions].get(mode="clip", wrap_negative_indices=False), tree)
