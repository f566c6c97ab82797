"""Durations, and times of day that have no date."""

import re
from argparse import Namespace

import polars as pl

from jaxfit.cli.reading.cells import Cells
from jaxfit.cli.reading.spelling import CLOCK, TIME, ZONED

DAY = 86_400 * 10**6  # in microseconds, as all times here


def lack_dates(cells: Cells, options: Namespace) -> bool:
    pattern = options.date_format
    return (
        cells.mostly(TIME)
        if pattern is None
        else re.fullmatch(r"([^%]|%[-_.0-9]*[HIklMSpPfTRrZz])*", pattern) is not None
    )


def read(cells: Cells, options: Namespace, labels: pl.DataFrame) -> pl.Series:
    cells.refuse(cells.text.str.contains(ZONED), "has a time zone but no date. Add the date, or remove the zone")
    if options.date_format is None:
        times = _written(cells.text)
    else:
        times = cells.text.str.to_time(options.date_format, strict=False).cast(pl.Duration("us")).to_physical()
    like = "13:05 or 13:05:30. Correct it, or pass --date-format" if options.date_format is None else "--date-format"
    cells.refuse(cells.unread(times), f"is not a time like {like}")
    if options.midnight != "ignore" and times.is_between(0, DAY).all() and not cells.text.str.contains("day").any():
        times = _across_midnight(cells, times, options.midnight, labels)
    return times.cast(pl.Duration("us"))


def _written(text: pl.Series) -> pl.Series:
    parts = text.str.replace(r"(\d),(\d)", "${1}.${2}").str.extract_groups(CLOCK).struct.unnest()
    days, hours, minutes, seconds = (parts[name].cast(pl.Float64) for name in ("days", "hours", "minutes", "seconds"))
    hours = (hours % 12 + 12 * parts["half"].str.contains("[Pp]").cast(int)).fill_null(hours)
    clock = (hours * 3600 + minutes * 60 + seconds.fill_null(0)) * (1 - 2 * parts["minus"].is_not_null().cast(int))
    return (days.fill_null(0) * DAY + clock * 1e6).round().cast(pl.Int64, strict=False)


def _across_midnight(cells: Cells, times: pl.Series, midnight: str | None, labels: pl.DataFrame) -> pl.Series:
    groups = labels.to_struct() if labels.width else pl.zeros(len(times), eager=True)
    frame = pl.DataFrame({"time": times, "group": groups})
    frame = frame.with_columns(step=(pl.col("time") - pl.col("time").forward_fill().shift()).over("group"))
    step = pl.col("step")
    if midnight is None:
        steps_back = (step < 0).sum().over("group")
        jumps = (step.abs() >= DAY // 2) & (steps_back > 0)
        # A shorter jump counts if it is the only one and lands before the start, as in 18:00, 21:00, 10:00.
        wraps = (step <= -DAY // 4) & (steps_back == 1) & (pl.col("time") < pl.col("time").first().over("group"))
        remedy = "Pass --midnight cross if the rows run on into another day, or --midnight ignore if they do not"
        cells.refuse(frame.select(jumps | wraps).to_series(), f"may have passed midnight. {remedy}")
        return times
    # The newest row may come first: time runs the way of most steps, each taken the short way round the clock.
    runs_forward = frame.select((step % DAY).filter(step != 0).median() <= DAY // 2).item()
    days = (step < 0).cast(int) if runs_forward else -(step > 0).cast(int)
    return frame.select(pl.col("time") + DAY * days.cum_sum().fill_null(0).over("group")).to_series()
