"""A straight line through points with error bars in both x and y."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Cost, Estimate, Form, Method, Output, Problem, Stage, first_failure
from jaxfit.methods.shared.basis import Basis, mean_point
from jaxfit.methods.shared.regression import explained, is_sound, regress, residual_deviation
from jaxfit.model import Line
from jaxfit.numerics.control import iterate
from jaxfit.numerics.floats import Array, epsilon, pin, power_of_two_above
from jaxfit.numerics.implicit import as_root_of
from jaxfit.numerics.sums import moments, sum_each
from jaxfit.status import Status

_NEAR_AXIS = np.array([2e-4, 3e-3, 0.025])
_QUADRANT = np.r_[_NEAR_AXIS, (np.arange(9) + 0.5) * np.pi / 18, np.pi / 2 - _NEAR_AXIS[::-1]]
ANGLES = np.r_[-_QUADRANT[::-1], _QUADRANT]
"""Where chi² is scanned for its minima: most finely near the axes, where thin error ellipses put narrow ones."""
MINIMA = 3
"""So many of the scan's dips are followed, as the lowest there need not end lowest."""
MOST_STEPS, BOLD_STEPS = 100, 10
"""After the bold ones, every other step is a bisection."""
ROUNDING, NEAR_LEVEL = 16, 0.01
"""An angle is found to so many roundings of itself, or of this one if it is smaller."""
MISSED = 1.01
"""A result whose chi² is more times the scan's least is not the minimum."""


@dataclass(frozen=True)
class York(Method):
    """Minimise Σ (y - a - b x)² / (σy² + b² σx² - 2 b ρ σx σy), with the errors of York et al. (2004).

    Pass σy to `fit` as `sigma`. Scalars give Deming regression; a `sigma_x` of zero means that x is exact.

    >>> import jaxfit as jf
    >>> jf.fit([1, 2.1, 2.9, 4.2], [2.2, 4.1, 6.1, 8.3], jf.York(0.1), sigma=0.2).equation(3)
    'y = 1.95 x + 0.214'
    """

    sigma_x: Any
    correlation: Any = 0.0

    per_point = ("sigma_x", "correlation")
    remedies = {
        Status.INVALID_DATA: "York needs sigma and sigma_x to be zero or more and never both zero, "
        "and each correlation to be between -1 and 1, exclusive",
        Status.NOT_CONVERGED: "The result is not the lowest chi². Look for error bars that are far too small",
    }

    def __post_init__(self) -> None:
        if isinstance(self.sigma_x, int | float | None):
            self._require("sigma_x", lambda sigma: 0 <= sigma < np.inf, "a finite number, zero or more")
        if isinstance(self.correlation, int | float | None):
            self._require("correlation", lambda correlation: abs(correlation) < 1, "between -1 and 1, exclusive")

    @property
    def fits_a_mean(self) -> bool:
        return False

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        if form.terms > 1:
            raise ValueError(
                "York fits a straight line in one x. For several features with equal errors, use Orthogonal"
            )
        if form.weighting != "sigma":
            raise ValueError("York needs the error bars of y: pass sigma= to fit")
        return (Stage(_solve, Cost(per_point=len(ANGLES))),)

    def outputs(self, form: Form) -> dict[str, Output]:
        return {"solution": Output()}

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        points = Ellipses(problem)
        angle = as_root_of(lambda angle: points.profile(*_turn(angle[0]))[1][None], estimate.extras["solution"][None])
        return points.estimate(angle[0])


def _turn(angle: Array) -> tuple[Array, Array]:
    return jnp.cos(angle), jnp.sin(angle)


