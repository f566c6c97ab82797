"""An exact fit that may be owed to ties: judging it, and spreading the ties for another search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.consensus import count_within
from jaxfit.methods.search.noise import Found
from jaxfit.methods.search.normalized import Normalized
from jaxfit.methods.search.threshold import SMALLEST_BAND
from jaxfit.methods.shared.geometry import Cloud, Graph, Plane, along
from jaxfit.methods.shared.sampling import uniform
from jaxfit.methods.shared.ties import (
    NEXT_VALUE,
    Readings,
    Ties,
    find_ties,
    is_exact,
    is_repeat,
    lattice_step,
    stands_alone,
)
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import count_of

FEW_STEPS = 2.5
"""A threshold under this many steps of the readings holds only a few values."""
FEWEST_IN_TAIL, RARER = 8, 3
"""A tail is at least so many readings beside the band, of values this many times rarer than the points inside."""
WIDENING, MOST_WIDENINGS = 1.5, 6
"""The band grows by this factor while it has a tail."""
POINTS_PER_WALL_POINT = 4
"""Other walls meet this one if they hold more than one in so many of the other points."""


class Spread(NamedTuple):
    tied: Array
    """The exact fit is owed to ties."""
    cloud: Cloud
    """With each tie spread over its interval."""
    lattice: Array
    """The step that shows in the residuals, or zero."""


class Reviewed(NamedTuple):
    found: Found
    fill: Array
    """A y that stands for a missing reading, or NaN."""


def _readings(shape: Plane, data: Normalized, cloud: Cloud) -> Readings:
    """A row for each coordinate that can be wrong: y alone, or all if distance is at right angles."""
    basis = data.basis
    if isinstance(shape, Graph):
        return jax.vmap(Readings.of)(cloud.y[None], -basis.level[None] / basis.y_unit)
    return jax.vmap(Readings.of)(cloud.coordinates, -jnp.append(basis.origin, basis.level) / basis.y_unit)


def _across(found: Found, coordinates: int) -> Array:
    """Which of the last coordinates runs most nearly across the line."""
    return jnp.argmax(jnp.abs(found.structure.flat.vector[-coordinates:]))


def signs_of_ties(shape: Plane, data: Normalized, cloud: Cloud, found: Found) -> Spread:
    """Whether an exact fit may be owed to ties, among its members or its residuals. The cloud stays as it is."""
    every, members = _readings(shape, data, cloud), found.members(shape, cloud)
    readings = take(every, _across(found, len(every.values)))
    step = lattice_step(readings, along(cloud, found.structure.flat), found.threshold)
    mostly_tied = 2 * count_of(members & (readings.copies(readings.present) > 1)) >= count_of(members)
    return Spread(mostly_tied | (step > 0), cloud, step)


def spread_ties(shape: Plane, data: Normalized, cloud: Cloud, found: Found) -> Spread:
    every, members = jax.vmap(find_ties)(_readings(shape, data, cloud)), found.members(shape, cloud)
    (coordinates, n), (suspect, _, lattice) = every.widths.shape, signs_of_ties(shape, data, cloud, found)
    across = _across(found, coordinates)
    ties, on_grid = take(every, across), (every.copies > 1).all(axis=0)
    ties = ties._replace(steps=jnp.maximum(ties.steps * on_grid, lattice))
    exact = is_exact(ties, cloud.x, along(cloud, found.structure.flat), found.threshold, shape.sample_size)
    if not isinstance(shape, Graph):
        exact |= _is_wall(every, across, members)

    widths = jnp.where(is_repeat(ties, cloud.x), ties.readings.anything, jnp.maximum(every.widths, lattice))
    counters = jnp.arange(n) * coordinates + jnp.arange(coordinates)[:, None]
    shifts = widths * (uniform(~data.problem.key, counters) - 0.5)
    x = cloud.x if isinstance(shape, Graph) else cloud.x + shifts[:-1].T
    return Spread(suspect & ~exact, cloud._replace(x=x, y=cloud.y + shifts[-1]), lattice)


def _is_wall(every: Ties, across: Array, members: Array) -> Array:
    """At right angles, one value of a coordinate is a wall if it stands alone, or if other walls meet it."""
    ties, lengthwise = take(every, across), jnp.roll(every.readings.values, -across, axis=0)[1:]
    others, size = ties.readings.present & ~members, count_of(members)
    common = every.copies > SMALLEST_BAND * count_of(ties.readings.present)
    meets_walls = POINTS_PER_WALL_POINT * count_of(others & common.any(axis=0) & ~common[across]) > count_of(others)
    is_line = jnp.where(members, every.readings.values - every.readings.values[:, jnp.argmax(members), None], 0).any()
    one_value = (ties.readings.copies(members) == size).any()
    return one_value & (meets_walls & is_line | stands_alone(ties, jnp.nan_to_num(lengthwise.T), members))


def after_ties(shape: Plane, data: Normalized, cloud: Cloud, found: Found, lattice: Array) -> Reviewed:
    """Widen the band to hold the next values. A common y that lies mostly outside it is a fill value."""
    readings = _readings(shape, data, cloud)
    ties = find_ties(take(readings, _across(found, len(readings.values))))
    squared = shape.squared_distances(cloud, found.structure.flat)
    members = found.members(shape, cloud)
    reaching = squared <= (found.threshold + ties.steps / 2) ** 2  # a thin band may lie between two values
    step = jnp.maximum(ties.step(jnp.where(members.any(), members, reaching)), lattice)
    rests_on_ties = found.threshold < FEW_STEPS * step

    def past_tail(_: Array, threshold: Array) -> Array:
        """The commonest counts can pass for a thin line. The rarer ones then crowd its flanks."""
        inside = count_within(squared, threshold)
        rarer = ties.copies < inside / RARER  # which a fill value is not
        beside = count_of(rarer & (squared > threshold**2) & (squared <= 4 * threshold**2))
        crowded = beside > jnp.maximum(SMALLEST_BAND * inside, FEWEST_IN_TAIL)
        return jnp.where(rests_on_ties & crowded, WIDENING * threshold, threshold)

    start = jnp.maximum(found.threshold, NEXT_VALUE * step)
    found = found._replace(threshold=lax.fori_loop(0, MOST_WIDENINGS, past_tail, start))
    inside = ties.readings.copies(found.members(shape, cloud))
    fills = (2 * inside < ties.copies) & (ties.copies > SMALLEST_BAND * cloud.size) & isinstance(shape, Graph)
    return Reviewed(found, jnp.where(fills.any(), cloud.y[jnp.argmax(jnp.where(fills, inside, -1))], np.nan))
