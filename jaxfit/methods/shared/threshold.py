"""Finding the line and its threshold together.

Start from the least-scale fit, which explains at least half the points. Then look for a thinner band that holds
more points than the present structure's own peak density could put there by chance, and move to it; repeat.
Judging each band against the structure before it needs no guess at the width of the outliers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.shared import consensus
from jaxfit.methods.shared.consensus import count_within, log_sample_count, needed, surprise
from jaxfit.methods.shared.geometry import Cloud, Flat, Graph, Plane
from jaxfit.methods.shared.least_scale import least_scale
from jaxfit.methods.shared.noise import Structure, fit_noise, threshold_of
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.methods.shared.sampling import positions_by_rank
from jaxfit.methods.shared.scene import Scene
from jaxfit.numerics.control import choose, only_if, take
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import sum_each

LADDER = (0.4, 0.16, 0.06, 0.02)
"""Half-widths of the bands tried, in deviations of the present structure."""
SMALLEST_SHARE = 0.17
"""Enough hypotheses are drawn to find a line that holds this share of the points."""
MARGIN = 1.0
"""The surprise that a band needs beyond what the best of all samples reaches by chance."""


class Found(NamedTuple):
    structure: Structure
    threshold: Array
    wanted: Array
    """How many hypotheses the confidence calls for."""
    fill: Array
    """A y that stands for a missing value, or NaN."""


def find_threshold(shape: Plane, scene: Scene, cloud: Cloud, confidence: Array, most: Array) -> Found:
    step = _resolution(cloud.y) if isinstance(shape, Graph) else jnp.zeros_like(confidence)

    def best_in(cloud: Cloud) -> Found:
        return _descend(shape, scene, cloud, step, confidence, most)

    if not isinstance(shape, Graph) or shape.sample_size != 2 or not shape.intercept:
        return best_in(cloud)

    def attempt(state: tuple[Array, Array, Cloud, Found]) -> tuple[Array, Array, Cloud, Found]:
        """The second time round, on what a blob or a fill value leaves. A loop, so that the search compiles once."""
        is_first, _, points, first = state
        found = best_in(points)
        both = jax.tree.map(lambda a, b: jnp.stack([jnp.where(is_first, b, a), b]), first, found)
        suspect = _no_trend(shape, cloud, found) | ~is_first
        unsuspected = suspect, suspect, found.fill, points
        doubtful, replace, fill, rest = only_if(
            suspect, lambda two: _weigh(shape, scene, cloud, two), both, unsuspected
        )
        found = found._replace(fill=jnp.where(is_first, np.nan, fill))
        return jnp.zeros_like(is_first), is_first & doubtful, rest, choose(is_first | replace, found, first)

    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), _like(cloud))
    return lax.while_loop(lambda s: s[1], attempt, (jnp.asarray(True), jnp.asarray(True), cloud, blank))[3]


def _like(cloud: Cloud) -> Found:
    number, vector = cloud.y[0], cloud.rows(0)
    return Found(Structure(Flat(vector, vector), number, number, number), number, number, number)


def _descend(shape: Plane, scene: Scene, cloud: Cloud, step: Array, confidence: Array, most: Array) -> Found:
    n, key, k = cloud.size.astype(cloud.y.dtype), scene.problem.key, shape.sample_size
    bar = log_sample_count(shape, n) + MARGIN
    fewest = jnp.minimum(needed(shape, jnp.maximum(SMALLEST_SHARE * n, k + 2), n, confidence), 256 * k**2)

    def floor_of(flat: Flat, deviation: Array) -> Array:
        """Under the resolution of y, or the rounding of the arithmetic, a band's width means nothing."""
        near = shape.squared_distances(cloud, flat) <= (3 * deviation + scene.rounding(flat, 8.0)) ** 2
        reach = jnp.where(near[:, None], jnp.abs(cloud.x), 0).max(axis=0)
        return jnp.maximum(0.3 * step, scene.rounding(flat, reach) / 2)

    def surprise_of(flat: Flat, half_width: Array, peak: Array, deviation: Array) -> tuple[Array, Array]:
        squared = shape.squared_distances(cloud, flat)
        inside, around = sum_each([(squared <= (c * half_width) ** 2).astype(n.dtype) for c in (1, 4)])
        # A very thin band may lie beside a slab of outliers, so its own flanks count too, as if one were empty.
        flanks = (around - inside + 3) / (3 * half_width)
        density = jnp.where(half_width < 0.3 * deviation, jnp.minimum(peak, flanks), peak)
        return jnp.where(inside > 0.1 * n, surprise(inside - k, n - k, 2 * half_width * density / n), 0), inside

    def thinner(current: tuple[Structure, Array, Array]) -> tuple[Array, Flat, Array]:
        structure, floor, peak = current
        widths = jnp.maximum(structure.deviation * np.array(LADDER, n.dtype), 2 * floor)

        def judge(flats: Flat) -> tuple[Array, Array, Array]:
            surprises, counts = jax.vmap(lambda f, w: surprise_of(f, w, peak, structure.deviation))(flats, widths)
            best = jnp.argmax(surprises)
            return surprises[best] > 0.5 * bar, best, counts[best]

        def wanted(flats: Flat) -> Array:
            promising, _, count = judge(flats)
            return jnp.maximum(
                fewest, jnp.where(promising, jnp.minimum(needed(shape, count, n, confidence), 4 * fewest), 0)
            )

        flats = consensus.search(shape, cloud, key, widths, wanted, most).best
        promising, best, _ = judge(flats)
        return promising, take(flats, best), widths[best] / 1.5

    def level(state: tuple) -> tuple:
        number, (_, flat, deviation), old, old_floor, old_peak = state
        floor = floor_of(flat, deviation)
        new = fit_noise(shape, cloud, flat, deviation, floor)
        width = jnp.maximum(new.deviation, floor)
        widths = width * np.array([1.4, 2.2], n.dtype)
        significant = jax.vmap(lambda w: surprise_of(new.flat, w, old_peak, old.deviation)[0])(widths).max() > bar
        accepted = (number == 0) | (significant & (width < 0.5 * old.deviation))
        peak = count_within(shape.squared_distances(cloud, new.flat), 1.5 * width) / (2.5 * width)
        go_on = accepted & (new.deviation > 4 * floor)
        candidate = only_if(go_on, thinner, (new, floor, peak), (go_on, flat, deviation))
        return number + 1, candidate, *choose(accepted, (new, floor, peak), (old, old_floor, old_peak))

    samples, kept, steps = (64, 1, 4) if k <= 2 else (min(256 * k, 2048), 12, 20)
    pilot = least_scale(shape, cloud._replace(weights=None), key, samples, kept, steps)
    first = jnp.zeros((), int), (n > 0, pilot.flat, pilot.scale), Structure(pilot.flat, pilot.scale, n, n), n, n
    _, _, structure, floor, _ = lax.while_loop(lambda s: s[1][0] & (s[0] < 16), level, first)
    threshold = threshold_of(shape, structure, floor)
    inliers = count_within(shape.squared_distances(cloud, structure.flat), threshold)
    return Found(structure, threshold, needed(shape, inliers, n, confidence), jnp.full_like(n, np.nan))


