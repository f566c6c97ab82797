"""Where the table is in the first rows of a file: its separator, its header and its first row of data."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxfit.cli.reading.spelling import GAPS, folded, is_value

Row = list[str]
WHITESPACE = " "
UNIT = re.compile(r"\(\D.*\)|\[.*\]")
REMARK = re.compile(r"#+( .*)?|```\w*")


class Outline(NamedTuple):
    names: list[str]
    """Empty for a column that has none."""
    header: int
    """Rows count from 1, as in a spreadsheet. 0 means no header."""
    first_row: int


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_separator(lines: Sequence[str]) -> str:
    """The one that yields rows of values. `csv.Sniffer` is misled by titles and by decimal commas."""
    if lines and (declared := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)):
        return declared[1]
    tables = {separator: list(split(lines, separator)) for separator in ("\t", ";", "|", ",", WHITESPACE)}
    scores = {separator: sum(_values(row) >= 2 for row in rows) for separator, rows in tables.items()}
    if not any(scores.values()):
        scores = {separator: sum(len(row) >= 2 for row in rows) for separator, rows in tables.items()}
    likely = [separator for separator, score in scores.items() if 2 * score >= max(scores.values())]
    if likely != [",", WHITESPACE]:
        return likely[0]
    return min(likely, key=lambda separator: sum(len(row) - _values(row) for row in tables[separator]))


def is_blank(row: Row, separator: str | None) -> bool:
    """Empty rows, comments and the fences of pasted Markdown hold no data."""
    cells = [cell for cell in map(str.strip, row) if cell]
    return not cells or ((len(cells) == 1 or separator == WHITESPACE) and REMARK.fullmatch(cells[0]) is not None)


def find(
    rows: Sequence[Row], separator: str | None, wanted: Sequence[str], header: int | None, first_row: int | None
) -> Outline:
    """`wanted` holds the names that the user asked for, which are the surest sign of the header."""
    if header is None:
        header = _by_names(rows[:first_row], wanted) or _by_shape(rows, separator, first_row or 1)
        if not header and first_row is None:
            first_row = next((number for number, row in enumerate(rows, 1) if _values(row)), 1)
    if header > len(rows):
        raise ValueError(f"--header {header} is past the first {len(rows):,} rows, where the header must be")
    if first_row is None:
        has_units = header and header < len(rows) and _is_units(rows[header])
        first_row = header + 1 + bool(has_units)
    if first_row <= header:
        raise ValueError(f"--first-row {first_row} must come after the header, which is row {header}")
    if header:
        return Outline(_names(rows[header - 1], separator), header, first_row)
    width = next((len(row) for row in rows[first_row - 1 :] if not is_blank(row, separator)), 0)
    return Outline([""] * width, 0, first_row)


def has_table(rows: Sequence[Row], wanted: Sequence[str]) -> bool:
    names = [name for name in wanted if not is_value(name)]
    return bool(_by_names(rows, names)) if names else sum(_values(row) >= 2 for row in rows) >= 2


def _values(row: Row) -> int:
    return sum(map(is_value, row))


def _names(row: Row, separator: str | None) -> list[str]:
    names = [cell.strip() for cell in row]
    if names[:1] == ["#"] and separator == WHITESPACE:  # as numpy.savetxt and gnuplot write them
        return names[1:]
    return [name.removeprefix("# ") for name in names[:1]] + names[1:]


def _is_units(row: Row) -> bool:
    cells = [cell for cell in map(str.strip, row) if cell]
    return any(map(UNIT.fullmatch, cells)) and all(cell == "-" or UNIT.fullmatch(cell) for cell in cells)


def _by_names(rows: Sequence[Row], wanted: Sequence[str]) -> int:
    names = {folded(part) for name in wanted for part in (name, *name.split(",")) if part and not is_value(part)}
    found = [len(names.intersection(map(folded, _names(row, None)))) for row in rows]
    if not any(found):
        return 0
    # A title may mention the names too, so take the last such row above the data.
    best = [number for number, count in enumerate(found, 1) if count == max(found)]
    data = next((number for number, row in enumerate(rows, 1) if number > best[0] and _values(row) >= 2), len(rows))
    return max(number for number in best if number < data or number == best[0])


def _by_shape(rows: Sequence[Row], separator: str | None, first_row: int) -> int:
    """The last row of words above the first row of values."""
    data = next((index for index, row in enumerate(rows) if index + 1 >= first_row and _values(row) >= 2), None)
    above = range(len(rows)) if data is None else reversed(range(data))
    for index in above:
        names = _names(rows[index], separator)
        words = sum(name.lower() not in GAPS for name in names)
        fits = data is None or separator != WHITESPACE or len(names) == len(rows[data])
        if words >= 2 and fits and not _values(names) and not (index and _is_units(names)):
            return index + 1
    return 0
