"""A batch of host datasets: `vmap` over one dataset's solver, in chunks, a stage at a time."""

import jax
import numpy as np

from jaxfit.layout.job import Job, ladder, padded
from jaxfit.layout.loading import Piece, Rows, Task, size_of, split
from jaxfit.layout.long import solve_long
from jaxfit.layout.results import Packed, Results, pack
from jaxfit.numerics.floats import Array
from jaxfit.problem import RETRY, Estimate, Fields, Form, Method, Problem, Stage


def _solve_rows(form: Form, stage: Stage, method: Method, key: Array, piece: Piece) -> Packed:
    def solve(own: Fields) -> Estimate:
        return stage.solve(method, Problem.of(own | piece.shared, key, form))

    rows = piece.rows()
    if len(next(iter(rows.values()))) > 1:
        return pack(jax.vmap(solve)(rows))
    estimate = solve({name: values[0] for name, values in rows.items()})
    return pack({name: value[None] for name, value in estimate.items()})


def solve_dense(job: Job, rows: Rows, results: Results, chosen: np.ndarray | None = None, shift: int = 0) -> None:
    """Fit the chosen rows, or all, and write each to its own place in `results`, plus `shift`."""
    stages = job.method.stages(job.form, rows.n)
    for number, stage in enumerate(stages):
        if stage.summary is not None and 2 * rows.n > job.chunk(stage):
            for row in range(rows.count) if chosen is None else chosen:
                packed = solve_long(job, stages[number:], rows.dataset(row))
                results.write(slice(row + shift, row + shift + 1), packed, slice(1))
            return
        _run_stage(job, stage, rows, results, chosen, shift)
        status = results.status[shift : shift + rows.count]
        if status.min() != RETRY:
            return
        again = np.flatnonzero(status == RETRY)
        chosen = None if len(again) == rows.count else again


def _run_stage(job: Job, stage: Stage, rows: Rows, results: Results, chosen: np.ndarray | None, shift: int) -> None:
    count, chunk = rows.count if chosen is None else len(chosen), job.chunk(stage)
    ratio = ladder(count * rows.n, chunk)
    shortest = 128 if ratio == 4 and count == 1 and stage.summary else 4
    length = padded(max(rows.n, shortest), ratio) if job.method.tolerates_padding else rows.n
    capacity = 1 << (max(chunk // length, 1).bit_length() - 1)
    parts: list = [slice(0, count) if chosen is None else chosen]

    tasks: list[Task] = []
    # Rows in place compile for their exact length, which pays only for plenty of them and a kernel bound by memory.
    one_pass = chosen is None and stage.summary is not None and stage.summary.additive and count > 1
    if one_pass and count * rows.n >= 2**21 and rows.contiguous:
        tasks, parts = rows.in_place_tasks(capacity)
    elif one_pass and count > capacity:
        capacity = max(capacity // 2, 1)
    groups = split(parts, capacity)
    if len(groups) == 1:
        used = sum(map(size_of, groups[0]))
        capacity = 1 if used == 1 else min(capacity, padded(used, 4 if chosen is not None else max(ratio, 2)))
    tasks = [Task(group, capacity) for group in groups] + tasks
    transposed = one_pass and rows.samples_first

    def work(task: Task) -> None:
        packed, done = job.call(_solve_rows, (stage,), rows.load(task, length, transposed)), 0
        for part in task.parts:
            place = slice(part.start + shift, part.stop + shift) if isinstance(part, slice) else part + shift
            results.write(place, packed, slice(done, done := done + size_of(part)))

    for _ in job.each(work, tasks, count * rows.n):
        pass
