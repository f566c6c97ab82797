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
from jaxfit.methods.stepping.coordinates import MOST_WHITENED
from jaxfit.methods.stepping.criterion import Criterion
from jaxfit.methods.stepping.derivatives import through_solution, through_steps
from jaxfit.methods.stepping.loop import DescentState, Loop
from jaxfit.methods.stepping.objective import Batch, OwnFunction
from jaxfit.methods.stepping.optimizers import Optimizer, Traits
from jaxfit.model import Line, mse, mse_grad
from jaxfit.numerics.box import Box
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
    `bounds=(low, high)` limits `coef`. `jax.grad` goes through the steps if `tol=0`, and else through the solution.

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
    bounds: tuple[Any, Any] | None = None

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
        if self.bounds is not None:
            _as_box(self.bounds)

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
            history=1 << int(self.steps).bit_length() if self.history else None,
            bounds=None if self.bounds is None else _as_box(self.bounds),
        )


def _as_box(bounds: Any) -> Box:
    wanted = (
        f"bounds must be (low, high), each a number or one for each coefficient, such as (0, np.inf); got {bounds!r}"
    )
    if not isinstance(bounds, tuple | list | np.ndarray | jax.Array) or len(bounds) != 2:
        raise TypeError(wanted)
    low, high = (_as_limits(end, endless) for end, endless in zip(bounds, (-np.inf, np.inf), strict=True))
    if max(low.ndim, high.ndim) > 1 or (low.ndim and high.ndim and low.shape != high.shape):
        raise ValueError(wanted)
    is_known = isinstance(low, np.ndarray) and isinstance(high, np.ndarray)
    if is_known and not np.all((low <= high) & (low < np.inf) & (high > -np.inf)):
        raise ValueError(f"bounds must have low <= high, with room for a finite value and no NaN; got {bounds!r}")
    return Box(low, high)


def _as_limits(end: Any, endless: float) -> Array:
    """None, for all or for one coefficient, is no limit."""
    if isinstance(end, tuple | list):
        end = [endless if part is None else part for part in end]
    if any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(end)):
        return jnp.asarray(end)
    return np.asarray(endless if end is None else end, float)


@dataclass(frozen=True)
class Descent(Method):
    """`GradientDescent` with its functions in a form that compares by value."""

    optimizer: Optimizer | None
    steps: Array | int
    tol: Array | float | None
    """None for a tol of zero: every step is taken, and none is checked."""
    init: Line | None
    loss: OwnFunction | None
    """None for the mean squared error."""
    grad: OwnFunction | None
    by_hand: bool = static(False)
    """Use `mse_grad`."""
    batch_size: int | None = static(None)
    standardize: bool = static(True)
    history: int | None = static(None)
    """Room for this many steps. Outside a trace it is rounded up, so that another number seldom compiles."""
    bounds: Box | None = None
    known_steps: int | None = static(None)
    """`steps`, where a derivative may have to go through them."""

    _name = "GradientDescent"

    @property
    def own_functions(self) -> list[OwnFunction]:
        return [function for function in (self.loss, self.grad) if function]

    @property
    def traits(self) -> Traits:
        return Traits() if self.optimizer is None else self.optimizer.traits

    @property
    def steps_in_standard_units(self) -> bool:
        """The default optimizer for bounds takes the same steps in any units, and these keep most digits."""
        if self.optimizer is None and self.bounds is not None:
            return True
        return self.standardize and self.traits.follows_gradient

    @property
    def starts_at_best_intercept(self) -> bool:
        """And stays there: for centred features, that of the mean squared error is the mean of y."""
        is_plain = self.loss is None and self.init is None and self.batch_size is None
        return is_plain and self.standardize and self.traits.follows_gradient and self.traits.rests

    def gives_errors(self, form: Form) -> bool:
        return self.loss is None and self.bounds is None and form.terms <= MOST_WHITENED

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

    def for_terms(self, kept: np.ndarray) -> "Descent | None":
        if not len(kept):  # the intercept takes the place of a coefficient, which a user's loss may treat otherwise
            init = self.init and Line(np.reshape(self.init.intercept, 1), np.zeros(()))
            return None if self.loss or self.history else replace(self, init=init, bounds=None)
        init, bounds = jax.tree.map(lambda v: v[kept] if v.size > 1 else v, (self.init, self.bounds))
        return replace(self, init=init, bounds=bounds)

    def outputs(self, form: Form) -> dict[str, Output]:
        outputs = {"steps": Output(kind=int)}
        if self.history is not None:
            outputs["history"] = Output((self.history,), shows_failure=True)
            outputs["path"] = Output((self.history, 1 + form.terms), shows_failure=True, first_term=1)
        return outputs

    def with_exact_lengths(self, given: Method) -> "Descent":
        assert isinstance(given, Descent)
        if isinstance(given.steps, jax.core.Tracer):
            return self
        steps = int(given.steps)
        return replace(
            self, known_steps=steps if self.tol is None else None, history=None if self.history is None else steps
        )

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        return (through_steps if self.tol is None else through_solution)(self, problem, estimate)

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
        if self.bounds is not None and any(end.shape not in ((), (form.terms,)) for end in self.bounds):
            sizes = " and ".join(str(end.size) for end in self.bounds)
            raise ValueError(f"bounds need one number, or {form.terms} for the coefficients, on each side; got {sizes}")
        steps = 1 if isinstance(self.steps, jax.Array) else max(int(self.steps), 1)
        log = (self.history or 0) * (form.terms + 2)
        cost = Cost(per_point=FLOATS_PER_TERM * form.terms, per_dataset=log, turns=steps)
        if all(function.takes_weights for function in self.own_functions):
            return (Stage(_solve, cost, gives_errors=self.gives_errors(form)),)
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
    loop = Loop(method, criterion, problem)
    end, halfway = loop.run()
    state = end.state
    diverged = _has_diverged(method, criterion, loop.first.line, halfway, state)
    stopped_short = ~state.converged & (method.tol is not None)
    status = first_failure((diverged, Status.DIVERGED), (stopped_short, Status.NOT_CONVERGED))
    status = jnp.where(criterion.status != 0, criterion.status, status)
    return criterion.estimate(state.line, status).with_extras(**end.outputs)


def _has_diverged(method: Descent, criterion: Criterion, start: Line, halfway: Line, end: DescentState) -> Array:
    """Whether the losses show a run that blew up, or was on its way to."""
    first, middle, last = (criterion.whole_loss(line) for line in (start, halfway, end.line))
    if not method.traits.follows_gradient:  # decay rightly raises the loss, towards that of zero
        first = jnp.maximum(first, criterion.whole_loss(criterion.start(None)))
    finite = jnp.isfinite(last) & jnp.isfinite(end.line.coef).all() & jnp.isfinite(end.line.intercept)
    rise, unit = last - first, jnp.abs(first) + criterion.typical_loss
    kept_rising = (first < middle) & (middle < last) & (rise > criterion.typical_loss)
    return ~finite | (kept_rising | (rise > BLOWN_UP * unit)) & ~end.converged
