"""A segment grown from a seed, as far as points support it along its length."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.scan.widths import Widths, deviation_of, roughness
from jaxfit.methods.search.noise import CORE
from jaxfit.methods.shared.geometry import Cloud, Flat, Ray, along
from jaxfit.numerics.control import choose, only_if
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import from_keys, median, to_keys
from jaxfit.numerics.sums import count_of, product, sum_each

DEVIATIONS = 3.3
"""The threshold, where none is given, in deviations of the segment's points."""
GAP = 12
"""A gap of this many spacings ends a segment, unless the points on both sides are nearly as sparse."""
NEIGHBOURS = 4
"""How sparse they are is judged by this many."""
EVEN_SPACING = 0.65
"""A segment is evenly supported if the median spacing of its points is this share of the mean."""
ROUGHER = 1.6
"""It may then be wider than usual: its deviation may be this many times what its own roughness implies."""
CHANCE_ROW = 20
"""So few are no evidence of evenness. With m times as many, it may be m² times as wide as usual."""
SURROUNDINGS = 6
"""Clutter is counted out to this many thresholds."""
MOST_CLUTTER = 0.75
"""No larger share of the members, or of their squares, is put down to clutter: chance could make the rest vanish."""
RARE_GAP = 4
"""Among n random spacings, one of log(n) and this many means turns up once in 50 times."""
NEAR_LIMIT = 0.9
"""A threshold at this share of the usual limit may be held back by it."""
LONGER, WIDER = 1.02, 1.1
"""Growth goes on while it multiplies the points, or the limit of the threshold, by more."""
POINTS_PER_END = 20
"""Clutter may prolong the ends, so at each, one point in this many is left out of the mean spacing."""
REFITS, MOST_ROUNDS = 3, 12


class Segment(NamedTuple):
    flat: Flat
    ends: Array
    """Distances along the line from its point."""
    threshold: Array


class Chain(NamedTuple):
    """Points in order along a line, with no wide gap between them."""

    ends: Array
    size: Array
    spacing: Array
    """The median."""
    mean_spacing: Array
    largest_gap: Array


class Growth(NamedTuple):
    segment: Segment
    chain: Chain
    limit: Array
    """Of the threshold."""
    rounds: Array
    growing: Array


def grow(shape: Ray, scan: Cloud, free: Array, seed: Segment, widths: Widths, wanted: Array) -> Growth:
    """Refit on the free points beside the segment, extend it along those near its line, and repeat."""
    cloud = scan.keeping(free)

    def refit(segment: Segment, limit: Array) -> Segment:
        members, (old, ends, threshold) = members_of(shape, cloud, segment), segment
        flat = choose(count_of(members) > 2, shape.refit(cloud, old, members), old)
        if widths.given is None:
            threshold = _threshold(
                shape, deviation(shape, cloud, Segment(flat, ends, threshold), members), count_of(members)
            )
            threshold = jnp.maximum(jnp.minimum(threshold, limit), CORE * widths.floor)
        return Segment(flat, ends + product(old.point - flat.point, flat.vector), threshold)

    def limit_of(segment: Segment, chain: Chain) -> Array:
        """Clutter that happens to lie in a row comes in clumps. A line that is just noisier than the rest does not."""
        no_clumps = chain.largest_gap < (jnp.log(chain.size) + RARE_GAP) * chain.mean_spacing + 2 * segment.threshold
        even = (chain.spacing > EVEN_SPACING * chain.mean_spacing) & no_clumps

        def own_limit(members: Array) -> Array:
            noise = deviation_of(shape, roughness(shape, scan, members, widths.step), chain.mean_spacing)
            supported = widths.usual * (chain.size / CHANCE_ROW) ** 2
            return jnp.fmax(jnp.minimum(_threshold(shape, ROUGHER * noise, chain.size), supported), widths.usual)

        needed = even & (segment.threshold > NEAR_LIMIT * widths.usual)
        return only_if(needed, own_limit, members_of(shape, cloud, segment), widths.usual)

    def extend(last: Growth) -> Growth:
        flat, ends, threshold = lax.fori_loop(0, REFITS, lambda _, segment: refit(segment, last.limit), last.segment)
        near = shape.squared_distances(cloud, flat) <= threshold**2
        chain = _chain_between(jnp.where(near, along(cloud, flat), np.nan), ends, threshold)
        segment = Segment(flat, chain.ends, threshold)
        limit = limit_of(segment, chain) if widths.given is None else threshold
        rescales = (limit < threshold) | (threshold >= last.limit) & (limit > WIDER * threshold)
        growing = (chain.size > 2) & ((chain.size > LONGER * last.chain.size) | rescales)
        return Growth(segment, chain, limit, last.rounds + 1, growing)

    zero = jnp.zeros_like(seed.threshold)
    first = Growth(
        seed, Chain(seed.ends, zero, zero, zero, zero), jnp.maximum(widths.usual, seed.threshold), zero, wanted
    )
    return lax.while_loop(lambda last: last.growing & (last.rounds < MOST_ROUNDS), extend, first)


