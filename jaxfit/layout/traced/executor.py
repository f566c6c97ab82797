"""The stages of a traced fit, for each layout, and the one loop that retries."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Fields, Form, Method, Stage
from jaxfit.layout.kernels.batch import in_blocks
from jaxfit.layout.kernels.groups import finish_groups, frames_from, scatter_sums
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.kernels.windows import scan_windows
from jaxfit.layout.plan import TracedPlan
from jaxfit.layout.traced.datasets import Datasets, Groups, Windows
from jaxfit.numerics.control import only_if, take
from jaxfit.numerics.floats import Array


class Executor(NamedTuple):
    plan: TracedPlan
    form: Form
    method: Method
    key: Array

    def stages(self, n: int) -> tuple[Stage, ...]:
        return self.plan.stages(self.method, self.form, n)

    def solver(self, stage: Stage) -> Solver:
        return Solver(self.form, stage, self.plan.dtype, self.method, self.key)

    def dense(self, datasets: Datasets, at_once: bool = False) -> Estimate:
        """Each dataset by itself."""
        first, *later = self.stages(datasets.n)
        solver, size = self.solver(first), self.plan.block(first, datasets.count, datasets.n)

        def solve_from(start: Array) -> Estimate:
            return _solve_numbered(solver, datasets, start + jnp.arange(size, dtype=start.dtype))

        if at_once or size == datasets.count:
            estimates = datasets.map(solver.solve)
        else:
            room = solver.unsolved((datasets.count,), datasets.n)
            estimates = in_blocks(solve_from, room, size, -(-datasets.count // size))
        for stage in later:
            estimates = self.retry(stage, datasets, estimates)
        return estimates

    def retry(self, stage: Stage, datasets: Datasets, estimates: Estimate) -> Estimate:
        """Gathers the datasets that are still pending, and solves those alone."""
        solver, count, pending = self.solver(stage), datasets.count, estimates.status == RETRY
        if count == 1:
            return only_if(pending[0], lambda one: one.map(solver.solve), datasets, estimates)
        size = self.plan.retry_block(stage, count, datasets.n)

        def solve_pending(estimates: Estimate) -> Estimate:
            chosen = jnp.flatnonzero(pending, size=count + -count % size, fill_value=count).reshape(-1, size)

            def add_block(number: Array, estimates: Estimate) -> Estimate:
                numbers = chosen[number]
                solved = _solve_numbered(solver, datasets, jnp.where(numbers < count, numbers, numbers[0]))
                return estimates.map(lambda whole, part: whole.at[numbers].set(part, mode="drop"), solved)

            revised: Estimate = lax.fori_loop(0, (pending.sum() + size - 1) // size, add_block, estimates)
            return revised

        revised: Estimate = lax.cond(pending.any(), solve_pending, lambda same: same, estimates)
        return revised

    def _last_resort(self, datasets: Datasets, estimates: Estimate) -> Estimate:
        """What a scan or a scatter leaves is so little that the most careful stage alone is worth compiling."""
        return self.retry(self.stages(datasets.n)[-1], datasets, estimates)

    def groups(self, groups: Groups) -> Estimate:
        series, longest = groups.series, groups.buckets[0].length
        scatters = self.plan.scatters(self.stages(series.n), series.n, lambda: longest)
        if not scatters:
            solver = self.solver(self.stages(longest)[0])
            by_row = solver.unsolved((series.count,), series.n).per_point
            room = solver.unsolved((series.count, groups.size), 0)._replace(per_point=by_row)
            return groups.revised(lambda datasets, _: self.dense(datasets), room)

        estimates = series.map(partial(self._scatter, scatters[0], groups))
        for stage in scatters[1:]:
            again = partial(self._scatter, stage, groups)
            most = self.plan.most_groups_alone(estimates.status.size)
            estimates = _all_again(
                most, lambda data, again=again: data[0].map(again, data[1]), (series, estimates), estimates
            )
        return only_if(
            (estimates.status == RETRY).any(),
            lambda data: data[0].revised(self._last_resort, data[1]),
            (groups, estimates),
            estimates,
        )

    def _scatter(self, stage: Stage, groups: Groups, fields: Fields, earlier: Estimate | None = None) -> Estimate:
        solver, n, own_frames = self.solver(stage), len(groups.codes), earlier is not None
        frames = solver.summary.frame(solver.problem(fields)) if earlier is None else frames_from(solver, earlier)
        block = self.plan.scatter_block(n)

        def read(number: Array) -> tuple[Fields, Array]:
            """The last block reaches back, and leaves out the rows that it has seen."""
            start = jnp.minimum(number * block, n - block)
            points, codes = jax.tree.map(lambda v: lax.dynamic_slice_in_dim(v, start, block), (fields, groups.codes))
            return points, jnp.where(start + jnp.arange(block) >= number * block, codes, -1)

        table = scatter_sums(solver, own_frames, frames, groups.size, read, None if block == n else (0, -(-n // block)))
        return finish_groups(solver, own_frames, frames, take(fields, slice(1)), table)

    def windows(self, windows: Windows) -> Estimate:
        stages = self.stages(windows.n)
        if not self.plan.scans(stages, windows.count, windows.n):
            return _struck_out(self.solver(stages[0]), windows, self.dense(windows))
        window, scan = windows.n, self.plan.scan(stages, windows.count, windows.n)
        step = min(scan.blocks * window, windows.count)
        # Gaps in front give each point a window, and gaps behind fill the last block.
        series = {
            name: jnp.pad(values, [(window - 1, window)] + [(0, 0)] * (values.ndim - 1), constant_values=np.nan)
            for name, values in windows.series.items()
        }

        def scanned(stage: Stage, piece: Windows) -> Estimate:
            estimates = scan_windows(self.solver(stage), scan, piece.series, window)
            estimates = estimates.map(lambda values: values.swapaxes(0, 1).reshape(-1, *values.shape[2:])[:step])
            return _struck_out(self.solver(stage), piece, estimates)

        def solve_from(start: Array | int) -> Estimate:
            points = {name: lax.dynamic_slice_in_dim(values, start, step + window) for name, values in series.items()}
            piece = Windows(points, lax.dynamic_slice_in_dim(windows.complete, start, step), window, step)
            estimates = scanned(stages[0], piece)
            for stage in stages[1:]:
                estimates = _all_again(
                    self.plan.most_windows_alone(step, window), partial(scanned, stage), piece, estimates
                )
            return estimates

        if step == windows.count:
            return self._last_resort(windows, solve_from(0))
        room = self.solver(stages[0]).unsolved((windows.count,), window)
        return self._last_resort(windows, in_blocks(solve_from, room, step, -(-windows.count // step)))


def _solve_numbered(solver: Solver, datasets: Datasets, numbers: Array) -> Estimate:
    return jax.vmap(lambda number: solver.solve(datasets[number]))(numbers)


def _all_again(most: int, solve: Callable[[Any], Estimate], inputs: Any, estimates: Estimate) -> Estimate:
    """If more than `most` are pending, they take their estimates from one more pass over everything."""
    pending = estimates.status == RETRY
    return only_if(pending.sum() > most, lambda inputs: estimates.where(~pending, solve(inputs)), inputs, estimates)


def _struck_out(solver: Solver, windows: Windows, estimates: Estimate) -> Estimate:
    return estimates.where(windows.complete, solver.unsolved((), windows.n))
