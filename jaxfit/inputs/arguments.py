"""An argument's columns as one array of plain values, with the names that came with them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jaxfit.inputs import times
from jaxfit.inputs.columns import Columns, find
from jaxfit.inputs.containers import is_category
from jaxfit.inputs.dimensions import Alignment, align
from jaxfit.inputs.values import KindError, Values, as_values
from jaxfit.numerics.floats import Array

FEWEST_WORTH_A_VIEW = 2**12
"""Shorter columns are copied faster than their spacing is checked."""


class Lookup(NamedTuple):
    """Where the names in arguments are found, and to what their dimensions are matched."""

    table: Any = None
    alignment: Alignment | None = None

    def columns(self, name: str, given: Any) -> Columns:
        return align(name, find(given, self.table), self.alignment)

    def read(self, name: str, given: Any, per: str = "day") -> "Named":
        if type(given) is np.ndarray:
            return _whole(name, given, per)
        return convert(name, self.columns(name, given), self.alignment, per)


class Named(NamedTuple):
    values: Values
    names: tuple[str, ...]
    times: tuple[str, ...]
    """The kind of time in each column, or one for the whole array."""
    clock: Values | None = None
    """The foremost column of times, as ticks."""


def convert(name: str, aligned: Columns, alignment: Alignment | None, per: str) -> Named:
    columns, names, several = aligned
    if not (several or names) and type(columns[0]) is np.ndarray:
        return _whole(name, columns[0], per)
    titles = [f"{name} ({title!r})" for title in names] if len(names) == len(columns) else [name] * len(columns)
    values = []
    for title, column in zip(titles, columns, strict=True):
        if is_category(column, is_feature=name == "x"):
            raise KindError(
                f"{title} holds categories. Pass it as groups, or as columns of 0 and 1; "
                "if its values are measurements, cast it to float"
            )
        values.append(as_values(title, column, per))
    whole, kinds = _side_by_side(values, alignment) if several else values[0], tuple(one.time for one in values)
    return Named(whole, names, kinds, values[kinds.index(whole.time)] if whole.time else None)


def _whole(name: str, array: np.ndarray, per: str) -> Named:
    values = as_values(name, array, per)
    return Named(values, (), (values.time,), values if values.time else None)


def _side_by_side(columns: list[Values], alignment: Alignment | None) -> Values:
    if not columns:
        raise ValueError("A table with no columns cannot be fitted")
    columns = [column if len(columns) == 1 else column.floats(np.dtype(np.float64)) for column in columns]

    def stacked(parts: list[Array]) -> Array:
        if alignment and len(alignment.dims) > 1:  # some variables of a Dataset may have only the sample dimension
            along = tuple(slice(None) if dim == alignment.sample else None for dim in alignment.dims)
            parts = list(np.broadcast_arrays(*(part[along] if part.ndim == 1 else part for part in parts)))
        return parts[0][..., None] if len(parts) == 1 else _stacked(parts)

    low = None
    if any(column.low is not None for column in columns):
        low = stacked([np.zeros(column.array.shape) if column.low is None else column.low for column in columns])
    time = times.foremost([column.time for column in columns])
    return Values(stacked([column.array for column in columns]), columns[0].ticks, time, low)


def _stacked(columns: list) -> np.ndarray:
    """Along a last axis. Columns that lie evenly spaced in one array, as pandas keeps them, are not copied."""
    first = columns[0]
    share_memory = all(type(one) is np.ndarray and one.base is first.base is not None for one in columns)
    if share_memory and first.size > FEWEST_WORTH_A_VIEW:
        steps = set(np.diff([one.ctypes.data for one in columns]).tolist())
        if len(steps) == 1 and all((one.shape, one.strides) == (first.shape, first.strides) for one in columns):
            return as_strided(first, (*first.shape, len(columns)), (*first.strides, steps.pop()), writeable=False)
    return np.moveaxis(np.stack(columns), 0, -1)
