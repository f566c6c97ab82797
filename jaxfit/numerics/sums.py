"""Sums and cross products over points, shaped so that XLA reads the points once."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.numerics import tuning
from jaxfit.numerics.floats import Array, same_width_int

FEW_COLUMNS = 6
"""Up to this many columns, explicit products beat a matrix product."""
FEW_PRODUCTS = 16
"""The same for the entries of a cross product."""
BLOCKS = {8: 2048, 4: 256}
"""By bytes per number, how many terms are added in a row before rounding would build up."""
SHORT_BLOCK = 32
"""Over a long series float32 errors share a sign, so its blocks are shorter still."""
MOST_SHORTENING = 32
"""A block may be this many times shorter, to divide the points evenly."""
MOST_ENTRIES_PER_POINT = 32
"""With more, a cross product for each block would take far more memory than the data."""


def block_length(values: Array) -> int:
    return BLOCKS.get(values.dtype.itemsize, BLOCKS[4])


def even_block(n: int, most: int) -> int:
    """A block length that divides each device's share of n points, so that blocks move no data; else `most`."""
    share = n // math.gcd(n, jax.device_count())
    return next((length for length in range(most, most // MOST_SHORTENING, -1) if share % length == 0), most)


def reduce_each(terms: Sequence[Array], starts: Sequence[float], operations: Sequence[Callable]) -> list[Array]:
    """Reduce each term along the last axis with its own operation, all in one pass."""
    if len(terms) == 1:  # XLA writes out the input of a lone reduction, but fuses that of a pair
        pair = reduce_each([terms[0], jnp.full_like(terms[0], starts[0])], [*starts] * 2, [*operations] * 2)
        return [operations[0](*pair)]

    def combine(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(operation(a, b) for operation, a, b in zip(operations, left, right, strict=True))

    initial = tuple(np.array(start, term.dtype) for start, term in zip(starts, terms, strict=True))
    return list(lax.reduce(tuple(terms), initial, combine, (terms[0].ndim - 1,)))


def _sum_blocks(terms: Sequence[Array]) -> list[Array]:
    *lead, n = terms[0].shape
    block = min(map(block_length, terms))
    if n <= block and tuning.current().fuses_sums:
        return [jnp.sum(term, axis=-1, dtype=term.dtype) for term in terms]
    if n <= block:
        return reduce_each(terms, [0] * len(terms), [lax.add] * len(terms))
    block = even_block(n, block if block == BLOCKS[8] else SHORT_BLOCK)
    whole = n - n % block
    sums = _sum_blocks(_sum_blocks([term[..., :whole].reshape(*lead, -1, block) for term in terms]))
    if whole == n:
        return sums
    return [a + b for a, b in zip(sums, _sum_blocks([term[..., whole:] for term in terms]), strict=True)]


@jax.custom_jvp
def sum_each(terms: list[Array]) -> list[Array]:
    """Sum arrays of one shape along their last axis. On a CPU, separate `sum` calls each write a temporary."""
    return _sum_blocks(terms)


@sum_each.defjvp
def _sum_each_jvp(primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
    sums = sum_each(*primals)
    return sums, [
        np.zeros(total.shape, tangent.dtype) if tangent.dtype == jax.dtypes.float0 else tangent.sum(axis=-1)
        for total, tangent in zip(sums, tangents[0], strict=True)
    ]


def total(term: Array) -> Array:
    return sum_each([term])[0]


def largest_size(values: Array) -> Array:
    """The largest absolute value along the first axis of (n,) or (n, d), read in one pass. NaN counts as largest."""
    if values.ndim == 2 and values.shape[1] > FEW_COLUMNS:
        return jnp.abs(values).max(axis=0)
    # Sizes order as their bits do, and integer maxima vectorise.
    bits = lax.stop_gradient(jnp.abs(values)).view(same_width_int(values))
    columns = [bits] if values.ndim == 1 else list(bits.T)
    largest = reduce_each(columns, [0] * len(columns), [lax.max] * len(columns))
    return (largest[0] if values.ndim == 1 else jnp.stack(largest)).view(values.dtype)


def count_of(mask: Array) -> Array:
    return total(mask.astype(int))


def product(a: Array, b: Array) -> Array:
    """`a @ b` for vectors and matrices, in full precision on every device."""
    if a.shape[-1] > FEW_COLUMNS:
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    # In a gradient, the parts of `unstack` are put side by side. Those of b[j] would each be padded and added.
    rows = jnp.unstack(b) if isinstance(b, jax.Array) else b
    terms = [(a[..., j] if b.ndim == 1 else a[..., j, None]) * row for j, row in enumerate(rows)]
    return sum(terms[1:], terms[0])


def cross(a: Array, b: Array) -> Array:
    """`a.T @ b` for (n, j) and (n, k) arrays."""
    (n, rows), columns = a.shape, b.shape[1]
    if rows * columns <= FEW_PRODUCTS or n == 1 == min(rows, columns):
        sums = sum_each([a[:, i] * b[:, j] for i in range(rows) for j in range(columns)])
        return jnp.stack(sums).reshape(rows, columns)
    block = even_block(n, block_length(a))
    if n <= block_length(a) or n % block or rows * columns > MOST_ENTRIES_PER_POINT * block:
        return jnp.matmul(a.T, b, precision=lax.Precision.HIGHEST)
    blocks = a.reshape(-1, block, rows), b.reshape(-1, block, columns)
    return jnp.einsum("bni,bnj->bij", *blocks, precision=lax.Precision.HIGHEST).sum(axis=0)


class Moments(NamedTuple):
    """Weighted sums of features x, a response y, and their products."""

    n_obs: Array
    weight: Array
    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array

    def centred(self) -> "Moments":
        """The moments about the weighted means, which take the place of `x` and `y`."""
        x, y = self.x / self.weight, self.y / self.weight
        xx, xy, yy = self.xx - x[:, None] * self.x, self.xy - x * self.y, self.yy - y * self.y
        return Moments(self.n_obs, self.weight, x, y, xx, xy, yy)


def moments(x: Array, y: Array, weights: Array | None, counted: Array | None = None) -> Moments:
    """Moments of (n, p) features and (n,) responses. `weights=None` gives one to each counted point."""
    p = x.shape[1]
    if counted is None:
        assert weights is not None
        counted = weights > 0
    ones = counted.astype(y.dtype if y.dtype == np.float64 else np.int32)  # exact either way, and converts fast
    if p > FEW_COLUMNS:
        w = counted.astype(y.dtype) if weights is None else weights
        count, weight, sum_y, yy = sum_each([ones, w, w * y, w * y * y])
        sum_x, xy = cross(jnp.stack([w, w * y]).T, x)
        return Moments(count, weight, sum_x, sum_y, cross(x if weights is None else x * w[:, None], x), xy, yy)

    values = [*(x[:, j] for j in range(p)), y]
    weighted = values if weights is None else [value * weights for value in values]
    pairs = list(combinations_with_replacement(range(p + 1), 2))
    terms = [ones, *weighted, *(weighted[i] * values[j] for i, j in pairs)]
    count, *sums = sum_each(terms if weights is None else [*terms, weights])
    second = dict(zip(pairs, sums[p + 1 :], strict=False))
    return Moments(
        n_obs=count,
        weight=count.astype(y.dtype) if weights is None else sums[-1],
        x=jnp.stack(sums[:p]),
        y=sums[p],
        xx=symmetric(second, p),
        xy=jnp.stack([second[i, p] for i in range(p)]),
        yy=second[p, p],
    )


def symmetric(upper: dict[tuple[int, int], Array], size: int) -> Array:
    return jnp.stack([upper[min(i, j), max(i, j)] for i in range(size) for j in range(size)]).reshape(size, size)
