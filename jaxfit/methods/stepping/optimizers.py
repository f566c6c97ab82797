"""A user's optimizer: whether it can run, what tells it from another, and whether it may step in other coordinates."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxfit.methods.stepping.closures import OFF, Opened, has_array_for_number, is_comparable, rebuilt
from jaxfit.methods.stepping.tracing import Traced, contents, inputs_reaching, trace
from jaxfit.model import Line
from jaxfit.numerics.floats import Array
from jaxfit.step import HOW_TO_SWEEP, require_shapes

ANY_RATE = 0.5
BY_DIFFERENCES = ("scale_by_lbfgs.", "scale_by_zoom_linesearch.", "scale_by_backtracking_linesearch.")
"""Optax's transformations that read the parameters only to compare nearby ones."""


class Traits(NamedTuple):
    follows_gradient: bool = True
    """It neither decays, constrains nor freezes a parameter, so it seeks the same line in any coordinates."""
    rests: bool = True
    """It leaves a parameter alone while its gradient is zero."""
    intercept_shape: tuple[int, ...] = ()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Optimizer:
    parts: Any
    """As `closures.opened` gives them. The other fields are known once the optimizer has been `examined`."""
    tracers: list[Array] = field(default_factory=list)
    """Those that a user's functions read from elsewhere than their closures."""
    identity: Hashable = field(default=None, metadata={"static": True})
    """What a user's functions trace to."""
    traits: Traits = field(default=Traits(), metadata={"static": True})

    def examined(self, line: Line) -> "Optimizer":
        """`line` holds the shapes of the parameters."""
        identity, tracers = None, []
        if not is_comparable(self.parts):
            steps, _ = _two_steps(self.parts, line, lambda _: None)
            identity = steps.program.key, *map(contents, steps.arrays)
            tracers = [_out_of_reach(array) for array in steps.arrays if isinstance(array, jax.core.Tracer)]
        numbers, tree = jax.tree.flatten(self.parts)
        shapes = tuple(getattr(number, "shape", ()) for number in numbers)
        traits = _traits(tree, shapes, line.coef.size, line.coef.dtype, identity)
        return replace(self, tracers=tracers, identity=identity, traits=traits)

    def built(self) -> optax.GradientTransformationExtraArgs:
        return _on_lines(rebuilt(self.parts), self.traits.intercept_shape)


@jax.custom_jvp
def _out_of_reach(tracer: Array) -> Array:
    """One that the optimizer holds in some other way than in a closure. Its derivative would be lost."""
    return tracer


@_out_of_reach.defjvp
def _out_of_reach_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    raise TypeError(
        "To differentiate by a number of an optimizer, pass it to Optax or close over it, "
        "as in optax.sgd(rate) or optax.sgd(lambda step: rate / (1 + step))"
    )


@functools.lru_cache
def _traits(tree: Any, shapes: tuple, terms: int, dtype: np.dtype, identity: Hashable) -> Traits:
    line = Line(np.zeros(terms, dtype), np.zeros((), dtype))
    parts = tree.unflatten([np.full(shape, ANY_RATE, dtype) for shape in shapes])
    steps, intercept_shape = _two_steps(parts, line, _skip_if_harmless)
    parameters, gradient = slice(0, 2), slice(2, 4)
    by_gradient_alone = all(
        any(used[gradient]) and not any(used[parameters]) for used in inputs_reaching(steps.program)
    )
    if any(isinstance(array, jax.core.Tracer) for array in steps.arrays):
        return Traits(by_gradient_alone, False, intercept_shape)
    # A mask, a rate of zero or added noise shows only in a run.
    ones = jax.tree.map(np.ones_like, line)
    with jax.core.eval_context():
        run = jax.jit(steps.__call__)
        moves, drifts = (np.append(*run(ones, pull, ones.intercept, parts)) != 0 for pull in (ones, line))
    holds_some_still = bool(moves.any() and not moves.all())
    return Traits(by_gradient_alone and not holds_some_still, not drifts.any(), intercept_shape)


def _skip_if_harmless(node: Opened) -> Callable | None:
    name = node.function.content.__qualname__
    never_decays = name.startswith("add_decayed_weights.") and node.cells.get("weight_decay") == OFF
    if name.endswith(".update_fn") and (name.startswith(BY_DIFFERENCES) or never_decays):
        return lambda updates, state, *_, **__: (updates, state)
    return None


def _two_steps(parts: Any, line: Line, substitute: Callable) -> tuple[Traced, tuple[int, ...]]:
    """The trace of a second update, which also shows what the state carries; and the shape of intercept that works."""

    def second_update(shape: tuple[int, ...], line: Line, gradient: Line, value: Array, parts: Any) -> Line:
        optimizer = _on_lines(rebuilt(parts, substitute), shape)
        extra = {"value": value, "grad": gradient, "value_fn": lambda line: line.coef.sum() + line.intercept}
        state = optimizer.init(line)
        for _ in range(2):
            updates, state = optimizer.update(gradient, state, line, **extra)
        return updates

    rates = jax.tree.map(lambda rate: jax.ShapeDtypeStruct(jnp.shape(rate), line.coef.dtype), parts)
    errors = []
    for shape in ((), (1,)):  # some optimizers, such as SM3, take no scalar parameter
        try:
            return trace(functools.partial(second_update, shape), line, line, line.intercept, rates), shape
        except Exception as error:  # the user's code may raise anything
            errors.append(error)
    if has_array_for_number(parts):
        raise TypeError(f"This optimizer was given an array where a number belongs. {HOW_TO_SWEEP}") from errors[0]
    raise TypeError(
        "This optimizer cannot run in a fit, where the parameters are one Line, the gradient is that of the whole "
        f"loss, and the extra arguments of update are value, grad and value_fn. It raised {errors[0]!r}"
    ) from errors[0]


def _on_lines(optimizer: Any, intercept_shape: tuple[int, ...]) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, which sees each intercept in the given shape."""
    optimizer = optax.with_extra_args_support(optimizer)

    def inward(line: Line) -> Line:
        return Line(line.coef, line.intercept.reshape(intercept_shape))

    def outward(line: Line) -> Line:
        return Line(line.coef, line.intercept.reshape(()))

    def update(gradient: Line, state: Any, line: Line, *, value: Array, grad: Line, value_fn: Callable) -> tuple:
        extra = {"value": value, "grad": inward(grad), "value_fn": lambda line: value_fn(outward(line))}
        updates, state = optimizer.update(inward(gradient), state, inward(line), **extra)
        require_shapes(updates, inward(line))
        return outward(updates), state

    def init(params: Any) -> optax.OptState:
        return optimizer.init(inward(params))

    return optax.GradientTransformationExtraArgs(init, cast(optax.TransformUpdateExtraArgsFn, update))
