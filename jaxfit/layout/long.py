"""One dataset too long for a chunk, through a method's mergeable summary, in constant memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfit.contract import RETRY, Fields, Form, Method, Problem, Stage, Summary
from jaxfit.layout.flat import flat
from jaxfit.layout.in_place import chunk_for
from jaxfit.layout.job import Job, padded, power_of_two_in
from jaxfit.layout.loading import load_dataset, release
from jaxfit.layout.results import Packed, pack_single
from jaxfit.layout.series import Run, Series
from jaxfit.numerics.floats import Array

GRAIN = 2048
SITES, SITE_LENGTH = 32, 64
"""The sample is neighbouring points from a few sites: scattered ones would page in all of a memory-mapped file."""


def _survey(form: Form, summary: Summary, trial: bool, method: Method, key: Array, fields: Fields) -> tuple:
    sample = Problem.of(fields, key, form)
    frame = summary.frame(sample)
    hard = trial and flat(summary.finish(method, form, frame, summary.sums(sample, frame)))["status"] == RETRY
    return frame, sample.count, hard


def _sums(form: Form, summary: Summary, method: Method, key: Array, run: Run, frame: Any) -> Any:
    return summary.sums(run.problem(key, form), frame)


def _add(form: Form, summary: Summary, method: Method, key: Array, left: Any, right: Any) -> Any:
    return summary.add(left, right)


def _finish(form: Form, summary: Summary, method: Method, key: Array, frame: Any, sums: Any) -> Packed:
    return pack_single(flat(summary.finish(method, form, frame, sums)))


def survey(job: Job, summary: Summary, fields: Fields, trial: bool = False) -> tuple[Any, bool]:
    """A frame from points spread over the data; and, on `trial`, whether they proved too hard for this summary."""
    n = len(fields["y"])
    stride = max(-(-n // SITES), SITE_LENGTH)
    for first in range(0, stride, SITE_LENGTH):
        points = (np.arange(first, n, stride)[:, None] + np.arange(SITE_LENGTH)).ravel()
        points = points[points < n]
        sample = load_dataset({name: values[points] for name, values in fields.items()}, SITES * SITE_LENGTH, job.dtype)
        frame, count, hard = job.call(_survey, (summary, trial), sample)
        if count or summary.self_checking:
            break
    return frame, bool(hard)


def accumulate(job: Job, stage: Stage, fields: Fields, frame: Any, sums: Any = None) -> Any:
    """`sums` plus the sums of all these points."""
    summary = stage.summary
    assert summary is not None
    chunk = power_of_two_in(chunk_for(job, stage, fields))
    grain = GRAIN if summary.additive and job.form.terms == 1 else 1
    # A short series is halved, for the sake of a second core.
    half = padded(max((len(fields["y"]) + 1) // 2, chunk // 16), 1.5 if summary.additive else 4)
    series = Series(fields, job.dtype, min(half, chunk), grain)
    for part in job.each(lambda part: job.call(_sums, (summary,), series.run(part), frame), series.parts, series.n):
        release(fields)
        if sums is None:
            sums = part
        else:
            sums = summary.add(sums, part) if summary.additive else job.call(_add, (summary,), sums, part)
    return sums


def finish(job: Job, summary: Summary, frame: Any, sums: Any) -> Packed:
    return job.call(_finish, (summary,), frame, sums)  # type: ignore[no-any-return]


def solve_long(job: Job, stages: Sequence[Stage], fields: Fields) -> Packed:
    summaries = [stage.summary for stage in stages if stage.summary]
    for stage, summary, following in zip(stages, summaries, [*summaries[1:], None], strict=True):
        frame, hard = survey(job, summary, fields, trial=following is not None and following.additive)
        if hard:  # the next stage costs little more
            continue
        packed = finish(job, summary, frame, accumulate(job, stage, fields, frame))
        if packed.table[0, 0] != RETRY:
            break
    return packed
