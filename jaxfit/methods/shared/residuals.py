"""What the M-estimators share once their line is found."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Errors, Estimate, Form, Output, Problem
from jaxfit.methods.shared.basis import Basis
from jaxfit.methods.shared.leverage import DECISIVE, in_small_level
from jaxfit.methods.shared.regression import explained, is_determined, is_sound, weighted_gram
from jaxfit.model import Line, predict
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.linalg import inverse_root
from jaxfit.numerics.sums import product, sum_each
from jaxfit.status import Status

NORMAL_MAD = 0.6744897501960817
"""The median of |z| for a standard normal z."""
MOST_REWEIGHTINGS = 2000
"""Reweighting converges only linearly, and slowly where outliers are many."""


def as_vector(line: Line, intercept: bool) -> Array:
    return jnp.concatenate([line.intercept[None], line.coef]) if intercept else line.coef


def from_vector(vector: Array, intercept: bool) -> Line:
    return Line(vector[1:], vector[0]) if intercept else Line(vector, jnp.zeros_like(vector[0]))


def sandwich(problem: Problem, design: Array, pulls: Array, pull_slopes: Array) -> tuple[Array, Array]:
    """The bread, and the covariance, of an M-estimate at a scale held at one, for any variances of the points.

    Both are NaN if the points that pull do not determine the fit. The residuals of a small level of a category, and
    of a point that the fit must pass through, say too little of their variance, so they are pooled with all others.
    """
    counted = problem.present & ((pulls != 0) | (pull_slopes != 0))
    count, squares, slopes = sum_each([counted.astype(pulls.dtype), pulls**2, counted * pull_slopes])
    rare = counted & in_small_level(lax.stop_gradient(problem), counted)
    pull_slopes = jnp.where(rare, slopes / count, pull_slopes)

    centring = jnp.eye(design.shape[1], dtype=design.dtype)
    if problem.form.intercept:  # or one heavy weight would cancel the digits of the rest
        first_row = product(counted * design[:, 0], design)
        centring = centring.at[0, 1:].set(-first_row[1:] / first_row[0])
    centred = product(design, centring)
    curvature = weighted_gram(centred, pull_slopes)
    root = inverse_root(curvature)
    rows = product(centred, root)
    root = product(centring, root) * jnp.where(is_determined(jnp.diagonal(curvature), root), 1, np.nan)

    pooled = rare | (pull_slopes * (rows**2).sum(axis=1) > DECISIVE)
    variances = jnp.where(pooled, squares / jnp.maximum(count - problem.form.unknowns, 1), pulls**2)
    meat = weighted_gram(rows, variances * (squares > epsilon(squares)))
    return product(root, root.T), product(product(root, meat), root.T)


def robust_outputs(form: Form, unknowns: int) -> dict[str, Output]:
    """Those of an M-estimate. Its derivatives start from the `solution` of its equations, in the solver's basis."""
    outputs = {"solution": Output((unknowns,)), "tied": Output(kind=bool)}
    return outputs | {"chi2": Output()} if form.weighting == "sigma" else outputs


def robust_estimate(
    problem: Problem, basis: Basis, line: Line, errors: Errors, scale: Array, status: Array
) -> Estimate:
    """`errors` is for a scale of one. R² and chi² count every point in full, outliers too."""
    form, weights, response = problem.form, basis.weights(problem), basis.response(problem)
    residuals = jnp.where(problem.present, response - predict(line, basis.features(problem)), 0)
    weight, mean, rss = sum_each([weights, weights * response, weights * residuals**2])
    (tss,) = sum_each([weights * (response - form.intercept * mean / weight) ** 2])
    supported = problem.count > form.unknowns
    # Outliers add to the error whatever the error bars say, so those can only raise the scale.
    errors = errors.times(jnp.where(supported, jnp.maximum(basis.noise_level(problem, scale), scale), np.nan))
    status = jnp.where((status == 0) & ~is_sound(line, errors, scale, supported), int(Status.NO_CONSENSUS), status)
    scale = jnp.where(supported, scale, np.nan)
    estimate = basis.estimate(problem, line, errors, scale=scale, r2=explained(rss, tss), status=status)
    chi2 = rss * (basis.y_unit * basis.weight_unit) ** 2
    return estimate.with_extras(chi2=chi2) if form.weighting == "sigma" else estimate
