"""One step of an Optax optimizer."""

from collections.abc import Callable

import jax
import optax

from jaxfit.model import Line
from jaxfit.numerics.floats import Array


def descent_step(
    loss: Callable[[Line], Array],
    line: Line,
    state: optax.OptState,
    optimizer: optax.GradientTransformationExtraArgs,
    evaluated: tuple[Array, Line] | None = None,
) -> tuple[Line, optax.OptState, Array]:
    """The next line and state, and the loss before the step. `evaluated` is that loss and its gradient, if known."""
    value, gradient = evaluated or jax.value_and_grad(loss)(line)
    updates, state = optimizer.update(gradient, state, line, value=value, grad=gradient, value_fn=loss)
    return optax.apply_updates(line, updates), state, value
