"""Total least squares."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Cost, Errors, Estimate, Form, Method, Output, Problem, Stage
from jaxfit.methods.shared.basis import Basis, mean_point, rounding_of_x
from jaxfit.methods.shared.geometry import Cloud, principal_axes, unit
from jaxfit.methods.shared.regression import check_data, explained, residual_deviation
from jaxfit.model import Line
from jaxfit.numerics.floats import epsilon
from jaxfit.numerics.linalg import inverse_root, semidefinite_root, solve_with_root
from jaxfit.numerics.sums import largest_size, moments, product
from jaxfit.status import Status

ROUNDING = 4
"""In epsilons, the error of an entry of the normal."""
INDISTINCT = 64
"""In epsilons. Axes whose spreads are closer, or a plane that is nearer to upright, give slopes of no meaning."""
NEWTON_STEPS = 2
"""The axes are right but for rounding, so the steps converge at once."""
FLOATS_PER_UNKNOWN = 8


@dataclass(frozen=True)
class Orthogonal(Method):
    """Minimise the squared distances at right angles to the line or plane. x and y must share a unit.

    The errors are the large-sample ones of Gleser (1981). `sigma` is a point's error bar in every direction.

    >>> import jaxfit as jf
    >>> jf.fit([2, 2, 2], [0, 1, 5], jf.Orthogonal()).equation()
    'x = 2'
    """

    remedies = {
        Status.SINGULAR: "No line or plane fits better than another: the points coincide, are spread evenly in "
        "every direction, or have collinear features. Add points, or drop a feature"
    }

    @property
    def fits_a_mean(self) -> bool:
        return False

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        if form.degree > 1:
            raise ValueError("Distance at right angles is defined for lines and planes only, not with degree above 1")
        return (Stage(_solve, Cost(per_point=FLOATS_PER_UNKNOWN * form.unknowns)),)

    def outputs(self, form: Form) -> dict[str, Output]:
        names = ("point", "normal", "direction") if form.terms == 1 else ("point", "normal")
        return dict.fromkeys(names, Output((form.features + 1,), first_term=0))

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        return orthogonal_estimate(problem)


def _solve(method: Orthogonal, problem: Problem) -> Estimate:
    return orthogonal_estimate(problem)


def orthogonal_estimate(problem: Problem) -> Estimate:
    """Differentiable as it stands: the axes are held fixed, and Newton steps about them carry the derivatives."""
    form, fixed = problem.form, lax.stop_gradient(problem)
    basis = Basis.around(fixed, *mean_point(fixed))
    size = jnp.maximum(basis.x_unit.max(), basis.y_unit * (largest_size(basis.response(fixed)) > 0))
    basis = basis._replace(x_unit=jnp.full_like(basis.x_unit, size), y_unit=size)
    cloud, weights = Cloud(basis.features(problem), basis.response(problem)), basis.weights(problem)
    _, axes = principal_axes(
        *lax.stop_gradient((cloud, jnp.zeros(form.terms + 1, size.dtype), weights)), form.intercept
    )

    # Along its own axes the scatter is graded, so its small entries keep their digits, as in an SVD.
    within = product(cloud.x, axes[:-1, 1:]) + cloud.y[:, None] * axes[-1, 1:]
    sums = moments(within, product(cloud.x, axes[:-1, 0]) + cloud.y * axes[-1, 0], weights)
    sums = sums.centred() if form.intercept else sums
    centre = product(axes, jnp.append(sums.y, sums.x)) * form.intercept
    weight, across, coupling, least = sums.weight, sums.xx, sums.xy, sums.yy
    for _ in range(NEWTON_STEPS):
        root = inverse_root(across - least * jnp.eye(form.terms, dtype=size.dtype))
        rotation = -solve_with_root(root, coupling)
        least = (sums.yy + product(rotation, 2 * coupling + product(across, rotation))) / (
            1 + product(rotation, rotation)
        )
    normal = unit(axes[:, 0] + product(axes[:, 1:], rotation))

    eps = epsilon(size)
    vertical = jnp.abs(normal[-1]) <= ROUNDING * eps
    normal = normal * jnp.where(jnp.where(vertical, -normal[0], normal[-1]) < 0, -1, 1)
    rise = jnp.where(vertical, 1, normal[-1])
    slopes = -normal[:-1] / rise
    offset = jnp.abs(basis.origin / size).max() * rounding_of_x(form, eps, "x_low" in problem.fields)
    blur = (ROUNDING * eps) ** 2 * jnp.diagonal(across).max() + weight * offset**2
    distinct = (jnp.diagonal(across) - least > INDISTINCT * eps * least + blur).all() & jnp.isfinite(rotation).all()
    status = check_data(problem, ~distinct | (form.terms > 1) & (jnp.abs(normal[-1]) <= INDISTINCT * eps))

    scale = residual_deviation(least, problem.count - form.unknowns)
    inverse = product(root, root.T)
    to_slopes = (axes[:-1, 1:] + slopes[:, None] * axes[-1, 1:]) / rise
    slope_root = product(to_slopes, product(inverse, semidefinite_root(across)))
    errors = Errors(form.intercept / jnp.sqrt(weight) / rise, -product(centre[:-1], slope_root), slope_root)
    errors = errors.times(jnp.where(vertical, np.nan, basis.noise_level(problem, scale)))
    tss = product(axes[-1, 1:], product(across, axes[-1, 1:]) + 2 * axes[-1, 0] * coupling) + axes[-1, 0] ** 2 * sums.yy
    r2 = jnp.where(vertical, np.nan, explained(least / rise**2, tss))
    line = Line(slopes, centre[-1] - product(centre[:-1], slopes))
    estimate = basis.estimate(problem, line, errors, scale=scale, r2=r2, status=status)

    normal = jnp.asarray(normal).at[-1].set(jnp.where(vertical, normal[-1] - lax.stop_gradient(normal[-1]), normal[-1]))
    estimate = estimate._replace(
        coef=jnp.where(vertical, np.inf, estimate.coef),
        intercept=jnp.where(vertical, np.nan, estimate.intercept),
        level=jnp.where(vertical, np.nan, estimate.level),
    ).with_extras(normal=normal, point=jnp.append(basis.origin, basis.level) + centre * size)
    return estimate.with_extras(direction=jnp.stack([normal[1], -normal[0]])) if form.terms == 1 else estimate
