"""Least squares from one pass of ordinary sums, with a check of how many digits they kept."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Estimate, Form, Problem, first_failure
from jaxfit.methods.shared.basis import mean_point
from jaxfit.methods.shared.regression import (
    Regression,
    about_zero,
    assemble,
    explained,
    inflation,
    noise_level,
    regress,
    residual_deviation,
)
from jaxfit.methods.squares.covariance import Fitted
from jaxfit.methods.squares.digits import NOISE, holds, in_range, limits_for, rounding_errors
from jaxfit.model import Line, predict
from jaxfit.numerics.double import Double, exact_product, exact_sum
from jaxfit.numerics.floats import Array, epsilon, half_length, pin, truncate
from jaxfit.numerics.sums import FEW_COLUMNS, Moments, moments, product, reduce_each, sum_each
from jaxfit.status import Status

LEADING = 4
"""A line's shift comes from this many first points, which are read at no cost."""
LEAST_SPREAD = 1e4
"""In roundings. If centring leaves less of x's squares, a first slope would be noise."""
NEAR_PERFECT, DEMANDING = 1e5, 2e3
"""A line with this ratio of signal to noise has this limit on its intercept, as the next stage is cheap for it."""
EXACT, VANISHING = 64, 16
"""In roundings. Smaller residuals put every error far below that of the data; a smaller intercept is then zero."""


class Shift(NamedTuple):
    """Sums are taken about this point and, if given, of the residuals from this slope."""

    origin: Array
    level: Array
    slope: Array | None = None


def fewest_points(form: Form, ridge: Array) -> Array:
    return jnp.where(ridge > 0, 1 + form.intercept, form.unknowns)


@dataclass(frozen=True)
class FloatSums:
    """The fast summary."""

    additive = True
    self_checking = True

    def frame_points(self, form: Form) -> int | None:
        return LEADING if form.degree == 1 else None

    def frame(self, sample: Problem) -> Shift:
        if sample.form.degree > 1 or not sample.form.intercept:
            return Shift(*mean_point(sample))
        return Shift(_early_number(sample.x), _early_number(sample.y))

    def sums(self, problem: Problem, frame: Shift) -> Moments:
        features = problem.form.design.columns(problem.x_from(frame.origin))
        weights = problem.weights if problem.form.weighting else None
        return moments(features, self._response(problem, frame), weights, problem.present)

    def _response(self, problem: Problem, frame: Shift) -> Array:
        return problem.y_from(frame.level)

    def add(self, left: Moments, right: Moments) -> Moments:
        return Moments(*(a + b for a, b in zip(left, right, strict=True)))

    def finish(self, method: Any, form: Form, frame: Shift, sums: Moments) -> Estimate:
        ridge = jnp.asarray(method.ridge, sums.y.dtype)
        fit = regress(sums, form.intercept, ridge * jnp.eye(form.terms, dtype=ridge.dtype), frame.slope)
        local, raw = self._lines(form, frame, fit.line)
        trusted, raw = _checked(form, frame, sums, fit, raw)
        trusted &= (ridge == 0) | (ridge > 0) & (form.degree == 1)
        status = first_failure((sums.n_obs < fewest_points(form, ridge), Status.TOO_FEW_POINTS), (~trusted, RETRY))
        rss = jnp.where(fit.rss > NOISE[ridge.dtype.itemsize] * fit.tss, fit.rss, 0)
        scale = residual_deviation(rss, sums.n_obs - form.unknowns)
        errors = fit.errors.times(jnp.where(ridge > 0, np.nan, noise_level(form, scale)))
        r2 = explained(rss, fit.tss)
        return assemble(
            form, frame.origin, local, errors, raw=raw, status=status, n_obs=sums.n_obs.astype(int), scale=scale, r2=r2
        )

    def fitted(self, problem: Problem, frame: Shift, sums: Moments) -> Fitted:
        """The regression that `finish` solves without a ridge, point by point."""
        form, fit = problem.form, regress(sums, problem.form.intercept)
        features = form.design.columns(problem.x_from(frame.origin))
        residuals = self._response(problem, frame) - predict(fit.line, features)
        noise = noise_level(form, residual_deviation(fit.rss, sums.n_obs - form.unknowns))
        return Fitted(problem, features, residuals, problem.weights, fit.errors, noise, fit.rss)

    def _lines(self, form: Form, frame: Shift, correction: Line) -> tuple[Line, Line]:
        local = Line(correction.coef, frame.level + correction.intercept)
        return local, about_zero(form, frame.origin, local)


