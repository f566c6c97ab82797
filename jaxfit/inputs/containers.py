"""Any container as a NumPy array that is masked at its gaps. Values and labels both come in this way."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.inputs.tables import library_of
from jaxfit.numerics.floats import Array

WIDEST_EXACT = 2**53
"""Up to here a float holds every integer."""
NEVER_MASKED = (np.generic, jax.Array, jax.core.Tracer)


def is_dataset(given: object) -> bool:
    return type(given) is not np.ndarray and hasattr(type(given), "data_vars")


def is_labelled(given: object) -> bool:
    kind = type(given)
    return kind is not np.ndarray and hasattr(kind, "dims") and hasattr(kind, "coords") and hasattr(kind, "variable")


def is_lazy(array: object) -> bool:
    return type(array) is not np.ndarray and hasattr(type(array), "__dask_graph__")


def as_array(name: str, given: Any) -> Array:
    """JAX and Dask arrays stay as they are."""
    if type(given) is np.ndarray or isinstance(given, jax.Array):
        return given
    if is_labelled(given):
        return as_array(name, given.data)
    if is_lazy(given):
        return given if hasattr(given, "map_blocks") else as_array(name, given.compute())
    if library_of(given) and (array := _of_column(given)) is not None:
        return array
    try:
        array = _of_list(name, given) if isinstance(given, list | tuple | deque) else np.asanyarray(given)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths; pad them with NaN, or pass groups=") from error
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _of_list(name: str, items: Sequence) -> np.ndarray:
    if _holds_containers(items):  # numpy.asarray would drop their masks
        return np.ma.stack([np.ma.asarray(as_array(name, item)) for item in items])
    return np.asarray(items)


def _holds_containers(items: Sequence) -> bool:
    """Whether nested lists hold arrays of another library, or masked ones."""
    if not items or np.isscalar(items[0]):
        return False
    kinds = set(map(type, items)) - {np.ndarray}
    if any(hasattr(kind, "__array__") and not issubclass(kind, NEVER_MASKED) for kind in kinds):
        return True
    return any(_holds_containers(item) for item in items if type(item) in (list, tuple))


def as_series(given: Any) -> Any:
    """A column of a table library as a narwhals series; None for a whole table or a scalar."""
    import narwhals as nw

    if library_of(given) == "pyarrow" and hasattr(given, "buffers"):
        import pyarrow

        given = pyarrow.chunked_array([given])
    elif library_of(given) == "pandas" and hasattr(given, "take") and not hasattr(given, "index"):
        import pandas

        given = pandas.Series(given)
    series = nw.from_native(given, allow_series=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def decoded(series: Any) -> Any:
    """Without Arrow's encodings. They keep nulls in several places, and few of Arrow's functions take them."""
    column = series.to_native()
    if not (series.implementation.is_pyarrow() or hasattr(column.dtype, "pyarrow_dtype")):
        return series
    import pyarrow as pa

    if not series.implementation.is_pyarrow():
        return decoded(as_series(pa.array(column)))
    chunks = [_plain_arrow(chunk) for chunk in column.chunks or [pa.array([], column.type)]]
    return series if chunks[0].type == column.type else as_series(pa.chunked_array(chunks))


def _plain_arrow(array: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type):
        return _plain_arrow(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):
        return _plain_arrow(pc.run_end_decode(array))
    wider = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary(), pa.float16(): pa.float32()}
    return array.cast(wider[array.type]) if array.type in wider else array


def _of_column(column: Any) -> np.ndarray | None:
    dtype: Any = getattr(column, "dtype", None)
    if (isinstance(dtype, np.dtype) and dtype.kind in "fiu") or (hasattr(dtype, "is_float") and dtype.is_float()):
        return column.to_numpy()  # narwhals takes longer over a short column than a fit
    series = as_series(column)
    return None if series is None else of_series(decoded(series))


def is_long_number(series: Any) -> bool:
    """Whether the series holds a type of number that NumPy lacks."""
    import narwhals as nw

    return series.dtype in (nw.Decimal, nw.Int128, nw.UInt128)


def of_series(series: Any) -> np.ndarray:
    """Times are in UTC."""
    import narwhals as nw

    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
    elif is_long_number(series):
        floats = series.cast(nw.Float64).to_numpy()
        return as_objects(series.to_list()) if (np.abs(floats) >= WIDEST_EXACT).any() else floats
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        filled = series.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
        return np.ma.array(filled, mask=series.is_null().to_numpy())
    return series.to_numpy()


def as_objects(items: list | tuple) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def is_missing(item: Any) -> bool:
    """None, NaN, NaT, or pandas' NA, which is not even unequal to itself."""
    differs = item != item
    return item is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def is_category(column: Any, is_feature: bool) -> bool:
    """Whether a column's numbers only name things. Arrow's dictionaries also serve to compress measurements."""
    dtype: Any = getattr(column, "type" if library_of(column) == "pyarrow" else "dtype", None)
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    if hasattr(dtype, "index_type"):
        import pyarrow

        return is_feature and pyarrow.types.is_integer(dtype.value_type)
    return hasattr(dtype, "categories") and library_of(column) == "pandas"
