"""The columns that an argument holds or names, still in the user's containers."""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.inputs import tables
from jaxfit.inputs.containers import is_dataset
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
    return Columns([tables.column(table, name) for name in names], tuple(map(str, names)), several)


def could_be_names(given: Any) -> bool:
    return isinstance(given, str) or (isinstance(given, list | tuple) and bool(given) and isinstance(given[0], str))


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
