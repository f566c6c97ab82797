"""Gradient descent with any Optax optimizer, in one compiled loop."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxfit.contract import RETRY, Cost, Estimate, Form, Method, Output, Problem, Stage, first_failure, static
from jaxfit.methods.stepping.closures import opened
from jaxfit.methods.stepping.criterion import MOST_WHITENED, Criterion
from jaxfit.methods.stepping.loop import DescentState, Loop
from jaxfit.methods.stepping.objective import Batch, OwnFunction
from jaxfit.methods.stepping.optimizers import Optimizer
from jaxfit.model import Line, mse, mse_grad
from jaxfit.numerics.floats import Array
from jaxfit.status import Status

MOST_STEPS = 2**31 - 1
LONGEST_HISTORY = 10**8
BLOWN_UP = 100
"""A loss this many times that of the start and of a flat line is no overshoot."""
FLOATS_PER_TERM = 32


@dataclass(frozen=True)
class GradientDescent(Method):
    """Minimise `loss(line, x, y, weights)` by steps of an Optax optimizer, L-BFGS by default.

    It stops when the gradient, in coordinates where features and y have unit variance, is under `tol`.
    `standardize` takes the steps in those coordinates too, which changes the path and never the minimum.
    An optimizer that decays, constrains or freezes parameters always steps in the user's coordinates.

    >>> import jaxfit as jf, optax
    >>> textbook = jf.GradientDescent(optax.sgd(0.005), steps=1000, tol=0, standardize=False)
    >>> jf.fit([1, 2, 3, 4], [2, 4, 6, 8], textbook).equation()
    'y = 1.954 x + 0.1363'
    """

    optimizer: optax.GradientTransformation | None = static(None)
    steps: int = 10_000
    tol: float = 1e-10
    batch_size: int | None = static(None)
    loss: Callable = static(mse)
    grad: Callable | None = static(None)
    init: Line | None = None
    standardize: bool = static(True)
    history: bool = static(False)

    remedies = {
        Status.DIVERGED: "The descent diverged: its loss grew. Lower the learning rate. With standardize=False, or an "
        "optimizer that decays or constrains its parameters, the rate must suit the units of the data",
        Status.NOT_CONVERGED: "The result is the last iterate. Raise steps or tol, or use the default optimizer",
        Status.INVALID_DATA: "This loss cannot skip gaps, as it is no mean over points. Give it a weights argument",
    }

    def __post_init__(self) -> None:
        self._require(
            "steps", lambda n: 0 <= n <= MOST_STEPS and n % 1 == 0, f"a whole number from 0 to {MOST_STEPS:,}"
        )
        self._require("tol", lambda tol: 0 <= tol < np.inf, "a finite number, zero or more")
        if self.history:
            self._require("steps", lambda steps: steps <= LONGEST_HISTORY, f"at most {LONGEST_HISTORY:,} with history")
        if self.batch_size is not None:
            self._require("batch_size", lambda size: size >= 1 and size % 1 == 0, "a whole number, one or more")
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise TypeError(f"optimizer must be an Optax optimizer, such as optax.adam(0.01); got {self.optimizer!r}")
        if not callable(self.loss) or not (self.grad is None or callable(self.grad)):
            raise TypeError("loss and grad must be functions of (line, x, y) or (line, x, y, weights)")
        if self.init is not None and not (isinstance(self.init, tuple) and len(self.init) == 2):
            raise TypeError(f"init must be a Line(coef, intercept); got {self.init!r}")

    def prepared(self) -> "Descent":
        known_steps = not isinstance(self.steps, jax.core.Tracer)
        if self.history and not known_steps:
            raise ValueError("history=True needs steps to be a plain number: close over the method, do not trace it")
        init = self.init and Line(*(v if isinstance(v, jax.Array) else np.asarray(v, float) for v in self.init))
        is_mse = self.loss is mse and self.grad in (None, mse_grad)
        return Descent(
            optimizer=None if self.optimizer is None else Optimizer(opened(self.optimizer)),
            steps=self.steps,
            tol=None if not isinstance(self.tol, jax.core.Tracer) and self.tol == 0 else self.tol,
            init=init,
            loss=None if is_mse else OwnFunction.of(self.loss),
            grad=None if is_mse or self.grad is None else OwnFunction.of(self.grad),
            by_hand=is_mse and self.grad is mse_grad,
            batch_size=self.batch_size and int(self.batch_size),
            standardize=bool(self.standardize),
            history=1 << int(self.steps).bit_length() if self.history else 0,
        )


@dataclass(frozen=True)
class Descent(Method):
    """`GradientDescent` with its functions in a form that compares by value."""

    optimizer: Optimizer | None
    steps: Array | int
    tol: Array | float | None
    init: Line | None
    loss: OwnFunction | None
    """None for the mean squared error."""
    grad: OwnFunction | None
    by_hand: bool = static(False)
    """Use `mse_grad`."""
    batch_size: int | None = static(None)
    standardize: bool = static(True)
    history: int = static(0)
    """Room for this many losses."""

    _name = "GradientDescent"

    @property
    def own_functions(self) -> list[OwnFunction]:
        return [function for function in (self.loss, self.grad) if function]

    @property
    def follows_gradient(self) -> bool:
        return self.optimizer is None or self.optimizer.follows_gradient

    @property
    def calls_python(self) -> bool:
        return self.loss is not None or self.optimizer is not None

    def traced(self, form: Form, lengths: Collection[int], dtype: np.dtype) -> "Descent":
        def shaped(*shape: int) -> Any:
            return jax.ShapeDtypeStruct(shape, dtype)

        line, loss, grad = Line(shaped(form.terms), shaped()), self.loss, self.grad
        if loss is not None:
            sizes = sorted({*lengths, *(min(self.batch_size or n, n) for n in lengths)})
            features = () if form.design.flat_x and form.degree == 1 else (form.terms,)
            batches = [Batch(shaped(n, *features), shaped(n), shaped(n)) for n in sizes]
            loss = loss.traced(line, batches, is_gradient=False)
            grad = grad.traced(line, batches, is_gradient=True) if grad else loss.own_derivative(line, batches)
        return replace(self, optimizer=self.optimizer and self.optimizer.examined(line), loss=loss, grad=grad)

    def outputs(self, form: Form) -> dict[str, Output]:
        history = {"history": Output((self.history,), shows_failure=True)} if self.history else {}
        return {"steps": Output(kind=int)} | history

    @property
    def tolerates_padding(self) -> bool:
        """A user's function may ignore its weights, and would then count the padding."""
        return not self.own_functions

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        if self.init is not None and (self.init.coef.size, self.init.intercept.size) != (form.terms, 1):
            raise ValueError(f"init needs {form.terms} coefficients and one intercept; got {self.init}")
        known_start = self.init is not None and isinstance(self.init.intercept, np.ndarray)
        if self.init is not None and known_start and not form.intercept and self.init.intercept != 0:
            raise ValueError("With intercept=False, the intercept of init must be 0")
        steps = 1 if isinstance(self.steps, jax.Array) else max(int(self.steps), 1)
        cost = Cost(per_point=FLOATS_PER_TERM * form.terms, per_dataset=self.history, turns=steps)
        if all(function.takes_weights for function in self.own_functions):
            return (Stage(_solve, cost, gives_errors=self.loss is None and form.terms <= MOST_WHITENED),)
        if form.weighting:
            raise ValueError("With weights or sigma, loss and grad need a fourth argument: (line, x, y, weights)")
        return tuple(Stage(solve, cost, gives_errors=False) for solve in (_solve_complete, _solve_with_gaps))


