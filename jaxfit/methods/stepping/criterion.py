"""The loss of one dataset as a function of the coordinates that a descent moves in."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Estimate, Problem, first_failure
from jaxfit.methods.shared.basis import as_given
from jaxfit.methods.shared.regression import explained, residual_deviation
from jaxfit.methods.stepping.coordinates import Coordinates, Given, Scaled, Standard, shares_of
from jaxfit.methods.stepping.objective import Batch, OwnFunction, mean_square, with_gradient
from jaxfit.model import Line, predict, squared_error_grad
from jaxfit.numerics.box import Box
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.sums import sum_each, total
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.methods.descent import Descent

LEVEL = 16
"""In roundings: a smaller gradient is zero."""
AGREEING = 0.4
"""Two ways to a user's loss agree if they share this part of their digits."""
NEAR_ENOUGH = 0.01
"""In standard errors: a line this close to the minimum has the errors of the minimum."""


class Criterion:
    """What a descent minimises. Its lines are in `coordinates`.

    A user's own loss always sees the user's units, so standardising cannot change what is minimised.
    """

    def __init__(self, method: "Descent", problem: Problem, pointwise: Any, follows_data: bool = False) -> None:
        """`pointwise` is for `OwnFunction`, and `follows_data` for `Standard`."""
        form, self._problem, self._method = problem.form, problem, method
        self._is_mse, self._standardize = method.loss is None, method.steps_in_standard_units
        self.standard = Standard(problem, follows_data)
        basis = self._basis = self.standard.basis
        self._standard_batch = Batch(basis.features(problem), basis.response(problem), shares_of(basis, problem))
        self.coordinates, self.box = self._coordinates(method.bounds)
        self.everything = self._batch()

        unusable = problem.invalid
        if method.loss is None:
            self._loss = mean_square(form.terms, method.by_hand)
        else:
            own = method.loss.called(pointwise)
            self._loss = own if method.grad is None else with_gradient(own, method.grad.called(pointwise))
            if pointwise is True:
                unusable |= ~self._is_mean_over_points(method.own_functions)
        if method.bounds is not None:  # those that are traced have not been checked
            unusable |= ~jnp.all(method.bounds.low <= method.bounds.high)

        self.status = first_failure(
            (problem.count < 1 + form.intercept, Status.TOO_FEW_POINTS),
            (unusable, Status.INVALID_DATA),
            (self.standard.is_singular & (self._is_mse or form.terms == 1), Status.SINGULAR),
        )
        size = basis.y_unit**2 if self._is_mse else self._own_size()
        self.loss_unit = size if self._standardize else 1.0
        self.typical_loss = 1.0 if self._standardize else size

        # Adam would blow the rounding error in a gradient of zero up into steps of full size.
        self._fixed_intercept: Array | None = None if form.intercept else self._zero().intercept
        if form.intercept and method.starts_at_best_intercept:
            self._fixed_intercept = total(self._standard_batch.weights * self._standard_batch.y)

    def _coordinates(self, bounds: Box | None) -> tuple[Coordinates, Box | None]:
        """With the bounds as they are there."""
        if not self._standardize:
            return Given(self.standard), bounds
        if bounds is None:
            return self.standard, None
        scaled = Scaled(self.standard, self._problem.form)
        # An infinite bound is kept out of the quotient, whose derivative it would make NaN.
        ends = (jnp.where(jnp.isinf(end), end, jnp.where(jnp.isinf(end), 0, end) / scaled.units) for end in bounds)
        return scaled, Box(*ends)

    def _batch(self) -> Batch:
        if self._is_mse and self._standardize:
            return self._standard_batch
        x, y = as_given(self._problem)
        batch = Batch(self._problem.form.design.columns(x), y, self._standard_batch.weights)
        return batch if self._is_mse else _for_own_functions(self._problem, batch)

    def _zero(self) -> Line:
        dtype = self._problem.y.dtype
        return Line(jnp.zeros(self._problem.form.terms, dtype), jnp.zeros((), dtype))

    def _through_origin_if_asked(self, line: Line) -> Line:
        return line if self._problem.form.intercept else Line(line.coef, jnp.zeros_like(line.intercept))

    def _away(self) -> Line:
        """In standard coordinates, a deviation from zero."""
        return self._through_origin_if_asked(jax.tree.map(lambda zero: zero + 1 / zero.size**0.5, self._zero()))

    def _own_size(self) -> Array:
        """The slope of a user's loss a standard deviation away; for the mean squared error, y's variance."""
        gradient = jax.grad(lambda line: self._loss(self.standard.to_user(line), self.everything))(self._away())
        size = jnp.abs(gradient.intercept) if self._problem.form.intercept else jnp.abs(gradient.coef).max()
        return jnp.where(size > 0, size / 2, 1)

    def _is_mean_over_points(self, functions: list[OwnFunction]) -> Array:
        """Tried away from zero, where a penalty that depends on the number of points would not show."""
        line = self.standard.to_user(self._away())
        even = self.everything._replace(weights=jnp.ones_like(self.everything.y))
        agrees = jnp.asarray(True)
        for function in functions:
            whole, mean = (jax.tree.leaves(function.called(each)(line, even)) for each in (False, True))
            for a, b in zip(whole, mean, strict=True):
                agrees &= jnp.abs(a - b).max() <= epsilon(even.y) ** AGREEING * jnp.abs(a).max()
        return agrees

    @property
    def moves_intercept(self) -> bool:
        return self._fixed_intercept is None

    def allowed(self, line: Line) -> Line:
        """With the intercept that is not the optimizer's to choose."""
        return line if self._fixed_intercept is None else Line(line.coef, self._fixed_intercept)

    def clipped(self, line: Line) -> Line:
        return line if self.box is None else Line(self.box.clip(line.coef), line.intercept)

    def start(self, init: Line | None) -> Line:
        if init is None and self._standardize and not self._method.standardize:
            init = self._zero()
        if init is None:
            return self.clipped(self._zero())
        init = self._through_origin_if_asked(Line(init.coef.reshape(-1), init.intercept.reshape(())))
        return self.clipped(self.coordinates.from_user(init))

    def line_of(self, estimate: Estimate) -> Line:
        line = self.coordinates.from_standard(self.standard.from_estimate(estimate))
        if isinstance(self.coordinates, Scaled):  # so that what was on a bound still is
            return Line(estimate.coef / self.coordinates.units, line.intercept)
        return line

    def to_user(self, line: Line) -> Line:
        """A coefficient on a bound is exactly that bound."""
        user, bounds = self.coordinates.to_user(self.allowed(line)), self._method.bounds
        if bounds is not None and self.box is not None:
            inside = jnp.where(line.coef >= self.box.high, bounds.high, bounds.clip(user.coef))
            user = Line(jnp.where(line.coef <= self.box.low, bounds.low, inside), user.intercept)
        return self._through_origin_if_asked(user)

    def loss(self, line: Line, x: Array, y: Array, weights: Array) -> Array:
        line, batch = self.allowed(line), Batch(x, y, weights)
        if not self._standardize:
            return self._loss(line, batch)
        if self._is_mse:
            return self._loss(self.coordinates.to_standard(line), batch)
        return self._loss(self.coordinates.to_user(line), batch) / self.loss_unit

    def whole_loss(self, line: Line) -> Array:
        return self.loss(line, *self.everything)

    def typical_gradient(self) -> Line:
        """In the user's units, a standard deviation from the minimum."""
        slope_units = self._basis.slope_units(self._problem.form.design)
        return Line(self.typical_loss / slope_units, self.typical_loss / self._basis.y_unit)

    def batch_factor(self, size: int) -> Array | float:
        """Rescales a sample's weights, already times the points each stands for, to what the loss expects."""
        return 1.0 if self._is_mse else jnp.minimum(size / self._problem.count, 1).astype(self._problem.y.dtype)

    def unheld(self, line: Line, gradient: Line) -> Line:
        """The part of the gradient that no bound answers."""
        if self.box is None:
            return gradient
        return Line(jnp.where(self.box.holds(line.coef, gradient.coef), 0, gradient.coef), gradient.intercept)

    def is_level(self, line: Line, gradient: Line, tol: Array | float) -> Array:
        """In standard coordinates the gradient is twice the distance to the minimum, whatever the data's units."""
        (gradient,) = jax.vjp(self.coordinates.from_standard, self._zero())[1](gradient)
        steepest = jnp.maximum(jnp.abs(gradient.coef).max(), jnp.abs(gradient.intercept)) / self.typical_loss
        magnified = self.coordinates.condition if isinstance(self.coordinates, Scaled) else 1.0
        if not (self._standardize and self._is_mse):
            magnified += self.standard.offsets
        rounding = LEVEL * epsilon(steepest)
        noise = jnp.minimum(rounding * magnified, rounding**0.5)
        if self.box is not None:  # it may keep the line far from the data, where the residuals are large
            noise *= jnp.maximum(jnp.abs(self.coordinates.to_standard(line).coef).max(), 1)
        return steepest <= jnp.maximum(tol, noise)

    def estimate(self, line: Line, status: Array) -> Estimate:
        problem, basis = self._problem, self._basis
        standard = self.coordinates.to_standard(self.allowed(line))
        x, y, shares = self._standard_batch
        weight = total(basis.weights(problem))
        misfit, variance = sum_each([shares * (predict(standard, x) - y) ** 2, shares * y**2])
        scale = residual_deviation(misfit * weight, problem.count - problem.form.unknowns)
        errors = Errors.unknown(line.coef)
        if self._method.gives_errors(problem.form):
            errors = self._errors(standard, basis.noise_level(problem, scale) / jnp.sqrt(weight))
        estimate = basis.estimate(problem, standard, errors, scale=scale, r2=explained(misfit, variance), status=status)
        if self.coordinates is self.standard:
            return estimate
        user = self.to_user(line)
        return estimate._replace(coef=user.coef, intercept=user.intercept)

    def _errors(self, standard: Line, stderr: Array) -> Errors:
        """Those of least squares, if this line in standard coordinates is its minimum."""
        form, dtype = self._problem.form, standard.coef.dtype
        unit = Errors(jnp.asarray(form.intercept, dtype), self._zero().coef, jnp.eye(form.terms, dtype=dtype))
        # In whitened coordinates, half the gradient is the way to the minimum.
        gradient = self._through_origin_if_asked(squared_error_grad(standard, *self._standard_batch))
        excess = ((gradient.coef**2).sum() + gradient.intercept**2) / 4
        at_minimum = excess <= jnp.fmax((NEAR_ENOUGH * stderr) ** 2, epsilon(excess))
        return unit.times(jnp.where(self.standard.is_whitened & at_minimum, stderr, np.nan))


def _for_own_functions(problem: Problem, batch: Batch) -> Batch:
    """The weights as the user gave them, x in the user's shape, and a real point standing in for each absent one."""
    stand_in = jnp.argmax(problem.present)
    x = jnp.where(problem.present[:, None], batch.x, batch.x[stand_in])
    y = jnp.where(problem.present, batch.y, batch.y[stand_in])
    return Batch(x[:, 0] if problem.form.design.flat_x and problem.form.degree == 1 else x, y, problem.weights)
