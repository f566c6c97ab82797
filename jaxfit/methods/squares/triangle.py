"""Least squares by Householder's QR, for so many features that elimination in doubled precision would take hours."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Errors, Estimate, Form, Problem, first_failure
from jaxfit.methods.shared.basis import mean_point, rounding_of_x
from jaxfit.methods.shared.regression import assemble, noise_level, with_constant
from jaxfit.methods.squares.float_sums import Shift, fewest_points
from jaxfit.model import Line
from jaxfit.numerics.control import only_if
from jaxfit.numerics.floats import Array, epsilon, norm
from jaxfit.numerics.linalg import one_at_a_time
from jaxfit.numerics.sums import product
from jaxfit.status import Status


class RFactor(NamedTuple):
    n_obs: Array
    invalid: Array
    exact_x: Array
    triangle: Array
    """The R of the columns (1, features, y) * root weight. Without an intercept, the first is left out."""


@dataclass(frozen=True)
class Triangle:
    additive = False
    self_checking = False

    def frame_points(self, form: Form) -> None:
        return None

    def frame(self, sample: Problem) -> Shift:
        return Shift(*mean_point(sample))

    def sums(self, problem: Problem, frame: Shift) -> RFactor:
        design = with_constant(problem.x_from(frame.origin), problem.form.intercept)
        rows = jnp.column_stack([design, problem.y_from(frame.level)]) * problem.root_weights[:, None]
        return RFactor(problem.count, problem.invalid, jnp.asarray("x_low" in problem.fields), _triangle(rows))

    def add(self, left: RFactor, right: RFactor) -> RFactor:
        both = _triangle(jnp.concatenate([left.triangle, right.triangle]))
        return RFactor(left.n_obs + right.n_obs, left.invalid | right.invalid, left.exact_x | right.exact_x, both)

    def finish(self, method: Any, form: Form, frame: Shift, sums: RFactor) -> Estimate:
        k, first, eps = form.unknowns, int(form.intercept), epsilon(sums.triangle)
        ridge = jnp.asarray(method.ridge, sums.triangle.dtype)

        def penalised(triangle: Array) -> Array:
            """With made-up observations that each coefficient is zero."""
            penalty = jnp.sqrt(ridge) * jnp.eye(form.terms, k + 1, first, dtype=ridge.dtype)
            return _triangle(jnp.concatenate([triangle, penalty]))

        triangle = only_if(ridge > 0, penalised, sums.triangle, sums.triangle)
        solution = _solve(triangle[:k, :k], triangle[:k, k:])[:, 0]
        root = _solve(triangle[:k, :k], jnp.eye(k, dtype=ridge.dtype))

        response = sums.triangle[:, k]
        spread = norm(response[first:])
        varies = spread > k * eps * norm(response)
        misfit = jnp.where(varies, norm(response - product(sums.triangle[:, :k], solution)), 0)
        dof = (sums.n_obs - k).astype(ridge.dtype)
        scale = jnp.where(dof > 0, misfit / jnp.sqrt(dof), np.nan)
        r2 = jnp.where(varies, 1 - (misfit / spread) ** 2, np.nan)

        # A column is collinear if what the others leave of it is no more than rounding, ours or the data's.
        offsets = jnp.pad(jnp.abs(frame.origin * triangle[0, 0]), (first, 0))
        blur = k * eps * norm(triangle[:, :k].T) + rounding_of_x(form, eps, sums.exact_x) * (ridge == 0) * offsets
        status = first_failure(
            (sums.n_obs < fewest_points(form, ridge), Status.TOO_FEW_POINTS),
            (sums.invalid | ~(ridge >= 0), Status.INVALID_DATA),
            (~(((root * blur[:, None]) ** 2).sum(axis=0) < 1).all(), Status.SINGULAR),
        )
        line = Line(jnp.where(varies, solution[first:], 0), frame.level + solution[0] * first)
        errors = Errors(root[0, 0] * first, root[0, first:] * first, root[first:, first:])
        errors = errors.times(jnp.where(ridge > 0, np.nan, noise_level(form, scale)))
        return assemble(form, frame.origin, line, errors, status=status, n_obs=sums.n_obs, scale=scale, r2=r2)


@one_at_a_time
def _triangle(rows: Array) -> Array:
    triangle = jnp.linalg.qr(rows, mode="r")
    return jnp.pad(triangle, ((0, rows.shape[1] - len(triangle)), (0, 0)))


@one_at_a_time
def _solve(upper: Array, right: Array) -> Array:
    return lax.linalg.triangular_solve(upper, right, left_side=True)
