"""Least squares in closed form."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Cost, Estimate, Form, Method, Output, Problem, Stage, Summary, static
from jaxfit.methods.shared.basis import Basis
from jaxfit.methods.shared.regression import explained, regress, residual_deviation
from jaxfit.methods.squares import wide
from jaxfit.methods.squares.covariance import COVARIANCES, Covariance, Fitted
from jaxfit.methods.squares.exact_sums import ExactSums
from jaxfit.methods.squares.float_sums import CompleteSums, FloatSums, ResidualSums
from jaxfit.methods.squares.triangle import Triangle
from jaxfit.methods.squares.whitened_sums import WhitenedSums
from jaxfit.model import Line, predict
from jaxfit.numerics.floats import Array
from jaxfit.numerics.polynomial import shift_matrix
from jaxfit.numerics.sums import FEW_COLUMNS, cross, moments, product

MANY_POINTS = 4096
"""With fewer, the most careful sums are quick enough to go straight to."""
MANY_TERMS = 300
"""With more, the most careful sums take seconds."""
MOST_FROM_A_SAMPLE = 1024
"""Features that a sample of a long dataset's points can whiten."""
MOST_TERMS = 5000
"""With more, each copy of the Gram matrix takes over 200 MB."""
FLOATS_PER_RESIDUAL, FLOATS_PER_CAREFUL_TERM = 4, 8
"""Exact residuals and doubled precision split each number into parts."""
FLOATS_PER_SCORE = 8
"""For each unknown, where the errors come from the residuals."""


@dataclass(frozen=True)
class LeastSquares(Method):
    """Minimise Σ w (y - x · coef - intercept)² + ridge |coef|².

    `cov` is "classic", "hc3" (MacKinnon and White, 1985), "hac" (Newey and West, 1987, with `lags`
    defaulting to 4 (n / 100)^(2/9)) or "ar1", for noise that is correlated from each step in time to the next.
    A penalised estimate is biased, so with `ridge` its errors are NaN.

    >>> import jaxfit as jf
    >>> jf.fit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8], jf.LeastSquares()).equation()
    'y = 1.94 x + 0.15'
    """

    ridge: float = 0.0
    cov: str = static("classic")
    lags: int | None = None

    def __post_init__(self) -> None:
        self._require("ridge", lambda ridge: 0 <= ridge < np.inf, "a finite number, zero or more")
        self._require_choice("cov", *COVARIANCES)
        if COVARIANCES[self.cov].needs_residuals:
            self._require("ridge", lambda ridge: ridge == 0, f"0 with cov={self.cov!r}, as ridge gives no errors")
        if self.lags is not None:
            self._require("lags", lambda lags: lags >= 0 and lags % 1 == 0, "a whole number, zero or more")
            if not COVARIANCES[self.cov].takes_lags:
                raise ValueError("LeastSquares: lags has a meaning only with cov='hac'")

    @property
    def _covariance(self) -> Covariance:
        settings = {} if self.lags is None else {"lags": self.lags}
        return COVARIANCES[self.cov](**settings)

    @property
    def counts_steps(self) -> bool:
        return self.cov == "ar1"

    def outputs(self, form: Form) -> dict[str, Output]:
        return COVARIANCES[self.cov].outputs

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        if wide.is_wide(form, n):
            cost = Cost(per_point=wide.COPIES * form.features)
            return tuple(Stage(solve, cost, gives_errors=False) for solve in (wide.solve_by_cholesky, wide.solve_by_qr))
        if form.terms > MOST_TERMS:
            raise ValueError(
                f"LeastSquares takes up to {MOST_TERMS:,} features unless they outnumber the points, "
                f"and x has {form.terms:,}. Use GradientDescent"
            )
        return _stages(form, self._covariance.needs_residuals, n >= MANY_POINTS)

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        if wide.is_wide(problem.form, len(problem)):
            return wide.solve_by_qr(self, problem)
        form, ridge = problem.form, jnp.asarray(self.ridge, problem.y.dtype)
        basis, _ = Basis.around(problem, estimate.origin, estimate.level).whitened(problem)
        assert basis.mix is not None
        # Whitening would blow up a direction that only the penalty determines.
        x_unit = jnp.where((ridge > 0) & ~jnp.isfinite(basis.x_unit**-2), 1, basis.x_unit)
        mix = jnp.where(ridge > 0, jnp.eye(form.terms, dtype=ridge.dtype), basis.mix)
        basis = basis._replace(x_unit=x_unit, mix=mix)
        to_coef: Array = mix / form.design.columns(x_unit)[:, None] / basis.weight_unit
        if form.degree > 1:
            to_coef = product(shift_matrix(basis.origin, form.degree), to_coef)
        penalty = cross(to_coef, to_coef)
        penalty = ridge * jnp.where(jnp.isfinite(penalty), penalty, 0)

        features, response, weights = basis.features(problem), basis.response(problem), basis.weights(problem)
        pilot = lax.stop_gradient(regress(moments(features, response, weights), form.intercept, penalty).line)
        residuals = response - predict(pilot, features)
        fit = regress(moments(features, residuals, weights), form.intercept, penalty, pilot.coef)
        scale = residual_deviation(fit.rss, problem.count - form.unknowns)
        noise = jnp.where(ridge > 0, np.nan, basis.noise_level(problem, scale))
        residuals = residuals - predict(fit.line, features)
        fitted = Fitted(problem, features, residuals, weights, fit.errors, noise, fit.rss)
        errors, extras = self._covariance.uncertainty(fitted)
        line = Line(pilot.coef + fit.line.coef, pilot.intercept + fit.line.intercept)
        r2 = explained(fit.rss, fit.tss)
        return basis.estimate(problem, line, errors, scale=scale, r2=r2, status=estimate.status).with_extras(**extras)