def beside(cloud: Cloud, segment: Segment, margin: Array | float = 0.5) -> Array:
    """Which points lie between the ends, give or take this many thresholds."""
    positions, slack = along(cloud, segment.flat), margin * segment.threshold
    return (positions >= segment.ends[0] - slack) & (positions <= segment.ends[1] + slack)


def members_of(shape: Ray, cloud: Cloud, segment: Segment) -> Array:
    return beside(cloud, segment) & (shape.squared_distances(cloud, segment.flat) <= segment.threshold**2)


def deviation(shape: Ray, cloud: Cloud, segment: Segment, members: Array) -> Array:
    """That of the members, less the share that the clutter around them has in it."""
    codimension, squared = shape.codimension, shape.squared_distances(cloud, segment.flat)
    around = beside(cloud, segment) & ~members & (squared <= (SURROUNDINGS * segment.threshold) ** 2)
    count, squares, outside = sum_each(
        [jnp.where(mask, term, 0) for mask, term in ((members, 1.0), (members, squared), (around, 1.0))]
    )
    clutter = jnp.minimum(outside / (SURROUNDINGS**codimension - 1), MOST_CLUTTER * count)
    own = squares - clutter * segment.threshold**2 * codimension / (codimension + 2)
    own = jnp.maximum(own, squares * (1 - MOST_CLUTTER))
    return jnp.sqrt(own / (codimension * jnp.maximum(count - clutter - 2, 1)))


def _threshold(shape: Ray, deviation: Array, count: Array) -> Array:
    """Wider where few points leave the deviation in doubt, and about a line in space."""
    doubt = 1 + 2 / jnp.maximum(count.astype(deviation.dtype) - 2, 2)
    return deviation * (DEVIATIONS * doubt + (shape.codimension - 1) / 2)


def _chain_between(positions: Array, ends: Array, threshold: Array) -> Chain:
    """Of the chains among the positions that are not NaN, the one with the most of them between these ends."""
    ordered = from_keys(lax.sort(to_keys(positions), is_stable=False))
    places = jnp.arange(len(ordered))

    def span(back: int, ahead: int) -> Array:
        """From so many places back to so many ahead; NaN past either end."""
        padded = jnp.pad(ordered, NEIGHBOURS + 1, constant_values=np.nan)
        return padded[NEIGHBOURS + 1 + ahead :][: len(ordered)] - padded[NEIGHBOURS + 1 - back :][: len(ordered)]

    between = (ordered >= ends[0] - threshold) & (ordered <= ends[1] + threshold)
    gaps, sparseness = span(1, 0), jnp.fmin(span(NEIGHBOURS + 1, -1), span(0, NEIGHBOURS))
    spacing = median(span(NEIGHBOURS, 0)) / NEIGHBOURS  # on a grid, most single gaps may be nil
    breaks = gaps > jnp.fmax(jnp.fmax(GAP * spacing, 2 * threshold), 2 * sparseness)
    starts = lax.cummax(jnp.where(breaks, places, 0))
    best = jnp.argmax(jnp.where(between, places - jnp.maximum(starts, jnp.argmax(between)), -1))
    inside = (starts == starts[best]) & (ordered == ordered)
    first, size = starts[best], count_of(inside)
    largest_gap = jnp.where(inside & (places > first), gaps, 0).max()
    last, tail = first + size - 1, size // POINTS_PER_END
    mean_spacing = (ordered[last - tail] - ordered[first + tail]) / (size - 1 - 2 * tail)
    return Chain(ordered[jnp.stack([first, last])], size.astype(gaps.dtype), spacing, mean_spacing, largest_gap)
