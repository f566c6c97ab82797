"""Datasets whose points lie far apart, like the pixels of a stack of images. They are summed a few layers at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields, Stage
from jaxfit.layout.host.in_place import MARGIN, Memory, Span
from jaxfit.layout.host.job import Job
from jaxfit.layout.host.loading import Datasets, load_dataset, numeric, scratch, storable
from jaxfit.layout.host.results import Packed, pack
from jaxfit.layout.kernels.batch import in_blocks
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.plan import LAYERS_AT_ONCE, Blocks
from jaxfit.numerics.floats import Array


class Layers(NamedTuple):
    """Some datasets span their whole stack, whose size must not be compiled in. So a span covers each end of it."""

    early: Span
    late: Span
    stride: Array

    def read(self, numbers: Array, start: Array, width: int) -> Array:
        """Inside a kernel: these layers of `width` datasets from `start` on, datasets first."""
        positions = numbers * self.stride + start
        early, late = (end.read_each(positions, (width,)) for end in (self.early, self.late))
        return jnp.where((self.early.start + positions + width > len(self.early.flat))[:, None], late, early).T


def reader(job: Job, stage: Stage, datasets: Datasets, blocks: Blocks) -> Callable[[slice], Packed]:
    room, length, total = blocks.room, blocks.length, datasets.count * datasets.n
    size = job.plan.stack_span(total - 2 * MARGIN)
    flat = [name for name in datasets.own if size and name not in datasets.ragged]
    memory = {name: Memory.of(datasets.own[name].swapaxes(0, 1), job.dtype, size) for name in flat}

    def layers(name: str, part: slice) -> Layers:
        if (whole := memory.get(name)) is None:
            return _copied(name, datasets.take(name, part).reshape(room, datasets.n).T, length, job.dtype)
        early, late = whole.span(0, size), whole.span(total - size, size)
        return Layers(
            Span(early.flat, early.start + part.start),
            Span(late.flat, late.start + part.start - (total - size)),
            np.array(datasets.count),
        )

    def solve(part: slice) -> Packed:
        own = {name: layers(name, part) for name in datasets.own}
        shared = load_dataset(datasets.shared, length, job.dtype)
        shapes = tuple((name, (blocks.capacity, length, *datasets.tails[name])) for name in own)
        return job.call(_sum_layers, stage, (shapes, room), own, shared, np.array(datasets.n, np.int32))

    return solve


def _copied(name: str, values: np.ndarray, length: int, dtype: np.dtype) -> Layers:
    n, width = values.shape
    stride = width + 8  # points a power of two apart would evict one another from the cache
    buffer = scratch(name, (length, stride), storable(values, dtype))
    buffer[:n, :width] = values
    whole = Span(numeric(buffer).reshape(-1), np.array(0))
    return Layers(whole, whole, np.array(stride))


def _sum_layers(
    solver: Solver, shapes: tuple, room: int, layers: dict[str, Layers], shared: Fields, n: Array
) -> Packed:
    return pack(
        in_blocks(partial(_sum_block, solver, shapes, layers, shared, n), solver.unsolved((room,), 0), shapes[0][1][0])
    )


def _sum_block(
    solver: Solver, shapes: tuple, layers: dict[str, Layers], shared: Fields, n: Array, start: Array
) -> Estimate:
    (capacity, length, *_), step = shapes[0][1], max(LAYERS_AT_ONCE >> (len(layers) - 1).bit_length(), 2)

    def read(first: Array | int, count: int) -> Fields:
        numbers = jnp.minimum(first + jnp.arange(count), n - 1)
        return {
            name: layers[name].read(numbers, start, capacity).reshape(-1, count, *shape[2:]) for name, shape in shapes
        }

    first_points = read(0, solver.summary.frame_points(solver.form) or length)
    frames = jax.vmap(lambda own: solver.summary.frame(solver.problem(own | shared)))(first_points)

    def sums_of(block: Array) -> Any:
        first = block * step
        common = {name: lax.dynamic_slice_in_dim(values, first, step) for name, values in shared.items()}

        def sums(own: Fields, frame: Any) -> Any:
            return solver.summary.sums(solver.problem(own | common).keeping(first + jnp.arange(step) < n), frame)

        return jax.vmap(sums)(read(first, step), frames)

    nothing = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(sums_of, n))
    sums = lax.fori_loop(
        0, (n + step - 1) // step, lambda block, sums: solver.summary.add(sums, sums_of(block)), nothing
    )
    return jax.vmap(solver.finish)(frames, sums)
