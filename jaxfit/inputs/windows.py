"""The `window` argument: a number of points, a length of time, or all points so far."""

import datetime
import math
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxfit.inputs import times
from jaxfit.inputs.clock import clock_of, only_dates_of, points_last
from jaxfit.inputs.pipeline import Input

EXPANDING = "expanding"
SECONDS = {
    **dict.fromkeys(["W", "w", "week", "weeks"], Fraction(7 * times.DAY)),
    **dict.fromkeys(["D", "d", "day", "days"], Fraction(times.DAY)),
    **dict.fromkeys(["h", "H", "hour", "hours"], Fraction(3600)),
    **dict.fromkeys(["min", "minute", "minutes"], Fraction(60)),
    **dict.fromkeys(["second", "seconds"], Fraction(1)),
    **{unit: Fraction(1, ticks) for unit, ticks in times.TICKS_PER_SECOND.items()},
}
"""By the name of each unit. "m" and "M" are left out, as some read them as minutes and others as months."""
PART = r"\s*(\d+(?:\.\d+)?)?\s*([A-Za-z]+)"
MOST_TICKS = np.iinfo(np.int64).max


class Window(NamedTuple):
    name: int | str
    """The number of points, or else words for the reader."""
    ticks: np.ndarray | None = None
    """For a length of time: that of each point, with the batch's rank and the points last. It may be NaT."""
    width: int = 0
    """That length, in the same ticks."""


def read_window(given: Any, read: Input, per: str, like: Any) -> Window:
    """`like` is the table or series whose index gives the times if x has none."""
    if isinstance(given, int | np.integer) and not isinstance(given, bool | np.timedelta64) and given >= 1:
        return Window(int(given))
    if isinstance(given, str) and given == EXPANDING:
        return Window(EXPANDING)
    seconds = _seconds(given)
    clock = clock_of(read, per, like) or only_dates_of(read.lookup.table, per)
    if clock is None:
        raise ValueError(
            "A window of time needs dates or durations: in x, as the index of the data, or as the only column of dates "
            "in a table passed as data. For plain numbers, give the window as a number of points"
        )
    ticks_per_second = Fraction(clock.ticks / times.seconds_per(per, clock.time))
    # Ticks are whole, so (t - 1.5, t] holds the same ones as (t - 2, t].
    width = min(math.ceil(seconds * _nearest_power(ticks_per_second)), MOST_TICKS)
    return Window(_in_words(seconds), points_last(clock, read), width)


def _nearest_power(ticks_per_second: Fraction) -> Fraction:
    """One of NumPy's units, which a float may have missed by a rounding. Durations in months have none."""
    close = (whole for whole in times.TICKS_PER_SECOND.values() if math.isclose(whole, ticks_per_second))
    return Fraction(next(close, ticks_per_second))


def _seconds(given: Any) -> Fraction:
    text = ""
    if isinstance(given, datetime.timedelta | np.timedelta64):
        length = np.timedelta64(getattr(given, "asm8", given))
        unit, multiple = np.datetime_data(length.dtype)
        text = f"{int(length.astype(np.int64)) * multiple} {'min' if unit == 'm' else unit}"
    elif isinstance(given, str):
        text = given.strip()
    parts = re.findall(PART, text) if re.fullmatch(f"(?:{PART}(?![A-Za-z]))+", text) else []
    if all(unit in SECONDS for _, unit in parts):
        seconds = sum((Fraction(number or 1) * SECONDS[unit] for number, unit in parts), Fraction(0))
        if seconds > 0:
            return seconds
    raise ValueError(
        f"window must be a whole number of points, one or more; {EXPANDING!r}; or a positive length of time, as a "
        f"timedelta or as text such as '30D', '12h' or '15min' (months and years vary: give days); got {given!r}"
    )


def _in_words(seconds: Fraction) -> str:
    unit = next((unit for unit in ("day", "hour", "minute") if seconds % SECONDS[unit] == 0), "second")
    count = seconds / SECONDS[unit]
    return f"{float(count):,.12g} {unit}{'s' * (count != 1)}"
