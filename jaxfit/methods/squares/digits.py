"""How many digits a least-squares solution kept. Errors are squares, in units of the rounding of one number."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Form
from jaxfit.numerics.floats import Array
from jaxfit.numerics.polynomial import shift_matrix
from jaxfit.numerics.sums import product


class Limits(NamedTuple):
    """The largest factors by which rounding error may be magnified before a dataset is solved again."""

    collinearity: float
    residual: float
    slope: float
    intercept: float


NOISE = {8: 2.0**-93, 4: 2.0**-41}
"""By bytes per float, the relative error of the most careful sums. A smaller share of the variance is no noise."""
LIMITS = {8: Limits(300, 2e6, 1e6, 1e6), 4: Limits(30, 1e3, 300, 1e4)}
"""Typical data keeps 14 digits of 16, and the worst that passes keeps 10; in float32, 5."""
RANGE = 0.75
"""Sums within this power of the range of floats have lost no term that matters."""


def limits_for(values: Array) -> Limits:
    return LIMITS[values.dtype.itemsize]


def in_range(squares: Array) -> Array:
    """Whether sums of squares are far from underflow and overflow."""
    smallest = float(jnp.finfo(squares.dtype).tiny) ** RANGE
    return (squares > smallest) & (squares < 1 / smallest)


def rounding_errors(form: Form, origin: Array, errors: Errors, disturbance: Array) -> tuple[Array, Array]:
    """Those of the coefficients and the intercept, if rounding acts like noise of variance `disturbance`."""
    at_zero = errors.level_root + product(form.design.columns(-origin), errors.root)
    root = errors.root if form.degree == 1 else product(shift_matrix(origin, form.degree), errors.root)
    return disturbance * (root**2).sum(axis=1), disturbance * (errors.level_error**2 + (at_zero**2).sum())


def holds(value: Array, error: Array, limit: float) -> Array:
    return (error <= (limit * value) ** 2) & (error > 0) & (error < np.inf)
