"""The errors of least squares, under each thing that may be assumed of the noise.

With rows xᵢ of the design X, weights wᵢ and residuals rᵢ, the bread is B = (XᵀWX)⁻¹ and a point's score sᵢ = wᵢ rᵢ xᵢ.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Output, Problem
from jaxfit.methods.shared.sampling import order_in_time
from jaxfit.methods.shared.serial import serial_noise
from jaxfit.methods.shared.timeline import Timeline
from jaxfit.numerics.columns import Columns, delayed, picked
from jaxfit.numerics.floats import Array, epsilon, safe_sqrt
from jaxfit.numerics.sums import count_of

LEAST_FREEDOM = 64
"""In roundings. A point whose leverage is nearer to one has a residual of zero, whatever its noise."""


class Fitted(NamedTuple):
    """A solved regression, in any coordinates."""

    problem: Problem
    features: Array
    residuals: Array
    weights: Array
    unit_errors: Errors
    """A root of B."""
    noise: Array
    """The deviation of a point of weight one."""
    rss: Array

    def whitened_rows(self) -> Columns:
        """The design in coordinates where B is the identity."""
        level_error, offset, matrix = self.unit_errors
        rows = Columns.affine(self.features, matrix, offset)
        return rows.after_constant(level_error) if self.problem.form.intercept else rows

    def scores(self, rows: Columns) -> Columns:
        return rows.times(self.weights * self.residuals)

    def sandwich(self, meat: Array, supported: Array | bool = True) -> Errors:
        """B M B, for a meat M made of whitened scores. NaN unless it is supported, and some residuals are free."""
        known = (self.problem.count > self.problem.form.unknowns) & supported
        return self.unit_errors.sandwich(meat, self.problem.form.intercept).times(jnp.where(known, 1, np.nan))


class Uncertainty(NamedTuple):
    errors: Errors
    extras: dict[str, Array] = {}
    """The values of `Covariance.outputs`."""


class Covariance:
    needs_residuals: ClassVar[bool] = True
    """If not, a summary of the points gives the errors."""
    takes_lags: ClassVar[bool] = False
    outputs: ClassVar[dict[str, Output]] = {}

    def uncertainty(self, fit: Fitted) -> Uncertainty:
        raise NotImplementedError


class Classic(Covariance):
    """σ² B, for independent noise of variance σ² / wᵢ."""

    needs_residuals = False

    def uncertainty(self, fit: Fitted) -> Uncertainty:
        return Uncertainty(fit.unit_errors.times(fit.noise))


class HC3(Covariance):
    """B (Σ sᵢ sᵢᵀ / (1 - hᵢ)²) B with leverages hᵢ, for unequal variances (MacKinnon and White, 1985)."""

    def uncertainty(self, fit: Fitted) -> Uncertainty:
        rows = fit.whitened_rows()
        freedom = 1 - fit.weights * rows.squared_lengths()
        is_free = freedom > LEAST_FREEDOM * epsilon(freedom)
        meat = rows.times(fit.weights * fit.residuals / jnp.where(is_free, freedom, 1)).gram()
        return Uncertainty(fit.sandwich(meat, count_of(~is_free) == 0))


@dataclass(frozen=True)
class HAC(Covariance):
    """B (Σ max(1 - |i - j| / (lags + 1), 0) sᵢ sⱼᵀ) B, for serial correlation as well (Newey and West, 1987)."""

    lags: int | None = None

    takes_lags = True

    def uncertainty(self, fit: Fitted) -> Uncertainty:
        scores = fit.scores(fit.whitened_rows())
        lags = _usual_lags(fit.problem.count.astype(fit.residuals.dtype)) if self.lags is None else self.lags
        return Uncertainty(fit.sandwich(_bartlett(scores, order_in_time(fit.problem), jnp.asarray(lags, int))))


class AR1(Covariance):
    """σ² B (Σ √(wᵢ wⱼ) xᵢ xⱼᵀ r^|tᵢ - tⱼ|) B, for noise with a correlation r from each step in time to the next."""

    outputs = {"dof": Output()}

    def uncertainty(self, fit: Fitted) -> Uncertainty:
        problem = fit.problem
        roots = safe_sqrt(fit.weights) if problem.form.weighting else fit.weights
        design, residuals = fit.whitened_rows().times(roots), fit.residuals * roots
        inflation, dof = serial_noise(Timeline.of(problem), design, residuals, problem.present)
        # Correlated noise leaves less in the residuals: their squares sum to σ² (n - tr UᵀΩU).
        free = problem.count.astype(roots.dtype) - jnp.trace(inflation)
        noise = safe_sqrt(fit.rss / jnp.where(free > 0, free, 1))
        return Uncertainty(fit.sandwich(inflation, (dof > 0) & (free > 0)).times(noise), {"dof": dof})


COVARIANCES: dict[str, type[Covariance]] = {"classic": Classic, "hc3": HC3, "hac": HAC, "ar1": AR1}


def _usual_lags(n: Array) -> Array:
    """⌊4 (n / 100)^(2/9)⌋."""
    return jnp.floor(4 * (n / 100) ** (2 / 9))


def _bartlett(scores: Columns, order: Array, lags: Array) -> Array:
    """The meat of `HAC` over present points, as the squares of moving sums."""
    n = len(order)
    ordered = scores.map(lambda part: picked(part, order, 0))
    running = ordered.map(lambda part: jnp.cumsum(part, axis=-1))
    places = jnp.arange(n)
    ending = running.map(lambda part: part - jnp.where(places > lags, picked(part, places - lags - 1, 0), 0))
    cut_short = running.map(lambda part: jnp.where(places >= n - lags, part[..., -1:] - delayed(part), 0))
    return (ending.gram() + cut_short.gram()) / (lags + 1)
