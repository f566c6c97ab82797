"""One host dataset, or a batch of them, a stage at a time."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from jaxfit.contract import Data, Estimate, Fields, Stage
from jaxfit.layout.host import rows, stack
from jaxfit.layout.host.in_place import are_in_memory
from jaxfit.layout.host.job import Job, Pending, escalate
from jaxfit.layout.host.loading import Datasets, HostFields, host_fields, load_dataset, release, size_of
from jaxfit.layout.host.long import solve_long
from jaxfit.layout.host.results import Packed, Results, Selection, pack, pack_single
from jaxfit.layout.kernels.batch import in_blocks, map_each
from jaxfit.layout.kernels.solver import Solver
from jaxfit.numerics.floats import Array


def solve_single(job: Job, fields: HostFields) -> Estimate:
    n = len(fields["y"])
    results = Results(1, n)
    for stage, _ in escalate(job.stages(n), results):
        if job.plan.is_long(stage, n, 1):
            results.packed = solve_long(job, stage, fields)
            continue
        length = job.plan.single_length(stage, n)
        job.progress.expect(n)
        padded = load_dataset(fields, length, job.dtype)
        results.packed = job.call(_solve_one, stage, (), padded, all_cores=job.plan.single_uses_all_cores(length))
        job.progress.advance(n)
    return results.estimates(0)


def _solve_one(solver: Solver, fields: Fields) -> Packed:
    return pack_single(solver.solve(fields))


def solve_batch(job: Job, data: Data) -> Estimate:
    rank = len(data.batch)
    job.form = job.form._replace(shared_design=data.shares_design)
    order = list(range(rank))
    if rank > 1:  # walk the datasets in the order they have in memory
        order.sort(key=lambda axis: -abs(host_fields(data)["y"].strides[axis]))
        fields = {name: v.transpose(*order, *range(rank, v.ndim)) for name, v in data.fields.items()}
        data = data._replace(fields=fields, batch=tuple(data.batch[axis] for axis in order))
    estimates = solve_dense(job, Datasets(data))
    if rank == 1:
        return estimates
    back = np.argsort(order).tolist()
    shaped = estimates.map(lambda values: values.reshape(data.batch + values.shape[1:]))
    return shaped.map(lambda values: values.transpose(*back, *range(rank, values.ndim)))


def solve_dense(job: Job, datasets: Datasets) -> Estimate:
    results = Results(datasets.count, datasets.n)
    for stage, pending in escalate(job.stages(datasets.n), results):
        solve_each(job, stage, datasets, results, pending)
    return results.estimates()


def solve_each(job: Job, stage: Stage, datasets: Datasets, results: Results, pending: Pending) -> None:
    """One stage for the pending datasets, each by itself."""
    if job.plan.is_long(stage, datasets.n, datasets.count):
        for row in range(datasets.count) if pending is None else pending:
            results.write(slice(row, row + 1), solve_long(job, stage, datasets[row]), slice(1))
        return
    if pending is None and job.plan.reads_in_place(stage, datasets.count, datasets.n, datasets.lie_side_by_side):
        parts, solve = _in_place(job, stage, datasets)
    else:
        parts, solve = _copied(job, stage, datasets, pending)

    def work(part: Selection) -> None:
        results.write(part, *solve(part))

    for _ in job.each(work, parts, datasets.n * (datasets.count if pending is None else len(pending))):
        release(datasets.own)


def _in_place(job: Job, stage: Stage, datasets: Datasets) -> tuple[list, Callable]:
    """The pieces of a batch, and how to solve one where it lies."""
    stacked = datasets.lie_side_by_side and job.plan.reads_as_stack(datasets.count, datasets.n)
    as_read = (values.swapaxes(0, 1) if stacked else values for values in datasets.own.values())
    in_memory = not datasets.ragged and are_in_memory(as_read, job.dtype)
    blocks = job.plan.in_place(stage, datasets.count, datasets.n, stacked, in_memory)
    read = (stack if stacked else rows).reader(job, stage, datasets, blocks)

    def solve(part: slice) -> tuple[Packed, slice]:
        """A short last piece reaches back over datasets that are not its own."""
        return read(slice(part.stop - blocks.room, part.stop)), slice(-size_of(part), None)

    return blocks.parts, solve


def _copied(job: Job, stage: Stage, datasets: Datasets, pending: Pending) -> tuple[list, Callable]:
    """The pieces of a batch, and how to solve one from a padded copy."""
    count = datasets.count if pending is None else len(pending)
    blocks = job.plan.copied(stage, count, datasets.n, is_retry=pending is not None)

    def solve(part: Selection) -> tuple[Packed, slice]:
        used = -(-size_of(part) // blocks.capacity)
        own = datasets.load(part, blocks.room, used * blocks.capacity, blocks.length)
        shared = load_dataset(datasets.shared, blocks.length, job.dtype)
        packed = job.call(_solve_blocks, stage, (blocks.capacity,), own, shared, np.array(used, np.int32))
        return packed, slice(size_of(part))

    return blocks.parts if pending is None else [pending[part] for part in blocks.parts], solve


def _solve_blocks(solver: Solver, capacity: int, own: Fields, shared: Fields, used: Array) -> Packed:
    count, length = next(iter(own.values())).shape[:2]

    def solve_from(start: Array) -> Estimate:
        block = jax.tree.map(lambda values: lax.dynamic_slice_in_dim(values, start, capacity), own)
        return map_each(lambda fields: solver.solve(fields | shared), block)

    return pack(in_blocks(solve_from, solver.unsolved((count,), length), capacity, used))
