"""The one pass over the arguments: find the columns, align them, convert them, check the shapes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Data, Design, Fields, Form, Grouping, Method
from jaxfit.inputs import formulas, shapes, tables, times
from jaxfit.inputs.arguments import Lookup, Named, convert
from jaxfit.inputs.columns import Columns, are_names, could_be_names, find, own_labels
from jaxfit.inputs.containers import is_dataset, is_lazy
from jaxfit.inputs.context import Formula, Groups
from jaxfit.inputs.device_labels import can_stay_on_device, encode_on_device
from jaxfit.inputs.dimensions import align, alignment_of
from jaxfit.inputs.labels import encode_columns, label_type
from jaxfit.inputs.precision import FLOAT64, Precision, precision_of
from jaxfit.inputs.times import SECONDS_PER
from jaxfit.inputs.values import KindError, Values
from jaxfit.numerics.floats import Array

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
    lookup: Lookup
    one_sigma: Array | None
    """The error bar, if one was given for all points."""
    columns: dict[str, Columns]
    """Those of each argument, in the user's containers."""
    clock: Values | None = None
    """The times in x, as ticks, in the user's shape."""
    formula: Formula | None = None


def prepare(
    given: dict[str, Any],
    *,
    table: Any,
    axis: Any,
    degree: int,
    intercept: bool,
    per: str,
    settings: Any = (),
    formula: Formula | None = None,
) -> Input:
    """`given` holds x, y and any per-point arguments. A tracer among `settings` makes the whole fit traced.

    With a `formula`, x holds its variables.
    """
    _check_options(given, degree, intercept, per)
    found, names_in = _found(given, table)

    xs = [given["x"]] if tables.is_table(given["x"]) else found["x"].arrays  # a table shows no dimension of y
    if alignment := alignment_of(xs, found["y"], axis):
        axis = alignment.dims.index(alignment.sample)
    elif table is not None or type(given["y"]) is not np.ndarray:
        tables.check_same_order([table, *given.values()])
    aligned = {name: align(name, columns, alignment) for name, columns in found.items()}

    variables = aligned.pop("x").arrays if formula is not None and not formula.is_line else None
    named = {name: convert(name, columns, alignment, per) for name, columns in aligned.items()}
    values = {name: one.values for name, one in named.items()}
    if found["y"].several and isinstance(given["y"], list | tuple):  # each name is a dataset
        values["y"] = values["y"]._replace(array=values["y"].array.T, low=None)

    y_shape = values["y"].array.shape
    axis = shapes.sample_axis(y_shape, -1 if axis is None else axis)
    if formula is not None and variables is not None:
        x, formula = formulas.encode(formula, variables, per, axis, _absent(values, axis))
        named["x"], values = x, {"x": _with_batch_axes(x, len(y_shape), axis)} | values
    _check_times(values)
    flat_x = shapes.check_x(values["x"].array.shape, y_shape, axis)
    precision = precision_of([one.array for one in values.values()], settings)
    fields = _fields(values, precision)
    one_sigma = fields["sigma"] if "sigma" in fields and fields["sigma"].ndim == 0 else None
    fields, batch = shapes.arranged(fields, y_shape, axis, flat_x, named_dims=alignment is not None)

    data = Data(fields, batch, y_shape[axis], _form(named, fields, degree, intercept, flat_x), precision.dtype)
    x, y, lookup = named["x"], named["y"], Lookup(names_in, alignment)
    y_names = y.names if formula is None else formulas.response_name(formula)
    return Input(
        data,
        axis,
        x.names,
        y_names,
        x.times,
        y.values.time,
        precision.device,
        lookup,
        one_sigma,
        found,
        x.clock,
        formula,
    )


