"""Where the table starts in the first rows of a file: its header and its first row of data."""

import re
from collections import Counter
from collections.abc import Sequence

from jaxfit.cli.messages import tell
from jaxfit.cli.reading.delimited import WHITESPACE
from jaxfit.cli.reading.spelling import COMMENT_MARKS, GAPS, folded, is_value, value_columns

Rows = Sequence[list[str]]
HEAD_ROWS = 1000
UNIT = re.compile(r"\(\D.*\)|\[.*\]|-")
YEAR = re.compile(r"\s*(1[89]|20)[0-9]{2}\s*")


def find(
    rows: Rows, separator: str | None, wanted: Sequence[str], header: int | None, first_row: int | None
) -> tuple[list[str], int]:
    """The names, empty for a column that has none, and the first row of data. Rows count from 1, and 0 is none."""
    data = _first_data(rows, separator, first_row or 1)
    if header is None:
        # The names that the user asked for are the surest sign of the header.
        header = _by_names(rows[:first_row], wanted, data) or _by_shape(rows, separator, data, first_row)
    if header > len(rows):
        raise ValueError(f"--header {header} is past the first {len(rows):,} rows, where the header must be")
    if first_row is None:
        first_row = header + 1 + (0 < header < len(rows) and _is_units(rows[header]))
        while not header and first_row < data and not _may_be_data(rows[first_row - 1], rows[data - 1], separator):
            first_row += 1
        if first_row > 1 + bool(header):
            tell(f"note: The data starts at row {first_row}; --header and --first-row change that")
    if first_row <= header:
        raise ValueError(f"--first-row {first_row} must come after the header, which is row {header}")
    names = _names(rows[header - 1], separator) if header else []
    # Only in a workbook is a row that is longer than the header free of doubt.
    widest = rows if separator is None else [] if header else rows[data - 1 : data] or rows[-1:]
    return names + [""] * (max(map(len, widest), default=0) - len(names)), first_row


def has_table(rows: Rows, wanted: Sequence[str]) -> bool:
    names = [name for name in wanted if not is_value(name)]
    return bool(_by_names(rows, names, 0)) if names else sum(len(value_columns(row)) >= 2 for row in rows) >= 2


def _is_marked(row: list[str]) -> bool:
    return "".join(row[:1]).lstrip().startswith(COMMENT_MARKS)


def _first_data(rows: Rows, separator: str | None, start: int) -> int:
    """The first row with values where most rows have them. Titles and comments may hold numbers too."""
    shapes = {number: (value_columns(row), len(row)) for number, row in enumerate(rows, 1) if number >= start}
    shapes = {number: shape for number, shape in shapes.items() if len(shape[0]) >= 2}
    plain = [shape for number, shape in shapes.items() if not _is_marked(rows[number - 1])] or list(shapes.values())
    for usual, _ in Counter(reversed(plain)).most_common(1):
        for number, shape in shapes.items():
            must_match = _is_marked(rows[number - 1]) or (separator == WHITESPACE and shape[1] != usual[1])
            if shape == usual or (not must_match and len(shape[0] & usual[0]) >= 2):
                return number
    return 0


def _may_be_data(row: list[str], data: list[str], separator: str | None) -> bool:
    is_prose = separator == WHITESPACE and len(row) != len(data) and not is_value("".join(row[:1]))
    return bool(value_columns(row)) and not is_prose


def _names(row: list[str], separator: str | None) -> list[str]:
    names = [cell.strip() for cell in row]
    if separator == WHITESPACE and names and names[0] in COMMENT_MARKS:  # as numpy.savetxt and gnuplot write them
        return names[1:]
    return [name.removeprefix("# ") for name in names[:1]] + names[1:]


def _is_units(row: list[str]) -> bool:
    cells = [cell for cell in map(str.strip, row) if cell]
    return bool(cells) and all(map(UNIT.fullmatch, cells))


def _by_names(rows: Rows, wanted: Sequence[str], data: int) -> int:
    names = {folded(part) for name in wanted for part in (name, *name.split(",")) if part and not is_value(part)}
    found = [len(names.intersection(map(folded, row))) for row in rows]
    most = max(found, default=0)
    best = [number for number, count in enumerate(found, 1) if count == most > 0]
    # A title or a comment may mention the names too, so take the last plain row above the data.
    above = [number for number in best if number <= data] or best[:1]
    return max(above, key=lambda number: (not _is_marked(rows[number - 1]), number), default=0)


def _by_shape(rows: Rows, separator: str | None, data: int, first_row: int | None) -> int:
    """The last row of words over the values, or a row of years, or else a comment that fits the columns."""
    below = rows[data - 1] if data else []
    columns, header, named = value_columns(below), 0, set()
    for number, row in enumerate(rows[: data - 1] if data else rows, 1):
        names = _names(row, separator)
        words = {index for index, name in enumerate(names) if name.lower() not in GAPS}
        if len(words) < 2 or value_columns(names) or (number > 1 and _is_units(names)):
            continue
        if not data:
            return number
        fits = words & columns and (separator != WHITESPACE or len(names) == len(below))
        if fits and (not header or not _is_marked(row) or _is_marked(rows[header - 1])):
            header, named = number, words
    if first_row is None and not columns <= named and _is_years(rows[data - 1 : data + 1], sorted(columns)):
        tell(f"note: Row {data} is taken as a header of years; --header changes that")
        return data
    return header


def _is_years(rows: Rows, columns: list[int]) -> bool:
    """Whether the first row has years in order, and the row below does not start with a year."""
    years, below = [rows[0][index] for index in columns], "".join(rows[-1][columns[0] :][:1])
    in_order = years in (sorted(set(years)), sorted(set(years), reverse=True))
    return all(map(YEAR.fullmatch, years)) and in_order and not YEAR.fullmatch(below)
