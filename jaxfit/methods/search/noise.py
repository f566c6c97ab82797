"""The noise about a shape, as normal scatter on top of an even background of outliers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.consensus import count_within
from jaxfit.methods.shared.geometry import Cloud, Flat, Plane, movement
from jaxfit.numerics.control import choose
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import sum_each

WINDOW = 10
"""The background is measured out to this many deviations."""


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


def _ball(shape: Plane, radius: Array) -> Array:
    return 2 * radius if shape.codimension == 1 else np.pi * radius**2


def _peak(shape: Plane, structure: Structure, floor: Array) -> Array:
    return structure.size / ((2 * np.pi) ** 0.5 * jnp.maximum(structure.deviation, floor)) ** shape.codimension


def fit_noise(shape: Plane, cloud: Cloud, flat: Flat, deviation: Array, floor: Array) -> Structure:
    """Expectation-maximisation from a rough shape and deviation. Weights never assume noise under `floor`."""
    deviation, squared = jnp.maximum(deviation, floor), shape.squared_distances(cloud, flat)
    core, window = count_within(squared, 2.5 * deviation), count_within(squared, WINDOW * deviation)
    start = Structure(flat, deviation, core, (window - core + 0.5) / _ball(shape, WINDOW * deviation))

    def step(state: tuple[Array, Structure, Array]) -> tuple[Array, Structure, Array]:
        number, old, _ = state
        deviation, squared = jnp.maximum(old.deviation, floor), shape.squared_distances(cloud, old.flat)
        near = squared <= (WINDOW * deviation) ** 2
        squared = jnp.where(near, squared, 0)
        # (1 - u / 64)^32 is exp(-u / 2) for far less work.
        density = _peak(shape, old, floor) * jnp.maximum(1 - squared * (1 / (64 * deviation**2)), 0) ** 32
        shares = jnp.where(near, density / (density + old.background), 0)
        size, squares, window = sum_each([shares, shares * squared, near.astype(shares.dtype)])
        after = shape.refit(cloud, old.flat, shares)
        moved = movement(old.flat, after)
        spread = jnp.sqrt(squares / (shape.codimension * jnp.maximum(size - shape.sample_size, 0.5)))
        background = (window - size + 0.05) / _ball(shape, WINDOW * deviation)
        new = Structure(choose(jnp.isfinite(moved), after, old.flat), spread, size, background)
        return number + 1, new, moved + jnp.abs(jnp.maximum(spread, floor) - deviation) > 0.01 * deviation

    first = jnp.zeros((), int), start, core > 0
    return lax.while_loop(lambda state: state[2] & (state[0] < 24), step, first)[1]


def threshold_of(shape: Plane, structure: Structure, floor: Array) -> Array:
    """Where a point becomes likelier an outlier, kept to 2.75 to 3.5 deviations, and more if those are uncertain."""
    even_odds = jnp.sqrt(2 * jnp.log(jnp.maximum(_peak(shape, structure, floor) / structure.background, 1)))
    doubt = 1 + 4 / jnp.maximum(structure.size - shape.sample_size, 2)
    deviations = jnp.clip(even_odds, 2.75, 3.5) * doubt + (shape.codimension - 1) / 2
    return jnp.maximum(deviations * structure.deviation, 2.5 * floor)
