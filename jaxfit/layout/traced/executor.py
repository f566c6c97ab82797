"""The stages of a traced fit, and the one loop that retries."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Fields, Form, Method, Stage
from jaxfit.layout.kernels.batch import in_blocks
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.plan import TracedPlan
from jaxfit.numerics.control import only_if, varying_as
from jaxfit.numerics.floats import Array


class Datasets(Protocol):
    """A pytree that stands for `count` dense datasets of n points."""

    @property
    def count(self) -> int: ...

    @property
    def n(self) -> int: ...

    def reader(self) -> Callable[[Array], Fields]:
        """Gives the dataset of a number."""

    def map(self, function: Callable[..., Estimate], *others: Estimate, size: int | None = None) -> Estimate:
        """`function` of each dataset's fields and of its entries in the others, for `size` datasets at a time."""


Revision = Callable[[Datasets, Estimate], Estimate]
"""Gives new estimates of dense datasets, from their old ones."""


class Layout(Protocol):
    def revised(self, revise: Revision, estimates: Estimate) -> Estimate:
        """`revise`, for all the dense datasets that this layout comes down to."""


class Executor(NamedTuple):
    plan: TracedPlan
    form: Form
    method: Method
    key: Array

    def stages(self, n: int) -> tuple[Stage, ...]:
        return self.plan.stages(self.method, self.form, n)

    def solver(self, stage: Stage) -> Solver:
        return Solver(self.form, stage, self.plan.dtype, self.method, self.key)

    def room(self, stage: Stage, datasets: Datasets) -> Estimate:
        """For a loop to fill."""
        return varying_as((datasets, self.method), self.solver(stage).unsolved((datasets.count,), datasets.n))

    def dense(self, datasets: Datasets) -> Estimate:
        """Each dataset by itself."""
        first, *later = self.stages(datasets.n)
        solver, size = self.solver(first), self.plan.block(first, datasets.count, datasets.n)
        if size == datasets.count:
            estimates = datasets.map(solver.solve)
        else:
            solve, room = _by_number(solver, datasets), self.room(first, datasets)
            estimates = in_blocks(lambda start: solve(start + jnp.arange(size, dtype=np.int32)), room, size)
        for stage in later:
            estimates = self.retry(stage, datasets, estimates)
        return estimates

    def retry(self, stage: Stage, datasets: Datasets, estimates: Estimate) -> Estimate:
        """Gathers the datasets that are still pending, and solves those alone."""
        solver, count = self.solver(stage), datasets.count
        if count == 1:
            return only_if(estimates.status[0] == RETRY, lambda one: one.map(solver.solve), datasets, estimates)
        solve = _by_number(solver, datasets)
        return solve_pending(lambda: solve, self.plan.retry_block(stage, count, datasets.n), estimates)

    def last_resort(self, datasets: Datasets, estimates: Estimate) -> Estimate:
        """What a scan or a scatter leaves is so little that only the most careful stage is worth compiling."""
        return self.retry(self.stages(datasets.n)[-1], datasets, estimates)


def _by_number(solver: Solver, datasets: Datasets) -> Callable[[Array], Estimate]:
    read = datasets.reader()
    return jax.vmap(lambda number: solver.solve(read(number)))


def solve_pending(prepare: Callable[[], Callable[[Array], Estimate]], size: int, estimates: Estimate) -> Estimate:
    """`size` datasets at a time. Only if any are pending, `prepare` gives the function that solves them by number."""
    count, pending = len(estimates.status), estimates.status == RETRY

    def solve_all(estimates: Estimate) -> Estimate:
        solve = prepare()
        chosen = jnp.flatnonzero(pending, size=count + -count % size, fill_value=count).reshape(-1, size)

        def add_block(number: Array, estimates: Estimate) -> Estimate:
            numbers = chosen[number]
            solved = solve(jnp.where(numbers < count, numbers, numbers[0]))
            return estimates.map(lambda whole, part: whole.at[numbers].set(part, mode="drop"), solved)

        return lax.fori_loop(0, (pending.sum() + size - 1) // size, add_block, estimates)

    return lax.cond(pending.any(), solve_all, lambda same: same, estimates)


def all_again(most: int, solve: Callable[[Any], Estimate], inputs: Any, estimates: Estimate) -> Estimate:
    """If more than `most` are pending, they take their estimates from one more pass over everything."""
    pending = estimates.status == RETRY
    return only_if(pending.sum() > most, lambda inputs: estimates.where(~pending, solve(inputs)), inputs, estimates)
