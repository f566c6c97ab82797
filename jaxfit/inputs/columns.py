"""The columns that an argument holds or names, still in the user's containers."""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.inputs import calendar, tables
from jaxfit.inputs.containers import is_dataset, is_labelled
from jaxfit.inputs.values import KindError


class Columns(NamedTuple):
    arrays: list[Any]
    names: tuple[str, ...] = ()
    several: bool = False
    """They are a set of columns, even if of only one, rather than one whole array."""


def find(given: Any, table: Any) -> Columns:
    """Names are looked up in `table`, if there is one."""
    if type(given) is np.ndarray:
        return Columns([given])
    if is_dataset(given):
        return _named(given, list(given.data_vars), True)
    if table is not None and (several := are_names(given, table)) is not None:
        return _named(table, given if several else [given], several)
    if tables.library_of(given) is None:
        return Columns([given])
    if tables.is_table(given):
        table = tables.as_table(given)
        return _named(table, tables.names_of(table), True)
    own_name = getattr(given, "name", None)
    return Columns([given], () if own_name in (None, "") else (str(own_name),))


def _named(table: Any, names: list, several: bool) -> Columns:
    return Columns([_column(table, name) for name in names], tuple(map(str, names)), several)


def _is_stored(table: Any, name: Any) -> bool:
    return name in table or name in tables.levels_of(table)


def _date_part(table: Any, name: Any) -> tuple[str, str] | None:
    """The column and the part that a name such as "time.month" asks for, unless a column has that very name."""
    dates, _, part = str(name).rpartition(".")
    return (dates, part) if dates and not _is_stored(table, name) and _is_stored(table, dates) else None


def has_column(table: Any, name: Any) -> bool:
    return _is_stored(table, name) or _date_part(table, name) is not None


def _column(table: Any, name: Any) -> Any:
    if (asked := _date_part(table, name)) is None:
        return tables.column(table, name)
    dates, part = asked
    if part not in calendar.PARTS:
        raise tables.ColumnError(f"There is no column {name!r}. The parts of a date are {list(calendar.PARTS)}")
    return calendar.part_of(dates, tables.column(table, dates), part)


def own_labels(given: Any) -> Any:
    """Where names are found without `data`: in the coordinates of a DataArray, or in a pandas index that has names."""
    if is_labelled(given):
        return given.coords
    return given.index.to_frame().iloc[:, :0] if tables.levels_of(given) else None


def could_be_names(given: Any) -> bool:
    return isinstance(given, str) or (isinstance(given, list | tuple) and bool(given) and isinstance(given[0], str))


def are_names(given: Any, table: Any) -> bool | None:
    """False for one name, True for a list of them, None for values."""
    if isinstance(given, str):
        return False
    if isinstance(given, int) and given in tables.names_of(table):
        raise KindError(f"{given} could be a number or a column's name; pass the column itself, as data[{given}]")
    if isinstance(given, list | tuple) and given and all(isinstance(item, str) for item in given):
        known = tables.names_of(table) + tables.levels_of(table)
        if any(item in known for item in given) or has_column(table, given[0]):
            return True
        lengths = table.sizes.values() if is_dataset(table) else [len(tables.column(table, known[0]))]
        return None if len(given) in lengths else True
    return None
