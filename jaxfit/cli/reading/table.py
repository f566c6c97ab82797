"""The steps from a file to the columns of a fit."""

from argparse import Namespace
from typing import NamedTuple

import polars as pl

from jaxfit.cli.messages import UsageError, tell
from jaxfit.cli.reading import clocks, columns, dates, fill_codes, numbers, remarks, sources, totals
from jaxfit.cli.reading.cells import LENGTH, ROW, Cells
from jaxfit.cli.reading.spelling import DATE, STORED, TIME, is_value


class Table(NamedTuple):
    data: pl.DataFrame
    """Numbers and times, with null at the gaps."""
    x: list[str]
    y: str
    per_point: dict[str, pl.Series | float]
    labels: pl.DataFrame | None
    rows: pl.Series
    """Where in the file each row was."""


def read(options: Namespace) -> Table:
    source = sources.load(options, columns.mentioned(options))
    frame, titles = source.frame, columns.titles(source.names)
    if frame.is_empty():
        raise ValueError("The file has no rows of data")
    texts = [index for index in range(len(titles)) if frame[str(index)].dtype in (pl.String, pl.Categorical, pl.Enum)]
    samples = {index: _cells(frame.head(numbers.SAMPLE), index, "", options).text.drop_nulls() for index in texts}
    empty = [index for index in texts if not source.names[index] and samples[index].is_empty()]
    wordy = [index for index in texts if _are_words(samples[index])]
    textual = [index for index in texts if options.formula and _are_names(samples[index], frame[str(index)])]
    roles = columns.choose(options, source.names, [i for i in range(len(titles)) if i not in empty], wordy, textual)
    if LENGTH in frame.columns:
        frame = remarks.dropped(source, roles.numeric)
    marks = {
        numbers.mark_shown_by(samples[index]) for index in texts if index not in (*roles.by, *roles.categories)
    } - {None}
    usual_mark = marks.pop() if len(marks) == 1 else None
    labels = pl.DataFrame({titles[index]: _labels(titles[index], frame, index) for index in roles.by})

    def values(index: int) -> pl.Series:
        column = frame[str(index)]
        has_format = options.date_format is not None and roles.x == [index]  # makes dates even of digits: 20240131
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            raise ValueError(f"Column {titles[index]!r} holds {column.dtype}, not numbers")
        if column.dtype in (pl.Date, pl.Datetime, pl.Duration, pl.Boolean):
            return column
        if has_format or not column.dtype.is_numeric():
            cells = _cells(frame, index, titles[index], options)
            cells.refuse_uncomputed()
            if has_format or (index in (*roles.x, roles.y) and cells.mostly(f"{DATE}|{TIME}")):
                is_clock = clocks.lack_dates(cells, options)
                return clocks.read(cells, options, labels) if is_clock else dates.read(cells, options)
            column = numbers.read(cells, options.decimal, usual_mark, source.separator)
        return fill_codes.without(column, options.na)

    data = pl.DataFrame({titles[index]: values(index) for index in roles.numeric})
    for column in [*data, *labels]:
        if not column.count():
            raise ValueError(f"Column {column.name!r} is empty: it has no values")
    x, y = [titles[index] for index in roles.x], titles[roles.y]
    if not any(dtype.is_temporal() for dtype in data.dtypes):
        _check_plain_numbers(x[0] if x else y, options)

    words = frame.select(pl.col(str(index)).cast(pl.String) for index in texts if index not in roles.numeric)
    kept = ~totals.to_skip(data[[*(name for name in x if name != y), y]], words, labels, frame[ROW], options.totals)
    data, rows = data.filter(kept), frame[ROW].filter(kept)
    for column in data:
        fill_codes.refuse(column, rows, options.keep_value)
    per_point = {role: data[titles[index]] for role, index in roles.per_point.items()}
    if options.formula is not None:
        for index in roles.categories:
            levels = _labels(titles[index], frame, index).replace(options.na, None).filter(kept)
            data = data.with_columns(levels.alias(titles[index]))
        data = pl.DataFrame([_whole_if_possible(data[title]) for title in titles if title in data.columns])
    return Table(data, x, y, {**per_point, **roles.constants}, labels.filter(kept) if roles.by else None, rows)


def _cells(frame: pl.DataFrame, index: int, name: str, options: Namespace) -> Cells:
    return Cells.of(name, frame[str(index)].cast(pl.String), frame[ROW], options.na)


def _are_words(text: pl.Series) -> bool:
    return len(text) > 0 and text.str.contains(r"^[\p{L}#%]").all() and not any(map(is_value, text))


def _are_names(sample: pl.Series, column: pl.Series) -> bool:
    """A stray word among numbers is a mistake, and must not turn them into categories."""
    return column.dtype in (pl.Categorical, pl.Enum) or 2 * sum(map(is_value, sample)) < len(sample)


def _whole_if_possible(column: pl.Series) -> pl.Series:
    """So that a level reads 1935, and not 1935.0."""
    whole = column.cast(pl.Int64, strict=False) if column.dtype.is_float() else column
    return whole if whole.eq_missing(column).all() else column


def _check_plain_numbers(x: str, options: Namespace) -> None:
    for flag, given in (("--per", options.per), ("--date-format", options.date_format)):
        if given is not None:
            raise UsageError(f"{flag} is for dates, but column {x!r} holds plain numbers")
    if x.casefold() in ("date", "datum", "fecha"):  # a spreadsheet's 45322, or 20240131
        tell(f"note: Column {x!r} is fitted as plain numbers, not as dates; --date-format %Y%m%d reads 20240131")


def _labels(name: str, frame: pl.DataFrame, index: int) -> pl.Series:
    """Text as written, but for what cannot be seen: padding, and the way an accent is stored."""
    if (column := frame[str(index)]).dtype.is_nested():
        raise ValueError(f"Column {name!r} holds {column.dtype}, not labels")
    text = column.cast(pl.String).str.strip_chars_end("\0").str.strip_chars().str.normalize("NFC").replace("", None)
    text = text.str.strip_suffix(STORED)
    Cells(name, text, frame[ROW]).refuse_uncomputed()
    distinct = text.drop_nulls().unique().sort()
    plain = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(twins := plain.filter(plain.is_duplicated())):
        first, second = distinct.filter(plain == twins[0]).head(2)
        tell(f"warning: Column {name!r} has both {first!r} and {second!r}, which are fitted apart")
    return text
