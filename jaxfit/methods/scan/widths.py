"""How wide a segment may be. Scatter about a line is noise only as far as neighbouring points show it too."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.search.noise import CORE
from jaxfit.methods.search.normalized import Normalized
from jaxfit.methods.shared.geometry import Cloud, Flat, Ray
from jaxfit.methods.shared.sampling import positions_by_rank, probes
from jaxfit.methods.shared.ties import Readings, grid_step
from jaxfit.numerics.floats import Array, epsilon, same_width_int
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import count_of, reduce_each

USUAL = 9.0
"""The usual limit of the threshold, over the roughness of the scan: twice what normal noise would need."""
SPARSE, DENSE = {1: 1.25, 2: 0.7}, {1: 4.5, 2: 1.2}
"""From simulated lines of codimension c: the deviation is SPARSE h, or if more, DENSE h (h / spacing)^(1 / c)."""
DOUBT = 1.5
"""A power of h is less certain than h, and too low a limit loses the line."""
OF_OFFSET, OF_ARITHMETIC = 4, 128
"""The roundings in a distance: so many of the size of the origin, and so many of one."""
OVER_FOUND, LOWEST = 2, 0.6
"""The limit falls to this multiple of the thresholds found, but not under this share of itself."""


class Widths(NamedTuple):
    given: Array | None
    step: Array
    """Of the grid that the points lie on, or zero."""
    floor: Array
    """In a thinner band, points line up by their rounding alone."""
    usual: Array

    @staticmethod
    def of(shape: Ray, data: Normalized, cloud: Cloud, threshold: float | None) -> "Widths":
        basis, sample = data.basis, data.sample
        origin = jnp.append(basis.origin, basis.level) / basis.y_unit
        step = grid_step(jax.vmap(Readings.of)(sample.coordinates, -origin))
        floor = jnp.maximum(step / 2, epsilon(step) * (OF_OFFSET * jnp.abs(origin).sum() + OF_ARITHMETIC))
        if threshold is not None:
            given = threshold / basis.y_unit
            return Widths(given, step, jnp.minimum(floor, given), given)
        usual = USUAL * roughness(shape, cloud, cloud.y == cloud.y, step)
        return Widths(None, step, floor, jnp.fmax(usual, CORE * floor))

    def after(self, thresholds: Array) -> "Widths":
        """Clutter roughens a scan, so the walls found so far, whose thresholds these are, may lower the limit."""
        if self.given is not None:
            return self
        usual = jnp.fmin(jnp.maximum(OVER_FOUND * median(thresholds), LOWEST * self.usual), self.usual)
        return self._replace(usual=jnp.maximum(usual, CORE * self.floor))


def roughness(shape: Ray, cloud: Cloud, members: Array, step: Array) -> Array:
    """The typical height h of the triangle that a member makes with its two nearest neighbours.

    Noise raises it, but a bend or a step in a wall does not. Nor should the staircase of a grid of this step.
    """

    def height(point: Array) -> Array:
        first = cloud.rows(nearest(cloud, point, True))
        second = cloud.rows(nearest(cloud, point, _squared_distances(cloud, first) > 0))
        sides = jnp.stack([first - point, second - point, second - first])
        squared_area = shape.squared_distances(Cloud(sides[:1, :-1], sides[:1, -1]), Flat(0 * point, sides[1]))[0]
        return jnp.sqrt(squared_area / (sides**2).sum(axis=1).max())

    some = positions_by_rank(members)[probes(count_of(members))]
    typical = median(jax.vmap(height)(cloud.rows(some)))
    return jnp.where(typical < step, step / 4, typical)


def deviation_of(shape: Ray, roughness: Array, spacing: Array) -> Array:
    """The noise of a line whose points are this rough, and this far apart along it."""
    dense = DOUBT * DENSE[shape.codimension] * (roughness / spacing) ** (1 / shape.codimension)
    return roughness * jnp.fmax(SPARSE[shape.codimension], dense)


def nearest(cloud: Cloud, point: Array, among: Array | bool) -> Array:
    """The number of the nearest point elsewhere. With that in the low bits of its distance, one minimum finds it."""
    squared = _squared_distances(cloud, point)
    integer, low_bits = same_width_int(squared), 2 ** (len(squared) - 1).bit_length() - 1
    none = np.iinfo(integer).max - low_bits
    keys = squared.view(integer) & ~low_bits | jnp.arange(len(squared), dtype=integer)
    (least,) = reduce_each([jnp.where(among & (squared > 0), keys, none)], [none], [lax.min])
    return least & low_bits


def _squared_distances(cloud: Cloud, point: Array) -> Array:
    squares = [(column - coordinate) ** 2 for column, coordinate in zip((*cloud.x.T, cloud.y), point, strict=True)]
    return sum(squares[1:], squares[0])
