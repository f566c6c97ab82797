"""Lining up new points with the datasets of a fit, so that the two broadcast."""

from typing import Any

import jax
import numpy as np

from jaxfit.inputs import tables
from jaxfit.inputs.arguments import Source, columns_in, read
from jaxfit.inputs.labels import combined, encode_columns, positions_among
from jaxfit.inputs.values import KindError
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array, namespace
from jaxfit.problem import Estimate
from jaxfit.result.context import Context

LINE = ("origin", "level", "coef", "local_coef")
BAND = (*LINE, "level_error", "tilt", "root", "n_obs", "n_fitted", "scale", "sigma")


class Points:
    """Reads the arguments of `predict` and its kin. `estimate` broadcasts against all that has been read."""

    def __init__(self, estimate: Estimate, context: Context, names: tuple[str, ...], groups: Any, data: Any) -> None:
        self._context, self._seen = context, [data, groups]
        self._shape = estimate["status"].shape
        self._axis, self._lined_up = context.axis, context.window is not None
        dims = context.dimensions
        indexes = {} if dims is None else {k: v for k, v in dims.coords.indexes.items() if k != dims.sample}
        table = None if data is None else tables.as_table(data)
        self._source = Source(table) if dims is None else Source(table, dims.names, indexes, dims.sample)
        self.estimate = {name: estimate[name] for name in names if name in estimate}
        if groups is not None and context.window is None:
            self._spread_over_rows(groups)

    def _spread_over_rows(self, groups: Any) -> None:
        if self._context.groups is None:
            raise ValueError("groups= has a meaning only after a grouped fit")
        codes, parts = encode_columns(columns_in("groups", groups, self._source)[0])
        known = combined(list(self._context.groups.columns.values()))
        rows = np.append(positions_among(combined(parts), known), -1)[codes]
        axis = self._axis % len(self._shape)
        self.estimate = {name: namespace(v).take(v, rows, axis) for name, v in self.estimate.items()}
        unknown, level = (rows < 0).reshape(-1, *[1] * (-1 - self._axis)), self.estimate["level"]
        self.estimate["level"] = namespace(level).where(unknown, np.nan, level)
        self._shape, self._lined_up = level.shape, True

    def x(self, given: Any) -> Double:
        context, form = self._context, self._context.form
        if tables.library_of(given) and hasattr(given, "columns") and context.x_names:
            self._source = self._source._replace(table=tables.as_table(given))
            given = context.x_names[0] if form.flat_x else _own_spelling(context.x_names, self._source.table)
        value = self._read("x", given)
        shape = value.high.shape
        if form.flat_x or (form.features == 1 and (len(shape) < 2 or shape[-1] != 1)):
            value = value.map(lambda part: part[..., None])
        elif shape[-1:] != (form.features,):
            raise ValueError(f"The fit has {form.features} features, so x needs a last axis of that size; got {shape}")
        return self._line_up("x", value, 1)

    def per_point(self, name: str, given: Any) -> Double:
        return self._line_up(name, self._read(name, given), 0)

    def _read(self, name: str, given: Any) -> Double:
        if type(given) is not np.ndarray:
            self._seen.append(given)
            tables.check_same_order(self._seen)
        values = read(name, given, self._source, self._context.per).values
        if name == "x" and values.time not in ("", self._context.x_time):
            raise KindError(f"x holds {values.time}, but the fit was made on {self._context.x_time or 'plain numbers'}")
        level = self.estimate["level"]
        if not isinstance(level, jax.Array) and not isinstance(values.array, jax.core.Tracer):
            return values._replace(array=np.asarray(values.array)).double()
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(level.dtype))
        values = values.floats(dtype)
        low = np.zeros((), dtype) if values.low is None else values.low
        if name == "x" and level.dtype != dtype:  # a float64 fit inside a float32 trace
            origin = self.estimate["origin"]
            self.estimate["origin_low"] = origin - origin.astype(dtype)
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
                raise ValueError("This fit has a line for each group: pass groups= to say which each row belongs to")
            self._axis = -1
        axis = self._axis % (len(self._shape) + 1)
        self.estimate = {name: namespace(v).expand_dims(v, axis) for name, v in self.estimate.items()}
        self._shape, self._lined_up = self.estimate["level"].shape, True

    def noise(self, weights: Any, sigma: Any) -> Array:
        """The deviation of a new observation."""
        absolute = self._context.form.weighting == "sigma"
        if (weights if absolute else sigma) is not None:
            raise ValueError("Describe new points as the fit did: with sigma after sigma, otherwise with weights")
        if not absolute:
            given = 1.0 if weights is None else self.per_point("weights", weights).high
            return self.estimate["scale"] / given**0.5
        if sigma is not None:
            return self.per_point("sigma", sigma).high
        if "sigma" not in self.estimate:
            raise ValueError("The fit had an error bar for each point, so pass sigma= for the new points too")
        return self.estimate["sigma"]


def _own_spelling(names: tuple[str, ...], table: Any) -> Any:
    """The fit's columns in the fit's order. Columns that are numbered rather than named stay in place."""
    return list(names) if all(isinstance(name, str) for name in tables.names_of(table)) else table.to_native()
