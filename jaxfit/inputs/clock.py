"""When each point was taken, for windows of time and for methods that follow the order in time."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.inputs import tables, times
from jaxfit.inputs.labels import label_type
from jaxfit.inputs.pipeline import Input
from jaxfit.inputs.values import Values, as_values


def clock_of(read: Input, per: str, like: Any) -> Values | None:
    """The times in x; else those of xarray's coordinate along the points, or of the pandas index of `like`."""
    if read.clock is not None:
        return read.clock
    index, alignment = tables.index_of(like), read.lookup.alignment
    if alignment is not None:
        levels = [alignment.coords[alignment.sample]] if alignment.sample in alignment.coords else []
    elif index is not None and len(index) == read.data.n:
        levels = [index.get_level_values(place) for place in range(index.nlevels)]
        levels = [level.to_timestamp() if hasattr(level, "to_timestamp") else level for level in levels]
    else:
        levels = []
    return _only([level for level in levels if _holds_times(level)], per)


def only_dates_of(table: Any, per: str) -> Values | None:
    """Those of a table that has just one column of dates."""
    columns = [] if table is None else [table[name] for name in tables.names_of(table)]
    return _only(filter(holds_dates, columns), per)


def _only(columns: Iterable[Any], per: str) -> Values | None:
    found = list(columns)
    return as_values("the dates", found[0], per) if len(found) == 1 else None


def _holds_times(level: Any) -> bool:
    return level.dtype.kind in "mM" or any(hasattr(item, "calendar") for item in np.asarray(level[:1]).flat)


def holds_dates(column: Any) -> bool:
    """By its type alone."""
    if kind := label_type(column, tables.library_of(column)):
        return kind[0] in ("Date", "Datetime")
    return isinstance(column, np.ndarray) and column.dtype.kind == "M"


def points_last(clock: Values, read: Input) -> np.ndarray:
    """Its ticks as a field: with the batch's rank, and the points on the last axis."""
    ticks, rank = np.asarray(clock.array), len(read.data.batch)
    if ticks.ndim > rank + 1:  # an array of dates with an axis of features
        ticks = ticks[..., 0]
    return ticks.reshape((1,) * rank + (-1,)) if ticks.ndim == 1 else np.moveaxis(ticks, read.axis, -1)


def with_dates(read: Input, clock: Values | None) -> Input:
    """With the field "dates", if they are no column of x, as those of an index or of center(t) are not."""
    data = read.data
    if clock is None or not times.are_dates(clock.time) or data.form.design.date_column is not None or not data.n:
        return read
    ticks = points_last(clock, read)
    dates = ((ticks - np.fmin.reduce(ticks, axis=None)) / np.timedelta64(1, "s") / clock.ticks).astype(data.dtype)
    in_kind = jnp.asarray(dates) if isinstance(data.fields["y"], jax.Array) else dates
    return read._replace(data=data._replace(fields=data.fields | {"dates": in_kind}))
