"""Running kernels on host arrays: the device, the threads, and the one loop over attempts."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

import jax
import numpy as np

from jaxfit.contract import Data, Method, Stage
from jaxfit.layout import devices, plan
from jaxfit.layout.compiling import call_compiled
from jaxfit.layout.host.progress import Progress
from jaxfit.layout.host.results import Results
from jaxfit.layout.kernels.solver import Solver
from jaxfit.numerics.floats import Array

Task = TypeVar("Task")
Result = TypeVar("Result")

Pending = np.ndarray | None
"""The places of the datasets that no stage has solved yet; None for all."""


def escalate(attempts: Iterable[Task], results: Results) -> Iterator[tuple[Task, Pending]]:
    """Each attempt with the datasets that those before it handed on, until `results` has none left."""
    pending = None
    for attempt in attempts:
        yield attempt, pending
        pending = results.pending()
        if not len(pending):
            return
        if len(pending) == results.count:
            pending = None


class Job:
    """What stays the same over all the pieces of one fit, of `count` datasets of about n points."""

    def __init__(self, data: Data, method: Method, key: Array, progress: Progress, count: int, n: int) -> None:
        self.form, self.dtype, self.key, self.progress = data.form, data.dtype, key, progress
        plain = method.has_plain_settings
        self.method = method if plain else jax.tree.map(lambda setting: np.asarray(setting, data.dtype), method)
        self.device = devices.device_for_host_arrays(
            data.dtype, lambda: plan.is_heavy(self.method.stages(data.form, n)[0], data.form, count, n)
        )
        self.plan = plan.HostPlan(devices.describe(self.device), data.dtype, data.form.terms, method.tolerates_padding)

    def stages(self, n: int) -> tuple[Stage, ...]:
        return self.plan.stages(self.method, self.form, n)

    def call(self, kernel: Callable, stage: Stage, static: tuple, *arguments: Any, all_cores: bool = False) -> Any:
        """`kernel(solver, *static, *arguments)`, compiled, with its results on the host."""
        static, arguments = (kernel, self.form, stage, self.dtype, static), (self.method, self.key, *arguments)
        is_brief = stage.summary is not None and self.form.design.terms <= plan.BRIEF_TERMS
        return call_compiled(
            _with_solver, static, arguments, self.device, self.dtype, self.plan.tuning, all_cores, is_brief
        )

    def each(self, work: Callable[[Task], Result], tasks: Sequence[Task], points: int) -> Iterator[Result]:
        """The results of `work` in order, computed on all cores. Ctrl-C cancels the tasks not yet begun."""
        self.progress.expect(points)
        results = map(work, tasks) if len(tasks) == 1 else in_threads(work, tasks, self.plan.threads)
        try:
            for number, result in enumerate(results):
                self.progress.advance(points * (number + 1) // len(tasks) - points * number // len(tasks))
                yield result
        finally:
            del results

    def run(self, work: Callable[[Task], None], tasks: Sequence[Task], points: int) -> None:
        deque(self.each(work, tasks, points), 0)


def _with_solver(
    kernel: Callable, form: Any, stage: Stage, dtype: np.dtype, static: tuple, method: Method, key: Array, *rest: Any
) -> Any:
    return kernel(Solver(form, stage, dtype, method, key), *static, *rest)


@functools.cache
def _pool(threads: int) -> futures.Executor:
    return futures.ThreadPoolExecutor(threads, thread_name_prefix="jaxfit")


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> Iterator[Result]:
    """The results in order. Few tasks run ahead, so that their results do not pile up."""
    ahead: deque[futures.Future] = deque()
    started = 0
    try:
        for task in tasks:
            try:
                ahead.append(_pool(threads).submit(work, task))
            except RuntimeError:  # Python closes its pools when the main thread ends, though others go on
                break
            started += 1
            if len(ahead) > 2 * plan.MOST_THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        for future in ahead:
            future.cancel()
    yield from map(work, tasks[started:])
