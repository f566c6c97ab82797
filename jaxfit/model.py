"""The linear model and its loss, as pure functions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.floats import Array, namespace
from jaxfit.numerics.sums import FEW_COLUMNS, product, sum_each


class Line(NamedTuple):
    """y = x · coef + intercept, with `coef` of shape (d,). A pytree."""

    coef: Array
    intercept: Array

    @property
    def slope(self) -> Array:
        """The one coefficient, for each line if there are leading axes."""
        coef = namespace(self.coef).atleast_1d(self.coef)
        if coef.shape[-1] != 1:
            raise AttributeError(f"A line with {coef.shape[-1]} coefficients has no single slope; read coef instead")
        return coef[..., 0][()]


def _operands(line: Line, x: Array, *others: Array | None) -> tuple[Array, ...]:
    """Arrays of one library, with x as (n, d). NumPy input stays NumPy, and so keeps its float64."""
    xp = namespace(*line, x, *others)
    coef, x = xp.atleast_1d(xp.asarray(line.coef)), xp.asarray(x)
    if coef.shape == (1,) and x.ndim < 2:
        x = x[..., None]
    if coef.ndim != 1 or x.shape[-1:] != coef.shape:
        raise ValueError(f"coef has shape {coef.shape} and x has shape {x.shape}; they must be (d,) and (n, d)")
    arrays: list[Any] = [None if other is None else xp.asarray(other) for other in others]
    for array in arrays:
        if array is not None and array.shape != x.shape[:-1]:
            raise ValueError(f"y and weights need one value per row of x, shape {x.shape[:-1]}; got {array.shape}")
    return coef, x, *arrays


def predict(line: Line, x: Array) -> Array:
    """The line's value at x, of shape (n,) or (n, d)."""
    coef, x = _operands(line, x)
    return (product(x, coef) if namespace(x) is jnp else x @ coef) + line.intercept


def _shares(y: Array, weights: Array | None) -> Array | float:
    return 1 / y.size if weights is None else weights / weights.sum()


def squared_error(line: Line, x: Array, y: Array, shares: Array | float) -> Array:
    """`mse` for weights that already add up to one, as a loop wants them."""
    return (shares * (predict(line, x) - y) ** 2).sum()


def squared_error_grad(line: Line, x: Array, y: Array, shares: Array | float) -> Line:
    pull = 2 * shares * (predict(line, x) - y)
    return Line(pull @ x, pull.sum()) if namespace(x) is np else _pull_back(pull, x)


def mse(line: Line, x: Array, y: Array, weights: Array | None = None) -> Array:
    """Mean squared error, Σ w r² / Σ w with r = predict(line, x) - y."""
    _, x, y, weights = _operands(line, x, y, weights)
    return squared_error(line, x, y, _shares(y, weights))


def mse_grad(line: Line, x: Array, y: Array, weights: Array | None = None) -> Line:
    """The gradient of `mse`, derived by hand: 2 Σ w r x / Σ w for coef, and 2 Σ w r / Σ w for the intercept."""
    _, x, y, weights = _operands(line, x, y, weights)
    return squared_error_grad(line, x, y, _shares(y, weights))


def _pull_back(pull: Array, x: Array) -> Line:
    if x.shape[1] > FEW_COLUMNS:
        return Line(product(pull, x), pull.sum())
    *coef, intercept = sum_each([*(pull * x[:, j] for j in range(x.shape[1])), pull])
    return Line(jnp.stack(coef), intercept)
