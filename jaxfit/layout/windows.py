"""Rolling windows over host data.

With a summary, the series is cut into blocks of one window's length, and each window is the end of one block
plus the start of the next. Nothing is ever subtracted, so nothing drifts and a spike leaves no trace.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.layout.dense import solve_dense
from jaxfit.layout.job import Job, padded
from jaxfit.layout.loading import Piece, Rows, Task
from jaxfit.layout.long import as_problem, points_as_rows
from jaxfit.layout.results import Packed, Results, pack
from jaxfit.numerics.control import choose, take
from jaxfit.numerics.floats import Array
from jaxfit.problem import RETRY, Data, Estimate, Fields, Form, Method, Problem, Stage, Summary
from jaxfit.status import Status


def solve_windows(job: Job, series: Fields, window: int, incomplete: np.ndarray) -> Estimate:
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
    rows = points_as_rows(job, series)
    starts = rows.count - window + 1
    chunk = job.chunk(stages[0]) // (32 * job.form.terms)
    blocks = min(max(chunk // window, 1), padded(-(-starts // window), 4))

    def work(first: int) -> None:
        task = Task([slice(first, min(first + (blocks + 1) * window, rows.count))], (blocks + 1) * window)
        piece, used = rows.load(task, 1), min(blocks * window, starts - first)
        places = slice(first + window - 1, first + window - 1 + used)
        results.write(places, job.call(_scan_blocks, (stages[0].summary, window), piece), slice(used))
        for stage in stages[1:]:
            again = np.flatnonzero(results.status[places] == RETRY)
            if len(again) * window < 16 * used:  # so few that fitting each alone is cheaper
                return
            results.write(again + places.start, job.call(_scan_blocks, (stage.summary, window), piece), again)

    for _ in job.each(work, range(0, starts, blocks * window), rows.count):
        pass


def _scan_blocks(form: Form, summary: Summary, window: int, method: Method, key: Array, piece: Piece) -> Packed:
    fields = as_problem(form, key, piece).fields
    blocks = {name: values.reshape(-1, window, *values.shape[1:]) for name, values in fields.items()}

    def solve(left: Fields, right: Fields) -> Estimate:
        return _solve_pair(summary, method, Problem(left, key, form), Problem(right, key, form))

    estimates = jax.vmap(solve)(take(blocks, np.s_[:-1]), take(blocks, np.s_[1:]))
    return pack({name: value.reshape(-1, *value.shape[2:]) for name, value in estimates.items()})


def _solve_pair(summary: Summary, method: Method, left: Problem, right: Problem) -> Estimate:
    """The windows that start in the left block."""
    window, form = len(left), left.form
    backward = left[::-1]
    both = Problem(jax.tree.map(lambda a, b: jnp.concatenate([a, b]), backward.fields, right.fields), left.key, form)
    # The last present point on the left is in every window that has any point there.
    anchor = jnp.argmax(both.present)
    frame = summary.frame(both if summary.self_checking else both[anchor[None]])

    def running_sums(points: Problem) -> Any:
        each = jax.vmap(lambda one: summary.sums(Problem(one, left.key, form), frame))(points[:, None].fields)
        return _running(summary.add, each)

    places = jnp.arange(window)
    ends = take(running_sums(backward), np.s_[::-1])
    beginnings = running_sums(right[jnp.maximum(places - 1, 0)].keeping(places > 0))
    estimates = jax.vmap(lambda a, b: summary.finish(method, form, frame, summary.add(a, b)))(ends, beginnings)
    if summary.self_checking:
        return estimates
    foreign = (anchor < window) & (places >= window - anchor) & (estimates["status"] != int(Status.TOO_FEW_POINTS))
    return estimates | {"status": jnp.where(foreign, RETRY, estimates["status"])}


def _running(add: Callable, items: Any) -> Any:
    """Running totals along the first axis, in two levels so that a long window needs few sequential steps."""
    n = len(jax.tree.leaves(items)[0])

    def scan(items: Any) -> Any:
        def step(total: Any, numbered: tuple[Array, Any]) -> tuple[Any, Any]:
            number, item = numbered
            total = choose(number == 0, item, add(total, item))
            return total, total

        return lax.scan(step, take(items, 0), (jnp.arange(len(jax.tree.leaves(items)[0])), items))[1]

    if n <= 32:
        return scan(items)
    width = math.isqrt(n - 1) + 1
    tiles = jax.tree.map(lambda v: _pad_end(v, -n % width).reshape(-1, width, *v.shape[1:]), items)
    within = jax.vmap(scan)(tiles)
    before = jax.tree.map(lambda v: jnp.roll(v, 1, axis=0), scan(take(within, np.s_[:, -1])))

    def offset(number: Array, earlier: Any, tile: Any) -> Any:
        return jax.vmap(lambda item: choose(number == 0, item, add(earlier, item)))(tile)

    totals = jax.vmap(offset)(jnp.arange(-(-n // width)), before, within)
    return jax.tree.map(lambda v: v.reshape(-1, *v.shape[2:])[:n], totals)


def _pad_end(values: Array, extra: int) -> Array:
    return jnp.pad(values, [(0, extra)] + [(0, 0)] * (values.ndim - 1))
