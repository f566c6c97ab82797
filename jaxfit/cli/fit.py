"""`jaxfit fit`."""

import sys
import warnings
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

import jaxfit as jf
from jaxfit.cli import methods, reading, results, saving
from jaxfit.cli.messages import counted, printable, tell
from jaxfit.cli.reading import Table
from jaxfit.extras import require

if TYPE_CHECKING:
    from jaxfit import Fit

ALTERNATIVES = {"ridge": "--ridge", "orthogonal": "--method orthogonal"}


def run(options: Namespace) -> None:
    if options.out is not None:
        saving.check("--out", options.out, results.TABLES, options.file)
    if options.plot is not None:
        saving.check("--plot", options.plot, saving.PICTURES, options.file)
        require("matplotlib", "plot")
    table = reading.read(options)
    if options.formula is None:
        methods.check_features(options, len(table.x))
    try:
        fit = _fit(table, options)
    except jf.FitError as error:
        place = "" if error.point is None else f"in row {table.rows[error.point]}"
        raise ValueError(error.worded(place, ALTERNATIVES)) from None

    by_window = options.window is not None
    if options.plot is not None:
        _plot(fit, table, options)
    if options.out is not None:
        results.save(fit, table, by_window, options.level, options.out)
    skipped = f"Skipped {counted(gaps, 'row')} with gaps, of {table.data.height:,}." if (gaps := _gaps(table)) else ""
    if options.json:
        sys.stdout.write(results.as_json(fit, table, by_window, options.level))
        if skipped:
            tell(f"note: {skipped}")
    else:
        print(printable(fit.summary()) + (f"\n{skipped}" if skipped else ""))
    if not np.isin(fit.status, (jf.Status.OK, jf.Status.NOT_CONVERGED)).any():
        raise ValueError("None of the fits succeeded; the status of each says why")


def _fit(table: Table, options: Namespace) -> "Fit":
    per_point = {name: v.name if isinstance(v, pl.Series) else v for name, v in table.per_point.items()}
    weights, sigma = per_point.pop("weights", None), per_point.pop("sigma", None)
    return jf.fit(
        *_model(table, options),
        methods.build(options, per_point),
        data=table.data,
        degree=options.degree,
        intercept=False if options.no_intercept else None,
        weights=weights,
        sigma=sigma,
        groups=table.labels,
        window=options.window,
        min_points=options.min_points,
        per=options.per or "day",
        key=options.key,
    )


def _model(table: Table, options: Namespace) -> tuple[Any, Any]:
    """x and y. With a y, `fit` takes x for a name, whatever it looks like."""
    if options.formula is not None:
        return options.formula, None
    return table.x if len(table.x) > 1 else table.x[0], table.y


def _gaps(table: Table) -> int:
    used = [*table.data, *(() if table.labels is None else table.labels)]
    absent = [column.is_null() for column in used if column.has_nulls()]
    return int(pl.select(pl.any_horizontal(False, *absent).sum()).item())


def _plot(fit: "Fit", table: Table, options: Namespace) -> None:
    require("matplotlib", "plot").use("agg")
    pyplot = require("matplotlib.pyplot", "plot")
    bars = {name: table.per_point.get(name) for name in ("sigma", "sigma_x")} if options.window is None else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each letter that the font lacks
        points = _model(table, options) if options.formula is None else ()
        axes = fit.plot(*points, groups=table.labels, data=table.data, level=options.level, **bars)
        figure = np.ravel(axes)[0].figure
        try:
            saving.picture(figure, options.plot)
        finally:
            pyplot.close(figure)
