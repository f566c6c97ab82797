"""The weighted least-squares step from moments, and the packaging of its result as an estimate."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon, safe_sqrt
from jaxfit.numerics.linalg import inverse_root, semidefinite_root, solve_with_root
from jaxfit.numerics.polynomial import expand, shift_matrix
from jaxfit.numerics.sums import Moments, cross, product
from jaxfit.problem import Estimate, Form


class Errors(NamedTuple):
    """A square root of the covariance, which stays in range where the covariance would not.

    At features f, the fitted value has variance level_error² + |tilt + f @ root|².
    """

    level_error: Array
    tilt: Array
    root: Array

    def times(self, factor: Array) -> "Errors":
        """Scaled. A factor of NaN is kept out of the product, where it would spoil the derivatives of the line."""
        known = factor == factor
        return Errors(*(jnp.where(known, part * jnp.where(known, factor, 1), np.nan) for part in self))

    @staticmethod
    def unknown(slopes: Array) -> "Errors":
        """NaN throughout, and only one column of it where a square would be large."""
        p = len(slopes)
        root = jnp.full((p, p if p <= 64 else 1), np.nan, slopes.dtype)
        return Errors(root[0, 0], root[0], root)

    @staticmethod
    def from_covariance(covariance: Array, intercept: bool) -> "Errors":
        """From the covariance of (intercept, slopes), or of the slopes alone."""
        root = semidefinite_root(covariance)
        if intercept:
            return Errors(root[0, 0], root[0, 1:], root[1:, 1:])
        return Errors(jnp.zeros_like(root[0, 0]), jnp.zeros_like(root[0]), root)

    def whiten(self, features: Array, intercept: bool) -> Array:
        """Rows whose squared length is the variance of the fitted value there."""
        rows = self.tilt + product(features, self.root)
        return jnp.concatenate([jnp.full_like(rows[:, :1], self.level_error), rows], axis=1) if intercept else rows

    def sandwich(self, meat: Array, intercept: bool) -> "Errors":
        """The errors if the whitened score has covariance `meat` rather than the identity."""
        inner = Errors.from_covariance(meat, intercept)
        tilt = self.level_error * inner.tilt + product(self.tilt, inner.root)
        return Errors(self.level_error * inner.level_error, tilt, product(self.root, inner.root))


class Regression(NamedTuple):
    line: Line
    errors: Errors
    """For noise of variance one at weight one."""
    rss: Array
    tss: Array


def regress(sums: Moments, intercept: bool, penalty: Array | None = None, pilot: Array | None = None) -> Regression:
    """Minimise the squared error plus slopes @ penalty @ slopes.

    With `pilot`, the sums are those of the residuals from these slopes, and the line returned is the correction.
    """
    m = sums.centred() if intercept else sums._replace(x=jnp.zeros_like(sums.x), y=jnp.zeros_like(sums.y))
    matrix = m.xx if penalty is None else m.xx + penalty
    right = m.xy if penalty is None or pilot is None else m.xy - product(penalty, pilot)
    root = inverse_root(matrix)
    step = right / matrix[0] if len(right) == 1 else solve_with_root(root, right)  # one rounding, not four
    rss = m.yy - product(step, m.xy)
    if penalty is not None:
        rss -= product(step, product(penalty, step if pilot is None else pilot + step))
    tss = m.yy if pilot is None else m.yy + product(pilot, 2 * m.xy + product(m.xx, pilot))
    level_error = jnp.sqrt(1 / m.weight) if intercept else jnp.zeros_like(m.weight)
    return Regression(Line(step, m.y - product(m.x, step)), Errors(level_error, -product(m.x, root), root), rss, tss)


def with_constant(features: Array, intercept: bool) -> Array:
    return jnp.concatenate([jnp.ones_like(features[:, :1]), features], axis=1) if intercept else features


def weighted_gram(rows: Array, weights: Array) -> Array:
    return cross(rows * weights[:, None], rows)


def scatter(rss: Array, dof: Array) -> Array:
    """The residual standard deviation; NaN where nothing is left to measure it."""
    return jnp.where(dof > 0, safe_sqrt(rss / jnp.maximum(dof, 1).astype(rss.dtype)), np.nan)


def explained(rss: Array, tss: Array) -> Array:
    return jnp.where(tss > 0, 1 - jnp.maximum(rss, 0) / jnp.where(tss > 0, tss, 1), np.nan)


def is_determined(squares: Array, root: Array) -> Array:
    """Whether a system with this diagonal, and this root of its inverse, is more than rounding away from singular."""
    return (squares * (root**2).sum(axis=1)).max() < 0.01 / epsilon(root)


def is_sound(line: Line, errors: Errors, scale: Array, has_errors: Array) -> Array:
    """What a method checks before it says OK: all is finite, and no error is zero unless the fit is exact."""
    stderr = jnp.abs(errors.root).max(axis=1)
    errors_hold = jnp.isfinite(stderr).all() & jnp.isfinite(errors.level_error) & ((stderr > 0).all() | (scale == 0))
    return jnp.isfinite(line.coef).all() & jnp.isfinite(line.intercept) & (errors_hold | ~has_errors)


def noise_level(form: Form, scale: Array) -> Array:
    """What multiplies unit errors: the scatter, unless the error bars are absolute."""
    return jnp.ones_like(scale) if form.weighting == "sigma" else scale


def about_zero(form: Form, origin: Array, line: Line) -> Line:
    """The coefficients in x of a line or polynomial written in x - origin."""
    intercept = line.intercept + product(expand(-origin, form.degree), line.coef)
    coef = line.coef if form.degree == 1 else product(shift_matrix(origin, form.degree), line.coef)
    return Line(coef, intercept)


def assemble(
    form: Form, origin: Array, local: Line, errors: Errors, *, raw: Line | None = None, **others: Array
) -> Estimate:
    """An estimate from a line in x - origin. `others` holds at least status, n_obs, scale and r2."""
    raw = about_zero(form, origin, local) if raw is None else raw
    raw = raw if form.intercept else raw._replace(intercept=jnp.zeros_like(raw.intercept))
    estimate = {"origin": origin, "level": local.intercept, **raw._asdict(), **errors._asdict(), **others}
    return estimate if form.degree == 1 else estimate | {"local_coef": local.coef}
