"""Numbers, as they are written around the world."""

import polars as pl

from jaxfit.cli.reading.cells import Cells
from jaxfit.cli.reading.spelling import EITHER_MARK, NUMBER, SIGN

WIDEST_EXACT = 2**53
SAMPLE = 1000
TRUTH = "(?i)^(true|false)$"


def mark_shown_by(text: pl.Series) -> str | None:
    """The decimal mark of most of the cells that can be read in only one way."""
    point, comma = (text.str.replace(SIGN, "").str.contains(NUMBER[mark]) for mark in ".,")
    for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
    return None if not for_point and not for_comma else "." if for_point >= for_comma else ","


def read(cells: Cells, given_mark: str | None, usual_mark: str | None, separator: str | None) -> pl.Series:
    """`usual_mark` is what the rest of the file shows. It counts only where the column itself shows nothing."""
    if cells.text.count() and cells.text.str.contains(TRUTH).all():
        return (cells.text.str.to_lowercase() == "true").cast(pl.Float64)
    values = _cast(cells.text)
    is_plain = not cells.unread(values).any()
    text = cells.text if is_plain else _without_signs(cells)
    mark = given_mark or mark_shown_by(text.head(SAMPLE)) or mark_shown_by(text) or usual_mark
    if given_mark is None:
        doubt = "may hold decimals or thousands; pass --decimal point or --decimal comma"
        cells.refuse(_in_doubt(text, mark, separator), doubt)
    if mark == "," or not is_plain:
        values = _cast(_in_plain_digits(text, mark or ".", in_workbook=separator is None))
    if (bad := cells.unread(values)).any():
        word, other = ("comma", ".") if mark == "," else ("point", ",")
        if text.filter(bad).head(1).str.contains(NUMBER[other]).item():
            cells.refuse(bad, f"is not a number with a decimal {word}. Correct it, or pass --decimal")
        outside = ", or --header or --first-row if the data starts lower" if bad[0] else ""
        outside = ", or --last-row if the data ends higher" if bad[-1] and not outside else outside
        cells.refuse(bad, f"is not a number. Correct it, or pass --na if it marks a gap{outside}")
    return values


def _without_signs(cells: Cells) -> pl.Series:
    """In ASCII, and without the column's one percent or currency sign."""
    # NFKC would also turn 10² into 102, so it is kept to full-width forms and spaces.
    text = cells.text.str.normalize("NFKC").zip_with(~cells.text.str.contains(r"\p{No}").fill_null(False), cells.text)
    text = text.str.replace_all("−", "-", literal=True)
    signs = text.str.extract(SIGN)
    for sign in signs.drop_nulls().head(1):
        # Accounts put a currency sign on some rows only, but 0.05 beside 5% may be either.
        is_bare = signs.is_null() & text.str.contains("[1-9]") & (sign in "%‰")
        cells.refuse((signs != sign) | is_bare, f"is in a column with {sign} signs. Write all its values in one unit")
    return text.str.replace(rf"^([-+(]?){SIGN}|{SIGN}([-)]?)$", "${1}${4}")


def _in_doubt(text: pl.Series, mark: str | None, separator: str | None) -> pl.Series:
    """Cells such as 1,234. They pass for thousands only beside one that can be nothing else, such as 2,345.6."""
    suspect = r"\." if mark == "," else ","
    if mark is None and separator == ";":  # semicolons are the sign of a country with decimal commas
        suspect = "[.,]"
    if not (suspects := text.str.contains(suspect)).any():
        return suspects
    is_settled = mark is not None and text.str.contains("[.,].*[.,]").any()
    return suspects & text.str.contains(EITHER_MARK) & (not is_settled)


def _in_plain_digits(text: pl.Series, mark: str, in_workbook: bool) -> pl.Series:
    """Null where a cell is not a number with this decimal mark."""
    signed = text.str.replace(r"^\(([^-+].*)\)$|^([^-+].*)-$", "-${1}${2}")  # (5) and 5-, as accountants write
    digits = signed.str.replace_all(r"[, '’]" if mark == "." else r"[. '’]", "").str.replace(",", ".", literal=True)
    digits = digits.set(~signed.str.contains(NUMBER[mark]).fill_null(False), None)
    as_it_is = text.str.contains("(?i)^[-+]?inf")
    if in_workbook:  # its true numbers come with a point, whatever its text has
        as_it_is = text.cast(pl.Float64, strict=False).is_not_null() & ~text.str.contains(EITHER_MARK)
    return text.zip_with(as_it_is.fill_null(False), digits)


def _cast(text: pl.Series) -> pl.Series:
    """Floats, or integers where floats would round them, as they do timestamps in nanoseconds."""
    floats = text.cast(pl.Float64, strict=False)
    if not (floats.abs() >= WIDEST_EXACT).any():
        return floats
    integers = text.cast(pl.Int64, strict=False)
    return integers if integers.count() == floats.count() else floats
