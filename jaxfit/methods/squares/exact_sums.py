"""Least squares from sums of twice the working precision, for data that ordinary sums cannot resolve.

With 31 digits in the Gram matrix, the normal equations are more accurate than QR in 16, and still need one pass.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Estimate, Form, Problem, first_failure
from jaxfit.methods.shared.basis import mean_point, rounding_of_x, weight_unit
from jaxfit.methods.shared.regression import assemble, explained, residual_deviation
from jaxfit.methods.squares.digits import NOISE
from jaxfit.methods.squares.float_sums import exact_offsets, fewest_points
from jaxfit.model import Line
from jaxfit.numerics.double import Double, concatenate, powers
from jaxfit.numerics.floats import Array, epsilon, pin, power_of_two_above
from jaxfit.numerics.gram import double_gram
from jaxfit.numerics.linalg import eliminate
from jaxfit.numerics.polynomial import binomial_table
from jaxfit.status import Status

COLLINEAR = 1024
"""A pivot under this multiple of the sums' own error has no digits to trust."""


class ScaledShift(NamedTuple):
    origin: Array
    level: Array
    x_unit: Array
    """Keeps the powers of a polynomial in range."""


class ScaledGram(NamedTuple):
    """The Gram matrix of the columns (1, features, y) * root weight / (weight_unit * size)."""

    n_obs: Array
    invalid: Array
    exact_x: Array
    weight_unit: Array
    size: Array
    gram: Double


@dataclass(frozen=True)
class ExactSums:
    """The careful summary."""

    additive = False
    self_checking = False

    def frame_points(self, form: Form) -> None:
        return None

    def frame(self, sample: Problem) -> ScaledShift:
        origin, level = mean_point(sample)
        if sample.form.degree == 1:
            return ScaledShift(origin, level, jnp.ones_like(origin))
        reach = jnp.abs(sample.x_from(origin)).max(axis=0)
        reach = jnp.where(reach > 0, reach, jnp.where(origin == 0, 1, jnp.abs(origin) * epsilon(origin) ** 0.25))
        return ScaledShift(origin, level, power_of_two_above(reach))

    def sums(self, problem: Problem, frame: ScaledShift) -> ScaledGram:
        dx, dy = exact_offsets(problem, frame.origin, frame.level)
        dx = dx.map(jnp.transpose)  # with the points last, the arithmetic vectorises
        features = dx if problem.form.degree == 1 else powers(dx.scaled(1 / frame.x_unit), problem.form.degree)
        parts = Double.of(jnp.ones_like(problem.y[None])), features, dy[None]
        columns = concatenate([part.map(lambda values: jnp.where(problem.present, values, 0)) for part in parts], 0)
        unit = weight_unit(problem)
        if problem.form.weighting:
            columns = columns * Double.of(pin(problem.root_weights / unit))
        exact_x = jnp.asarray("x_low" in problem.fields)
        return ScaledGram(problem.count, problem.invalid, exact_x, unit, *_sized_gram(columns))

    def add(self, left: ScaledGram, right: ScaledGram) -> ScaledGram:
        unit = jnp.maximum(left.weight_unit, right.weight_unit)
        sizes = [pin(part.weight_unit / unit) * part.size for part in (left, right)]
        size = jnp.maximum(*sizes)
        ratios = [pin(own / size) for own in sizes]
        a, b = (part.gram.scaled(pin(r[:, None] * r)) for part, r in zip((left, right), ratios, strict=True))
        flags = left.invalid | right.invalid, left.exact_x | right.exact_x
        return ScaledGram(left.n_obs + right.n_obs, *flags, unit, size, a + b)

    def finish(self, method: Any, form: Form, frame: ScaledShift, sums: ScaledGram) -> Estimate:
        ridge = jnp.asarray(method.ridge, sums.size.dtype)
        noise = NOISE[ridge.dtype.itemsize]
        raw_map = _raw_map(form, frame)
        sums = self.add(sums, _penalty(form, frame, raw_map, ridge, sums))
        first, k = int(not form.intercept), form.unknowns
        gram, size, y_size = sums.gram[first:, first:], sums.size[first:-1], sums.size[-1]

        # Eliminating the unknowns from the row of y also evaluates the extra columns at the solution.
        extra = concatenate([Double.of(jnp.eye(k, dtype=ridge.dtype)), raw_map[first:].scaled(1 / size[:, None])], 1)
        reduced = eliminate(concatenate([gram, extra.map(lambda part: jnp.pad(part, ((0, 1), (0, 0))))], 1), k)
        pivots, combinations = jnp.diagonal(reduced.high)[:k], reduced.high[:k, k + 1 : 2 * k + 1]
        solution, raw = -reduced.high[k, k + 1 : 2 * k + 1], (-reduced[k, 2 * k + 1 :]).scaled(y_size)

        squares = jnp.diagonal(gram.high)
        tss = (gram[k, k] - gram[0, k] * gram[0, k] / gram[0, 0]).high if form.intercept else squares[k]
        varies = tss > noise * squares[k]
        x_powers = form.design.columns(frame.x_unit)
        slope_units = pin(y_size / size[-form.terms :]) / x_powers
        slopes = jnp.where(varies, solution[-form.terms :] * slope_units, 0)
        level = frame.level + (solution[0] * (y_size / size[0]) if form.intercept else 0)
        coef = slopes if form.degree == 1 else jnp.where(varies, raw.high[1:] / x_powers, 0)
        intercept = jnp.where(varies, (Double.of(frame.level) + raw[0]).high, level)

        y_unit = y_size * sums.weight_unit
        rss = reduced.high[k, k] - jnp.where(ridge > 0, ((pin(coef / y_unit) * jnp.sqrt(ridge)) ** 2).sum(), 0)
        cancelled = jnp.sqrt(squares[k]) + (jnp.abs(solution) * jnp.sqrt(squares[:k])).sum()
        rss = jnp.where(varies & (rss > noise * cancelled**2), rss, 0)
        scale = residual_deviation(rss, sums.n_obs - k)

        root = combinations.T / jnp.sqrt(pivots)
        root = root * jnp.where(ridge > 0, np.nan, 1 / y_unit if form.weighting == "sigma" else scale)
        level_row = root[0] * (y_size / size[0]) if form.intercept else jnp.zeros(k + 1, root.dtype)
        errors = Errors(level_row[0], level_row[1:], pin(root[-form.terms :, -form.terms :]) * slope_units[:, None])

        # A column is collinear if what the others leave of it is no more than rounding, ours or the data's.
        rounding = rounding_of_x(form, epsilon(ridge), sums.exact_x) * (ridge == 0)
        offsets = jnp.pad(frame.origin / frame.x_unit, (int(form.intercept), form.terms - form.features))
        blur = squares[0] * (pin(rounding * offsets) * (size[0] / size)) ** 2
        blur += (COLLINEAR * noise + (form.degree == 1) * rounding**2) * squares[:k]
        status = first_failure(
            (sums.n_obs < fewest_points(form, ridge), Status.TOO_FEW_POINTS),
            (sums.invalid | ~(ridge >= 0), Status.INVALID_DATA),
            (~(pivots > (combinations**2 * blur).sum(axis=1)).all(), Status.SINGULAR),
        )
        quality = {"n_obs": sums.n_obs, "scale": pin(scale) * y_unit, "r2": explained(rss, jnp.where(varies, tss, 0))}
        local, about_zero = Line(slopes, level), Line(coef, intercept)
        return assemble(form, frame.origin, local, errors, raw=about_zero, status=status, **quality)


