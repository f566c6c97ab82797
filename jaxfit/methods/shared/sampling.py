"""Drawing points by rank among those present, so that gaps and padding change no answer."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.control import only_if, take
from jaxfit.numerics.floats import Array
from jaxfit.problem import Problem


def closing_gaps(present: Array) -> Array:
    """Positions that bring the present points to the front, in order; the rest point past the end."""
    n = len(present)
    places = jnp.where(present, jnp.cumsum(present, dtype=np.int32) - 1, n)
    return jnp.full(n, n, np.int32).at[places].set(jnp.arange(n, dtype=np.int32), mode="drop")


def positions_by_rank(present: Array) -> Array:
    """`closing_gaps`, at almost no cost where the only absent points are padding at the end."""
    has_gaps = (present[1:] & ~present[:-1]).any()
    return only_if(has_gaps, closing_gaps, present, jnp.arange(len(present), dtype=np.int32))


def uniform(key: Array, counters: Array) -> Array:
    """A number in [0, 1) for each counter, from a keyed integer hash: cheaper to compile and to run than Threefry."""
    bits = counters.astype(np.uint32)
    for word in (key[0], key[-1]):
        bits = (bits + word) * np.uint32(0x9E3779B1) + np.uint32(0x7F4A7C15)
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return (bits >> 8).astype(np.float32) * np.float32(2**-24)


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


def stratified(key: Array, number: Array, size: int, count: Array) -> tuple[Array, Array]:
    """Draw `number`: one rank from each of `size` near-equal stretches, and their lengths. All ranks if they fit."""
    slots = jnp.arange(size, dtype=np.int32)
    base, longer = jnp.divmod(count.astype(np.int32), size)
    lengths = base + (slots < longer)
    offsets = (uniform(key, ~(number * size + slots)) * lengths.astype(np.float32)).astype(np.int32)
    return slots * base + jnp.minimum(slots, longer) + jnp.clip(offsets, 0, jnp.maximum(lengths - 1, 0)), lengths


def subsample(problem: Problem, size: int) -> Problem:
    """The present points first; if there are more than `size`, a stratified sample of them."""
    size = min(size, len(problem))
    ranks, lengths = stratified(problem.key, np.int32(0), size, problem.count)
    chosen = jnp.minimum(positions_by_rank(problem.present)[ranks], len(problem) - 1)
    return Problem(take(problem.fields, chosen), problem.key, problem.form).keeping(lengths > 0)
