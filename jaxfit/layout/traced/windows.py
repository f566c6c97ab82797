"""Traced rolling windows: by scanning a method's sums where it has them, else as slices."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields, Stage
from jaxfit.layout.kernels.batch import in_blocks, map_each
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.kernels.windows import scan_windows
from jaxfit.layout.traced.executor import Executor, Revision, all_again
from jaxfit.numerics.floats import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """The window of n points that ends at each point of a series. Those that are not `complete` hold only gaps."""

    series: Fields
    complete: Array
    n: int = field(metadata={"static": True})

    @property
    def count(self) -> int:
        return len(self.complete)

    def reader(self) -> Callable[[Array], Fields]:
        return self._read

    def _read(self, number: Array) -> Fields:
        start = jnp.maximum(number - self.n + 1, 0)
        points: Fields = {name: lax.dynamic_slice_in_dim(v, start, self.n) for name, v in self.series.items()}
        points["y"] = jnp.where(self.complete[number], points["y"], np.nan)
        return points

    def map(self, function: Callable[..., Estimate], *others: Estimate, size: int | None = None) -> Estimate:
        numbers = jnp.arange(self.count, dtype=np.int32)
        return map_each(lambda number, *rest: function(self._read(number), *rest), numbers, *others, size=size)

    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        return revise(self, estimates)


def solve_windows(executor: Executor, windows: Windows) -> Estimate:
    plan, window, stages = executor.plan, windows.n, executor.stages(windows.n)
    if not plan.scans(stages, windows.count, window):
        return struck_out(executor.solver(stages[0]), window, windows.complete, executor.dense(windows))
    scan = plan.scan(stages, windows.count, window)
    step = min(scan.blocks * window, windows.count)
    # Gaps in front give each point a window, and gaps behind fill the last block.
    series = {
        name: jnp.pad(values, [(window - 1, window)] + [(0, 0)] * (values.ndim - 1), constant_values=np.nan)
        for name, values in windows.series.items()
    }

    def scanned(stage: Stage, complete: Array, points: Fields) -> Estimate:
        estimates = scan_windows(executor.solver(stage), scan, points, window)
        estimates = estimates.map(lambda values: values.swapaxes(0, 1).reshape(-1, *values.shape[2:])[:step])
        return struck_out(executor.solver(stage), window, complete, estimates)

    def solve_from(start: Array) -> Estimate:
        points: Fields = {name: lax.dynamic_slice_in_dim(v, start, step + window) for name, v in series.items()}
        complete = lax.dynamic_slice_in_dim(windows.complete, start, step)
        estimates, most = scanned(stages[0], complete, points), plan.most_windows_alone(step, window)
        for stage in plan.rescans(stages, window):
            estimates = all_again(most, partial(scanned, stage, complete), points, estimates)
        return estimates

    return executor.last_resort(windows, in_blocks(solve_from, executor.room(stages[0], windows), step))


def struck_out(solver: Solver, window: int, complete: Array, estimates: Estimate) -> Estimate:
    return estimates.where(complete, solver.unsolved((), window))
