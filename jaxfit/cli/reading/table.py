"""The steps from a file to the columns of a fit."""

import re
from argparse import Namespace
from typing import NamedTuple

import polars as pl

from jaxfit.cli.messages import UsageError, counted, tell
from jaxfit.cli.reading import clocks, columns, dates, fill_codes, numbers, remarks, sources, totals
from jaxfit.cli.reading.cells import LENGTH, ROW, Cells
from jaxfit.cli.reading.spelling import CLOCK, DATE, UNCOMPUTED, is_value

DAY_DIRECTIVE = "%[-_0]?[YymbBdejFDxcs+]"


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
    wordy = [index for index in texts if len(samples[index]) and not any(map(is_value, samples[index]))]
    roles = columns.choose(options, source.names, [i for i in range(len(titles)) if i not in empty], wordy)
    if LENGTH in frame.columns:
        frame = remarks.dropped(source, roles.numeric)
    marks = {numbers.mark_shown_by(samples[index]) for index in texts if index not in roles.by} - {None}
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
            _refuse_uncomputed(cells)
            if has_format or (index in (*roles.x, roles.y) and _mostly(cells, f"{DATE}|{CLOCK}")):
                return _times(cells, options, labels)
            column = numbers.read(cells, options.decimal, usual_mark, source.separator)
        return fill_codes.without(column, options.na)

    data = pl.DataFrame({titles[index]: values(index) for index in roles.numeric})
    for column in [*data, *labels]:
        if not column.count():
            raise ValueError(f"Column {column.name!r} is empty: it has no values")
    x, y = [titles[index] for index in roles.x], titles[roles.y]
    for flag, given in (("--per", options.per), ("--date-format", options.date_format)):
        if given is not None and not any(dtype.is_temporal() for dtype in data.dtypes):
            raise UsageError(f"{flag} is for dates, but column {x[0]!r} holds plain numbers")

    words = frame.select(pl.col(str(index)).cast(pl.String) for index in texts if index not in roles.numeric)
    kept = ~_totals(data, [*x, y], words, frame[ROW], options.totals)
    data, rows = data.filter(kept), frame[ROW].filter(kept)
    _refuse_fill_codes(data, rows, options.keep_value)
    per_point = {role: data[titles[index]] for role, index in roles.per_point.items()}
    return Table(data, x, y, {**per_point, **roles.constants}, labels.filter(kept) if roles.by else None, rows)


def _cells(frame: pl.DataFrame, index: int, name: str, options: Namespace) -> Cells:
    return Cells.of(name, frame[str(index)].cast(pl.String), frame[ROW], options.na)


def _mostly(cells: Cells, pattern: str) -> bool:
    sample = cells.text.drop_nulls().head(100)
    return 2 * sample.str.contains(pattern).sum() > len(sample)


def _times(cells: Cells, options: Namespace, labels: pl.DataFrame) -> pl.Series:
    pattern = options.date_format
    try:
        if _mostly(cells, CLOCK) if pattern is None else not re.search(DAY_DIRECTIVE, pattern):
            return clocks.read(cells, pattern, options.midnight, labels if labels.width else None)
        return dates.read(cells, options)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"--date-format {pattern!r} cannot be used: {error}") from None


def _refuse_uncomputed(cells: Cells) -> None:
    remedy = "Open the workbook in a spreadsheet program and save it"
    cells.refuse(cells.text == UNCOMPUTED, f"stands for a formula that was never computed. {remedy}")


def _labels(name: str, frame: pl.DataFrame, index: int) -> pl.Series:
    """Text as written, but for what cannot be seen: padding, and the way an accent is stored."""
    if (column := frame[str(index)]).dtype.is_nested():
        raise ValueError(f"Column {name!r} holds {column.dtype}, not labels")
    text = column.cast(pl.String).str.strip_chars_end("\0").str.strip_chars().str.normalize("NFC").replace("", None)
    _refuse_uncomputed(Cells(name, text, frame[ROW]))
    distinct = text.drop_nulls().unique().sort()
    plain = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(twins := plain.filter(plain.is_duplicated())):
        first, second = distinct.filter(plain == twins[0]).head(2)
        tell(f"warning: Column {name!r} has both {first!r} and {second!r}, which are fitted apart")
    return text


def _totals(data: pl.DataFrame, fitted: list[str], words: pl.DataFrame, rows: pl.Series, choice: str) -> pl.Series:
    """The rows to leave out. One with a gap does no harm."""
    summable = [data[name].to_physical().cast(pl.Float64).alias(str(i)) for i, name in enumerate(fitted)]
    found = pl.Series(totals.find(words, pl.DataFrame(summable).to_numpy())) & (choice != "keep")
    for row in rows.filter(found & data.select(pl.all_horizontal(pl.all().is_not_null())).to_series()).head(1):
        which = f"{counted(found.sum(), 'row')} of totals or means, from row {row}"
        if choice is None:
            raise ValueError(f"The table seems to have {which}. Pass --totals skip, or --totals keep if it is all data")
        tell(f"note: Skipped {which}")
    return found & (choice == "skip")


def _refuse_fill_codes(data: pl.DataFrame, rows: pl.Series, kept: list[float]) -> None:
    for column in data:
        for code in fill_codes.find(column, kept) if column.dtype.is_numeric() else ():
            shown, row = fill_codes.spelled(code).removesuffix(".0"), rows.filter(column.cast(pl.Float64) == code)[0]
            found = f"Row {row}, column {column.name!r}: {shown} is far from the other values, like a code for a gap"
            raise ValueError(f"{found}. Pass --na={shown} to skip it, or --keep-value={shown} to fit it")
