"""Drawing points by rank among those present, so that gaps and padding change no answer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Problem
from jaxfit.numerics.control import only_if
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import count_of

PROBES = 32
BLOCK = 64
"""Ranks are found by counting the present points in blocks of this many."""
FRACTION_BITS = 24
"""Those of a float32."""


def closing_gaps(present: Array) -> jax.Array:
    """Positions that bring the present points to the front, in order; the rest point past the end."""
    n = len(present)
    places = jnp.where(present, jnp.cumsum(present, dtype=np.int32) - 1, n)
    return jnp.full(n, n, np.int32).at[places].set(jnp.arange(n, dtype=np.int32), mode="drop")


def order_in_time(problem: Problem) -> Array:
    """`closing_gaps` in the order of the dates, if x holds any. Otherwise `positions_by_rank`, in that of the rows."""
    if not (parts := lax.stop_gradient(problem.dates)):
        return positions_by_rank(problem.present)
    rows = closing_gaps(problem.present)
    dates = [jnp.asarray(part).at[rows].get(mode="fill", fill_value=np.inf) for part in parts]
    steps = [jnp.diff(part) for part in dates]
    goes_back = (steps[0] < 0) | (steps[0] == 0) & (steps[-1] < 0)
    return only_if(goes_back.any(), lambda keys: lax.sort(keys, num_keys=len(dates))[-1], (*dates, rows), rows)


def _has_gaps(present: Array) -> Array:
    return count_of(present[1:] & ~present[:-1]) > 0


def positions_by_rank(present: Array) -> Array:
    """`closing_gaps`, at almost no cost where the only absent points are padding at the end."""
    return only_if(_has_gaps(present), closing_gaps, present, jnp.arange(len(present), dtype=np.int32))


def uniform(key: Array, counters: Array) -> Array:
    """A number in [0, 1) for each counter, from a keyed integer hash: cheaper to compile and to run than Threefry."""
    bits: Array = counters.astype(np.uint32)
    for word in (key[0], key[-1]):  # each round ends with the finaliser of MurmurHash3
        bits = (bits + word) * np.uint32(0x9E3779B1) + np.uint32(0x7F4A7C15)
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return (bits >> (32 - FRACTION_BITS)).astype(np.float32) * np.float32(2**-FRACTION_BITS)


def minimal_samples(key: Array, numbers: Array, size: int, count: Array) -> Array:
    """For each sample number, `size` distinct ranks below `count`, by Floyd's algorithm."""
    slots = jnp.arange(size, dtype=np.int32)
    tops = count.astype(np.int32) - size + slots
    draws = uniform(key, numbers[:, None] * size + slots)
    ranks = jnp.clip((draws * (tops + 1).astype(np.float32)).astype(np.int32), 0, jnp.maximum(tops, 0))

    def replace_repeat(j: Array, ranks: Array) -> Array:
        repeats = ((ranks == ranks[:, j, None]) & (slots < j)).any(axis=1, keepdims=True)
        return jnp.where(repeats & (slots == j), tops, ranks)

    return jax.lax.fori_loop(1, size, replace_repeat, ranks)


def stratified(key: Array, number: Array | np.int32, size: int, count: Array) -> tuple[Array, Array]:
    """Draw `number`: one rank from each of `size` near-equal stretches, and their lengths. All ranks if they fit."""
    slots = jnp.arange(size, dtype=np.int32)
    base, longer = jnp.divmod(count.astype(np.int32), size)
    lengths = base + (slots < longer)
    offsets = (uniform(key, ~(number * size + slots)) * lengths.astype(np.float32)).astype(np.int32)
    return slots * base + jnp.minimum(slots, longer) + jnp.clip(offsets, 0, jnp.maximum(lengths - 1, 0)), lengths


def probes(count: Array) -> Array:
    """A few ranks below `count` for a cheap look. The golden ratio spreads them evenly, yet in step with no period."""
    return (count * (np.arange(1, PROBES + 1) * (5**0.5 - 1) / 2 % 1).astype(np.float32)).astype(np.int32)


def subsample(problem: Problem, size: int) -> Problem:
    """The present points first; if there are more than `size`, a stratified sample of them."""
    if len(problem) <= size:
        return only_if(_has_gaps(problem.present), lambda p: _at(p, closing_gaps(p.present)), problem, problem)
    ranks, lengths = stratified(problem.key, np.int32(0), size, problem.count)
    return _at(problem, jnp.where(lengths > 0, _positions_of(ranks, problem), len(problem)))


def _at(problem: Problem, positions: Array) -> Problem:
    return problem[jnp.minimum(positions, len(problem) - 1)].keeping(positions < len(problem))


def _positions_of(ranks: Array, problem: Problem) -> Array:
    """`closing_gaps(present)[ranks]` for a few ranks among many points: count by blocks, then look inside a block."""
    n, block = len(problem), BLOCK
    leading = count_of(problem.present & (jnp.arange(n) < problem.count))

    def look_up(problem: Problem) -> Array:
        blocks = jnp.pad(problem.present, (0, -n % block)).reshape(-1, block)
        running = jnp.cumsum(count_of(blocks))
        which = jnp.minimum(jnp.searchsorted(running, ranks, side="right"), len(blocks) - 1)
        from_end = jnp.cumsum(blocks[which], axis=1, dtype=int) + (running[which] - count_of(blocks[which]))[:, None]
        return (which * block + count_of(from_end <= ranks[:, None])).astype(np.int32)

    return only_if(leading < problem.count, look_up, problem, ranks)
