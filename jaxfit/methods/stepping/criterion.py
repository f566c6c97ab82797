"""The loss of one dataset as a function of the coordinates that a descent moves in."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Errors, Estimate, Problem, first_failure
from jaxfit.methods.shared.basis import Basis, as_given, mean_point
from jaxfit.methods.shared.regression import about_zero, explained, residual_deviation
from jaxfit.methods.stepping.objective import Batch, OwnFunction, with_gradient
from jaxfit.model import Line, predict, squared_error, squared_error_grad
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.sums import FEW_COLUMNS, product, sum_each, total
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.methods.descent import Descent

MOST_WHITENED = 1024
"""More features are only scaled, as whitening takes the cube of their number."""
CONSTANT, LEVEL = 4, 16
"""In roundings: a smaller spread is none, and a smaller gradient is zero."""
AGREEING = 0.4
"""Two ways to a user's loss agree if they share this part of their digits."""
NEAR_ENOUGH = 0.01
"""In standard errors: a line this close to the minimum has the errors of the minimum."""


class Criterion:
    """What a descent minimises.

    A user's own loss always sees the user's units, so standardising cannot change what is minimised.
    """

    def __init__(self, method: "Descent", problem: Problem, pointwise: bool) -> None:
        loss, grad = method.loss, method.grad
        standardize = method.standardize and method.follows_gradient
        form, self._problem, self._standardize = problem.form, problem, standardize
        self._basis, singular, self._whitened = _standard_basis(problem)
        self._is_mse = loss is None
        weights = self._basis.weights(problem)
        self._standard = Batch(self._basis.features(problem), self._basis.response(problem), weights / total(weights))
        self.everything = self._standard
        if not (self._is_mse and standardize):
            x, y = as_given(problem)
            self.everything = Batch(form.design.columns(x), y, self._standard.weights)
        unusable = problem.invalid

        if loss is None:
            self._loss = lambda line, batch: squared_error(line, *batch)
            if method.by_hand:
                self._loss = with_gradient(self._loss, lambda line, batch: squared_error_grad(line, *batch))
            elif form.terms <= FEW_COLUMNS:
                self._loss = with_gradient(self._loss, _summed_point_gradients)
        else:
            self.everything = _for_own_functions(problem, self.everything)
            self._loss = partial(loss, pointwise=pointwise)
            if grad is not None:
                self._loss = with_gradient(self._loss, partial(grad, pointwise=pointwise))
            if pointwise:
                unusable |= ~self._is_mean_over_points(method.own_functions)

        self.status = first_failure(
            (problem.count < 1 + form.intercept, Status.TOO_FEW_POINTS),
            (unusable, Status.INVALID_DATA),
            (singular & (self._is_mse or form.terms == 1), Status.SINGULAR),
        )
        size = self._basis.y_unit**2 if self._is_mse else self._own_size()
        self.loss_unit = size if standardize else 1.0
        self.typical_loss = 1.0 if standardize else size

    def _to_user(self, line: Line) -> Line:
        form = self._problem.form
        return about_zero(form, self._basis.origin, self._basis.local_line(line, form.design))

    def _from_user(self, line: Line) -> Line:
        basis, form = self._basis, self._problem.form
        assert basis.centre is not None
        local = about_zero(form, -basis.origin, line)
        slopes = local.coef / basis.slope_units(form.design)
        offset = (local.intercept - basis.level) / basis.y_unit + product(basis.centre, slopes)
        if basis.mix is None:
            return Line(slopes, offset)
        if form.terms == 1:
            return Line(slopes / basis.mix[0], offset)
        return Line(lax.linalg.triangular_solve(basis.mix, slopes[:, None], left_side=True)[:, 0], offset)

    def _zero(self) -> Line:
        dtype = self._problem.y.dtype
        return Line(jnp.zeros(self._problem.form.terms, dtype), jnp.zeros((), dtype))

    def _away(self) -> Line:
        return jax.tree.map(lambda zero: zero + 1 / zero.size**0.5, self._zero())

    def _own_size(self) -> Array:
        """The slope of a user's loss a standard deviation away; for the mean squared error, y's variance."""
        gradient = jax.grad(lambda line: self._loss(self._to_user(self._allowed(line)), self.everything))(self._away())
        size = jnp.maximum(
            jnp.abs(gradient.intercept), jnp.abs(gradient.coef).max() * (not self._problem.form.intercept)
        )
        return jnp.where(size > 0, size / 2, 1)

    def _is_mean_over_points(self, functions: list[OwnFunction]) -> Array:
        """Tried away from zero, where a penalty that depends on the number of points would not show."""
        line = self._to_user(self._allowed(self._away()))
        even = self.everything._replace(weights=jnp.ones_like(self.everything.y))
        agrees = jnp.asarray(True)
        for function in functions:
            whole, mean = (jax.tree.leaves(function(line, even, each)) for each in (False, True))
            for a, b in zip(whole, mean, strict=True):
                agrees &= jnp.abs(a - b).max() <= epsilon(even.y) ** AGREEING * jnp.abs(a).max()
        return agrees

    def _allowed(self, line: Line) -> Line:
        return line if self._problem.form.intercept else Line(line.coef, jnp.zeros_like(line.intercept))

    def start(self, init: Line | None) -> Line:
        if init is None:
            return self._zero()
        init = self._allowed(Line(init.coef.reshape(-1), init.intercept.reshape(())))
        return self._from_user(init) if self._standardize else init

    def loss(self, line: Line, batch: Batch) -> Array:
        line = self._allowed(line)
        if self._is_mse or not self._standardize:
            return self._loss(line, batch)
        return self._loss(self._to_user(line), batch) / self.loss_unit

    def typical_gradient(self) -> Line:
        """In the user's units, a standard deviation from the minimum."""
        slope_units = self._basis.slope_units(self._problem.form.design)
        return Line(self.typical_loss / slope_units, self.typical_loss / self._basis.y_unit)

    def batch_factor(self, size: int) -> Array | float:
        """Rescales a sample's weights, already times the points each stands for, to what the loss expects."""
        return 1.0 if self._is_mse else jnp.minimum(size / self._problem.count, 1).astype(self._problem.y.dtype)

    def is_level(self, gradient: Line, tol: Array | float) -> Array:
        """In standard coordinates the gradient is twice the distance to the minimum, whatever the data's units."""
        rounding: Array | float = LEVEL * epsilon(gradient.coef)
        if not self._standardize:
            (gradient,) = jax.vjp(self._to_user, self._zero())[1](gradient)
            gradient = jax.tree.map(lambda part: part / self.typical_loss, gradient)
        if not (self._standardize and self._is_mse):
            offsets = jnp.abs(self._basis.origin / self._basis.x_unit).sum() + jnp.abs(self._basis.zero_of_y)
            rounding = jnp.minimum(rounding * (1 + offsets), rounding**0.5)
        return jnp.maximum(jnp.abs(gradient.coef).max(), jnp.abs(gradient.intercept)) <= jnp.maximum(tol, rounding)

    def estimate(self, line: Line, status: Array) -> Estimate:
        problem, form, basis = self._problem, self._problem.form, self._basis
        standard = line if self._standardize else self._from_user(line)
        x, y, shares = self._standard
        weight = total(basis.weights(problem))
        mean_square, variance = sum_each([shares * (predict(standard, x) - y) ** 2, shares * y**2])
        scale = residual_deviation(mean_square * weight, problem.count - form.unknowns)
        errors = Errors.unknown(line.coef)
        if self._is_mse and basis.mix is not None:
            identity = jnp.eye(form.terms, dtype=y.dtype)
            errors = Errors(jnp.asarray(form.intercept, y.dtype), jnp.zeros_like(line.coef), identity)
            stderr = basis.noise_level(problem, scale) / jnp.sqrt(weight)
            # In whitened coordinates, half the gradient is the way to the minimum.
            gradient = self._allowed(squared_error_grad(standard, x, y, shares))
            excess = ((gradient.coef**2).sum() + gradient.intercept**2) / 4
            at_minimum = excess <= jnp.fmax((NEAR_ENOUGH * stderr) ** 2, epsilon(excess))
            errors = errors.times(jnp.where(self._whitened & at_minimum, stderr, np.nan))
        r2 = explained(mean_square, variance)
        estimate = basis.estimate(problem, standard, errors, scale=scale, r2=r2, status=status)
        return estimate if self._standardize else estimate._replace(coef=line.coef, intercept=line.intercept)


