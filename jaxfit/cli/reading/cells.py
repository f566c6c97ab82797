"""One column of text, and errors that say where in it."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from jaxfit.cli.reading.spelling import GAPS


class Cells(NamedTuple):
    name: str
    text: pl.Series
    """Null at the gaps."""
    rows: pl.Series

    @classmethod
    def of(cls, name: str, text: pl.Series, rows: pl.Series, gaps: Sequence[str]) -> "Cells":
        text = text.str.strip_chars()
        is_gap = text.str.to_lowercase().is_in([*GAPS, *(gap.strip().lower() for gap in gaps)])
        return cls(name, text.set(is_gap.fill_null(False), None), rows)

    def unread(self, values: pl.Series) -> pl.Series:
        return values.is_null() & self.text.is_not_null()

    def error(self, where: pl.Series, problem: str) -> ValueError:
        """About the first cell at which `where` holds."""
        index = where.arg_true()[0]
        cell = self.text[index]
        shown = cell if len(cell) <= 40 else f"{cell[:40]}..."
        return ValueError(f"Row {self.rows[index]}, column {self.name!r}: {shown!r} {problem}")
