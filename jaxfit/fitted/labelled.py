"""Values at new points, under the labels that those points came with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.inputs import tables
from jaxfit.inputs.containers import is_dataset, is_labelled
from jaxfit.inputs.context import COLUMNS, Context
from jaxfit.report import axes


class Placed(NamedTuple):
    """How the values lie against the batch of the fit."""

    context: Context
    rank: int
    """The batch's."""
    axis: int | None
    """That of the points, from the end; None for one point. If the values have no more axes, it replaces one."""


def labelled(values: Any, placed: Placed, given: Sequence[Any]) -> Any:
    """A DataArray or a pandas object, if one of the arguments that were `given` is such; the first decides.

    They start with y. A table of y gives the values its own labels, unless its columns were matched by name.
    """
    sources = [one for one in given if is_labelled(one) or is_dataset(one) or tables.library_of(one) == "pandas"]
    if not sources or isinstance(values, jax.core.Tracer):
        return values
    if not tables.library_of(sources[0]):
        return _in_xarray(np.asarray(values), placed, [one for one in sources if not tables.library_of(one)])
    if placed.axis is None:
        return values
    first = sources[0]
    if values.ndim == 2 and first is given[0] and first.shape == values.shape and placed.context.columns is None:
        return _frame(values, first.index, first.columns)
    index = tables.index_of(first) if hasattr(first, "iloc") else first
    if not hasattr(index, "nlevels") or len(index) != values.shape[placed.axis]:
        return values
    return _in_pandas(values, placed, index)


def _batch_axes(placed: Placed, ndim: int) -> dict[int, int]:
    """The axis of the batch that each other axis of the values is."""
    others = [axis for axis in range(ndim) if axis - ndim != placed.axis]
    return dict(zip(others, range(placed.rank) if ndim > placed.rank else others, strict=False))


def _frame(values: Any, index: Any, columns: Any) -> Any:
    import pandas

    return pandas.DataFrame(np.asarray(values), index, columns, copy=False)


def _in_pandas(values: Any, placed: Placed, index: Any) -> Any:
    import pandas

    context = placed.context
    if values.ndim == 1:
        name = context.y_names[0] if len(context.y_names) == 1 else None
        return pandas.Series(np.asarray(values), index, name=name, copy=False)
    if values.ndim > 2:  # more than pandas can hold
        if context.dimensions is None:
            return values
        import xarray

        points = xarray.Dataset(coords={context.dimensions.sample: index.rename(context.dimensions.sample)})
        return _in_xarray(np.asarray(values), placed, [points])
    (axis,) = _batch_axes(placed, 2).values()
    found = axes.marks_along(context, placed.rank, axis)
    are_columns = [one.name for one in found] == [COLUMNS]
    names = None
    if are_columns:
        names = pandas.Index(found[0].values.tolist())
    elif found:
        names = pandas.DataFrame({one.name: one.values for one in found}).set_index([one.name for one in found]).index
    if placed.axis == -2:
        return _frame(values, index, names)
    return _frame(values.T, index, names) if are_columns else _frame(values, names, index)


def _in_xarray(values: np.ndarray, placed: Placed, sources: list[Any]) -> Any:
    import xarray

    context, known = placed.context, placed.context.dimensions
    batch, others = axes.dimension_names(context, placed.rank), _batch_axes(placed, values.ndim)
    sample = None
    if placed.axis is not None:
        fitting = [dim for one in sources for dim, size in one.sizes.items() if size == values.shape[placed.axis]]
        sample = known.sample if known is not None else next(iter(fitting), "point")
    dims = [batch[others[axis]] if axis in others else sample for axis in range(values.ndim)]
    if len(set(dims)) < len(dims):
        return values
    sizes = dict(zip(dims, values.shape, strict=True))

    coords: dict[Any, Any] = {}
    for found in (xarray.Dataset(coords=axes.coordinates(context, placed.rank)), *reversed(sources)):
        unfit = [name for name, one in found.coords.items() if any(sizes.get(d) != n for d, n in one.sizes.items())]
        unfit += [name for name, one in found.coords.items() if name in sizes and not one.ndim]
        coords |= dict(found.coords.to_dataset().drop_vars(unfit).coords)
    name = context.y_names[0] if len(context.y_names) == 1 else None
    attrs = {"units": context.y_units} if context.y_units and values.dtype.kind == "f" else {}
    return xarray.DataArray(values, xarray.Dataset(coords=coords).coords, dims, name, attrs)
