"""An M-estimate whose scale is not shrunk by ties, which leave residuals of zero whatever the noise."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Problem
from jaxfit.methods.shared.geometry import SETTLED, Cloud, Flat, Graph, along, blur
from jaxfit.methods.shared.residuals import MOST_REWEIGHTINGS, NORMAL_MAD
from jaxfit.methods.shared.sampling import probes, subsample
from jaxfit.methods.shared.ties import Readings, find_ties, is_exact, lattice_step
from jaxfit.numerics.control import iterate, only_if, take
from jaxfit.numerics.floats import Array
from jaxfit.numerics.selection import median
from jaxfit.numerics.sums import count_of, sum_each

SAMPLE = 1024
"""Ties are sought, and the scale is then measured, among this many points."""
COMMON = 0.1
"""A value with this share of the readings, that rounding does not explain, is left out of the scale."""
TOLERATED = 0.2
"""Such values shrink the scale too little to matter, unless together they have this share."""
SCALE_STEPS = 40
"""Then the scale is held, after which reweighting is sure to converge."""
SUSPECT = 0.25
"""Ties are sought if this share of the readings have more copies than other near neighbours."""


class MEstimate(NamedTuple):
    flat: Flat
    scale: Array
    settled: Array
    tied: Array
    """The scale comes from this module, so formulas for the errors that assume the method's own do not hold."""


def allowing_for_ties(
    fit: MEstimate,
    problem: Problem,
    cloud_of: Callable[[Problem], Cloud],
    zero: Array,
    rounding: Array,
    weight: Callable[[Array], Array],
    thorough: bool,
) -> MEstimate:
    """`fit` as it is, unless it owes its scale to ties. `weight` takes squared residuals in units of the scale.

    The scale is then the median residual of the points that are not heaped, and at least half the step to which the
    readings were rounded: the most by which two adjacent values can scatter. Unless `thorough`, `tied` only says
    that this may be needed.
    """
    sample = cloud_of(subsample(problem, SAMPLE))
    suspect = _may_be_tied(Readings.of(sample.y, zero), sample, fit, rounding)
    if not thorough:
        return fit._replace(tied=suspect)
    shape = Graph(problem.form.terms, problem.form.intercept)

    def reweigh(fit: MEstimate, sample: Cloud) -> MEstimate:
        ties = find_ties(Readings.of(sample.y, zero))
        step = ties.step(ties.readings.present)
        floor = (step if sample.weights is None else ties.step(ties.readings.present, _root_weights(sample))) / 2
        lattice = lattice_step(ties.readings, along(sample, fit.flat), rounding) * (fit.scale <= rounding)
        floor = jnp.maximum(floor, lattice / 2 * jnp.max(_root_weights(sample)))
        ties = ties._replace(steps=jnp.maximum(ties.steps, lattice))
        heaped = (ties.copies > COMMON * sample.size) & (ties.heap | (ties.widths > 2 * step))
        heaped &= ties.copies > shape.sample_size + 1  # fewer are no more than any fit may pass through

        def sizes_about(flat: Flat) -> Array:
            return jnp.where(heaped, np.nan, jnp.abs(along(sample, flat)) * _root_weights(sample))

        def refit(number: Array, last: MEstimate) -> MEstimate:
            flat = last.flat
            measured = jnp.fmax(median(sizes_about(flat)) / NORMAL_MAD, jnp.maximum(floor, blur(flat)))
            cloud, scale = cloud_of(problem), jnp.where(number < SCALE_STEPS, measured, last.scale)
            shares = jnp.nan_to_num(weight((along(cloud, flat) * _root_weights(cloud) / scale) ** 2))
            after, moved = shape.step(cloud, flat, shares)
            return MEstimate(after, scale, ~(moved > SETTLED * scale + blur(flat)), last.tied)

        beyond_median = count_of(sizes_about(fit.flat) > NORMAL_MAD * fit.scale)
        others_scatter_more = 2 * beyond_median > sample.size - count_of(heaped)
        shrunk = (floor > fit.scale) | (count_of(heaped) > TOLERATED * sample.size) & others_scatter_more
        tied = shrunk & ~is_exact(ties, sample.x, along(sample, fit.flat), rounding, shape.sample_size)
        first = fit._replace(settled=fit.settled & ~tied, tied=tied)
        return iterate(lambda last: tied & ~last.settled, refit, first, MOST_REWEIGHTINGS)

    return only_if(suspect, lambda both: reweigh(*both), (fit, sample), fit)


def _root_weights(cloud: Cloud) -> Array | int:
    return 1 if cloud.weights is None else jnp.sqrt(cloud.weights)


def _may_be_tied(readings: Readings, sample: Cloud, fit: MEstimate, rounding: Array) -> Array:
    """A cheap first test on a few readings: heaped, more copies than near neighbours, or residuals on a grid."""
    some = probes(sample.size)
    reach = 2 * fit.scale / _root_weights(sample)
    distances = readings.distances(some)
    copies, near = sum_each([(distances <= r).astype(distances.dtype) for r in (readings.tolerance[some, None], reach)])
    apart = (copies > 1) & (2 * copies > near)
    heaped = (copies > COMMON * sample.size) & (copies > len(fit.flat.vector))
    sizes = jnp.abs(along(take(sample, some), fit.flat))
    shared = (jnp.abs(sizes - sizes[:, None]) <= rounding) & (sizes > rounding) & (some != some[:, None])
    return heaped.any() | (apart.mean() > SUSPECT) | (fit.scale <= rounding) & shared.any()
