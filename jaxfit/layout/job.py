"""Running kernels on host arrays: the device, the threads and the sizes of the pieces."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxfit.contract import Form, Method, Stage
from jaxfit.layout.compiling import call_compiled
from jaxfit.layout.progress import Progress

Task = TypeVar("Task")
Result = TypeVar("Result")

MOST_THREADS = 8
"""Each holds a chunk and its temporaries, so this bounds the memory that a fit needs."""


@functools.cache
def _pool() -> futures.Executor:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return futures.ThreadPoolExecutor(min(cores, MOST_THREADS), thread_name_prefix="jaxfit")


def _on_all_cores(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """The results in order. Few tasks run ahead, so that their results do not pile up."""
    ahead: deque[futures.Future] = deque()
    started = 0
    try:
        for task in tasks:
            try:
                ahead.append(_pool().submit(work, task))
            except RuntimeError:  # Python closes its pools when the main thread ends, though others go on
                break
            started += 1
            if len(ahead) > 2 * MOST_THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        for future in ahead:
            future.cancel()
    yield from map(work, tasks[started:])


def chunk_points(stage: Stage, platform: str) -> int:
    """A CPU wants pieces that fit its cache; an accelerator wants enough to fill it, and no more than it holds."""
    return max((2**20 if platform == "cpu" else 2**26) // stage.cost.per_point // -(-stage.cost.turns // 2**16), 1)


def host_device(dtype: np.dtype) -> Any:
    """Where host arrays are fitted: JAX's default device, unless that is a TPU, which has no float64."""
    return _host_device(jax.config.jax_default_device, dtype)  # type: ignore[attr-defined]


@functools.lru_cache
def _host_device(default: Any, dtype: np.dtype) -> Any:
    device = jax.local_devices(backend=default)[0] if default is None or isinstance(default, str) else default
    return jax.local_devices(backend="cpu")[0] if device.platform == "tpu" and dtype == np.float64 else device


def padded(size: int, ratio: float) -> int:
    """`size` rounded up to a ladder whose steps are at most `ratio` apart: 4, 2, 1.5, 1.25 or 1.125."""
    bits = (size - 1).bit_length()
    if ratio >= 2:
        return 1 << (bits + (ratio == 4 and bits % 2 == 0))
    step = max(int((1 << bits) * (ratio - 1) / 2), 1)
    return -(-size // step) * step


def power_of_two_in(size: int) -> int:
    """The largest that fits, or one."""
    return 1 << (max(size, 1).bit_length() - 1)


def even_pieces(size: int, capacity: int) -> int:
    """How many pieces to cut work into: an even number, so that two cores finish together."""
    return 2 * -(-size // (2 * capacity))


def full_pieces(size: int, width: int) -> list[slice]:
    """Slices of one width that cover `size`. The last overlaps the one before."""
    starts = (min(start, size - width) for start in range(0, size, width))
    return [slice(start, start + width) for start in starts]


def ladder(points: int, chunk: int) -> float:
    """Small work is padded generously, since a compilation costs far more than the padding."""
    steps = ((4, chunk // 128), (2, chunk // 2), (1.5, 4 * chunk), (1.25, 32 * chunk))
    return next((ratio for ratio, most in steps if points <= most), 1.125)


@dataclass
class Job:
    """What stays the same over all the pieces of one fit."""

    method: Method
    key: np.ndarray
    form: Form
    dtype: np.dtype
    device: Any
    progress: Progress

    def call(self, function: Callable, static: tuple, *arguments: Any, all_cores: bool = False) -> Any:
        """`function(form, *static, method, key, *arguments)`, compiled, with its results on the host."""
        arguments = self.method, self.key, *arguments
        return call_compiled(function, (self.form, *static), arguments, self.device, self.dtype, all_cores)

    def chunk(self, stage: Stage) -> int:
        return chunk_points(stage, self.device.platform)

    def each(self, work: Callable[[Task], Result], tasks: Sequence[Task], points: int) -> Iterator[Result]:
        """The results of `work` in order, computed on all cores. Ctrl-C cancels the tasks not yet begun."""
        self.progress.expect(points)
        results = map(work, tasks) if len(tasks) == 1 else _on_all_cores(work, tasks)
        try:
            for number, result in enumerate(results):
                self.progress.advance(points * (number + 1) // len(tasks) - points * number // len(tasks))
                yield result
        finally:
            del results
