"""Yohai's MM-estimate."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp

from jaxfit.contract import RETRY, Cost, Errors, Estimate, Form, Method, Output, Problem, Stage, with_shortcut
from jaxfit.methods.search.least_scale import S_TUNING, Effort, closeness, least_scale, refine
from jaxfit.methods.search.normalized import Normalized, check_terms
from jaxfit.methods.search.rare import exchange_lone_points
from jaxfit.methods.shared.geometry import SETTLED, Cloud, Graph, blur
from jaxfit.methods.shared.regression import with_constant
from jaxfit.methods.shared.residuals import (
    MOST_REWEIGHTINGS,
    as_vector,
    from_vector,
    robust_estimate,
    robust_outputs,
    sandwich,
)
from jaxfit.methods.shared.tied_scale import MEstimate, allowing_for_ties
from jaxfit.numerics.floats import Array
from jaxfit.numerics.implicit import as_root_of
from jaxfit.numerics.sums import product
from jaxfit.status import Status

M_TUNING = 4.685061
"""Gives the bisquare 95% efficiency on normal noise."""
START_SETTLED = 1e-9
"""The S-estimate gives only the scale and a start, so it needs a digit less than the result."""
FOR_A_LINE = Effort(samples=256, kept=6, steps=50)
SAMPLES_PER_TERM, MOST_SAMPLES, KEPT = 512, 4096, 24
"""With more terms, fewer samples are clean, and their scale has more local minima."""
FLOATS_PER_POINT, FEWEST_FLOATS = 128, 2**14
"""Each times the square of the terms."""


@dataclass(frozen=True)
class MM(Method):
    """An S-estimate that survives up to half outliers, then Tukey's bisquare at its scale (Yohai, 1987).

    The errors are those of Croux, Dhaene and Hoorelbeke (2003), which allow for unequal variances.

    >>> import jaxfit as jf
    >>> jf.fit([0, 1, 2, 3, 4, 5, 30], [1, 3, 5, 7, 9, 11, 0], jf.MM()).equation()
    'y = 2 x + 1'
    """

    remedies = {
        Status.NO_CONSENSUS: "The points that are not outliers do not determine every coefficient and its error. "
        "Add points, or drop the features that few of them have",
        Status.NOT_CONVERGED: "The result is the last iterate. With half the points outliers, use Ransac",
    }

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        check_terms("MM", form)
        return with_shortcut(_solve, Cost(FLOATS_PER_POINT * form.terms**2, FEWEST_FLOATS * form.terms**2))

    def outputs(self, form: Form) -> dict[str, Output]:
        return robust_outputs(form, 2 * form.unknowns + 1)

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        data, k, exact = Normalized(problem), problem.form.unknowns, estimate.scale == 0
        design, response = _standardised(data)
        solution, held = estimate.extras["solution"], exact | estimate.extras["tied"]

        def equations(unknowns: Array) -> Array:
            start, final = (response - product(design, unknowns[i : i + k]) for i in (0, k))
            near = closeness(start**2, S_TUNING * unknowns[-1])
            loss = (1 - near**3).sum() - 0.5 * (problem.count - k).astype(near.dtype)
            of_start = jnp.where(held, unknowns[:k] - solution[:k], product(start * near**2, design))
            of_final = product(final * closeness(final**2, M_TUNING * unknowns[-1]) ** 2, design)
            of_scale = jnp.where(held, unknowns[-1] - solution[-1], loss * solution[-1])
            return jnp.concatenate([of_start, of_final, of_scale[None]])

        return _finish(data, as_root_of(equations, solution), exact, estimate.extras["tied"], estimate.status)


def _standardised(data: Normalized) -> tuple[Array, Array]:
    """The design and the response, each row times its root weight."""
    problem, cloud = data.problem, data.cloud_of(data.problem)
    roots = problem.root_weights / data.basis.weight_unit
    design, response = with_constant(cloud.x, problem.form.intercept), jnp.where(problem.present, cloud.y, 0)
    return design * roots[:, None], response * roots


def _solve(method: MM, problem: Problem, thorough: bool) -> Estimate:
    data, form = Normalized(problem, thorough=thorough), problem.form
    shape, status = Graph(form.terms, form.intercept), data.status()
    effort = FOR_A_LINE
    if form.terms > 1:
        effort = effort._replace(samples=min(SAMPLES_PER_TERM * form.terms, MOST_SAMPLES), kept=KEPT)
    start = least_scale(shape, data.sample.keeping(status == 0), problem.key, effort)
    if form.terms > 1:
        flat = exchange_lone_points(shape, data.sample, start.flat, partial(_gain, data.sample, start.scale))
        start = start._replace(flat=flat)
    cloud = data.cloud_of(problem)
    start = refine(shape, cloud, start, MOST_REWEIGHTINGS, START_SETTLED)
    final = refine(shape, cloud, start, MOST_REWEIGHTINGS, SETTLED, fixed_reach=M_TUNING)
    fit = allowing_for_ties(
        MEstimate(final.flat, start.scale, start.settled & final.settled, jnp.asarray(False)),
        problem.keeping(status == 0),
        data.cloud_of,
        zero=data.basis.zero_of_y,
        rounding=data.rounding(final.flat),
        weight=lambda squared: closeness(squared, M_TUNING) ** 2,
        thorough=thorough,
    )
    lines = [as_vector(shape.line(flat), form.intercept) for flat in (start.flat, fit.flat)]
    status = jnp.where((status == 0) & ~fit.settled, int(Status.NOT_CONVERGED), status)
    if not thorough:
        status = jnp.where(fit.tied | data.incomplete, RETRY, status)
    exact = fit.scale <= 2 * blur(fit.flat)
    return _finish(data, jnp.concatenate([*lines, fit.scale[None]]), exact, fit.tied, status)


def _gain(cloud: Cloud, scale: Array, squared: Array) -> Array:
    return closeness(squared if cloud.weights is None else squared * cloud.weights, M_TUNING * scale) ** 3


def _finish(data: Normalized, solution: Array, exact: Array, tied: Array, status: Array) -> Estimate:
    """The bisquare has the loss 1 - (1 - u²)³, the pull r (1 - u²)² and its slope (1 - u²) (1 - 5 u²), at u = r / c."""
    problem, k, scale = data.problem, data.problem.form.unknowns, solution[-1]
    design, response = _standardised(data)
    n = problem.count.astype(scale.dtype)
    start, final = ((response - product(design, solution[i : i + k])) / scale for i in (0, k))

    near_start, near = closeness(start**2, S_TUNING), closeness(final**2, M_TUNING)
    loss, loss_slope = 1 - near_start**3, 6 * start / S_TUNING**2 * near_start**2
    pull, pull_slope = final * near**2, jnp.where(exact, near > 0, near * (5 * near - 4))
    bread, at_held_scale = sandwich(problem, design, pull, pull_slope)
    by_scale = product(bread, product(pull_slope * final, design)) / jnp.where(tied, 1, (loss_slope * start).sum())
    shared = by_scale[:, None] * product(bread, product(pull * loss, design))
    covariance = at_held_scale - shared - shared.T + ((loss**2).sum() - n / 4) * (by_scale[:, None] * by_scale)
    # The terms for the scale's own error can make a variance negative in a small sample.
    covariance = jnp.where(tied | ~(jnp.diagonal(covariance) > 0).all(), at_held_scale, covariance)
    errors = Errors.from_covariance(jnp.where(exact, bread, covariance), problem.form.intercept)

    line, scale = from_vector(solution[k:-1], problem.form.intercept), jnp.where(exact, 0, scale)
    return robust_estimate(problem, data.basis, line, errors, scale, status).with_extras(solution=solution, tied=tied)