def _resolution(y: Array) -> Array:
    """The step of the grid that y was rounded to, by Euclid's algorithm; zero if there is none."""
    offsets = jnp.nan_to_num(jnp.abs(y - y[0]))
    step, left = jnp.full_like(y[0], np.inf), offsets
    for _ in range(4):
        step = jnp.minimum(step, jnp.where(left > 0, left, np.inf).min())
        left = jnp.abs(offsets - step * jnp.round(offsets / step))
        left = jnp.where(left > 1e-3 * step, left, 0)
    steps = offsets / step
    resolved = (steps < 1e-4 / epsilon(y)).all()
    return jnp.where((left == 0).all() & resolved & (jnp.nanmax(y) - jnp.nanmin(y) > 1.5 * step), step, 0)


def _members(shape: Plane, cloud: Cloud, found: Found) -> Array:
    return shape.squared_distances(cloud, found.structure.flat) <= found.threshold**2


def _no_trend(shape: Plane, cloud: Cloud, found: Found) -> Array:
    """A cheap first test: whether half the members lie where the line rises by less than its threshold."""
    members, flat = _members(shape, cloud, found), found.structure.flat
    run = cloud.x[:, 0] * flat.vector[0]
    centres = run[jnp.argmax(members & (jnp.arange(len(run)) >= (jnp.arange(5) * cloud.size // 5)[:, None]), axis=1)]
    crowd = (members & (jnp.abs(run - centres[:, None]) <= found.threshold / 2)).sum(axis=1).max()
    return 2 * crowd >= members.sum()


def _weigh(shape: Plane, scene: Scene, cloud: Cloud, pair: Found) -> tuple[Array, Array, Array, Cloud]:
    """Whether the first may be a blob or a fill value; whether the second beats it; that value; the other points."""
    x, present = cloud.x[:, 0], cloud.y == cloud.y

    def describe(found: Found) -> tuple[Array, ...]:
        members, (flat, deviation, size, _) = _members(shape, cloud, found), found.structure
        centre = median(jnp.where(members, x, np.nan))
        extent = median(jnp.where(members, jnp.abs(x - centre), np.nan)) / NORMAL_MAD
        rounding, rise = scene.rounding(flat, 8.0), jnp.abs(flat.vector[0]) * extent
        tied = (deviation <= rounding) & (rise <= rounding) & (extent > 0)
        core = members & (tied | (jnp.abs(x - centre) <= 2.5 * extent))
        return members, core, extent, extent / (deviation + rounding), rise > 1.2 * deviation + rounding, tied, size

    members, core, extent, sharpness, trends, tied, size = jax.vmap(describe)(pair)
    others = present & ~core[0]
    compact = extent[0] < 0.25 * (jnp.where(present, x, -np.inf).max() - jnp.where(present, x, np.inf).min())
    doubtful = (tied[0] | (compact & ~trends[0])) & (others.sum() >= jnp.maximum(0.12 * cloud.size, 8))

    heights = jnp.where(members[1] & others, cloud.y, np.nan)
    fill = jnp.where(tied[0], cloud.y[jnp.argmax(members[0])], np.nan)
    low, high = jnp.nanmin(heights), jnp.nanmax(heights)
    apart = (fill < low - (high - low)) | (fill > high + (high - low))
    flats, deviations = pair.structure.flat, pair.structure.deviation
    larger, noisy = size[1] > size[0], deviations[1] > scene.rounding(take(flats, 1), 8.0)
    beats_fill = (trends[1] & (apart | larger | noisy)) | (apart & larger)
    separate = 2 * (members[1] & members[0]).sum() < members[1].sum()
    turned = jnp.abs(flats.vector[1, 0] - flats.vector[0, 0]) * extent[1] > 2 * deviations[1]
    beats_blob = (separate | turned) & (sharpness[1] > 1.5 * sharpness[0])
    replace = ~tied[1] & (size[1] >= jnp.maximum(0.1 * cloud.size, 8)) & jnp.where(tied[0], beats_fill, beats_blob)

    order = jnp.minimum(positions_by_rank(others), len(x) - 1)
    return doubtful, replace, fill, take(cloud, order).keeping(jnp.arange(len(x)) < others.sum())
