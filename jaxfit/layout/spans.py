"""Windows whose length varies, described by one more field: where each point's window and block lie.

A series is cut into blocks such that each window is the end of one block, perhaps empty, and the start of the next.
The field counts from its own point, so it holds wherever the series is put, as long as its group keeps its order.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Data, Grouping
from jaxfit.layout.grouping import rows_by_group
from jaxfit.numerics.floats import Array

SPANS = "spans"
"""The field's name. It is (..., n, 3), with the parts of `Spans` last."""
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
    np.subtract(places + 1, _starts(times, opens, width), out=spans[0], casting="unsafe")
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


def _starts(times: np.ndarray, opens: np.ndarray, width: int) -> np.ndarray:
    """For each point, the first of its series that is less than `width` earlier."""
    bounds = np.append(np.flatnonzero(opens), len(times))
    starts = np.empty(len(times), np.int64)
    elapsed = times[bounds[1:] - 1].astype(float) - times[bounds[:-1]]
    cuts = np.flatnonzero(np.diff(np.cumsum(elapsed) // KEY_RANGE)) + 1
    for first, last in zip([0, *cuts], [*cuts, len(elapsed)], strict=True):
        part = slice(bounds[first], bounds[last])
        starts[part] = part.start + _starts_in_range(times[part], bounds[first : last + 1] - part.start, width)
    return starts


def _starts_in_range(times: np.ndarray, bounds: np.ndarray, width: int) -> np.ndarray:
    """Each series is shifted to begin when the one before it ends, so that one search serves all."""
    firsts, sizes, times = bounds[:-1], np.diff(bounds), times.view(np.uint64)
    elapsed = times[bounds[1:] - 1] - times[firsts]
    keys = times + np.repeat(np.cumsum(elapsed) - elapsed - times[firsts], sizes)
    reach = np.uint64(width - 1)
    return np.maximum(np.searchsorted(keys, np.maximum(keys, reach) - reach), np.repeat(firsts, sizes))
