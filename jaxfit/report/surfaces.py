"""The loss of one dataset as a function of a straight line, for the contours behind a path."""

from collections.abc import Callable
from functools import cached_property

import jax
import numpy as np

from jaxfit.inputs import times
from jaxfit.inputs.context import Context
from jaxfit.model import Line, mse
from jaxfit.numerics.floats import Array
from jaxfit.report.observations import Observed
from jaxfit.step import bind

AGREEMENT, ROUNDINGS = 1e-3, 16
"""Two root mean squares agree to this part of their size, plus so many roundings of the numbers behind them."""
FLOAT32_ROUNDING = float(np.finfo(np.float32).eps)
MOST_RESIDUALS, MOST_LINES = 2**22, 256
"""In one call of a user's loss."""
RINGS, SPOKES = 100, 120


class Surface:
    """A line is a pair (height at `origin`, slope), on a last axis.

    The origin is zero, or for dates the middle one: at 1970, height and slope move together, and all looks diagonal.
    """

    def __init__(self, dataset: Observed, context: Context, loss: Callable | None) -> None:
        if not (loss is None or callable(loss)):
            raise TypeError(f"loss must be a function of (line, x, y) or (line, x, y, weights); got {loss!r}")
        self.has_intercept, self._is_assumed = context.form.intercept, loss is None
        x, y = np.asarray(dataset.x.high, float)[:, 0], np.asarray(dataset.y.high, float)
        weights = np.broadcast_to(_weights(dataset), y.shape)
        present = np.isfinite(x) & np.isfinite(y) & (weights > 0)
        x, y, weights = x[present], y[present], weights[present]
        is_dated = times.are_dates(context.x_time) and self.has_intercept and present.any()
        self.origin = float(np.quantile(x, 0.5, method="lower")) if is_dated else 0.0
        self._summarise(x - self.origin, y, weights / weights.sum())
        self._own = None
        if loss is not None and loss is not mse:
            columns = x if context.form.design.flat_x else x[:, None]
            self._own = _in_blocks(loss, columns, y, None if dataset.weights is dataset.sigma is None else weights)

    @np.errstate(all="ignore")
    def _summarise(self, x: np.ndarray, y: np.ndarray, shares: np.ndarray) -> None:
        """The mean squared error is a quadratic. Centred sums give it at any line without the points."""
        self._x_mean, self._y_mean = (float(shares @ x), float(shares @ y)) if self.has_intercept else (0.0, 0.0)
        x, y = x - self._x_mean, y - self._y_mean
        self._x_spread, self._y_spread = np.sqrt(shares @ x**2), np.sqrt(shares @ y**2)
        slope = shares @ (x * y) / self._x_spread**2
        self._least = np.array([self._y_mean - slope * self._x_mean, slope])
        self._floor = shares @ (y - slope * x) ** 2

    def lines_of(self, line: Line) -> np.ndarray:
        slope = np.asarray(line.coef, float)[..., 0]
        return np.stack([np.asarray(line.intercept, float) + slope * self.origin, slope], axis=-1)

    @np.errstate(all="ignore")
    def __call__(self, lines: np.ndarray) -> np.ndarray:
        if self._own is None:
            return self._floor + self.distance(lines, self._least) ** 2
        height, slope = lines.reshape(-1, 2).T
        return self._own(Line(slope[:, None], height - slope * self.origin)).reshape(lines.shape[:-1])

    def distance(self, lines: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The root mean square gap between lines, over the points."""
        height, slope = np.moveaxis(lines - other, -1, 0)
        return np.hypot(height + slope * self._x_mean, slope * self._x_spread)

    def _move(self, up: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """The change of a line for a step in coordinates where the squared error is round."""
        slope = turn / self._x_spread
        return np.stack([up * self.has_intercept - slope * self._x_mean, slope], axis=-1)

    def rings(self, centre: np.ndarray, nearest: float, farthest: float) -> np.ndarray:
        """A mesh of lines at these distances from `centre`. It follows the valley, however narrow that is."""
        radii, angles = np.geomspace(nearest, farthest, RINGS)[:, None], np.linspace(0, 2 * np.pi, SPOKES + 1)
        return centre + self._move(radii * np.cos(angles), radii * np.sin(angles))

    @cached_property
    def minimum(self) -> np.ndarray | None:
        """For a user's loss, the one that a search from least squares finds, if any."""
        if self._own is None:
            return self._least
        from scipy.optimize import minimize

        def line(step: np.ndarray) -> np.ndarray:
            return self._least + self._move(*step * (self._y_spread or 1))

        options = {"initial_simplex": [[0, 0], [1, 0], [0, 1]], "xatol": 1e-8, "fatol": np.inf, "maxfev": 1000}
        found = minimize(lambda step: float(self(line(step))), np.zeros(2), method="Nelder-Mead", options=options)
        return line(found.x) if found.success and np.isfinite(found.fun) else None

    @np.errstate(all="ignore")
    def check(self, path: Line, history: Array) -> None:
        """Unless the caller named the loss, refuse a run that did not descend this one."""
        if not self._is_assumed:
            return
        lines = self.lines_of(path)
        reach = abs(self.origin) + abs(self._x_mean) + self._x_spread
        size = np.abs(path.intercept) + np.abs(lines[:, 1]) * reach
        rounding = np.finfo(history.dtype).eps * size + FLOAT32_ROUNDING * np.hypot(self._y_mean, self._y_spread)
        agrees = np.abs(np.sqrt(self(lines)) - np.sqrt(history)) <= AGREEMENT * np.sqrt(history) + ROUNDINGS * rounding
        if not agrees[np.isfinite(history) & np.isfinite(size)].all():
            raise ValueError(
                "The mean squared error of these points is not the loss that this fit recorded. Pass the points "
                "that were fitted, and the fit's weights=, sigma= or loss= if it had them"
            )


def _weights(dataset: Observed) -> np.ndarray:
    if dataset.weights is not None:
        return np.asarray(dataset.weights, float)
    with np.errstate(divide="ignore"):
        return np.asarray(1 if dataset.sigma is None else dataset.sigma, float) ** -2


def _in_blocks(
    loss: Callable, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Callable[[Line], np.ndarray]:
    """A user's loss at many lines, in float64. Blocks of one size compile once, and bound the memory."""
    size = int(np.clip(MOST_RESIDUALS // max(len(y), 1), 1, MOST_LINES))

    @jax.jit
    def block(lines: Line, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return jax.vmap(bind(loss, x, y, weights))(lines)

    def at(lines: Line) -> np.ndarray:
        count = len(lines.intercept)
        blocks = np.arange(-(-count // size) * size).reshape(-1, size) % max(count, 1)
        with jax.enable_x64(True):
            values = [block(Line(lines.coef[rows], lines.intercept[rows]), x, y, weights) for rows in blocks]
        return np.ravel([np.asarray(part, float) for part in values])[:count]

    return at
