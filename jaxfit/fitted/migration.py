"""From format version 1, which pickled the classes of jaxfit 0.1.0 as they were, to the state of version 2.

`jaxfit/result/` and `jaxfit/problem.py` stand in for those classes. A `Lines` was just its arrays in order.
"""

from typing import Any

from jaxfit.fitted import state
from jaxfit.fitted.fit import Fit
from jaxfit.fitted.state import State
from jaxfit.inputs.labels import plain_type

COMMON = ("status", "n_obs", "coef", "intercept", "scale", "r2", "origin", "level", "local_coef")
ERRORS = {"level_error": "level_error", "tilt": "level_root", "root": "root"}
UNCHANGED = ("axis", "window", "x_names", "y_names", "per", "x_time", "library")


def open_fit(estimate: dict[str, Any], context: Any, kept: dict[str, Any] | None) -> Fit:
    groups, dimensions, recipe = context.groups, context.dimensions, context.recipe
    call = {name: getattr(context, name) for name in UNCHANGED} | {
        "form": _form(context.form) | {"ticks": (1.0, 1.0)},
        "method": state.public_name(context.method),
        "groups": groups and _groups(**vars(groups)),
        "dimensions": dimensions and vars(dimensions) | {"coords": state.of_coordinates(dimensions.coords)},
        "rows": context.rows and context.rows.index,
        "x_times": (),  # the calendar is not known; see inputs/matching.py
        "y_time": "",
    }
    if recipe is not None:
        recipe = {
            "form": _form(context.form),
            "axis": recipe.axis,
            "grouping": recipe.grouping,
            "window": recipe.window,
        }
    arrays = state.of_arrays({"estimate": _estimate(dict(estimate)), "kept": kept})
    return Fit(*state.fit_from(arrays | {"context": call, "recipe": recipe, "gives_jax": context.gives_jax}))


def _estimate(rest: dict[str, Any]) -> State:
    common = {name: rest.pop(name, None) for name in COMMON}
    errors = {new: rest.pop(old) for old, new in ERRORS.items()}
    per_point = {"inliers": rest.pop("inliers")} if "inliers" in rest else {}
    return common | {"errors": errors, "per_point": per_point, "extras": rest}


def _form(old: Any) -> State:
    design = {name: getattr(old, name) for name in ("features", "degree", "intercept", "flat_x")}
    return {"design": design, "weighting": old.weighting, "ticks": old.ticks}


def _groups(types: dict[str, Any] | None = None, by_name: bool = False, **rest: Any) -> State:
    plain = {name: None if dtype is None else plain_type(dtype) for name, dtype in (types or {}).items()}
    return rest | {"types": plain, "by_name": by_name}


def of_regressor(stored: dict[str, Any]) -> State:
    """Version 1 was the bare attributes. The method is built anew, and so gets the settings that came later."""
    return stored if "format_version" in stored else state.of_attributes(stored)
