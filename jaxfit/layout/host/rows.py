"""Datasets that each lie in one piece. A dataset's padding is the start of the next, read but not counted."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Estimate, Fields, Stage
from jaxfit.layout.host.in_place import Memory, Span, copied
from jaxfit.layout.host.job import Job
from jaxfit.layout.host.loading import Datasets, load_dataset
from jaxfit.layout.host.results import Packed, pack
from jaxfit.layout.kernels.batch import in_blocks
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.plan import Blocks
from jaxfit.numerics.floats import Array


def reader(job: Job, stage: Stage, datasets: Datasets, blocks: Blocks) -> Callable[[slice], Packed]:
    length = blocks.length
    shapes = tuple((name, (blocks.room, length, *datasets.tails[name])) for name in datasets.own)
    memory = {name: Memory.of(datasets.own[name], job.dtype, math.prod(shape)) for name, shape in shapes}

    def solve(part: slice) -> Packed:
        # Nothing follows the last dataset, so in its piece the padding comes first.
        lead, own = length - datasets.n if part.stop == datasets.count else 0, {}
        for name, shape in shapes:
            width, size = math.prod(shape[2:]), math.prod(shape)
            if (whole := memory[name]) is None:
                own[name] = copied(name, datasets.take(name, part), job.dtype, lead * width, size)
            else:
                own[name] = whole.span((part.start * datasets.n - lead) * width, size)
        shared, numbers = load_dataset(datasets.shared, length, job.dtype), np.array([datasets.n, lead], np.int32)
        return job.call(_sum_rows, stage, (shapes, blocks.capacity), own, shared, numbers)

    return solve


def _sum_rows(
    solver: Solver, shapes: tuple, capacity: int, spans: dict[str, Span], shared: Fields, numbers: Array
) -> Packed:
    (room, length, *_), (n, lead) = shapes[0][1], numbers
    places, summary = jnp.arange(length, dtype=np.int32), solver.stage.summary
    few = summary and summary.frame_points(solver.form)
    shifted = {name: values[places - lead] for name, values in shared.items()}

    def read(starts: Array, count: int) -> Fields:
        return {
            name: spans[name].read_each(starts * math.prod(shape[2:]), (count, *shape[2:])) for name, shape in shapes
        }

    def solve(own: Fields, first_points: Fields | None) -> Estimate:
        problem = solver.problem(own | shifted).keeping((places >= lead) & (places < lead + n))
        if summary is None:
            return solver.as_declared(solver.stage.solve(solver.method, problem), 0)
        frame = solver.summary.frame(solver.problem(first_points | shared) if first_points else problem)
        return solver.finish(frame, solver.summary.sums(problem, frame))

    def solve_from(first: Array) -> Estimate:
        starts = (first + jnp.arange(capacity)) * n
        # The frame gets a reading of its own, or XLA would store the points rather than sum them as it reads.
        return jax.vmap(solve)(read(starts, length), read(starts + lead, min(few, length)) if few else None)

    return pack(in_blocks(solve_from, solver.unsolved((room,), 0), capacity))