@dataclass(frozen=True)
class ResidualSums(FloatSums):
    """For lines that fit very well or lie far out: sums of the exact residuals from a first fit."""

    def frame_points(self, form: Form) -> None:
        return None

    def frame(self, sample: Problem) -> Shift:
        first = super().frame(sample)
        sums = FloatSums().sums(sample, first)
        line = regress(sums, sample.form.intercept).line
        if not sample.form.intercept:
            return Shift(first.origin, first.level, _finite_or_zero(line.coef))
        mean = sums.centred()
        slope = jnp.where(mean.xx[0] > LEAST_SPREAD * epsilon(mean.y) * sums.xx[0], _finite_or_zero(line.coef), 0)
        return Shift(first.origin + mean.x, first.level + mean.y, slope)

    def reframe(self, estimate: Estimate) -> Shift:
        """The first fit, moved to the mean of x, where its error is least."""
        slope = _finite_or_zero(estimate.coef)
        to_mean = _finite_or_zero(-estimate.errors.level_root / estimate.errors.root[0])
        return Shift(estimate.origin + to_mean, estimate.level + product(to_mean, slope), slope)

    def _response(self, problem: Problem, frame: Shift) -> Array:
        dx, dy = exact_offsets(problem, frame.origin, frame.level)
        dx, slope = dx[:, 0], _short_slope(frame)[0]
        # A slope of half length times either half of dx is exact.
        high = truncate(dx.high, half_length(slope))
        residual = pin(pin(dy.high - slope * high) - slope * pin(dx.high - high)) + pin(dy.low - slope * dx.low)
        return jnp.where(problem.present, residual, 0)

    def finish(self, method: Any, form: Form, frame: Shift, sums: Moments) -> Estimate:
        return super().finish(method, form, frame._replace(slope=_short_slope(frame)), sums)

    def _lines(self, form: Form, frame: Shift, correction: Line) -> tuple[Line, Line]:
        assert frame.slope is not None
        local = Line(frame.slope + correction.coef, frame.level + correction.intercept)
        pilot = Double.of(frame.level) - exact_product(_short_slope(frame)[0], frame.origin[0])
        rest = pin(pilot.low + about_zero(form, frame.origin, correction).intercept)
        return local, Line(local.coef, pilot.high + rest)


@dataclass(frozen=True)
class CompleteSums(FloatSums):
    """Assumes that y has no gaps, so that `vmap` sums and solves a shared design once. A gap spoils the check."""

    def frame_points(self, form: Form) -> int:
        return LEADING

    def frame(self, sample: Problem) -> Shift:
        return Shift(mean_point(_design(sample))[0], _early_number(sample.y) * sample.form.intercept)

    def sums(self, problem: Problem, frame: Shift) -> Moments:
        design = _design(problem)
        features, weights = problem.form.design.columns(design.x_from(frame.origin)), design.weights
        response = jnp.where(design.present, problem.y - frame.level, 0)
        by_x = moments(features, design.y, weights, design.present)
        if problem.form.terms > FEW_COLUMNS:
            xy = product(response, features * weights[:, None])
            y, yy = sum_each([weights * response, weights * response**2])
        else:
            weighted = weights * response
            y, yy, *columns = sum_each([weighted, weighted * response, *(weighted * column for column in features.T)])
            xy = jnp.stack(columns)
        return by_x._replace(y=y, xy=xy, yy=yy)


def _design(problem: Problem) -> Problem:
    return Problem(problem.fields | {"y": jnp.zeros(len(problem.x), problem.y.dtype)}, problem.key, problem.form)


def exact_offsets(problem: Problem, origin: Array, level: Array) -> tuple[Double, Double]:
    """x - origin and y - level without rounding. Absent points are left as they are."""

    def offset(name: str, reference: Array) -> Double:
        difference = exact_sum(problem.fields[name], -reference)
        low = problem.fields.get(f"{name}_low")
        return difference if low is None else difference + Double.of(low)

    return offset("x", origin), offset("y", level)


def _short_slope(frame: Shift) -> Array:
    assert frame.slope is not None
    return truncate(frame.slope, half_length(frame.slope))


def _finite_or_zero(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, 0)


def _early_number(values: Array) -> Array:
    """A reference near the data at no cost. The largest of a few, since XLA would repeat a selection in every use."""
    leading = values[:LEADING].T
    (largest,) = reduce_each([jnp.where(leading == leading, leading, -np.inf)], [-np.inf], [lax.max])
    return _finite_or_zero(largest)


def _checked(form: Form, frame: Shift, sums: Moments, fit: Regression, raw: Line) -> tuple[Array, Line]:
    """Whether the sums kept enough digits, and the line."""
    limits, squares = limits_for(sums.y), jnp.diagonal(sums.xx)
    size = sums.yy + product(fit.line.coef**2, squares)
    collinearity = inflation(squares, fit.errors.root)
    slope_error, intercept_error = rounding_errors(form, frame.origin, fit.errors, size * collinearity)
    sums_hold, slopes_hold = in_range(squares).all() & in_range(size), holds(raw.coef, slope_error, limits.slope).all()
    demanding = (form.terms == 1 and frame.slope is None) & (size > NEAR_PERFECT * fit.rss)
    intercept_holds = intercept_error <= (jnp.where(demanding, DEMANDING, limits.intercept) * raw.intercept) ** 2
    residuals_hold = (size < limits.residual * fit.rss) | (sums.n_obs == form.unknowns)
    if frame.slope is not None:
        exact = size < EXACT * epsilon(size) * fit.tss
        vanishes = exact & (raw.intercept**2 < (VANISHING * epsilon(size)) ** 2 * intercept_error)
        raw = raw._replace(intercept=jnp.where(vanishes, 0, raw.intercept))
        residuals_hold, intercept_holds = residuals_hold | exact, intercept_holds | exact
        slopes_hold |= size == 0
        sums_hold |= (size == 0) & in_range(squares[0]) & in_range(fit.tss**2)
    return sums_hold & (collinearity < limits.collinearity) & residuals_hold & slopes_hold & intercept_holds, raw
