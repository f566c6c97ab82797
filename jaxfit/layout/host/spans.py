"""Windows of varying length over host data: by scanning a method's sums, else as batches of similar lengths."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.contract import Data, Estimate, Fields, Stage
from jaxfit.layout.host.batch import solve_each
from jaxfit.layout.host.job import Job, escalate
from jaxfit.layout.host.loading import Datasets, HostFields, gap, load_dataset, scratch, storable
from jaxfit.layout.host.results import Packed, Results, Selection, pack
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.kernels.spans import scan_spans
from jaxfit.layout.spans import Spans
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array


def solve_spans(job: Job, series: HostFields, spans: np.ndarray, longest: int) -> Estimate:
    """Fit the window that ends at each point of one series."""
    lengths, stages = np.asarray(Spans.of(spans).length), job.stages(longest)
    results = Results(len(lengths), longest)
    scanned = job.plan.scanned_for_spans(stages, len(lengths), longest)
    attempts = [*((stage, True) for stage in scanned), *((stage, False) for stage in stages[bool(scanned) :])]
    for (number, (stage, scans)), pending in escalate(enumerate(attempts), results):
        if scans:
            _scan(job, stage, number == 0, series, spans, results)
        else:
            rows = np.arange(len(lengths)) if pending is None else pending
            for length, members in job.plan.by_length(lengths[rows], longest):
                solve_each(job, stage, _Windows(job, series, lengths, length), results, rows[members])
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
        values = np.array(self.own[name][np.minimum(starts, last)], copy=None if np.ndim(rows) else True)
        late, places = starts > last, np.arange(self.n)
        values[late] = self._series[name].take(starts[late][:, None] + places, axis=0, mode="clip")
        if name == "y":
            values = values.astype(storable(values, self.dtype), copy=False)
            np.copyto(values, gap(values.dtype), where=places >= lengths[..., None])
        return values


def _scan(job: Job, stage: Stage, is_first: bool, series: HostFields, spans: np.ndarray, results: Results) -> None:
    """Every piece of the series at first, and then those in which many windows failed."""
    longest, lengths = results.n, Spans.of(spans).length
    scan = job.plan.span_scan(stage, results.count, longest)

    def work(part: slice) -> None:
        piece = slice(max(part.start + 1 - longest, 0), part.stop)
        loaded = scratch("spans", (3, scan.capacity), np.dtype(np.int32))
        loaded[:, : piece.stop - piece.start], loaded[:, piece.stop - piece.start :] = spans[piece].T, 0
        points = load_dataset(take(series, piece), scan.capacity, job.dtype)
        packed = job.call(_scan_piece, stage, (scan.tile,), points, loaded)
        if is_first:
            results.write(part, packed, slice(part.start - piece.start, part.stop - piece.start))
        else:
            again = results.pending(part) + part.start
            results.write(again, packed, again - piece.start)

    def many_failed(part: slice) -> bool:
        return job.plan.is_worth_rescanning(int(lengths[part][results.pending(part)].sum()), scan.capacity)

    parts = [slice(start, min(start + scan.step, results.count)) for start in range(0, results.count, scan.step)]
    parts = parts if is_first else list(filter(many_failed, parts))
    job.run(work, parts, scan.step * len(parts))


def _scan_piece(solver: Solver, tile: int | None, fields: Fields, spans: Array) -> Packed:
    return pack(scan_spans(solver, tile, fields, Spans(*spans)))
