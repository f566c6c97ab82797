"""Windows of varying length over host data: by scanning a method's sums, else as batches of similar lengths."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.contract import Data, Estimate, Fields, Stage
from jaxfit.layout.host.batch import solve_each
from jaxfit.layout.host.job import Job, escalate
from jaxfit.layout.host.loading import Datasets, HostFields, gap, load_dataset, scratch, size_of, storable
from jaxfit.layout.host.results import Packed, Results, Selection, pack
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.kernels.spans import scan_spans, span_solver
from jaxfit.layout.plan import SPAN_STRIDE, SpanScan
from jaxfit.layout.spans import Spans
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


def solve_spans(job: Job, series: HostFields, spans: np.ndarray, longest: int) -> Estimate:
    """Fit the window that ends at each point of one series."""
    lengths, stages = np.asarray(Spans.of(spans).length), job.stages(longest)
    results = Results(len(lengths), longest)
    scans = job.plan.scans_spans(stages, len(lengths), longest)
    attempts = [(_scan, stages[0]), (_rescan, stages[-1])] if scans else []
    attempts += [(_solve_alone, stage) for stage in stages[scans:]]
    for number, ((attempt, stage), pending) in enumerate(escalate(attempts, results)):
        attempt(job, stage, series, spans, results, np.arange(len(lengths)) if pending is None else pending)
        if number == 0:
            results.strike_out(np.flatnonzero(lengths == 0))
    return results.estimates()


class _Windows(Datasets):
    """Those of up to n points, each filled up with gaps."""

    def __init__(self, job: Job, series: HostFields, lengths: np.ndarray, n: int) -> None:
        views: Fields = {name: np.moveaxis(sliding_window_view(v, n, axis=0), -1, 1) for name, v in series.items()}
        super().__init__(Data(views, (len(lengths) - n + 1,), n, job.form, job.dtype))
        self._series, self._lengths, self.count = series, lengths, len(lengths)

    def take(self, name: str, rows: Selection | int) -> np.ndarray:
        lengths = self._lengths[rows]
        starts, last = np.asarray(rows) + 1 - lengths, len(self._lengths) - self.n
        # Whole views are copied at the speed of memory. Only those at the end of the series need an index per point.
        values = np.array(self.own[name][np.minimum(starts, last)], copy=None if starts.ndim else True)
        late, places = starts > last, np.arange(self.n)
        values[late] = self._series[name].take(starts[late][:, None] + places, axis=0, mode="clip")
        if name == "y":
            values = values.astype(storable(values, self.dtype), copy=False)
            np.copyto(values, gap(values.dtype), where=places >= lengths[..., None])
        return values


def _solve_alone(
    job: Job, stage: Stage, series: HostFields, spans: np.ndarray, results: Results, rows: np.ndarray
) -> None:
    lengths = np.asarray(Spans.of(spans).length)
    for length, members in job.plan.by_length(lengths[rows], results.n):
        solve_each(job, stage, _Windows(job, series, lengths, length), results, rows[members])


def _scan(job: Job, stage: Stage, series: HostFields, spans: np.ndarray, results: Results, rows: np.ndarray) -> None:
    scan = job.plan.span_scan(stage, results.count, results.n)

    def work(start: int) -> None:
        part = slice(start, min(start + scan.step, results.count))
        first, *loaded = _load(job, scan, series, spans, start, results.n)
        packed = job.call(_scan_piece, stage, (scan.tile,), *loaded)
        results.write(part, packed, slice(part.start - first, part.stop - first))

    job.run(work, range(0, results.count, scan.step), results.count)


def _rescan(job: Job, stage: Stage, series: HostFields, spans: np.ndarray, results: Results, rows: np.ndarray) -> None:
    """The windows that failed, in those pieces where they would take longer alone."""
    if not job.plan.rescans_spans(results.n):
        return
    scan, lengths = job.plan.span_scan(stage, results.count, results.n), Spans.of(spans).length
    by_piece = np.split(rows, np.flatnonzero(np.diff(rows // scan.step)) + 1)
    by_piece = [
        failed for failed in by_piece if job.plan.is_worth_rescanning(int(lengths[failed].sum()), scan.capacity)
    ]

    def work(chosen: np.ndarray) -> None:
        first, *loaded = _load(job, scan, series, spans, chosen[0] - chosen[0] % scan.step, results.n)
        places = np.resize(chosen - first, scan.retried).astype(np.int32)
        packed = job.call(_solve_chosen, stage, (job.plan.strides_at_once(stage),), *loaded, places)
        results.write(chosen, packed, slice(len(chosen)))

    tasks = [failed[i : i + scan.retried] for failed in by_piece for i in range(0, len(failed), scan.retried)]
    job.run(work, tasks, scan.capacity * len(tasks))


def _load(
    job: Job, scan: SpanScan, series: HostFields, spans: np.ndarray, start: int, longest: int
) -> tuple[int, HostFields, np.ndarray]:
    """The piece for the windows from `start` on: its first point, its fields and its spans."""
    piece = slice(max(start + 1 - longest, 0), min(start + scan.step, len(spans)))
    loaded = scratch("spans", (3, scan.capacity), np.dtype(np.int32))
    loaded[:, : size_of(piece)], loaded[:, size_of(piece) :] = spans[piece].T, 0
    return piece.start, load_dataset(take(series, piece), scan.capacity, job.dtype), loaded


def _scan_piece(solver: Solver, tile: int | None, fields: Fields, spans: Array) -> Packed:
    return pack(scan_spans(solver, tile, fields, Spans(*spans)))


def _solve_chosen(solver: Solver, at_once: int, fields: Fields, spans: Array, places: Array) -> Packed:
    return pack(span_solver(solver, SPAN_STRIDE, at_once, fields, Spans(*spans))(places))