def _solve_complete(method: Descent, problem: Problem) -> Estimate:
    """For functions that take no weights, and so cannot skip a point."""
    complete = jnp.all(problem.present)
    estimate = _solve(method, problem.keeping(complete))
    return estimate._replace(status=jnp.where(complete, estimate.status, RETRY))


def _solve_with_gaps(method: Descent, problem: Problem) -> Estimate:
    if all(function.can_skip_points for function in method.own_functions):
        return _solve(method, problem, pointwise=True)
    refused = _solve(method, problem.keeping(jnp.asarray(False)))
    return refused._replace(status=first_failure((jnp.asarray(True), Status.INVALID_DATA)), n_obs=problem.count)


def _solve(method: Descent, problem: Problem, pointwise: bool = False) -> Estimate:
    criterion = Criterion(method, problem, pointwise)
    start = criterion.start(method.init)
    state, halfway = Loop(method, criterion, problem).run(start)
    diverged = _has_diverged(method, criterion, start, halfway, state)
    stopped_short = ~state.converged & (method.tol is not None)
    status = first_failure((diverged, Status.DIVERGED), (stopped_short, Status.NOT_CONVERGED))
    extra = {"steps": state.step} | ({"history": state.history} if method.history else {})
    return criterion.estimate(state.line, jnp.where(criterion.status != 0, criterion.status, status)).with_extras(
        **extra
    )


def _has_diverged(method: Descent, criterion: Criterion, start: Line, halfway: Line, end: DescentState) -> Array:
    """Whether the losses show a run that blew up, or was on its way to."""
    first, middle, last = (criterion.loss(line, criterion.everything) for line in (start, halfway, end.line))
    if not method.follows_gradient:  # decay rightly raises the loss, towards that of zero
        first = jnp.maximum(first, criterion.loss(criterion.start(None), criterion.everything))
    finite = jnp.isfinite(last) & jnp.isfinite(end.line.coef).all() & jnp.isfinite(end.line.intercept)
    rise, unit = last - first, jnp.abs(first) + criterion.typical_loss
    kept_rising = (first < middle) & (middle < last) & (rise > criterion.typical_loss)
    return ~finite | (kept_rising | (rise > BLOWN_UP * unit)) & ~end.converged
