"""Dates, with or without a time."""

import datetime as dt
import itertools
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from jaxfit.cli.messages import tell
from jaxfit.cli.reading.cells import Cells

CERTAIN = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m", "%B %Y")
WITH_NAMES = ("%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%d%B%Y", "%d. %B %Y", "%B %d, %Y", "%B %d %Y")
DAY_FIRST, MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y"), ("%m/%d/%Y", "%m-%d-%Y")
TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
ENDINGS = ("", *map("".join, itertools.product((" ", "T", ", "), TIMES, ("", "%#z", " %#z"))))
ZONE_NAME = r":[0-9:.]+ ?(?:[AaPp][Mm]\b ?)?([A-Za-z/_]*)"
# Hours east of UTC. Names with several common meanings, such as CST, BST and IST, are left to --zone.
ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
HALF_A_CENTURY = 50  # years that lie closer together have one plausible order


def read(cells: Cells, options: Namespace) -> pl.Series:
    """Instants in UTC."""
    pattern = options.date_format
    has_zones = pattern is None or ("%Z" in pattern and not re.search("%[:#]*z", pattern))
    text = _with_offsets(cells, {**ZONES, **dict(options.zone)}) if has_zones else cells.text
    if pattern is None:
        values = _in_one_order(cells, text)
        is_short = ~text.str.contains(r"^[^:]*[0-9]{4}")
    else:
        try:  # the parser's own %Z skips the name
            values = _parsed(text, re.sub("%Z$", "%#z", pattern).replace("%Z", "%z") if has_zones else pattern)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"--date-format {pattern!r} cannot be used: {error}") from None
        cells.refuse(cells.unread(values), f"does not match --date-format {pattern!r}")
        is_short = values.is_not_null() & bool(re.search("%[yDx]", pattern))
    return _with_centuries(cells, values, is_short, options.first_year) if is_short.any() else values


def _with_offsets(cells: Cells, zones: Mapping[str, float]) -> pl.Series:
    text = cells.text.str.replace(r"(?:UTC|GMT)([-+])([0-9])\b", "${1}0${2}").str.replace("(?:UTC|GMT)([-+])", "${1}")
    names = text.str.extract(ZONE_NAME)
    for name in filter(None, names.unique(maintain_order=True)):
        if name.upper() not in zones:
            remedy = f"Write offsets such as +01:00, or pass its fixed hours east of UTC, as --zone {name}=HOURS"
            cells.refuse(names == name, f"names a time zone that is unknown or has several offsets. {remedy}")
        hours, minutes = divmod(round(abs(zones[name.upper()]) * 60), 60)
        offset = f"{'-' if zones[name.upper()] < 0 else '+'}{hours:02}{minutes:02}"
        text = text.str.replace(rf"([0-9 ]){name}\b", "${1}" + offset)
    return text


def _in_one_order(cells: Cells, text: pl.Series) -> pl.Series:
    certain = _in_any(text, (*CERTAIN, *_or_short(WITH_NAMES)), pl.Series(dtype=pl.Datetime).clear(len(text)))
    orders = (_or_short(DAY_FIRST), _or_short(MONTH_FIRST), ["%y-%m-%d"])
    best, *others = sorted((_in_any(text, order, certain) for order in orders), key=pl.Series.null_count)
    cells.refuse(cells.unread(best), "is not a date like the others. Correct it, or pass --date-format")
    # 24/01/31 is rare enough to be a rival only where it brings the dates closer together.
    year_first = _in_any(text, ["%y/%m/%d"], certain)
    for other in [*others, *([year_first] if year_first.dt.year().n_unique() < best.dt.year().n_unique() else [])]:
        if other.null_count() == best.null_count():
            remedy = "pass --date-format, such as %d/%m/%Y, %m/%d/%y or %y/%m/%d"
            cells.refuse(other != best, f"may have the day, the month or the year first; {remedy}")
    return best


def _or_short(days: Sequence[str]) -> list[str]:
    return [*days, *(day.replace("%Y", "%y") for day in days)]


def _in_any(text: pl.Series, days: Sequence[str], values: pl.Series) -> pl.Series:
    """`values` with more cells read, a format at a time, until one cell fits none."""
    while len(first := text.filter(values.is_null() & text.is_not_null()).head(1)):
        date = first.str.replace(r"[T ,]+[0-9]{1,2}:.*", "")
        formats = (day + ending for day in days if _parsed(date, day).count() for ending in ENDINGS)
        if (found := next((one for one in formats if _parsed(first, one).count()), None)) is None:
            break
        values = values.fill_null(_parsed(text, found))
    return values


def _parsed(text: pl.Series, pattern: str) -> pl.Series:
    values = text.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)
    # %Y also takes two digits, and would read 01/02/03 as a date in the year 1.
    return pl.select(pl.when(values.dt.year() >= 100).then(values)).to_series()


def _with_centuries(cells: Cells, values: pl.Series, is_short: pl.Series, first_year: int | None) -> pl.Series:
    """Two-digit years in the hundred years from `first_year`, or else in the shortest span that has begun."""
    years = values.dt.year()
    digits, today = (years % 100).drop_nulls().unique().sort().to_numpy(), dt.date.today().year
    after_longest_pause = int(digits[np.diff(digits, prepend=digits[-1] - 100).argmax()])
    start = first_year or today - (today - after_longest_pause) % 100
    moved = values.dt.offset_by(((start + (years - start) % 100 - years) * is_short).cast(pl.String) + "y")
    if first_year is None:
        known = moved.drop_nulls()
        first, last = known.dt.year().sort()[[0, -1]]
        in_order = is_short.all() and (known.is_sorted() or known.is_sorted(descending=True))
        if last - first >= HALF_A_CENTURY and not in_order:
            remedy = "Pass the earliest year as --first-year, or write years in full if they span over a century"
            cells.refuse(is_short, f"has a two-digit year, and the column leaves its century open. {remedy}")
        tell(f"note: The two-digit years in {cells.name!r} are taken as {first} to {last}; --first-year changes that")
    return moved
