"""Rows that are not data: comments, a footer, and summaries that have a word in place of a number."""

import re
from collections.abc import Sequence

import polars as pl

from jaxfit.cli.messages import counted, excerpt, tell
from jaxfit.cli.reading.cells import LENGTH, ROW
from jaxfit.cli.reading.delimited import WHITESPACE
from jaxfit.cli.reading.sources import Source
from jaxfit.cli.reading.spelling import GAPS, UNCOMPUTED, is_value
from jaxfit.cli.reading.totals import STATISTIC, TOTAL

LONGEST_FOOTER = 100
SHEET_ERROR = r"^#([A-Z][A-Z/0_]+[!?]|(?i:N/A)|#{3,})$"
LIKE_DATA = rf"(?i)^[-+−(.,<>~$€£¥ ]*\d|^[-+]?(inf|true|false)$|^#[A-Z/0_]+[!?]$|^{UNCOMPUTED}$"  # misspelt or not
CAPTION = r"\W*[^\W\d][\w ]*(: | = )|©"


def dropped(source: Source, numeric: Sequence[int]) -> pl.DataFrame:
    """The rows of data. One that has a number where the fit needs it stays, to be read or refused."""
    frame, width = source.frame, len(source.names)
    first, length, used = pl.col("0"), pl.col(LENGTH), pl.col(*map(str, numeric))
    # Between spaces, nothing shows which cell of a short row is the missing one.
    fits = length == width if source.separator == WHITESPACE else length <= width
    has_number = pl.any_horizontal(used.str.contains(LIKE_DATA))
    is_complete = pl.all_horizontal(used.str.contains(LIKE_DATA) | used.str.to_lowercase().is_in(GAPS))
    is_label = fits & has_number & (is_complete | ~first.str.contains(r"^[#%]+(\s|$)")) & (0 not in numeric)
    is_error = first.str.contains(SHEET_ERROR) & (~first.str.contains("^#+$") | has_number)
    marked = frame.filter(first.str.contains("^([#%]|```)"))
    comments = marked.filter(~is_label & ~is_error)
    _tell("Fitting", "as data, despite the mark of a comment", marked.filter(is_label & first.str.contains(r"^# ")))
    _tell("Skipped", "as comments", comments.filter(has_number))
    frame = frame.filter(~pl.col(ROW).is_in(comments[ROW].implode()))

    tail = frame.tail(LONGEST_FOOTER).select(cells=pl.concat_list(pl.col(pl.String)), number=has_number, fits=fits)
    is_footer = [_is_prose(cells, numeric, *facts) for cells, *facts in reversed(tail.rows())]
    end = frame.height - is_footer.index(False) if False in is_footer else frame.height
    _tell("Skipped", "as a footer", frame[end:])
    is_summary = pl.any_horizontal(used.str.contains(f"{TOTAL}|{STATISTIC}"))
    _tell("Skipped", "as totals", frame[:end].filter(is_summary))
    frame = frame[:end].filter(~is_summary)
    for row, cells in frame.filter(~fits).select(ROW, LENGTH).head(1).rows():
        found = f"Row {row} has {counted(cells, 'cell')}, but the table has {counted(width, 'column')}"
        raise ValueError(f"{found}. Correct it, or pass --sep, --header, --first-row or --last-row")
    return frame


def _is_prose(cells: list[str], numeric: Sequence[int], has_number: bool, fits: bool) -> bool:
    filled = [cell for cell in cells if cell.lower() not in GAPS]
    if not filled or (fits and all(is_value(cells[index]) for index in numeric)):
        return False
    is_sentence = len(filled) == 1 and re.search(r"\s[^\W\d]{3}", filled[0]) and not is_value(filled[0])
    return bool(not has_number or is_sentence or re.match(CAPTION, " ".join(filled) + " "))


def _tell(verb: str, reason: str, rows: pl.DataFrame) -> None:
    for number, *cells in rows.head(1).select(ROW, pl.col(pl.String)).rows():
        shown = excerpt(" ".join(filter(None, cells)))
        tell(f"note: {verb} {counted(rows.height, 'row')} {reason}, from row {number}: {shown}")
