"""What a search finds first may be no evidence of a line: tied readings, or a blob. Then it runs again without it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.geometry import Cloud, Graph, Plane, along
from jaxfit.methods.search.noise import Found
from jaxfit.methods.search.scene import Scene
from jaxfit.methods.search.threshold import SMALLEST_BAND
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.methods.shared.sampling import positions_by_rank, uniform
from jaxfit.methods.shared.ties import Readings, Ties, find_ties, is_exact, is_repeat, stands_alone
from jaxfit.numerics.control import choose, only_if, take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import count_of

NEXT_TO_EXACT = 1e-8
"""A deviation this small, in a scene's units, may be owed to ties."""
FEWEST_BESIDE_BLOB = 8


class _State(NamedTuple):
    cloud: Cloud
    """What to search next."""
    found: Found
    spread: Array
    """The cloud's ties have been spread."""
    blob_precision: Array
    """That of `found`, if it is a blob that has been taken out of the cloud; else zero."""
    again: Array


def reviewed(
    shape: Plane, scene: Scene, cloud: Cloud, search: Callable[[Cloud], Found], thorough: bool
) -> tuple[Found, Array]:
    """The line that `search` finds, and a y that stands for a missing reading, or NaN.

    Unless `thorough`, a line that may be owed to ties is only marked as doubtful.
    """
    no, no_fill = jnp.asarray(False), jnp.full((), np.nan, cloud.y.dtype)

    def attempt(state: _State) -> _State:
        """A loop, so that the search compiles once."""
        found = search(state.cloud)
        exact = found.structure.deviation <= scene.rounding(found.structure.flat, 8.0) + NEXT_TO_EXACT
        searched = state.cloud, found
        tied, spread = only_if(exact & ~state.spread, lambda two: review_ties(*two), searched, (no, state.cloud))
        after = state._replace(found=found, again=no)
        if isinstance(shape, Graph) and shape.features == 1 and shape.intercept:
            suspect = (state.blob_precision > 0) | ~exact & _may_be_blob(shape, state.cloud, found)
            after = only_if(suspect & ~tied, lambda two: _review_blob(shape, scene, *two), (state, found), after)
        if thorough:
            return choose(tied, state._replace(cloud=spread, spread=tied, again=tied), after)
        return after._replace(found=after.found._replace(doubtful=state.found.doubtful | found.doubtful | tied))

    def review_ties(points: Cloud, found: Found) -> tuple[Array, Cloud]:
        return (
            _review_ties(shape, scene, points, found) if thorough else (_has_ties(shape, scene, points, found), points)
        )

    first = _State(cloud, Found.blank(cloud), no, jnp.zeros_like(no_fill), ~no)
    last = lax.while_loop(lambda state: state.again, attempt, first)
    if not thorough:
        return last.found, no_fill
    return only_if(last.spread, lambda two: _after_ties(shape, scene, *two), (cloud, last.found), (last.found, no_fill))


def _members(shape: Plane, cloud: Cloud, found: Found) -> Array:
    return shape.squared_distances(cloud, found.structure.flat) <= found.threshold**2


def _readings(shape: Plane, scene: Scene, cloud: Cloud) -> Readings:
    """A row for each coordinate that can be wrong: y alone, or all if distance is at right angles."""
    basis = scene.basis
    if isinstance(shape, Graph):
        return jax.vmap(Readings.of)(cloud.y[None], -basis.level[None] / basis.y_unit)
    return jax.vmap(Readings.of)(cloud.coordinates, -jnp.append(basis.origin, basis.level) / basis.y_unit)


def _across(found: Found, coordinates: int) -> Array:
    """Which of the last coordinates runs most nearly across the line."""
    return jnp.argmax(jnp.abs(found.structure.flat.vector[-coordinates:]))


def _has_ties(shape: Plane, scene: Scene, cloud: Cloud, found: Found) -> Array:
    """Whether most members have their value, across the line, in common with another point."""
    every, members = _readings(shape, scene, cloud), _members(shape, cloud, found)
    readings = take(every, _across(found, len(every.values)))
    return 2 * count_of(members & (readings.copies(readings.present) > 1)) >= count_of(members)


