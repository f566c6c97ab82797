"""Columns of pandas, Polars and Arrow tables."""

import difflib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")


def library_of(given: object) -> str | None:
    """The table library that an object or its base class comes from, found without importing any."""
    kind: type = type(given)
    return _library_of(kind)


@functools.lru_cache
def _library_of(kind: type) -> str | None:
    homes = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((home for home in homes if home in LIBRARIES), None)


def is_table(given: object) -> bool:
    return library_of(given) is not None and any(hasattr(type(given), name) for name in ("columns", "column_names"))


def as_table(data: Any) -> Any:
    """Something that holds names, and gives a column for each."""
    library = library_of(data)
    if library in ("pandas", "polars") and is_table(data):
        return data.collect() if hasattr(type(data), "collect") else data
    if library == "pyarrow" and is_table(data):
        if len(set(data.column_names)) < data.num_columns:
            raise ColumnError(f"The table has several columns of one name: {data.column_names}")
        return dict(zip(data.column_names, data.columns, strict=True))
    if isinstance(data, Mapping):
        return data
    import narwhals as nw

    table = nw.from_native(data, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        raise TypeError(f"data must be a pandas, Polars or Arrow table, not a {type(data).__name__}")
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    return {name: table[name].to_native() for name in table.columns}


def names_of(table: Any) -> list:
    """An xarray Dataset has coordinates beside its keys."""
    return list(getattr(table, "variables", table) if isinstance(table, Mapping) else table.columns)


def levels_of(table: Any) -> list:
    """The names in a pandas index."""
    return [name for name in getattr(index_of(table), "names", ()) if name is not None]


def column(table: Any, name: Any) -> Any:
    """Or else a level of the index."""
    if name not in table:
        if name in levels_of(table):
            return table.index.get_level_values(name).to_series(table.index)
        known = names_of(table) + levels_of(table)
        spellings = {str(other).casefold(): other for other in known}
        close = [spellings[match] for match in difflib.get_close_matches(str(name).casefold(), spellings)]
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else f"The columns are {known[:20]}"
        raise ColumnError(f"There is no column {name!r}. {hint}")
    if is_table(found := table[name]):
        raise ColumnError(f"The table has several columns named {name!r}")
    return found


class ColumnError(KeyError, ValueError):
    def __str__(self) -> str:
        return str(self.args[0])


def index_of(given: Any) -> Any:
    return getattr(given, "index", None) if library_of(given) == "pandas" else None


def check_same_order(arguments: Sequence[Any]) -> None:
    """Points are paired by position, so pandas objects that hold the same rows in another order are a mistake."""
    indexes = [index for given in arguments if (index := index_of(given)) is not None]
    for index in indexes[1:]:
        first = indexes[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all() and first.isin(index).all():
            raise ValueError(
                "The Series hold the same index in different orders. "
                "Match them with y.reindex(x.index), or pair them by position with .to_numpy()"
            )
