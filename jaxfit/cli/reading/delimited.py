"""Delimited text as rows of cells."""

import csv
import io
import itertools
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from jaxfit.cli.messages import UsageError
from jaxfit.cli.reading.spelling import COMMENT_MARKS, GAPS, value_columns

WHITESPACE = " "
SAMPLE_LINES, SAMPLE_WIDTH = 250, 500


def read(stream: BinaryIO, options: Namespace) -> tuple[Iterator[list[str]], str]:
    """The rows, parsed as they are asked for, and the separator."""
    try:
        lines = io.TextIOWrapper(stream, options.encoding or "utf-8")
    except LookupError:
        raise UsageError(f"--encoding {options.encoding} is not a known text encoding") from None
    sample = [line.removeprefix("\ufeff") for line in itertools.islice(lines, SAMPLE_LINES)]
    separator = options.sep or _find_separator(sample)
    return _rows(itertools.chain(sample, lines), separator, options.quotes), separator


def _parsed(lines: Iterable[str], separator: str, literal: bool = False) -> Iterator[list[str]]:
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=None if literal else '"')


def _find_separator(lines: Sequence[str]) -> str:
    """The one that yields rows of values. `csv.Sniffer` is misled by titles and by decimal commas."""
    if lines and (declared := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)):
        return declared[1]
    plain = [line for line in lines if not line.startswith(COMMENT_MARKS)]
    lines = [line[:SAMPLE_WIDTH] for line in (plain if len(plain) > 1 else lines)]
    tables = {separator: list(_parsed(lines, separator)) for separator in ("\t", ";", "|", ",", WHITESPACE)}
    data = {separator: _data_rows(rows) for separator, rows in tables.items()}
    scores = {separator: len(rows) for separator, rows in data.items()}
    if not any(scores.values()):
        scores = {separator: sum(len(row) >= 2 for row in rows) for separator, rows in tables.items()}
    likely = [separator for separator, score in scores.items() if 2 * score >= max(scores.values())]
    if likely != [",", WHITESPACE]:
        return likely[0]
    return min(likely, key=lambda separator: sum(map(_words, data[separator])))


def _words(row: list[str]) -> int:
    return sum(map(bool, row)) - len(value_columns(row))


def _data_rows(rows: list[list[str]]) -> list[list[str]]:
    """Those with two values, or with one if they are as wide as a header above them."""
    width = len(rows[0]) if rows and len(rows[0]) > 1 and not value_columns(rows[0]) else None
    return [row for row in rows if len(value_columns(row)) >= (1 if len(row) == width else 2)]


def _rows(lines: Iterable[str], separator: str, quotes: str | None) -> Iterator[list[str]]:
    """The parser asks for a second line of one row only inside a quote, which is where rows get swallowed."""
    number, opening = 1, None  # the row in hand, and its first line
    remedy = "Correct it, or pass --quotes literal if quotes are plain text"

    def watched() -> Iterator[str]:
        nonlocal opening
        for line in lines:
            if opening is None:
                is_open_comment = line.startswith(COMMENT_MARKS) and len(list(_parsed([line, ""], separator))) == 1
                opening = line.replace('"', "") if is_open_comment else line
                yield opening
            elif quotes != "multiline" and _is_another_row(line, opening, separator):
                remedy_or = f"{remedy}, or --quotes multiline if those lines are one cell"
                raise ValueError(f'Row {number} opens a quote (") that swallows the next rows. {remedy_or}')
            else:
                yield line
        if opening is not None:
            raise ValueError(f'Row {number} opens a quote (") that is never closed. {remedy}')

    try:
        for row in _parsed(watched(), separator, literal=quotes == "literal"):
            yield row
            number, opening = number + 1, None
    except csv.Error as error:
        raise ValueError(f"Row {number} cannot be read: {error}. It may hold a stray quote. {remedy}") from None


def _is_another_row(line: str, opening: str, separator: str) -> bool:
    cells, opening_cells = _parsed([line.replace('"', ""), opening.replace('"', "")], separator)
    values, expected = value_columns(cells), value_columns(opening_cells)
    if '"' in line:  # the values may be the rest of the row, after the closing quote
        values &= expected
    if values:
        values |= {index for index in expected if index < len(cells) and cells[index].lower() in GAPS}
    return len(values) >= 2 and len(cells) >= len(next(_parsed([opening], separator)))
