"""Files of each format as columns of cells. Readers get open files, so a name is never a pattern or a URL."""

import csv
import io
import itertools
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import polars as pl

from jaxfit.cli.messages import UsageError, counted, tell
from jaxfit.cli.methods import flag
from jaxfit.cli.reading import outline
from jaxfit.cli.reading.outline import WHITESPACE, Outline, Row
from jaxfit.cli.reading.spelling import folded
from jaxfit.extras import require

HEAD_ROWS = 1000
ROWS_PER_PIECE = 100_000
ROW = "row"
"""The column of row numbers. The others are named by their position, from "0"."""


class Source:
    """A table. `head` holds its first rows, and `read` gives them all."""

    outline: Outline
    head: pl.DataFrame
    separator: str | None = None
    is_long = False

    def read(self, floats: Sequence[int]) -> pl.DataFrame:
        """`floats` are the columns that may come as numbers, if all their cells are plainly that."""
        return self.head


@contextmanager
def opened(options: Namespace, wanted: Sequence[str]) -> Iterator[Source]:
    with io.BytesIO(sys.stdin.buffer.read()) if options.file == "-" else open(options.file, "rb") as given:
        stream = given if given.seekable() else io.BytesIO(given.read())
        magic = stream.read(4)
        stream.seek(0)
        if magic == b"PAR1":
            _refuse(options, "a Parquet file", "sep", "encoding", "sheet", "header", "first_row")
            yield Parquet(stream)
        elif magic == b"PK\x03\x04":
            _refuse(options, "a workbook", "sep", "encoding")
            yield Workbook(stream, options, wanted)
        elif magic == b"\xd0\xcf\x11\xe0":
            raise ValueError("This is an old or an encrypted Excel file; save it as .xlsx or CSV")
        elif magic.startswith(b"\x1f\x8b"):
            raise ValueError("This file is compressed; unpack it, as in: zcat FILE | jaxfit fit -")
        else:
            _refuse(options, "a text file", "sheet")
            yield Text(stream, options, wanted)


def _refuse(options: Namespace, kind: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise UsageError(f"{flag(name)} has no meaning for {kind}")


class Parquet(Source):
    def __init__(self, stream: BinaryIO) -> None:
        try:
            frame = pl.read_parquet(stream)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"This Parquet file cannot be read: {error}") from None
        self.outline = Outline(frame.columns, 0, 1)
        frame.columns = [str(index) for index in range(frame.width)]
        self.head = frame.with_row_index(ROW, 1)


class Workbook(Source):
    def __init__(self, stream: BinaryIO, options: Namespace, wanted: Sequence[str]) -> None:
        # Unlike the faster readers, openpyxl tells an error such as #DIV/0! from an empty cell.
        openpyxl = require("openpyxl", "cli")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles
            try:
                sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
                chosen = [one for one in sheets if options.sheet is None or folded(one.title) == folded(options.sheet)]
                with_table = (one for one in chosen if outline.has_table(_cells(one, HEAD_ROWS), wanted))
                sheet = next(itertools.chain(with_table, chosen), None)
                rows = [] if sheet is None else _cells(sheet)
            except Exception as error:  # zipfile, zlib and the XML parser each have their own
                raise ValueError(f"This is not a readable .xlsx workbook: {error}") from None
        titles = ", ".join(repr(one.title) for one in sheets)
        if sheet is None:
            raise ValueError(f"There is no sheet {options.sheet!r}. The sheets are {titles}")
        if len(chosen) > 1 and rows:
            tell(f"note: Reading sheet {sheet.title!r} of {titles}; --sheet picks another")
        self.outline = outline.find(rows[:HEAD_ROWS], None, wanted, options.header, options.first_row)
        self.outline.names.extend([""] * (max(map(len, rows), default=0) - len(self.outline.names)))
        self.head = _frame(rows, self.outline, None)


def _cells(sheet: Any, limit: int | None = None) -> list[Row]:
    sheet.reset_dimensions()  # some programs record a wrong size
    rows = itertools.islice(sheet.iter_rows(values_only=True), limit)
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


