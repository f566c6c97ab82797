"""Equations and tables as text and as HTML."""

import html
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfit.status import Status


class Text(str):
    """A string that an interactive prompt shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


class Report(NamedTuple):
    title: str
    rows: list[list[str]]
    """The first is the header."""
    notes: list[str]

    def text(self) -> Text:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in self.rows
        ]
        return Text("\n\n".join(part for part in (self.title, "\n".join(lines), "\n".join(self.notes)) if part))

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        table = "".join(row(cells, "td" if number else "th") for number, cells in enumerate(self.rows))
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<p><b>{html.escape(self.title)}</b></p><table>{table}</table>{notes}</div>"


def number(value: object, digits: int = 6) -> str:
    return f"{value + 0.0:.{digits}g}" if isinstance(value, float | np.floating) else str(value)


def term_names(x_names: Sequence[str], features: int, degree: int) -> list[str]:
    names = list(x_names) or (["x"] if features == 1 else [f"x{j + 1}" for j in range(features)])
    return names + [f"{names[0]}^{power}" for power in range(2, degree + 1)]


def equation(y_name: str, terms: Sequence[str], coef: np.ndarray, intercept: float | None, digits: int) -> str:
    parts = [*zip(coef, (f" {term}" for term in terms), strict=True), *([] if intercept is None else [(intercept, "")])]
    right = f"{number(parts[0][0], digits)}{parts[0][1]}"
    for value, term in parts[1:]:
        right += f" {'-' if value < 0 else '+'} {number(abs(value), digits)}{term}"
    return f"{y_name} = {right}"


def status_counts(status: np.ndarray) -> str:
    counts = np.bincount(status.ravel(), minlength=1)
    return ", ".join(f"{count:,} {Status(code).name}" for code, count in enumerate(counts) if count) or "none"