class Ellipses:
    """The points and their covariances, in coordinates where x and y span about one."""

    def __init__(self, problem: Problem) -> None:
        self.problem, present, fields = problem, problem.present, problem.fields
        self.plain = Problem(problem.keeping(present).fields, problem.key, problem.form._replace(weighting=None))
        fixed = lax.stop_gradient(self.plain)
        basis = Basis.around(fixed, *mean_point(fixed))
        if problem.form.intercept:
            # About the most precise point, whose weight may dwarf the rest, the sums of chi² do not cancel.
            sizes = jnp.maximum(fields["sigma_x"] / basis.x_unit[0], fields["sigma"] / basis.y_unit)
            finest = jnp.argmin(jnp.where(present, sizes, np.inf))
            basis = basis._replace(origin=fixed.x[finest], level=fixed.y[finest])
        self.basis = basis
        self.x, self.y = basis.features(self.plain)[:, 0], basis.response(self.plain)
        sx = jnp.where(present, fields["sigma_x"] / basis.x_unit[0], 0)
        sy = jnp.where(present, fields["sigma"] / basis.y_unit, 0)
        self.error_unit = power_of_two_above(jnp.maximum(sx, sy).max())
        sx, sy = sx / self.error_unit, sy / self.error_unit
        self.xx, self.yy, self.xy = sx**2, sy**2, sx * sy * jnp.where(present, fields["correlation"], 0)

    def _weights(self, cos: Array, sin: Array) -> Array:
        variance = cos**2 * self.yy + sin**2 * self.xx - 2 * sin * cos * self.xy
        present, least = self.problem.present, epsilon(variance) ** 4  # a smaller one pins the line no better
        return jnp.where(present, 1 / jnp.where(present, jnp.maximum(variance, least), 1), 0)

    def profile(self, cos: Array, sin: Array) -> tuple[Array, Array]:
        """chi² of the best line at this angle, and its derivative by the angle."""
        w, across, along = self._weights(cos, sin), cos * self.y - sin * self.x, cos * self.x + sin * self.y
        u = w * pin(w * (2 * sin * cos * (self.xx - self.yy) - 2 * (cos**2 - sin**2) * self.xy))
        terms = [w, w * across, w * along, w * across * along, u, u * across, u * across**2, w * across**2]
        weight, offset, run, mixed, u0, u1, u2, squares = sum_each(terms)
        mean = offset / weight * self.problem.form.intercept
        return squares - mean * offset, -2 * (mixed - mean * run) - (u2 - mean * (2 * u1 - mean * u0))

    def chi2(self, cos: Array, sin: Array) -> Array:
        w, across = self._weights(cos, sin), cos * self.y - sin * self.x
        weight, offset, squares = sum_each([w, w * across, w * across**2])
        return jnp.nan_to_num(
            squares - offset * (offset / weight) * self.problem.form.intercept, nan=np.inf, posinf=np.inf
        )

    def estimate(self, angle: Array) -> Estimate:
        problem, form, fields = self.problem, self.problem.form, self.problem.fields
        slope = jnp.tan(angle)
        w = self._weights(jnp.ones_like(slope), slope)
        weight, offset, mean_y = sum_each([w, w * (self.y - slope * self.x), w * self.y])
        line = Line(slope[None], offset / weight * form.intercept)
        residuals = self.y - slope * self.x - line.intercept
        chi2, tss = sum_each([w * residuals**2, w * (self.y - mean_y / weight * form.intercept) ** 2])
        adjusted = self.x + w * residuals * (slope * self.xx - self.xy)
        errors = regress(moments(adjusted[:, None], self.y, w), form.intercept).errors.times(self.error_unit)

        sx, sy = fields["sigma_x"], fields["sigma"]
        usable = problem.finite & (jnp.minimum(sx, sy) >= 0) & (jnp.maximum(sx, sy) > 0)
        usable &= jnp.abs(fields["correlation"]) < 1
        status = first_failure(
            (problem.count < form.unknowns, Status.TOO_FEW_POINTS),
            (jnp.any(problem.present & ~usable), Status.INVALID_DATA),
            (self.basis.whitened(self.plain)[1] | ~is_sound(line, errors, chi2, np.True_), Status.SINGULAR),
        )
        scale = residual_deviation(chi2, problem.count - form.unknowns) / self.error_unit
        estimate = self.basis.estimate(problem, line, errors, scale=scale, r2=explained(chi2, tss), status=status)
        return estimate._replace(scale=scale).with_extras(solution=angle)


class Bracket(NamedTuple):
    low: Array
    high: Array
    angle: Array
    previous: Array
    previous_slope: Array
    chi2: Array
    steps_left: Array


class Minimum(NamedTuple):
    """The lowest so far."""

    dips: Array
    """The scan's chi² at the dips that are still to be tried; infinite elsewhere."""
    chi2: Array
    angle: Array


def _solve(method: York, problem: Problem) -> Estimate:
    points, dtype = Ellipses(problem), problem.y.dtype
    scan = jax.vmap(points.chi2)(np.cos(ANGLES).astype(dtype), np.sin(ANGLES).astype(dtype))
    dips = jnp.where((scan <= jnp.roll(scan, 1)) & (scan <= jnp.roll(scan, -1)), scan, np.inf)
    around = jnp.asarray(np.r_[ANGLES[-1] - np.pi, ANGLES, ANGLES[0] + np.pi], dtype)

    def narrow(b: Bracket) -> Bracket:
        """The secant method on the derivative, kept inside the bracket by bisection."""
        chi2, slope = points.profile(*_turn(b.angle))
        low, high = jnp.where(slope < 0, b.angle, b.low), jnp.where(slope < 0, b.high, b.angle)
        step = -slope * (b.angle - b.previous) / (slope - b.previous_slope)
        precision = ROUNDING * epsilon(step) * (jnp.abs(b.angle) + NEAR_LEVEL)
        close = (jnp.abs(step) <= precision) | (slope == 0) | (slope != slope)
        bold = (b.steps_left > MOST_STEPS - BOLD_STEPS) | (b.steps_left % 2 == 0)
        inside = (b.angle + step > low) & (b.angle + step < high) & bold
        angle = jnp.where(close, b.angle, jnp.where(inside, b.angle + step, (low + high) / 2))
        steps_left = jnp.where(close | (angle == b.angle), 0, b.steps_left - 1)
        return Bracket(low, high, angle, b.angle, slope, chi2, steps_left)

    def try_next(number: Array, best: Minimum) -> Minimum:
        i, unknown, steps = jnp.argmin(best.dips), jnp.full((), np.nan, dtype), jnp.full((), MOST_STEPS, int)
        first = Bracket(around[i], around[i + 2], around[i + 1], unknown, unknown, best.chi2, steps)
        found = lax.while_loop(lambda b: b.steps_left > 0, narrow, first)
        better = (number == 0) | (found.chi2 < best.chi2)
        dips = jnp.where(jnp.arange(len(ANGLES)) == i, np.inf, best.dips)
        return Minimum(dips, jnp.where(better, found.chi2, best.chi2), jnp.where(better, found.angle, best.angle))

    first = Minimum(dips, jnp.full((), np.inf, dtype), jnp.zeros((), dtype))
    _, chi2, angle = iterate(lambda best: jnp.isfinite(best.dips.min()), try_next, first, MINIMA)
    estimate = points.estimate(angle)
    # The scan's sums cancel, so its minimum is only known to a share of its typical value.
    missed = chi2 > MISSED * scan.min() + epsilon(chi2) ** 0.5 * scan[len(scan) // 4]
    status = estimate.status
    return estimate._replace(status=jnp.where((status == 0) & missed, int(Status.NOT_CONVERGED), status))
