"""A batch of host datasets: `vmap` over one dataset's solver, in chunks, a stage at a time."""

import jax
import numpy as np

from jaxfit.layout.job import Job, ladder, padded
from jaxfit.layout.loading import Columns, Piece, Rows, Task, load_dataset, size_of, split
from jaxfit.layout.long import solve_long
from jaxfit.layout.results import Packed, Results, pack, pack_single
from jaxfit.numerics.floats import Array
from jaxfit.problem import RETRY, Estimate, Fields, Form, Method, Problem, Stage


def _solve_rows(form: Form, stage: Stage, method: Method, key: Array, piece: Piece | Columns) -> Packed:
    def solve(own: Fields) -> Estimate:
        return stage.solve(method, Problem.of(own | piece.shared, key, form))

    return pack(jax.vmap(solve)(piece.rows()))


def _solve_single(form: Form, stage: Stage, method: Method, key: Array, fields: Fields) -> Packed:
    return pack_single(stage.solve(method, Problem.of(fields, key, form)))


def _is_long(job: Job, stage: Stage, n: int) -> bool:
    return stage.summary is not None and 2 * n > job.chunk(stage)


def _length(job: Job, n: int, ratio: float, shortest: int = 4) -> int:
    return padded(max(n, shortest), ratio) if job.method.tolerates_padding else n


def solve_single(job: Job, fields: Fields) -> Packed:
    n = len(fields["y"])
    stages = job.method.stages(job.form, n)
    for number, stage in enumerate(stages):
        if _is_long(job, stage, n):
            return solve_long(job, stages[number:], fields)
        # One pass over padding costs next to nothing; an iteration over it costs a little.
        shortest, ratio = (128, 4 if n <= 8192 else 1.5) if stage.summary else (32, 2 if n <= 2048 else 1.5)
        length = _length(job, n, ratio if n <= 2**19 else 1.125, shortest)
        job.progress.expect(n)
        packed = job.call(_solve_single, (stage,), load_dataset(fields, length, job.dtype))
        job.progress.advance(n)
        if packed.table[0, 0] != RETRY:
            break
    return packed.trimmed(n)  # type: ignore[no-any-return]


def solve_dense(job: Job, rows: Rows, results: Results, chosen: np.ndarray | None = None, shift: int = 0) -> None:
    """Fit the chosen rows, or all, and write each to its own place in `results`, plus `shift`."""
    stages = job.method.stages(job.form, rows.n)
    for number, stage in enumerate(stages):
        if _is_long(job, stage, rows.n):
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
    length = _length(job, rows.n, ratio)
    capacity = 1 << (max(chunk // length, 1).bit_length() - 1)
    parts: list = [slice(0, count) if chosen is None else chosen]

    tasks: list[Task] = []
    # Rows in place compile for their exact length, which pays only for plenty of them and a kernel bound by memory.
    one_pass = chosen is None and stage.summary is not None and stage.summary.additive and count > 1
    plenty = one_pass and count * rows.n >= 2**21
    stacked = plenty and count >= capacity and job.device.platform == "cpu" and rows.is_stack
    if stacked:  # the last overlaps the one before
        starts = (min(start, count - capacity) for start in range(0, count, capacity))
        tasks, parts = [Task([slice(start, start + capacity)], capacity) for start in starts], []
    elif plenty and rows.contiguous:
        tasks, parts = rows.in_place_tasks(capacity)
    elif one_pass and count > capacity:
        capacity = max(capacity // 2, 1)
    groups = split(parts, capacity)
    if len(groups) == 1:
        used = sum(map(size_of, groups[0]))
        capacity = min(capacity, padded(used, 4 if chosen is not None else max(ratio, 2)))
    transposed = one_pass and rows.samples_first
    if transposed and capacity >= 64:
        capacity += 8  # points a power of two apart would evict one another from the cache
    tasks = [Task(group, capacity) for group in groups] + tasks

    def work(task: Task) -> None:
        piece = rows.columns(task.parts[0]) if stacked else rows.load(task, length, transposed)  # type: ignore[arg-type]
        packed, done = job.call(_solve_rows, (stage,), piece), 0
        for part in task.parts:
            place = slice(part.start + shift, part.stop + shift) if isinstance(part, slice) else part + shift
            results.write(place, packed, slice(done, done := done + size_of(part)))

    for _ in job.each(work, tasks, count * rows.n):
        rows.release()
