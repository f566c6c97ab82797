"""Traced windows of varying length: by scanning a method's sums where it has them, else filled up with gaps."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields
from jaxfit.layout.kernels.batch import in_blocks
from jaxfit.layout.kernels.spans import scan_spans, span_solver
from jaxfit.layout.plan import SPAN_STRIDE
from jaxfit.layout.spans import Spans
from jaxfit.layout.traced.executor import Executor, solve_pending
from jaxfit.layout.traced.windows import Windows, struck_out
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VaryingWindows(Windows):
    """n is the length of the longest."""

    spans: Spans

    def _read(self, number: Array) -> Fields:
        length, places = self.spans.length[number], jnp.arange(self.n, dtype=np.int32)
        rows = jnp.minimum(number + 1 - length + places, number)
        points: Fields = take(self.series, rows)
        return points | {"y": jnp.where(places < length, points["y"], np.nan)}


def solve_spans(executor: Executor, windows: VaryingWindows) -> Estimate:
    plan, longest, stages = executor.plan, windows.n, executor.stages(windows.n)
    first, last = executor.solver(stages[0]), executor.solver(stages[-1])
    if not plan.scans_spans(stages, windows.count, longest):
        return struck_out(first, longest, windows.complete, executor.dense(windows))
    scan = plan.span_scan(first.stage, windows.count, longest)

    def solve_from(start: Array) -> Estimate:
        begin = jnp.maximum(start + scan.step - scan.capacity, 0)
        piece = jax.tree.map(
            lambda v: lax.dynamic_slice_in_dim(v, begin, scan.capacity), (windows.series, windows.spans)
        )
        estimates = scan_spans(first, scan.tile, *piece)
        estimates = estimates.map(lambda values: lax.dynamic_slice_in_dim(values, start - begin, scan.step))
        return struck_out(first, longest, lax.dynamic_slice_in_dim(windows.complete, start, scan.step), estimates)

    estimates = in_blocks(solve_from, executor.room(first.stage, windows), scan.step)
    if plan.rescans_spans(longest):
        at_once = min(plan.strides_at_once(last.stage), scan.retried)
        prepare = partial(span_solver, last, SPAN_STRIDE, at_once, windows.series, windows.spans)
        estimates = solve_pending(prepare, at_once, estimates)
    return executor.last_resort(windows, estimates)
