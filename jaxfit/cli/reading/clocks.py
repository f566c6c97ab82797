"""Durations, and times of day that have no date."""

import polars as pl

from jaxfit.cli.reading.cells import Cells
from jaxfit.cli.reading.spelling import CLOCK

DAY = 86_400 * 10**6  # in microseconds, as all times here
HALVES = ((0, DAY // 2), (DAY // 2, DAY))


def read(cells: Cells, pattern: str | None, midnight: str | None, labels: pl.DataFrame | None) -> pl.Series:
    times = _written(cells.text) if pattern is None else cells.text.str.to_time(pattern, strict=False).cast(int) // 1000
    cells.refuse(cells.unread(times), "is not a time like 13:05 or 13:05:30. Correct it, or pass --date-format")
    if midnight != "ignore" and times.is_between(0, DAY).all() and not cells.text.str.contains("day").any():
        times = _across_midnight(cells, times, midnight, labels)
    return times.cast(pl.Duration("us"))


def _written(text: pl.Series) -> pl.Series:
    parts = text.str.replace(r"(\d),(\d)", "${1}.${2}").str.extract_groups(CLOCK).struct.unnest()
    days, hours, minutes, seconds = (parts[name].cast(pl.Float64) for name in ("days", "hours", "minutes", "seconds"))
    hours = (hours % 12 + 12 * parts["half"].str.contains("[Pp]").cast(int)).fill_null(hours)
    clock = (hours * 3600 + minutes * 60 + seconds.fill_null(0)) * (1 - 2 * parts["minus"].is_not_null().cast(int))
    return (days.fill_null(0) * DAY + clock * 1e6).round().cast(pl.Int64, strict=False)


def _across_midnight(cells: Cells, times: pl.Series, midnight: str | None, labels: pl.DataFrame | None) -> pl.Series:
    """A clock that jumps by half a day or more, in a group that also steps back, may have passed midnight."""
    groups = pl.zeros(len(times), eager=True) if labels is None else labels.to_struct()
    frame = pl.DataFrame({"time": times, "group": groups})
    frame = frame.with_columns(step=(pl.col("time") - pl.col("time").forward_fill().shift()).over("group"))
    step = pl.col("step")
    if midnight is None:
        jumps = frame.select((step.abs() >= DAY // 2) & (step < 0).any().over("group")).to_series()
        remedy = "Pass --midnight cross if the rows run on into another day, or --midnight ignore if they do not"
        cells.refuse(jumps, f"may have passed midnight. {remedy}")
        return times
    # The newest row may come first: time runs the way of most steps, each taken the short way round the clock.
    forward, backward = (frame.select((step % DAY).is_between(*half, "right").sum()).item() for half in HALVES)
    days = (step < 0).cast(int) if forward >= backward else -(step > 0).cast(int)
    return frame.select(pl.col("time") + DAY * days.cum_sum().fill_null(0).over("group")).to_series()
