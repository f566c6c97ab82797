"""The user's x and y again, split among the datasets of a fit, for plots."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit import inputs
from jaxfit.contract import Data
from jaxfit.inputs import formulas, tables, times
from jaxfit.inputs.arguments import Lookup
from jaxfit.inputs.containers import is_labelled
from jaxfit.inputs.context import CATEGORIES, Context
from jaxfit.inputs.dimensions import Alignment
from jaxfit.inputs.matching import GROUPS_NEEDED, check_x, group_columns, group_positions
from jaxfit.inputs.values import Values
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array
from jaxfit.report.figures import Axis


class Observed(NamedTuple):
    x: Double
    """(n, features)"""
    y: Double
    sigma: Array | None
    sigma_x: Array | None
    weights: Array | None
    along: Array | None = None
    """What to draw against: the only feature, or the only variable of a formula."""


class Observations:
    """Reads x, y, weights and error bars by the rules of `fit`."""

    def __init__(
        self,
        context: Context,
        shape: tuple[int, ...],
        given: dict[str, Any],
        groups: Any,
        data: Any,
        sigma: Array | None,
    ) -> None:
        """`sigma` is each dataset's error bar, for where none is given."""
        if context.formula is not None and tables.is_table(given["x"]) and data is None:
            given, data = given | {"x": None}, given["x"]
        if data is not None:
            data = tables.as_table(data)
            given = given | _remembered(context, given, data)
        if given["x"] is None or given["y"] is None:
            raise ValueError("A fit does not keep its points: call plot(x, y), or plot(data=table)")
        given = {name: np.asarray(v) if isinstance(v, jax.Array) else v for name, v in given.items() if v is not None}
        named = context.dimensions is not None and is_labelled(given["y"])
        axis = context.dimensions.sample if named and context.dimensions else context.axis
        prepare = partial(inputs.prepare, given, table=data, axis=axis, degree=1, intercept=True, per=context.per)
        found = prepare(formula=context.formula if context.encodes_x else None)
        drawn = found if found.data.form.features == 1 else None
        if context.encodes_x and _has_one_variable(context):
            drawn = prepare()
        self._drawn = drawn and drawn.data
        self.draws_a_variable = drawn is not None and drawn is not found
        self._data, self._context, self._sigma = found.data, context, sigma
        self._codes = _codes(context, groups, found.lookup, found.data.n)

        batch = list(shape)
        if context.groups is not None:
            del batch[context.axis]
        if found.data.batch not in (tuple(batch), ()):
            raise ValueError(f"x and y hold a batch of shape {found.data.batch}, but the fit's is {tuple(batch)}")
        self.are_shared = bool(shape) and not found.data.batch and context.groups is None
        """One dataset serves the whole batch, as after `jax.vmap` over a setting."""
        if found.data.form.features != context.form.features:
            raise ValueError(f"The fit has {context.form.features} features, but x has {found.data.form.features}")
        if len(found.x_names) > 1 and found.x_names != context.x_names and set(found.x_names) == set(context.x_names):
            raise ValueError(f"x needs its columns in the order of the fit, {list(context.x_names)}")
        check_x(found.x_times, found.x_names, context)
        shown = drawn or found
        x_names, y_names = shown.x_names or context.x_names, found.y_names or context.y_names
        if context.formula is not None:
            x_names = context.formula.variables if shown is not found else x_names
            y_names = context.y_names
        self.x_axis = axis_of(x_names[0] if x_names else "x", times.foremost(shown.x_times), context.per)
        self.y_name = y_names[0] if len(y_names) == 1 else "y"

    def __getitem__(self, index: tuple[int, ...]) -> Observed:
        """The points of one dataset of the fit."""
        dataset = self._dataset(self._data, index)
        if self._drawn is None:
            return dataset
        drawn = dataset if self._drawn is self._data else self._dataset(self._drawn, index)
        return dataset._replace(along=drawn.x.high[:, 0])

    def _dataset(self, data: Data, index: tuple[int, ...]) -> Observed:
        place = list(index)
        rows = slice(None) if self._codes is None else np.flatnonzero(self._codes == place.pop(self._context.axis))
        place = place[: len(data.batch)]
        fields = {
            name: np.asarray(v[tuple(i if size > 1 else 0 for i, size in zip(place, v.shape, strict=False))])[rows]
            for name, v in data.fields.items()
        }
        x, y = (
            Values(fields[name], ticks, low=fields.get(f"{name}_low")).double()
            for name, ticks in zip("xy", data.form.ticks, strict=True)
        )
        sigma = fields.get("sigma", None if self._sigma is None else self._sigma[index])
        return Observed(x, y, sigma, fields.get("sigma_x"), fields.get("weights"))


def _has_one_variable(context: Context) -> bool:
    """Whether all of a formula's terms come from one column of numbers or times."""
    assert context.formula is not None and context.formula.right is not None
    kinds = list(context.formula.right.kinds.values())
    return len(kinds) == 1 and kinds[0] != CATEGORIES


def _remembered(context: Context, given: dict[str, Any], table: Any) -> dict[str, Any]:
    """The columns that were fitted, in place of a missing x or y."""
    formula = context.formula
    known = {"x": context.x_names if formula is None else formula.variables, "y": context.y_names}
    found = {k: v[0] if len(v) == 1 else list(v) for k, v in known.items() if v and given[k] is None}
    if formula is not None and formulas.means_the_response(given["y"], formula):
        found["y"] = formulas.response(formula, table, context.per)[0]
    return found


def _codes(context: Context, groups: Any, lookup: Lookup, n: int) -> np.ndarray | None:
    """Each row's position among the fit's groups."""
    if context.groups is None:
        if groups is not None:
            raise ValueError("groups= has a meaning only after a grouped fit")
        return None
    groups = group_columns(context.groups, lookup.table) if groups is None else groups
    if groups is None:
        raise ValueError(GROUPS_NEEDED)
    codes = group_positions(context.groups, groups, lookup)
    if len(codes) != n:
        raise ValueError(f"groups has {len(codes)} labels, but there are {n} points")
    return codes


def axis_of(name: str, time: str, per: str) -> Axis:
    if times.are_dates(time):
        return Axis(name, times.real_seconds_per(per, time))
    return Axis(f"{name} ({per}s)" if time else name)


def positions(given: Any, name: str, per: str, data: Any = None) -> tuple[Axis, Array]:
    """Numbers, dates or durations as places along an axis."""
    lookup = Lookup(None if data is None else tables.as_table(data))
    if is_labelled(given):
        lookup = Lookup(None, Alignment(given.dims, {}, given.dims[0]))
    values, names, *_ = lookup.read("x", given, per)
    return axis_of(names[0] if names else name, values.time, per), values.double().high
