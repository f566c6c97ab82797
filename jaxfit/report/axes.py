"""The axes of a batch: their names, and the labels that say which dataset is which."""

from math import prod
from typing import Any

import numpy as np

from jaxfit.inputs import calendar, marks
from jaxfit.inputs.context import Context, Marks


def _group_title(context: Context, name: str) -> str:
    """xarray calls the groups of "time.month" by the part alone."""
    part = name.rpartition(".")[2]
    return part if context.dimensions is not None and part in calendar.PARTS else name


def _own_marks(context: Context, axis: int) -> list[Marks]:
    """Those that are neither groups nor xarray's. The axis counts from the end."""
    found = [one for one in context.marks if one.axis == axis]
    if context.rows is not None and axis == context.axis:
        found += marks.of_index(context.rows.index, axis, context.library)
    return found


def dimension_names(context: Context, rank: int) -> list:
    if (known := context.dimensions) is None:
        own = [_own_marks(context, axis - rank) for axis in range(rank)]
        # Dates name an axis, or else the innermost level of an index.
        dated = [[one for one in found if one.values.dtype.kind == "M"] or found for found in own]
        dims = [found[-1].name if found else f"dim_{axis}" for axis, found in enumerate(dated)]
    else:
        dims = [dim for dim in known.names if dim != known.sample or context.replaces_axis]
    if context.groups is not None and context.window is None:
        first, *others = context.groups.columns
        dims[context.axis] = "group" if others else _group_title(context, first)
    return dims


def group_marks(context: Context) -> list[Marks]:
    """The label of each group; for windows, that of each row."""
    groups, found = context.groups, []
    if groups is None or (context.window is not None and groups.codes is None):
        return []
    for name, labels in groups.columns.items():
        if context.window is not None:
            codes = np.asarray(groups.codes)
            labels = labels[codes] if (codes >= 0).all() else np.append(labels.astype(object), np.array(None))[codes]
        found.append(Marks(context.axis, _group_title(context, name), labels, groups.types.get(name)))
    return found


def marks_along(context: Context, rank: int, axis: int) -> list[Marks]:
    """All that labels one axis of the batch, groups first."""
    axis = axis % rank - rank
    found = (group_marks(context) if axis == context.axis else []) + _own_marks(context, axis)
    is_of_groups = context.groups is not None and context.window is None and axis == context.axis
    if context.dimensions is not None and not is_of_groups:
        dim, coords = dimension_names(context, rank)[axis], context.dimensions.coords
        found += [Marks(axis, str(dim), coords[dim].values)] if dim in coords else []
    return list({one.name: one for one in found}.values())


def row_marks(context: Context, shape: tuple[int, ...], rows: Any = None, numbered: bool = False) -> list[Marks]:
    """Columns that say which dataset each row of a table is. `numbered` adds positions wherever labels do not say."""
    if not shape:
        return []
    columns, rank = [], len(shape)
    positions = np.unravel_index(np.arange(prod(shape)) if rows is None else rows, shape)
    for axis, (dim, along) in enumerate(zip(dimension_names(context, rank), positions, strict=True)):
        found = marks_along(context, rank, axis)
        columns += [one.at(along) for one in found]
        only_groups = context.window is not None and context.groups and len(found) == len(context.groups.columns)
        if (not found and (numbered or rank > 1)) or (numbered and only_groups and axis - rank == context.axis):
            columns.append(Marks(-1, str(dim), along))
    return columns


def keys(context: Context, shape: tuple[int, ...], rows: Any = None) -> dict[str, np.ndarray]:
    return {one.name: one.values for one in row_marks(context, shape, rows)}


def coordinates(context: Context, rank: int) -> dict[Any, Any]:
    """For xarray, along `dimension_names`."""
    coords, dims = {} if context.dimensions is None else dict(context.dimensions.coords), dimension_names(context, rank)
    for axis in range(rank):
        found = marks_along(context, rank, axis)
        coords |= {one.name: (dims[axis], one.values) for one in found if one.name not in coords}
    return coords
