"""Getting rows of host arrays into a kernel with as little copying as possible.

JAX copies any array that is not contiguous and aligned to 64 bytes, and large NumPy arrays never are aligned.
So a large contiguous array is passed flat from an aligned element just before the rows, with an offset,
and everything else goes through an aligned buffer that each thread reuses.
"""

import math
import mmap
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from jaxfit.numerics.floats import Array
from jaxfit.problem import Data, Fields

ALIGNMENT = 64
MARGIN = 16
"""Elements of slack around rows passed in place: enough to reach an aligned one."""
LARGEST_KEPT_BUFFER = 2**24

_scratch = threading.local()


def _aligned(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = _scratch.__dict__.get(name)
    if memory is None or len(memory) < size:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        memory = memory[-memory.ctypes.data % ALIGNMENT :]
        if size <= LARGEST_KEPT_BUFFER:
            _scratch.__dict__[name] = memory
    return np.ndarray(shape, dtype, memory)


def storable(values: np.ndarray, dtype: np.dtype) -> np.dtype:
    """The dtype that holds these values, and a gap, for a fit in `dtype`. Kernels widen float32 themselves."""
    return values.dtype if values.dtype.kind == "m" or values.dtype == np.float32 else dtype


def gap(dtype: np.dtype) -> Array:
    return np.timedelta64("NaT", "s") if dtype.kind == "m" else np.nan


def _numeric(values: np.ndarray) -> np.ndarray:
    return values.view(np.int64) if values.dtype.kind == "m" else values


def load_dataset(fields: Fields, length: int, dtype: np.dtype) -> Fields:
    """One dataset's fields, padded with gaps to `length` points."""
    loaded = {}
    for name, values in fields.items():
        buffer = _aligned(name, (length, *values.shape[1:]), storable(values, dtype))
        buffer[: len(values)], buffer[len(values) :] = values, gap(buffer.dtype)
        loaded[name] = _numeric(buffer)
    return loaded


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Piece:
    """Rows on their way into a kernel."""

    own: Fields
    shared: Fields
    offsets: np.ndarray | None = None
    shapes: tuple = field(default=(), metadata={"static": True})
    """The shapes of the fields that are passed flat."""
    transposed: bool = field(default=False, metadata={"static": True})

    def rows(self) -> Fields:
        """Inside the kernel: each dataset's own fields, datasets first."""
        if self.offsets is None:
            return {name: values.swapaxes(0, 1) if self.transposed else values for name, values in self.own.items()}
        return self.rows_from(0, self.shapes[0][1][0])

    def rows_from(self, start: Array, count: int) -> Fields:
        """Some of the rows, read straight from the flat arrays: a loop over `rows()` would first copy them all."""
        if self.offsets is None:
            return {name: lax.dynamic_slice_in_dim(values, start, count) for name, values in self.rows().items()}
        return {
            name: lax.dynamic_slice_in_dim(
                self.own[name], self.offsets[i] + start * math.prod(shape[1:]), count * math.prod(shape[1:])
            ).reshape(count, *shape[1:])
            for i, (name, shape) in enumerate(self.shapes)
        }


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columns:
    """Some columns of a whole stack y of shape (points, datasets), which is passed in place."""

    flat: np.ndarray
    start: np.ndarray
    shared: Fields
    shape: tuple[int, int] = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    def rows(self) -> Fields:
        stack = self.flat[-math.prod(self.shape) :].reshape(self.shape)
        return {"y": lax.dynamic_slice_in_dim(stack, self.start, self.width, axis=1).T}


class Task(NamedTuple):
    parts: list[slice | np.ndarray]
    capacity: int
    in_place: bool = False


def size_of(rows: slice | np.ndarray) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


class Rows:
    """The datasets of a batch, numbered in C order."""

    def __init__(self, data: Data) -> None:
        self.batch, self.n, self.dtype = data.batch, data.n, data.dtype
        self.count = math.prod(data.batch)
        self.own: Fields = {}
        self.shared: Fields = {}
        self._unflattened: set[str] = set()
        rank = len(data.batch)
        for name, values in data.fields.items():
            points = values.shape[rank:]
            if self.count == 1:
                self.own[name] = values.reshape(1, *points)
            elif math.prod(values.shape[:rank]) == 1:
                self.shared[name] = values.reshape(points)
            else:
                values = np.broadcast_to(values, data.batch + points)
                try:
                    self.own[name] = values.reshape(self.count, *points, copy=False)
                except ValueError:
                    self.own[name] = values
                    self._unflattened.add(name)

    def take(self, name: str, rows: slice | np.ndarray | int) -> np.ndarray:
        if name not in self._unflattened:
            return self.own[name][rows]  # type: ignore[no-any-return]
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return self.own[name][np.unravel_index(numbers, self.batch)]  # type: ignore[no-any-return]

    def dataset(self, number: int) -> Fields:
        return self.shared | {name: self.take(name, number) for name in self.own}

    @property
    def contiguous(self) -> bool:
        return all(
            values.flags.c_contiguous and values.flags.aligned and values.dtype == storable(values, self.dtype)
            for values in self.own.values()
        )

    @property
    def samples_first(self) -> bool:
        """Whether neighbours in memory are datasets rather than points, as in an image stack."""
        y = self.own.get("y")
        return y is not None and "y" not in self._unflattened and abs(y.strides[0]) < abs(y.strides[1])

    @property
    def is_stack(self) -> bool:
        """Whether the datasets are the columns of one contiguous y, and share all else."""
        y = self.own.get("y")
        if y is None or len(self.own) > 1 or not self.samples_first:
            return False
        if y.strides[1] % 2048 == 0:  # a column's points would evict one another from the cache
            return False
        return bool(y.flags.f_contiguous and y.flags.aligned and y.dtype == storable(y, self.dtype))

    def columns(self, rows: slice) -> Columns:
        stack = _numeric(self.own["y"].T)
        lead = stack.ctypes.data % ALIGNMENT // stack.itemsize
        # Start at the aligned element before the first. It shares that one's cache line, and is never read.
        before = as_strided(stack.reshape(-1), (lead + 1,), (-stack.itemsize,))[-1:]
        flat = as_strided(before, (lead + stack.size,), (stack.itemsize,), writeable=False)
        shared = load_dataset(self.shared, self.n, self.dtype)
        return Columns(flat, np.array(rows.start, np.int32), shared, stack.shape, size_of(rows))

    def release(self) -> None:
        """Unmap the pages of large memory-mapped files that have been read; the system still caches them."""
        for values in self.own.values():
            while isinstance(values.base, np.ndarray):
                values = values.base
            shared = isinstance(values, np.memmap) and values.mode != "c"  # a private map holds its own changes
            if (
                shared
                and values.nbytes > 2**28
                and isinstance(values.base, mmap.mmap)
                and hasattr(mmap, "MADV_DONTNEED")
            ):
                values.base.madvise(mmap.MADV_DONTNEED)

    def in_place_tasks(self, capacity: int) -> tuple[list[Task], list[slice]]:
        """Tasks for the rows that can be passed in place, and the rows at both ends that cannot."""
        margin = -(-MARGIN // self.n)
        starts = range(margin, self.count - margin - capacity + 1, capacity)
        tasks = [Task([slice(start, start + capacity)], capacity, True) for start in starts]
        if not tasks:
            return [], [slice(0, self.count)]
        return tasks, [slice(0, margin), slice(starts[-1] + capacity, self.count)]

    def load(self, task: Task, length: int, transposed: bool = False) -> Piece:
        """Rows padded with gaps to the task's capacity and to `length` points; in place, they keep their length."""
        if task.in_place:
            return self._in_place(task.parts[0])
        own = {}
        for name, values in self.own.items():
            tail = values.shape[len(self.batch) + 1 if name in self._unflattened else 2 :]
            shape = (length, task.capacity, *tail) if transposed else (task.capacity, length, *tail)
            buffer = _aligned(name, shape, storable(values, self.dtype))
            view, used = buffer.swapaxes(0, 1) if transposed else buffer, 0
            for part in task.parts:
                view[used : (used := used + size_of(part)), : self.n] = self.take(name, part)
            if used < task.capacity:
                view[used:] = gap(buffer.dtype)
            if name == "y" and self.n < length:
                view[:used, self.n :] = gap(buffer.dtype)
            own[name] = _numeric(buffer)
        return Piece(own, load_dataset(self.shared, length, self.dtype), transposed=transposed)

    def _in_place(self, rows: slice | np.ndarray) -> Piece:
        assert isinstance(rows, slice)
        own, offsets, shapes = {}, [], []
        for name, values in self.own.items():
            wanted = values[rows]
            offset = wanted.ctypes.data % ALIGNMENT // values.itemsize
            start = rows.start * wanted[0].size - offset
            own[name] = _numeric(np.asarray(values).reshape(-1)[start : start + wanted.size + MARGIN])
            offsets.append(offset)
            shapes.append((name, wanted.shape))
        return Piece(own, load_dataset(self.shared, self.n, self.dtype), np.array(offsets, np.int32), tuple(shapes))


def split(parts: list, capacity: int) -> list[list]:
    """Slices or arrays of row numbers, regrouped into lists of at most `capacity` rows."""
    groups: list[list] = []
    room = 0
    for part in parts:
        done, size = 0, size_of(part)
        while done < size:
            if room == 0:
                groups.append([])
                room = capacity
            end = min(size, done + room)
            groups[-1].append(slice(part.start + done, part.start + end) if isinstance(part, slice) else part[done:end])
            done, room = end, room - (end - done)
    return groups
