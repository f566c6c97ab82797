"""What pickles hold: a version, and plain values that name no internal class.

The keys are the fields of the live classes, so renaming one changes the format: raise `VERSION`, and migrate.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

import jaxfit
from jaxfit.contract import Design, Errors, Estimate, Form, Grouping, Method
from jaxfit.fitted.kept import Kept, Recipe
from jaxfit.inputs.context import COLUMNS, Context, Dimensions, Encoding, Formula, Groups, Marks, RowIndex
from jaxfit.model import Line

VERSION = 2

State = dict[str, Any]


def _check_version(state: State) -> None:
    if (version := state["format_version"]) > VERSION:
        raise ValueError(
            f"This was stored in format version {version}, by a newer jaxfit. "
            f"jaxfit {jaxfit.__version__} reads versions up to {VERSION}; upgrade it"
        )


def of_arrays(arrays: dict[str, Any]) -> State:
    """The state of nested dicts of arrays, which remembers whether they were JAX's."""
    in_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays))
    return {"format_version": VERSION, "arrays": jax.tree.map(on_host, arrays), "in_jax": in_jax}


def arrays_from(state: State) -> dict[str, Any]:
    _check_version(state)
    return jax.device_put(state["arrays"]) if state["in_jax"] else state["arrays"]


def on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, jax.Array) else value


def public_name(value: Any) -> Any:
    """The name by which jaxfit exports a class or a function. A user's own stays what it is."""
    name = getattr(value, "__name__", None)
    return name if name in jaxfit.__all__ and getattr(jaxfit, name) is value else value


def of_fit(estimate: Estimate, context: Context, kept: Kept | None, gives_jax: bool) -> State:
    arrays = {"estimate": estimate._asdict() | {"errors": estimate.errors._asdict()}, "kept": kept and kept.fields}
    groups, dimensions = context.groups, context.dimensions
    call = context._asdict() | {
        "form": _of_form(context.form),
        "method": public_name(context.method),
        "groups": groups and vars(groups) | {"codes": on_host(groups.codes)},
        "dimensions": dimensions and vars(dimensions) | {"coords": of_coordinates(dimensions.coords)},
        "rows": context.rows and context.rows.index,
        "marks": [dict(vars(one)) for one in context.marks],
        "formula": context.formula and dataclasses.asdict(context.formula),
    }
    return of_arrays(arrays) | {"context": call, "recipe": kept and _of_recipe(kept.recipe), "gives_jax": gives_jax}


def fit_from(state: State) -> tuple[Estimate, Context, Kept | None, bool]:
    arrays, call = arrays_from(state), state["context"]
    estimate = Estimate(**arrays["estimate"] | {"errors": Errors(**arrays["estimate"]["errors"])})
    method, groups, dimensions = call["method"], call["groups"], call["dimensions"]
    parts = {
        "form": _form_from(call["form"]),
        "method": getattr(jaxfit, method) if isinstance(method, str) else method,
        "groups": groups and Groups(**groups),
        "dimensions": dimensions and Dimensions(**dimensions | {"coords": _coordinates_from(dimensions["coords"])}),
        "rows": None if call["rows"] is None else RowIndex(call["rows"]),
        "marks": _marks_from(call, estimate.status.shape),
        "formula": call.get("formula") and _formula_from(call["formula"]),
    }
    kept = state["recipe"] and Kept(arrays["kept"], _recipe_from(**state["recipe"]))
    return estimate, Context(**call | parts), kept, state["gives_jax"]


def _marks_from(call: State, shape: tuple[int, ...]) -> tuple[Marks, ...]:
    """Before there were marks, several names of y labelled the first axis."""
    if "marks" in call:
        return tuple(Marks(**one) for one in call["marks"])
    names = call["y_names"]
    return (Marks(-len(shape), COLUMNS, np.array(names, object)),) if (len(names),) == shape[:1] > (1,) else ()


def _formula_from(state: State) -> Formula:
    sides: State = {side: state[side] and Encoding(**state[side]) for side in ("left", "right")}
    return Formula(**state | sides)


def _of_form(form: Form) -> State:
    return {"design": form.design._asdict(), "weighting": form.weighting, "ticks": form.ticks}


def _form_from(state: State) -> Form:
    return Form(Design(**state["design"]), state["weighting"], state["ticks"])


def _of_recipe(recipe: Recipe) -> State:
    grouping = recipe.grouping and tuple(map(on_host, recipe.grouping))
    return vars(recipe) | {"form": _of_form(recipe.form), "grouping": grouping}


def _recipe_from(
    form: State, axis: int, grouping: tuple | None, window: int | None, settings: State | None = None
) -> Recipe:
    return Recipe(_form_from(form), axis, Grouping(*grouping) if grouping else None, window, settings or {})


def of_coordinates(coords: Any) -> State:
    """xarray's, each as (dims, values, attrs, encoding). An index that no NumPy array can hold stays pandas'."""
    variables, indexes = coords.variables, {dim: coords.indexes[dim] for dim in coords.dims if dim in coords.indexes}
    stacked = {dim: index for dim, index in indexes.items() if index.nlevels > 1}
    levels = {name for dim, index in stacked.items() for name in (dim, *index.names)}
    special = {dim for dim, index in indexes.items() if not isinstance(index.dtype, np.dtype)}
    plain = {
        name: (one.dims, indexes[name] if name in special else one.values, dict(one.attrs), dict(one.encoding))
        for name, one in variables.items()
        if name not in levels
    }
    return {"variables": plain, "stacked": stacked}


def _coordinates_from(state: State) -> Any:
    import xarray

    coords = xarray.Dataset(coords=state["variables"])
    for dim, index in state["stacked"].items():
        coords = coords.assign_coords(xarray.Coordinates.from_pandas_multiindex(index, dim))
    return coords.coords


def of_attributes(attributes: dict[str, Any]) -> State:
    """The state of an estimator."""
    return {"format_version": VERSION, "attributes": {name: _tagged(value) for name, value in attributes.items()}}


def attributes_from(state: State) -> dict[str, Any]:
    _check_version(state)
    return {name: _untagged(*tagged) for name, tagged in state["attributes"].items()}


def _tagged(value: Any) -> tuple:
    """A parameter or a method's setting, as its kind and then its parts."""
    if isinstance(value, Method) and isinstance(name := public_name(type(value)), str):
        return "method", name, {spec.name: _tagged(getattr(value, spec.name)) for spec in dataclasses.fields(value)}
    if isinstance(value, Line):
        return "line", *map(_tagged, value)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return "key", np.asarray(jax.random.key_data(value)), str(jax.random.key_impl(value))
    if isinstance(value, jax.Array):
        return "jax", np.asarray(value)
    if callable(value) and isinstance(name := public_name(value), str):
        return "public", name
    return "value", value


def _untagged(kind: str, value: Any, more: Any = None) -> Any:
    match kind:
        case "method":
            return getattr(jaxfit, value)(**{name: _untagged(*setting) for name, setting in more.items()})
        case "line":
            return Line(_untagged(*value), _untagged(*more))
        case "key":
            return jax.random.wrap_key_data(value, impl=more)
        case "jax":
            return jax.device_put(value)
        case "public":
            return getattr(jaxfit, value)
    return value
