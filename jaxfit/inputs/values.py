"""One argument of any array-like type as an array of real numbers, with its gaps as NaN or NaT."""

import functools
import numbers
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.inputs import times
from jaxfit.inputs.containers import WIDEST_EXACT, as_array, is_lazy, is_missing
from jaxfit.inputs.times import TICKS
from jaxfit.numerics.double import Double, from_ticks
from jaxfit.numerics.floats import Array


class KindError(TypeError, ValueError):
    """An argument holds something other than real numbers or dates."""


class Values(NamedTuple):
    """Dates, durations and integers too wide for a float are all held as `TICKS`."""

    array: Array
    ticks: float = 1.0
    """Ticks per unit."""
    time: str = ""
    """Which kind of time, as `times` names them; empty for plain numbers."""
    low: Array | None = None
    """What rounding to floats left over."""

    def double(self) -> Double:
        """Host values as float64 pairs."""
        if self.array.dtype.kind == "m":
            return from_ticks(self.array.view(np.int64), self.ticks)
        high = np.asarray(self.array, np.float64)
        return Double(high, np.zeros(()) if self.low is None else self.low)

    def floats(self, dtype: np.dtype) -> "Values":
        """As floats of `dtype`, with what does not fit in `low`, so that it can still be centred exactly."""
        array = self.array
        if array.dtype == dtype or (array.dtype.itemsize < dtype.itemsize and self.low is None):
            return self._replace(array=array.astype(dtype, copy=False))
        if isinstance(array, jax.Array):
            if array.dtype.kind == "f":
                return self._replace(array=array.astype(dtype))
            value = from_ticks(array, dtype=dtype)
            return Values(value.high, low=value.low)
        value = self.double()
        sizes, limits = np.abs(value.high[np.isfinite(value.high)]), np.finfo(dtype)
        if sizes.size and (largest := float(sizes.max())) and not float(limits.tiny) <= largest <= float(limits.max):
            raise ValueError(
                f"Values of {largest:.3g} are out of range for {dtype} JAX arrays; rescale, or pass only NumPy"
            )
        with np.errstate(invalid="ignore"):
            high = value.high.astype(dtype)
            low = np.nan_to_num((value.high - high) + value.low, posinf=0, neginf=0).astype(dtype)
        return Values(high, 1.0, self.time, low if low.any() else None)


def as_values(name: str, given: Any, per: str) -> Values:
    array = as_array(name, given)
    if isinstance(array, np.ma.MaskedArray):
        return _of_masked(name, array, per)
    if is_lazy(array):
        return _of_lazy(name, array, per)
    return _of_array(name, array, per)


def _of_array(name: str, array: Array, per: str, time: str = "") -> Values:
    kind = array.dtype.kind
    if kind == "c":
        raise KindError(f"{name} holds complex numbers; fit its real and imaginary parts separately")
    if kind == "f" or isinstance(array, jax.Array):
        return Values(array)
    if kind in "iub":
        return _integers(array)
    if kind in "Mm":
        time = time or ("dates" if kind == "M" else "durations")
        return Values(*times.as_ticks(array, per, time), time)
    if kind == "O":
        return _of_objects(name, array, per)
    if jnp.issubdtype(array.dtype, jnp.number):  # bfloat16 and its kin
        return Values(array.astype(np.float32))
    hint = "; convert numbers with astype(float), dates with numpy.datetime64, and categories to columns of 0 and 1"
    hint = "; a column's name needs data=" if array.ndim == 0 else hint
    example = f", such as {array.flat[0].item()!r}" if kind in "US" and array.size else ""
    found = "text" if kind in "UST" else array.dtype
    raise KindError(f"{name} must hold real numbers or dates, but it holds {found}{example}{hint}")


def _of_masked(name: str, array: np.ma.MaskedArray, per: str) -> Values:
    data, missing = np.asarray(array.data), np.ma.getmask(array)
    if data.dtype == object:
        return _of_objects(name, np.where(missing, np.array(None), data), per)
    values = _of_array(name, data, per)
    return values._replace(array=_with_gaps(values.array, missing)) if missing.any() else values


