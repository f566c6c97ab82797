"""Dates and durations as 64-bit ticks, and back.

What an argument holds is its `time`: "" for plain numbers, "durations", "dates", or dates of a model's calendar, such
as "360_day dates".
"""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

DAY = 86_400
MONTHS_PER = {"month": 1, "year": 12, "decade": 120}
SECONDS_PER: dict[str, float] = {"second": 1, "minute": 60, "hour": 3600, "day": DAY}
SECONDS_PER |= {per: 365.25 * DAY * months / 12 for per, months in MONTHS_PER.items()}
MODEL_YEARS = {"360_day dates": 360, "noleap dates": 365, "all_leap dates": 366, "julian dates": 365.25}
"""In days, by the names that cftime gives its calendars. Its others follow the real one."""
TICKS_PER_SECOND = {unit: 1000**power for power, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))}
TICKS = "m8[s]"
"""The dtype that marks 64-bit ticks, whatever their real unit, and gives them NaT for a gap."""
EPOCH = "microseconds since 1970-01-01"


def are_dates(time: str) -> bool:
    return time.endswith("dates")


def foremost(times: Sequence[str]) -> str:
    """What stands for several columns: dates before durations, and durations before numbers."""
    return max(times, key=lambda time: (are_dates(time), bool(time)))


def seconds_per(per: str, time: str) -> float:
    follows_model = per in MONTHS_PER and time in MODEL_YEARS
    return MODEL_YEARS[time] * DAY * MONTHS_PER[per] / 12 if follows_model else SECONDS_PER[per]


def real_seconds_per(per: str, time: str) -> float:
    """The same, with a model's year stretched to a real one, so that its dates can be shown on a real calendar."""
    gregorian_year = 365.2425
    return seconds_per(per, time) * gregorian_year / MODEL_YEARS.get(time, gregorian_year)


def as_ticks(array: np.ndarray, per: str, time: str) -> tuple[np.ndarray, float]:
    """NumPy's dates or durations as ticks that lose nothing, and the number of them in one `per`."""
    kind, (unit, _) = array.dtype.kind, np.datetime_data(array.dtype)
    if kind == "m" and unit in ("Y", "M"):  # NumPy's own year is shorter than ours
        return array.astype("m8[M]").view(TICKS), 12 * SECONDS_PER[per] / SECONDS_PER["year"]
    unit = unit if unit in TICKS_PER_SECOND else "s"
    ticks = array.astype(f"{kind}8[{unit}]", copy=False).view(TICKS)
    return ticks, float(seconds_per(per, time) * TICKS_PER_SECOND[unit])


def from_objects(items: list) -> tuple[np.ndarray, str] | None:
    """Python's, pandas' or cftime's objects as NumPy's, and their `time`. None unless all are of one such kind."""
    if all(isinstance(item, datetime.date | np.datetime64) for item in items):
        return _in_one_unit([_instant(item) for item in items]), "dates"
    if all(isinstance(item, datetime.timedelta | np.timedelta64) for item in items):
        return _in_one_unit([np.timedelta64(getattr(item, "asm8", item)) for item in items]), "durations"
    calendar = getattr(items[0], "calendar", None)
    if calendar and all(getattr(item, "calendar", None) == calendar for item in items):
        import cftime

        time = f"{calendar} dates"
        return cftime.date2num(items, EPOCH).astype("M8[us]"), time if time in MODEL_YEARS else "dates"
    return None


def _in_one_unit(scalars: list) -> np.ndarray:
    """NumPy takes the finest among them, and wraps around where that cannot reach, as nanoseconds cannot reach 2500."""
    if len({scalar.dtype for scalar in scalars}) > 1:
        microseconds = np.array(scalars, f"{scalars[0].dtype.kind}8[us]")
        if np.abs(microseconds.view(np.int64)).max() >= 2**63 // 1000:
            return microseconds
    return np.array(scalars)


def _instant(item: Any) -> np.datetime64:
    if getattr(item, "tzinfo", None) is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(getattr(item, "asm8", item))


def as_dates(since_1970: Any, per: str, time: str) -> Any:
    """Dates to the microsecond. What is no date, or too far off for one, is NaT; in a model's calendar, None."""
    microseconds = np.rint(since_1970 * (seconds_per(per, time) * 1e6))
    known = np.abs(microseconds) < 2.0**62
    ticks = np.where(known, microseconds, 0).astype(np.int64)
    if time not in MODEL_YEARS:
        return np.where(known, ticks.astype("M8[us]"), np.datetime64("NaT", "us"))[()]
    import cftime

    return np.where(known, cftime.num2date(ticks, EPOCH, time.removesuffix(" dates")), np.array(None))[()]
