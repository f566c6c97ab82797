"""One column of text, and errors that say where in it."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from jaxfit.cli.messages import excerpt
from jaxfit.cli.reading.spelling import GAPS, UNCOMPUTED

ROW, LENGTH = "row", "length"
"""The columns that say where in the file each row was, and how many cells it had."""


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

    def mostly(self, pattern: str) -> bool:
        sample = self.text.drop_nulls().head(100)
        return 2 * sample.str.contains(pattern).sum() > len(sample)

    def unread(self, values: pl.Series) -> pl.Series:
        return values.is_null() & self.text.is_not_null()

    def refuse(self, where: pl.Series, problem: str) -> None:
        """Stop at the first cell at which `where` holds, if there is one."""
        for index in where.arg_true().head(1):
            raise ValueError(f"Row {self.rows[index]}, column {self.name!r}: {excerpt(self.text[index])} {problem}")

    def refuse_uncomputed(self) -> None:
        remedy = "Open the workbook in a spreadsheet program and save it"
        self.refuse(self.text == UNCOMPUTED, f"stands for a formula that was never computed. {remedy}")