def _with_gaps(array: Array, missing: Any) -> np.ndarray:
    return np.where(missing, np.array("NaT", array.dtype) if array.dtype.kind in "mM" else np.nan, array)


def _of_lazy(name: str, array: Any, per: str) -> Values:
    """Any block may turn out to be masked, whatever Dask expects, so each gets its gaps when it is computed."""
    if array.dtype.kind not in "fiubmM" or _is_wide(array):
        return as_values(name, array.compute(), per)
    dtype = np.dtype(np.float64) if array.dtype.kind in "iub" else array.dtype
    return _of_array(name, array.map_blocks(_unmasked, dtype, meta=np.empty((0,) * array.ndim, dtype)), per)


def _unmasked(block: np.ndarray, dtype: np.dtype) -> np.ndarray:
    data, missing = np.asarray(block).astype(dtype, copy=False), np.ma.getmask(block)
    return _with_gaps(data, missing) if missing.any() else data


def _of_objects(name: str, array: np.ndarray, per: str) -> Values:
    missing = np.array([is_missing(item) for item in array.flat], bool).reshape(array.shape)
    items = array[~missing].tolist()
    if items and (found := times.from_objects(items)):
        present = _of_array(name, found[0], per, found[1])
    else:
        present = _of_numbers(name, items, is_single=array.ndim == 0)

    def spread(part: Array) -> np.ndarray:
        whole = np.zeros(array.shape, part.dtype)
        whole[~missing] = part
        return whole

    low = None if present.low is None else spread(present.low)
    return present._replace(array=_with_gaps(spread(present.array), missing), low=low)


def _of_numbers(name: str, items: list, is_single: bool) -> Values:
    for item in items:
        if not isinstance(item, numbers.Real | Decimal | np.bool_):
            if is_single and not hasattr(item, "to_timestamp"):
                raise KindError(f"{name} must be an array or a list, not a {type(item).__name__}")
            hint = "; convert periods with .to_timestamp()" * hasattr(item, "to_timestamp")
            raise KindError(f"{name} must hold only real numbers or only dates, but it holds {item!r}{hint}")
    high = np.array(items, np.float64)
    low = np.zeros_like(high)
    for i in np.flatnonzero(np.isfinite(high) & (np.abs(high) >= WIDEST_EXACT)):
        item = items[i].item() if isinstance(items[i], np.generic) else items[i]
        low[i] = Fraction(item) - Fraction(high[i])
    return Values(high, low=low if low.any() else None)


def _is_wide(array: Array) -> bool:
    """Whether these are integers that floats would round."""
    could_be = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size > 0
    return could_be and bool((array.min() < -WIDEST_EXACT) | (array.max() > WIDEST_EXACT))


def _integers(array: Array) -> Values:
    if not _is_wide(array):
        return Values(array)
    if array.dtype.kind == "u" and array.max() >= 2**63:
        value = from_ticks(array)
        return Values(value.high, low=value.low)
    return Values(array.astype(np.int64, copy=False).view(TICKS))


@functools.lru_cache
def _key_words(seed: int) -> np.ndarray:
    return np.array([seed >> 32 & 0xFFFFFFFF, seed & 0xFFFFFFFF], np.uint32)


def as_key(key: Any) -> Array:
    """Two 32-bit words; those of an integer are the ones that `jax.random.key` gives it."""
    if isinstance(key, int | np.integer):
        return _key_words(int(key))
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.key_data(key)
        elif key.shape == () and key.dtype.kind in "iu":
            key = jax.random.key_data(jax.random.key(key))
        if key.dtype == np.uint32 and key.shape in ((2,), (4,)):
            return key if isinstance(key, jax.core.Tracer) else np.asarray(key)
    raise KindError(f"key must be one integer or one JAX key; got {key!r}")
