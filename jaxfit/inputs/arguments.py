"""Arguments of any library as plain values, with the names that came with them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jaxfit.inputs import tables, times
from jaxfit.inputs.containers import is_category
from jaxfit.inputs.dimensions import by_position, is_dataset, is_labelled
from jaxfit.inputs.values import KindError, Values, as_values


class Source(NamedTuple):
    """Where the names in arguments are looked up."""

    table: Any = None
    dims: tuple = ()
    indexes: Any = None
    sample: Any = None
    coords: Any = None


class Named(NamedTuple):
    values: Values
    names: tuple[str, ...]
    times: tuple[str, ...]
    """The kind of time in each column, or one for the whole array."""


def columns_in(name: str, given: Any, source: Source) -> tuple[list[Any], tuple[str, ...], bool]:
    """The arrays that an argument stands for, their names if known, and whether it is a set of columns."""
    if is_dataset(given):
        given, source = list(given.data_vars), source._replace(table=given)
    if source.table is not None and (several := are_names(given, source.table)) is not None:
        wanted = list(given) if several else [given]
        columns = [tables.column(source.table, one) for one in wanted]
        columns = [columns_in(name, one, source)[0][0] if is_labelled(one) else one for one in columns]
        return columns, tuple(map(str, wanted)), several
    if is_labelled(given):
        if not source.dims:
            if given.ndim > 1:
                raise ValueError(f"{name} has named dimensions {given.dims} but y has none; pass both as DataArrays")
            source = Source(None, given.dims, {}, *given.dims)
        data, features = by_position(name, given, source.dims, source.indexes, source.sample)
        own = () if given.name is None or data.ndim > len(source.dims) else (str(given.name),)
        return [data], tuple(features or own), False
    if tables.is_table(given):
        table = tables.as_table(given)
        wanted = tables.names_of(table)
        return [tables.column(table, one) for one in wanted], tuple(map(str, wanted)), True
    own_name = getattr(given, "name", None) if tables.library_of(given) else None
    return [given], () if own_name in (None, "") else (str(own_name),), False


def are_names(given: Any, table: Any) -> bool | None:
    """False for one name, True for a list of them, None for values."""
    if isinstance(given, str):
        return False
    if isinstance(given, int) and given in tables.names_of(table):
        raise KindError(f"{given} could be a number or a column's name; pass the column itself, as data[{given}]")
    if isinstance(given, list | tuple) and given and all(isinstance(item, str) for item in given):
        known = tables.names_of(table)
        if any(item in known for item in given):
            return True
        lengths = table.sizes.values() if is_dataset(table) else [len(tables.column(table, known[0]))]
        return None if len(given) in lengths else True
    return None


def read(name: str, given: Any, source: Source, per: str) -> Named:
    if type(given) is np.ndarray:
        whole = as_values(name, given, per)
        return Named(whole, (), (whole.time,))
    columns, names, several = columns_in(name, given, source)
    titles = [f"{name} ({title!r})" for title in names] if len(names) == len(columns) else [name] * len(columns)
    values = []
    for title, column in zip(titles, columns, strict=True):
        if is_category(column, is_feature=name == "x"):
            raise KindError(
                f"{title} holds categories. Pass it as groups, or as columns of 0 and 1; "
                "if its values are measurements, cast it to float"
            )
        values.append(as_values(title, column, per))
    return Named(_side_by_side(values, source) if several else values[0], names, tuple(one.time for one in values))


def _side_by_side(columns: list[Values], source: Source) -> Values:
    if not columns:
        raise ValueError("A table with no columns cannot be fitted")
    columns = [column if len(columns) == 1 else column.floats(np.dtype(np.float64)) for column in columns]

    def stacked(parts: list[np.ndarray]) -> np.ndarray:
        if len(source.dims) > 1:  # variables of a Dataset, of which some may have only the sample dimension
            along = tuple(slice(None) if dim == source.sample else None for dim in source.dims)
            parts = list(np.broadcast_arrays(*(part[along] if part.ndim == 1 else part for part in parts)))
        return parts[0][..., None] if len(parts) == 1 else _stacked(parts)

    low = None
    if any(column.low is not None for column in columns):
        low = stacked([np.zeros(column.array.shape) if column.low is None else column.low for column in columns])
    time = times.foremost([column.time for column in columns])
    return Values(stacked([column.array for column in columns]), columns[0].ticks, time, low)


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    """Along a last axis. Columns that lie evenly spaced in one array, as pandas keeps them, are not copied."""
    first = columns[0]
    if all(type(one) is np.ndarray and one.base is first.base is not None for one in columns) and first.size > 2**12:
        steps = set(np.diff([one.ctypes.data for one in columns]).tolist())
        if len(steps) == 1 and all((one.shape, one.strides) == (first.shape, first.strides) for one in columns):
            return as_strided(first, (*first.shape, len(columns)), (*first.strides, steps.pop()), writeable=False)
    return np.moveaxis(np.stack(columns), 0, -1)
