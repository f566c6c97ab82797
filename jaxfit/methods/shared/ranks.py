"""Ranks, medians and means within seasons, and the serial correlation that a test on ranks must allow for."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.methods.shared.serial import Serial, serial_noise
from jaxfit.methods.shared.timeline import Timeline
from jaxfit.numerics.columns import Columns
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import from_keys, to_keys
from jaxfit.numerics.sums import total


def noise_of_ranks(timeline: Timeline, x: Array, residuals: Array, seasons: Array | None) -> Serial:
    """Kendall's score is close to Σ rank(x) rank(noise), so its variance grows as that of a slope on ranks does.

    Absent points are NaN. The design is a constant and then the ranks of x.
    """
    present, whole = x == x, jnp.zeros(len(x), int)
    if seasons is None:
        trend, noise = _Sorted(x, whole).ranks(), _Sorted(residuals, whole).ranks()
    else:
        # Ranks within a season are too coarse to show a strong correlation, so all are ranked about their seasons.
        by_season = _Sorted(residuals, seasons)
        noise = _Sorted(residuals - by_season.medians(), whole).ranks()
        trend, noise = _Sorted(x, seasons).ranks(), noise - by_season.means(noise)
    design = Columns([present.astype(x.dtype), trend]).map(lambda column: column / jnp.sqrt(total(column**2)))
    return serial_noise(timeline, design, noise, present, _from_spearman)


def _from_spearman(correlation: Array) -> Array:
    """That of normal values whose ranks have this one."""
    return 2 * jnp.sin(np.pi / 6 * correlation)


class _Sorted:
    """Values in order within their seasons. Results are in the first order, and zero where the value is NaN."""

    def __init__(self, values: Array, seasons: Array) -> None:
        self.present = values == values
        keys = jnp.where(self.present, seasons, -1), to_keys(values), jnp.arange(len(values))
        seasons, ordered, self.order = lax.sort(keys, num_keys=2, is_stable=False)
        self.values = from_keys(ordered)
        self.first, self.last = _runs(seasons)
        self.first_tie, self.last_tie = _runs(seasons, ordered)

    def ranks(self) -> Array:
        """How many in the season are lower, less how many are higher."""
        return self._unsorted(((self.first_tie - self.first) - (self.last - self.last_tie)).astype(self.values.dtype))

    def medians(self) -> Array:
        ends = self.first + self.last
        return self._unsorted(self.values[ends // 2] / 2 + self.values[(ends + 1) // 2] / 2)

    def means(self, others: Array) -> Array:
        sums = jax.ops.segment_sum(others[self.order], self.first, len(others))
        return self._unsorted(sums[self.first] / (self.last - self.first + 1))

    def _unsorted(self, values: Array) -> Array:
        return jnp.where(self.present, jnp.zeros_like(values).at[self.order].set(values), 0)


def _runs(*keys: Array) -> tuple[Array, Array]:
    """For each sorted item, the first and the last place of those that equal it in every key."""
    places = jnp.arange(len(keys[0]))
    starts = jnp.stack([key != jnp.roll(key, 1) for key in keys]).any(axis=0)
    ends = jnp.where(jnp.roll(starts, -1), places, len(places) - 1)
    return lax.cummax(jnp.where(starts, places, 0)), lax.cummin(ends, reverse=True)
