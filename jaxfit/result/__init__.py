"""`Fit`: the result of every method and layout."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxfit import inference, layout
from jaxfit.contract import Data, Estimate
from jaxfit.inputs import times
from jaxfit.inputs.values import as_key
from jaxfit.numerics.floats import Array, namespace
from jaxfit.result import showing
from jaxfit.result.indexing import select
from jaxfit.result.points import BAND, GROUPS_NEEDED, LINE, Points
from jaxfit.result.values import FitValues


def in_place_of_samples(estimate: Estimate, axis: int, by_window: bool) -> Estimate:
    """Move the last batch axis, of groups or windows, to where y had its points."""
    if axis == -1:
        return estimate
    rank = estimate.status.ndim
    moved = estimate if by_window else estimate._replace(per_point={})
    moved = moved.map(lambda values: namespace(values).moveaxis(values, rank - 1, axis % rank))
    return moved if by_window else moved._replace(per_point=estimate.per_point)


def _check_level(level: float) -> None:
    if isinstance(level, str) or (not isinstance(level, jax.core.Tracer) and not 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")


@jax.tree_util.register_pytree_node_class
class Fit(FitValues):
    """An immutable pytree whose fields have the batch's shape. `f[i]` is one dataset's fit."""

    __slots__ = ()

    def tree_flatten(self) -> tuple[tuple, Any]:
        if (
            self._context.gives_jax
        ):  # the same tree as a traced fit gives, so that the two can meet in a loop or a branch
            return jax.device_put((self._estimate, self._kept)), self._context._replace(gives_jax=False)
        return (self._estimate, self._kept), self._context

    @classmethod
    def tree_unflatten(cls, context: Any, children: tuple) -> "Fit":
        return cls(children[0], context, children[1])

    def __getitem__(self, index: Any) -> "Fit":
        estimate = self._estimate
        if self._kept is not None and "picks" not in estimate.extras:
            estimate = estimate.with_extras(
                picks=namespace(estimate.status).arange(estimate.status.size).reshape(self.shape)
            )
        return Fit(*select(estimate, self._context, index), self._kept)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This is the fit of a single dataset, so it has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def conf_int(self, level: float = 0.95) -> Array:
        """(low, high) on a last axis, for the intercept and then each coefficient."""
        _check_level(level)
        method, recipe = self._context.method.interval_method(level), self._context.recipe
        if method is None or recipe is None or self._kept is None:
            return self._derive(inference.conf_int, level)
        fields = {name: v for name, v in self._kept.items() if v.size or not name.endswith("_low")}
        batch = np.broadcast_shapes(*(v.shape[: fields["y"].ndim - 1] for v in fields.values()))
        data = Data(fields, batch, fields["y"].shape[-1], self._context.form, self._estimate.level.dtype)
        estimate = layout.solve(data, method, as_key(0), recipe.grouping, recipe.window)
        if recipe.grouping is not None or recipe.window is not None:
            estimate = in_place_of_samples(estimate, recipe.axis, True)
        bounds = namespace(self._estimate.level).asarray(estimate.extras["bounds"])
        return self._given(
            bounds.reshape(-1, 2, 2)[self._estimate.extras["picks"]] if "picks" in self._estimate.extras else bounds
        )

    def predict(self, x: Any = None, *, groups: Any = None, data: Any = None) -> Array:
        """The fitted value at x, given in the form that `fit` took it. Rows of an unknown group get NaN."""
        fit = self._able_to_give(self._context.y_time, x)
        points = Points(fit._estimate, fit._context, LINE, groups, data, x)
        at = points.x(x)
        return self._dated(fit._derive(inference.predict, at, estimate=points.estimate), self._context.y_time)

    def residuals(self, x: Any, y: Any, *, groups: Any = None, data: Any = None) -> Array:
        """y - predict(x)."""
        points = Points(self._estimate, self._context, LINE, groups, data, x)
        if points.lacks_groups:
            raise ValueError(GROUPS_NEEDED)
        at, observed = points.x(x), points.per_point("y", y)
        x_shape, y_shape = at.high.shape[:-1], observed.high.shape
        same_points = (
            x_shape == y_shape
            if not self.shape
            else x_shape[self._context.axis :][:1] == y_shape[self._context.axis :][:1]
        )
        if x_shape and y_shape and not same_points:
            raise ValueError(f"x has points in the shape {x_shape} and y in the shape {y_shape}; they must agree")
        return self._derive(inference.residuals, at, observed, estimate=points.estimate)

    def interval(
        self,
        x: Any = None,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        weights: Any = None,
        sigma: Any = None,
        groups: Any = None,
        data: Any = None,
    ) -> tuple[Array, Array]:
        """(low, high) for the line at x, or with kind="prediction" for a new point of this weight or error bar."""
        _check_level(level)
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction'; got {kind!r}")
        if kind == "confidence" and (weights is not None or sigma is not None):
            raise ValueError("weights and sigma describe a new point, so they need kind='prediction'")
        fit = self._able_to_give(self._context.y_time, x, weights, sigma)
        points = Points(fit._estimate, fit._context, BAND, groups, data, x)
        at = points.x(x)
        noise = points.noise(weights, sigma) if kind == "prediction" else None
        low, high = fit._derive(inference.interval, at, noise, level, estimate=points.estimate)
        return self._dated(low, self._context.y_time), self._dated(high, self._context.y_time)

    def inverse(
        self,
        y: Any,
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
        groups: Any = None,
        data: Any = None,
    ) -> tuple[Array, Array, Array]:
        """(x, low, high) for one new reading y. The bounds are infinite, or NaT, if the slope could be zero."""
        _check_level(level)
        if self._context.form.terms != 1:
            raise ValueError("inverse needs a straight line in one x; with more terms, x is not determined by y")
        fit = self._able_to_give(self._context.x_time, y, weights, sigma)
        points = Points(fit._estimate, fit._context, BAND, groups, data)
        reading, noise = points.per_point("y", y), points.noise(weights, sigma)
        found = fit._derive(inference.inverse, reading, noise, level, estimate=points.estimate)
        return tuple(self._dated(part, self._context.x_time) for part in found)  # type: ignore[return-value]

    def _able_to_give(self, time: str, *arguments: Any) -> "Fit":
        """This fit; for dates, on the host and in float64."""
        if not times.are_dates(time):
            return self
        if any(isinstance(value, jax.core.Tracer) for value in (self._estimate.level, *arguments)):
            raise TypeError("The result would be dates, which cannot be traced; fit on numbers instead")
        estimate = self._estimate.map(lambda v: np.asarray(v, float if v.dtype.kind == "f" else None))
        return Fit(estimate, self._context._replace(gives_jax=False))

    def _dated(self, values: Array, time: str) -> Any:
        return times.as_dates(values, self._context.per, time) if times.are_dates(time) else values

    def equation(self, digits: int = 4) -> Any:
        """The fitted equation as text; an array of them for a batch."""
        return showing.equation(self, digits)

    def summary(self) -> str:
        """A table of the coefficients and their uncertainty, or of the first datasets of a batch."""
        return showing.summary(self)

    def plot(self, x: Any = None, y: Any = None, **options: Any) -> Any:
        """Draw the points, the line and its band with matplotlib. `docs/plots.md` lists the other kinds."""
        from jaxfit.result.plotting import plot

        return plot(self, x, y, **options)

    def to_frame(self) -> Any:
        """A row per dataset, in the kind of table that was fitted, or else in pandas."""
        return showing.to_frame(self)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` with the dimensions and coordinates that y had."""
        return showing.to_xarray(self)

    def __repr__(self) -> str:
        return showing.headline(self)

    def _repr_html_(self) -> str:
        return showing.html(self)
