"""The steps of a descent, and when they end."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.sampling import positions_by_rank, stratified
from jaxfit.methods.stepping.criterion import Criterion
from jaxfit.methods.stepping.objective import Batch
from jaxfit.methods.stepping.step import descent_step
from jaxfit.model import Line
from jaxfit.numerics import tuning
from jaxfit.numerics.control import choose, repeat, repeat_while, take
from jaxfit.numerics.floats import Array

if TYPE_CHECKING:
    from jaxfit.methods.descent import Descent

LONGEST_EPOCH = 256
"""Sampled steps between two checks of the whole gradient, so that long data need not be gone through to stop."""
SAFE_RATE = 0.25
"""Half the rate that takes a whitened squared error to its minimum in one step."""
LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)


class DescentState(NamedTuple):
    step: Array
    line: Line
    optimizer: optax.OptState
    history: jax.Array
    converged: Array
    stopped: Array
    """Converged, or failed."""


class Anchor(NamedTuple):
    """A line and its whole gradient. With it, sampling noise dies out near the minimum (Johnson and Zhang, 2013)."""

    line: Line
    gradient: Line


class Loop:
    """The descent of one dataset."""

    def __init__(self, method: "Descent", criterion: Criterion, problem: Problem) -> None:
        self.method, self.criterion, self.problem = method, criterion, problem
        self.batch_size = min(method.batch_size or 0, len(problem))
        self.optimizer = _optimizer(method, problem.form.terms)
        if self.batch_size:
            self.positions = positions_by_rank(problem.present)
        self.steps = jnp.asarray(method.steps).astype(int)

    def run(self, start: Line) -> tuple[DescentState, Line]:
        """The last state, and the line halfway there."""
        history = jnp.full(self.method.history, np.nan, self.problem.y.dtype)
        no, failed = jnp.asarray(False), self.criterion.status != 0
        first = DescentState(jnp.zeros((), int), start, self.optimizer.init(start), history, no, failed)
        halves = jnp.array([[0, self.steps // 2], [self.steps // 2, self.steps]])
        last, lines = lax.scan(self._run_between, jax.tree.map(jnp.asarray, first), halves)
        return last, take(lines, 0)

    def _run_between(self, state: DescentState, span: Array) -> tuple[DescentState, Line]:
        tol, unroll = self.method.tol, _steps_per_turn(state)
        if tol is None:  # counted apart from the state, or a batch would check each dataset's count
            begin, end = span[0], span[1]
            state = repeat(begin, end, self._sampled_step if self.batch_size else self._whole_step, state, unroll)
        else:
            unroll = 1 if self.batch_size else unroll  # an epoch is a loop of its own
            step = partial(self._checked_step, tol=tol)
            state = repeat_while(lambda state: ~state.stopped & (state.step <= span[1]), step, state, unroll)
        return state, state.line

    def _whole_step(self, state: DescentState) -> DescentState:
        return self._advance(state, self.criterion.everything)

    def _sampled_step(self, state: DescentState, anchor: Anchor | None = None) -> DescentState:
        criterion, problem = self.criterion, self.problem
        ranks, lengths = stratified(problem.key, state.step, self.batch_size, problem.count)
        batch = take(criterion.everything, jnp.minimum(self.positions[ranks], len(problem) - 1))
        batch = batch._replace(weights=batch.weights * lengths * criterion.batch_factor(self.batch_size))
        value, gradient = jax.value_and_grad(criterion.loss)(state.line, batch)
        if anchor is not None:
            at_anchor = jax.grad(criterion.loss)(anchor.line, batch)
            gradient = jax.tree.map(
                lambda here, there, whole: here - there + whole, gradient, at_anchor, anchor.gradient
            )
        return self._advance(state, batch, (value, gradient))

    def _checked_step(self, state: DescentState, tol: Array | float) -> DescentState:
        """A step, or an epoch of sampled ones, unless the descent has ended."""
        value, gradient = jax.value_and_grad(self.criterion.loss)(state.line, self.criterion.everything)
        converged = self._has_arrived(state, value, gradient, tol)
        stop = converged | ~jnp.isfinite(value) | (state.step >= self.steps)
        if self.batch_size:
            anchor = Anchor(state.line, gradient) if self.method.optimizer is None else None
            epoch = jnp.clip(self.problem.count // self.batch_size, 1, LONGEST_EPOCH)
            epoch = jnp.where(stop, 0, jnp.minimum(epoch, self.steps - state.step))
            after = repeat(0, epoch, partial(self._sampled_step, anchor=anchor), state, _steps_per_turn(state))
        else:
            after = self._advance(state, self.criterion.everything, (value, gradient))
        return choose(stop, state, after)._replace(converged=converged, stopped=stop)

    def _advance(self, state: DescentState, batch: Batch, evaluated: tuple[Array, Line] | None = None) -> DescentState:
        criterion, history = self.criterion, state.history
        loss = partial(criterion.loss, batch=batch)
        line, moved, value = descent_step(loss, state.line, state.optimizer, self.optimizer, evaluated)
        if self.method.history:
            whole = criterion.loss(state.line, criterion.everything) if self.batch_size else value
            history = history.at[state.step].set(whole * criterion.loss_unit)
        after = state._replace(step=state.step + 1, line=line, optimizer=moved, history=history)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)

    def _has_arrived(self, state: DescentState, value: Array, gradient: Line, tol: Array | float) -> Array:
        criterion = self.criterion
        if self.method.follows_gradient:
            return criterion.is_level(gradient, tol)
        reversal = jax.tree.map(
            lambda g, usual: -2 * g - jnp.copysign(usual, g), gradient, criterion.typical_gradient()
        )
        loss = partial(criterion.loss, batch=criterion.everything)
        forth, back = (
            self.optimizer.update(pull, state.optimizer, state.line, value=value, grad=pull, value_fn=loss)[0]
            for pull in (gradient, jax.tree.map(jnp.add, gradient, reversal))
        )
        # Where the learning rate has fallen to zero, standing still shows nothing.
        responds = (forth.coef != back.coef).any() | (forth.intercept != back.intercept)
        return responds & criterion.is_level(jax.tree.map(_unopposed, reversal, forth, back), tol)


def _optimizer(method: "Descent", terms: int) -> optax.GradientTransformationExtraArgs:
    if method.optimizer is not None:
        return method.optimizer.built()
    if method.batch_size:  # the fewer the points for each term, the steeper a sample's loss can be
        return optax.with_extra_args_support(optax.sgd(SAFE_RATE / (1 + 2 * terms / method.batch_size)))
    return optax.lbfgs(scale_init_precond=True)


def _steps_per_turn(state: DescentState) -> int:
    """A line search is a loop of its own, so unrolling its steps would only take longer to compile."""
    parts = jax.tree.leaves(state.optimizer, is_leaf=lambda part: isinstance(part, LINE_SEARCHES))
    return 1 if any(isinstance(part, LINE_SEARCHES) for part in parts) else tuning.current().unroll


def _unopposed(reversal: Array, forth: Array, back: Array) -> Array:
    """The gradient that no decay or constraint holds back: the step, over the rate that a reversal shows."""
    return jnp.where(forth == 0, 0, forth * reversal / (back - forth))
