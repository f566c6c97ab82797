"""Huber's M-estimate."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Cost, Errors, Estimate, Form, Method, Output, Problem, Stage, with_shortcut
from jaxfit.methods.shared.basis import Basis, mean_point, y_nearest_zero
from jaxfit.methods.shared.geometry import SETTLED, Cloud, Graph
from jaxfit.methods.shared.regression import check_data, regress, with_constant
from jaxfit.methods.shared.residuals import (
    MOST_REWEIGHTINGS,
    NORMAL_MAD,
    as_vector,
    from_vector,
    robust_estimate,
    robust_outputs,
    sandwich,
)
from jaxfit.methods.shared.tied_scale import MEstimate, allowing_for_ties
from jaxfit.model import Line, predict
from jaxfit.numerics.control import choose, iterate
from jaxfit.numerics.floats import Array, epsilon, safe_sqrt
from jaxfit.numerics.implicit import as_root_of
from jaxfit.numerics.selection import array_probe, select
from jaxfit.numerics.sums import moments, product, sum_each
from jaxfit.status import Status

LEAP_EVERY, LONGEST_LEAP = 100, 1e4
"""Where changes shrink by a steady ratio near one, a leap goes to the sum of them all (Aitken), but no further."""
MEDIAN_OVER_MEAN = 0.85
"""Of |z| for a standard normal z."""
ROUNDING = 8
"""The floor of the scale, in roundings of the coefficients."""
EXACT, NEXT_TO_EXACT = 8, 256
"""In floors of the scale. Under the first, a number is zero; under the second, a residual may be owed to a tie."""
FLOATS_PER_UNKNOWN = 32


@dataclass(frozen=True)
class Huber(Method):
    """Solve Σ clip(r / s, -k, k) x = 0, with s = median |r| / 0.6745 (Huber, 1981; errors by his H1 formula).

    >>> import jaxfit as jf
    >>> jf.fit(range(8), [1, 3, 5, 7, 90, 11, 13, 15], jf.Huber()).equation()
    'y = 2 x + 1'
    """

    k: float = 1.345

    remedies = {
        Status.NO_CONSENSUS: "The points near the fit do not determine every coefficient and its error. "
        "Add points, or raise k",
        Status.NOT_CONVERGED: "The result is the last iterate. With this many outliers, use MM or Ransac",
    }

    def __post_init__(self) -> None:
        self._require("k", lambda k: 0 < k < np.inf, "a positive number")

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        return with_shortcut(_solve, Cost(per_point=FLOATS_PER_UNKNOWN * form.unknowns))

    def outputs(self, form: Form) -> dict[str, Output]:
        return robust_outputs(form, form.unknowns + 1)

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        data, intercept, solution = Whitened(problem), problem.form.intercept, estimate.extras["solution"]
        sizes = lax.stop_gradient(jnp.abs(data.residuals(from_vector(solution[:-1], intercept))))
        _, lower, upper = _median_size(data, sizes, solution[-1] * NORMAL_MAD)
        # The nearest, not the equal: the compiler may round `sizes` differently each time it is used.
        ends = jnp.stack([lower, jnp.where(_middle_rank(problem)[1], upper, lower)])
        middle = jnp.argmin(jnp.where(problem.present, jnp.abs(sizes - ends[:, None]), np.inf), axis=1)

        def equations(unknowns: Array) -> Array:
            residuals, scale = data.residuals(from_vector(unknowns[:-1], intercept)), unknowns[-1]
            pulls = data.roots * jnp.clip(residuals, -self.k * scale, self.k * scale)
            held = scale - jnp.abs(residuals[middle]).mean() / NORMAL_MAD * (solution[-1] > data.floor(solution))
            held = jnp.where(estimate.extras["tied"], scale - solution[-1], held)
            return jnp.append(product(pulls, with_constant(data.features, intercept)), held)

        return _finish(self, data, as_root_of(equations, solution), estimate.extras["tied"], estimate.status)


class Whitened:
    """The dataset in whitened coordinates."""

    def __init__(self, problem: Problem) -> None:
        self.problem, fixed = problem, lax.stop_gradient(problem)
        basis = Basis.around(fixed, mean_point(fixed)[0], y_nearest_zero(fixed) * problem.form.intercept)
        self.basis, self.singular = basis.whitened(fixed)
        self.features, self.response = self.basis.features(problem), self.basis.response(problem)
        self.roots = problem.root_weights / self.basis.weight_unit
        steps = lax.stop_gradient(jnp.abs(self.response))
        self._finest = jnp.where(steps > 0, steps, 1).min() * epsilon(steps) ** 2

    def residuals(self, line: Line) -> Array:
        return (self.response - predict(line, self.features)) * self.roots

    def floor(self, unknowns: Array) -> Array:
        """The scale of rounding errors, at which the fit counts as exact."""
        return ROUNDING * epsilon(unknowns) * (jnp.abs(unknowns).sum() + self._finest)


def _middle_rank(problem: Problem) -> tuple[Array, Array]:
    """The rank of the median residual, and whether it is the mean of that and the next.

    Any fit can make as many residuals vanish as it has unknowns, so the rank is always beyond those.
    """
    n, unknowns = problem.count, problem.form.unknowns
    return jnp.minimum(jnp.maximum((n + 1) // 2, unknowns + 1), n), (n % 2 == 0) & (n > 2 * unknowns)


def _median_size(data: Whitened, sizes: Array, guess: Array) -> tuple[Array, Array, Array]:
    """The median, and the two sizes around it."""
    problem, (rank, between) = data.problem, _middle_rank(data.problem)
    lower, upper = select(array_probe(jnp.where(problem.present, sizes, np.nan)), rank, problem.count, guess, 2 * guess)
    upper = jnp.where(rank < problem.count, upper, lower)
    return jnp.where(between, lower / 2 + upper / 2, lower), lower, upper


class Iterate(NamedTuple):
    unknowns: Array
    scale: Array
    guess: Array
    change: Array
    done: Array


def _solve(method: Huber, problem: Problem, thorough: bool) -> Estimate:
    data, form = Whitened(problem), problem.form
    status = check_data(problem, data.singular)

    def reweight(number: Array, state: Iterate) -> Iterate:
        errors = data.response - predict(from_vector(state.unknowns, form.intercept), data.features)
        sizes = jnp.abs(errors) * data.roots
        middle, lower, upper = _median_size(data, sizes, state.guess)
        floor = data.floor(state.unknowns)
        scale = jnp.maximum(middle / NORMAL_MAD, floor)
        weights = data.roots**2 * jnp.where(sizes > method.k * scale, method.k * scale / sizes, 1)
        change = as_vector(regress(moments(data.features, errors, weights), form.intercept).line, form.intercept)
        done = ~(jnp.abs(change).max() > jnp.maximum(SETTLED * scale, floor / 4))
        ratio = product(change, state.change) / product(state.change, state.change)
        leaps = (number % LEAP_EVERY == LEAP_EVERY - 1) & (ratio > 0) & ~done
        stride = jnp.where(leaps, 1 / jnp.maximum(jnp.abs(1 - ratio), 1 / LONGEST_LEAP), 1)
        return Iterate(state.unknowns + stride * change, scale, lower / 2 + upper / 2, change, done)

    start = regress(moments(data.features, data.response, data.roots**2), form.intercept).line
    guess = jnp.abs(data.residuals(start)).sum() / problem.count.astype(problem.y.dtype)
    unknowns = as_vector(start, form.intercept)
    first = Iterate(unknowns, guess, MEDIAN_OVER_MEAN * guess, unknowns, status != 0)
    last = iterate(lambda state: ~state.done, reweight, first, MOST_REWEIGHTINGS)
    fit = allowing_for_ties(
        MEstimate(Graph.flat(from_vector(last.unknowns, form.intercept)), last.scale, last.done, jnp.asarray(False)),
        problem.keeping(status == 0),
        partial(Cloud.of, data.basis),
        zero=data.basis.zero_of_y,
        rounding=NEXT_TO_EXACT * data.floor(last.unknowns),
        weight=lambda squared: jnp.minimum(method.k / jnp.sqrt(squared), 1),
        thorough=thorough,
    )
    status = jnp.where(fit.settled, status, int(Status.NOT_CONVERGED))
    unknowns = as_vector(Graph.line(fit.flat), form.intercept)
    unknowns = jnp.where(jnp.abs(unknowns) > EXACT * data.floor(unknowns), unknowns, 0)
    if not thorough:
        status = jnp.where(fit.tied, RETRY, status)
    return _finish(method, data, jnp.append(unknowns, fit.scale), fit.tied, status, thorough)


def _finish(
    method: Huber, data: Whitened, solution: Array, tied: Array, status: Array, thorough: bool = True
) -> Estimate:
    """H1 is (1 + p (1 - m) / (n m))² Σψ² / ((n - p) m²) (XᵀX)⁻¹ s², where m is the share of unclipped points."""
    problem, form = data.problem, data.problem.form
    line, scale = from_vector(solution[:-1], form.intercept), solution[-1]
    exact = scale <= EXACT * data.floor(solution)
    standard = data.residuals(line) / scale
    central = (jnp.abs(standard) <= method.k) & problem.present
    inside, pulls = sum_each([central.astype(scale.dtype), jnp.clip(standard, -method.k, method.k) ** 2])
    n = problem.count.astype(scale.dtype)
    share = inside / n
    correction = 1 + form.unknowns / n * (1 - share) / share
    factor = correction * safe_sqrt(pulls / jnp.maximum(n - form.unknowns, 1)) / share
    errors = regress(moments(data.features, data.response, data.roots**2), form.intercept).errors
    errors = errors.times(jnp.where(exact, 1, factor))
    if thorough:  # H1 takes all points to be equally noisy, which tied ones are not
        design = with_constant(data.features, form.intercept) * data.roots[:, None]
        pull_slopes = (central | ~tied).astype(scale.dtype)
        _, covariance = sandwich(problem, design, jnp.clip(standard, -method.k, method.k), pull_slopes)
        errors = choose(tied & ~exact, Errors.from_covariance(covariance, form.intercept), errors)
    scale = jnp.where(exact, 0, scale)
    estimate = robust_estimate(problem, data.basis, line, errors, scale, status)
    return estimate.with_extras(solution=solution, tied=tied)
