"""Columns of pandas, Polars and Arrow tables, through narwhals."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxfit.inputs.values import with_gaps

LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")


def library_of(given: object) -> str | None:
    """The table library that an object or its base class comes from, found without importing any."""
    for kind in type(given).__mro__:
        if (library := kind.__module__.partition(".")[0]) in LIBRARIES:
            return library
    return None


def as_table(data: Any) -> Any:
    """Something that gives a column for a name."""
    if isinstance(data, Mapping):
        return data
    import narwhals as nw

    if type(data).__name__ == "RecordBatch":
        import pyarrow

        data = pyarrow.table(data)
    table = nw.from_native(data, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        raise TypeError(f"data must be a pandas, Polars or Arrow table, not a {type(data).__name__}")
    return table.collect() if isinstance(table, nw.LazyFrame) else table


def names_of(table: Any) -> list:
    return list(table if isinstance(table, Mapping) else table.columns)


def column(table: Any, name: Any) -> Any:
    if name not in (known := names_of(table)):
        spellings = {str(other).casefold(): other for other in known}
        close = [spellings[match] for match in difflib.get_close_matches(str(name).casefold(), spellings)]
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else f"The columns are {known[:20]}"
        raise ColumnError(f"There is no column {name!r}. {hint}")
    return table[name] if isinstance(table, Mapping) else table.to_native()[name]


class ColumnError(KeyError, ValueError):
    def __str__(self) -> str:
        return str(self.args[0])


def as_series(given: Any) -> Any:
    """A narwhals series, or None for a whole table or a scalar."""
    import narwhals as nw

    if library_of(given) == "pyarrow" and hasattr(given, "buffers"):
        import pyarrow

        given = pyarrow.chunked_array([given])
    elif library_of(given) == "pandas" and hasattr(given, "take") and not hasattr(given, "index"):
        import pandas

        given = pandas.Series(given)
    series = nw.from_native(given, allow_series=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def to_numpy(series: Any) -> np.ndarray:
    """The values, with nulls as gaps and times in UTC."""
    import narwhals as nw

    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
    elif dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        filled = series.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
        return with_gaps(filled, series.is_null().to_numpy())
    return series.to_numpy()  # type: ignore[no-any-return]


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
