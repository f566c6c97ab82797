"""Rolling windows over host data.

With a summary, the series is cut into blocks of one window's length, and each window is the end of one block
plus the start of the next. Nothing is ever subtracted, so nothing drifts and a spike leaves no trace.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.contract import RETRY, Data, Fields, Form, Grouping, Method, Problem, Stage, Summary
from jaxfit.layout.dense import solve_dense
from jaxfit.layout.flat import Estimate, flat
from jaxfit.layout.grouping import places_in_group
from jaxfit.layout.job import Job, ladder, padded
from jaxfit.layout.loading import Rows, load_dataset
from jaxfit.layout.results import Packed, Results, pack
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array
from jaxfit.status import Status


def solve_windows(job: Job, data: Data, grouping: Grouping | None, window: int) -> Estimate:
    """All series, and all groups within them, are joined into one; windows that straddle a joint are struck out."""
    rank, count = len(data.batch), math.prod(data.batch)
    order, short = slice(None), np.arange(window - 1)
    if grouping is not None:
        order, places = places_in_group(grouping.codes)  # type: ignore[assignment]
        short = np.flatnonzero(places < window - 1)
    series = {}
    for name, values in data.fields.items():
        ordered = np.broadcast_to(values, data.batch + values.shape[rank:])[(*[slice(None)] * rank, order)]
        series[name] = ordered.reshape(count * data.n, *values.shape[rank + 1 :])
    arrays = _solve_series(job, series, window, (np.arange(count)[:, None] * data.n + short).ravel())
    back = slice(None) if grouping is None else np.argsort(order)  # type: ignore[arg-type]
    shaped = {name: values.reshape(count, data.n, *values.shape[1:])[:, back] for name, values in arrays.items()}
    return {name: values.reshape(data.batch + values.shape[1:]) for name, values in shaped.items()}


def _solve_series(job: Job, series: Fields, window: int, incomplete: np.ndarray) -> Estimate:
    """Fit the window that ends at each point of one series, except at the `incomplete` positions."""
    n = len(series["y"])
    results = Results(n, window)
    stages = job.method.stages(job.form, window)
    views = {name: np.moveaxis(sliding_window_view(v, window, axis=0), -1, 1) for name, v in series.items()}
    windows = Rows(Data(views, (n - window + 1,), window, job.form, job.dtype))
    if all(stage.summary for stage in stages) and window > 4 and n >= 2 * window:
        _scan_series(job, stages, series, window, results)
        results.mark_too_few(incomplete)
        chosen = np.flatnonzero(results.status == RETRY) - (window - 1)
        if len(chosen):
            solve_dense(job, windows, results, chosen, window - 1)
    else:
        solve_dense(job, windows, results, shift=window - 1)
        results.mark_too_few(incomplete)
    return results.packed.unpack()


def _scan_series(job: Job, stages: tuple[Stage, ...], series: Fields, window: int, results: Results) -> None:
    n, chunk = len(series["y"]), job.chunk(stages[0]) // (32 * job.form.terms)
    starts, length = n - window + 1, padded(window, max(ladder(n, chunk), 1.25))
    # An odd number, as rows a power of two apart would evict one another from the cache.
    blocks = min(chunk // length, padded(-(-starts // window), 4)) | 1

    def work(first: int) -> None:
        points = take(series, slice(first, first + (blocks + 1) * window))
        piece, used = load_dataset(points, (blocks + 1) * length, job.dtype), min(blocks * window, starts - first)
        places, size = slice(first + window - 1, first + window - 1 + used), np.array(window, np.int32)
        results.write(places, job.call(_scan_blocks, (stages[0].summary, length), piece, size), slice(used))
        for stage in stages[1:]:
            again = np.flatnonzero(results.status[places] == RETRY)
            if len(again) * window < 16 * used:  # so few that fitting each alone is cheaper
                return
            results.write(again + places.start, job.call(_scan_blocks, (stage.summary, length), piece, size), again)

    for _ in job.each(work, range(0, starts, blocks * window), n):
        pass


def _scan_blocks(
    form: Form, summary: Summary, length: int, method: Method, key: Array, fields: Fields, window: Array
) -> Packed:
    """All the windows that start in any block but the last. Arrays run (place in block, block), to vectorise."""
    series, places = Problem.of(fields, key, form), jnp.arange(length, dtype=np.int32)[:, None]
    count = len(series) // length - 1
    joints = window * jnp.arange(1, count + 1, dtype=np.int32)

    def points_at(positions: Array, wanted: Array) -> Fields:
        points = {
            name: v.at[positions].get(mode="clip", wrap_negative_indices=False) for name, v in series.fields.items()
        }
        return points | {"y": jnp.where(wanted, points["y"], np.nan)}

    # Both lead away from the joint between two blocks. A window takes one point or more of the first.
    backward = points_at(joints - 1 - places, places < window)
    forward = points_at(joints - 1 + places, (places > 0) & (places < window))

    def frame_of(left: Fields, right: Fields) -> tuple[Any, Array]:
        both = Problem(jax.tree.map(lambda a, b: jnp.concatenate([a, b]), left, right), key, form)
        # The last present point on the left is in every window that has any point there.
        anchor = jnp.argmax(both.present)
        return summary.frame(both if summary.self_checking else both[anchor[None]]), anchor

    frames, anchors = jax.vmap(frame_of, 1)(backward, forward)

    def point_sums(point: Fields, frame: Any) -> Any:
        return summary.sums(Problem(take(point, None), key, form), frame)

    add = jax.vmap(jax.vmap(summary.add))
    each = jax.vmap(jax.vmap(point_sums), (0, None))
    ends, beginnings = (_running(add, each(points, frames)) for points in (backward, forward))
    reach = jnp.maximum(window - 1 - places[:, 0], 0)

    def finish(frame: Any, sums: Any) -> Estimate:
        return flat(summary.finish(method, form, frame, sums))

    estimates = jax.vmap(jax.vmap(finish), (None, 0))(frames, add(take(ends, reach), beginnings))
    if not summary.self_checking:
        foreign = (anchors < length) & (anchors > reach[:, None])
        doubtful = foreign & (estimates["status"] != int(Status.TOO_FEW_POINTS))
        estimates["status"] = jnp.where(doubtful, RETRY, estimates["status"])
    packed = pack({name: value.reshape(-1, *value.shape[2:]) for name, value in estimates.items()})
    block, place = lax.div(firsts := jnp.arange(count * length, dtype=np.int32), window), lax.rem(firsts, window)
    order = place * count + jnp.minimum(block, count - 1)
    table = jax.vmap(lambda row: row.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False))(packed.table)
    return Packed(table, take(packed.large, order), packed.entries)


def _running(add: Callable, items: Any) -> Any:
    """Running totals along the first axis. With few blocks side by side, tiles of the window stand in for them."""
    n, blocks = jax.tree.leaves(items)[0].shape[:2]

    def scan(items: Any) -> Any:
        def step(place: Array, items: Any) -> Any:
            total = add(
                *(
                    jax.tree.map(partial(lax.dynamic_slice_in_dim, start_index=i, slice_size=1), items)
                    for i in (place - 1, place)
                )
            )
            return jax.tree.map(lambda old, new: lax.dynamic_update_slice_in_dim(old, new, place, 0), items, total)

        return lax.fori_loop(1, len(jax.tree.leaves(items)[0]), step, items)

    if n <= 8 * blocks:
        return scan(items)
    width = math.isqrt(n - 1) + 1
    count = -(-n // width)

    def tiled(values: Array) -> Array:
        values = jnp.pad(values, [(0, -n % width)] + [(0, 0)] * (values.ndim - 1))
        return values.reshape(count, width, *values.shape[1:]).swapaxes(0, 1).reshape(width, -1, *values.shape[2:])

    within = jax.tree.map(lambda v: v.reshape(width, count, blocks, *v.shape[2:]), scan(jax.tree.map(tiled, items)))
    later = jax.vmap(add, (None, 0))(take(scan(take(within, -1)), np.s_[:-1]), take(within, np.s_[:, 1:]))
    totals = jax.tree.map(lambda first, rest: jnp.concatenate([first[:, :1], rest], axis=1), within, later)
    return jax.tree.map(lambda v: v.swapaxes(0, 1).reshape(-1, *v.shape[2:])[:n], totals)
