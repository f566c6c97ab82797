"""Optimizers that know the bounds on `coef`. For any other, it is enough to clip after each step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import block_diag

from jaxfit.methods.shared.residuals import as_vector, from_vector
from jaxfit.model import Line
from jaxfit.numerics.box import Box, minimize_in_box
from jaxfit.numerics.control import iterate
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.sums import product

LEAST_CURVATURE = 0.2
"""Powell's damping: one step may show that the loss curves less than was thought, down to this share."""
ARMIJO = 1e-4
"""A step must gain this share of what its slope promises."""
MOST_HALVINGS = 40
PAST_THE_BOUND = 4
"""In roundings. A step that ends on a bound goes a little further, so that clipping puts it exactly there."""


class QuasiNewtonState(NamedTuple):
    root: Array
    """The Hessian is taken to be root.T @ root."""
    position: Array
    gradient: Array


_vector, _line = partial(as_vector, intercept=True), partial(from_vector, intercept=True)


def _with_intercept(root: Array) -> Array:
    return block_diag(jnp.ones((1, 1), root.dtype), root)


def _best_step(root: Array, line: Line, gradient: Line, box: Box) -> Array:
    free = jnp.full_like(line.intercept, np.inf)
    room = Box(_vector(Line(box.low - line.coef, -free)), _vector(Line(box.high - line.coef, free)))
    return minimize_in_box(root, _vector(gradient), room) * (1 + PAST_THE_BOUND * epsilon(root))


def projected_bfgs(feature_root: Array, box: Box) -> optax.GradientTransformationExtraArgs:
    """Each step minimises a quadratic model of the loss within the box.

    The first model is the mean squared error of features with this root, so that loss takes one step.
    """

    def init(params: Any) -> QuasiNewtonState:
        return QuasiNewtonState(2**0.5 * _with_intercept(feature_root), _vector(params), 0 * _vector(params))

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Line, QuasiNewtonState]:
        position, gradient = _vector(params), _vector(updates)
        root = _bfgs_update(state.root, position - state.position, gradient - state.gradient)
        step = _best_step(root, params, updates, box)

        def loss_after(share: Array) -> Array:
            trial = _line(position + share * step)
            return extra["value_fn"](Line(box.clip(trial.coef), trial.intercept))

        share = _backtrack(loss_after, extra["value"], product(gradient, step))
        return _line(share * step), QuasiNewtonState(root, position, gradient)

    return optax.GradientTransformationExtraArgs(init, update)


def _bfgs_update(root: Array, step: Array, change: Array) -> Array:
    """BFGS on the root of the Hessian (Dennis and Schnabel, 1983), after `step` changed the gradient by `change`."""
    image = product(root, step)
    expected, seen = product(image, image), product(step, change)
    trust = jnp.where(seen < LEAST_CURVATURE * expected, (1 - LEAST_CURVATURE) * expected / (expected - seen), 1)
    change = trust * change + (1 - trust) * product(image, root)
    seen = product(step, change)
    image = image * jnp.sqrt(seen / expected)
    updated = root + jnp.outer(image, change - product(image, root)) / seen
    return jnp.where(expected > epsilon(root), updated, root)  # a shorter step shows mostly rounding


def _backtrack(loss_after: Callable[[Array], Array], value: Array, slope: Array) -> Array:
    """The share of a step to take. Near the minimum, losses differ by little more than rounding, so that is allowed."""
    highest = value + epsilon(value) ** 0.5 * jnp.abs(value) + epsilon(value)

    def is_too_far(share: Array) -> Array:
        return ~(loss_after(share) <= highest + ARMIJO * share * slope)

    return iterate(is_too_far, lambda _, share: share / 2, jnp.ones_like(value), MOST_HALVINGS)


def projected_sgd(feature_root: Array, box: Box, rate: float) -> optax.GradientTransformationExtraArgs:
    """Plain steps in whitened coordinates, each to the nearest point of the box there."""

    def update(updates: Any, state: Any, params: Any = None, **_: Any) -> tuple[Line, Any]:
        return _line(_best_step(_with_intercept(feature_root) / rate**0.5, params, updates, box)), state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)


def on_the_face(inner: optax.GradientTransformationExtraArgs, box: Box) -> optax.GradientTransformationExtraArgs:
    """For a line search, which would judge its step by points outside. It moves only what no bound holds."""

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Line, Any]:
        held = box.holds(params.coef, updates.coef)

        def free(line: Any) -> Line:
            return Line(jnp.where(held, 0, line.coef), line.intercept)

        def value_fn(trial: Line) -> Array:
            return extra["value_fn"](Line(jnp.where(held, params.coef, box.clip(trial.coef)), trial.intercept))

        gradient = free(updates)
        step, state = inner.update(gradient, state, params, value=extra["value"], grad=gradient, value_fn=value_fn)
        return free(step), state

    return optax.GradientTransformationExtraArgs(inner.init, update)
