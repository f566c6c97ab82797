"""Noise in proportion to the signal. Taken for even noise, its quiet end passes for the line, the rest for outliers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.methods.search.normalized import Normalized
from jaxfit.methods.shared.geometry import Cloud, Flat, Plane, along
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import moments, sum_each

REACH = 3.5
"""Points beyond this many of their own deviations are outliers."""
LOUD_END = 3.0
"""The threshold, in deviations at the loud end."""
HINT_R2, HINT_CHI2, FEWEST_POINTS = 0.09, 24.0, 12
"""A rise of the residuals with the signal is worth a closer look if it is this large, or this significant."""
CONVINCING = 4.0
"""By how much the log likelihood must beat that of even noise."""
SMALL, SMALL_SHARE = 0.1, 0.08
"""This share of normal noise lies within this many deviations of zero."""
EXCESS, CHANCE = 1.25, 3
"""More than this multiple of that share, and this many standard errors, is a thin line that the fan hides."""
FEWEST_MEMBERS = 2 / 3
"""With more outliers, the medians below measure them and not the noise."""
QUIETEST = 0.02
"""The noise where there is no signal, as a share of its median."""


class _Model(NamedTuple):
    log_likelihood: Array
    loudest: Array
    plausible: Array


def _signals(shape: Plane, data: Normalized, cloud: Cloud, flat: Flat) -> tuple[Array, Array]:
    """The size of the fitted y, and that of x if there is one x, both from the user's zero."""
    basis = data.basis
    fitted = jnp.abs(cloud.y - along(cloud, flat) * flat.vector[-1] + basis.level / basis.y_unit)
    return fitted, jnp.abs(cloud.x[:, 0] + basis.origin[0] / basis.x_unit[0]) if shape.features == 1 else fitted


def may_be_fan(shape: Plane, data: Normalized, cloud: Cloud, flat: Flat, reach: Array) -> Array:
    """A cheap first test: whether the residuals, cut off at this reach, rise with the signal."""
    present = cloud.y == cloud.y
    sizes = jnp.where(present, jnp.minimum(jnp.abs(along(cloud, flat)), reach), 0)

    def rises_with(signal: Array) -> Array:
        m = moments(jnp.where(present, signal - signal[0], 0)[:, None], sizes, None, present).centred()
        r2 = m.xy[0] * jnp.abs(m.xy[0]) / (m.xx[0, 0] * m.yy)
        return (m.weight >= FEWEST_POINTS) & ((r2 > HINT_R2) | (m.weight * r2 > HINT_CHI2))

    return jnp.any(jax.vmap(rises_with)(jnp.stack(_signals(shape, data, cloud, flat))))


def fan_threshold(shape: Plane, data: Normalized, cloud: Cloud, flat: Flat, threshold: Array) -> Array:
    """`threshold`, or if the noise is in proportion to y, to its square or to x, one that holds its loud end."""
    fitted, distance = _signals(shape, data, cloud, flat)
    profiles = jnp.stack([jnp.ones_like(fitted), fitted, fitted**2, distance])
    models = jax.vmap(lambda profile: _model(shape, cloud, flat, profile))(profiles)
    best = take(models, jnp.argmax(jnp.where(models.plausible, models.log_likelihood, -np.inf)))
    convinces = best.plausible & (best.log_likelihood > models.log_likelihood[0] + CONVINCING)
    return jnp.fmax(jnp.where(convinces, LOUD_END * best.loudest, 0), threshold)


def _model(shape: Plane, cloud: Cloud, flat: Flat, profile: Array) -> _Model:
    """Normal noise whose deviation is a multiple of the profile, among outliers."""
    profile = jnp.where(cloud.y == cloud.y, profile, np.nan)
    profile = profile / median(profile) + QUIETEST
    # The line may rest on the quiet end alone, and so be askew.
    sizes = jnp.abs(along(cloud, flat))
    near = sizes < REACH * _deviations(sizes, profile)
    refitted = shape.refit(cloud._replace(weights=None), flat, jnp.where(near, profile**-2, 0))
    new_sizes = jnp.abs(along(cloud, refitted))
    deviations = _deviations(new_sizes, profile)
    losses, standard = _losses(new_sizes, deviations), new_sizes / deviations

    # Outliers at the loud end also make a fan, but leave the noise of the quiet half even.
    quiet = profile < 1
    even_losses = _losses(sizes, _deviations(sizes, jnp.where(quiet, 1, np.nan)))
    members = standard < REACH
    terms = losses, jnp.where(quiet, even_losses - losses, 0), members, members * standard**2, standard < SMALL
    loss, quiet_gain, count, squares, small = sum_each([jnp.nan_to_num(term.astype(sizes.dtype)) for term in terms])
    expected = SMALL_SHARE * count
    hides_line = small > EXCESS * expected + CHANCE * jnp.sqrt(expected) + shape.sample_size
    loudest = jnp.where(members, deviations, 0).max() * jnp.sqrt(squares / count)
    plausible = jnp.isfinite(loudest) & (quiet_gain > 0) & ~hides_line & (count > FEWEST_MEMBERS * cloud.size)
    return _Model(-loss, loudest, plausible)


def _deviations(sizes: Array, profile: Array) -> Array:
    return profile * median(sizes / profile) / NORMAL_MAD


def _losses(sizes: Array, deviations: Array) -> Array:
    """Minus each point's log likelihood, where an outlier costs no more than a point at the limit."""
    return jnp.log(deviations) + jnp.minimum(sizes / deviations, REACH) ** 2 / 2
