"""Tied readings are no evidence of a line.

Readings tie because they were rounded, counted, clipped or filled in, and a fit that runs through them has residuals
of zero whatever the noise. So each tied reading stands for an interval, which reaches to the nearest value that is
about as common. A value with no such rival is a heap, and stands for anything.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.shared.leverage import hat_root, leverages
from jaxfit.methods.shared.sampling import probes
from jaxfit.numerics.control import only_if
from jaxfit.numerics.floats import Array, pin
from jaxfit.numerics.linalg import general_position
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import count_of, product, reduce_each, sum_each, total

SAME = 1e-10
"""Readings this close, relative to their size and to the range, are tied: arithmetic left them a rounding apart."""
RIVAL = 1 / 5
"""A value rivals a tie if it is at least this common, relative to the tie or to all the rest, whichever is fewer."""
TREND = 3.0
"""Deviations from chance at which points are taken to follow a trend."""
PILE = 8
"""Fewer readings cannot show that they pile up against a heap."""
ANYTHING = 64
"""Readings spread over this many times their range are scattered outliers."""
NEXT_VALUE = 1.5
"""Within this many steps lies the next value, and not the one after."""
MISSES_PER_NEAR_MISS, HITS_PER_NEAR_MISS = 2, 4
"""Noise sends a rounded reading to the next value, and outliers go anywhere. So an exact fit has few near misses."""
WIDEST_LATTICE = 2.5
"""Residuals that tie at more than this many least gaps between readings are repeated outliers, not a grid."""
GRID_HINT = 0.25
"""A grid is sought only if this share of a few readings is tied."""


class Readings(NamedTuple):
    """One coordinate of a sample, with NaN at absent points."""

    values: Array
    zero: Array
    """Where the user's zero lies among them."""
    tolerance: Array

    @staticmethod
    def of(values: Array, zero: Array) -> "Readings":
        extent = jnp.nanmax(values) - jnp.nanmin(values)
        return Readings(values, zero, SAME * jnp.minimum(jnp.abs(values - zero), extent))

    @property
    def present(self) -> Array:
        return self.values == self.values

    @property
    def anything(self) -> Array:
        """The width of the interval that a heap stands for."""
        return ANYTHING * (jnp.nanmax(self.values) - jnp.nanmin(self.values))

    def distances(self, points: Array | slice = np.s_[:]) -> Array:
        """From each of these points to every reading."""
        return jnp.abs(self.values[points, None] - self.values)

    def copies(self, among: Array, points: Array | slice = np.s_[:]) -> Array:
        """For each of these points, how many of those in the mask `among` have its value."""
        counted = jnp.where(among, self.values, np.nan)
        same = jnp.abs(self.values[points, None] - counted) <= self.tolerance[points, None]
        return total(same.astype(self.values.dtype))


class Ties(NamedTuple):
    readings: Readings
    copies: Array
    steps: Array
    """From each tied reading to its nearest rival; zero for the others."""
    widths: Array
    """Of the interval that each reading stands for: its step, and more if it is commoner than its rival."""
    heap: Array

    def step(self, among: Array, factors: Array | int = 1) -> Array:
        """The step to which these readings were rounded, each times its factor; zero unless most of them are tied."""
        counted = among & self.readings.present & ~self.heap
        return jnp.where(counted.any(), median(jnp.where(counted, self.steps * factors, np.nan)), 0)


def find_ties(readings: Readings) -> Ties:
    """Compares all pairs, which for a sample is quicker than sorting it."""
    copies, n = readings.copies(readings.present), count_of(readings.present)
    tied, size = copies > 1, jnp.minimum(copies, n - copies)
    # A single reading cannot rival a majority, or one spike would make a flat line look rounded.
    fewest = jnp.maximum(RIVAL * size, jnp.where(2 * copies > n, 2, 1))
    distances = readings.distances()
    to_rivals = jnp.where((distances > readings.tolerance[:, None]) & (copies >= fewest[:, None]), distances, np.inf)
    reaches = to_rivals * jnp.maximum(size[:, None] / copies, 1)
    steps, widths = reduce_each([to_rivals, jnp.where(readings.present, reaches, np.inf)], [np.inf] * 2, [lax.min] * 2)
    heap = tied & (steps == np.inf)
    return Ties(
        readings,
        copies,
        jnp.where(tied, steps, 0),
        jnp.where(heap, readings.anything, jnp.where(tied, widths, 0)),
        heap,
    )


def grid_step(coordinates: Readings) -> Array:
    """The finest step to which all the rows of coordinates were rounded; zero unless most readings of each are tied."""

    def steps(readings: Readings) -> Array:
        return find_ties(readings).step(readings.present)

    def tied_share(readings: Readings) -> Array:
        return (readings.copies(readings.present, probes(count_of(readings.present))) > 1).mean()

    likely = (jax.vmap(tied_share)(coordinates) > GRID_HINT).all()
    return only_if(likely, lambda rows: jax.vmap(steps)(rows).min(), coordinates, jnp.zeros_like(coordinates.zero[0]))


