"""One dataset too long for a chunk, through a method's mergeable summary, in constant memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfit.layout.job import Job, padded
from jaxfit.layout.loading import Piece, Rows, Task, size_of, split
from jaxfit.layout.results import Packed, pack_single
from jaxfit.numerics.floats import Array
from jaxfit.problem import RETRY, Data, Fields, Form, Method, Problem, Stage, Summary

RUNS, RUN_LENGTH = 32, 64
"""The sample is a few runs of points: scattered ones would page in the whole of a memory-mapped file."""


def as_problem(form: Form, key: Array, piece: Piece) -> Problem:
    """Inside a kernel: the rows of a `points_as_rows` piece as one dataset."""
    return Problem.of({name: values[:, 0] for name, values in piece.rows().items()}, key, form)


def points_as_rows(job: Job, fields: Fields) -> Rows:
    one_each = {name: values[:, None] for name, values in fields.items()}
    return Rows(Data(one_each, (len(fields["y"]),), 1, job.form, job.dtype))


def point_tasks(rows: Rows, chunk: int) -> list[Task]:
    capacity = 1 << (chunk.bit_length() - 1)
    tasks, parts = rows.in_place_tasks(capacity) if rows.contiguous else ([], [slice(0, rows.count)])
    groups = split(parts, capacity)
    sizes = (max(sum(map(size_of, group)), capacity // 16) for group in groups)
    return [Task(group, min(capacity, padded(size, 4))) for group, size in zip(groups, sizes, strict=True)] + tasks


def _survey(form: Form, summary: Summary, method: Method, key: Array, piece: Piece) -> tuple[Any, Array, Array]:
    sample = as_problem(form, key, piece)
    frame = summary.frame(sample)
    hard = False
    if summary.self_checking:
        hard = summary.finish(method, form, frame, summary.sums(sample, frame))["status"] == RETRY
    return frame, sample.count, hard


def _sums(form: Form, summary: Summary, method: Method, key: Array, piece: Piece, frame: Any) -> Any:
    return summary.sums(as_problem(form, key, piece), frame)


def _add(form: Form, summary: Summary, method: Method, key: Array, left: Any, right: Any) -> Any:
    return summary.add(left, right)


def _finish(form: Form, summary: Summary, method: Method, key: Array, frame: Any, sums: Any) -> Packed:
    return pack_single(summary.finish(method, form, frame, sums))


def survey(job: Job, summary: Summary, rows: Rows) -> tuple[Any, bool, bool]:
    """A frame from points spread over the data; whether any was present; and whether they proved too hard."""
    stride = max(-(-rows.count // RUNS), RUN_LENGTH)
    for first in range(0, stride, RUN_LENGTH):
        points = (np.arange(first, rows.count, stride)[:, None] + np.arange(RUN_LENGTH)).ravel()
        task = Task([points[points < rows.count]], RUNS * RUN_LENGTH)
        frame, count, hard = job.call(_survey, (summary,), rows.load(task, 1))
        if count or summary.self_checking:
            break
    return frame, bool(count), bool(hard)


def accumulate(job: Job, stage: Stage, rows: Rows, frame: Any, sums: Any = None) -> Any:
    """`sums` plus the sums of all these points."""
    summary = stage.summary
    assert summary is not None

    def work(task: Task) -> Any:
        return job.call(_sums, (summary,), rows.load(task, 1), frame)

    for part in job.each(work, point_tasks(rows, job.chunk(stage)), rows.count):
        rows.release()
        if sums is None:
            sums = part
        else:
            sums = summary.add(sums, part) if summary.additive else job.call(_add, (summary,), sums, part)
    return sums


def finish(job: Job, summary: Summary, frame: Any, sums: Any) -> Packed:
    return job.call(_finish, (summary,), frame, sums)  # type: ignore[no-any-return]


def solve_long(job: Job, stages: Sequence[Stage], fields: Fields) -> Packed:
    rows = points_as_rows(job, fields)
    summaries = [stage.summary for stage in stages if stage.summary]
    for stage, summary, following in zip(stages, summaries, [*summaries[1:], None], strict=True):
        frame, _, hard = survey(job, summary, rows)
        if hard and following is not None and following.additive:
            continue
        packed = finish(job, summary, frame, accumulate(job, stage, rows, frame))
        if packed.table[0, 0] != RETRY:
            break
    return packed