def _review_ties(shape: Plane, scene: Scene, cloud: Cloud, found: Found) -> tuple[Array, Cloud]:
    """Whether an exact fit is owed to ties, and the cloud with each tie spread over the interval that it stands for."""
    every, members = jax.vmap(find_ties)(_readings(shape, scene, cloud)), _members(shape, cloud, found)
    coordinates, n = every.widths.shape
    across = _across(found, coordinates)
    ties = take(every, across)
    ties = ties._replace(steps=ties.steps * (every.copies > 1).all(axis=0))  # a point off the grid was not rounded
    exact = is_exact(ties, cloud.x, along(cloud, found.structure.flat), found.threshold, shape.sample_size)
    exact |= ~_has_ties(shape, scene, cloud, found)
    if not isinstance(shape, Graph):
        exact |= _is_wall(every, across, members)

    counters = jnp.arange(n) * coordinates + jnp.arange(coordinates)[:, None]
    widths = jnp.where(is_repeat(ties, cloud.x), ties.readings.anything, every.widths)
    shifts = widths * (uniform(~scene.problem.key, counters) - 0.5)
    x = cloud.x if isinstance(shape, Graph) else cloud.x + shifts[:-1].T
    return ~exact, cloud._replace(x=x, y=cloud.y + shifts[-1])


def _is_wall(every: Ties, across: Array, members: Array) -> Array:
    """At right angles, one value of a coordinate is a wall if it stands alone, or if other walls meet it."""
    ties, lengthwise = take(every, across), jnp.roll(every.readings.values, -across, axis=0)[1:]
    others, size = ties.readings.present & ~members, count_of(members)
    common = every.copies > SMALLEST_BAND * count_of(ties.readings.present)
    meets_walls = 4 * count_of(others & common.any(axis=0) & ~common[across]) > count_of(others)
    is_line = jnp.where(members, every.readings.values - every.readings.values[:, jnp.argmax(members), None], 0).any()
    one_value = (ties.readings.copies(members) == size).any()
    return one_value & (meets_walls & is_line | stands_alone(ties, jnp.nan_to_num(lengthwise.T), members))


def _after_ties(shape: Plane, scene: Scene, cloud: Cloud, found: Found) -> tuple[Found, Array]:
    """Widen the band to hold the next rounded value. A common y that lies mostly outside it is a fill value."""
    readings = _readings(shape, scene, cloud)
    ties = find_ties(take(readings, _across(found, len(readings.values))))
    found = found._replace(threshold=jnp.maximum(found.threshold, 1.5 * ties.step(_members(shape, cloud, found))))
    inside = ties.readings.copies(_members(shape, cloud, found))
    fills = (2 * inside < ties.copies) & (ties.copies > SMALLEST_BAND * cloud.size) & isinstance(shape, Graph)
    return found, jnp.where(fills.any(), cloud.y[jnp.argmax(jnp.where(fills, inside, -1))], np.nan)


def _may_be_blob(shape: Plane, cloud: Cloud, found: Found) -> Array:
    """A cheap first test: whether half the members lie where the line rises by less than its threshold."""
    members = _members(shape, cloud, found)
    rise = cloud.x[:, 0] * found.structure.flat.vector[0]
    starts = jnp.arange(5) * cloud.size // 5
    centres = rise[jnp.argmax(members & (jnp.arange(len(rise)) >= starts[:, None]), axis=1)]
    crowd = (members & (jnp.abs(rise - centres[:, None]) <= found.threshold / 2)).sum(axis=1).max()
    return 2 * crowd >= members.sum()


def _review_blob(shape: Plane, scene: Scene, state: _State, found: Found) -> _State:
    """A blob is one spot's evidence of direction: a line through the other points wins if its slope is more precise."""
    cloud, (flat, deviation, size, _) = state.cloud, found.structure
    x, members = jnp.where(cloud.y == cloud.y, cloud.x[:, 0], np.nan), _members(shape, cloud, found)
    from_centre = jnp.abs(x - median(jnp.where(members, x, np.nan)))
    extent = median(jnp.where(members, from_centre, np.nan)) / NORMAL_MAD
    deviation += scene.rounding(flat, 8.0)
    precision = jnp.sqrt(size) * extent / deviation + jnp.finfo(size.dtype).tiny

    others = (x == x) & ~(members & (from_centre <= 2.5 * extent))
    fewest = jnp.maximum(SMALLEST_BAND * scene.sample.size, FEWEST_BESIDE_BLOB)
    compact = 4 * extent < jnp.nanmax(x) - jnp.nanmin(x)
    is_blob = compact & (jnp.abs(flat.vector[0]) * extent < 1.2 * deviation) & (count_of(others) >= fewest)
    order = jnp.minimum(positions_by_rank(others), len(x) - 1)
    rest = take(cloud, order).keeping(jnp.arange(len(x)) < count_of(others))

    first = state.blob_precision == 0
    better = first | (size >= fewest) & (precision > state.blob_precision)
    return _State(rest, choose(better, found, state.found), state.spread, precision, first & is_blob)
