"""Finding the line and its threshold together.

Start from the least-scale fit, which explains at least half the points. Then look for a thinner band that holds
more points than the present structure's own peak density could put there by chance, and move to it; repeat.
Judging each band against the structure before it needs no guess at the width of the outliers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.methods.search import consensus
from jaxfit.methods.search.consensus import count_within, log_sample_count, needed, surprise
from jaxfit.methods.search.fan import fan_threshold, may_be_fan
from jaxfit.methods.search.least_scale import Effort, least_scale
from jaxfit.methods.search.noise import Found, Structure, fit_noise, threshold_of
from jaxfit.methods.search.normalized import Normalized
from jaxfit.methods.shared.geometry import Cloud, Flat, Plane
from jaxfit.methods.shared.ties import distinct_share
from jaxfit.numerics.control import choose, iterate, only_if, take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import sum_each

LADDER = (0.4, 0.16, 0.06, 0.02)
"""Half-widths of the bands tried, in deviations of the present structure."""
SMALLEST_SHARE = 0.17
"""Enough hypotheses are drawn to find a line that holds this share of the points."""
SMALLEST_BAND = 0.1
"""A band with a smaller share of the points is no line, however thin."""
MARGIN = 1.0
"""The surprise that a band needs beyond what the best of all samples reaches by chance."""
PROMISING = 0.5
"""A band with this share of the surprise that it needs is refined, which may supply the rest."""
BANDS = (1.4, 2.2)
"""Half-widths at which a refined structure is judged, in its own deviations."""
NARROWER = 0.5
"""It must also have less than this share of the deviation before, or it is the same structure again."""
VERY_THIN = 0.3
"""A band under this many deviations may lie beside a slab of outliers, so its own flanks count too."""
FLANK, EMPTY_FLANK = 3, 3
"""Each is this many half-widths wide. Seeing none there still allows about this many points."""
PEAK_BAND, PEAK_WIDTH = 1.5, 2.5
"""In deviations: the points within the first, over the second, give about the peak density of normal noise."""
NOISY = 4
"""A deviation of fewer floors is rounding, and nothing thinner is sought."""
MOST_DRAWS, MOST_TO_CONFIRM = 256, 4
"""The limit on hypotheses, over the square of the sample size; and the multiple of those drawn for a promising band."""
PILOT_OF_A_LINE, PILOT = Effort(samples=64, kept=1, steps=4), Effort(samples=2048, kept=12, steps=20)
SAMPLES_PER_UNKNOWN = 256
"""The first fit is only a start, so it gets less effort than MM's."""
MOST_LEVELS = 16


class _Level(NamedTuple):
    """A structure, and what a thinner band is judged against."""

    structure: Structure
    floor: Array
    peak: Array


class _Candidate(NamedTuple):
    promising: Array
    flat: Flat
    deviation: Array


class _Narrowing(NamedTuple):
    candidate: _Candidate
    level: _Level


def find_threshold(
    shape: Plane, data: Normalized, cloud: Cloud, confidence: float, most: Array, thorough: bool
) -> Found:
    n, key, k = cloud.size.astype(cloud.y.dtype), data.problem.key, shape.sample_size
    distinct = distinct_share(cloud.x, cloud.y)  # a point repeated is one point's evidence
    bar = (log_sample_count(shape, n * distinct) + MARGIN) / distinct
    fewest = jnp.minimum(needed(shape, jnp.maximum(SMALLEST_SHARE * n, k + 2), n, confidence), MOST_DRAWS * k**2)

    def floor_of(flat: Flat, deviation: Array) -> Array:
        """Under the rounding of the arithmetic, a band's width means nothing."""
        near = shape.squared_distances(cloud, flat) <= (3 * deviation + data.rounding(flat)) ** 2
        return data.rounding(flat, jnp.where(near[:, None], jnp.abs(cloud.x), 0).max(axis=0)) / 2

    def surprise_of(flat: Flat, half_width: Array, against: _Level) -> tuple[Array, Array]:
        squared = shape.squared_distances(cloud, flat)
        inside, around = sum_each([(squared <= (c * half_width) ** 2).astype(n.dtype) for c in (1, 1 + FLANK)])
        flanks = (around - inside + EMPTY_FLANK) / (FLANK * half_width)  # as if one were empty
        very_thin = half_width < VERY_THIN * against.structure.deviation
        chance = 2 * half_width * jnp.where(very_thin, jnp.minimum(against.peak, flanks), against.peak) / n
        beyond_sample = surprise(inside - k / distinct, n - k / distinct, chance)
        return jnp.where(inside > SMALLEST_BAND * n, beyond_sample, 0), inside

    def thinner(level: _Level) -> _Candidate:
        widths = jnp.maximum(level.structure.deviation * np.array(LADDER, n.dtype), 2 * level.floor)

        def judge(flats: Flat) -> tuple[Array, Array, Array]:
            surprises, counts = jax.vmap(lambda flat, width: surprise_of(flat, width, level))(flats, widths)
            best = jnp.argmax(surprises)
            return surprises[best] > PROMISING * bar, best, counts[best]

        def wanted(flats: Flat) -> Array:
            promising, _, count = judge(flats)
            to_confirm = jnp.minimum(needed(shape, count, n, confidence), MOST_TO_CONFIRM * fewest)
            return jnp.maximum(fewest, jnp.where(promising, to_confirm, 0))

        flats = consensus.search(shape, cloud, key, widths, wanted, most).best
        promising, best, _ = judge(flats)
        return _Candidate(promising, take(flats, best), widths[best] / PEAK_BAND)

    def narrow(number: Array, state: _Narrowing) -> _Narrowing:
        (_, flat, deviation), old = state.candidate, state.level
        floor = floor_of(flat, deviation)
        structure = fit_noise(shape, cloud, flat, deviation, floor)
        width = jnp.maximum(structure.deviation, floor)
        surprises = jax.vmap(lambda c: surprise_of(structure.flat, c * width, old)[0])(np.array(BANDS, n.dtype))
        accepted = (number == 0) | ((surprises.max() > bar) & (width < NARROWER * old.structure.deviation))
        peak = count_within(shape.squared_distances(cloud, structure.flat), PEAK_BAND * width) / (PEAK_WIDTH * width)
        noisy = structure.deviation > NOISY * floor
        new = _Level(structure, floor, peak)
        candidate = only_if(accepted & noisy, thinner, new, _Candidate(accepted & noisy, flat, deviation))
        return _Narrowing(candidate, choose(accepted, new, old))

    effort = PILOT_OF_A_LINE if k <= 2 else PILOT._replace(samples=min(SAMPLES_PER_UNKNOWN * k, PILOT.samples))
    pilot = least_scale(shape, cloud._replace(weights=None), key, effort)
    unjudged = _Level(Structure(pilot.flat, pilot.scale, n, n), n, n)
    first = _Narrowing(_Candidate(n > 0, pilot.flat, pilot.scale), unjudged)
    last = iterate(lambda state: state.candidate.promising, narrow, first, MOST_LEVELS).level
    flat, threshold = last.structure.flat, threshold_of(shape, last.structure, last.floor)
    uneven = (last.structure.deviation > NOISY * last.floor) & may_be_fan(shape, data, cloud, flat, 2 * pilot.scale)
    if thorough:
        threshold = only_if(
            uneven, lambda given: fan_threshold(shape, data, *given), (cloud, flat, threshold), threshold
        )
    return Found(last.structure, threshold, uneven)
