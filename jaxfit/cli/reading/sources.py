"""A file of any format as columns of cells. Readers get open files, so a name is never a pattern or a URL."""

import io
import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from jaxfit.cli.messages import UsageError
from jaxfit.cli.methods import flag
from jaxfit.cli.reading import delimited, outline, workbook
from jaxfit.cli.reading.cells import LENGTH, ROW
from jaxfit.cli.reading.spelling import COMMENT_MARKS

ROWS_PER_PIECE = 5000


class Source(NamedTuple):
    names: list[str]
    frame: pl.DataFrame
    """A column for each name, titled by its position from "0"; `ROW`; and `LENGTH`, unless the file is Parquet."""
    separator: str | None = None


def load(options: Namespace, wanted: Sequence[str]) -> Source:
    with io.BytesIO(sys.stdin.buffer.read()) if options.file == "-" else open(options.file, "rb") as given:
        stream = given if given.seekable() else io.BytesIO(given.read())
        magic = stream.read(4)
        stream.seek(0)
        if magic == b"\xd0\xcf\x11\xe0":
            raise ValueError("This is an old or an encrypted Excel file; save it as .xlsx or CSV")
        if magic.startswith(b"\x1f\x8b"):
            raise ValueError("This file is compressed; unpack it, as in: zcat FILE | jaxfit fit -")
        if magic == b"PK\x03\x04":
            _refuse(options, "a workbook", "sep", "encoding", "quotes")
            return _table(iter(workbook.read(stream, options.sheet, wanted)), None, options, wanted)
        try:
            if magic == b"PAR1":
                _refuse(options, "a Parquet file", "sep", "encoding", "quotes", "sheet", "header", "first_row")
                frame = pl.read_parquet(stream)[: options.last_row]
                numbered = frame.rename({name: str(index) for index, name in enumerate(frame.columns)})
                return Source(frame.columns, numbered.with_row_index(ROW, 1))
            _refuse(options, "a text file", "sheet")
            return _table(*delimited.read(stream, options), options, wanted)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"This Parquet file cannot be read: {error}") from None
        except UnicodeError:
            remedy = "pass its --encoding, such as cp1252 (Excel's CSV) or utf-16 (Excel's Unicode text)"
            raise ValueError(f"The file is not {options.encoding or 'UTF-8'} text; {remedy}") from None


def _refuse(options: Namespace, kind: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise UsageError(f"{flag(name)} has no meaning for {kind}")


def _table(rows: Iterator[list[str]], separator: str | None, options: Namespace, wanted: Sequence[str]) -> Source:
    rows = itertools.islice(rows, options.last_row)
    head = list(itertools.islice(rows, outline.HEAD_ROWS))
    names, first_row = outline.find(head, separator, wanted, options.header, options.first_row)
    body = itertools.islice(itertools.chain(head, rows), first_row - 1, None)
    pieces = []
    while piece := list(itertools.islice(body, ROWS_PER_PIECE)):
        pieces.append(_frame(piece, len(names)))
    if not pieces or not names:
        raise ValueError("The file has no rows of data")
    frame = pl.concat(pieces).with_row_index(ROW, first_row).with_columns(pl.col(pl.String).str.strip_chars())
    return Source(
        names, frame.filter(pl.any_horizontal(pl.col(pl.String) != "", pl.col(LENGTH) > len(names))), separator
    )


def _frame(rows: list[list[str]], width: int) -> pl.DataFrame:
    lengths = list(map(len, rows))
    if max(lengths) > width:  # empty cells and a comment at the end of a row do not count
        is_surplus = ("".join(row[width:]).strip()[:1] not in ("", *COMMENT_MARKS) for row in rows)
        lengths = [
            length if surplus else min(length, width) for length, surplus in zip(lengths, is_surplus, strict=True)
        ]
    columns = itertools.zip_longest(*rows, [""] * width, fillvalue="")  # the extra row gives every column
    cells = {str(index): pl.Series(next(columns)[:-1], dtype=pl.String) for index in range(width)}
    return pl.DataFrame({**cells, LENGTH: pl.Series(lengths, dtype=pl.UInt32)})
