"""By how much the errors of a fit to its inliers exceed those of least squares on the same points."""

import jax.numpy as jnp

from jaxfit.contract import Estimate, Problem
from jaxfit.numerics.floats import Array, power_of_two_above
from jaxfit.numerics.sums import largest_size, product, sum_each, total

EDGE = 1 / 3
"""The density at the edge of the band is measured this many thresholds either side of it."""
MOST_WIDENING = 8
"""Keeps the errors finite where the edge is as dense as the band, or one point decides a slope."""


def at_edge(squared: Array, threshold: Array) -> Array:
    return (squared > ((1 - EDGE) * threshold) ** 2) & (squared <= ((1 + EDGE) * threshold) ** 2)


def for_crowded_edge(edge_share: Array) -> Array:
    """The band follows the line, so only the points by which it beats the density at its edge hold the line.

    This is the variance of an M-estimate that skips outliers. `edge_share` is the edge's points over the inliers.
    """
    return 1 / jnp.maximum(1 - edge_share / (2 * EDGE), 1 / MOST_WIDENING)


def say_of_edge(problem: Problem, estimate: Estimate, inliers: Array, edge: Array) -> Array:
    """The edge's share with each point counted by its leverage, as it may be crowded just where that is high."""
    leverages = _slope_leverages(problem.keeping(inliers | edge), estimate)
    of_edge, of_inliers = sum_each([jnp.where(points, leverages, 0) for points in (edge, inliers)])
    return of_edge / of_inliers


def for_uneven_noise(inliers: Problem, estimate: Estimate) -> Array:
    """The HC3 errors of the slopes over the classic ones, if that is above one."""
    features = inliers.form.design.columns(inliers.x_from(estimate.origin))
    residuals = inliers.y_from(estimate.level) - product(features, estimate.slopes)
    squares, leverages = _relative_squares(residuals * inliers.root_weights), _slope_leverages(inliers, estimate)
    all_squares, all_leverages = sum_each([squares, leverages])
    varies = all_squares * all_leverages > 0
    shares = leverages / jnp.where(varies, all_leverages, 1)
    freedom = jnp.maximum(1 - inliers.form.terms * shares, 1 / MOST_WIDENING)
    ratio = inliers.count * total(shares * squares / freedom**2) / jnp.where(varies, all_squares, 1)
    return jnp.sqrt(jnp.where(varies & (ratio > 1), ratio, 1))


def _slope_leverages(problem: Problem, estimate: Estimate) -> Array:
    """Each point's say in the slopes, up to a common factor."""
    features = problem.form.design.columns(problem.x_from(estimate.origin))
    rows = (estimate.errors.level_root + product(features, estimate.errors.root)) * problem.root_weights[:, None]
    return _relative_squares(rows).sum(axis=1)


def _relative_squares(values: Array) -> Array:
    """Squares that stay in range in any units."""
    return (values / power_of_two_above(largest_size(values.ravel()))) ** 2
