"""The axes of a fit's batch: their order, and selecting datasets along them."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.contract import Estimate
from jaxfit.inputs.context import COLUMNS, Context, Dimensions, Groups, RowIndex
from jaxfit.numerics.floats import namespace


def in_place_of_samples(estimate: Estimate, axis: int, by_window: bool) -> Estimate:
    """Move the last batch axis, of groups or windows, to where y had its points."""
    if axis == -1:
        return estimate
    rank = estimate.status.ndim
    moved = estimate if by_window else estimate._replace(per_point={})
    moved = moved.map(lambda values: namespace(values).moveaxis(values, rank - 1, axis % rank))
    return moved if by_window else moved._replace(per_point=estimate.per_point)


def select(estimate: Estimate, context: Context, index: Any) -> tuple[Estimate, Context]:
    batch = estimate.status.shape
    if not batch:
        raise IndexError("This is the fit of a single dataset, so it cannot be indexed")
    parts = index if isinstance(index, tuple) else (index,)
    on_host = not any(isinstance(part, jax.core.Tracer) for part in parts)
    if on_host:  # JAX would clamp an index that is out of range
        np.broadcast_to(False, batch)[index]
    has_ellipsis = any(part is Ellipsis for part in parts)
    by_rows = context.groups is not None and context.window is None
    selected = (estimate._replace(per_point={}) if by_rows else estimate).map(
        lambda values: values[(*parts, *[slice(None)] * (values.ndim - len(batch))) if has_ellipsis else index]
    )
    rank = selected.status.ndim
    plain = context._replace(axis=max(context.axis, -1 - rank), window=None, groups=None, dimensions=None, rows=None)
    if not on_host:
        return selected, plain._replace(marks=())
    plain = _with_marks(plain, batch, index)
    if context.replaces_axis:
        positions = _positions(batch, context.axis, index)
        if by_rows and "inliers" in estimate.per_point and len(batch) == 1:
            assert context.groups is not None and context.groups.codes is not None
            members = np.flatnonzero(np.isin(np.asarray(context.groups.codes), positions))
            selected.per_point["inliers"] = estimate.per_point["inliers"][members]
        plain = plain._replace(axis=-1)
        if (remains := _remains(positions)) is not None:
            axis, kept = remains
            groups = _groups(context.groups, kept) if by_rows and context.groups else None
            rows = context.rows and RowIndex(context.rows.index[kept])
            plain = plain._replace(axis=axis, window=context.window, groups=groups, rows=rows)
    if context.dimensions is not None:
        plain = plain._replace(dimensions=_dimensions(context, batch, parts, plain))
    return selected, plain


def _positions(batch: tuple[int, ...], axis: int, index: Any) -> np.ndarray:
    """Where each selected dataset was along one axis."""
    along = np.arange(batch[axis]).reshape(-1, *[1] * (-1 - axis))
    return np.asarray(np.broadcast_to(along, batch)[index])


def _remains(positions: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The axis that these positions now lie along, and the positions along it; None unless there is just one."""
    rank = positions.ndim
    moving = [axis - rank for axis in range(rank) if positions.strides[axis]]
    if len(moving) != 1:
        return None
    return moving[0], positions[tuple(slice(None) if axis - rank == moving[0] else 0 for axis in range(rank))]


def _with_marks(context: Context, batch: tuple[int, ...], index: Any) -> Context:
    marks, names = [], context.y_names
    for one in context.marks:
        positions = _positions(batch, one.axis, index)
        if (remains := _remains(positions)) is not None:
            marks.append(one.at(remains[1], remains[0]))
        if one.name == COLUMNS:
            names = tuple(map(str, one.values[remains[1] if remains else np.unique(positions)]))
    return context._replace(marks=tuple(marks), y_names=names)


def _groups(groups: Groups, kept: np.ndarray) -> Groups:
    columns = {name: labels[kept] for name, labels in groups.columns.items()}
    if groups.codes is None:
        return replace(groups, columns=columns)
    codes = np.asarray(groups.codes)
    renumbered = np.full(codes.max() + 2, -1)
    renumbered[kept] = np.arange(len(kept))
    codes = renumbered[codes]
    return replace(groups, columns=columns, codes=codes[codes >= 0])


def _dimensions(context: Context, batch: tuple[int, ...], parts: tuple, selected: Context) -> Dimensions | None:
    """Names survive integers and slices, and a list along one axis."""
    import xarray

    old = context.dimensions
    assert old is not None
    others = [part for part in parts if not (isinstance(part, slice) or part is Ellipsis)]
    if not (all(isinstance(part, int | np.integer) for part in others) or [np.ndim(p) for p in others] == [1]):
        return None
    dims = [dim for dim in old.names if dim != old.sample or context.replaces_axis]
    parts = tuple(np.asarray(part) if np.ndim(part) else part for part in parts)
    kept = xarray.DataArray(np.broadcast_to(False, batch), old.coords, dims)[parts]
    names = list(kept.dims)
    if (old.sample in names) != selected.replaces_axis:
        return None
    if not selected.replaces_axis:
        names.insert(selected.axis + kept.ndim + 1, old.sample)
    return Dimensions(tuple(names), old.sample, kept.coords)
