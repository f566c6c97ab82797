"""The shape rules: y alone fixes the batch, and the rank of x says what x is."""

import numpy as np

from jaxfit.contract import Fields
from jaxfit.numerics.floats import Array, namespace

Shape = tuple[int, ...]


def sample_axis(y: Shape, axis: object) -> int:
    """The sample axis, counted from the end."""
    if not y:
        raise ValueError("y is a single number; it needs a value for each point")
    if isinstance(axis, str):
        raise ValueError(f"axis={axis!r} names a dimension, which needs y to be an xarray.DataArray")
    if not isinstance(axis, int | np.integer) or not -len(y) <= axis < len(y):
        raise ValueError(f"axis={axis!r} is not an axis of y, which has shape {y}")
    if len(y) > 1 and y[-1] == 1 and axis in (-1, len(y) - 1) and y[-2] > 1:
        raise ValueError(
            f"y has shape {y}, which means datasets of one point each. For a column of values, call fit(x, y[..., 0]); "
            "from a table, pass one column"
        )
    return int(axis) % len(y) - len(y)


def _matches(shape: Shape, y: Shape, axis: int) -> bool:
    if len(shape) == 1:
        return shape[0] == y[axis]
    return (
        len(shape) == len(y)
        and shape[axis] == y[axis]
        and all(a == b or 1 in (a, b) for a, b in zip(shape, y, strict=True))
    )


def _points_last(values: Array, rank: int, axis: int, tail: int = 0) -> Array:
    """With `rank` batch axes, then the sample axis, then `tail` axes of features."""
    if values.ndim == 1 + tail:
        return values[(None,) * rank] if rank else values
    return values if axis == -1 else namespace(values).moveaxis(values, axis - tail, -1 - tail)


def check_x(x: Shape, y: Shape, axis: int) -> bool:
    """Whether x is a single feature with no axis of its own. Raises if it fits no rule."""
    if len(x) == len(y) + 1 and _matches(x[:-1], y, axis):
        if x[-1] == 0:
            raise ValueError(f"x has shape {x}, which leaves it no features")
        return False
    if _matches(x, y, axis):
        return True
    raise ValueError(_mismatch("x", x, y, axis) + _likely_call(x, y, axis))


def _check_per_point(name: str, shape: Shape, y: Shape, axis: int) -> None:
    if shape and not _matches(shape, y, axis):
        raise ValueError(f"{_mismatch(name, shape, y, axis)}Pass {name} as a scalar, as ({y[axis]},), or in y's shape")


def _mismatch(name: str, shape: Shape, y: Shape, axis: int) -> str:
    return f"{name} has shape {shape} and y has shape {y}, with {y[axis]} points along axis {axis}. "


def _likely_call(x: Shape, y: Shape, axis: int) -> str:
    n = y[axis]
    if len(x) == 1 and x[0] in y:
        return f"If the points lie along axis {y.index(x[0])} of y, call fit(x, y, axis={y.index(x[0])})"
    if len(x) == 2 and len(y) == 1 and x[1] == n:
        return "Features come last: call fit(x.T, y). For many lines that share y, call fit(x, y[None])"
    if len(x) == 2 and len(y) > 1 and x[0] == n:
        spelled = ["None"] * len(y)
        spelled[axis] = ":"
        return f"For one design shared by all datasets, call fit(x[{', '.join(spelled)}], y, axis={axis})"
    if len(x) == len(y) == 2 and x[0] == y[0] and axis == -1:
        return "For a regression of each column of y on the columns of x, call fit(x[None], y.T)"
    return f"x must be ({n},), or of y's shape, or of y's shape plus a last axis of features"


def _common_batch(shapes: dict[str, Shape]) -> Shape:
    distinct = set(shapes.values())
    try:
        return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        raise ValueError(f"The batch shapes do not broadcast: {shapes}") from None


def arranged(fields: Fields, y: Shape, axis: int, flat_x: bool, named_dims: bool) -> tuple[Fields, Shape]:
    """The fields with their points last, and the shape of the batch."""
    rank, moved = len(y) - 1, {}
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
            _check_per_point(name, values.shape, y, axis)
        moved[name] = _points_last(values, rank, axis, int(is_x))
    return moved, _common_batch({name: v.shape[:rank] for name, v in moved.items()}) if rank else ()
