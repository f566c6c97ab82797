"""Traced windows of varying length: by scanning a method's sums where it has them, else filled up with gaps."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields, Stage
from jaxfit.layout.kernels.batch import in_blocks
from jaxfit.layout.kernels.spans import scan_spans
from jaxfit.layout.spans import Spans
from jaxfit.layout.traced.executor import Executor, all_again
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
    plan, longest = executor.plan, windows.n
    stages = plan.scanned_for_spans(executor.stages(longest), windows.count, longest)
    if not stages:
        return struck_out(
            executor.solver(executor.stages(longest)[0]), longest, windows.complete, executor.dense(windows)
        )
    scan = plan.span_scan(stages[0], windows.count, longest)

    def solve_from(start: Array) -> Estimate:
        first = jnp.maximum(start + scan.step - scan.capacity, 0)
        piece = jax.tree.map(
            lambda v: lax.dynamic_slice_in_dim(v, first, scan.capacity), (windows.series, windows.spans)
        )
        complete = lax.dynamic_slice_in_dim(windows.complete, start, scan.step)

        def scanned(stage: Stage, piece: tuple[Fields, Spans]) -> Estimate:
            estimates = scan_spans(executor.solver(stage), scan.tile, *piece)
            estimates = estimates.map(lambda values: lax.dynamic_slice_in_dim(values, start - first, scan.step))
            return struck_out(executor.solver(stage), longest, complete, estimates)

        estimates = scanned(stages[0], piece)
        for stage in plan.rescans(tuple(stages), longest):
            estimates = all_again(
                plan.most_windows_alone(scan.step, longest), partial(scanned, stage), piece, estimates
            )
        return estimates

    return executor.last_resort(windows, in_blocks(solve_from, executor.room(stages[0], windows), scan.step))
