"""`Fit`: the result of every method and layout."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxfit import inference
from jaxfit.fitted import state
from jaxfit.fitted.by_label import by_position
from jaxfit.fitted.indexing import select
from jaxfit.fitted.new_points import BAND, LINE, NewPoints
from jaxfit.fitted.values import FitValues
from jaxfit.inputs import times
from jaxfit.inputs.context import Context
from jaxfit.inputs.matching import GROUPS_NEEDED
from jaxfit.numerics.floats import Array, namespace
from jaxfit.report import tables, text
from jaxfit.report.summary import Page, summary
from jaxfit.report.terms import positions_of
from jaxfit.status import Status


def _check_level(level: float) -> None:
    if level is None or isinstance(level, str) or (not isinstance(level, jax.core.Tracer) and not 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")


@jax.tree_util.register_pytree_node_class
class Fit(FitValues):
    """An immutable pytree whose fields have the batch's shape. `f[i]` or `f["label"]` is one dataset's fit."""

    __slots__ = ()
    __module__ = "jaxfit"  # the name that pickles hold

    def tree_flatten(self) -> tuple[tuple, Context]:
        children = self._estimate, self._kept
        # The same leaves as a traced fit has, so that the two can meet in a loop or a branch.
        return jax.device_put(children) if self._gives_jax else children, self._context

    @classmethod
    def tree_unflatten(cls, context: Context, children: tuple) -> "Fit":
        return cls(children[0], context, children[1])

    def __getstate__(self) -> dict[str, Any]:
        return state.of_fit(self._estimate, self._context, self._kept, self._gives_jax)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        FitValues.__init__(self, *state.fit_from(stored))

    def __copy__(self) -> "Fit":
        return self

    def __deepcopy__(self, memo: dict) -> "Fit":
        """Not through the stored state, which would take arrays off their devices."""
        return Fit(*copy.deepcopy((self._estimate, self._context, self._kept), memo), self._gives_jax)

    def __getitem__(self, index: Any) -> "Fit":
        estimate, index = self._estimate, by_position(index, self._context, self.shape)
        if self._kept is not None and "picks" not in estimate.extras:
            estimate = estimate.with_extras(
                picks=namespace(estimate.status).arange(estimate.status.size).reshape(self.shape)
            )
        return Fit(*select(estimate, self._context, index), self._kept, self._gives_jax)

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
        kept = self._kept
        method = None if kept is None else self._context.method(**kept.recipe.settings).interval_method(level)
        picks = self._estimate.extras.get("picks")
        if method is None or self._kept is None:
            return self._derive(inference.conf_int, level)
        bounds = namespace(self._estimate.level).asarray(self._kept.bounds(method, self._estimate.level.dtype))
        bounds = bounds if picks is None else bounds.reshape(-1, 2, 2)[picks]
        too_few = self._estimate.status == int(Status.TOO_FEW_POINTS)  # the refit knows nothing of min_points
        return self._given(namespace(bounds).where(too_few[..., None, None], np.nan, bounds))

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the entries of `coef`."""
        return tuple(text.term_names(self._context))

    def test(self, terms: str | Iterable[str]) -> tuple[Array, Array]:
        """(statistic, pvalue) of the F test, on the fit's covariance, that these coefficients are all zero."""
        statistic, pvalue = self._derive(inference.f_test, np.array(positions_of(self._context, terms), np.int32))
        return statistic, pvalue

    def predict(self, x: Any = None, *, groups: Any = None, data: Any = None) -> Any:
        """The fitted value at x, given in the form that `fit` took it. Rows of an unknown group get NaN."""
        fit = self._able_to_give(self._context.y_time, x)
        points = NewPoints(fit._estimate, fit._context, LINE, groups, data, x)
        at = points.x(x)
        fitted = fit._derive(inference.predict, at, estimate=points.estimate)
        return points.labelled(self._dated(fitted, self._context.y_time))

    def residuals(self, x: Any = None, y: Any = None, *, groups: Any = None, data: Any = None) -> Any:
        """y - predict(x). With a table, both default to the columns that were fitted."""
        points = NewPoints(self._estimate, self._context, LINE, groups, data, x, y)
        if points.lacks_groups:
            raise ValueError(GROUPS_NEEDED)
        at, observed = points.x(x), points.y(y)
        x_shape, y_shape = at.high.shape[:-1], observed.high.shape
        same_points = (
            x_shape == y_shape
            if not self.shape
            else x_shape[self._context.axis :][:1] == y_shape[self._context.axis :][:1]
        )
        if x_shape and y_shape and not same_points:
            raise ValueError(f"x has points in the shape {x_shape} and y in the shape {y_shape}; they must agree")
        return points.labelled(self._derive(inference.residuals, at, observed, estimate=points.estimate))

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
    ) -> tuple[Any, Any]:
        """(low, high) for the line at x, or with kind="prediction" for a new point of this weight or error bar."""
        _check_level(level)
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction'; got {kind!r}")
        if kind == "confidence" and (weights is not None or sigma is not None):
            raise ValueError("weights and sigma describe a new point, so they need kind='prediction'")
        fit = self._able_to_give(self._context.y_time, x, weights, sigma)
        points = NewPoints(fit._estimate, fit._context, BAND, groups, data, x)
        at = points.x(x)
        noise = points.noise(weights, sigma) if kind == "prediction" else None
        ends = fit._derive(inference.interval, at, noise, level, estimate=points.estimate)
        low, high = (points.labelled(self._dated(end, self._context.y_time)) for end in ends)
        return low, high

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
        points = NewPoints(fit._estimate, fit._context, BAND, groups, data)
        reading, noise = points.per_point("y", y), points.noise(weights, sigma)
        found = fit._derive(inference.inverse, reading, noise, level, estimate=points.estimate)
        x, low, high = (self._dated(part, self._context.x_time) for part in found)
        return x, low, high

    def _able_to_give(self, time: str, *arguments: Any) -> "Fit":
        """This fit; for dates, on the host and in float64."""
        if not times.are_dates(time):
            return self
        if any(isinstance(value, jax.core.Tracer) for value in (self._estimate.level, *arguments)):
            raise TypeError("The result would be dates, which cannot be traced; fit on numbers instead")
        estimate = self._estimate.map(lambda v: np.asarray(v, float if v.dtype.kind == "f" else None))
        return Fit(estimate, self._context)

    def _dated(self, values: Array, time: str) -> Any:
        return times.as_dates(values, self._context.per, time) if times.are_dates(time) else values

    def _shown(self) -> "Fit":
        """This fit as `report` reads it: in NumPy arrays, and giving numbers where y was dates."""
        kept = jax.tree.map(state.on_host, self._kept)  # a Dask array stays lazy
        return Fit(jax.tree.map(np.asarray, self._estimate), self._context._replace(y_time=""), kept)

    def _summary(self) -> Page:
        fit = self._shown()
        return summary(fit, self._context, fit._estimate.extras.get("n_fitted"))

    def equation(self, digits: int = 4) -> Any:
        """The fitted equation as text; an array of them for a batch."""
        return text.equation(self._shown(), self._context, digits)

    def summary(self) -> str:
        """A table of the coefficients and their uncertainty, or of the first datasets of a batch."""
        return self._summary().text()

    def plot(self, x: Any = None, y: Any = None, **options: Any) -> Any:
        """Draw the points, the line and its band with matplotlib. `docs/plots.md` lists the other kinds."""
        from jaxfit.report.plots import plot

        fit = self._shown()
        return plot(fit, self._context, fit._estimate.extras.get("sigma"), x, y, **options)

    def table(self, level: float = 0.95) -> Any:
        """A row per dataset and term: its labels, `term`, `estimate`, `stderr`, `pvalue`, `low` and `high`."""
        _check_level(level)
        return tables.by_dataset_and_term(self._shown(), self._context, level)

    def to_frame(self, level: float | None = 0.95) -> Any:
        """A row per dataset, in the kind of table that was fitted, or else in pandas. None leaves out the intervals."""
        return tables.to_frame(self._shown(), self._context, level)

    def to_xarray(self, level: float | None = 0.95) -> Any:
        """An `xarray.Dataset` with the dimensions and coordinates that y had. None leaves out the intervals."""
        return tables.to_xarray(self._shown(), self._context, level)

    def __repr__(self) -> str:
        return text.headline(Fit(self._estimate, self._context), self._context)  # with the arrays where they are

    def _repr_html_(self) -> str:
        readable = text.is_readable(Fit(self._estimate, self._context))
        return (self._summary() if readable else Page(repr(self), [], [])).html()
