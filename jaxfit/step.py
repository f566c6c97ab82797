"""One step of gradient descent. The compiled loop of `GradientDescent` runs this very function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import get_opaque_trace_state

from jaxfit.model import Line, mse
from jaxfit.numerics.floats import Array, namespace

Step = TypeVar("Step", bound=Callable)

HOW_TO_SWEEP = (
    "An optimizer takes one number for each setting. To try several, map over them: "
    "jax.vmap(lambda rate: jaxfit.fit(x, y, jaxfit.GradientDescent(optax.sgd(rate))))(rates)"
)


def _is_tracing() -> bool:
    here = get_opaque_trace_state()
    with jax.core.eval_context():
        return here != get_opaque_trace_state()


def _keeping_float64(step: Step) -> Step:
    """NumPy in, NumPy out, as for the rest of the model. JAX alone would round to float32."""

    def widened(value: Any) -> Any:
        value = jnp.asarray(value)
        return value.astype(float) if jnp.issubdtype(value.dtype, np.floating) else value

    def on_host(value: Any) -> Any:
        return value if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else np.array(value)[()]

    @functools.wraps(step)
    def call(line: Line, state: Any, x: Array, y: Array, optimizer: Any, **options: Any) -> Any:
        if namespace(*line, x, y, options.get("weights")) is jnp or _is_tracing():
            return step(line, state, x, y, optimizer, **options)
        with jax.enable_x64(True):
            line, state = Line(*(jnp.asarray(part, float) for part in line)), jax.tree.map(widened, state)
            return jax.tree.map(on_host, step(line, state, x, y, optimizer, **options))

    return cast(Step, call)


@_keeping_float64
def descent_step(
    line: Line,
    state: optax.OptState,
    x: Array,
    y: Array,
    optimizer: optax.GradientTransformation,
    *,
    weights: Array | None = None,
    loss: Callable = mse,
) -> tuple[Line, optax.OptState, Array]:
    """The next line and state, and the loss before the step. `state` starts as `optimizer.init(line)`."""
    loss_at = bind(loss, x, y, weights)
    value, gradient = jax.value_and_grad(loss_at)(line)
    optimizer = optax.with_extra_args_support(optimizer)  # a line search needs the loss itself
    updates, state = optimizer.update(gradient, state, line, value=value, grad=gradient, value_fn=loss_at)
    require_shapes(updates, line)
    return optax.apply_updates(line, updates), state, value


def require_shapes(updates: Any, line: Line) -> None:
    if (found := jax.tree.map(jnp.shape, updates)) != (wanted := jax.tree.map(jnp.shape, line)):
        raise ValueError(f"The updates have the shapes {found}, and the parameters {wanted}. {HOW_TO_SWEEP}")


def weights_parameter(function: Callable) -> inspect.Parameter | None:
    """That which is named weights, or else a fourth with no default of its own."""
    parameters = inspect.signature(function).parameters
    if "weights" in parameters:
        return parameters["weights"]
    fourth = list(parameters.values())[3] if len(parameters) > 3 else None
    if fourth is None or fourth.kind == fourth.VAR_KEYWORD:
        return None
    return fourth if fourth.default is None or fourth.default is fourth.empty else None


def bind(function: Callable, x: Array, y: Array, weights: Array | None) -> Callable[[Line], Any]:
    """A loss or gradient of (line, x, y) or (line, x, y, weights), as a function of the line alone."""
    parameter = weights_parameter(function)
    if weights is None and (parameter is None or parameter.default is not parameter.empty):
        return lambda line: function(line, x, y)
    if parameter is None:
        raise ValueError("With weights, the loss needs a fourth argument: (line, x, y, weights)")
    weights = namespace(y).ones_like(y) if weights is None else weights
    if parameter.kind == parameter.KEYWORD_ONLY or parameter.name == "weights":
        return lambda line: function(line, x, y, **{parameter.name: weights})
    return lambda line: function(line, x, y, weights)
