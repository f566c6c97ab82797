"""From what the user passed to arrays that follow one convention."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Data, Design, Fields, Form, Grouping, Method
from jaxfit.inputs import shapes, tables, times
from jaxfit.inputs.arguments import Source, are_names, columns_in, read
from jaxfit.inputs.dimensions import is_dataset, is_labelled, sample_dimension
from jaxfit.inputs.labels import encode_columns, label_type
from jaxfit.inputs.times import SECONDS_PER
from jaxfit.inputs.values import KindError, Values
from jaxfit.numerics.floats import Array, namespace

FLOAT64 = np.dtype(np.float64)
PLAIN_LINE = Form(Design(features=1))
HIGHEST_DEGREE = 30


class Input(NamedTuple):
    data: Data
    axis: int
    """The sample axis of the user's y, counted from the end."""
    x_names: tuple[str, ...]
    y_names: tuple[str, ...]
    x_times: tuple[str, ...]
    y_time: str
    device: Any
    """Where results go, if the input was JAX arrays that the host can read in place."""
    source: Source
    one_sigma: Array | None
    """The error bar, if one was given for all points."""


class Labels(NamedTuple):
    """The sorted labels of the groups and their types in a table, each by the name of its column."""

    columns: dict[str, np.ndarray]
    types: dict[str, Any]
    by_name: bool
    """Whether the user named columns, rather than passed labels that happen to carry a name."""


def prepare(
    given: dict[str, Any], *, table: Any, axis: Any, degree: int, intercept: bool, per: str, settings: Any = ()
) -> Input:
    """`given` holds x, y and any per-point arguments. A tracer among `settings` makes the whole fit traced."""
    _check_options(given, degree, intercept, per)
    source, axis = _source(given, table, axis)
    named = {name: read(name, value, source, per) for name, value in given.items()}
    values = {name: one.values for name, one in named.items()}
    if table is not None and isinstance(given["y"], list | tuple) and named["y"].names:
        values["y"] = values["y"]._replace(array=values["y"].array.T, low=None)
    for name, one in values.items():  # a duration can be the error bar of a time
        if (
            one.time
            and name not in ("x", "y")
            and not (one.time == "durations" and values["x" if name == "sigma_x" else "y"].time)
        ):
            raise KindError(f"{name} must hold plain numbers here, not {one.time}")

    y_shape = values["y"].array.shape
    axis = shapes.sample_axis(y_shape, axis)
    flat_x = shapes.check_x(values["x"].array.shape, y_shape, axis)
    dtype, device, traced = _precision([one.array for one in values.values()], settings)
    fields = _fields(values, dtype, traced, device is not None)
    one_sigma = fields["sigma"] if "sigma" in fields and fields["sigma"].ndim == 0 else None
    fields, batch = _arranged(fields, y_shape, axis, flat_x, named_dims=bool(source.dims))

    features = fields["x"].shape[-1]
    if degree > 1 and features > 1:
        raise ValueError(
            f"degree={degree} needs a single x, but x has {features} features; build the powers as columns"
        )
    weighting = "sigma" if "sigma" in fields else "weights" if "weights" in fields else None
    x_ticks, y_ticks = (values[name].ticks if fields[name].dtype.kind == "m" else 1.0 for name in "xy")
    x_times = named["x"].times
    clock = next((column for column, time in enumerate(x_times) if times.are_dates(time)), None)
    form = Form(Design(features, int(degree), bool(intercept), flat_x, clock), weighting, (x_ticks, y_ticks))
    data = Data(fields, batch, y_shape[axis], form, dtype)
    return Input(data, axis, named["x"].names, named["y"].names, x_times, values["y"].time, device, source, one_sigma)


def check_per(read: Input, per: str) -> None:
    if per != "day" and not (any(read.x_times) or read.y_time):
        raise ValueError(f"per={per!r} is the unit of dates or durations, but x holds plain numbers")


def _source(given: dict[str, Any], table: Any, axis: Any) -> tuple[Source, Any]:
    """Where to look up names, and `axis` as a position."""
    if is_dataset(given["y"]):
        raise KindError(f"y is a Dataset; pass one of its variables, {list(given['y'].data_vars)}")
    lookup: Any = None if table is None else tables.as_table(table)
    if (y := _labelled(given["y"], lookup)) is None:
        if table is not None or type(given["y"]) is not np.ndarray:
            tables.check_same_order([table, *given.values()])
        if is_dataset(lookup) and are_names(given["y"], lookup) and any(lookup[name].ndim > 1 for name in given["y"]):
            raise ValueError(f"y names several variables of a Dataset; pass data[{given['y']}].to_dataarray() instead")
        return Source(lookup), -1 if axis is None else axis
    if table is None and any(map(_could_be_names, given.values())):
        lookup = y.coords
    sample = sample_dimension(_variables(given["x"], lookup), y, axis)
    return Source(lookup, y.dims, y.indexes, sample, y.coords), y.dims.index(sample)


def _could_be_names(given: Any) -> bool:
    return isinstance(given, str) or (isinstance(given, list | tuple) and bool(given) and isinstance(given[0], str))


