"""What the plan needs to know of a device, and which device fits host arrays."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.numerics.floats import FLOAT64_PLATFORMS

ASSUMED_MEMORY = 2**33
"""Bytes, for an accelerator that does not say."""


class Device(NamedTuple):
    platform: str
    memory: int = ASSUMED_MEMORY
    """The bytes that JAX may use on an accelerator."""
    cores: int = 1
    """Those of a CPU that this process may use."""

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"


@functools.cache
def describe(device: Any) -> Device:
    if device.platform != "cpu":
        return Device(device.platform, (device.memory_stats() or {}).get("bytes_limit", ASSUMED_MEMORY))
    return Device("cpu", cores=cpu_cores())


def cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> Any:
    chosen = jax.default_device.value
    return _first_of(chosen) if chosen is None or isinstance(chosen, str) else chosen


@functools.cache
def _first_of(backend: str | None) -> Any:
    return jax.local_devices(backend=backend)[0]


def device_for_host_arrays(dtype: np.dtype, is_heavy: Callable[[], bool]) -> Any:
    """Where they finish first, unless the user chose a device. Light work is done before it could be sent."""
    device = default_device()
    if device.platform == "cpu":
        return device
    is_able = dtype != np.float64 or device.platform in FLOAT64_PLATFORMS
    if is_able and (jax.default_device.value is not None or is_heavy()):
        return device
    try:
        return _first_of("cpu")
    except RuntimeError:
        if is_able:
            return device
        raise RuntimeError(
            f"NumPy arrays are fitted in float64, which {device.platform} lacks, and JAX_PLATFORMS leaves out the CPU. "
            "Add cpu to it, or pass float32 JAX arrays"
        ) from None
