"""The noise about a shape, as normal scatter on top of an even background of outliers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.methods.search.consensus import count_within
from jaxfit.methods.shared.geometry import Cloud, Flat, Plane
from jaxfit.numerics.control import iterate
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import sum_each

WINDOW = 10
"""The background is measured out to this many deviations."""
CORE = 2.5
"""A band of this many deviations holds 99% of normal noise. No threshold is under this many floors."""
NARROWEST, WIDEST = 2.75, 3.5
"""The range of the threshold, in deviations."""
DOUBT = 4
"""The threshold is wider by this over the degrees of freedom, as a quantile of Student's t is."""
FEWEST_OUTLIERS = 0.05
"""Keeps the background above zero, from which it could not return."""
CLOSE_ENOUGH, MOST_STEPS = 0.01, 24
"""The fit only sets a threshold, so it may end when it changes by this share of the deviation."""


class Structure(NamedTuple):
    flat: Flat
    deviation: Array
    size: Array
    """How many points belong to it."""
    background: Array
    """Outliers per unit of distance (or area, about a line in space) near it."""


class Found(NamedTuple):
    structure: Structure
    threshold: Array
    doubtful: Array
    """The noise may be uneven, or its scale owed to ties."""

    def members(self, shape: Plane, cloud: Cloud) -> Array:
        return shape.squared_distances(cloud, self.structure.flat) <= self.threshold**2

    @staticmethod
    def blank(cloud: Cloud) -> "Found":
        number, vector = jnp.zeros_like(cloud.y[0]), jnp.zeros_like(cloud.rows(0))
        return Found(Structure(Flat(vector, vector), number, number, number), number, number > 0)


class _Mixture(NamedTuple):
    structure: Structure
    goes_on: Array


def _ball(shape: Plane, radius: Array) -> Array:
    return 2 * radius if shape.codimension == 1 else np.pi * radius**2


def _peak(shape: Plane, structure: Structure, floor: Array) -> Array:
    return structure.size / ((2 * np.pi) ** 0.5 * jnp.maximum(structure.deviation, floor)) ** shape.codimension


def fit_noise(shape: Plane, cloud: Cloud, flat: Flat, deviation: Array, floor: Array) -> Structure:
    """Expectation-maximisation from a rough shape and deviation. Weights never assume noise under `floor`."""
    deviation, squared = jnp.maximum(deviation, floor), shape.squared_distances(cloud, flat)
    core, window = count_within(squared, CORE * deviation), count_within(squared, WINDOW * deviation)
    start = Structure(flat, deviation, core, (window - core + 0.5) / _ball(shape, WINDOW * deviation))

    def step(_: Array, last: _Mixture) -> _Mixture:
        old = last.structure
        deviation, squared = jnp.maximum(old.deviation, floor), shape.squared_distances(cloud, old.flat)
        near = squared <= (WINDOW * deviation) ** 2
        squared = jnp.where(near, squared, 0)
        # (1 - u / 64)^32 is exp(-u / 2) for far less work.
        density = _peak(shape, old, floor) * jnp.maximum(1 - squared * (1 / (64 * deviation**2)), 0) ** 32
        shares = jnp.where(near, density / (density + old.background), 0)
        size, squares, window = sum_each([shares, shares * squared, near.astype(shares.dtype)])
        flat, moved = shape.step(cloud, old.flat, shares)
        spread = jnp.sqrt(squares / (shape.codimension * jnp.maximum(size - shape.sample_size, 0.5)))
        background = (window - size + FEWEST_OUTLIERS) / _ball(shape, WINDOW * deviation)
        change = moved + jnp.abs(jnp.maximum(spread, floor) - deviation)
        return _Mixture(Structure(flat, spread, size, background), change > CLOSE_ENOUGH * deviation)

    return iterate(lambda last: last.goes_on, step, _Mixture(start, core > 0), MOST_STEPS).structure


def threshold_of(shape: Plane, structure: Structure, floor: Array) -> Array:
    """Where a point becomes likelier an outlier, kept in its range, and wider if the deviation is uncertain."""
    even_odds = jnp.sqrt(2 * jnp.log(jnp.maximum(_peak(shape, structure, floor) / structure.background, 1)))
    doubt = 1 + DOUBT / jnp.maximum(structure.size - shape.sample_size, 2)
    deviations = jnp.clip(even_odds, NARROWEST, WIDEST) * doubt + (shape.codimension - 1) / 2
    return jnp.maximum(deviations * structure.deviation, CORE * floor)
