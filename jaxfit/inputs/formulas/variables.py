"""The columns that a formula reads, as pandas series of one length."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxfit.inputs import containers, labels, times
from jaxfit.inputs.context import CATEGORIES
from jaxfit.inputs.tables import library_of
from jaxfit.inputs.values import KindError, as_values
from jaxfit.numerics.floats import Array


def _comparison(compare: Callable) -> Callable:
    def method(self: "Numbers", other: Any) -> Any:
        is_time = self.time and not pd.api.types.is_numeric_dtype(np.asarray(other))
        return compare(self.as_given if is_time else pd.Series(self), other)

    return method


class Numbers(pd.Series):
    """Float64 values; times count in `per` from 1970. What is computed from them is a plain series."""

    _metadata = ["_name", "time", "per", "low", "given"]
    time: str
    per: str
    low: Array | None
    """What rounding left over."""
    given: np.ndarray

    @property
    def as_given(self) -> pd.Series:
        """Dates as dates and integers as integers, as they name levels and have `dt`."""
        given = self.given
        if np.ma.isMaskedArray(given) and given.dtype.kind in "iub":
            return pd.Series(pd.array(np.ma.getdata(given))).mask(np.ma.getmaskarray(given))
        return pd.Series(given)

    @property
    def dt(self) -> Any:
        if self.time in times.MODEL_YEARS:  # pandas has no such calendars
            import xarray

            return xarray.DataArray(self.given).dt
        return self.as_given.dt

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(
        _comparison, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    )


class Zoned(Numbers):
    """Dates whose `dt` is in their own time zone."""

    _metadata = [*Numbers._metadata, "zone"]
    zone: Any

    @property
    def as_given(self) -> pd.Series:
        return pd.Series(self.given).dt.tz_localize("UTC").dt.tz_convert(self.zone)


def holds_categories(column: Any) -> bool:
    if library_of(column) and (series := containers.as_series(column)) is not None:
        import narwhals as nw

        if containers.is_category(column, is_feature=True):
            return True
        dtype = containers.decoded(series).dtype
        if dtype != nw.Object:
            return dtype in (nw.String, nw.Categorical, nw.Enum)
    array = containers.as_array("x", column)
    if array.dtype == object:
        return isinstance(next((item for item in np.asarray(array).flat if not containers.is_missing(item)), 0), str)
    return array.dtype.kind in "UST"


def categories(column: Any) -> pd.Categorical:
    """With sorted levels, unless the column's type has an order of its own."""
    if library_of(column) == "pandas" and isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Categorical(column)
    codes, levels = labels.encode(column)
    found = pd.Categorical.from_codes(codes, pd.Index(levels, tupleize_cols=False), validate=False)
    _, settings = labels.label_type(column, library_of(column)) or (None, {})
    return found.set_categories(settings["categories"]) if "categories" in settings else found


def shape_of(name: str, column: Any) -> tuple[int, ...]:
    if isinstance(column, jax.core.Tracer):
        raise KindError(f"formulaic works on the host, so {name!r} cannot be traced; pass x as an array instead")
    return (len(column),) if library_of(column) and hasattr(column, "__len__") else np.shape(column)


def flattened(name: str, column: Any, shape: tuple[int, ...], axis: int) -> Any:
    """With a value for each point of this shape. A column of one axis lies along `axis`."""
    own = shape_of(name, column)
    if own == shape and len(shape) == 1 and not containers.is_lazy(column):
        return column
    array: Any = containers.as_array(name, column)
    array = np.asanyarray(array.compute() if containers.is_lazy(array) else array)
    if len(own) == 1:
        array = array.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    spread = np.broadcast_to(array, shape).ravel()
    mask = np.ma.getmask(array)
    return np.ma.array(spread, mask=np.broadcast_to(mask, shape).ravel()) if mask.any() else spread


def read(name: str, column: Any, per: str, fitted_kind: str | None) -> pd.Series:
    if holds_categories(column) if fitted_kind is None else fitted_kind == CATEGORIES:
        return pd.Series(categories(column), name=name)
    given = np.asanyarray(containers.as_array(name, column))
    values = as_values(repr(name), given, per)
    if given.dtype == bool and not np.ma.is_masked(given):
        return pd.Series(given, name=name)
    value, zone = values.double(), _zone(column) if values.time else None
    numbers = (Numbers if zone is None else Zoned)(value.high, name=name, copy=False)
    numbers.time, numbers.per, numbers.low = values.time, per, value.low if np.ndim(value.low) else None
    numbers.given = given
    if given.dtype == object and values.time == "dates" and not hasattr(given[0], "calendar"):
        numbers.given = times.as_dates(value.high, per, values.time)
    if zone is not None:
        numbers.zone = zone
    return numbers


def _zone(column: Any) -> Any:
    series = containers.as_series(column) if library_of(column) else None
    return None if series is None else getattr(series.dtype, "time_zone", None)


def kind_of(variable: pd.Series) -> str:
    if isinstance(variable, Numbers):
        return variable.time
    return CATEGORIES if isinstance(variable.dtype, pd.CategoricalDtype) else ""
