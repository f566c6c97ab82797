"""The axes of a fit's batch: their order, and selecting datasets along them."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.contract import Estimate
from jaxfit.inputs.context import Context, Dimensions, Groups, RowIndex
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
    if any(isinstance(part, str) for part in parts):
        raise IndexError("A fit is indexed by position; find a group's position in its labels")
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
        return selected, plain
    if context.dimensions is not None:
        plain = plain._replace(dimensions=_dimensions(context, batch, parts, rank))
    if not context.replaces_axis:
        return selected, plain

    along = np.arange(batch[context.axis]).reshape(-1, *[1] * (-1 - context.axis))
    positions = np.asarray(np.broadcast_to(along, batch)[index])
    if by_rows and "inliers" in estimate.per_point and len(batch) == 1:
        assert context.groups is not None and context.groups.codes is not None
        members = np.flatnonzero(np.isin(np.asarray(context.groups.codes), positions))
        selected.per_point["inliers"] = estimate.per_point["inliers"][members]
    moving = [axis - rank for axis in range(rank) if positions.strides[axis]]
    if len(moving) != 1:
        return selected, plain._replace(axis=-1)
    kept = positions[tuple(slice(None) if axis - rank == moving[0] else 0 for axis in range(rank))]
    groups = _groups(context.groups, kept) if by_rows and context.groups else None
    rows = context.rows and RowIndex(context.rows.index[kept])
    return selected, plain._replace(axis=moving[0], window=context.window, groups=groups, rows=rows)


def _groups(groups: Groups, kept: np.ndarray) -> Groups:
    columns = {name: labels[kept] for name, labels in groups.columns.items()}
    if groups.codes is None:
        return replace(groups, columns=columns)
    codes = np.asarray(groups.codes)
    renumbered = np.full(codes.max() + 2, -1)
    renumbered[kept] = np.arange(len(kept))
    codes = renumbered[codes]
    return replace(groups, columns=columns, codes=codes[codes >= 0])


def _dimensions(context: Context, batch: tuple[int, ...], parts: tuple, rank: int) -> Dimensions | None:
    """Names survive integers and slices."""
    import xarray

    old = context.dimensions
    assert old is not None
    if context.replaces_axis or not all(isinstance(p, int | np.integer | slice) or p is Ellipsis for p in parts):
        return None
    dims = [dim for dim in old.names if dim != old.sample]
    kept = xarray.DataArray(np.broadcast_to(False, batch), old.coords, dims)[parts]
    names = list(kept.dims)
    names.insert(max(context.axis, -1 - rank) + rank + 1, old.sample)
    return Dimensions(tuple(names), old.sample, kept.coords)
