"""Passing host arrays to kernels without copying them, and without their sizes entering the compiled shapes.

A kernel gets a flat, aligned span of a standard length, and reads from it at positions known only when it runs.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from jaxfit.layout.host.loading import ALIGNMENT, large_map, numeric, scratch, storable
from jaxfit.numerics.floats import Array

MARGIN = 16
"""Elements of slack in a span: enough to begin at an aligned one."""


class Span(NamedTuple):
    flat: Array
    start: Array
    """Where in `flat` the wanted elements begin."""

    def read(self, position: Array | int, shape: tuple[int, ...]) -> Array:
        """Inside a kernel: the elements from this position on."""
        return lax.dynamic_slice_in_dim(self.flat, self.start + position, math.prod(shape)).reshape(shape)

    def read_each(self, positions: Array, shape: tuple[int, ...]) -> Array:
        """The same for several positions. XLA stores nothing if a single reduction uses the result."""
        numbers = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
        runs = lax.gather(self.flat, (self.start + positions)[:, None], numbers, (math.prod(shape),), mode="clip")
        return runs.reshape(len(positions), *shape)


def _length(size: int) -> int:
    return size + -size % MARGIN + MARGIN


def are_in_memory(arrays: Iterable[np.ndarray], dtype: np.dtype) -> bool:
    """Whether a fit in `dtype` needs neither to copy them nor to page them in."""
    return all(_is_plain(values, dtype) and large_map(values) is None for values in arrays)


def _is_plain(values: np.ndarray, dtype: np.dtype) -> bool:
    return values.flags.c_contiguous and values.flags.aligned and values.dtype == storable(values, dtype)


class Memory:
    """A contiguous array, widened to whole cache lines. The extra elements share its pages, and kernels skip them."""

    def __init__(self, values: np.ndarray) -> None:
        flat, step = numeric(np.asarray(values)).reshape(-1), values.itemsize
        self._lead, self._per_line = flat.ctypes.data % ALIGNMENT // step, ALIGNMENT // step
        size = self._lead + flat.size
        first = as_strided(flat, (self._lead + 1,), (-step,))[-1:]
        self._flat = as_strided(first, (size + -size % self._per_line,), (step,), writeable=False)

    @staticmethod
    def of(values: np.ndarray, dtype: np.dtype, size: int) -> "Memory | None":
        """None unless a fit in `dtype` can take spans of `size` elements from these values as they lie."""
        return Memory(values) if _is_plain(values, dtype) and values.size >= _length(size) else None

    def span(self, start: int, size: int) -> Span:
        """Holds `size` elements from `start` on, or as many of them as exist."""
        start += self._lead
        first = min(start - start % self._per_line, len(self._flat) - _length(size))
        return Span(self._flat[first : first + _length(size)], np.array(start - first))


def copied(name: str, values: np.ndarray, dtype: np.dtype, skip: int, size: int) -> Span:
    """Like a span of `size` elements from a `Memory`, with `values` from position `skip` on and rubbish around."""
    buffer = scratch(name, (_length(size),), storable(values, dtype))
    buffer[skip : skip + values.size].reshape(values.shape)[...] = values
    return Span(numeric(buffer), np.array(0))
