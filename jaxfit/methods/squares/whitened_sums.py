"""Least squares for correlated features, from ordinary sums in coordinates that undo the correlation.

A first fit gives the coordinates. This is Cholesky QR with a preconditioner, and as accurate as Householder's.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxfit.contract import RETRY, Errors, Estimate, Form, Problem, first_failure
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
from jaxfit.methods.squares.digits import holds, in_range, limits_for, rounding_errors
from jaxfit.methods.squares.float_sums import FloatSums, Shift, fewest_points
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon, pin
from jaxfit.numerics.sums import Moments, moments, product
from jaxfit.status import Status

MOST_AVERAGED = 1000
"""Rounding errors are trusted to average out over no more points."""
FAR_FROM_SINGULAR = 1e-4
"""If the rounding of x is a larger share of its independent spread, the careful sums may call it singular."""


class Preconditioner(NamedTuple):
    """The features are (powers of (x - origin) - centre) @ mix; the response is the residual from the first fit."""

    origin: Array
    level: Array
    centre: Array
    slopes: Array
    mix: Array
    unmix: Array


@dataclass(frozen=True)
class WhitenedSums:
    additive = True
    self_checking = True

    def frame_points(self, form: Form) -> None:
        return None

    def frame(self, sample: Problem) -> Preconditioner:
        origin, level = mean_point(sample)
        sums = FloatSums().sums(sample, Shift(origin, level))
        fit = regress(sums, sample.form.intercept)
        centre, mix = sums.centred().x * sample.form.intercept, fit.errors.root
        unmix = lax.linalg.triangular_solve(mix, jnp.eye(len(mix), dtype=mix.dtype), left_side=True)
        return Preconditioner(origin, level, centre, fit.line.coef, mix, unmix)

    def sums(self, problem: Problem, frame: Preconditioner) -> Moments:
        features = pin(problem.form.design.columns(problem.x_from(frame.origin)) - frame.centre)
        features = jnp.where(problem.present[:, None], features, 0)
        residuals = pin(problem.y_from(frame.level) - product(features, frame.slopes))
        weights = problem.weights if problem.form.weighting else None
        return moments(pin(product(features, frame.mix)), residuals, weights, problem.present)

    def add(self, left: Moments, right: Moments) -> Moments:
        return FloatSums().add(left, right)

    def finish(self, method: Any, form: Form, frame: Preconditioner, sums: Moments) -> Estimate:
        fit = regress(sums, form.intercept, pilot=product(frame.unmix, frame.slopes))
        slopes, root = frame.slopes + product(frame.mix, fit.line.coef), product(frame.mix, fit.errors.root)
        local = Line(slopes, frame.level + (fit.line.intercept - product(frame.centre, slopes)))
        errors = fit.errors._replace(level_root=fit.errors.level_root - product(frame.centre, root), root=root)
        raw, ridge = about_zero(form, frame.origin, local), jnp.asarray(method.ridge)
        trusted = _kept_its_digits(form, frame, sums, fit, errors, raw) & (ridge == 0)
        status = first_failure((sums.n_obs < fewest_points(form, ridge), Status.TOO_FEW_POINTS), (~trusted, RETRY))
        scale = residual_deviation(fit.rss, sums.n_obs - form.unknowns)
        quality = {"n_obs": sums.n_obs.astype(int), "scale": scale, "r2": explained(fit.rss, fit.tss)}
        errors = errors.times(noise_level(form, scale))
        return assemble(form, frame.origin, local, errors, raw=raw, status=status, **quality)


def _kept_its_digits(
    form: Form, frame: Preconditioner, sums: Moments, fit: Regression, errors: Errors, raw: Line
) -> Array:
    """`fit` is in whitened coordinates, and `errors` and `raw` in the user's."""
    limits = limits_for(sums.y)
    squares = (frame.unmix * product(sums.xx, frame.unmix)).sum(axis=0) + sums.weight * frame.centre**2
    slopes = jnp.abs(frame.slopes) + jnp.abs(product(frame.mix, fit.line.coef))
    size, collinearity = fit.tss + product(slopes**2, squares), inflation(squares, errors.root)
    left_over = inflation(jnp.diagonal(sums.xx), fit.errors.root)
    # Points round independently, so their errors average out; those of moving the result to x = 0 do not.
    per_point = (size + collinearity * fit.rss) / jnp.minimum(sums.n_obs, MOST_AVERAGED).astype(size.dtype)
    slope_error, intercept_error = rounding_errors(form, frame.origin, errors, per_point + left_over * sums.yy)
    level = jnp.abs(frame.level) + product(jnp.abs(frame.centre), slopes)
    moved = about_zero(form, -jnp.abs(frame.origin), Line(slopes, level))
    data_rounding = sums.weight * jnp.pad((epsilon(size) * frame.origin) ** 2, (0, form.terms - form.features))
    return (
        in_range(jnp.append(squares, fit.rss)).all()
        & (jnp.maximum(left_over, sums.yy / fit.rss) < limits.collinearity)
        & (collinearity < limits.slope**2 / 10)
        & (inflation(data_rounding, errors.root) < FAR_FROM_SINGULAR / form.terms)
        & (size < limits.residual**2 * fit.rss)
        & holds(raw.coef, slope_error + moved.coef**2, limits.slope).all()
        & (intercept_error + moved.intercept**2 <= (limits.intercept * raw.intercept) ** 2)
    )
