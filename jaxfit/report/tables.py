"""Results as a table or as an xarray dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.extras import require
from jaxfit.inputs.context import Context, Marks
from jaxfit.inputs.labels import LabelType
from jaxfit.report import axes
from jaxfit.report.terms import all_terms, by_term, term_units
from jaxfit.report.text import term_names
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

STATUS_NAMES = [status.name for status in Status]
OWN_MEASURES = ("threshold", "steps")
"""Shown for the methods that give them."""
ENDS = ("low", "high")


def values(fit: "Fit", context: Context, level: float | None = None) -> dict[str, np.ndarray]:
    """Everything that has one value per dataset, or one per dataset and term. Intervals need a level."""
    stem, place = ("slope", 1) if context.form.terms == 1 else ("coef", slice(1, None))
    names = [f"{name}{suffix}" for suffix in ("", "_stderr", "_pvalue") for name in (stem, "intercept")]
    found = {name: np.asarray(getattr(fit, name)) for name in names}
    if level is not None:
        bounds = np.asarray(fit.conf_int(level))
        for name, part in ((stem, bounds[..., place, :]), ("intercept", bounds[..., 0, :])):
            found |= {f"{name}_{end}": part[..., side] for side, end in enumerate(ENDS)}
    names = ["r2", "scale"] + ["chi2"] * (context.form.weighting == "sigma")
    names += [name for name in OWN_MEASURES if hasattr(fit, name)] + ["n_obs", "dof", "status"]
    return found | {name: np.asarray(getattr(fit, name)) for name in names}


def flat_columns(values: Mapping[str, np.ndarray], rank: int, terms: Sequence[str]) -> dict[str, np.ndarray]:
    """A column per value, and one per term for those that have an axis of terms."""
    columns = {}
    for name, array in values.items():
        if array.ndim == rank:
            columns[name] = array.reshape(-1)
        else:
            columns |= {f"{name}_{term}": array[..., j].reshape(-1) for j, term in enumerate(terms)}
    return columns


def to_frame(fit: "Fit", context: Context, level: float | None) -> Any:
    columns = flat_columns(values(fit, context, level), len(fit.shape), term_names(context))
    columns["status"] = np.array(STATUS_NAMES)[columns["status"]]
    if context.rows is None or len(fit.shape) > 1:
        return _table(axes.row_marks(context, fit.shape), columns, context.library)
    labels = axes.row_marks(context._replace(rows=None), fit.shape)  # a row for each of the table's, under its index
    labels = [one for one in labels if one.name not in context.rows.index.names]
    return _table(labels, columns, context.library).set_axis(context.rows.index)


def by_dataset_and_term(fit: "Fit", context: Context, level: float) -> Any:
    terms, bounds, count = all_terms(context), np.asarray(fit.conf_int(level)), prod(fit.shape)
    numbers = {"estimate": by_term(fit), "stderr": by_term(fit, "_stderr"), "pvalue": by_term(fit, "_pvalue")}
    numbers |= {end: bounds[..., side] for side, end in enumerate(ENDS)}
    columns = {"term": np.tile(list(terms.values()), count)}
    columns |= {name: array[..., list(terms)].reshape(-1) for name, array in numbers.items()}
    labels = axes.row_marks(context, fit.shape, np.repeat(np.arange(count), len(terms)), numbered=True)
    return _table(labels, columns, context.library)


def _table(labels: Sequence[Marks], columns: Mapping[str, np.ndarray], library: str | None) -> Any:
    import narwhals as nw

    backend = require(library if library in ("polars", "pyarrow") else "pandas", "xarray")
    # A label column must not hide a result of the same name.
    labels = [replace(one, name=f"{one.name}_label") if one.name in columns else one for one in labels]
    plain = {one.name: one.values.tolist() if one.values.dtype == object else one.values for one in labels}
    table = nw.from_dict(plain | {name: np.array(column) for name, column in columns.items()}, backend=backend)
    for one in labels:
        if one.type is not None and (one.type[0] != "Date" or library != "pandas"):
            table = table.with_columns(_as_fitted(one.name, one.type))
    return table.to_native()


def _as_fitted(title: str, kind: LabelType) -> Any:
    """A column of labels with its type back, so that the result joins with the table that was fitted."""
    import narwhals as nw

    labels, (name, settings) = nw.col(title), kind
    if zone := settings.get("time_zone"):
        labels = labels.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return labels.cast(getattr(nw, name)(**settings))


def to_xarray(fit: "Fit", context: Context, level: float | None) -> Any:
    xarray, dims = require("xarray", "xarray"), axes.dimension_names(context, len(fit.shape))
    found = values(fit, context, level)
    variables = {name: ((*dims, "term")[: v.ndim], np.array(v)) for name, v in found.items()}
    attrs: dict[str, Any] = {"method": context.method.__name__} | ({"per": context.per} if context.x_time else {})
    attrs |= {} if level is None else {"level": float(level)}
    result = xarray.Dataset(variables, axes.coordinates(context, len(fit.shape)), attrs)
    result["status"].attrs = {"flag_values": list(range(len(Status))), "flag_meanings": " ".join(STATUS_NAMES)}

    of_y, *of_terms = term_units(context)
    shared = of_terms[0] if len(set(of_terms)) == 1 else ""
    stems = {"intercept": of_y, "slope": shared, "coef": shared}
    units = {stem + suffix: one for stem, one in stems.items() for suffix in ("", "_stderr", "_low", "_high")}
    if context.form.weighting is None and not hasattr(fit, "normal"):  # otherwise it is not a distance in y
        units["scale"] = of_y
    for name in found:
        if units.get(name):
            result[name].attrs["units"] = units[name]
    if "term" not in result.dims:
        return result
    result = result.assign_coords(term=term_names(context))
    return result.assign_coords(term_units=("term", of_terms)) if any(of_terms) else result
