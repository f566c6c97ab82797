"""Lining up new points with the datasets of a fit, so that the two broadcast."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxfit.contract import Estimate
from jaxfit.fitted.labelled import Placed, labelled
from jaxfit.inputs import formulas, tables
from jaxfit.inputs.arguments import Lookup
from jaxfit.inputs.columns import are_names, own_labels
from jaxfit.inputs.context import Context
from jaxfit.inputs.dimensions import Alignment
from jaxfit.inputs.matching import GROUPS_NEEDED, group_columns, group_positions, on_the_fitted_scale, order_of
from jaxfit.inputs.values import Values
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array, namespace

LINE = ("origin", "level", "coef", "local_coef", "aliases")
BAND = (*LINE, "errors", "n_obs", "scale", "n_fitted", "dof", "sigma", "weight")
PLAIN = (np.ndarray, type(None), float, int, list, Double)
"""Arguments that are known at a glance to carry no labels."""


class NewPoints:
    """Reads the arguments of `predict` and its kin. `estimate` broadcasts against all that has been read.

    A `Double` has been read already: it holds the points of a single dataset, in the units of the fit.
    """

    def __init__(
        self,
        estimate: Estimate,
        context: Context,
        names: tuple[str, ...],
        groups: Any,
        data: Any,
        x: Any = None,
        y: Any = None,
    ) -> None:
        self._context, self._seen = context, [data, groups]
        self._shape = estimate.status.shape
        self._rank, self._given = len(self._shape), (y, x, data)
        self._are_plain = data is groups is None and type(x) in PLAIN and type(y) in PLAIN
        self._axis, self._lined_up = context.axis, context.window is not None
        alignment = None
        if (dims := context.dimensions) is not None:
            indexes = {dim: index for dim, index in dims.coords.indexes.items() if dim != dims.sample}
            alignment = Alignment(dims.names, indexes, dims.sample)
        self._x_table = tables.as_table(x) if _holds_columns(x) else None  # once, as it may run a query
        table = self._x_table if data is None else tables.as_table(data)
        if table is None and not self._are_plain:
            table = next((found for given in (y, x) if (found := own_labels(given)) is not None), None)
        self._lookup = Lookup(table, alignment)
        self.estimate = _only(estimate, names)
        if context.window is None:
            of_rows = table is not None and (x is None or data is None or are_names(x, table) is not None)
            if groups is None and of_rows and context.groups and context.groups.by_name:
                groups = group_columns(context.groups, table)
            if groups is not None:
                self._spread_over_rows(groups)

    @property
    def lacks_groups(self) -> bool:
        return self._context.groups is not None and not self._lined_up

    def labelled(self, values: Any) -> Any:
        """Values at the points that have been read, as a DataArray or a pandas object if those came as one."""
        if self._are_plain:
            return values
        has_points = self._lined_up or np.ndim(values) > self._rank
        return labelled(values, Placed(self._context, self._rank, self._axis if has_points else None), self._given)

    def _spread_over_rows(self, groups: Any) -> None:
        if self._context.groups is None:
            raise ValueError("groups= has a meaning only after a grouped fit")
        if not self._shape[self._axis]:
            raise ValueError("This fit has no groups, as none of its rows had a label")
        rows = group_positions(self._context.groups, groups, self._lookup)
        axis = self._axis % len(self._shape)
        self.estimate = self.estimate.map(lambda values: namespace(values).take(values, rows, axis))
        unknown, level = (rows < 0).reshape(-1, *[1] * (-1 - self._axis)), self.estimate.level
        self.estimate = self.estimate._replace(level=namespace(level).where(unknown, np.nan, level))
        self._shape, self._lined_up = level.shape, True

    def x(self, given: Any) -> Double:
        if isinstance(given, Double):
            return given
        form, names = self._context.form, self._context.x_names
        if self._context.encodes_x:
            return self._encoded(given)
        if given is None or (_holds_columns(given) and names):
            given = self._fitted_columns(given)
        elif len(names) > 1 and (index := tables.index_of(given)) is not None and set(index) == set(names):
            given = given[list(names)].to_numpy()  # a row of a pandas table
        value, found = self._read("x", given)
        shape = value.high.shape
        if form.design.flat_x or (form.features == 1 and (len(shape) < 2 or shape[-1] != 1)):
            value = value.map(lambda part: part[..., None])
        elif shape[-1:] != (form.features,):
            raise ValueError(f"The fit has {form.features} features, so x needs a last axis of that size; got {shape}")
        elif not tables.is_table(given) and (order := order_of(names, found)) is not None:
            value = value.map(lambda part: part[..., order] if part.ndim else part)
        return self._line_up("x", value, 1)

    def _encoded(self, given: Any) -> Double:
        """The columns of a formula, from a table or from the values of its only variable."""
        formula = self._context.formula
        assert formula is not None
        if (index := tables.index_of(given)) is not None and given.ndim == 1 and _names_all(index, formula.variables):
            given = self._x_table = given.to_dict()  # a row of a pandas table
        if given is None or _holds_columns(given):
            self._seen.append(given)
            self._lookup = self._lookup._replace(table=self._lookup.table if given is None else self._x_table)
            variables = [] if self._lookup.table is None else [self._lookup.columns("x", n) for n in formula.variables]
        else:
            variables = [self._lookup.columns("x", given)]
        if len(variables) != len(formula.variables):
            raise ValueError(f"The formula needs a table that has {list(formula.variables)}")
        found, _ = formulas.encode(formula, [one.arrays[0] for one in variables], self._context.per, self._axis)
        value = self._in_precision("x", found.values)
        return self._line_up("x", value.map(lambda part: part[..., None]) if len(found.names) == 1 else value, 1)

    def _fitted_columns(self, table: Any) -> Any:
        names = self._context.x_names
        if table is not None:
            self._lookup = self._lookup._replace(table=self._x_table)
        if self._lookup.table is None or not names:
            raise ValueError("Pass x; or, after a fit of named columns, a table that has them")
        if self._context.form.design.flat_x and len(names) == 1:
            return names[0]
        numbered = not all(isinstance(name, str) for name in tables.names_of(self._lookup.table))
        return table if numbered and table is not None else list(names)

    def y(self, given: Any) -> Double:
        """By default the columns that were fitted."""
        names = self._context.y_names
        are_several = self._context.columns is not None
        if formulas.means_the_response(given, self._context.formula) and self._lookup.table is not None:
            assert self._context.formula is not None
            given = formulas.response(self._context.formula, self._lookup.table, self._context.per)[0]
        if given is None:
            if self._lookup.table is None or not names:
                raise ValueError("Pass y; or, after a fit of named columns, a table that has them")
            given = list(names) if are_several else names[0]
        if not are_several or isinstance(given, Double):
            return self.per_point("y", given)
        value, found = self._read("y", given)
        if found and value.high.ndim == 2:  # a column for each dataset
            if (order := order_of(names, found)) is not None:
                value = value.map(lambda part: part[..., order] if part.ndim else part)
            value = value.map(lambda part: part.T) if self._context.axis == -1 else value
        return self._line_up("y", value, 0)

    def per_point(self, name: str, given: Any) -> Double:
        return given if isinstance(given, Double) else self._line_up(name, self._read(name, given)[0], 0)

    def _read(self, name: str, given: Any) -> tuple[Double, tuple[str, ...]]:
        if type(given) is not np.ndarray:
            self._seen.append(given)
            tables.check_same_order(self._seen)
        found = self._lookup.read(name, given, self._context.per)
        return self._in_precision(name, on_the_fitted_scale(name, found, self._context)), found.names

    def _in_precision(self, name: str, values: Values) -> Double:
        level = self.estimate.level
        if not isinstance(level, jax.Array) and not isinstance(values.array, jax.core.Tracer):
            return values._replace(array=np.asarray(values.array)).double()
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(level.dtype))
        values = values.floats(dtype)
        low = np.zeros((), dtype) if values.low is None else values.low
        if name == "x" and level.dtype != dtype:  # a float64 fit inside a float32 trace
            origin = self.estimate.origin
            self.estimate.extras["origin_low"] = origin - origin.astype(dtype)
        return Double(values.array, low)

    def _line_up(self, name: str, value: Double, tail: int) -> Double:
        shape = value.high.shape[: value.high.ndim - tail]
        if not shape or not (self._shape or self._lined_up):
            return value
        if not self._lined_up:
            self._add_sample_axis(shape)
        given = shape
        if len(shape) == 1:
            shape += (1,) * (-1 - self._axis)
            value = value.map(lambda part: part.reshape(shape + part.shape[1:]) if part.ndim > tail else part)
        elif len(shape) != len(self._shape):
            shape = (-1,)
        if any(a != b and 1 not in (a, b) for a, b in zip(shape[::-1], self._shape[::-1], strict=False)) or -1 in shape:
            axis = self._axis % len(self._shape)
            wanted = ", ".join("n" if (i, size) == (axis, 1) else str(size) for i, size in enumerate(self._shape))
            raise ValueError(f"{name} has points in the shape {given}, which does not match the fit's ({wanted})")
        return value

    def _add_sample_axis(self, shape: tuple[int, ...]) -> None:
        groups = self._context.groups
        if groups is not None:
            if shape == (groups.rows,):
                raise ValueError(GROUPS_NEEDED)
            self._axis = -1
        axis = self._axis % (len(self._shape) + 1)
        self.estimate = self.estimate.map(lambda values: namespace(values).expand_dims(values, axis))
        self._shape, self._lined_up = self.estimate.level.shape, True

    def noise(self, weights: Any, sigma: Any) -> Array:
        """The deviation of a new observation."""
        absolute = self._context.form.weighting == "sigma"
        if (weights if absolute else sigma) is not None:
            raise ValueError("Describe new points as the fit did: with sigma after sigma, otherwise with weights")
        if not absolute:
            given = self._usual_weight() if weights is None else self._positive("weights", weights)
            return self.estimate.scale / given**0.5
        if sigma is not None:
            return self._positive("sigma", sigma)
        if "sigma" not in self.estimate.extras:
            raise ValueError("The fit had an error bar for each point, so pass sigma= for the new points too")
        return self.estimate.extras["sigma"]

    def _usual_weight(self) -> Array | float:
        """That of every fitted point. Under a trace nothing can be raised, so unequal weights give NaN."""
        if self._context.form.weighting is None:
            return 1.0
        weight = self.estimate.extras.get("weight", np.array(np.nan))
        with jax.ensure_compile_time_eval():
            if not isinstance(weight, jax.core.Tracer) and (weight != weight).any():
                raise ValueError("The fit was weighted, so pass weights= for the new points too, on the same scale")
        return weight

    def _positive(self, name: str, given: Any) -> Array:
        values = self.per_point(name, given).high
        if not isinstance(values, jax.core.Tracer) and (values < 0).any():
            raise ValueError(f"{name} cannot be negative")
        return values


def _only(estimate: Estimate, names: tuple[str, ...]) -> Estimate:
    """With None for the other arrays, so that they are not repeated for each new point."""
    unused: dict[str, Any] = {name: None for name in Estimate._fields if name not in names}
    unused["extras"] = {name: values for name, values in estimate.extras.items() if name in names}
    return estimate._replace(**unused)


def _names_all(index: Any, names: tuple[str, ...]) -> bool:
    return index.dtype.kind == "O" and all(name in index for name in names)


def _holds_columns(given: Any) -> bool:
    return tables.is_table(given) or isinstance(given, Mapping)
