"""Ridge with far more features than points, through a system of one equation per point."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Errors, Estimate, Form, Problem, first_failure
from jaxfit.methods.shared.basis import Basis, mean_point
from jaxfit.methods.shared.regression import explained
from jaxfit.methods.squares.digits import limits_for
from jaxfit.methods.squares.float_sums import fewest_points
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.linalg import one_at_a_time
from jaxfit.numerics.sums import product, sum_each
from jaxfit.status import Status

NARROW = 64
"""Up to this many features, the usual stages are quick however few the points."""
MARGIN = 100
"""A correction only estimates the error, so it must be this far under the limit."""

COPIES = 6
"""Of x, as it is scaled, centred, weighted and factored."""


def is_wide(form: Form, n: int) -> bool:
    return form.features > max(n, NARROW)


def solve_by_cholesky(method: Any, problem: Problem) -> Estimate:
    return _solve(method, problem, _by_cholesky)


def solve_by_qr(method: Any, problem: Problem) -> Estimate:
    return _solve(method, problem, _by_qr)


def _by_cholesky(rows: Array, target: Array, damping: Array) -> tuple[Array, Array]:
    """The dual normal equations. A step of refinement both improves the slopes and shows how good they were."""
    from jax.scipy.linalg import cho_solve  # slow to import, and seldom needed

    lower = lax.linalg.cholesky(jnp.add(product(rows, rows.T), damping**2 * jnp.eye(len(rows), dtype=rows.dtype)))
    dual = cho_solve((lower, True), target)
    slopes = product(dual, rows)
    correction = product(cho_solve((lower, True), target - product(rows, slopes) - damping**2 * dual), rows)
    tolerance = limits_for(rows).slope / MARGIN * epsilon(rows)
    return slopes + correction, jnp.abs(correction).max() <= tolerance * jnp.abs(slopes).max()


def _by_qr(rows: Array, target: Array, damping: Array) -> tuple[Array, Array]:
    """The shortest solution of [rows, damping I] z = target."""
    q, r = jnp.linalg.qr(jnp.concatenate([rows.T, damping * jnp.eye(len(rows), dtype=rows.dtype)]))
    solved = lax.linalg.triangular_solve(r, target[:, None], left_side=True, transpose_a=True)
    return product(q[: rows.shape[1]], solved[:, 0]), jnp.asarray(True)


def _solve(method: Any, problem: Problem, solver: Callable) -> Estimate:
    form = problem.form
    basis = Basis.around(problem, *mean_point(problem))
    basis = basis._replace(x_unit=jnp.full_like(basis.x_unit, basis.x_unit.max()))
    features, response, weights = basis.features(problem), basis.response(problem), basis.weights(problem)
    shares = weights / weights.sum() * form.intercept
    mean_x, mean_y = product(shares, features), product(shares, response)
    roots = problem.root_weights / basis.weight_unit
    rows, target = (features - mean_x) * roots[:, None], (response - mean_y) * roots
    ridge = jnp.asarray(method.ridge, rows.dtype)
    # Centring leaves only rounding error along the intercept's column, which a small penalty would magnify.
    filled = jnp.concatenate([rows, roots[:, None] * form.intercept], axis=1)
    slopes, trusted = one_at_a_time(solver)(filled, target, jnp.sqrt(ridge) / basis.x_unit[0] / basis.weight_unit)
    slopes = slopes[:-1]
    status = first_failure(
        (problem.count < fewest_points(form, ridge), Status.TOO_FEW_POINTS),
        (problem.invalid, Status.INVALID_DATA),
        (~trusted, RETRY),
    )
    r2 = explained(*sum_each([(target - product(rows, slopes)) ** 2, target**2]))
    line = Line(slopes, mean_y - product(mean_x, slopes))
    nan = jnp.full_like(r2, np.nan)
    estimate = basis.estimate(problem, line, Errors.unknown(slopes), scale=nan, r2=r2, status=status)
    return estimate.with_extras(**dict.fromkeys(method.outputs(form), nan))
