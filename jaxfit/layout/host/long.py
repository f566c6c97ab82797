"""One dataset too long for a chunk, through a method's mergeable summary, in constant memory."""

from typing import Any

import numpy as np

from jaxfit.contract import RETRY, Fields, Stage
from jaxfit.layout.host.in_place import are_in_memory
from jaxfit.layout.host.job import Job
from jaxfit.layout.host.loading import HostFields, load_dataset, release
from jaxfit.layout.host.results import Packed, pack_single
from jaxfit.layout.host.series import Chunk, Series
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.plan import SITE_LENGTH, SITES


def solve_long(job: Job, stage: Stage, fields: HostFields) -> Packed:
    """If the next stage costs little more, this one gives up as soon as a sample proves too hard for it."""
    stages = job.stages(len(fields["y"]))
    following = stages[stages.index(stage) + 1 :]
    next_is_cheap = bool(following and following[0].is_additive)
    frame, trial = survey(job, stage, fields, next_is_cheap)
    if trial is not None and trial.table[0, 0] == RETRY:
        return trial
    return finish(job, stage, frame, accumulate(job, stage, fields, frame))


def survey(job: Job, stage: Stage, fields: HostFields, with_trial: bool = False) -> tuple[Any, Packed | None]:
    """A frame from points spread over the data, and perhaps the fit of those points."""
    assert stage.summary is not None
    n = len(fields["y"])
    stride = max(-(-n // SITES), SITE_LENGTH)
    for first in range(0, stride, SITE_LENGTH):
        points = (np.arange(first, n, stride)[:, None] + np.arange(SITE_LENGTH)).ravel()
        points = points[points < n]
        sample = load_dataset({name: values[points] for name, values in fields.items()}, SITES * SITE_LENGTH, job.dtype)
        frame, count, trial = job.call(_survey, stage, (with_trial,), sample)
        if count or stage.summary.self_checking:
            break
    return frame, trial


def accumulate(job: Job, stage: Stage, fields: HostFields, frame: Any, sums: Any = None) -> Any:
    """`sums` plus the sums of all these points."""
    summary, n = stage.summary, len(fields["y"])
    assert summary is not None
    chunks = job.plan.long(stage, n, are_in_memory(fields.values(), job.dtype))
    series = Series(fields, job.dtype, chunks)
    for part in job.each(lambda part: job.call(_sums, stage, (), series[part], frame), chunks.parts, n):
        release(fields)
        if sums is None:
            sums = part
        else:
            sums = summary.add(sums, part) if summary.additive else job.call(_add, stage, (), sums, part)
    return sums


def finish(job: Job, stage: Stage, frame: Any, sums: Any) -> Packed:
    return job.call(_finish, stage, (), frame, sums)


def _survey(solver: Solver, with_trial: bool, fields: Fields) -> tuple:
    sample = solver.problem(fields)
    frame = solver.summary.frame(sample)
    return frame, sample.count, _finish(solver, frame, solver.summary.sums(sample, frame)) if with_trial else None


def _sums(solver: Solver, chunk: Chunk, frame: Any) -> Any:
    return solver.summary.sums(chunk.problem(solver), frame)


def _add(solver: Solver, left: Any, right: Any) -> Any:
    return solver.summary.add(left, right)


def _finish(solver: Solver, frame: Any, sums: Any) -> Packed:
    return pack_single(solver.finish(frame, sums))
