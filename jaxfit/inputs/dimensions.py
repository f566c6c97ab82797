"""xarray input: arrays are matched to y by the names of their dimensions."""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.inputs.columns import Columns
from jaxfit.inputs.containers import is_labelled


class Alignment(NamedTuple):
    """The dimensions of y, their pandas indexes by name, the one along which the points lie, and all coordinates."""

    dims: tuple
    indexes: Any
    sample: Any
    coords: Any = None


def alignment_of(xs: list, y: Columns, axis: Any) -> Alignment | None:
    """None unless y is one DataArray."""
    if y.several or not is_labelled(array := y.arrays[0]):
        return None
    return Alignment(array.dims, array.indexes, _sample_dimension(xs, array, axis), array.coords)


def _sample_dimension(xs: list, y: Any, axis: Any) -> Any:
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


def align(name: str, columns: Columns, to: Alignment | None) -> Columns:
    """With the data of each DataArray in its place, and the names that it carried if the columns had none."""
    if not any(map(is_labelled, columns.arrays)):
        return columns
    arrays, names = list(columns.arrays), columns.names
    for place, array in enumerate(arrays):
        if is_labelled(array):
            arrays[place], own_names = _by_position(name, array, to or _alone(name, array))
            names = names or own_names
    return Columns(arrays, names, columns.several)


def _alone(name: str, given: Any) -> Alignment:
    if given.ndim > 1:
        raise ValueError(f"{name} has named dimensions {given.dims} but y has none; pass both as DataArrays")
    return Alignment(given.dims, {}, given.dims[0] if given.ndim else None)


def _by_position(name: str, given: Any, to: Alignment) -> tuple[Any, tuple[str, ...]]:
    """The data of `given` with its axes in y's order, and the names of its features, or else its own."""
    dims, indexes, sample, _ = to
    extra = [dim for dim in given.dims if dim not in dims]
    if len(extra) > (name == "x") or (given.ndim and sample not in given.dims and name in ("x", "groups")):
        raise ValueError(
            f"{name} has dimensions {given.dims}, which do not match y's {dims} with points along {sample!r}"
        )
    for dim, index in given.indexes.items():
        if dim in given.dims and dim in indexes and not index.equals(indexes[dim]):
            raise ValueError(f"{name} and y have different {dim!r} coordinates; align them first, as with reindex_like")
    if extra:
        names = tuple(map(str, given[extra[0]].values)) if extra[0] in given.coords else ()
    else:
        names = () if given.name is None else (str(given.name),)
    in_order = given.dims in ((), (sample,), (*dims, *extra))
    return given.data if in_order else given.variable.set_dims([*dims, *extra]).data, names