class Text(Source):
    separator: str

    def __init__(self, stream: BinaryIO, options: Namespace, wanted: Sequence[str]) -> None:
        self._stream, self._encoding = stream, options.encoding
        with self._lines() as lines:
            self.separator = options.sep or outline.find_separator(list(itertools.islice(lines, HEAD_ROWS // 4)))
        with self._lines() as lines:
            rows = list(itertools.islice(self._rows(lines), HEAD_ROWS))
        self.is_long = len(rows) == HEAD_ROWS
        self.outline = outline.find(rows, self.separator, wanted, options.header, options.first_row)
        self.head = _frame(rows, self.outline, self.separator)

    @contextmanager
    def _lines(self) -> Iterator[Iterable[str]]:
        self._stream.seek(0)
        try:
            text = io.TextIOWrapper(self._stream, self._encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--encoding {self._encoding} is not a known text encoding") from None
        try:
            yield itertools.chain([text.readline().removeprefix("\ufeff")], text)
        except UnicodeError:
            remedy = "pass its --encoding, such as cp1252 (Excel's CSV) or utf-16 (Excel's Unicode text)"
            raise ValueError(f"The file is not {self._encoding or 'UTF-8'} text; {remedy}") from None
        except csv.Error as error:
            raise ValueError(f"The file cannot be read as a table: {error}") from None
        finally:
            text.detach()

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """An unclosed quote would swallow the rows below it without a word."""
        end = "\0end"
        for number, row in enumerate(outline.split(itertools.chain(lines, [end]), self.separator), 1):
            if row and row[-1].endswith(end):
                if row != [end]:
                    raise ValueError(f'Row {number} opens a quote (") that is never closed')
            else:
                yield row

    def read(self, floats: Sequence[int]) -> pl.DataFrame:
        if not self.is_long:
            return self.head
        if self._encoding is None and self.separator != WHITESPACE and self.separator.isascii():
            for typed in [floats, []] if floats else [[]]:
                if (frame := self._natively(typed)) is not None:
                    return frame
        with self._lines() as lines:
            return _frame(self._rows(lines), self.outline, self.separator)

    def _natively(self, floats: Sequence[int]) -> pl.DataFrame | None:
        """Many times faster than `csv`, for a regular file. All columns are read, or a long row would go unseen."""
        schema = {str(i): pl.Float64 if i in floats else pl.String for i in range(len(self.outline.names))}
        self._stream.seek(0)
        try:
            frame = pl.read_csv(
                self._stream,
                has_header=False,
                separator=self.separator,
                skip_rows=self.outline.first_row - 1,
                schema=schema,
            ).with_row_index(ROW, self.outline.first_row)
        except pl.exceptions.PolarsError:
            return None
        texts = pl.col(pl.String)
        if not floats or all(frame[str(index)].has_nulls() for index in floats):
            filled = pl.any_horizontal(pl.col(pl.Float64).is_not_null(), texts.str.strip_chars() != "")
            frame = frame.filter(filled)
        # The two readers differ on lone carriage returns, comments, and spaces before a quote.
        odd = pl.any_horizontal(False, texts.str.contains(r'^ +"|\r|^(#+ |```)').any())
        agrees = frame[ROW].head(self.head.height).to_list() == self.head[ROW].to_list()
        return frame if agrees and not frame.select(odd).item() else None


def _frame(rows: Iterable[Row], table: Outline, separator: str | None) -> pl.DataFrame:
    width = len(table.names)
    schema = {ROW: pl.UInt32} | {str(index): pl.String for index in range(width)}

    def records() -> Iterator[tuple]:
        for number, row in itertools.islice(enumerate(rows, 1), table.first_row - 1, None):
            if outline.is_blank(row, separator):
                continue
            if len(row) != width:
                # Between spaces, nothing shows which cell of a short row is the missing one.
                if separator == WHITESPACE or "".join(row[width:]).strip():
                    found = (
                        f"Row {number} has {counted(len(row), 'cell')}, but the table has {counted(width, 'column')}"
                    )
                    raise ValueError(f"{found}. Correct it, or pass --sep, --header or --first-row")
                row = (row + [""] * width)[:width]
            yield number, *row

    remaining, pieces = records(), [pl.DataFrame(schema=schema)]
    while piece := list(itertools.islice(remaining, ROWS_PER_PIECE)):
        pieces.append(pl.DataFrame(piece, schema, orient="row"))
    return pl.concat(pieces)
