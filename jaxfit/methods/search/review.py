"""What a search finds first may be no evidence of a line: tied readings, or a blob. Then it runs again without it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.noise import CORE, Found
from jaxfit.methods.search.normalized import Normalized
from jaxfit.methods.search.spreading import Reviewed, Spread, after_ties, signs_of_ties, spread_ties
from jaxfit.methods.search.threshold import SMALLEST_BAND
from jaxfit.methods.shared.geometry import Cloud, Graph, Plane
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.methods.shared.sampling import positions_by_rank
from jaxfit.numerics.control import choose, only_if, take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import count_of

NEXT_TO_EXACT = 1e-8
"""A deviation this small, in normalized units, may be owed to ties."""
FEWEST_POINTS = 8
"""Fewer make no line beside a blob."""
CENTRES = 5
"""So many members are tried as the centre of a blob."""
COMPACT, LEVEL = 4, 1.2
"""A blob's extent along x goes this many times into the range, and over it the line rises by fewer deviations."""


class _Review(NamedTuple):
    cloud: Cloud
    """What to search next."""
    found: Found
    spread: Array
    """The cloud's ties have been spread."""
    lattice: Array
    """The step that then showed in the residuals, or zero."""
    blob_precision: Array
    """That of `found`, if it is a blob that has been taken out of the cloud; else zero."""
    again: Array


def reviewed(
    shape: Plane, data: Normalized, cloud: Cloud, search: Callable[[Cloud], Found], thorough: bool
) -> Reviewed:
    """The line that `search` finds. Unless `thorough`, one that may be owed to ties is only marked as doubtful."""
    review_ties = spread_ties if thorough else signs_of_ties
    no, no_fill = jnp.asarray(False), jnp.full((), np.nan, cloud.y.dtype)

    def attempt(state: _Review) -> _Review:
        """A loop, so that the search compiles once."""
        found = search(state.cloud)
        exact = found.structure.deviation <= data.rounding(found.structure.flat) + NEXT_TO_EXACT
        untied = Spread(no, state.cloud, state.lattice)
        tied, spread, lattice = only_if(
            exact & ~state.spread, lambda given: review_ties(shape, data, *given), (state.cloud, found), untied
        )
        after = state._replace(found=found, again=no)
        if isinstance(shape, Graph) and shape.features == 1 and shape.intercept:
            suspect = (state.blob_precision > 0) | ~exact & _may_be_blob(shape, state.cloud, found)
            after = only_if(suspect & ~tied, lambda given: _review_blob(shape, data, *given), (state, found), after)
        if thorough:
            return choose(tied, state._replace(cloud=spread, spread=tied, lattice=lattice, again=tied), after)
        return after._replace(found=after.found._replace(doubtful=state.found.doubtful | found.doubtful | tied))

    first = _Review(cloud, Found.blank(cloud), no, jnp.zeros_like(no_fill), jnp.zeros_like(no_fill), ~no)
    last = lax.while_loop(lambda state: state.again, attempt, first)
    plain = Reviewed(last.found, no_fill)
    if not thorough:
        return plain
    return only_if(last.spread, lambda given: after_ties(shape, data, *given), (cloud, last.found, last.lattice), plain)


def _may_be_blob(shape: Plane, cloud: Cloud, found: Found) -> Array:
    """A cheap first test: whether half the members lie where the line rises by less than its threshold."""
    members = found.members(shape, cloud)
    rise = cloud.x[:, 0] * found.structure.flat.vector[0]
    starts = jnp.arange(CENTRES) * cloud.size // CENTRES
    centres = rise[jnp.argmax(members & (jnp.arange(len(rise)) >= starts[:, None]), axis=1)]
    crowd = (members & (jnp.abs(rise - centres[:, None]) <= found.threshold / 2)).sum(axis=1).max()
    return 2 * crowd >= members.sum()


def _review_blob(shape: Plane, data: Normalized, state: _Review, found: Found) -> _Review:
    """A blob is one spot's evidence of direction: a line through the other points wins if its slope is more precise."""
    cloud, (flat, deviation, size, _) = state.cloud, found.structure
    x, members = jnp.where(cloud.y == cloud.y, cloud.x[:, 0], np.nan), found.members(shape, cloud)
    from_centre = jnp.abs(x - median(jnp.where(members, x, np.nan)))
    extent = median(jnp.where(members, from_centre, np.nan)) / NORMAL_MAD
    deviation += data.rounding(flat)
    precision = jnp.sqrt(size) * extent / deviation + jnp.finfo(size.dtype).tiny

    others = (x == x) & ~(members & (from_centre <= CORE * extent))
    fewest = jnp.maximum(SMALLEST_BAND * data.sample.size, FEWEST_POINTS)
    compact = COMPACT * extent < jnp.nanmax(x) - jnp.nanmin(x)
    is_blob = compact & (jnp.abs(flat.vector[0]) * extent < LEVEL * deviation) & (count_of(others) >= fewest)
    order = jnp.minimum(positions_by_rank(others), len(x) - 1)
    rest = take(cloud, order).keeping(jnp.arange(len(x)) < count_of(others))

    first = state.blob_precision == 0
    better = first | (size >= fewest) & (precision > state.blob_precision)
    return _Review(rest, choose(better, found, state.found), state.spread, state.lattice, precision, first & is_blob)
