"""The steps of a descent, and when they end."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.sampling import positions_by_rank, stratified
from jaxfit.methods.stepping.landscape import Landscape
from jaxfit.methods.stepping.objective import Batch
from jaxfit.model import Line
from jaxfit.numerics.control import choose, take
from jaxfit.numerics.floats import Array

if TYPE_CHECKING:
    from jaxfit.methods.descent import Descent


class State(NamedTuple):
    step: Array
    line: Line
    optimizer: Any
    history: Array
    converged: Array
    stopped: Array
    """Converged, or failed."""


def descend(method: "Descent", land: Landscape, start: Line, problem: Problem) -> tuple[State, Line]:
    """The last state, and the line halfway there."""
    batch_size = method.batch_size and min(method.batch_size, len(problem))
    optimizer = _optimizer(method, problem.form.terms)
    positions = positions_by_rank(problem.present) if batch_size else None
    steps = method.steps.astype(int)

    def update(state: State, batch: Batch, value: Array, gradient: Line) -> tuple[Line, Any]:
        extra = {"value": value, "grad": gradient, "value_fn": lambda line: land.loss(line, batch)}
        return optimizer.update(gradient, state.optimizer, state.line, **extra)  # type: ignore[no-any-return]

    def advance(state: State, batch: Batch, value: Array, gradient: Line) -> State:
        history = state.history
        if method.history:
            whole = land.loss(state.line, land.everything) if batch_size else value
            history = history.at[state.step].set(whole * land.loss_unit)
        updates, moved = update(state, batch, value, gradient)
        line = optax.apply_updates(state.line, updates)
        after = state._replace(step=state.step + 1, line=line, optimizer=moved, history=history)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)  # type: ignore[no-any-return]

    def sampled_step(state: State, anchor: tuple[Line, Line] | None) -> State:
        ranks, lengths = stratified(problem.key, state.step, batch_size or 0, problem.count)
        batch = take(land.everything, jnp.minimum(positions[ranks], len(problem) - 1))  # type: ignore[index]
        batch = batch._replace(weights=batch.weights * lengths * land.batch_factor(batch_size))
        value, gradient = jax.value_and_grad(land.loss)(state.line, batch)
        if anchor is not None:  # SVRG (Johnson and Zhang, 2013): the sampling noise dies out near the minimum
            gradient = jax.tree.map(
                lambda g, a, b: g - a + b, gradient, jax.grad(land.loss)(anchor[0], batch), anchor[1]
            )
        return advance(state, batch, value, gradient)

    def plain_step(_: Array, state: State) -> State:
        if batch_size:
            return sampled_step(state, None)
        return advance(state, land.everything, *jax.value_and_grad(land.loss)(state.line, land.everything))

    def has_arrived(state: State, value: Array, gradient: Line) -> Array:
        if method.follows_gradient:
            return land.is_level(gradient, method.tol)
        reversal = jax.tree.map(lambda g, usual: -2 * g - jnp.copysign(usual, g), gradient, land.typical_gradient())
        pulls = gradient, jax.tree.map(jnp.add, gradient, reversal)
        forth, back = (update(state, land.everything, value, pull)[0] for pull in pulls)
        # Where the learning rate has fallen to zero, standing still shows nothing.
        responds = (forth.coef != back.coef).any() | (forth.intercept != back.intercept)
        return responds & land.is_level(jax.tree.map(_unopposed, reversal, forth, back), method.tol)

    def checked_step(state: State) -> State:
        value, gradient = jax.value_and_grad(land.loss)(state.line, land.everything)
        converged = has_arrived(state, value, gradient)
        stop = converged | ~jnp.isfinite(value) | (state.step >= steps)
        if batch_size:
            anchor = (state.line, gradient) if method.optimizer is None else None
            epoch = jnp.minimum(jnp.clip(problem.count // batch_size, 1, 256), steps - state.step)
            after = lax.fori_loop(0, jnp.where(stop, 0, epoch), lambda _, s: sampled_step(s, anchor), state)
        else:
            after = advance(state, land.everything, value, gradient)
        return choose(stop, state, after)._replace(converged=converged, stopped=stop)

    def run(state: State, span: Array) -> tuple[State, Line]:
        if method.tol is None:  # counted apart from the state, or a batch would check each dataset's count
            state = lax.fori_loop(span[0], span[1], plain_step, state)
        else:
            state = lax.while_loop(lambda state: ~state.stopped & (state.step <= span[1]), checked_step, state)
        return state, state.line

    history = jnp.full(method.history, np.nan, problem.y.dtype)
    first = State(jnp.zeros((), int), start, optimizer.init(start), history, False, land.status != 0)
    halves = jnp.array([[0, steps // 2], [steps // 2, steps]])
    last, lines = lax.scan(run, jax.tree.map(jnp.asarray, first), halves)
    return last, take(lines, 0)


def _optimizer(method: "Descent", terms: int) -> optax.GradientTransformationExtraArgs:
    if method.optimizer is not None:
        return method.optimizer.built()
    if method.batch_size:
        return optax.with_extra_args_support(optax.sgd(0.25 / (1 + 2 * terms / method.batch_size)))
    return optax.lbfgs(scale_init_precond=True)


def _unopposed(reversal: Array, forth: Array, back: Array) -> Array:
    """The gradient that no decay or constraint holds back: the step, over the rate that a reversal shows."""
    return jnp.where(forth == 0, 0, forth * reversal / (back - forth))
