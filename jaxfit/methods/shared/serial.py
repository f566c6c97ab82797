"""AR(1) noise: its correlation r from one step to the next, and what that does to the variance of a fit."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.shared.timeline import Timeline
from jaxfit.numerics.columns import Columns
from jaxfit.numerics.floats import Array
from jaxfit.numerics.linalg import inverse_root
from jaxfit.numerics.sums import count_of, cross, sum_each, symmetric

SPARE_PAIRS = 3
"""r needs this many more pairs of neighbours than the fit has unknowns."""
BLOCK = 8
"""Points to a turn of the loop: a cache line of each dataset."""


class Serial(NamedTuple):
    inflation: Array
    """UᵀΩU, for the orthonormal design U and the correlations Ω of the noise. It is the identity if r = 0."""
    dof: Array
    """NaN where r cannot be estimated."""


def serial_noise(
    timeline: Timeline, design: Columns, residuals: Array, present: Array, convert: Callable = lambda r: r
) -> Serial:
    """For orthonormal columns, and the residuals from them. Both are in the rows' order, and zero at absent points.

    `convert` gives the correlation of the noise from that of the residuals, if they are on another scale.
    """
    design, residuals = design.map(timeline.arrange), timeline.arrange(residuals)
    n, unknowns = count_of(present).astype(residuals.dtype), design.width
    follows, after, before = timeline.follows(present), residuals[1:], residuals[:-1]
    terms = follows.astype(n.dtype), 2 * after * before, after**2 + before**2
    pairs, products, squares = sum_each([jnp.where(follows, term, 0) for term in terms])
    known = (pairs >= unknowns + SPARE_PAIRS) & ~timeline.repeats

    # Burg's estimate: both sums run over the same pairs, so gaps neither shrink it nor take it past one.
    r = convert(products / jnp.where(squares > 0, squares, 1))
    changes = design.map(lambda part: jnp.where(follows, jnp.diff(part), 0))
    r += _bias(r, changes.gram() * (n / (pairs + 1))) / (pairs + 1)
    most = (n - 1) / (n + 1)  # leaves one degree of freedom
    r = jnp.where(known, jnp.clip(r, -most, most), 0)
    dof = jnp.where(known, jnp.minimum(n * (1 - r) / (1 + r), n - unknowns), np.nan)
    return Serial(_correlated_products(design, r, timeline.lags), lax.stop_gradient(dof))


def _bias(r: Array, roughness: Array) -> Array:
    """n times what the residuals' correlation lacks, as the fit has absorbed some noise. For a line it is 2 + 4r.

    A column with a correlation c of its own, and so a `roughness` 2 (1 - c), takes c - r times the noise's spectral
    density at that frequency: 1 + r for a trend, and much less for a seasonal cycle. The ratio itself lacks 2r.
    """
    r, identity = jnp.clip(r, -0.999, 0.999), jnp.eye(len(roughness), dtype=roughness.dtype)
    root = inverse_root((1 - r) ** 2 * identity + jnp.maximum(r, 0) * roughness)
    return (1 - r**2) * (cross(root.T, root.T) * ((1 - r) * identity - roughness / 2)).sum() + 2 * r


def _correlated_products(design: Columns, r: Array, lags: Array | None) -> Array:
    """Σ uᵢ uⱼᵀ r^|tᵢ - tⱼ| in linear time, from a fading sum of the earlier rows."""
    pairs = list(combinations_with_replacement(range(len(design.parts)), 2))

    def both_ways(row: list[Array], faded: list[Array]) -> list[Array]:
        return [_outer(row[i], faded[j]) + _outer(faded[i], row[j]) for i, j in pairs]

    def add(sums: tuple[list, list], block: tuple[list, Array | None]) -> tuple[tuple[list, list], None]:
        (faded, products), (parts, decays) = sums, block
        for k in range(BLOCK):
            row, decay = [part[k] for part in parts], r if decays is None else decays[k]
            faded = [old * decay + new for old, new in zip(faded, row, strict=True)]
            products = list(map(jnp.add, products, both_ways(row, faded)))
        return (faded, products), None

    zeros: list[Array] = [jnp.zeros_like(part.T[0] * r) for part in design.parts]
    points = design.parts, None if lags is None else r ** jnp.maximum(lags, 1)
    (_, products), _ = lax.scan(add, (zeros, both_ways(zeros, zeros)), jax.tree.map(_in_blocks, points))
    whole = symmetric(dict(zip(pairs, products, strict=True)), design.width) if design.are_apart else products[0]
    return whole - jnp.eye(design.width, dtype=r.dtype)  # each point met itself twice


def _in_blocks(values: Array) -> Array:
    """From (..., n) to (blocks, BLOCK, ...), filled up with zeros."""
    *width, n = values.shape
    return jnp.pad(values, [*((0, 0) for _ in width), (0, -n % BLOCK)]).T.reshape(-1, BLOCK, *width)


def _outer(a: Array, b: Array) -> Array:
    """Of two numbers, or two vectors."""
    return a * b if a.ndim == 0 else a[:, None] * b
