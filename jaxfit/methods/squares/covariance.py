"""The errors of least squares, under each thing that may be assumed of the noise.

With rows xᵢ of the design X, weights wᵢ and residuals rᵢ, the bread is B = (XᵀWX)⁻¹ and a point's score sᵢ = wᵢ rᵢ xᵢ.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Problem
from jaxfit.methods.shared.sampling import order_in_time
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.sums import cross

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

    def whitened_rows(self) -> Array:
        """The design in coordinates where B is the identity."""
        return self.unit_errors.whiten(self.features, self.problem.form.intercept)

    def scores(self, rows: Array) -> Array:
        return rows * (self.weights * self.residuals)[:, None]

    def sandwich(self, meat: Array, supported: Array | bool = True) -> Errors:
        """B M B, for a meat M made of whitened scores. NaN unless it is supported, and some residuals are free."""
        known = (self.problem.count > self.problem.form.unknowns) & supported
        return self.unit_errors.sandwich(meat, self.problem.form.intercept).times(jnp.where(known, 1, np.nan))


class Covariance:
    needs_residuals: ClassVar[bool] = True
    """If not, a summary of the points gives the errors."""
    takes_lags: ClassVar[bool] = False

    def errors(self, fit: Fitted) -> Errors:
        raise NotImplementedError


class Classic(Covariance):
    """σ² B, for independent noise of variance σ² / wᵢ."""

    needs_residuals = False

    def errors(self, fit: Fitted) -> Errors:
        return fit.unit_errors.times(fit.noise)


class HC3(Covariance):
    """B (Σ sᵢ sᵢᵀ / (1 - hᵢ)²) B with leverages hᵢ, for unequal variances (MacKinnon and White, 1985)."""

    def errors(self, fit: Fitted) -> Errors:
        rows = fit.whitened_rows()
        freedom = 1 - fit.weights * (rows**2).sum(axis=1)
        scores = fit.scores(rows) / freedom[:, None]
        return fit.sandwich(cross(scores, scores), jnp.all(freedom > LEAST_FREEDOM * epsilon(freedom)))


@dataclass(frozen=True)
class HAC(Covariance):
    """B (Σ max(1 - |i - j| / (lags + 1), 0) sᵢ sⱼᵀ) B, for serial correlation as well (Newey and West, 1987)."""

    lags: int | None = None

    takes_lags = True

    def errors(self, fit: Fitted) -> Errors:
        scores = fit.scores(fit.whitened_rows())
        lags = _usual_lags(fit.problem.count.astype(scores.dtype)) if self.lags is None else self.lags
        return fit.sandwich(_bartlett(scores, order_in_time(fit.problem), jnp.asarray(lags, int)))


COVARIANCES: dict[str, type[Covariance]] = {"classic": Classic, "hc3": HC3, "hac": HAC}


def _usual_lags(n: Array) -> Array:
    """⌊4 (n / 100)^(2/9)⌋."""
    return jnp.floor(4 * (n / 100) ** (2 / 9))


def _bartlett(scores: Array, order: Array, lags: Array) -> Array:
    """The meat of `HAC` over present points, as the squares of moving sums."""
    n = len(scores)
    ordered = jnp.asarray(scores).at[order].get(mode="fill", fill_value=0)
    running = jnp.pad(jnp.cumsum(ordered, axis=0), ((1, 0), (0, 0)))
    places = jnp.arange(n)
    ending = running[1:] - running[jnp.maximum(places - lags, 0)]
    cut_short = jnp.where((places >= n - lags)[:, None], running[-1] - running[:-1], 0)
    return (cross(ending, ending) + cross(cut_short, cut_short)) / (lags + 1).astype(scores.dtype)
