"""xarray input: arrays are matched to y by the names of their dimensions."""

from typing import Any

import numpy as np


def is_dataset(given: object) -> bool:
    return hasattr(type(given), "data_vars")


def is_labelled(given: object) -> bool:
    return hasattr(type(given), "dims") and hasattr(type(given), "coords") and hasattr(type(given), "variable")


def sample_dimension(xs: list, y: Any, axis: Any) -> Any:
    """`axis` as a name. Without it, the only dimension of y along which these columns of x could hold points."""
    if axis is None:
        fitting = [dim for dim in y.dims if all(_may_run_along(x, dim, y.sizes[dim]) for x in xs)]
        if y.ndim > 1 and len(fitting) != 1:
            choices = " or ".join(f"axis={dim!r}" for dim in fitting or y.dims)
            raise ValueError(f"x does not show along which dimension of y the points lie. Pass {choices}")
        return fitting[0] if fitting else y.dims[0]
    if isinstance(axis, int | np.integer) and -y.ndim <= axis < y.ndim:
        return y.dims[axis]
    if axis not in y.dims:
        raise ValueError(f"axis={axis!r} is not a dimension of y, which has {y.dims}")
    return axis


def _may_run_along(x: Any, dim: Any, size: int) -> bool:
    if is_labelled(x):
        return dim in x.dims
    shape = x.shape if hasattr(x, "shape") else np.shape(x)
    return len(shape) != 1 or shape[0] == size


def by_position(name: str, given: Any, dims: tuple, indexes: Any, sample: Any) -> tuple[Any, list[str] | None]:
    """The data of `given` with its axes in the order of `dims`, and the names of its features if it has any."""
    extra = [dim for dim in given.dims if dim not in dims]
    if len(extra) > (name == "x") or (given.ndim and sample not in given.dims and name in ("x", "groups")):
        raise ValueError(
            f"{name} has dimensions {given.dims}, which do not match y's {dims} with points along {sample!r}"
        )
    for dim, index in given.indexes.items():
        if dim in given.dims and dim in indexes and not index.equals(indexes[dim]):
            raise ValueError(f"{name} and y have different {dim!r} coordinates; align them first, as with reindex_like")
    features = [str(label) for label in given[extra[0]].values] if extra and extra[0] in given.coords else None
    if given.dims in ((), (sample,)):
        return given.data, None
    if given.dims == (*dims, *extra):
        return given.data, features
    return given.variable.set_dims([*dims, *extra]).data, features