def _variables(given: Any, table: Any) -> list:
    """The arrays that an argument holds or names."""
    if is_dataset(given):
        return list(given.data_vars.values())
    if table is None or not _could_be_names(given):
        return [given]
    return [tables.column(table, name) for name in ([given] if isinstance(given, str) else given)]


def _labelled(given: Any, table: Any) -> Any:
    """The DataArray that an argument is or names, or None."""
    if isinstance(table, Mapping) and isinstance(given, str):
        given = tables.column(table, given)
    return given if is_labelled(given) else None


def plain_dataset(x: Any, y: Any, method: Method, key: Array) -> Data | None:
    """What `prepare` gives for one dataset of float64 arrays and settings that are Python numbers; else None."""
    if not (type(x) is type(y) is type(key) is np.ndarray and x.dtype == y.dtype == FLOAT64 and x.shape[:1] == y.shape):
        return None
    if x.ndim not in (1, 2) or not x.size or method.per_point or method.calls_python:
        return None
    if not method.has_plain_settings:
        return None
    form = PLAIN_LINE if x.ndim == 1 else Form(Design(x.shape[1], flat_x=False))
    return Data({"x": x[:, None] if x.ndim == 1 else x, "y": y}, (), len(y), form, FLOAT64)


def _check_options(given: dict[str, Any], degree: int, intercept: bool, per: str) -> None:
    if not isinstance(degree, int | np.integer) or not 1 <= degree <= HIGHEST_DEGREE:
        raise ValueError(f"degree must be a whole number from 1 to {HIGHEST_DEGREE}; got {degree!r}")
    if not isinstance(intercept, bool | np.bool_):
        raise KindError(f"intercept must be True or False; got {intercept!r}. To fix it at c, fit y - c with False")
    if per not in SECONDS_PER:
        raise ValueError(f"per must be one of {tuple(SECONDS_PER)}; got {per!r}")
    if "weights" in given and "sigma" in given:
        raise ValueError("Pass weights (relative) or sigma (absolute error bars), not both")


def _precision(arrays: list[Array], settings: Any) -> tuple[np.dtype, Any, bool]:
    """The dtype to compute in, the device of JAX input that the host can read, and whether to trace instead."""
    on_device = [array for array in arrays if isinstance(array, jax.Array)]
    tracers = [leaf for leaf in jax.tree.leaves(settings) if isinstance(leaf, jax.core.Tracer)]
    if not on_device and not tracers:
        return FLOAT64, None, False
    floats = [array.dtype for array in on_device if jnp.issubdtype(array.dtype, jnp.floating)]
    widest = max((dtype.itemsize for dtype in floats), default=8)
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if widest == 8 else np.float32))
    if tracers or any(isinstance(array, jax.core.Tracer) for array in on_device):
        return dtype, None, True
    devices = {device for array in on_device for device in array.devices()}
    if len(devices) == 1 and (device := devices.pop()).platform == "cpu":
        return dtype, device, False
    return dtype, None, True


def _fields(values: dict[str, Values], dtype: np.dtype, traced: bool, from_device: bool) -> Fields:
    fields = {}
    for name, one in values.items():
        if from_device:
            one = one._replace(array=np.asarray(one.array))
        if traced or from_device or (name not in ("x", "y") and one.array.dtype.kind == "m"):
            one = one.floats(dtype)
        fields[name] = one.array
        if one.low is not None and name in ("x", "y"):
            fields[f"{name}_low"] = one.low
    if traced:  # a fresh view, because JAX remembers the precision at which it first saw an ndarray
        return {name: jnp.asarray(v.view() if isinstance(v, np.ndarray) else v) for name, v in fields.items()}
    return fields


def _arranged(
    fields: Fields, y: shapes.Shape, axis: int, flat_x: bool, named_dims: bool
) -> tuple[Fields, shapes.Shape]:
    rank, arranged = len(y) - 1, {}
    for name, values in fields.items():
        is_x = name in ("x", "x_low")
        if is_x and flat_x:
            values = values[..., None]
        elif name not in ("x", "y", "x_low", "y_low"):
            if values.ndim == 0:
                values = namespace(values).broadcast_to(values, (y[axis],))
            elif named_dims and values.ndim == len(y) and values.shape[axis] == 1:
                shape = list(values.shape)
                shape[axis] = y[axis]
                values = namespace(values).broadcast_to(values, shape)
            shapes.check_per_point(name, values.shape, y, axis)
        arranged[name] = shapes.points_last(values, rank, axis, int(is_x))
    return arranged, shapes.common_batch({name: v.shape[:rank] for name, v in arranged.items()}) if rank else ()


def read_groups(groups: Any, source: Source, n: int, library: str | None) -> tuple[Grouping, Labels]:
    """The group of each of n points, and the labels. `library` is the one that results will be shown in."""
    columns, names, _ = columns_in("groups", groups, source)
    codes, parts = encode_columns(columns)
    if len(codes) != n:
        raise ValueError(f"groups has {len(codes)} labels, but there are {n} points")
    names, types = names or ("group",), [label_type(column, library) for column in columns]
    by_name = source.table is not None and are_names(groups, source.table) is not None
    labels = Labels(dict(zip(names, parts, strict=True)), dict(zip(names, types, strict=True)), by_name)
    return Grouping(codes, len(parts[0])), labels