def _absent(values: dict[str, Values], axis: int) -> Array:
    """The points that a single dataset lacks, whatever its x. A formula learns no level and no mean from them."""
    y = values["y"].array
    absent = np.zeros(y.shape[axis], bool)
    for name, one in values.items() if y.ndim == 1 else ():
        if one.array.shape == absent.shape and not (is_lazy(one.array) or isinstance(one.array, jax.core.Tracer)):
            absent |= np.isnan(np.asarray(one.array))
            if name == "weights":
                absent |= np.asarray(one.array) == 0
    return absent


def _with_batch_axes(x: Named, rank: int, axis: int) -> Values:
    """Columns along the sample axis as one design for the whole batch."""
    values = x.values
    if len(x.names) == 1 or values.array.ndim != 2:
        return values
    index = tuple(slice(None) if place == axis % rank else None for place in range(rank))
    return values._replace(array=values.array[index], low=None if values.low is None else values.low[index])


def _found(given: dict[str, Any], data: Any) -> tuple[dict[str, Columns], Any]:
    """The columns of each argument, and the table in which names were looked up."""
    y = given["y"]
    if is_dataset(y):
        raise KindError(f"y is a Dataset; pass one of its variables, {list(y.data_vars)}")
    table = None
    if data is not None:
        table = tables.as_table(data)
    elif any(map(could_be_names, given.values())):
        table = own_labels(y)
    found = {name: find(value, table) for name, value in given.items()}
    if found["y"].several and is_dataset(table) and any(column.ndim > 1 for column in found["y"].arrays):
        raise ValueError(f"y names several variables of a Dataset; pass data[{y}].to_dataarray() instead")
    return found, table


def _check_times(values: dict[str, Values]) -> None:
    for name, one in values.items():
        if one.time and name not in ("x", "y"):
            is_bar_of_a_time = one.time == "durations" and values["x" if name == "sigma_x" else "y"].time
            if not is_bar_of_a_time:
                raise KindError(f"{name} must hold plain numbers here, not {one.time}")


def check_per(read: Input, per: str) -> None:
    if per != "day" and not (read.clock is not None or read.y_time):
        raise ValueError(f"per={per!r} is the unit of dates or durations, but x holds plain numbers")


def _form(named: dict[str, Named], fields: Fields, degree: int, intercept: bool, flat_x: bool) -> Form:
    features = fields["x"].shape[-1]
    if degree > 1 and features > 1:
        raise ValueError(
            f"degree={degree} needs a single x, but x has {features} features; build the powers as columns"
        )
    weighting = "sigma" if "sigma" in fields else "weights" if "weights" in fields else None
    x_ticks, y_ticks = (named[name].values.ticks if fields[name].dtype.kind == "m" else 1.0 for name in "xy")
    date_column = next((column for column, time in enumerate(named["x"].times) if times.are_dates(time)), None)
    return Form(Design(features, int(degree), bool(intercept), flat_x, date_column), weighting, (x_ticks, y_ticks))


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


def _fields(values: dict[str, Values], precision: Precision) -> Fields:
    dtype, traced, from_device = precision.dtype, precision.traced, precision.device is not None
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


def read_groups(given: Any, read: Input, library: str | None) -> tuple[Grouping, Groups]:
    """The group of each point, and the labels. `library` is the one that results will be shown in."""
    columns, names, _ = read.lookup.columns("groups", given)
    codes: Array
    if len(columns) == 1 and can_stay_on_device(columns[0]) and isinstance(read.data.fields["y"], jax.Array):
        codes, *parts = encode_on_device(columns[0])
    else:
        codes, parts = encode_columns(columns)
    if len(codes) != read.data.n:
        raise ValueError(f"groups has {len(codes)} labels, but there are {read.data.n} points")
    names, table = names or ("group",), read.lookup.table
    types = {name: label_type(column, library) for name, column in zip(names, columns, strict=True)}
    by_name = table is not None and are_names(given, table) is not None
    return Grouping(codes, len(parts[0])), Groups(
        dict(zip(names, parts, strict=True)), None, len(codes), types, by_name
    )
