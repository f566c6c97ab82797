"""The S-estimate: the shape whose residuals have the least robust scale. Up to half the points may be outliers.

The search follows Salibian-Barrera and Yohai (2006): rank many minimal samples, and refine the best few.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.consensus import hypotheses
from jaxfit.methods.shared.geometry import Cloud, Flat, Plane, blur
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.numerics.control import iterate, take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import array_probe, select
from jaxfit.numerics.sums import total

S_TUNING = 1.54764
"""Makes the mean bisquare loss of normal noise one half."""
BOLD_STEPS = 200
PATIENT_STEPS = 1500
"""A search this slow is in a flat valley, where half the digits are all that the data determine."""
MOST_SHRINKING = 8
"""Of the scale in one step, so that the shape can follow."""
RANKINGS = 3
"""The first is at the scale of an arbitrary sample, and each later one at that of a better."""
ROUGHLY_SETTLED = 1e-4
"""Enough to tell which candidate has the least scale."""


def closeness(squared: Array, reach: Array | float) -> Array:
    """1 - (r / reach)², and zero beyond it or for NaN. Bisquare weights are its square; the loss is 1 - its cube."""
    left = 1 - squared * (1 / reach**2)
    return jnp.where(left > 0, left, 0)


def standard_squares(shape: Plane, cloud: Cloud, flat: Flat) -> Array:
    squared = shape.squared_distances(cloud, flat)
    return squared if cloud.weights is None else squared * cloud.weights


class Scaled(NamedTuple):
    flat: Flat
    scale: Array
    settled: Array


class Effort(NamedTuple):
    """So many minimal samples are ranked, and the best few refined by up to so many steps."""

    samples: int
    kept: int
    steps: int


class _Ranking(NamedTuple):
    gains: Array
    scale: Array


def _median_scale(shape: Plane, cloud: Cloud, flat: Flat, guess: Array) -> Array:
    """Leaves out the zeros of the sample's own points."""
    rank, probe = (cloud.size + shape.sample_size + 1) // 2, array_probe(standard_squares(shape, cloud, flat))
    rank = jnp.where(jnp.isfinite(flat.vector).all(), jnp.minimum(rank, cloud.size), 0)
    middle = select(probe, rank, cloud.size, (NORMAL_MAD * guess) ** 2, 2 * guess**2)[0]
    return jnp.maximum(jnp.sqrt(middle) / NORMAL_MAD, blur(flat))


def refine(shape: Plane, cloud: Cloud, start: Scaled, steps: int, tolerance: float, fixed_reach: float = 0) -> Scaled:
    """Reweight by the bisquare. The scale follows the residuals, unless the reach is fixed as a multiple of it."""
    n = cloud.size.astype(start.scale.dtype)

    def step(number: Array, state: Scaled) -> Scaled:
        flat, scale = state.flat, state.scale
        squared, floor, new_scale = standard_squares(shape, cloud, flat), blur(flat), scale
        if not fixed_reach:
            loss = n - total(closeness(squared, S_TUNING * scale) ** 3)
            # Bolder than the usual root of the ratio: the loss changes about half as fast as the scale.
            # Where ties make it change faster the scale would swing for ever, so a long search takes the root.
            ratio = loss / (0.5 * (n - shape.sample_size))
            factor = jnp.where(number < BOLD_STEPS, ratio, jnp.sqrt(ratio))
            new_scale = jnp.maximum(scale * factor, jnp.maximum(floor, scale / MOST_SHRINKING))
        flat, moved = shape.step(cloud, flat, closeness(squared, (fixed_reach or S_TUNING) * new_scale) ** 2)
        change = jnp.where(jnp.isfinite(moved), moved, 0) + jnp.abs(new_scale - scale)
        enough = jnp.where(number < PATIENT_STEPS, tolerance, tolerance**0.5) * scale + floor
        return Scaled(flat, new_scale, ~(change > enough))

    return iterate(lambda state: ~state.settled, step, start._replace(settled=~jnp.isfinite(start.scale)), steps)


def least_scale(shape: Plane, cloud: Cloud, key: Array, effort: Effort) -> Scaled:
    """For a cloud with its present points first."""
    flats = hypotheses(shape, cloud, key, ~jnp.arange(effort.samples, dtype=np.int32))
    valid = jnp.isfinite(flats.vector).all(axis=1)

    def gain(flat: Flat, scale: Array) -> Array:
        return total(closeness(standard_squares(shape, cloud, flat), S_TUNING * scale) ** 3)

    def tighten(_: Array, last: _Ranking) -> _Ranking:
        """Judge all at the scale of the best so far: only one that beats it there can have a smaller scale."""
        scale = _median_scale(shape, cloud, take(flats, jnp.argmax(last.gains)), last.scale)
        return _Ranking(jnp.where(valid, jax.vmap(gain, (0, None))(flats, scale), -1), scale)

    first = _Ranking(valid.astype(cloud.y.dtype), jnp.ones((), cloud.y.dtype))
    gains, scale = lax.fori_loop(0, RANKINGS, tighten, first)

    def refined(number: Array) -> Scaled:
        flat = take(flats, number)
        start = Scaled(flat, _median_scale(shape, cloud, flat, scale), valid[0])
        return refine(shape, cloud, start, effort.steps, ROUGHLY_SETTLED)

    if effort.kept == 1:
        return refined(jnp.argmax(gains))
    candidates = jax.vmap(refined)(lax.top_k(gains.astype(np.float32), effort.kept)[1])
    return take(candidates, jnp.argmin(jnp.nan_to_num(candidates.scale, nan=np.inf, posinf=np.inf)))
