"""Dates, times and durations."""

import itertools
from collections.abc import Sequence

import polars as pl

from jaxfit.cli.reading.cells import Cells
from jaxfit.cli.reading.spelling import CLOCK, DATE

CERTAIN = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m")
WITH_NAMES = ("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d %B %y", "%d. %B %Y", "%B %d, %Y", "%B %d %Y", "%B %Y")
ORDERS = (
    ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"),
    ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"),
    ("%y-%m-%d",),
)
TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
ENDINGS = ("", *map("".join, itertools.product((" ", "T", ", "), TIMES, ("", "%#z", " %#z", " UTC"))))


def are_times(cells: Cells) -> bool:
    sample = cells.text.drop_nulls().head(100)
    return 2 * sample.str.contains(f"{DATE}|{CLOCK}").sum() > len(sample)


def read(cells: Cells, date_format: str | None) -> pl.Series:
    """Instants in UTC, or durations."""
    if date_format is not None:
        try:
            values = _parsed(cells.text, date_format)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"--date-format {date_format!r} cannot be used: {error}") from None
        if (bad := cells.unread(values)).any():
            raise cells.error(bad, f"does not match --date-format {date_format!r}")
        return values
    if cells.text.drop_nulls().head(1).str.contains(CLOCK).item():
        return _durations(cells)
    certain = _in_any(cells, (*CERTAIN, *WITH_NAMES), pl.repeat(None, len(cells.text), dtype=pl.Datetime, eager=True))
    readings = [_in_any(cells, order, certain) for order in ORDERS]
    best, *others = sorted(readings, key=pl.Series.null_count)
    if (bad := cells.unread(best)).any():
        raise cells.error(bad, "is not a date like the others. Correct it, or pass --date-format, such as %d/%m/%Y")
    for other in others:
        if other.null_count() == best.null_count() and (differs := other != best).any():
            remedy = "pass --date-format, such as %d/%m/%Y or %m/%d/%Y"
            raise cells.error(differs, f"may have the day or the month first; {remedy}")
    return best


def _in_any(cells: Cells, days: Sequence[str], values: pl.Series) -> pl.Series:
    """`values` with more cells read, a format at a time, until one cell fits none."""
    while len(first := cells.text.filter(cells.unread(values)).head(1)):
        endings = ENDINGS if ":" in first[0] else ENDINGS[:1]
        formats = (day + ending for day in days if _may_start(first, day) for ending in endings)
        if (found := next((one for one in formats if _parsed(first, one).count()), None)) is None:
            break
        values = values.fill_null(_parsed(cells.text, found))
    return values


def _may_start(cell: pl.Series, day: str) -> bool:
    return _parsed(cell.str.replace(r"[T ,]+[0-9]{1,2}:.*", ""), day).count() > 0


def _parsed(text: pl.Series, pattern: str) -> pl.Series:
    values = text.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)
    # %Y also takes two digits, and would read 01/02/03 as a date in the year 1.
    return pl.select(pl.when(values.dt.year() >= 100).then(values)).to_series()


def _durations(cells: Cells) -> pl.Series:
    sign, *parts = cells.text.str.extract_groups(CLOCK).struct.unnest()
    hours, minutes, seconds = (part.str.replace(",", ".").cast(pl.Float64) for part in parts)
    total = (hours * 3600 + minutes * 60 + seconds.fill_null(0)) * (1 - 2 * (sign == "-").cast(pl.Int8))
    if (bad := cells.unread(total)).any():
        raise cells.error(bad, "is not a time like 13:05 or 13:05:30. Correct it, or pass --date-format")
    return (total * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
