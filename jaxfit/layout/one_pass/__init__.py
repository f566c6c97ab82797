"""A large batch through an additive summary. That is bound by memory, so the datasets are read where they lie."""

from collections.abc import Callable

from jaxfit.contract import Stage
from jaxfit.layout.flat import PER_POINT_RESULTS, Estimate, blank_failure, flat, typed
from jaxfit.layout.in_place import chunk_for
from jaxfit.layout.job import Job, even_pieces, full_pieces, padded, power_of_two_in
from jaxfit.layout.loading import Rows
from jaxfit.layout.one_pass import rows as by_rows
from jaxfit.layout.one_pass import stack

MOST_ROWS, MOST_COLUMNS = 2**15, 2**13
"""Datasets at a time, so that their sums and estimates stay in a CPU's cache."""


def plan(job: Job, stage: Stage, rows: Rows) -> tuple[list[slice], Callable]:
    """The pieces of a batch, and how to solve one."""
    assert stage.summary is not None
    points = rows.count * rows.n
    ratio = 1.5 if points < 2**21 else 1.25 if points < 2**23 else 1.125
    stacked = stack.is_stack(rows) and job.form.terms <= 3
    length = padded(max(rows.n, stack.UNROLLED), 2) if stacked else padded(rows.n, ratio)
    most = power_of_two_in(chunk_for(job, stage, rows.own) // length)
    if job.device.platform == "cpu":
        most = min(2 * most, MOST_COLUMNS) if stacked else min(most, MOST_ROWS)
    capacity = padded(-(-rows.count // even_pieces(rows.count, most)), ratio)
    solve = (stack if stacked else by_rows).solver(job, stage.summary, rows, capacity, length)
    return full_pieces(rows.count, capacity), solve
