"""Counting the slopes between all pairs of points, for `selection.select`. Absent points are NaN."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.numerics.floats import Array, pin
from jaxfit.numerics.selection import Probe, array_probe, from_keys, to_keys
from jaxfit.numerics.sums import count_of, sum_each

MOST_FOR_ALL_PAIRS = 256
"""Up to this many points, forming every pair is quicker than sorting."""
COUNTED_LEVELS = 7
"""So many levels of the merge sort are done at once, by comparing all pairs within blocks."""
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def slopes_between(x: Array, y: Array, other_x: Array, other_y: Array) -> Array:
    return jnp.where(x != other_x, pin(other_y - y) / pin(other_x - x), np.nan)


def arranged(*keys: Array) -> tuple[Array, ...]:
    """As the functions below want them: in order, with NaN last, unless they are few."""
    if len(keys[0]) <= MOST_FOR_ALL_PAIRS:
        return keys
    return tuple(
        from_keys(key) for key in lax.sort([to_keys(key) for key in keys], num_keys=len(keys), is_stable=False)
    )


def earlier_equals(*keys: Array) -> Array:
    """For each arranged item, how many before it are equal to it in every key."""
    places = jnp.arange(len(keys[0]))
    if len(places) <= MOST_FOR_ALL_PAIRS:
        return count_of(functools.reduce(jnp.logical_and, (k[:, None] == k for k in keys), places[:, None] > places))
    repeats = jnp.stack([key == jnp.roll(key, 1) for key in keys]).all(axis=0)
    return places - lax.cummax(jnp.where(repeats, 0, places))


def slope_probe(x: Array, y: Array, seasons: Array | None = None) -> Probe:
    """For arranged points. With `seasons`, which were then the first key, only pairs within a season count."""
    n, season_keys = len(x), () if seasons is None else (seasons,)
    if n <= MOST_FOR_ALL_PAIRS:
        first, second = np.triu_indices(max(n, 2), 1)
        slopes = slopes_between(x[first], y[first], x[second], y[second])
        return array_probe(slopes if seasons is None else jnp.where(seasons[first] == seasons[second], slopes, np.nan))
    present = x == x
    middle = present.sum() // 2
    run, rise = jnp.where(present, pin(x - x[middle]), 0), jnp.where(present, pin(y - y[jnp.nanargmin(jnp.abs(y))]), 0)

    def probe(pivot: Array) -> tuple[Array, Array, Array]:
        """A pair's slope is at most the pivot just if its order by y - pivot * x reverses its order by x."""
        heights = jnp.where(present, rise - pivot * run, np.inf)
        order, reversals = _merge_sort(heights, seasons)
        # The next slopes on either side of the pivot belong to neighbours in that order.
        xs, ys = x[order], y[order]
        slopes = slopes_between(xs[:-1], ys[:-1], xs[1:], ys[1:])
        paired = True if seasons is None else seasons[1:] == seasons[:-1]
        below = jnp.where(paired & (xs[1:] < xs[:-1]), slopes, -np.inf).max()
        above = jnp.where(paired & (xs[1:] > xs[:-1]), slopes, np.inf).min()
        return reversals - earlier_equals(*season_keys, run, heights).sum(), below, above

    return probe


class _Merged(NamedTuple):
    keys: jax.Array
    order: jax.Array
    reversals: Array


def _merge_sort(values: Array, seasons: Array | None) -> tuple[Array, Array]:
    """The ascending order, later items first among equals, and the number of pairs that it reverses.

    Seasons are in order already. Each is sorted by itself, so every place keeps its season.
    """
    n = len(values)
    places = jnp.arange(n, dtype=np.int32)

    def merge(level: Array, state: _Merged) -> _Merged:
        keys, order, reversals = state
        level = level.astype(np.int32)
        width = 1 << level
        start = places >> level << level
        sibling, on_left = start ^ width, (places & width) == 0
        bounds, ended = keys + on_left, jnp.append(keys, last)

        def halve(step: Array, found: Array) -> Array:
            """A binary search of the sibling block, for all items at once."""
            stride = jnp.maximum(width >> (step.astype(np.int32) + 1), 1)
            place = jnp.minimum(found + stride - 1, n)
            is_ahead = ended.at[place].get(**IN_BOUNDS) < bounds
            if seasons is not None:
                season = jnp.append(seasons, np.nan).at[place].get(**IN_BOUNDS)
                is_ahead = jnp.where(season == seasons, is_ahead, ~on_left)
            return found + stride * is_ahead

        ahead = lax.fori_loop(0, level + 1, halve, sibling) - sibling
        source = _inverse(jnp.minimum(start, sibling) + (places - start) + ahead)
        keys, order = (items.at[source].get(**IN_BOUNDS) for items in (keys, order))
        return _Merged(keys, order, reversals + jnp.where(on_left, ahead, 0).sum(dtype=int))

    order, reversals = _sorted_in_blocks(values, seasons)
    keys = to_keys(values[order])
    last = keys.dtype.type(np.iinfo(keys.dtype).max)
    first = _Merged(jnp.minimum(keys, last - 1), order, reversals)
    merged = lax.fori_loop(COUNTED_LEVELS, (n - 1).bit_length(), merge, first)
    return merged.order, merged.reversals


def _sorted_in_blocks(values: Array, seasons: Array | None) -> tuple[jax.Array, Array]:
    """`_merge_sort` within blocks, by comparing all their pairs, which vectorises."""
    n, size = len(values), 1 << COUNTED_LEVELS

    def paired(items: Array) -> tuple[Array, Array]:
        blocks = jnp.pad(items, (0, -n % size), constant_values=np.nan).reshape(-1, size)
        return blocks[:, :, None], blocks[:, None, :]

    (own, others), later = paired(values), jnp.arange(size) > jnp.arange(size)[:, None]
    apart = np.False_ if seasons is None else jnp.not_equal(*paired(seasons))
    masks = later & (others <= own) & ~apart, later.T & ((others < own) | apart)
    passed, kept = (counts.reshape(-1)[:n] for counts in sum_each([mask.astype(values.dtype) for mask in masks]))
    places = jnp.arange(n, dtype=np.int32)
    order = _inverse((places & -size) + (passed + kept).astype(np.int32))
    return order, passed.astype(int).sum()


def _inverse(permutation: Array) -> jax.Array:
    places = jnp.arange(len(permutation), dtype=np.int32)
    return jnp.zeros_like(places).at[permutation].set(places, **IN_BOUNDS)
