"""The weighted least-squares step from moments, and the packaging of its result as an estimate."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Estimate, Form, Problem, first_failure
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon, safe_sqrt
from jaxfit.numerics.linalg import inverse_root, solve_with_root
from jaxfit.numerics.polynomial import shift_matrix
from jaxfit.numerics.sums import Moments, cross, product
from jaxfit.status import Status

LEAST_ACCURACY = 0.01
"""A solution that rounding alone may change by a larger share is not determined."""


class Regression(NamedTuple):
    line: Line
    errors: Errors
    """For noise of variance one at weight one."""
    rss: Array
    tss: Array


def regress(sums: Moments, intercept: bool, penalty: Array | None = None, pilot: Array | None = None) -> Regression:
    """Minimise the squared error plus slopes @ penalty @ slopes.

    With `pilot`, the sums are those of the residuals from these slopes, and the line returned is the correction.
    """
    m = sums.centred() if intercept else sums._replace(x=jnp.zeros_like(sums.x), y=jnp.zeros_like(sums.y))
    matrix = m.xx if penalty is None else m.xx + penalty
    right = m.xy if penalty is None or pilot is None else m.xy - product(penalty, pilot)
    root = inverse_root(matrix)
    step = right / matrix[0] if len(right) == 1 else solve_with_root(root, right)  # one rounding, not four
    rss = m.yy - product(step, m.xy)
    if penalty is not None:
        rss -= product(step, product(penalty, step if pilot is None else pilot + step))
    tss = m.yy if pilot is None else m.yy + product(pilot, 2 * m.xy + product(m.xx, pilot))
    level_error = jnp.sqrt(1 / m.weight) if intercept else jnp.zeros_like(m.weight)
    return Regression(Line(step, m.y - product(m.x, step)), Errors(level_error, -product(m.x, root), root), rss, tss)


def with_constant(features: Array, intercept: bool) -> Array:
    return jnp.concatenate([jnp.ones_like(features[:, :1]), features], axis=1) if intercept else features


def weighted_gram(rows: Array, weights: Array) -> Array:
    return cross(rows * weights[:, None], rows)


def residual_deviation(rss: Array, dof: Array) -> Array:
    """s = √(RSS / dof); NaN where nothing is left to measure it."""
    return jnp.where(dof > 0, safe_sqrt(rss / jnp.maximum(dof, 1).astype(rss.dtype)), np.nan)


def explained(rss: Array, tss: Array) -> Array:
    """R² = 1 - RSS / TSS."""
    return jnp.where(tss > 0, 1 - jnp.maximum(rss, 0) / jnp.where(tss > 0, tss, 1), np.nan)


def inflation(squares: Array, root: Array) -> Array:
    """The largest variance inflation factor, max Aⱼⱼ (A⁻¹)ⱼⱼ, from the diagonal of A and a root of its inverse."""
    return (squares * (root**2).sum(axis=1)).max()


def is_determined(squares: Array, root: Array) -> Array:
    """Whether such a system is more than rounding away from singular."""
    return inflation(squares, root) < LEAST_ACCURACY / epsilon(root)


def check_data(problem: Problem, singular: Array) -> Array:
    """The status of a dataset that needs a point for each unknown."""
    return first_failure(
        (problem.count < problem.form.unknowns, Status.TOO_FEW_POINTS),
        (problem.invalid, Status.INVALID_DATA),
        (singular, Status.SINGULAR),
    )


def is_sound(line: Line, errors: Errors, scale: Array, has_errors: Array | np.bool_) -> Array:
    """What a method checks before it says OK: all is finite, and no error is zero unless the fit is exact."""
    stderr = jnp.abs(errors.root).max(axis=1)
    errors_hold = jnp.isfinite(stderr).all() & jnp.isfinite(errors.level_error) & ((stderr > 0).all() | (scale == 0))
    return jnp.isfinite(line.coef).all() & jnp.isfinite(line.intercept) & (errors_hold | ~has_errors)


def noise_level(form: Form, scale: Array) -> Array:
    """What multiplies unit errors: the residual deviation, unless the error bars are absolute."""
    return jnp.ones_like(scale) if form.weighting == "sigma" else scale


def about_zero(form: Form, origin: Array, line: Line) -> Line:
    """The coefficients in x of a line or polynomial written in x - origin."""
    intercept = line.intercept + product(form.design.columns(-origin), line.coef)
    coef = line.coef if form.degree == 1 else product(shift_matrix(origin, form.degree), line.coef)
    return Line(coef, intercept)


def assemble(
    form: Form,
    origin: Array,
    local: Line,
    errors: Errors,
    *,
    status: Array,
    n_obs: Array,
    scale: Array,
    r2: Array,
    raw: Line | None = None,
) -> Estimate:
    """An estimate from a line in x - origin. `raw` is the same line in x, if the solver knows it more precisely."""
    raw = about_zero(form, origin, local) if raw is None else raw
    return Estimate(
        status=status,
        n_obs=n_obs,
        coef=raw.coef,
        intercept=raw.intercept if form.intercept else jnp.zeros_like(raw.intercept),
        scale=scale,
        r2=r2,
        origin=origin,
        level=local.intercept,
        local_coef=local.coef if form.degree > 1 else None,
        errors=errors,
        extras={},
        per_point={},
    )
