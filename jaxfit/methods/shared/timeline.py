"""Each point's place in time, in whole steps. Dates give it if x holds any; otherwise each row is a step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.sampling import order_in_time
from jaxfit.numerics.columns import picked
from jaxfit.numerics.floats import Array, pin
from jaxfit.numerics.selection import array_probe, select
from jaxfit.numerics.sums import count_of, sum_each

SHORTEST_SHARE = 10
"""A first step is the distance that one in this many neighbours stay within, which neither gaps nor strays move."""
STEPS_AVERAGED = (1, 24)
"""Months differ in length, so the step is averaged over distances of one step, and then of up to this many."""
OFF_GRID = 0.25
"""In steps. Dates that miss a whole number of steps by more are not evenly spaced."""


class Timeline(NamedTuple):
    order: Array | None
    """The rows in order of time, with absent points past the end. None if the rows are the steps."""
    lags: Array | None
    """In that order, the whole steps since the point before; zero for the first, and for a repeated date."""
    is_even: Array | np.bool_ = np.True_
    repeats: Array | np.bool_ = np.False_

    @staticmethod
    def of(problem: Problem) -> "Timeline":
        if not problem.dates:
            return Timeline(None, None)
        problem = lax.stop_gradient(problem)
        order = order_in_time(problem)
        high, *low = (jnp.diff(picked(part, order, np.nan), prepend=np.nan) for part in problem.dates)
        distances = pin(high) + low[0] if low else high
        steps = distances / _step(jnp.where(distances > 0, distances, np.nan))
        lags = jnp.where(distances > 0, jnp.maximum(jnp.round(steps), 1), 0)
        return Timeline(
            order, lags, _is_even(jnp.nan_to_num(jnp.abs(steps - lags)), lags), count_of(distances == 0) > 0
        )

    def arrange(self, values: Array) -> Array:
        """Values of the rows, which must be zero at absent points, in order of time."""
        return values if self.order is None else picked(values, self.order, 0)

    def follows(self, present: Array) -> Array:
        """In order of time, for each point but the first, whether it is present and one step after another."""
        return present[1:] & present[:-1] if self.lags is None else self.lags[1:] == 1

    def seasons(self, n: int, period: int) -> Array:
        """For each of the n rows, its place in a cycle of so many steps."""
        if self.lags is None:
            return jnp.arange(n) % period
        places = jnp.cumsum((self.lags % period).astype(int)) % period
        return jnp.zeros(n, int).at[self.order].set(places, mode="drop")


def _step(distances: Array) -> Array:
    """The spacing of a grid of dates, from the distances between those that are present."""
    count, time = sum_each([(distances > 0).astype(int), jnp.nan_to_num(distances)])
    mean = time / count.astype(time.dtype)
    step = select(array_probe(distances), -(-count // SHORTEST_SHARE), count, mean, mean)[0]
    for most in STEPS_AVERAGED:
        lags = jnp.round(distances / step)
        near = (lags >= 1) & (lags <= most)
        time, steps = sum_each([jnp.where(near, distances, 0), jnp.where(near, lags, 0)])
        step = time / steps
    return step


def _is_even(misses: Array, lags: Array) -> Array:
    """Whether the dates are near a grid whose step is known well enough to count across the longest gap."""
    near = lags <= STEPS_AVERAGED[-1]
    step_error = jnp.where(near, misses, 0).max() / jnp.maximum(jnp.where(near, lags, 0).sum(), 1)
    return jnp.maximum(misses.max(), step_error * lags.max()) <= OFF_GRID
