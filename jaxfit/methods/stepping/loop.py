"""The steps of a descent, and when they end."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.residuals import as_vector
from jaxfit.methods.shared.sampling import positions_by_rank, stratified
from jaxfit.methods.stepping import bounded
from jaxfit.methods.stepping.coordinates import Scaled
from jaxfit.methods.stepping.criterion import Criterion
from jaxfit.methods.stepping.objective import Batch, inner
from jaxfit.model import Line
from jaxfit.numerics import tuning
from jaxfit.numerics.control import choose, repeat, repeat_while, scan_in_blocks, take
from jaxfit.numerics.floats import Array
from jaxfit.step import descent_step

if TYPE_CHECKING:
    from jaxfit.methods.descent import Descent

LONGEST_EPOCH = 256
"""Sampled steps between two checks of the whole gradient, so that long data need not be gone through to stop."""
SAFE_RATE = 0.25
"""Half the rate that takes a whitened squared error to its minimum in one step."""
LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState, bounded.QuasiNewtonState)


class DescentState(NamedTuple):
    step: Array
    line: Line
    optimizer: optax.OptState
    converged: Array
    stopped: Array
    """Converged, or failed."""


class Run(NamedTuple):
    state: DescentState
    log: Any
    """With `history`, a row for each step: the loss, the intercept and the coefficients before it."""

    @property
    def outputs(self) -> dict[str, Array]:
        steps = {"steps": self.state.step}
        return steps if self.log is None else steps | {"history": self.log[:, 0], "path": self.log[:, 1:]}


class Anchor(NamedTuple):
    """A line and its whole gradient. With it, sampling noise dies out near the minimum (Johnson and Zhang, 2013)."""

    line: Line
    gradient: Line


class Loop:
    """The descent of one dataset."""

    def __init__(self, method: "Descent", criterion: Criterion, problem: Problem) -> None:
        self.method, self.criterion, self.problem = method, criterion, problem
        self.batch_size = min(method.batch_size or 0, len(problem))
        if self.batch_size:
            self.positions = positions_by_rank(problem.present)
        self.steps = jnp.asarray(method.steps).astype(int)

        start = criterion.start(method.init)
        self.optimizer = _optimizer(method, criterion, problem.form.terms)
        no, failed = jnp.asarray(False), criterion.status != 0
        first = DescentState(jnp.zeros((), int), start, self.optimizer.init(start), no, failed)
        self.first: DescentState = jax.tree.map(jnp.asarray, first)
        self.searches_line = _searches_line(first.optimizer)
        if (
            criterion.box is not None
            and self.searches_line
            and not isinstance(first.optimizer, bounded.QuasiNewtonState)
        ):
            self.optimizer = bounded.on_the_face(self.optimizer, criterion.box)
        # A line search is a loop of its own, so unrolling its steps would only take longer to compile.
        self.unroll = 1 if self.searches_line else tuning.current().unroll

    def run(self) -> tuple[Run, Line]:
        """The end of the run, and the line halfway there."""
        room = self.method.history
        log = None if room is None else jnp.zeros((max(room, 1), self.problem.form.terms + 2), self.problem.y.dtype)
        halves = jnp.array([[0, self.steps // 2], [self.steps // 2, self.steps]])
        (last, log), lines = lax.scan(self._run_between, Run(self.first, log), halves)
        if room is not None:
            log = jnp.where((jnp.arange(room) < last.step)[:, None], log[:room], np.nan)
        return Run(last, log), take(lines, 0)

    def run_for_derivatives(self, steps: int) -> Run:
        """The same steps as with tol=0, in a loop that can be differentiated."""
        return Run(*scan_in_blocks(self._step, self.first, steps))

    def _run_between(self, run: Run, span: Array) -> tuple[Run, Line]:
        if self.method.tol is None:  # counted apart from the state, or a batch would check each dataset's count
            run = repeat(span[0], span[1], self._logged_step, run, self.unroll)
        else:
            unroll = 1 if self.batch_size else self.unroll  # an epoch is a loop of its own
            step = partial(self._checked_step, tol=self.method.tol)
            run = Run(*repeat_while(lambda state: ~state.stopped & (state.step <= span[1]), step, run, unroll))
        return run, run.state.line

    def _step(self, state: DescentState, anchor: Anchor | None = None) -> tuple[DescentState, Array | None]:
        """The next state, and a row of the log."""
        criterion = self.criterion
        x, y, weights = self._sample(state.step) if self.batch_size else criterion.everything
        loss = criterion.loss if anchor is None else _variance_reduced(criterion.loss, anchor)
        line, moved, value = descent_step(state.line, state.optimizer, x, y, self.optimizer, weights=weights, loss=loss)
        after = state._replace(step=state.step + 1, line=criterion.clipped(line), optimizer=moved)
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)
        if self.method.history is None:
            return after, None
        value, user = criterion.whole_loss(state.line) if self.batch_size else value, criterion.to_user(state.line)
        return after, jnp.append(value * criterion.loss_unit, as_vector(user, intercept=True))

    def _sample(self, step: Array) -> Batch:
        criterion, problem = self.criterion, self.problem
        ranks, lengths = stratified(problem.key, step, self.batch_size, problem.count)
        batch = take(criterion.everything, jnp.minimum(self.positions[ranks], len(problem) - 1))
        return batch._replace(weights=batch.weights * lengths * criterion.batch_factor(self.batch_size))

    def _logged_step(self, run: tuple[DescentState, Any], anchor: Anchor | None = None) -> Run:
        """A step that is then discarded only writes the row that comes next, or one past the end."""
        state, log = run
        after, row = self._step(state, anchor)
        return Run(after, None if log is None else log.at[state.step].set(row, mode="drop"))

    def _checked_step(self, run: tuple[DescentState, Any], tol: Array | float) -> Run:
        """A step, or an epoch of sampled ones, unless the descent has ended."""
        state = run[0]
        value, gradient = jax.value_and_grad(self.criterion.whole_loss)(state.line)  # XLA shares it with the step
        converged = self._has_arrived(state, value, gradient, tol)
        stop = converged | ~jnp.isfinite(value) | (state.step >= self.steps)
        if self.batch_size:
            anchor = Anchor(state.line, gradient) if self.method.optimizer is None else None
            epoch = jnp.clip(self.problem.count // self.batch_size, 1, LONGEST_EPOCH)
            end = jnp.where(stop, 0, jnp.minimum(state.step + epoch, self.steps))
            step = partial(self._logged_step, anchor=anchor)
            after, log = repeat_while(lambda state: state.step < end, step, run, self.unroll)
        else:
            after, log = self._logged_step(run)
        return Run(choose(stop, state, after)._replace(converged=converged, stopped=stop), log)

    def _has_arrived(self, state: DescentState, value: Array, gradient: Line, tol: Array | float) -> Array:
        criterion, line = self.criterion, state.line
        if self.method.traits.follows_gradient:
            return criterion.is_level(line, criterion.unheld(line, gradient), tol)
        reversal = jax.tree.map(
            lambda g, usual: -2 * g - jnp.copysign(usual, g), gradient, criterion.typical_gradient()
        )
        update = partial(self.optimizer.update, value=value, value_fn=criterion.whole_loss)
        forth, back = (
            update(pull, state.optimizer, line, grad=pull)[0]
            for pull in (gradient, jax.tree.map(jnp.add, gradient, reversal))
        )
        # Where the learning rate has fallen to zero, standing still shows nothing.
        responds = (forth.coef != back.coef).any() | (forth.intercept != back.intercept)
        forth_inside = jax.tree.map(jnp.negative, criterion.unheld(line, jax.tree.map(jnp.negative, forth)))
        return responds & criterion.is_level(line, jax.tree.map(_unopposed, reversal, forth_inside, back), tol)


def _optimizer(method: "Descent", criterion: Criterion, terms: int) -> optax.GradientTransformationExtraArgs:
    if method.optimizer is not None:
        return method.optimizer.built()
    box, coordinates = criterion.box, criterion.coordinates
    root = coordinates.root if isinstance(coordinates, Scaled) else None
    if not method.batch_size:
        return optax.lbfgs() if box is None or root is None else bounded.projected_bfgs(root, box)
    rate = SAFE_RATE / (1 + 2 * terms / method.batch_size)  # the fewer the points, the steeper a sample's loss can be
    if box is None or root is None:
        return optax.with_extra_args_support(optax.sgd(rate))
    return bounded.projected_sgd(root, box, rate)


def _searches_line(state: optax.OptState) -> bool:
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, LINE_SEARCHES))
    return any(isinstance(part, LINE_SEARCHES) for part in parts)


def _variance_reduced(loss: Callable, anchor: Anchor) -> Callable:
    """`loss`, tilted so that a sample's gradient at the anchor is the whole gradient."""

    def tilted(line: Line, x: Array, y: Array, weights: Array) -> Array:
        sampled = jax.grad(loss)(anchor.line, x, y, weights)
        return loss(line, x, y, weights) + inner(jax.tree.map(jnp.subtract, anchor.gradient, sampled), line)

    return tilted


def _unopposed(reversal: Array, forth: Array, back: Array) -> Array:
    """The gradient that no decay or constraint holds back: the step, over the rate that a reversal shows."""
    return jnp.where(forth == 0, 0, forth * reversal / (back - forth))
