"""From a file to the columns of a fit."""

from argparse import Namespace
from typing import NamedTuple

import polars as pl

from jaxfit.cli.messages import UsageError, tell
from jaxfit.cli.reading import columns, dates, numbers
from jaxfit.cli.reading.cells import Cells
from jaxfit.cli.reading.sources import ROW, Source


class Table(NamedTuple):
    data: pl.DataFrame
    """Numbers and times, with null at the gaps."""
    x: list[str]
    y: str
    per_point: dict[str, pl.Series | float]
    labels: pl.DataFrame | None
    rows: pl.Series
    """Where in the file each row was."""


class Reader:
    """Settles from the first rows what to read, so that most mistakes show before the long wait."""

    def __init__(self, source: Source, options: Namespace) -> None:
        self._source, self._options = source, options
        names, head = source.outline.names, source.head
        if head.is_empty():
            raise ValueError("The file has no rows of data")
        self._titles = columns.titles(names)
        self._samples = {
            index: self._cells(head.head(numbers.SAMPLE), index)
            for index in range(len(names))
            if head[str(index)].dtype == pl.String
        }
        empty = [index for index, cells in self._samples.items() if not names[index] and not cells.text.count()]
        wordy = [index for index, cells in self._samples.items() if _are_words(cells)]
        self._roles = columns.choose(options, names, [i for i in range(len(names)) if i not in empty], wordy)
        texts = [cells.text for index, cells in self._samples.items() if index not in self._roles.by]
        marks = {mark for text in texts if (mark := numbers.mark_shown_by(text))}
        self._usual_mark = marks.pop() if len(marks) == 1 else None
        if (above := source.outline.first_row - 1) > bool(source.outline.header):
            tell(f"note: The data starts at row {above + 1}; --header and --first-row change that")

    def first_rows(self) -> Table:
        return self._table(self._source.head)

    def all_rows(self) -> Table:
        table = self._table(self._source.read([index for index in self._roles.numeric if self._is_plain(index)]))
        for column in [*table.data, *(() if table.labels is None else table.labels)]:
            if not column.count():
                raise ValueError(f"Column {column.name!r} has no values")
        if not any(dtype.is_temporal() for dtype in table.data.dtypes):
            for flag, given in (("--per", self._options.per), ("--date-format", self._options.date_format)):
                if given is not None:
                    raise UsageError(f"{flag} is for dates, but column {table.x[0]!r} holds plain numbers")
        for column in () if table.labels is None else table.labels:
            _warn_of_twins(column)
        return table

    def _is_plain(self, index: int) -> bool:
        if index not in self._samples or index in self._roles.by:
            return False
        cells = self._samples[index]
        mark = self._options.decimal or numbers.mark_shown_by(cells.text) or self._usual_mark
        has_points = mark == "." or (mark is None and self._source.separator == ",")
        return has_points and numbers.are_floats(cells.text) and not self._is_time(index, cells)

    def _is_time(self, index: int, cells: Cells) -> bool:
        return self._has_date_format(index) or (index in (*self._roles.x, self._roles.y) and dates.are_times(cells))

    def _has_date_format(self, index: int) -> bool:
        """A format makes dates even of digits, as in 20240131."""
        return self._options.date_format is not None and self._roles.x == [index]

    def _cells(self, frame: pl.DataFrame, index: int) -> Cells:
        return Cells.of(self._titles[index], frame[str(index)].cast(pl.String), frame[ROW], self._options.na)

    def _table(self, frame: pl.DataFrame) -> Table:
        roles, titles = self._roles, self._titles
        data = pl.DataFrame({titles[index]: self._values(frame, index) for index in roles.numeric})
        per_point = {role: data[titles[index]] for role, index in roles.per_point.items()}
        labels = {titles[index]: _labels(titles[index], frame[str(index)]) for index in roles.by}
        x, y = [titles[index] for index in roles.x], titles[roles.y]
        return Table(data, x, y, {**per_point, **roles.constants}, pl.DataFrame(labels) if labels else None, frame[ROW])

    def _values(self, frame: pl.DataFrame, index: int) -> pl.Series:
        column, options = frame[str(index)], self._options
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            raise ValueError(f"Column {self._titles[index]!r} holds {column.dtype}, not numbers")
        if column.dtype in (pl.Date, pl.Datetime, pl.Duration, pl.Boolean):
            return column
        if column.dtype.is_numeric() and not self._has_date_format(index):
            return numbers.without(column, options.na)
        cells = self._cells(frame, index)
        if self._is_time(index, cells):
            return dates.read(cells, options.date_format)
        values = numbers.read(cells, options.decimal, self._usual_mark, self._source.separator)
        return numbers.without(values, options.na)


def _are_words(cells: Cells) -> bool:
    return cells.text.count() > 0 and cells.text.str.contains(r"^\p{L}").all() and not dates.are_times(cells)


def _labels(name: str, column: pl.Series) -> pl.Series:
    """Text as written, but for what cannot be seen: padding, and the way an accent is stored."""
    if column.dtype.is_nested():
        raise ValueError(f"Column {name!r} holds {column.dtype}, not labels")
    text = column.cast(pl.String).str.strip_chars_end("\0").str.strip_chars()
    return (text.str.normalize("NFC") if text.str.contains(r"[^\x00-\x7f]").any() else text).replace("", None)


def _warn_of_twins(labels: pl.Series) -> None:
    distinct = labels.drop_nulls().unique().sort()
    plain = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(twins := plain.filter(plain.is_duplicated())):
        first, second = distinct.filter(plain == twins[0]).head(2)
        tell(f"warning: Column {labels.name!r} has both {first!r} and {second!r}, which are fitted apart")
