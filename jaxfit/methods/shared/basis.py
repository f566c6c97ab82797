"""Coordinates in which a dataset is of order one, whatever its offset and units."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Design, Errors, Estimate, Form, Problem
from jaxfit.methods.shared.regression import assemble, weighted_gram
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon, power_of_two_above
from jaxfit.numerics.linalg import CHOLESKY_SHIFT, inverse_root
from jaxfit.numerics.sums import largest_size, product, sum_each, total

ROUNDING = 8
"""Independence below this many roundings of a feature may come from computing it."""


def weight_unit(problem: Problem) -> Array:
    """A power of two that brings the root weights to at most one."""
    if problem.form.weighting is None:
        return jnp.ones((), problem.y.dtype)
    return power_of_two_above(largest_size(problem.root_weights))


def as_given(problem: Problem) -> tuple[Array, Array]:
    """x and y in the user's coordinates, with zeros at absent points."""
    zero = np.zeros((), problem.y.dtype)
    return problem.x_from(zero), problem.y_from(zero)


def mean_point(problem: Problem) -> tuple[Array, Array]:
    """The weighted means of x and y, or zeros for a fit through the origin."""
    if not problem.form.intercept:
        return jnp.zeros_like(problem.x[0]), jnp.zeros_like(problem.y[0])
    weights = (problem.root_weights / weight_unit(problem)) ** 2
    x, y = as_given(problem)
    if x.shape[1] == 1:
        weight, sum_x, sum_y = sum_each([weights, weights * x[:, 0], weights * y])
        sum_x = sum_x[None]
    else:
        (weight, sum_y), sum_x = sum_each([weights, weights * y]), product(weights, x)
    weight = jnp.where(weight > 0, weight, 1)
    return sum_x / weight, sum_y / weight


def y_nearest_zero(problem: Problem) -> Array:
    """Unlike a mean or a median, a level that no outliers can drag so far that subtracting it loses digits."""
    return problem.y[jnp.argmin(jnp.where(problem.present, jnp.abs(problem.y), np.inf))]


def rounding_of_x(form: Form, eps: float, exact_x: Array | bool) -> Array:
    """Spread or independence below this share of |x| is taken for rounding error in the data."""
    return jnp.where(exact_x, eps * eps, eps) * (0.5 if form.features == 1 else 2.0)


class Basis(NamedTuple):
    """Features are (powers of (x - origin) / x_unit - centre) @ mix; the response is (y - level) / y_unit."""

    origin: Array
    x_unit: Array
    level: Array
    y_unit: Array
    weight_unit: Array
    centre: Array | None = None
    mix: Array | None = None

    @staticmethod
    def around(problem: Problem, origin: Array, level: Array) -> "Basis":
        """Shifted and scaled, with the largest values at about one."""
        x_unit = power_of_two_above(largest_size(problem.x_from(origin)))
        y_span = largest_size(problem.y_from(level))
        y_unit = power_of_two_above(jnp.where(y_span > 0, y_span, 1))
        return lax.stop_gradient(Basis(origin, x_unit, level, y_unit, weight_unit(problem)))

    def whitened(self, problem: Problem) -> tuple["Basis", Array]:
        """With uncorrelated features of variance one, and whether the features are collinear.

        Two rounds of shifted Cholesky, which is as sound as QR and needs only matrix products.
        """
        form, problem = problem.form, lax.stop_gradient(problem)
        features, shares = self.features(problem), self.weights(problem)
        shares = shares / total(shares)
        centre = product(shares, features) if form.intercept else jnp.zeros_like(features[0])
        features = features - centre
        gram = weighted_gram(features, shares)
        variances = jnp.diagonal(gram)
        if form.terms == 1:
            mix = inverse_root(gram)
        else:
            mix = inverse_root(gram + jnp.diag(variances) * (CHOLESKY_SHIFT * form.terms * epsilon(gram)))
            mix = product(mix, inverse_root(weighted_gram(product(features, mix), shares)))
        sizes = rounding_of_x(form, epsilon(gram), "x_low" in problem.fields) * jnp.abs(self.origin / self.x_unit)
        sizes = jnp.pad(sizes, (0, form.terms - form.features)) + ROUNDING * epsilon(gram) * jnp.sqrt(
            variances + centre**2
        )
        independent = (((mix * sizes[:, None]) ** 2).sum(axis=0) < 1).all()
        return self._replace(centre=centre, mix=mix), ~independent

    @property
    def zero_of_y(self) -> Array:
        """The response where the user's y is zero."""
        return -self.level / self.y_unit

    def features(self, problem: Problem) -> Array:
        features = problem.form.design.columns(problem.x_from(self.origin) * (1 / self.x_unit))
        if self.centre is not None:
            features = features - self.centre
        return features if self.mix is None else product(features, self.mix)

    def response(self, problem: Problem) -> Array:
        return problem.y_from(self.level) * (1 / self.y_unit)

    def weights(self, problem: Problem) -> Array:
        return (problem.root_weights / self.weight_unit) ** 2

    def slope_units(self, design: Design) -> Array:
        return self.y_unit / design.columns(self.x_unit)

    def local_line(self, line: Line, design: Design) -> Line:
        """A line in these coordinates as one in x - origin, in the user's units."""
        slopes = line.coef if self.mix is None else product(self.mix, line.coef)
        offset = line.intercept if self.centre is None else line.intercept - product(self.centre, slopes)
        return Line(slopes * self.slope_units(design), self.level + self.y_unit * offset)

    def estimate(
        self, problem: Problem, line: Line, errors: Errors, *, status: Array, scale: Array, r2: Array
    ) -> Estimate:
        """An estimate from results in these coordinates. `errors` already includes the level of the noise."""
        form = problem.form
        root = errors.root if self.mix is None else product(self.mix, errors.root)
        level_root = errors.level_root if self.centre is None else errors.level_root - product(self.centre, root)
        errors = Errors(
            errors.level_error * self.y_unit, level_root * self.y_unit, root * self.slope_units(form.design)[:, None]
        )
        scale = scale * (self.y_unit * self.weight_unit)
        local = self.local_line(line, form.design)
        return assemble(form, self.origin, local, errors, status=status, n_obs=problem.count, scale=scale, r2=r2)

    def noise_level(self, problem: Problem, scale: Array) -> Array:
        """The deviation of a point of weight one in these coordinates: `scale`, unless error bars are absolute."""
        return 1 / (self.y_unit * self.weight_unit) if problem.form.weighting == "sigma" else scale
