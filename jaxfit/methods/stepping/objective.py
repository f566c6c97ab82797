"""A user's loss and gradient, called on a dense dataset in the way that their signatures allow."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxfit.methods.stepping.closures import Closed
from jaxfit.methods.stepping.tracing import Traced, trace
from jaxfit.model import Line
from jaxfit.numerics.floats import Array


class Batch(NamedTuple):
    x: Array
    y: Array
    weights: Array


def takes_weights(function: Callable) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    if any(parameter.name == "weights" for parameter in parameters):
        return True
    fourth = parameters[3] if len(parameters) > 3 else None
    if fourth is None or fourth.kind == fourth.VAR_KEYWORD:
        return False
    return fourth.default is None or fourth.default is fourth.empty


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
        return OwnFunction(Closed(function, None), takes_weights(function))

    def traced(self, line: Line, batches: list[Batch], is_gradient: bool) -> "OwnFunction":
        """The arguments hold shapes."""
        function = self.python.content
        by_name = "weights" in inspect.signature(function).parameters

        def call(line: Line, batch: Batch) -> Any:
            if by_name:
                result = function(line, batch.x, batch.y, weights=batch.weights)
            else:
                result = function(line, *(batch if self.takes_weights else batch[:2]))
            return as_line(result, line) if is_gradient else result

        traces = {batch.y.shape[0]: trace(call, line, batch) for batch in batches}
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

    def __call__(self, line: Line, batch: Batch, pointwise: bool) -> Any:
        """Pointwise, one that takes no weights is the weighted mean of its values at single points."""
        if self.takes_weights or not pointwise:
            return self.traces[len(batch.y)](line, batch)
        each = jax.vmap(self.traces[1], (None, 0))(line, jax.tree.map(lambda part: part[:, None], batch))
        return jax.tree.map(lambda values: jnp.average(values, 0, batch.weights), each)


def with_gradient(loss: Callable, grad: Callable) -> Callable:
    """`loss`, with `grad` in place of autodiff, also inside a line search."""

    @jax.custom_jvp
    def value(line: Line, batch: Batch) -> Array:
        return loss(line, batch)

    @value.defjvp
    def value_jvp(primals: tuple[Line, Batch], tangents: tuple[Line, Batch]) -> tuple[Array, Array]:
        gradient, change = grad(*primals), tangents[0]
        return loss(*primals), (gradient.coef * change.coef).sum() + gradient.intercept * change.intercept

    return value
