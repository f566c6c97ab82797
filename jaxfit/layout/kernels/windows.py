"""Rolling windows through a summary, in time that does not depend on their length.

The series is cut into blocks of one window's length, and each window is the end of one block plus the start of the
next. Nothing is ever subtracted, so nothing drifts and a spike leaves no trace.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Fields, Summary
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.plan import Scan
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array
from jaxfit.status import Status


def scan_windows(solver: Solver, scan: Scan, fields: Fields, window: Array | int) -> Estimate:
    """The windows that start in any block but the last. Arrays run (place in block, block), to vectorise."""
    summary, series = solver.summary, solver.problem(fields)
    places = jnp.arange(scan.length, dtype=np.int32)[:, None]
    joints = window * jnp.arange(1, scan.blocks + 1, dtype=np.int32)

    def points_at(positions: Array, wanted: Array) -> Fields:
        points: Fields = {
            name: jnp.asarray(values).at[positions].get(mode="clip", wrap_negative_indices=False)
            for name, values in series.fields.items()
        }
        points["y"] = jnp.where(wanted, points["y"], np.nan)
        return points

    # Both lead away from the joint between two blocks. A window takes one point or more of the first.
    backward = points_at(joints - 1 - places, places < window)
    forward = points_at(joints - 1 + places, (places > 0) & (places < window))

    def frame_of(left: Fields, right: Fields) -> tuple[Any, Array]:
        both = solver.problem(jax.tree.map(lambda a, b: jnp.concatenate([a, b]), left, right))
        # The last present point on the left is in every window that has any point there.
        anchor = jnp.argmax(both.present)
        return summary.frame(both if summary.self_checking else both[anchor[None]]), anchor

    frames, anchors = jax.vmap(frame_of, 1)(backward, forward)

    def point_sums(point: Fields, frame: Any) -> Any:
        return summary.sums(solver.problem(take(point, None)), frame)

    each = jax.vmap(jax.vmap(point_sums), (0, None))
    ends, beginnings = (_totals(summary, each(points, frames), scan.tile) for points in (backward, forward))
    reach = jnp.maximum(window - 1 - places[:, 0], 0)
    sums = jax.vmap(jax.vmap(summary.add))(take(ends, reach), beginnings)
    estimates = jax.vmap(jax.vmap(solver.finish), (None, 0))(frames, sums)
    if summary.self_checking:
        return estimates
    foreign = (anchors < scan.length) & (anchors > reach[:, None])
    doubtful = foreign & (estimates.status != int(Status.TOO_FEW_POINTS))
    return estimates._replace(status=jnp.where(doubtful, RETRY, estimates.status))


def _totals(summary: Summary, items: Any, tile: int | None) -> Any:
    if tile is None and summary.additive:
        return jax.tree.map(lambda values: lax.cumsum(values, 0), items)
    return running_totals(summary.add, items, tile)


def running_totals(add_two: Callable, items: Any, tile: int | None) -> Any:
    """Along the first axis of (places, blocks, ...) sums. `tile` is as in `Scan`."""
    add = jax.vmap(jax.vmap(add_two))
    if tile is None:
        return lax.associative_scan(add, items)
    n, blocks = jax.tree.leaves(items)[0].shape[:2]
    if n <= tile:
        return _one_by_one(add, items)
    count = -(-n // tile)

    def tiled(values: Array) -> Array:
        values = jnp.pad(values, [(0, -n % tile)] + [(0, 0)] * (values.ndim - 1))
        return values.reshape(count, tile, *values.shape[1:]).swapaxes(0, 1).reshape(tile, -1, *values.shape[2:])

    within = _one_by_one(add, jax.tree.map(tiled, items))
    within = jax.tree.map(lambda v: v.reshape(tile, count, blocks, *v.shape[2:]), within)
    before = take(_one_by_one(add, take(within, -1)), np.s_[:-1])
    later = jax.vmap(add, (None, 0))(before, take(within, np.s_[:, 1:]))
    totals = jax.tree.map(lambda first, rest: jnp.concatenate([first[:, :1], rest], axis=1), within, later)
    return jax.tree.map(lambda v: v.swapaxes(0, 1).reshape(-1, *v.shape[2:])[:n], totals)


def _one_by_one(add: Callable, items: Any) -> Any:
    def step(place: Array, items: Any) -> Any:
        previous, own = (
            jax.tree.map(partial(lax.dynamic_slice_in_dim, start_index=i, slice_size=1), items)
            for i in (place - 1, place)
        )
        total = add(previous, own)
        return jax.tree.map(lambda old, new: lax.dynamic_update_slice_in_dim(old, new, place, 0), items, total)

    return lax.fori_loop(1, len(jax.tree.leaves(items)[0]), step, items)
