"""Datasets that each lie in one piece. A dataset's padding is the start of the next, read but not counted."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Fields, Form, Method, Problem, Summary
from jaxfit.layout.flat import Estimate, flat
from jaxfit.layout.in_place import Memory, Stretch, copied
from jaxfit.layout.job import Job
from jaxfit.layout.loading import Rows, load_dataset
from jaxfit.layout.results import Packed, pack
from jaxfit.numerics.floats import Array


def solver(job: Job, summary: Summary, rows: Rows, capacity: int, length: int) -> Callable[[slice], Packed]:
    shapes = tuple((name, (capacity, length, *rows.tails[name])) for name in rows.own)
    memory = {name: Memory.of(rows.own[name], job.dtype, math.prod(shape)) for name, shape in shapes}

    def solve(part: slice) -> Packed:
        # Nothing follows the last dataset, so in its piece the padding comes first.
        lead, own = length - rows.n if part.stop == rows.count else 0, {}
        for name, shape in shapes:
            width, size = math.prod(shape[2:]), math.prod(shape)
            if (whole := memory[name]) is None:
                own[name] = copied(name, rows.take(name, part), job.dtype, lead * width, size)
            else:
                own[name] = whole.stretch((part.start * rows.n - lead) * width, size)
        shared, numbers = load_dataset(rows.shared, length, job.dtype), np.array([rows.n, lead], np.int32)
        return job.call(_sum_rows, (summary, shapes), own, shared, numbers)  # type: ignore[no-any-return]

    return solve


def _sum_rows(
    form: Form,
    summary: Summary,
    shapes: tuple,
    method: Method,
    key: Array,
    stretches: dict[str, Stretch],
    shared: Fields,
    numbers: Array,
) -> Packed:
    (capacity, length, *_), (n, lead) = shapes[0][1], numbers
    starts, places = jnp.arange(capacity) * n, jnp.arange(length, dtype=np.int32)
    shifted = {name: values[places - lead] for name, values in shared.items()}

    def read(skip: Array, count: int) -> Fields:
        return {
            name: stretches[name].read_each((starts + skip) * math.prod(shape[2:]), (count, *shape[2:]))
            for name, shape in shapes
        }

    def solve(own: Fields, first_points: Fields | None) -> Estimate:
        problem = Problem.of(own | shifted, key, form).keeping((places >= lead) & (places < lead + n))
        frame = summary.frame(Problem.of(first_points | shared, key, form) if first_points else problem)
        return flat(summary.finish(method, form, frame, summary.sums(problem, frame)))

    # The frame gets a reading of its own, or XLA would store the points rather than sum them as it reads.
    few = summary.frame_points(form)
    return pack(jax.vmap(solve)(read(0, length), read(lead, min(few, length)) if few else None))
