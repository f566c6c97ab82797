"""Gram matrices of twice the working precision."""

from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.numerics.double import Double, exact_sum
from jaxfit.numerics.floats import Array, pin
from jaxfit.numerics.sums import FEW_COLUMNS, block_length, even_block, sum_each, symmetric

MOST_AT_ONCE = 16
"""With more columns, a Gram matrix for each block would outgrow the data."""


def double_gram(columns: Double) -> Double:
    """`columns @ columns.T` for (k, n) entries up to one, to the precision of a `Double`.

    Ozaki's scheme: cut into slices so short that their products add up without rounding.
    """
    k, n = columns.high.shape
    block = block_length(columns.high)
    if n <= block:
        return _sliced_gram(columns)
    block = even_block(n, block)
    blocks = columns.map(lambda part: jnp.pad(part, ((0, 0), (0, -n % block))).reshape(k, -1, block).swapaxes(0, 1))
    zero = Double.of(jnp.zeros((k, k), columns.high.dtype))
    if k > MOST_AT_ONCE:
        return lax.scan(lambda gram, rows: (gram + _sliced_gram(rows), None), zero, blocks)[0]
    return _double_total(jax.vmap(_sliced_gram)(blocks), zero)


def _double_total(parts: Double, zero: Double) -> Double:
    def add(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        both = Double(*a) + Double(*b)
        return both.high, both.low

    nothing = np.zeros((), zero.high.dtype)
    return Double(*lax.reduce((parts.high, parts.low), (nothing, nothing), add, (0,)))


def _sliced_gram(columns: Double) -> Double:
    grid = 2.0 ** ((jnp.finfo(columns.high.dtype).nmant + 2 - block_length(columns.high).bit_length()) // 2)

    def rounded(value: Array, steps: float) -> Array:
        return pin(lax.round(value * steps, lax.RoundingMethod.TO_NEAREST_EVEN) * (1 / steps))

    first = rounded(columns.high, grid)
    after_first = pin(columns.high - first)
    second = rounded(after_first, grid**2)
    after_second = pin(after_first - second)
    third = rounded(after_second, grid**3)
    rest = pin(after_second - third) + columns.low
    tail = third + rest
    # Each is half of a symmetric sum. The first three are exact; the last is so small that its rounding is harmless.
    terms = (
        [(first, first / 2)],
        [(first, second)],
        [(first, third), (second, second / 2)],
        [(first, rest), (second + tail / 2, tail)],
    )
    large, middle, small, least = (pin(_symmetric_products(pairs)) for pairs in terms)
    return exact_sum(large, middle) + exact_sum(small, least)


def _symmetric_products(pairs: list[tuple[Array, Array]]) -> Array:
    """Σ (a @ b.T + b @ a.T) over pairs of (k, n) arrays."""
    k = len(pairs[0][0])
    if k > FEW_COLUMNS:
        half = sum(jnp.matmul(a, b.T, precision=lax.Precision.HIGHEST) for a, b in pairs)
        return half + jnp.transpose(half)
    places = list(combinations_with_replacement(range(k), 2))
    sums = sum_each([sum(a[i] * b[j] + a[j] * b[i] for a, b in pairs) for i, j in places])
    return symmetric(dict(zip(places, sums, strict=True)), k)
