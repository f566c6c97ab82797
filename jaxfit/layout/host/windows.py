"""Rolling windows over host data: by scanning a method's sums where it has them, else as a batch of views."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.contract import Data, Estimate, Fields, Grouping, Stage
from jaxfit.layout.grouping import group_sizes, joined, places_in_group, rows_by_group
from jaxfit.layout.host.batch import solve_each
from jaxfit.layout.host.job import Job, escalate
from jaxfit.layout.host.loading import Datasets, HostFields, host_fields, load_dataset
from jaxfit.layout.host.results import Packed, Results, pack
from jaxfit.layout.host.spans import solve_spans
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.kernels.windows import scan_windows
from jaxfit.layout.plan import Scan
from jaxfit.layout.spans import SPANS
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


def solve_windows(job: Job, data: Data, grouping: Grouping | None, window: int) -> Estimate:
    order = None if grouping is None else rows_by_group(grouping.codes)
    series = joined(host_fields(data), data.batch, order)
    if SPANS in series:
        spans = series.pop(SPANS)
        flat = solve_spans(job, series, spans, window)
    else:
        short = np.arange(window - 1)
        if grouping is not None:
            short = np.flatnonzero(places_in_group(grouping.codes[order], group_sizes(grouping)) < window - 1)
        incomplete = (np.arange(math.prod(data.batch))[:, None] * data.n + short).ravel()
        flat = _solve_series(job, series, window, incomplete)
    shaped = flat.map(lambda values: values.reshape(*data.batch, data.n, *values.shape[1:]))
    if order is None:
        return shaped
    back = np.empty_like(order)
    back[order] = np.arange(data.n)
    return shaped.map(lambda values: values.take(back, len(data.batch)))


def _solve_series(job: Job, series: HostFields, window: int, incomplete: np.ndarray) -> Estimate:
    """Fit the window that ends at each point of one series, except at the `incomplete` positions."""
    n, stages = len(series["y"]), job.stages(window)
    views: Fields = {name: np.moveaxis(sliding_window_view(v, window, axis=0), -1, 1) for name, v in series.items()}
    results = Results(n - window + 1, window, lead=window - 1)
    windows = Datasets(Data(views, (results.count,), window, job.form, job.dtype))
    scan = job.plan.scan(stages, n, window) if job.plan.scans(stages, n, window) else None
    attempts = [*((stage, scan) for stage in stages if scan), *((stage, None) for stage in stages)]
    for (number, (stage, scan)), pending in escalate(enumerate(attempts), results):
        if scan is None:
            solve_each(job, stage, windows, results, pending)
        else:
            _scan(job, stage, number == 0, scan, series, results)
        if number == 0:
            results.strike_out(incomplete)
    return results.with_lead()


def _scan(job: Job, stage: Stage, is_first: bool, scan: Scan, series: HostFields, results: Results) -> None:
    """Every piece of the series at first, and then those in which many windows failed."""
    window, step = results.n, scan.blocks * results.n

    def work(part: slice) -> None:
        piece = take(series, slice(part.start, part.stop + window))
        points = load_dataset(piece, (scan.blocks + 1) * scan.length, job.dtype)
        packed = job.call(_scan_piece, stage, (scan,), points, np.array(window, np.int32))
        if is_first:
            results.write(part, packed, slice(part.stop - part.start))
        else:
            again = results.pending(part)
            results.write(again + part.start, packed, again)

    def many_failed(part: slice) -> bool:
        return len(results.pending(part)) > job.plan.most_windows_alone(part.stop - part.start, window)

    parts = [slice(start, min(start + step, results.count)) for start in range(0, results.count, step)]
    parts = parts if is_first else list(filter(many_failed, parts))
    job.run(work, parts, step * len(parts))


def _scan_piece(solver: Solver, scan: Scan, fields: Fields, window: Array) -> Packed:
    """In the order of the windows."""
    packed = pack(scan_windows(solver, scan, fields, window).map(lambda v: v.reshape(-1, *v.shape[2:])))
    firsts = jnp.arange(scan.blocks * scan.length, dtype=np.int32)
    order = lax.rem(firsts, window) * scan.blocks + jnp.minimum(lax.div(firsts, window), scan.blocks - 1)
    table = jax.vmap(lambda row: row.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False))(packed.table)
    return Packed(table, take(packed.large, order), {}, packed.packing)
