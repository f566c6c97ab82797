"""Copying host arrays into a kernel's shapes, through aligned buffers that each thread reuses.

JAX would copy an array that is not aligned to 64 bytes once more, and large NumPy arrays never are.
"""

import math
import mmap
import threading
from typing import cast

import numpy as np

from jaxfit.contract import Data
from jaxfit.layout import memory
from jaxfit.layout.host.results import Selection

HostFields = dict[str, np.ndarray]

ALIGNMENT = 64
LARGEST_KEPT_BUFFER = 2**24

_scratch = threading.local()


def host_fields(data: Data) -> HostFields:
    return cast(HostFields, data.fields)


def scratch(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An aligned buffer, valid until this thread asks for the same name again."""
    buffer: np.ndarray | None = _scratch.__dict__.get(name)
    if buffer is not None and buffer.shape == shape and buffer.dtype == dtype:
        return buffer
    size = math.prod(shape) * dtype.itemsize
    memory.require(size, memory.ONE_DATASET)
    room = None if buffer is None else buffer.base
    if room is None or len(room) < size + ALIGNMENT:
        room = np.empty(size + ALIGNMENT, np.uint8)
    buffer = np.ndarray(shape, dtype, room, -room.ctypes.data % ALIGNMENT)
    if size <= LARGEST_KEPT_BUFFER:
        _scratch.__dict__[name] = buffer
    return buffer


def storable(values: np.ndarray, dtype: np.dtype) -> np.dtype:
    """The dtype that holds these values, and a gap, for a fit in `dtype`. Kernels widen float32 themselves."""
    return values.dtype if values.dtype.kind == "m" or values.dtype == np.float32 else dtype


def gap(dtype: np.dtype) -> np.timedelta64 | float:
    return np.timedelta64("NaT", "s") if dtype.kind == "m" else np.nan


def numeric(values: np.ndarray) -> np.ndarray:
    return values.view(np.int64) if values.dtype.kind == "m" else values


def size_of(rows: Selection) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def load_dataset(fields: HostFields, length: int, dtype: np.dtype) -> HostFields:
    """One dataset's fields, padded with gaps to `length` points."""
    loaded = {}
    for name, values in fields.items():
        buffer = scratch(name, (length, *values.shape[1:]), storable(values, dtype))
        buffer[: len(values)], buffer[len(values) :] = values, gap(buffer.dtype)
        loaded[name] = numeric(buffer)
    return loaded


def large_map(values: np.ndarray) -> mmap.mmap | None:
    """The large memory-mapped file that holds these values, unless the map is private and so holds its own changes."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    large = isinstance(values, np.memmap) and values.mode != "c" and values.nbytes > 2**28
    return values.base if large and isinstance(values.base, mmap.mmap) else None


def release(fields: HostFields) -> None:
    """Unmap the pages of large files that have been read; the system still caches them."""
    for values in fields.values():
        if (pages := large_map(values)) is not None and hasattr(mmap, "MADV_DONTNEED"):
            pages.madvise(mmap.MADV_DONTNEED)


class Datasets:
    """The datasets of a batch, numbered in C order."""

    def __init__(self, data: Data) -> None:
        self.batch, self.n, self.dtype = data.batch, data.n, data.dtype
        self.count = math.prod(data.batch)
        self.own: HostFields = {}
        """Each is (count, n, ...), unless it is among the `ragged`."""
        self.shared: HostFields = {}
        self.ragged: set[str] = set()
        """The fields that keep the batch's axes, since joining those would copy them."""
        self.tails: dict[str, tuple[int, ...]] = {}
        """The shape of one point."""
        rank = len(data.batch)
        for name, values in host_fields(data).items():
            points, self.tails[name] = values.shape[rank:], values.shape[rank + 1 :]
            if self.count > 1 and math.prod(values.shape[:rank]) == 1:
                self.shared[name] = values.reshape(points)
                continue
            if values.shape[:rank] != data.batch:
                values = np.broadcast_to(values, data.batch + points)
            try:
                self.own[name] = values.reshape(self.count, *points, copy=False)
            except ValueError:
                self.own[name] = values
                self.ragged.add(name)

    @property
    def lie_side_by_side(self) -> bool:
        """Like the pixels of a stack of images, with one value for each point."""
        flat = [values for name, values in self.own.items() if name not in self.ragged]
        one_each = all(math.prod(self.tails[name]) == 1 for name in self.own)
        return one_each and bool(flat) and all(abs(values.strides[0]) < abs(values.strides[1]) for values in flat)

    def take(self, name: str, rows: Selection | int) -> np.ndarray:
        if name not in self.ragged:
            return self.own[name][rows]
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return self.own[name][np.unravel_index(numbers, self.batch)]

    def __getitem__(self, number: int) -> HostFields:
        return self.shared | {name: self.take(name, number) for name in self.own}

    def load(self, rows: Selection, room: int, filled: int, length: int) -> HostFields:
        """The own fields of these rows in a buffer of `room`, padded with gaps to `filled` rows of `length` points."""
        loaded, used = {}, size_of(rows)
        for name, values in self.own.items():
            buffer = scratch(name, (room, length, *self.tails[name]), storable(values, self.dtype))
            buffer[:used, : self.n], buffer[used:filled] = self.take(name, rows), gap(buffer.dtype)
            if name == "y":
                buffer[:used, self.n :] = gap(buffer.dtype)
            loaded[name] = numeric(buffer)
        return loaded
