"""Exact order statistics by counting, which on a CPU is many times faster than sorting."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.numerics.floats import Array, same_width_int
from jaxfit.numerics.sums import reduce_each

Probe = Callable[[Array], tuple[Array, Array, Array]]
"""For a pivot: how many values are at most it, the largest of those, and the smallest of the others."""

OVERSHOOT = 1.25
"""A stride aims this far past the rank, to bracket it."""
CENTRAL, CENTRAL_EVERY = (0.3, 0.7), 4
"""Now and then the pivot is kept to this part of the bracket, as interpolation can creep from one side."""
HALVE_FROM, HALVE_EVERY, MOST_PROBES = 8, 3, 200
"""Halving the range of the keys this often exhausts their 64 bits within that many probes."""
FEW = 9


def _flip_negatives(bits: Array) -> Array:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)


def to_keys(values: Array) -> jax.Array:
    """Integers in the order of the floats, with NaN last. Integer minima and maxima vectorise."""
    keys = _flip_negatives(values.view(same_width_int(values)))
    return jnp.where(values == values, jnp.where(values == 0, 0, keys), np.iinfo(keys.dtype).max)


def from_keys(keys: Array) -> Array:
    return _flip_negatives(keys).view(f"float{8 * keys.dtype.itemsize}")


def array_probe(values: Array) -> Probe:
    """Over the values that are not NaN."""
    keys = to_keys(values)
    limits = np.iinfo(keys.dtype)

    def probe(pivot: Array) -> tuple[Array, Array, Array]:
        under = keys <= to_keys(pivot)
        terms = under.astype(keys.dtype), jnp.where(under, keys, limits.min), jnp.where(under, limits.max, keys)
        count, below, above = reduce_each(terms, (0, limits.min, limits.max), (lax.add, lax.max, lax.min))
        return count, from_keys(below), from_keys(above)

    return probe


class _Selection(NamedTuple):
    step: Array
    pivot: Array
    spacing: Array
    low: Array
    under_low: Array
    high: Array
    up_to_high: Array
    after_high: Array


def select(probe: Probe, rank: Array, count: Array, guess: Array, spread: Array) -> tuple[Array, Array]:
    """The values of `rank` and `rank + 1`, from 1, among `count`. `guess` and `spread` only save probes."""
    dtype = guess.dtype

    def narrow(s: _Selection) -> _Selection:
        found, below, above = probe(s.pivot)
        found = found.astype(rank.dtype)
        over = found >= rank
        # A probe that rounds may put `above` under the pivot, and the search must still move on.
        beyond = from_keys(to_keys(s.pivot) + 1)
        low = jnp.where(found == rank, below, jnp.where(over, s.low, jnp.fmax(above, beyond)))
        high, after_high = jnp.where(over, jnp.fmin(below, s.pivot), s.high), jnp.where(over, above, s.after_high)
        under_low, up_to_high = jnp.where(over, s.under_low, found), jnp.where(over, found, s.up_to_high)

        # Stride out until the rank is bracketed, then interpolate; halving the keys now and then bounds the work.
        stride = jnp.where(over, high, low) + ((rank - found).astype(dtype) - 0.5 + over) * s.spacing * OVERSHOOT
        share = ((rank - under_low).astype(dtype) - 0.5) / jnp.maximum(up_to_high - under_low - 1, 1).astype(dtype)
        share = jnp.where(s.step % CENTRAL_EVERY == CENTRAL_EVERY - 1, jnp.clip(share, *CENTRAL), share)
        pivot = jnp.where(jnp.isinf(low) | jnp.isinf(high), stride, low + (high - low) * share)
        a, b = to_keys(low), to_keys(high)
        usable = (pivot >= low) & (pivot < high) & ((s.step < HALVE_FROM) | (s.step % HALVE_EVERY != HALVE_EVERY - 1))
        pivot = jnp.where(usable, pivot, from_keys((a >> 1) + (b >> 1) + (a & b & 1)))
        return _Selection(s.step + 1, pivot, 2 * s.spacing, low, under_low, high, up_to_high, after_high)

    infinity, zero = jnp.full((), np.inf, dtype), jnp.zeros_like(rank)
    spacing = (spread / count.astype(dtype)).astype(dtype)
    first = _Selection(
        zero, jnp.nan_to_num(guess), spacing, -infinity, zero, infinity, count.astype(rank.dtype), infinity
    )
    s = lax.while_loop(
        lambda s: (s.low < s.high) & (s.step < MOST_PROBES) & (rank > 0) & (rank <= count), narrow, first
    )
    return s.high, jnp.where(s.up_to_high > rank, s.high, jnp.fmax(s.after_high, s.high))


def middle_pair(probe: Probe, count: Array, guess: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The median, and the two values around the gap that makes the best guess for similar data."""
    lower, upper = select(probe, (count + 1) // 2, count, guess, spread)
    return jnp.where((count % 2 == 1) | (lower == upper), lower, lower / 2 + upper / 2), lower, upper


def median(values: Array, count: Array | None = None) -> Array:
    """Of the values that are not NaN, of which there are `count`."""
    present = values == values
    count = present.sum(dtype=int) if count is None else count
    first = values[jnp.argmax(present)]
    distances = jnp.where(present, jnp.abs(values - first), 0)
    return middle_pair(array_probe(values), count, first, 2 * distances.sum() / count.astype(values.dtype))[0]


def median_of_few(values: Array, count: Array) -> Array:
    """A cheap central value along the first axis, from `FEW` spread over the first `count` rows."""
    few = values[jnp.arange(1, 2 * FEW, 2) * count // (2 * FEW)]
    below = (few[None] < few[:, None]).sum(axis=1)
    return jnp.where(below <= FEW // 2, few, -np.inf).max(axis=0)
