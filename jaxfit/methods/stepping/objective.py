"""The loss and its gradient, ours or a user's, as functions of a line and a batch of points."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial

from jaxfit.methods.stepping.closures import Closed
from jaxfit.methods.stepping.tracing import Traced, trace
from jaxfit.model import Line, squared_error, squared_error_grad
from jaxfit.numerics.control import choose
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import FEW_COLUMNS, sum_each
from jaxfit.step import bind, weights_parameter

NEEDS_VALUES = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)
"""What JAX raises when NumPy, `float` or `if` is given a traced array."""
_IN_JAX = "is compiled, so it must be written with jax.numpy, not with NumPy, float() or an if on its arguments"
LOSS_IN_NUMPY = f"loss {_IN_JAX}: loss=lambda line, x, y: jnp.mean((jaxfit.predict(line, x) - y) ** 2)"
GRAD_IN_NUMPY = (
    f"grad {_IN_JAX}: return jaxfit.Line(2 * jnp.mean(r * x), 2 * jnp.mean(r)), with r = jaxfit.predict(line, x) - y. "
    "To check a NumPy gradient as it is, call jaxfit.compare_gradients(grad, x, y)"
)


class Batch(NamedTuple):
    x: Array
    y: Array
    weights: Array


def as_line(gradient: object, like: Line) -> Line:
    """A gradient returned as any pair, in the shapes of the line."""
    if (
        not isinstance(gradient, tuple | list)
        or len(gradient) != 2
        or jnp.size(jnp.asarray(gradient[0])) != like.coef.size
    ):
        raise ValueError(f"grad must return Line(coef, intercept), with coef of shape {like.coef.shape}")
    return Line(*(jnp.asarray(part, old.dtype).reshape(old.shape) for part, old in zip(gradient, like, strict=True)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnFunction:
    """A user's loss or gradient. Only its traces are run and compared, so it cannot be out of date."""

    python: Closed
    takes_weights: bool = field(metadata={"static": True})
    traces: dict[int, Traced] = field(default_factory=dict)
    """By the number of points."""

    @staticmethod
    def of(function: Callable) -> "OwnFunction":
        return OwnFunction(Closed(function, None), weights_parameter(function) is not None)

    def traced(self, line: Line, batches: list[Batch], is_gradient: bool) -> "OwnFunction":
        """The arguments hold shapes."""
        function = self.python.content

        def call(line: Line, batch: Batch) -> Any:
            result = bind(function, batch.x, batch.y, batch.weights if self.takes_weights else None)(line)
            return as_line(result, line) if is_gradient else result

        try:
            traces = {batch.y.shape[0]: trace(call, line, batch) for batch in batches}
        except NEEDS_VALUES as error:
            raise TypeError(GRAD_IN_NUMPY if is_gradient else LOSS_IN_NUMPY) from error
        if not self.takes_weights and 1 not in traces:
            point = jax.tree.map(lambda part: part.update(shape=(1, *part.shape[1:])), batches[0])
            with contextlib.suppress(Exception):  # one that cannot take a single point cannot skip a gap
                traces[1] = trace(call, line, point)
        return replace(self, traces=traces)

    def own_derivative(self, line: Line, batches: list[Batch]) -> "OwnFunction | None":
        """The gradient of a traced loss, if a custom rule that its trace does not show has a part in it."""
        if not any(one.program.has_own_derivative for one in self.traces.values()):
            return None
        return OwnFunction.of(jax.grad(self.python.content)).traced(line, batches, is_gradient=True)

    @property
    def can_skip_points(self) -> bool:
        return self.takes_weights or 1 in self.traces

    def called(self, pointwise: Array | bool) -> Partial:
        """As a function of (line, batch). Pointwise, one that takes no weights is the mean of its values at points."""
        if isinstance(pointwise, bool) or self.takes_weights:
            return Partial(_by_points if not self.takes_weights and pointwise else _at_once, self.traces)
        return Partial(_either_way, pointwise, self.traces)


def _at_once(traces: dict[int, Traced], line: Line, batch: Batch) -> Any:
    return traces[len(batch.y)](line, batch)


def _by_points(traces: dict[int, Traced], line: Line, batch: Batch) -> Any:
    each = jax.vmap(traces[1], (None, 0))(line, jax.tree.map(lambda part: part[:, None], batch))
    return jax.tree.map(lambda values: jnp.average(values, 0, batch.weights), each)


def _either_way(pointwise: Array, traces: dict[int, Traced], line: Line, batch: Batch) -> Any:
    return choose(pointwise, _by_points(traces, line, batch), _at_once(traces, line, batch))


def mean_square(terms: int, by_hand: bool) -> Callable[[Line, Batch], Array]:
    """The mean squared error, for weights that add up to one."""
    loss = Partial(lambda line, batch: squared_error(line, *batch))
    if terms > FEW_COLUMNS and not by_hand:
        return loss

    def gradient(line: Line, batch: Batch) -> Line:
        coef, intercept = squared_error_grad(line, *batch) if by_hand else _summed_point_gradients(line, batch)
        # Where the intercept is fixed, XLA would drop its sum, and a lone sum is many times slower than a pair.
        return Line(coef + 0 * intercept, intercept)

    return with_gradient(loss, Partial(gradient))


def _summed_point_gradients(line: Line, batch: Batch) -> Line:
    """`jax.grad` of the loss, taken point by point: its sums then share one pass, which is three times as fast."""

    def at_point(parts: list[Array], x: Array, y: Array, weights: Array) -> Array:
        return squared_error(Line(jnp.stack(parts[1:]), parts[0]), x, y, weights)

    points = (values[:, None] for values in batch)
    intercept, *coef = sum_each(jax.vmap(jax.grad(at_point), (None, 0, 0, 0))([line.intercept, *line.coef], *points))
    return Line(jnp.stack(coef), intercept)


def inner(a: Line, b: Line) -> Array:
    return (a.coef * b.coef).sum() + a.intercept * b.intercept


def with_gradient(loss: Partial, grad: Partial) -> Callable[[Line, Batch], Array]:
    """`loss`, with `grad` as its derivative by the line, also inside a line search."""
    return partial(_loss_with_gradient, loss, grad)


@jax.custom_jvp
def _loss_with_gradient(loss: Partial, grad: Partial, line: Line, batch: Batch) -> Array:
    return loss(line, batch)


@partial(_loss_with_gradient.defjvp, symbolic_zeros=True)
def _loss_with_gradient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    loss, grad, line, batch = primals
    by_loss, _, by_line, by_batch = tangents
    change = inner(grad(line, batch), _as_arrays(by_line))
    # Only when it is needed, as a loss that comes with a gradient may have no derivative of its own.
    if not all(isinstance(part, SymbolicZero) for part in jax.tree.leaves((by_loss, by_batch))):
        change += jax.jvp(lambda loss, batch: loss(line, batch), (loss, batch), _as_arrays((by_loss, by_batch)))[1]
    return _loss_with_gradient(*primals), change


def _as_arrays(tangents: Any) -> Any:
    return jax.tree.map(
        lambda part: np.zeros(part.shape, part.dtype) if isinstance(part, SymbolicZero) else part, tangents
    )