@functools.lru_cache
def _stages(form: Form, needs_residuals: bool, many_points: bool) -> tuple[Stage, ...]:
    """Each summary, with the floats that it takes for a point. None holds the residuals."""
    floats: dict[Summary, int] = {}
    if form.shared_design and form.terms > 1 and not needs_residuals:
        floats[CompleteSums()] = 2
    floats[FloatSums()] = form.terms if form.terms <= FEW_COLUMNS else 2 * form.terms
    if form.terms == 1:
        floats[ResidualSums()] = FLOATS_PER_RESIDUAL
    elif many_points and form.terms <= MOST_FROM_A_SAMPLE:
        floats[WhitenedSums()] = 2 * form.terms
    floats[ExactSums() if form.terms <= MANY_TERMS else Triangle()] = FLOATS_PER_CAREFUL_TERM * form.unknowns
    return tuple(
        Stage(
            FromSummary(summary),
            Cost(max(per_point, FLOATS_PER_SCORE * form.unknowns) if needs_residuals else per_point),
            None if needs_residuals else summary,
            needs_float64=form.terms == 1 and summary == FloatSums(),
            few_passes=needs_residuals and isinstance(summary, FloatSums),
        )
        for summary, per_point in floats.items()
    )


@dataclass(frozen=True)
class FromSummary:
    summary: Summary

    def __call__(self, method: LeastSquares, problem: Problem) -> Estimate:
        frame = self.summary.frame(problem)
        sums = self.summary.sums(problem, frame)
        estimate = self.summary.finish(method, problem.form, frame, sums)
        if not method._covariance.needs_residuals:
            return estimate
        if isinstance(self.summary, FloatSums):
            errors, extras = method._covariance.uncertainty(self.summary.fitted(problem, frame, sums))
        else:  # data that needs the careful sums also needs well-scaled coordinates for its residuals
            again = method.differentiable(problem, estimate)
            errors, extras = again.errors, again.extras
        return estimate._replace(errors=errors).with_extras(**extras)
