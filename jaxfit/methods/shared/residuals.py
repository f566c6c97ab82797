"""What the M-estimators share once their line is found."""

import jax.numpy as jnp
import numpy as np

from jaxfit.methods.shared.basis import Basis
from jaxfit.methods.shared.regression import Errors, explained
from jaxfit.model import Line, predict
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import sum_each
from jaxfit.problem import Estimate, Problem

NORMAL_MAD = 0.6744897501960817
"""The median of |z| for a standard normal z."""


def as_vector(line: Line, intercept: bool) -> Array:
    return jnp.concatenate([line.intercept[None], line.coef]) if intercept else line.coef


def as_line(vector: Array, intercept: bool) -> Line:
    return Line(vector[1:], vector[0]) if intercept else Line(vector, jnp.zeros_like(vector[0]))


def robust_estimate(
    problem: Problem, basis: Basis, line: Line, errors: Errors, scale: Array, **others: Array
) -> Estimate:
    """`errors` is for a scale of one. R² and chi² count every point in full, outliers too."""
    form, weights, response = problem.form, basis.weights(problem), basis.response(problem)
    residuals = jnp.where(problem.present, response - predict(line, basis.features(problem)), 0)
    weight, mean, rss = sum_each([weights, weights * response, weights * residuals**2])
    (tss,) = sum_each([weights * (response - form.intercept * mean / weight) ** 2])
    supported = problem.count > form.unknowns
    errors = errors.times(jnp.where(supported, basis.noise_level(problem, scale), np.nan))
    if form.weighting == "sigma":
        others["chi2"] = rss * (basis.y_unit * basis.weight_unit) ** 2
    return basis.estimate(
        problem, line, errors, scale=jnp.where(supported, scale, np.nan), r2=explained(rss, tss), **others
    )
