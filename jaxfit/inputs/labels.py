"""Group labels of any type as sorted integer codes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.inputs import containers
from jaxfit.inputs.containers import as_array, as_objects, as_series, is_missing
from jaxfit.inputs.tables import library_of
from jaxfit.inputs.values import KindError

SLOTS_PER_ROW = 4
"""Integers that span no more than this many values for each row are marked in a table, and need no sorting."""
TYPE_SETTINGS = ("categories", "time_unit", "time_zone", "precision", "scale")

LabelType = tuple[str, dict[str, Any]]
"""The name and the settings of a narwhals type."""
Encoded = tuple[np.ndarray, np.ndarray]
"""Each row's position among the labels, or -1 if its label is missing; and the sorted labels."""


def encode_columns(columns: Sequence[Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Codes for the combinations that occur, and each column's value in each combination."""
    codes, labels = encode(columns[0])
    parts = [labels]
    for column in columns[1:]:
        inner, labels = encode(column)
        codes, pairs = _of_present(codes * len(labels) + inner, (codes < 0) | (inner < 0))
        parts = [*(part[pairs // len(labels)] for part in parts), labels[pairs % len(labels)]]
    return codes, parts


def combined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """One label for each group: a tuple where there are several columns."""
    if len(parts) == 1:
        return parts[0]
    columns = (part if part.dtype.kind in "mM" else part.tolist() for part in parts)
    return np.fromiter(zip(*columns, strict=True), object, len(parts[0]))


def positions_among(wanted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each wanted label stands among `labels`, or -1."""
    if wanted.dtype.kind == labels.dtype.kind and labels.dtype.kind in "mM":
        finer = np.result_type(wanted, labels)
        wanted, labels = wanted.astype(finer), labels.astype(finer)
    known = {label: position for position, label in enumerate(labels.tolist())}
    return np.array([known.get(label, -1) for label in wanted.tolist()], np.int64)


def label_type(column: Any, library: str | None) -> LabelType | None:
    """The narwhals type of a column of labels, if it comes from this library and NumPy values would lose it."""
    if library is None or library_of(column) != library or (series := as_series(column)) is None:
        return None
    import narwhals as nw

    if series.dtype == nw.Categorical and containers.decoded(series).dtype not in (nw.Categorical, nw.String):
        series = containers.decoded(series)  # narwhals can make an Arrow dictionary only of text
    is_kept = series.dtype in (nw.Categorical, nw.Enum, nw.Datetime, nw.Date) or containers.is_long_number(series)
    return plain_type(series.dtype) if is_kept else None


def plain_type(dtype: Any) -> LabelType:
    return type(dtype).__name__, {name: getattr(dtype, name) for name in TYPE_SETTINGS if hasattr(dtype, name)}


def encode(given: Any) -> Encoded:
    if isinstance(given, jax.core.Tracer):
        raise KindError("groups decides the shape of the result, so it cannot be traced; pass a NumPy array")
    if library_of(given) and (series := as_series(given)) is not None:
        return _of_series(containers.decoded(series))
    array: Any = _of_list(given) if isinstance(given, list | tuple) else as_array("groups", given)
    array = array.compute() if containers.is_lazy(array) else array
    labels, missing = np.atleast_1d(np.asarray(array)), np.ma.getmask(array)
    if labels.ndim != 1:
        raise ValueError(f"groups must hold one label for each point, but it has shape {labels.shape}")
    if labels.dtype.kind == "V" and jnp.issubdtype(labels.dtype, jnp.floating):  # bfloat16 and its kin
        labels = labels.astype(np.float32)
    if labels.dtype.kind in "fmM":
        missing = missing | np.isnan(labels)
    return _of_present(labels, missing)


def _of_list(items: list | tuple) -> np.ndarray:
    """NumPy would turn a NaN among text into "nan", tuples into rows, and long integers into floats."""
    kinds = set(map(type, items))
    if type(np.ma.masked) in kinds:
        return as_objects([None if item is np.ma.masked else item for item in items])
    if len(kinds) > 1 or any(issubclass(kind, tuple) for kind in kinds):
        return as_objects(items)
    array = np.asarray(items)
    return as_objects(items) if kinds == {int} and array.dtype.kind == "f" else array


def _of_present(labels: np.ndarray, missing: Any) -> Encoded:
    if np.any(missing):
        codes = np.full(len(labels), -1)
        codes[~missing], distinct = _of_present(labels[~missing], False)
        return codes, distinct
    if not len(labels):
        return np.zeros(0, np.int64), labels
    if labels.dtype.kind in "iu" and (span := int(labels.max()) - int(low := labels.min())) <= SLOTS_PER_ROW * len(
        labels
    ):
        offsets = labels if low == 0 else np.subtract(labels, low, dtype=np.int64, casting="unsafe")
        seen = np.zeros(span + 1, bool)
        for start in range(0, len(offsets), step := max(2**18, 4 * span)):
            seen[offsets[start : start + step]] = True
            if seen.all():
                break
        codes = offsets.astype(np.int64, copy=False) if seen.all() else (np.cumsum(seen) - 1)[offsets]
        return codes, np.flatnonzero(seen).astype(labels.dtype) + low
    if labels.dtype.kind in "OT":
        first_rows: dict[Any, int] = {}
        return _sorted(labels, np.fromiter(map(first_rows.setdefault, labels.tolist(), range(len(labels))), np.int64))
    return _sorted(labels, _representatives(labels))


def _representatives(labels: np.ndarray) -> np.ndarray:
    """For each row, one chosen row with the same bytes. Hashing is many times faster than sorting the rows."""
    width = next(width for width in (8, 4, 2, 1) if labels.itemsize % width == 0)
    words = np.ascontiguousarray(labels).view(f"u{width}").reshape(len(labels), -1)
    generator = np.random.default_rng(0)
    found, rows, bits = np.empty(len(labels), np.int64), np.arange(len(labels)), min(len(labels).bit_length(), 20)
    while len(rows):
        factors = generator.integers(2**63, size=words.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
        slots = (np.einsum("ij,j->i", words, factors) >> np.uint64(64 - bits)).view(np.int64)
        winners = np.zeros(2**bits, np.int64)
        winners[slots] = np.arange(len(rows))
        found[rows if len(rows) < len(found) else slice(None)] = rows[winners].take(slots)
        differs = np.flatnonzero(words[winners].take(slots, axis=0) != words) // words.shape[1]
        collided = differs[np.diff(differs, prepend=-1) > 0]
        rows, words, bits = rows[collided], words[collided], len(collided).bit_length() + 1
    return found


def _sorted(labels: np.ndarray, representatives: np.ndarray) -> Encoded:
    codes, rows = _of_present(representatives, False)
    return _in_order(codes, labels[rows])


def _in_order(codes: np.ndarray, distinct: np.ndarray) -> Encoded:
    """Renumber codes that point into unsorted labels, some of which may be missing."""
    ranks = np.full(len(distinct) + 1, -1)
    if distinct.dtype.kind not in "OT":
        labels, ranks[:-1] = np.unique(distinct, return_inverse=True)
        return ranks[codes], labels
    items = distinct.tolist()
    present = [i for i, item in enumerate(items) if not is_missing(item)]
    try:
        order = sorted(present, key=items.__getitem__)
    except TypeError:  # labels of mixed types have no order of their own
        order = sorted(present, key=lambda i: (type(items[i]).__name__, str(items[i])))
    ranks[order] = np.arange(len(order))
    return ranks[codes], distinct[order]


def _of_series(series: Any) -> Encoded:
    import narwhals as nw

    if containers.is_long_number(series):
        return encode(as_objects(series.to_list()))
    if series.dtype.is_numeric() or series.dtype.is_temporal():
        return encode(containers.of_series(series))
    if series.implementation.is_pandas():
        codes, distinct = series.to_native().factorize()
        return _in_order(codes, np.asarray(distinct))
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if is_text and series.implementation.is_polars() and (encoded := _of_polars_text(series.to_native())):
        return encoded
    if series.dtype in (nw.Categorical, nw.Enum):
        series = series.cast(nw.String)
    distinct = series.unique().drop_nulls().to_list()
    codes = series.replace_strict(distinct, range(len(distinct)), default=-1, return_dtype=nw.Int64).fill_null(-1)
    return _in_order(codes.to_numpy(), as_objects(distinct))


def _of_polars_text(column: Any) -> Encoded | None:
    """Hashes find the distinct labels ten times as fast as the text does. None if two of them collided."""
    import polars as pl

    firsts = column.gather(column.to_physical().hash().arg_unique()).drop_nulls()
    firsts = firsts.gather(firsts.cast(pl.String).arg_sort())
    if column.dtype == pl.String:
        numbered = pl.first().cast(pl.Enum(firsts), strict=False).to_physical()
    else:
        numbered = pl.first().to_physical().replace_strict(firsts.to_physical(), range(len(firsts)), default=None)
    codes = column.to_frame().lazy().select(numbered.cast(pl.Int64)).collect(engine="streaming").to_series()
    if codes.null_count() > column.null_count():
        return None
    return codes.fill_null(-1).to_numpy(), as_objects(firsts.to_list())
