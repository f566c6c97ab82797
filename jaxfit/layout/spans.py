"""Windows whose length varies, described by one more field: where each point's window and block lie.

A series is cut into blocks such that each window is the end of one block, perhaps empty, and the start of the next.
The field counts from its own point, so it holds wherever the series is put, as long as its group keeps its order.
"""

from collections import deque
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Data, Grouping
from jaxfit.layout import devices
from jaxfit.layout.grouping import rows_by_group
from jaxfit.layout.host.job import in_threads
from jaxfit.layout.plan import MOST_THREADS, SEARCHED_AT_ONCE
from jaxfit.numerics.floats import Array

SPANS = "spans"
"""The field's name. It is (..., n, 3), with the parts of `Spans` last."""
EARLIEST = np.iinfo(np.int64).min
"""It stands for NaT, so every time is later."""
KEY_RANGE = 2.0**62
"""Series that are laid end to end in time are searched together, up to this many ticks of them."""


class Spans(NamedTuple):
    length: Array
    """The points in the window that ends here; zero for a row that has no time or no group."""
    before: Array
    """The points before this one in its block."""
    after: Array
    """And after it."""

    @staticmethod
    def of(field: Array) -> "Spans":
        return Spans(field[..., 0], field[..., 1], field[..., 2])


def with_spans(data: Data, grouping: Grouping | None, ticks: np.ndarray | None, width: int) -> tuple[Data, int]:
    """The data with the field, and the length of the longest window. Without `ticks`, windows expand."""
    if ticks is None:
        ticks, width = np.zeros((1,) * len(data.batch) + (data.n,), "m8[s]"), 1
    if not ticks.size:
        return data, 1
    codes = None if grouping is None else np.asarray(grouping.codes)
    order = None if codes is None else np.asarray(rows_by_group(codes))
    in_order = ticks if order is None else ticks[..., order]
    opens, placed = np.zeros(ticks.shape, bool), ~np.isnat(in_order)
    opens[..., 0] = True
    if codes is not None:
        opens[..., 1:] = np.diff(codes[order]) != 0
        placed &= codes[order] >= 0
    times, opens = _filled(in_order.view(np.int64).ravel(), placed.ravel(), opens.ravel())
    _require_rising(times, opens, data.n, order)

    spans = np.empty((3, ticks.size), np.int32)
    places = np.arange(ticks.size, dtype=np.int32)
    _lengths(times, opens, width, out=spans[0])
    spans[0] *= placed.ravel()
    periods = times // width
    opens[1:] |= periods[1:] != periods[:-1]
    joints = np.append(np.flatnonzero(opens), ticks.size).astype(np.int32)
    sizes = np.diff(joints)
    np.subtract(places, np.repeat(joints[:-1], sizes), out=spans[1])
    np.subtract(np.repeat(joints[1:] - 1, sizes), places, out=spans[2])

    field = np.moveaxis(spans.reshape(3, *ticks.shape), 0, -1)
    if order is not None:
        field[..., order, :] = field.copy()
    in_kind = jnp.asarray(field) if isinstance(data.fields["y"], jax.Array) else field
    return data._replace(fields=data.fields | {SPANS: in_kind}), max(int(spans[0].max()), 1)


def _filled(times: np.ndarray, placed: np.ndarray, opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row with no time takes that of the row before. Those that open a series are cut off from it."""
    if placed.all():
        return times, opens
    sources = np.maximum.accumulate(np.where(placed | opens, np.arange(len(times)), 0))
    is_timed = placed[sources]
    opens[1:] |= is_timed[1:] != is_timed[:-1]
    return np.where(is_timed, times[sources], 0), opens


def _require_rising(times: np.ndarray, opens: np.ndarray, n: int, order: np.ndarray | None) -> None:
    falls = np.flatnonzero(times[1:] < times[:-1]) + 1
    if (falls := falls[~opens[falls]]).size:
        point = falls[0] % n if order is None else order[falls[0] % n]
        raise ValueError(
            f"A window of time needs dates that rise{'' if order is None else ' within each group'}, but that of "
            f"point {point} is earlier than the one before it. Sort the points by date"
        )


def _lengths(times: np.ndarray, opens: np.ndarray, width: int, out: np.ndarray) -> None:
    """For each point, how many of its series up to it are less than `width` earlier."""
    bounds = np.append(np.flatnonzero(opens), len(times))
    elapsed = times[bounds[1:] - 1].astype(float) - times[bounds[:-1]]
    cuts = np.flatnonzero(np.diff(np.cumsum(elapsed) // KEY_RANGE)) + 1
    for first, last in zip([0, *cuts], [*cuts, len(elapsed)], strict=True):
        part, own = slice(bounds[first], bounds[last]), bounds[first : last + 1] - bounds[first]
        if len(own) == 2:
            _count_back(times[part], width, out[part])
        else:
            _count_back(_end_to_end(times[part], own), width, out[part])
            np.minimum(out[part], np.arange(1, own[-1] + 1) - np.repeat(own[:-1], np.diff(own)), out=out[part])


def _end_to_end(times: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Each series shifted to begin when the one before it ends, so that one search serves all."""
    firsts = times[bounds[:-1]]
    elapsed = times[bounds[1:] - 1] - firsts
    return times + np.repeat(EARLIEST + 1 + np.cumsum(elapsed) - elapsed - firsts, np.diff(bounds))


def _count_back(times: np.ndarray, width: int, out: np.ndarray) -> None:
    def count(start: int) -> None:
        stop = min(start + SEARCHED_AT_ONCE, len(times))
        earliest = np.maximum(times[start:stop], EARLIEST + width) - (width - 1)
        first = np.searchsorted(times, earliest[0])
        out[start:stop] = np.arange(start + 1 - first, stop + 1 - first) - np.searchsorted(times[first:stop], earliest)

    threads = min(devices.cpu_cores(), MOST_THREADS)
    starts = range(0, len(times), SEARCHED_AT_ONCE)
    deque(map(count, starts) if len(starts) == 1 else in_threads(count, starts, threads), 0)
