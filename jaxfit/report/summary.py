"""The summary of a fit, as text and as HTML."""

import html
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxfit.inputs.context import Context
from jaxfit.numerics.floats import Array
from jaxfit.report import axes, tables
from jaxfit.report.terms import all_terms, by_term
from jaxfit.report.text import label_text, number, pvalue_text, status_counts, term_names
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

MOST_ROWS_SHOWN, MOST_LINES_SHOWN = 10, 40
"""Of a batch: so many datasets, but fewer if their terms would take more lines."""


class Text(str):
    """A string that an interactive prompt shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


class Page(NamedTuple):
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


def summary(fit: "Fit", context: Context, n_inliers: Array | None) -> Page:
    page = _of_batch(fit, context) if fit.shape else _of_single(fit, context, n_inliers)
    if context.x_time:
        page.notes.append(f"Slopes are per {context.per}; dates count from 1970-01-01.")
    return page


def _of_single(fit: "Fit", context: Context, n_inliers: Array | None) -> Page:
    bounds, status = fit.conf_int(), Status(int(fit.status))
    columns = [
        ["intercept", *term_names(context)],
        [fit.intercept, *fit.coef],
        [fit.intercept_stderr, *fit.coef_stderr],
        [pvalue_text(p) for p in (fit.intercept_pvalue, *fit.coef_pvalue)],
        bounds[:, 0],
        bounds[:, 1],
    ]
    rows = [list(map(number, row)) for row in zip(*columns, strict=True)][not context.form.intercept :]
    quality = {"points": fit.n_obs, "dof": fit.dof, "scale": fit.scale, "R²": fit.r2}
    quality |= {"chi²": fit.chi2} if context.form.weighting == "sigma" else {}
    quality |= {} if n_inliers is None else {"inliers": n_inliers}
    quality |= {name: getattr(fit, name) for name in tables.OWN_MEASURES if hasattr(fit, name)}
    notes = [", ".join([*(f"{name} {number(value)}" for name, value in quality.items()), f"status {status.name}"])]
    header = ["", "estimate", "std. error", "p-value", "95% low", "95% high"]
    return Page(f"{context.method.__name__}: {fit.equation()}", [header, *rows], notes)


def _of_batch(fit: "Fit", context: Context) -> Page:
    count = prod(fit.shape)
    shown = min(count, MOST_ROWS_SHOWN, max(MOST_LINES_SHOWN // context.form.unknowns, 1))
    title = f"{context.method.__name__}: {count:,} fits ({status_counts(np.asarray(fit.status))})"
    if not shown:
        return Page(title, [], [])
    # The first windows are all incomplete.
    rows = np.arange(shown) + (count - shown if context.window else 0)
    first, labels = fit[np.unravel_index(rows, fit.shape)], axes.keys(context, fit.shape, rows) or {"": rows}
    header, estimates = (_slope_lines if context.form.terms == 1 else _term_lines)(first, context)
    cells = [[*labels, *header, "r2", "n_obs", "status"]]
    for i, (line, *others) in enumerate(estimates):
        quality = [number(first.r2[i]), number(first.n_obs[i]), tables.STATUS_NAMES[first.status[i]]]
        cells.append([*(label_text(column[i]) for column in labels.values()), *line, *quality])
        cells += [[*[""] * len(labels), *other, *[""] * len(quality)] for other in others]
    return Page(title, cells, [f"... and {count - shown:,} more"] if count > shown else [])


def _slope_lines(fit: "Fit", context: Context) -> tuple[list[str], list[list[list[str]]]]:
    """A header, and one line for each dataset."""
    header = ["slope", "intercept", "slope_stderr", "intercept_stderr", "slope_pvalue"]
    datasets = zip(*(getattr(fit, name) for name in header), strict=True)
    return header, [[[*map(number, values), pvalue_text(p)]] for *values, p in datasets]


def _term_lines(fit: "Fit", context: Context) -> tuple[list[str], list[list[list[str]]]]:
    """A header, and for each dataset a line for each term."""
    terms = all_terms(context).items()
    datasets = zip(by_term(fit), by_term(fit, "_stderr"), by_term(fit, "_pvalue"), strict=True)
    lines = [
        [[name, number(b[j]), number(error[j]), pvalue_text(p[j])] for j, name in terms] for b, error, p in datasets
    ]
    return ["term", "estimate", "std. error", "p-value"], lines
