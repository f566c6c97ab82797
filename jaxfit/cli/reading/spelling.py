"""How numbers, dates and gaps are written. The patterns serve both Python and Polars."""

import re
import unicodedata

GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none")
COMMENT_MARKS = ("#", "%")
UNCOMPUTED = "=formula"  # stands for a workbook's formula that has no stored result
STORED = "e-0"  # ends a workbook's true number that would look like thousands, as 1.234 does


def _number(decimal: str, thousands: str) -> str:
    # Groups of two come before the last in Indian numbers.
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{2,3}})*[{thousands} '’][0-9]{{3}})"
    return rf"^[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}  # by decimal mark
EITHER_MARK = r"^[-+(]?[1-9][0-9]{0,2}[.,][0-9]{3}[-)]?$"
SIGN = r"\s*([%‰]|[A-Z]{0,2}[$¢£¤¥฿₠-₿])\s*"
CLOCK = (
    r"^(?:(?P<days>-?[0-9]+) days?,? \+?)?(?P<minus>-)?(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:[.,][0-9]+)?))?(?:\s?(?P<half>[AaPp])\.?[Mm]\.?)?$"
)
ZONED = r"^[0-9]+:[0-9:.]+(?: ?[AP]M)? ?(?:Z|[A-Z]{3,4}|[-+][0-9:]+)$"
TIME = f"{CLOCK}|{ZONED}"
DATE = (
    r"^(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{4}-[0-9]{2}|(?:[0-9]{1,2}[-./ ]*)?"
    r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-.,/ ]*(?:[0-9]{1,2},? )?[0-9]{2,4})"
    r"(?:[T ,]+[0-9]{1,2}:[0-9:.]+[-+:/_ 0-9A-Za-z]*)?$"
)
_VALUE = re.compile("|".join([*NUMBER.values(), DATE, TIME, UNCOMPUTED]))


def is_value(cell: str) -> bool:
    """Whether a cell looks like data, and not like a name."""
    plain = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    return not plain.startswith(COMMENT_MARKS) and _VALUE.match(re.sub(SIGN, "", plain)) is not None


def value_columns(row: list[str]) -> frozenset[int]:
    return frozenset(index for index, cell in enumerate(row) if is_value(cell))


def folded(name: str) -> str:
    """The same for all the ways to type a name, and for a header that is written as a comment."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).lstrip("#% ") or name.strip()
