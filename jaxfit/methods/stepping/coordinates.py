"""The coordinates that a descent can step in, and the ways between them."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Form, Problem
from jaxfit.methods.shared.basis import Basis, mean_point
from jaxfit.methods.shared.regression import about_zero, weighted_gram
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon, norm
from jaxfit.numerics.linalg import inverse_root, solve_upper
from jaxfit.numerics.sums import product, total

MOST_WHITENED = 1024
"""More features are only scaled, as whitening takes the cube of their number."""
CONSTANT = 4
"""In roundings: a smaller spread is none."""


class Coordinates(Protocol):
    def to_user(self, line: Line) -> Line: ...

    def from_user(self, line: Line) -> Line: ...

    def to_standard(self, line: Line) -> Line: ...

    def from_standard(self, line: Line) -> Line: ...


def _same(line: Line) -> Line:
    return line


class Standard:
    """y and the features have unit variance and, given enough points, no correlation."""

    to_standard = from_standard = staticmethod(_same)

    def __init__(self, problem: Problem, follows_data: bool) -> None:
        """With `follows_data`, the coordinates have derivatives by the data, as steps that are taken in them do."""
        self._form: Form = problem.form
        self.basis, self.is_singular, self.is_whitened = _standard_basis(lax.stop_gradient(problem))
        if follows_data:
            self.basis = _following(self.basis, problem, self.is_whitened)

    def to_user(self, line: Line) -> Line:
        return about_zero(self._form, self.basis.origin, self.basis.local_line(line, self._form.design))

    def from_user(self, line: Line) -> Line:
        return self._from_local(about_zero(self._form, -self.basis.origin, line))

    def from_estimate(self, estimate: Estimate) -> Line:
        """By way of the estimate's own origin, where it has all its digits."""
        local = Line(estimate.slopes, estimate.level)
        return self._from_local(about_zero(self._form, estimate.origin - self.basis.origin, local))

    def _from_local(self, local: Line) -> Line:
        basis = self.basis
        assert basis.centre is not None
        slopes = local.coef / basis.slope_units(self._form.design)
        offset = (local.intercept - basis.level) / basis.y_unit + product(basis.centre, slopes)
        return Line(slopes if basis.mix is None else solve_upper(basis.mix, slopes), offset)

    @property
    def offsets(self) -> Array:
        """How many deviations the data lies from zero. A line in the user's units loses digits in proportion."""
        return jnp.abs(self.basis.origin / self.basis.x_unit).sum() + jnp.abs(self.basis.zero_of_y)


class Given:
    """The user's own units."""

    to_user = from_user = staticmethod(_same)

    def __init__(self, standard: Standard) -> None:
        self.to_standard, self.from_standard = standard.from_user, standard.to_user


class Scaled:
    """Centred features of unit variance that keep their correlation, so that bounds on `coef` stay a box."""

    def __init__(self, standard: Standard, form: Form) -> None:
        self._standard, basis = standard, standard.basis
        self.units = basis.slope_units(form.design)
        self.root: Array | None = None
        """Takes coefficients to standard ones; None for the identity."""
        if basis.mix is not None:
            zero = jnp.zeros_like(basis.level)
            columns = jax.vmap(lambda coef: standard.from_user(Line(coef, zero)).coef)(jnp.diag(self.units))
            lengths = norm(columns)
            self.units, self.root = self.units / lengths, columns.T / lengths

    def to_standard(self, line: Line) -> Line:
        return line if self.root is None else Line(product(self.root, line.coef), line.intercept)

    def from_standard(self, line: Line) -> Line:
        return Line(self._standard.to_user(line).coef / self.units, line.intercept)

    def to_user(self, line: Line) -> Line:
        return Line(line.coef * self.units, self._standard.to_user(self.to_standard(line)).intercept)

    def from_user(self, line: Line) -> Line:
        return Line(line.coef / self.units, self._standard.from_user(line).intercept)

    @property
    def condition(self) -> Array:
        """About the condition number of the features, by which these coordinates magnify rounding."""
        return jnp.ones_like(self.units[0]) if self.root is None else 1 / jnp.abs(jnp.diagonal(self.root)).min()


def shares_of(basis: Basis, problem: Problem) -> Array:
    """The weights, adding up to one."""
    weights = basis.weights(problem)
    return weights / total(weights)


def _centred(values: Array, shares: Array, form: Form) -> tuple[Array, Array]:
    """Less their mean, and that mean, which is zero for a fit through the origin."""
    if not form.intercept:
        return values, jnp.zeros_like(values[0])
    mean = total(shares * values) if values.ndim == 1 else product(shares, values)
    return values - mean, mean


def _standard_basis(problem: Problem) -> tuple[Basis, Array, Array]:
    """The basis; whether x is singular; whether it was whitened."""
    form = problem.form
    basis = Basis.around(problem, *mean_point(problem))
    shares = shares_of(basis, problem)
    response, _ = _centred(basis.response(problem), shares, form)
    features, centre = _centred(basis.features(problem), shares, form)
    deviation = jnp.sqrt(total(shares * response**2))
    constant = deviation <= CONSTANT * epsilon(deviation)
    highest = jnp.where(problem.present, problem.y, -np.inf).max()
    basis = basis._replace(level=jnp.where(constant & form.intercept, highest, basis.level))
    basis = basis._replace(y_unit=jnp.where(constant, jnp.maximum(jnp.abs(highest), 1), basis.y_unit * deviation))
    spread = jnp.sqrt(product(shares, features**2))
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


def _following(basis: Basis, problem: Problem, is_whitened: Array) -> Basis:
    """The same numbers, with the derivatives of the means, deviations and correlations that they stand for."""
    assert basis.centre is not None
    shares = shares_of(basis, problem)
    response, mean = _centred(basis.response(problem), shares, problem.form)
    features, shift = _centred(basis._replace(mix=None).features(problem), shares, problem.form)
    centre = basis.centre + _change(shift)
    basis = basis._replace(
        level=basis.level + basis.y_unit * _change(mean), y_unit=basis.y_unit * _growth(total(shares * response**2))
    )
    growth = _growth(product(shares, features**2))
    if basis.mix is None:
        return basis._replace(x_unit=basis.x_unit * growth, centre=centre / growth)
    gram = jnp.eye(len(centre), dtype=centre.dtype) + _change(weighted_gram(product(features, basis.mix), shares))
    mix = jnp.where(is_whitened, product(basis.mix, inverse_root(gram)), basis.mix / growth)
    return basis._replace(centre=centre, mix=mix)


def _change(value: Array) -> Array:
    """Zero, with the derivatives of `value`."""
    return value - lax.stop_gradient(value)


def _growth(variance: Array) -> Array:
    """One, with the relative derivatives of the deviation."""
    varies = variance > (CONSTANT * epsilon(variance)) ** 2
    return jnp.sqrt(1 + jnp.where(varies, _change(variance), 0) / lax.stop_gradient(jnp.where(varies, variance, 1)))
