"""A sheet of an xlsx workbook as rows of cells."""

import datetime as dt
import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO
from xml.etree import ElementTree

from jaxfit.cli.messages import tell
from jaxfit.cli.reading import outline
from jaxfit.cli.reading.spelling import EITHER_MARK, STORED, UNCOMPUTED, folded
from jaxfit.extras import require

DAY_ZERO = dt.datetime(1899, 12, 31)


def read(stream: BinaryIO, name: str | None, wanted: Sequence[str]) -> list[list[str]]:
    # Unlike the faster readers, openpyxl tells an error such as #DIV/0! from an empty cell.
    openpyxl = require("openpyxl", "cli")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            visible = [one for one in sheets if one.sheet_state == "visible"]
            chosen = visible if name is None else [one for one in sheets if folded(one.title) == folded(name)]
            with_table = (one for one in chosen if outline.has_table(_rows(one, outline.HEAD_ROWS), wanted))
            sheet = next(itertools.chain(with_table, chosen), None)
            rows = [] if sheet is None else _completed(_rows(sheet), sheet, openpyxl.utils)
        except Exception as error:  # zipfile, zlib and the XML parser each have their own
            raise ValueError(f"This is not a readable .xlsx workbook: {error}") from None
    titles = ", ".join(repr(one.title) for one in sheets)
    if sheet is None:
        raise ValueError(f"There is no sheet {name!r}. The sheets are {titles}")
    if name is None and len(sheets) > 1 and rows:
        tell(f"note: Reading sheet {sheet.title!r} of {titles}; --sheet picks another")
    return rows


def _rows(sheet: Any, limit: int | None = None) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong size
    return [[_text(cell) for cell in row] for row in itertools.islice(sheet.iter_rows(), limit)]


def _text(cell: Any) -> str:
    if isinstance(cell.value, dt.datetime) and cell.value.year == 1900 and "y" not in cell.number_format.lower():
        return str(cell.value - DAY_ZERO)  # a duration of over a day, shown as a time
    if isinstance(cell.value, int | float) and cell.number_format.endswith("%"):
        warnings.warn("Cells shown as percentages count as the fractions they hold: 5% is 0.05", stacklevel=1)
    if isinstance(cell.value, float) and re.match(EITHER_MARK, str(cell.value)):
        return f"{cell.value}{STORED}"
    return "" if cell.value is None else str(cell.value)


def _completed(rows: list[list[str]], sheet: Any, utils: Any) -> list[list[str]]:
    """With merged cells and formulas without results, which openpyxl's streaming reader leaves empty."""
    results: dict[str, str | bool] = {}  # a formula may also give empty text
    merged = []
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}c") and element.find("{*}f") is not None and "r" in element.attrib:
                results[element.attrib["r"]] = element.findtext("{*}v") or element.get("t") == "str"
            elif element.tag.endswith("}mergeCell"):
                merged.append(utils.range_boundaries(element.get("ref")))
            elif element.tag.endswith("}row"):
                element.clear()
    all_zero = len(results) > 1 and set(results.values()) == {"0"}  # what XlsxWriter stores in place of results
    for row, column in (utils.coordinate_to_tuple(cell) for cell, result in results.items() if all_zero or not result):
        rows[row - 1][column - 1] = UNCOMPUTED
    for left, top, _, bottom in merged:
        for above, row in itertools.pairwise(rows[top - 1 : bottom]):
            row.extend([""] * (left - len(row)))
            row[left - 1 : left] = above[left - 1 : left] or [""]
    return rows
