"""Datasets whose points lie far apart, like the pixels of a stack of images. They are summed a few layers at once."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Fields, Form, Method, Problem, Summary
from jaxfit.layout.flat import flat
from jaxfit.layout.in_place import MARGIN, Memory, Stretch
from jaxfit.layout.job import Job
from jaxfit.layout.loading import Rows, load_dataset, numeric, scratch, storable
from jaxfit.layout.results import Packed, pack
from jaxfit.numerics.floats import Array

UNROLLED = 8
"""LLVM unrolls a sum that reads this many values, and then vectorises across the datasets."""


class Layers(NamedTuple):
    """Some datasets span their whole stack, whose size must not be compiled in. So a stretch covers each end of it."""

    early: Stretch
    late: Stretch
    stride: Array

    def read(self, numbers: Array, width: int) -> Array:
        """Inside a kernel: these layers of `width` datasets, datasets first."""
        positions = numbers * self.stride
        early, late = (end.read_each(positions, (width,)) for end in (self.early, self.late))
        return jnp.where((self.early.start + positions + width > len(self.early.flat))[:, None], late, early).T


def is_stack(rows: Rows) -> bool:
    flat = [values for name, values in rows.own.items() if name not in rows.ragged]
    one_each = all(math.prod(rows.tails[name]) == 1 for name in rows.own)
    across = flat and all(abs(values.strides[0]) < abs(values.strides[1]) for values in flat)
    return bool(one_each and across and rows.n >= 4 and rows.count >= 32)


def solver(job: Job, summary: Summary, rows: Rows, capacity: int, length: int) -> Callable[[slice], Packed]:
    total = rows.count * rows.n
    size = _two_thirds_or_more(total - 2 * MARGIN)
    # An accelerator would be sent the whole stack for each piece, and a float32 kernel counts in 32 bits.
    in_reach = job.device.platform == "cpu" and (job.dtype == np.float64 or size < 2**30)
    flat = [name for name in rows.own if in_reach and name not in rows.ragged]
    memory = {name: Memory.of(rows.own[name].swapaxes(0, 1), job.dtype, size) for name in flat}

    def layers(name: str, part: slice) -> Layers:
        if (whole := memory.get(name)) is None:
            return _copied(name, rows.take(name, part).reshape(capacity, rows.n).T, length, job.dtype)
        early, late = whole.stretch(0, size), whole.stretch(total - size, size)
        return Layers(
            Stretch(early.flat, early.start + part.start),
            Stretch(late.flat, late.start + part.start - (total - size)),
            np.array(rows.count),
        )

    def solve(part: slice) -> Packed:
        own, shared = {name: layers(name, part) for name in rows.own}, load_dataset(rows.shared, length, job.dtype)
        shapes = tuple((name, (capacity, length, *rows.tails[name])) for name in own)
        return job.call(_sum_layers, (summary, shapes), own, shared, np.array(rows.n, np.int32))  # type: ignore[no-any-return]

    return solve


def _two_thirds_or_more(size: int) -> int:
    """Rounded down to a ladder of two steps per doubling."""
    step = 1 << (size.bit_length() - 2)
    return size // step * step


def _copied(name: str, values: np.ndarray, length: int, dtype: np.dtype) -> Layers:
    n, width = values.shape
    stride = width + 8  # points a power of two apart would evict one another from the cache
    buffer = scratch(name, (length, stride), storable(values, dtype))
    buffer[:n, :width] = values
    whole = Stretch(numeric(buffer).reshape(-1), np.array(0))
    return Layers(whole, whole, np.array(stride))


def _sum_layers(
    form: Form,
    summary: Summary,
    shapes: tuple,
    method: Method,
    key: Array,
    layers: dict[str, Layers],
    shared: Fields,
    n: Array,
) -> Packed:
    (capacity, length, *_), step = shapes[0][1], max(UNROLLED >> (len(layers) - 1).bit_length(), 2)

    def read(first: Array, count: int) -> Fields:
        numbers = jnp.minimum(first + jnp.arange(count), n - 1)
        return {name: layers[name].read(numbers, capacity).reshape(-1, count, *shape[2:]) for name, shape in shapes}

    first_points = read(0, summary.frame_points(form) or length)
    frames = jax.vmap(lambda own: summary.frame(Problem.of(own | shared, key, form)))(first_points)

    def sums_of(block: Array) -> Any:
        first = block * step
        common = {name: lax.dynamic_slice_in_dim(values, first, step) for name, values in shared.items()}

        def sums(own: Fields, frame: Any) -> Any:
            return summary.sums(Problem.of(own | common, key, form).keeping(first + jnp.arange(step) < n), frame)

        return jax.vmap(sums)(read(first, step), frames)

    nothing = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(sums_of, n))
    sums = lax.fori_loop(0, (n + step - 1) // step, lambda block, sums: summary.add(sums, sums_of(block)), nothing)
    return pack(jax.vmap(lambda frame, own: flat(summary.finish(method, form, frame, own)))(frames, sums))
