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
SHEET_ERROR = r"^#([A-Z][A-Z/0_]+[!?]|(?i:N/A))$"
LIKE_DATA = rf"(?i)^[-+−(.,<>~$€£¥ ]*\d|^[-+]?(inf|true|false)$|^#[A-Z/0_]+[!?]$|^{UNCOMPUTED}$"  # misspelt or not
SECOND_WORD = r"\s[^\W\d]{2}"
CAPTION = r"\W*[^\W\d][\w ]*(: | = )|©|[*†‡]+\s*[^\W\d]{3}"  # as in "Source: ..." and "n = 5"


def dropped(source: Source, numeric: Sequence[int]) -> pl.DataFrame:
    """The rows of data. One that has a number where the fit needs it stays, to be read or refused."""
    width, used = len(source.names), pl.col(*map(str, numeric))
    # Between spaces, nothing shows which cell of a short row is the missing one.
    fits = pl.col(LENGTH) == width if source.separator == WHITESPACE else pl.col(LENGTH) <= width
    has_number = pl.any_horizontal(used.str.contains(LIKE_DATA))
    frame = _without_comments(source.frame, used, has_number, may_be_label=fits & (0 not in numeric))
    is_total = pl.any_horizontal(used.str.contains(TOTAL))
    _tell("Skipped", "as totals", frame.filter(is_total))
    frame = frame.filter(~is_total)

    tail = frame.tail(LONGEST_FOOTER).select(cells=pl.concat_list(pl.col(pl.String)), number=has_number, fits=fits)
    is_footer = [_is_prose(cells, numeric, *facts) for cells, *facts in reversed(tail.rows())]
    end = frame.height - is_footer.index(False) if False in is_footer else frame.height
    _tell("Skipped", "as a footer", frame[end:])
    frame = frame[:end]

    for row, cells in frame.filter(~fits).select(ROW, LENGTH).head(1).rows():
        found = f"Row {row} has {counted(cells, 'cell')}, but the table has {counted(width, 'column')}"
        raise ValueError(f"{found}. Correct it, or pass --sep, --header, --first-row or --last-row")
    return frame


def _without_comments(frame: pl.DataFrame, used: pl.Expr, has_number: pl.Expr, may_be_label: pl.Expr) -> pl.DataFrame:
    """A label such as #1 or a spreadsheet's #DIV/0! also starts with the mark of a comment."""
    first = pl.col("0")
    marked = frame.filter(first.str.contains("^([#%]|```)"))
    is_complete = pl.all_horizontal(used.str.contains(LIKE_DATA) | used.str.to_lowercase().is_in(GAPS))
    is_label = may_be_label & has_number & (is_complete | ~first.str.contains(r"^[#%]+(\s|$)"))
    is_error = first.str.contains(SHEET_ERROR) | (first.str.contains("^###+$") & has_number)
    comments = marked.filter(~is_label & ~is_error)
    _tell("Fitting", "as data, despite the mark of a comment", marked.filter(is_label & first.str.starts_with("# ")))
    _tell("Skipped", "as comments", comments.filter(has_number))
    return frame.filter(~pl.col(ROW).is_in(comments[ROW].implode()))


def _is_prose(cells: list[str], numeric: Sequence[int], has_number: bool, fits: bool) -> bool:
    filled, used = [cell for cell in cells if cell.lower() not in GAPS], [cells[index] for index in numeric]
    if fits and all(is_value(cell) or cell.lower() in GAPS for cell in used):
        return not any(used) and not any(map(is_value, cells))  # or it is a row with gaps
    is_sentence = len(filled) == 1 and re.search(SECOND_WORD + r"\w", filled[0])
    is_phrase = 0 in numeric and re.match(r"[^\W\d]{2}\w*" + SECOND_WORD, cells[0])
    is_caption = re.match(CAPTION, " ".join(filled) + " ") or re.match(STATISTIC, cells[min(numeric)])
    return bool(not has_number or is_sentence or is_phrase or is_caption)


def _tell(verb: str, reason: str, rows: pl.DataFrame) -> None:
    for number, *cells in rows.head(1).select(ROW, pl.col(pl.String)).rows():
        shown = excerpt(" ".join(filter(None, cells)))
        tell(f"note: {verb} {counted(rows.height, 'row')} {reason}, from row {number}: {shown}")