def _sized_gram(columns: Double) -> tuple[Array, Double]:
    size = power_of_two_above(jnp.abs(columns.high).max(axis=1))
    return size, double_gram(columns.scaled(1 / size[:, None]).map(pin))


def _raw_map(form: Form, frame: ScaledShift) -> Double:
    """Row j: the coefficients of column j as a polynomial in x / x_unit; for degree one, only its constant."""
    shift = Double.of(-frame.origin / frame.x_unit)
    table = concatenate([Double.of(jnp.ones(1, frame.origin.dtype)), powers(shift, form.degree)], 0)
    if form.degree == 1:
        return table[:, None]
    factors, exponents = binomial_table(form.degree)
    return table[exponents] * Double.of(jnp.asarray(factors, frame.origin.dtype))


def _penalty(form: Form, frame: ScaledShift, raw_map: Double, ridge: Array, like: ScaledGram) -> ScaledGram:
    """The ridge penalty as made-up observations that each coefficient is zero."""
    strength = jnp.sqrt(ridge) / like.weight_unit
    if form.degree == 1:
        diagonal = jnp.pad(jnp.full(form.terms, strength), 1)
        size = power_of_two_above(diagonal)
        gram = Double.of(jnp.diag(pin(diagonal / size) ** 2))
    else:
        factors = jnp.where(ridge > 0, strength / form.design.columns(frame.x_unit), 0)
        rows = raw_map[:, 1:] * Double.of(factors)
        size, gram = _sized_gram(rows.map(lambda part: jnp.where(ridge > 0, jnp.pad(part, ((0, 1), (0, 0))), 0)))
    return like._replace(n_obs=jnp.zeros_like(like.n_obs), size=size, gram=gram)
