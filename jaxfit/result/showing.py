"""Turning a fit into the plain values that `report` shows."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfit.report import tables, text
from jaxfit.report.text import Report, number
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.result import Fit

MOST_ROWS_SHOWN = 10


def on_host(fit: "Fit") -> "Fit":
    estimate, kept = jax.tree.map(np.asarray, (fit._estimate, fit._kept))
    return type(fit)(estimate, fit._context._replace(gives_jax=False), kept)


def terms(fit: "Fit") -> list[str]:
    context = fit._context
    return text.term_names(context.x_names, context.form.features, context.form.degree)


def y_name(fit: "Fit") -> str:
    names = fit._context.y_names
    return names[0] if len(names) == 1 else "y"


def equation(fit: "Fit", digits: int) -> Any:
    if not isinstance(digits, int | np.integer) or digits < 1:
        raise ValueError(f"digits must be a whole number, one or more; got {digits!r}")
    fit, names = on_host(fit), terms(fit)
    coef, intercept = fit.coef, fit.intercept

    def one(index: tuple[int, ...]) -> str:
        if "point" in fit._estimate.extras and len(names) == 1 and np.isinf(coef[index][0]):
            return f"{names[0]} = {number(fit.point[index][0], digits)}"
        constant = intercept[index] if fit._context.form.intercept else None
        order = slice(None, None, -1 if fit._context.form.degree > 1 else 1)  # the highest power first
        return text.equation(y_name(fit), names[order], coef[index][order], constant, digits)

    return np.array([one(index) for index in np.ndindex(fit.shape)]).reshape(fit.shape) if fit.shape else one(())


def _is_concrete(fit: "Fit") -> bool:
    status = fit._estimate.status
    readable = isinstance(status, jax.Array) and not isinstance(status, jax.core.Tracer) and status.is_fully_addressable
    return readable or isinstance(status, np.ndarray | np.generic)


def headline(fit: "Fit") -> str:
    method = fit._context.method.__name__
    if not _is_concrete(fit):
        return f"Fit({method}, {fit._estimate['status']!r})"
    if fit.shape:
        return f"Fit({method}, shape {fit.shape}: {text.status_counts(np.asarray(fit.status))})"
    line = equation(fit, 4) if len(terms(fit)) <= MOST_ROWS_SHOWN else f"{len(terms(fit))} coefficients"
    return f"Fit({method}, {line}, {int(fit.n_obs)} points, {Status(int(fit.status)).name})"


def values(fit: "Fit") -> dict[str, np.ndarray]:
    """Everything that has one value per dataset, or one per dataset and term."""
    fit, form = on_host(fit), fit._context.form
    stem = "slope" if form.terms == 1 else "coef"
    names = [
        stem,
        "intercept",
        f"{stem}_stderr",
        "intercept_stderr",
        f"{stem}_pvalue",
        "intercept_pvalue",
        "r2",
        "scale",
    ]
    names += ["chi2"] * (form.weighting == "sigma") + [
        name for name in ("threshold", "steps") if name in fit._estimate.extras
    ]
    return {name: np.asarray(getattr(fit, name)) for name in (*names, "n_obs", "dof", "status")}


def dimension_names(fit: "Fit") -> list:
    context, rank = fit._context, len(fit.shape)
    if (known := context.dimensions) is None:
        dims = [f"dim_{axis}" for axis in range(rank)]
    else:
        dims = [dim for dim in known.names if dim != known.sample or context.replaces_axis]
    if context.groups is not None and context.window is None:
        dims[context.axis] = next(iter(context.groups.columns)) if len(context.groups.columns) == 1 else "group"
    return dims


def keys(fit: "Fit", rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Columns that say which dataset each row is."""
    context = fit._context
    columns: dict[str, Any] = {}
    positions = np.unravel_index(np.arange(fit.ok.size) if rows is None else rows, fit.shape) if fit.shape else ()
    for axis, (dim, along) in enumerate(zip(dimension_names(fit), positions, strict=True)):
        if context.groups is not None and axis == context.axis % len(fit.shape):
            if context.window is None:
                columns |= {name: labels[along] for name, labels in context.groups.columns.items()}
            elif context.groups.codes is not None:
                codes = context.groups.codes[along]
                for name, labels in context.groups.columns.items():
                    columns[name] = np.where(codes < 0, None, labels[codes].astype(object))  # type: ignore[call-overload]
        elif context.dimensions is not None and dim in context.dimensions.coords:
            columns[str(dim)] = context.dimensions.coords[dim].values[along]
        elif axis == 0 and len(context.y_names) == fit.shape[0] > 1:
            columns["y"] = np.array(context.y_names, object)[along]
        elif len(fit.shape) > 1:
            columns[str(dim)] = along
    return columns


