"""The summary of a fit, as text and as HTML."""

import html
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxfit.inputs.context import Context
from jaxfit.numerics.floats import Array
from jaxfit.report import tables
from jaxfit.report.text import number, status_counts, term_names
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

MOST_ROWS_SHOWN = 10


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
        [number(p, 3) for p in (fit.intercept_pvalue, *fit.coef_pvalue)],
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
    shown = min(count, MOST_ROWS_SHOWN)
    # The first windows are all incomplete.
    rows = np.arange(shown) + (count - shown if context.window else 0)
    first = tables.values(fit[np.unravel_index(rows, fit.shape)], context) if shown else {"status": np.zeros(0, int)}
    wanted = ("slope", "coef", "intercept", "slope_stderr", "slope_pvalue", "r2", "n_obs")
    columns = tables.flat_columns({name: first[name] for name in wanted if name in first}, 1, term_names(context))
    pairs = [*(tables.keys(context, fit.shape, rows) or {"": rows}).items(), *columns.items()]
    pairs.append(("status", np.array(tables.STATUS_NAMES)[first["status"]]))
    cells = [[name for name, _ in pairs], *([number(column[i]) for _, column in pairs] for i in range(shown))]
    title = f"{context.method.__name__}: {count:,} fits ({status_counts(np.asarray(fit.status))})"
    return Page(title, cells, [f"... and {count - shown:,} more"] if count > shown else [])
