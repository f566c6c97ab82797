"""Results as a table or as an xarray dataset."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.extras import require
from jaxfit.inputs.context import Context
from jaxfit.inputs.labels import LabelType
from jaxfit.report.text import term_names
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

STATUS_NAMES = [status.name for status in Status]
OWN_MEASURES = ("threshold", "steps")
"""Shown for the methods that give them."""


def values(fit: "Fit", context: Context) -> dict[str, np.ndarray]:
    """Everything that has one value per dataset, or one per dataset and term."""
    stem = "slope" if context.form.terms == 1 else "coef"
    names = [f"{name}{suffix}" for suffix in ("", "_stderr", "_pvalue") for name in (stem, "intercept")]
    names += ["r2", "scale"] + ["chi2"] * (context.form.weighting == "sigma")
    names += [name for name in OWN_MEASURES if hasattr(fit, name)] + ["n_obs", "dof", "status"]
    return {name: np.asarray(getattr(fit, name)) for name in names}


def dimension_names(context: Context, rank: int) -> list:
    if (known := context.dimensions) is None:
        dims = [f"dim_{axis}" for axis in range(rank)]
    else:
        dims = [dim for dim in known.names if dim != known.sample or context.replaces_axis]
    if context.groups is not None and context.window is None:
        dims[context.axis] = next(iter(context.groups.columns)) if len(context.groups.columns) == 1 else "group"
    return dims


def keys(context: Context, shape: tuple[int, ...], rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Columns that say which dataset each row is."""
    columns: dict[str, Any] = {}
    positions = np.unravel_index(np.arange(prod(shape)) if rows is None else rows, shape) if shape else ()
    for axis, (dim, along) in enumerate(zip(dimension_names(context, len(shape)), positions, strict=True)):
        if context.groups is not None and axis == context.axis % len(shape):
            if context.window is None:
                columns |= {name: labels[along] for name, labels in context.groups.columns.items()}
            elif context.groups.codes is not None:
                codes = np.asarray(context.groups.codes)[along]
                for name, labels in context.groups.columns.items():
                    columns[name] = np.where(codes < 0, np.array(None), labels[codes].astype(object))
        elif context.dimensions is not None and dim in context.dimensions.coords:
            columns[str(dim)] = context.dimensions.coords[dim].values[along]
        elif axis == 0 and len(context.y_names) == shape[0] > 1:
            columns["y"] = np.array(context.y_names, object)[along]
        elif len(shape) > 1:
            columns[str(dim)] = along
    return columns


def flat_columns(values: Mapping[str, np.ndarray], rank: int, terms: Sequence[str]) -> dict[str, np.ndarray]:
    """A column per value, and one per term for those that have an axis of terms."""
    columns = {}
    for name, array in values.items():
        if array.ndim == rank:
            columns[name] = array.reshape(-1)
        else:
            columns |= {f"{name}_{term}": array[..., j].reshape(-1) for j, term in enumerate(terms)}
    return columns


def to_frame(fit: "Fit", context: Context) -> Any:
    import narwhals as nw

    backend = require(context.library if context.library in ("polars", "pyarrow") else "pandas", "xarray")
    columns = flat_columns(values(fit, context), len(fit.shape), term_names(context))
    columns["status"] = np.array(STATUS_NAMES)[columns["status"]]
    labels = keys(context, fit.shape)
    # A label column must not hide a result of the same name.
    titles = {name: f"{name}_label" if name in columns else name for name in labels}
    plain = {titles[name]: column.tolist() if column.dtype == object else column for name, column in labels.items()}
    table = nw.from_dict(plain | {name: np.array(column) for name, column in columns.items()}, backend=backend)
    for name, kind in context.groups.types.items() if context.groups else ():
        if kind is not None and name in titles and (kind[0] != "Date" or context.library != "pandas"):
            table = table.with_columns(_as_fitted(titles[name], kind))
    return table.to_native() if context.rows is None else table.to_native().set_axis(context.rows.index)


def _as_fitted(title: str, kind: LabelType) -> Any:
    """A column of labels with its type back, so that the result joins with the table that was fitted."""
    import narwhals as nw

    labels, (name, settings) = nw.col(title), kind
    if zone := settings.get("time_zone"):
        labels = labels.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return labels.cast(getattr(nw, name)(**settings))


def to_xarray(fit: "Fit", context: Context) -> Any:
    xarray, dims = require("xarray", "xarray"), dimension_names(context, len(fit.shape))
    coords = {} if context.dimensions is None else dict(context.dimensions.coords)
    if context.groups is not None and context.window is None:
        coords |= {name: (dims[context.axis], labels) for name, labels in context.groups.columns.items()}
    variables = {name: ((*dims, "term")[: v.ndim], np.array(v)) for name, v in values(fit, context).items()}
    attrs = {"method": context.method.__name__} | ({"per": context.per} if context.x_time else {})
    result = xarray.Dataset(variables, coords, attrs)
    result["status"].attrs = {"flag_values": list(range(len(Status))), "flag_meanings": " ".join(STATUS_NAMES)}
    return result.assign_coords(term=term_names(context)) if "term" in result.dims else result