def to_frame(fit: "Fit") -> Any:
    columns = tables.flat_columns(values(fit), len(fit.shape), terms(fit))
    library, groups, rows = fit._context.library, fit._context.groups, fit._context.rows
    frame = tables.frame(keys(fit), columns, library, (groups and groups.types) or {})
    return frame if rows is None else frame.set_axis(rows.index)


def to_xarray(fit: "Fit") -> Any:
    context, dims = fit._context, dimension_names(fit)
    coords = {} if context.dimensions is None else dict(context.dimensions.coords)
    if context.groups is not None and context.window is None:
        coords |= {name: (dims[context.axis], labels) for name, labels in context.groups.columns.items()}
    result = tables.dataset(values(fit), dims, coords, terms(fit))
    result.attrs = {"method": context.method.__name__} | ({"per": context.per} if context.x_time else {})
    return result


def _single_report(fit: "Fit") -> Report:
    context, bounds = fit._context, fit.conf_int()
    columns = [
        ["intercept", *terms(fit)],
        [fit.intercept, *fit.coef],
        [fit.intercept_stderr, *fit.coef_stderr],
        [number(p, 3) for p in (fit.intercept_pvalue, *fit.coef_pvalue)],
        bounds[:, 0],
        bounds[:, 1],
    ]
    rows = [list(map(number, row)) for row in zip(*columns, strict=True)][not context.form.intercept :]
    quality = {"points": fit.n_obs, "dof": fit.dof, "scale": fit.scale, "R²": fit.r2}
    quality |= {"chi²": fit.chi2} if context.form.weighting == "sigma" else {}
    quality |= {"inliers": fit._estimate.extras["n_fitted"]} if "n_fitted" in fit._estimate.extras else {}
    quality |= {name: fit._estimate.extras[name][()] for name in ("threshold", "steps") if name in fit._estimate.extras}
    notes = [", ".join([*(f"{name} {number(value)}" for name, value in quality.items()), f"status {fit.status.name}"])]
    header = ["", "estimate", "std. error", "p-value", "95% low", "95% high"]
    return Report(f"{context.method.__name__}: {fit.equation()}", [header, *rows], notes)


def _batch_report(fit: "Fit") -> Report:
    count = int(np.prod(fit.shape))
    shown = min(count, MOST_ROWS_SHOWN)
    # The first windows are all incomplete.
    rows = np.arange(shown) + (count - shown if fit._context.window else 0)
    first = values(fit[np.unravel_index(rows, fit.shape)]) if shown else {"status": np.zeros(0, int)}
    wanted = ("slope", "coef", "intercept", "slope_stderr", "slope_pvalue", "r2", "n_obs")
    columns = tables.flat_columns({name: first[name] for name in wanted if name in first}, 1, terms(fit))
    pairs = [*(keys(fit, rows) or {"": rows}).items(), *columns.items()]
    pairs.append(("status", np.array(tables.STATUS_NAMES)[first["status"]]))
    cells = [[name for name, _ in pairs], *([number(column[i]) for _, column in pairs] for i in range(shown))]
    title = f"{fit._context.method.__name__}: {count:,} fits ({text.status_counts(np.asarray(fit.status))})"
    return Report(title, cells, [f"... and {count - shown:,} more"] if count > shown else [])


def _report(fit: "Fit") -> Report:
    fit, context = on_host(fit), fit._context
    report = _batch_report(fit) if fit.shape else _single_report(fit)
    if context.x_time:
        report.notes.append(f"Slopes are per {context.per}; dates count from 1970-01-01.")
    return report


def summary(fit: "Fit") -> str:
    return _report(fit).text()


def html(fit: "Fit") -> str:
    return (_report(fit) if _is_concrete(fit) else Report(headline(fit), [], [])).html()
