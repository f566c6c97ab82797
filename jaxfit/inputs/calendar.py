"""The parts of dates that a name such as "time.month" stands for. They are named and numbered as in xarray."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfit.inputs import times
from jaxfit.inputs.containers import as_array, as_series, is_labelled, is_missing
from jaxfit.inputs.tables import library_of
from jaxfit.inputs.values import KindError

SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
THURSDAY = 3
"""1970-01-01 was one."""


def _count(dates: np.ndarray, unit: str, since: str | None = None) -> np.ndarray:
    """The whole units since the start of a longer one, or since 1970."""
    floored = dates.astype(f"M8[{unit}]")
    return (floored if since is None else floored - dates.astype(f"M8[{since}]")).view(np.int64)


PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "year": lambda dates: _count(dates, "Y") + 1970,
    "season": lambda dates: SEASONS[(_count(dates, "M") + 1) % 12 // 3],
    "quarter": lambda dates: _count(dates, "M") % 12 // 3 + 1,
    "month": lambda dates: _count(dates, "M") % 12 + 1,
    "day": lambda dates: _count(dates, "D", "M") + 1,
    "dayofyear": lambda dates: _count(dates, "D", "Y") + 1,
    "dayofweek": lambda dates: (_count(dates, "D") + THURSDAY) % 7,
    "hour": lambda dates: _count(dates, "h", "D"),
}


def part_of(name: str, column: Any, part: str) -> Any:
    """By the clocks of the column's own time zone. A missing date has no parts."""
    if is_labelled(column) and hasattr(getattr(column, "dt", None), "year"):  # it knows the calendars of models
        return getattr(column.dt, part).where(column.notnull()) if column.isnull().any() else getattr(column.dt, part)
    if library_of(column) and getattr(getattr(series := as_series(column), "dtype", None), "time_zone", None):
        column = series.dt.replace_time_zone(None).to_native()
    dates = as_dates(column)
    if dates is None or dates.dtype.kind != "M":
        raise KindError(f"{name!r} does not hold dates, so it has no {part}")
    parts = PARTS[part](dates)
    return np.ma.array(parts, mask=np.isnat(dates)) if np.isnat(dates).any() else parts


def as_dates(column: Any) -> np.ndarray | None:
    """NumPy's dates in UTC, or a model's own objects. None if the column holds anything else."""
    array: Any = as_array("x", column)
    if array.dtype.kind == "M":
        return np.asarray(array.filled(np.array("NaT", array.dtype).flat[0]) if np.ma.isMaskedArray(array) else array)
    if array.dtype != object:
        return None
    known: Any = np.array([not is_missing(item) for item in array.flat], bool).reshape(array.shape)
    found = times.from_objects(array[known].tolist()) if known.any() else None
    if found is None or found[1] != "dates":
        return np.asarray(array) if found and times.are_dates(found[1]) else None
    dates = np.full(array.shape, "NaT", found[0].dtype)
    dates[known] = found[0]
    return dates