def lattice_step(readings: Readings, residuals: Array, rounding: Array) -> Array:
    """The step of a grid that shows in the residuals from an exact fit, or zero.

    On a steep line, rounded readings need not tie. Their residuals do, at about the least gap between two readings.
    """
    sizes = jnp.where(jnp.abs(residuals) > rounding, jnp.abs(residuals), np.nan)
    shared = Readings(sizes, readings.zero, rounding + readings.tolerance).copies(sizes == sizes) > 1
    step, distances = jnp.where(shared, sizes, np.inf).min(), readings.distances()
    (gaps,) = reduce_each([jnp.where(distances > readings.tolerance[:, None], distances, np.inf)], [np.inf], [lax.min])
    return jnp.where((step <= WIDEST_LATTICE * gaps.min()) & shared.any(), step, 0)


def is_repeat(ties: Ties, x: Array) -> Array:
    """Which readings are tied only with copies of the same point, at an x where nothing else was read."""
    places = _places(x)
    same_place = (places[:, None] == places) & ties.readings.present
    alike = ties.readings.distances() <= ties.readings.tolerance[:, None]
    return (ties.copies > 1) & (count_of(same_place != alike) == 0)


def distinct_share(x: Array, y: Array) -> Array:
    """About how many of the points are left when repeats are dropped, as a share. Those present come first."""
    some, places = probes(count_of(y == y)), _places(x)
    copies = total(((y[some, None] == y) & (places[some, None] == places)).astype(y.dtype))
    return (1 / jnp.maximum(copies, 1)).mean()


def _places(x: Array) -> Array:
    """A number for each row, which other rows share only if they are equal."""
    return pin(product(x, np.append(1, general_position(x.shape[1] - 1)).astype(x.dtype)))


def is_exact(ties: Ties, features: Array, residuals: Array, rounding: Array, unknowns: int) -> Array:
    """Whether the readings that a fit runs through are exact, rather than merely tied."""
    present = ties.readings.present
    hit = jnp.abs(residuals) <= rounding + 2 * ties.readings.tolerance
    missed = present & ~hit
    values_hit = jnp.round(total(jnp.where(hit, 1 / ties.readings.copies(hit), 0)))
    near_misses = count_of(missed & ~ties.heap & (jnp.abs(residuals) <= NEXT_VALUE * ties.steps))
    free_hits = jnp.maximum(count_of(hit & ~ties.heap) - unknowns, 0)
    noiseless = MISSES_PER_NEAR_MISS * near_misses <= count_of(missed)
    noiseless &= HITS_PER_NEAR_MISS * near_misses <= free_hits
    # Any fit passes through as many values as it has unknowns, so it needs more, unless x has no other values.
    places = _places(features)
    hit_at_same_x = total((places[:, None] == jnp.where(hit, places, np.nan)).astype(places.dtype))
    sloped = noiseless & ((values_hit > unknowns) | (~missed | (hit_at_same_x > 0)).all())
    return ~missed.any() | jnp.where(values_hit == 1, _is_flat_line(ties, features, hit), sloped)


def stands_alone(ties: Ties, features: Array, hit: Array) -> Array:
    """Whether the points hit are a heap that is more than one point repeated, while the rest show no trend."""
    spans = leverages(features, hit, True).sum() > 1.5  # their rank is two or more
    return (ties.heap | ~hit).all() & spans & ~_has_trend(features, jnp.where(hit, np.nan, ties.readings.values))


def _is_flat_line(ties: Ties, features: Array, hit: Array) -> Array:
    """One value of y is a flat line only if the other readings are mere outliers from it."""
    value = ties.readings.values[jnp.argmax(hit)]
    offsets = jnp.where(hit, np.nan, ties.readings.values - value)
    above, below = count_of(offsets > 0), count_of(offsets < 0)
    outnumbers = count_of(hit) > jnp.maximum(above, below)
    # The heap may be a bound: all other readings lie on one side, and it is zero or they come right up to it.
    one_sided = (jnp.minimum(above, below) == 0) & (above + below >= PILE)
    touch = 2 * count_of(jnp.abs(offsets) > PILE * jnp.nanmin(jnp.abs(offsets))) > above + below
    is_bound = one_sided & (touch | (value == ties.readings.zero))
    return outnumbers & ~is_bound & stands_alone(ties, features, hit)


def _has_trend(features: Array, values: Array) -> Array:
    """Spearman's test for any number of features: n R² of the ranks is χ², and the cube root of χ² is normal."""
    present, terms = values == values, features.shape[1]
    lower, higher = sum_each(
        [(values < values[:, None]).astype(values.dtype), (values > values[:, None]).astype(values.dtype)]
    )
    ranks = lower - higher
    explained = (product(ranks, hat_root(features, present, True)) ** 2).sum() / total(ranks**2)
    spread = (2 / (9 * terms)) ** 0.5
    return count_of(present) * explained > terms * (1 - spread**2 + TREND * spread) ** 3
