"""Short pieces of line between neighbouring points. Two points drawn from a whole scan seldom share a wall."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.scan.contrast import best_band
from jaxfit.methods.scan.widths import Widths, nearest
from jaxfit.methods.shared.geometry import Cloud, Flat, Ray, along
from jaxfit.methods.shared.sampling import positions_by_rank, stratified, uniform
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import count_of

SEEDS = 128
SAMPLE = 2**13
"""Seeds are judged on up to this many of the points."""
BANDS = 5
"""With no threshold, each seed is tried at this many widths, which halve."""
LEAST_THINNING = 4
"""The nearest among a 4th of the points, an 8th and so on gives a neighbour at every scale."""
STUBBIEST = 16
"""The length of a seed over the widest of them."""


class Seeds(NamedTuple):
    flat: Flat
    """Its point is the middle of the seed."""
    length: Array
    width: Array
    surprise: Array
    start: Array
    partner: Array
    """The numbers of the two points."""


def sow(shape: Ray, cloud: Cloud, free: Array, untried: Array, widths: Widths, key: Array) -> Seeds:
    """Seeds from untried points to free ones, reaching half as far again on both sides, each with its best band."""
    numbers, in_sample = _some_of(cloud.y == cloud.y, key, min(len(free), SAMPLE))
    sample, free = take(cloud, numbers).keeping(in_sample), free[numbers] & in_sample
    starts, drawn = _some_of(untried, ~key, SEEDS)
    starts = starts[jnp.arange(SEEDS) % jnp.maximum(count_of(drawn), 1)]
    doublings = 31 - lax.clz(count_of(free).astype(np.int32) // LEAST_THINNING)
    thinnings = LEAST_THINNING << jnp.arange(SEEDS, dtype=np.int32) % jnp.maximum(doublings, 1)
    lots = _lots(key + 1, len(numbers))

    def seed(start: Array, thinning: Array, lot: Array) -> Seeds:
        partner = nearest(sample, cloud.rows(start), free & ((lots ^ lot) & (thinning - 1) == 0))
        first, second = cloud.rows(start), sample.rows(partner)
        flat = shape.through(jnp.stack([first, second]))._replace(point=(first + second) / 2)
        length = 2 * jnp.sqrt(((second - first) ** 2).sum())
        squared = jnp.where(jnp.abs(along(sample, flat)) <= length / 2, shape.squared_distances(sample, flat), np.nan)
        widest, bands = (length / STUBBIEST, BANDS) if widths.given is None else (widths.given, 2)
        width, surprise = best_band(squared, free, widest, bands, widths.floor, length)
        return Seeds(flat, length, width, surprise, start, numbers[partner])

    return jax.vmap(seed)(starts, thinnings, _lots(key + 2, SEEDS))


def _some_of(points: Array, key: Array, size: int) -> tuple[Array, Array]:
    """The numbers of up to `size` of these points, and which entries are in use."""
    ranks, lengths = stratified(key, np.int32(0), size, count_of(points))
    return jnp.minimum(positions_by_rank(points)[ranks], len(points) - 1), lengths > 0


def _lots(key: Array, size: int) -> Array:
    return (uniform(key, jnp.arange(size)) * SAMPLE).astype(np.int32)
