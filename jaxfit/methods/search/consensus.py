"""Random sample consensus: generate, score, refine."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.rare import nonsingular_sample
from jaxfit.methods.shared.geometry import SETTLED, Cloud, Flat, Plane, Refit, blur
from jaxfit.methods.shared.sampling import minimal_samples
from jaxfit.numerics.control import choose, iterate, only_if, take
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.sums import count_of, sum_each

ROUND = 32
"""Hypotheses scored at once, between checks of the stopping rule."""
MOST_REFITS = 100
SURROUND = 0.7
"""An even cloud's gain in a band follows from that in a wider one. This share of it is held against a hypothesis."""
TIE = 1024
"""Costs this many roundings apart are equal. The first of them wins, so that rounding does not choose."""


def hypotheses(shape: Plane, cloud: Cloud, key: Array, numbers: Array) -> Flat:
    """The shapes through the minimal samples of these numbers. The cloud has its present points first."""

    def through(samples: Array) -> Flat:
        return jax.vmap(shape.through)(cloud.rows(samples))

    def redrawn(numbers: Array) -> Flat:
        draw = partial(nonsingular_sample, shape.design(cloud), cloud.y == cloud.y, key, size=shape.sample_size)
        return through(lax.map(draw, numbers, batch_size=ROUND))

    flats = through(minimal_samples(key, numbers, shape.sample_size, cloud.size))
    # Samples that cannot be singular cost far more, so they are drawn only where plain ones often are.
    singular = count_of(~jnp.isfinite(flats.vector).all(axis=1))
    return only_if((2 * singular > len(numbers)) & (cloud.size >= shape.sample_size), redrawn, numbers, flats)


def count_within(squared: Array, threshold: Array) -> Array:
    return sum_each([(squared <= threshold**2).astype(squared.dtype)])[0]


def needed(shape: Plane, inliers: Array, points: Array, confidence: float) -> Array:
    """How many samples make one of inliers alone this likely: log(1 - confidence) / log(1 - P(clean))."""
    taken = jnp.arange(shape.sample_size, dtype=inliers.dtype)
    clean = jnp.clip((inliers - taken) / (points.astype(inliers.dtype) - taken), 0, 1).prod()
    return jnp.where(clean >= 1, 1, jnp.where(clean > 0, jnp.log1p(-confidence) / jnp.log1p(-clean), np.inf))


def surprise(inside: Array, points: Array, chance: Array | float) -> Array:
    """Minus the log of (Chernoff's bound on) the probability that so many of the points are inside by chance."""
    share = jnp.clip(inside / points, chance, 1)
    xlogy = jax.scipy.special.xlogy
    divergence = xlogy(share, share / chance) + xlogy(1 - share, (1 - share) / (1 - chance))
    return jnp.where((chance < 1) & (points > 0), points * divergence, 0)


def log_sample_count(shape: Plane, points: Array) -> Array:
    """The log of the number of minimal samples: the surprise that the best of them reaches by chance."""
    taken = jnp.arange(shape.sample_size, dtype=points.dtype)
    return jnp.log(jnp.maximum((points - taken) / (taken + 1), 1)).sum()


class Search(NamedTuple):
    best: Flat
    """One for each threshold."""
    costs: Array
    drawn: Array
    wanted: Array


def search(
    shape: Plane, cloud: Cloud, key: Array, thresholds: Array, wanted: Callable[[Flat], Array], most: Array
) -> Search:
    """The best hypothesis at each threshold by truncated squared error, drawing until `wanted(best)` or `most`.

    Thresholds descend. Each after the first is scored by contrast with the one before, so that a thin line beats
    a slice of a dense cloud.
    """
    limits = thresholds**2
    surround = SURROUND * (thresholds[1:] / thresholds[:-1]) ** (2 + shape.codimension)

    def costs_of(flat: Flat) -> Array:
        squared = shape.squared_distances(cloud, flat)
        # Gains rather than costs, so that padding adds exact zeros.
        gains = sum_each([jnp.where(squared < limit, limit - squared, 0) for limit in limits])
        contrasts = [gain - share * wider for gain, share, wider in zip(gains[1:], surround, gains, strict=False)]
        return jnp.where(jnp.isfinite(flat.vector).all(), -jnp.stack([gains[0], *contrasts]), np.inf)

    def draw(state: Search) -> Search:
        numbers = state.drawn + jnp.arange(ROUND, dtype=np.int32)
        flats = hypotheses(shape, cloud, key, numbers)
        costs = jnp.where(numbers < most, jax.vmap(costs_of, out_axes=1)(flats), np.inf)
        lowest = costs.min(axis=1)
        tied = lowest + TIE * epsilon(costs) * jnp.abs(lowest)
        winners, better = jnp.argmax(costs <= tied[:, None], axis=1), tied < state.costs
        best = choose(better[:, None], take(flats, winners), state.best)
        return Search(best, jnp.where(better, lowest, state.costs), state.drawn + ROUND, wanted(best))

    nothing = jnp.full((len(thresholds), cloud.x.shape[1] + 1), np.nan, thresholds.dtype)
    first = Search(
        Flat(nothing, nothing), jnp.full_like(thresholds, np.inf), jnp.zeros((), np.int32), jnp.ones_like(limits[0])
    )
    return lax.while_loop(lambda state: state.drawn < jnp.minimum(state.wanted, most), draw, first)


def settle(shape: Plane, cloud: Callable[[], Cloud], flat: Flat, threshold: Array) -> Flat:
    """Refit on the inliers until they no longer change, which leaves the shape where it is."""

    def refit(_: Array, last: Refit) -> Refit:
        points = cloud()
        flat, moved = shape.step(points, last.flat, shape.squared_distances(points, last.flat) <= threshold**2)
        return Refit(flat, jnp.isfinite(moved) & (moved > SETTLED * threshold + blur(last.flat)))

    return iterate(lambda last: last.goes_on, refit, Refit(flat, jnp.isfinite(flat.vector).all()), MOST_REFITS).flat
