"""How numbers, dates and gaps are written. The patterns serve both Python and Polars."""

import re
import unicodedata

GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none")


def _number(decimal: str, thousands: str) -> str:
    # Groups of two come before the last in Indian numbers.
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{2,3}})*[{thousands} '’][0-9]{{3}})"
    return rf"^[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark."""
EITHER_MARK = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
CLOCK = r"^(-?)([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))?$"
DATE = (
    r"^(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{4}-[0-9]{2}"
    r"|(?:[0-9]{1,2}[-. ]+)?[A-Za-z]{3,9}[-., ]+(?:[0-9]{1,2},? )?[0-9]{4}|[0-9]{1,2}[- ][A-Za-z]{3}[- ][0-9]{2})"
    r"(?:[T ,]+[0-9]{1,2}:[0-9:.]+ ?[-+:0-9A-Za-z]*)?$"
)
_VALUE = re.compile("|".join([*NUMBER.values(), DATE, CLOCK]))


def is_value(cell: str) -> bool:
    """Whether a cell looks like data, and not like a name."""
    return _VALUE.match(unicodedata.normalize("NFKC", cell).strip().replace("−", "-")) is not None


def folded(name: str) -> str:
    """The same for all the ways to type a name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