def _summed_point_gradients(line: Line, batch: Batch) -> Line:
    """`jax.grad` of the loss, taken point by point: its sums then share one pass, which is three times as fast."""

    def at_point(parts: list[Array], x: Array, y: Array, weights: Array) -> Array:
        return squared_error(Line(jnp.stack(parts[1:]), parts[0]), x, y, weights)

    points = (values[:, None] for values in batch)
    intercept, *coef = sum_each(jax.vmap(jax.grad(at_point), (None, 0, 0, 0))([line.intercept, *line.coef], *points))
    return Line(jnp.stack(coef), intercept)


def _for_own_functions(problem: Problem, batch: Batch) -> Batch:
    """The weights as the user gave them, x in the user's shape, and a real point standing in for each absent one."""
    stand_in = jnp.argmax(problem.present)
    x = jnp.where(problem.present[:, None], batch.x, batch.x[stand_in])
    y = jnp.where(problem.present, batch.y, batch.y[stand_in])
    return Batch(x[:, 0] if problem.form.design.flat_x and problem.form.degree == 1 else x, y, problem.weights)


def _standard_basis(problem: Problem) -> tuple[Basis, Array, Array]:
    """Unit variances and, given enough points, no correlations; whether x is singular; whether it was whitened."""
    form = problem.form
    basis = Basis.around(problem, *mean_point(problem))
    shares = basis.weights(problem)
    shares = shares / total(shares)
    response, features = basis.response(problem), basis.features(problem)
    if form.intercept:
        centre, mean = product(shares, features), total(shares * response)
    else:
        centre, mean = jnp.zeros_like(features[0]), np.zeros((), shares.dtype)
    deviation = jnp.sqrt(total(shares * (response - mean) ** 2))
    constant = deviation <= CONSTANT * epsilon(deviation)
    highest = jnp.where(problem.present, problem.y, -np.inf).max()
    basis = basis._replace(level=jnp.where(constant & form.intercept, highest, basis.level))
    basis = basis._replace(y_unit=jnp.where(constant, jnp.maximum(jnp.abs(highest), 1), basis.y_unit * deviation))
    spread = jnp.sqrt(product(shares, (features - centre) ** 2))
    varies = spread > CONSTANT * epsilon(spread)
    spread = jnp.where(varies, spread, 1)
    if form.terms > MOST_WHITENED:
        x_unit = jnp.where(varies, basis.x_unit * spread, 1)
        scaled = basis._replace(x_unit=x_unit, centre=jnp.where(varies, centre / spread, 0))
        return scaled, ~varies.any(), jnp.asarray(False)
    basis = basis._replace(x_unit=jnp.where(varies[: form.features], basis.x_unit, 1))
    white, singular = basis.whitened(problem)
    enough = problem.count >= form.unknowns
    whitened = enough & ~singular
    assert white.mix is not None
    mix = jnp.where(whitened, white.mix, jnp.diag(1 / spread))
    return white._replace(mix=mix), (singular & enough) | ~varies.any(), whitened
