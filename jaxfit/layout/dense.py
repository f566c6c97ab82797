"""A batch of host datasets: `vmap` over one dataset's solver, in chunks, a stage at a time."""

import math
from collections.abc import Callable

import jax
import numpy as np

from jaxfit.contract import RETRY, Data, Fields, Form, Method, Problem, Stage
from jaxfit.layout import one_pass
from jaxfit.layout.flat import Estimate, flat
from jaxfit.layout.job import Job, ladder, padded, power_of_two_in
from jaxfit.layout.loading import Rows, Selection, load_dataset, release, size_of
from jaxfit.layout.long import solve_long
from jaxfit.layout.results import Packed, Results, pack, pack_single
from jaxfit.numerics.floats import Array

WORTH_READING_IN_PLACE = 2**17
"""Points. Fewer are copied sooner than a second thread wakes."""


def _solve_rows(form: Form, stage: Stage, method: Method, key: Array, own: Fields, shared: Fields) -> Packed:
    def solve(own: Fields) -> Estimate:
        return flat(stage.solve(method, Problem.of(own | shared, key, form)))

    return pack(jax.vmap(solve)(own))


def _solve_single(form: Form, stage: Stage, method: Method, key: Array, fields: Fields) -> Packed:
    return pack_single(flat(stage.solve(method, Problem.of(fields, key, form))))


def _is_long(job: Job, stage: Stage, n: int) -> bool:
    return stage.summary is not None and n > job.chunk(stage)


def _length(job: Job, n: int, ratio: float, shortest: int = 4) -> int:
    return padded(max(n, shortest), ratio) if job.method.tolerates_padding else n


def solve_single(job: Job, fields: Fields) -> Packed:
    n = len(fields["y"])
    stages = job.method.stages(job.form, n)
    for number, stage in enumerate(stages):
        if _is_long(job, stage, 2 * n):
            return solve_long(job, stages[number:], fields)
        # One pass over padding costs next to nothing; an iteration over it costs a little.
        shortest, ratio = (128, 4 if n <= 8192 else 1.5) if stage.summary else (32, 2 if n <= 2048 else 1.25)
        is_heavy = n > 2**19 or n * job.form.terms > 2**21
        length = _length(job, n, 1.125 if is_heavy else ratio, shortest)
        job.progress.expect(n)
        large = length * job.form.terms > 2**16
        packed = job.call(_solve_single, (stage,), load_dataset(fields, length, job.dtype), all_cores=large)
        job.progress.advance(n)
        if packed.table[0, 0] != RETRY:
            break
    return packed.trimmed(n)  # type: ignore[no-any-return]


def solve_batch(job: Job, data: Data) -> Estimate:
    rank = len(data.batch)
    if all(math.prod(values.shape[:rank]) == 1 for name, values in data.fields.items() if name != "y"):
        job.form = job.form._replace(shared_design=True)
    order = list(range(rank))
    if rank > 1:  # walk the datasets in the order they have in memory
        order.sort(key=lambda axis: -abs(data.fields["y"].strides[axis]))
        fields = {name: v.transpose(*order, *range(rank, v.ndim)) for name, v in data.fields.items()}
        data = data._replace(fields=fields, batch=tuple(data.batch[axis] for axis in order))
    results = Results(math.prod(data.batch), data.n)
    solve_dense(job, Rows(data), results)
    arrays = results.packed.unpack()
    if rank == 1:
        return arrays
    shaped = {name: values.reshape(data.batch + values.shape[1:]) for name, values in arrays.items()}
    back = np.argsort(order).tolist()
    return {name: values.transpose(*back, *range(rank, values.ndim)) for name, values in shaped.items()}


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
    points = rows.n * (rows.count if chosen is None else len(chosen))
    additive = stage.summary is not None and stage.summary.additive
    if additive and chosen is None and rows.count > 1 and points * job.form.terms >= WORTH_READING_IN_PLACE:
        parts, solve = one_pass.plan(job, stage, rows)
    else:
        parts, solve = _plan(job, stage, rows, chosen)

    def work(part: Selection) -> None:
        place = slice(part.start + shift, part.stop + shift) if isinstance(part, slice) else part + shift
        results.write(place, solve(part), slice(size_of(part)))

    for _ in job.each(work, parts, points):
        release(rows.own)


def _plan(job: Job, stage: Stage, rows: Rows, chosen: np.ndarray | None) -> tuple[list, Callable]:
    """The pieces of a batch, and how to solve one from a padded copy."""
    count, chunk = rows.count if chosen is None else len(chosen), job.chunk(stage)
    ratio = ladder(count * rows.n, chunk)
    length = _length(job, rows.n, ratio)
    capacity = min(power_of_two_in(chunk // length), padded(count, 4 if chosen is not None else max(ratio, 2)))

    def solve(part: Selection) -> Packed:
        own, shared = rows.load(part, capacity, length), load_dataset(rows.shared, length, job.dtype)
        return job.call(_solve_rows, (stage,), own, shared)  # type: ignore[no-any-return]

    parts = [slice(start, min(start + capacity, count)) for start in range(0, count, capacity)]
    return parts if chosen is None else [chosen[part] for part in parts], solve
