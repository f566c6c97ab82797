"""Features that few points have, such as the small levels of a category. Random samples miss those points."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.basis import Basis, mean_point
from jaxfit.methods.shared.geometry import Cloud, Flat, Graph, Refit, along, unit
from jaxfit.methods.shared.leverage import DECISIVE, SMALL_LEVEL, hat_root, leverages
from jaxfit.methods.shared.sampling import subsample, uniform
from jaxfit.numerics.control import choose, iterate
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.linalg import general_position
from jaxfit.numerics.sums import product, reduce_each, total

MOST_CANDIDATES = 256
"""Each is scored on every point, so only those most like the lone point are tried."""
LEAST_GAIN = 0.25
"""In points. An exchange of one lone point for another gains nothing but rounding."""
FILLED = 0.9
"""The share of a sample that is drawn on average. The rest is left for chance."""
PLACE_BITS, PRIORITY_BITS = 14, 17
"""They fill a positive int32. The largest subsample has fewer places."""


def is_thin(sample: Problem) -> Array:
    """Whether few of its points, or none, decide some coefficient."""
    shares = _leverages(sample)
    return (shares.max() > 1 / SMALL_LEVEL) | (shares.sum() < sample.form.unknowns - 0.5)


def sample_by_leverage(problem: Problem, size: int) -> Problem:
    """Like `subsample`, but it holds about `SMALL_LEVEL` of the points that have any rare feature, or all of them."""
    even_share = (FILLED * size - SMALL_LEVEL * problem.form.unknowns) / problem.count
    draws = uniform(~problem.key, jnp.cumsum(problem.present, dtype=np.int32))
    return subsample(problem.keeping(draws < even_share + SMALL_LEVEL * _leverages(problem)), size)


def _leverages(problem: Problem) -> Array:
    features = Basis.around(problem, *mean_point(problem)).features(problem)
    return jnp.nan_to_num(leverages(features, problem.present, problem.form.intercept))


def nonsingular_sample(design: Array, present: Array, key: Array, number: Array, size: int) -> Array:
    """Go through the rows in a random order, and keep those that raise the rank (Koller and Stahel, 2017)."""
    n, columns = design.shape
    places = jnp.arange(n, dtype=np.int32)
    # With the place in the low bits, the largest priority names its row.
    draws = uniform(key + number.astype(np.uint32), places)
    priorities = (draws * 2**PRIORITY_BITS).astype(np.int32) << PLACE_BITS | places
    general = general_position(columns).astype(design.dtype)
    rounding = jnp.where(present, epsilon(design) ** 0.5 * jnp.abs(design).max(axis=1), np.inf)

    def add_row(span: jax.Array, slot: Array) -> tuple[jax.Array, Array]:
        def beyond_span(vector: Array) -> Array:
            for _ in range(2):  # once leaves too much rounding
                vector = unit(vector - product(product(span, vector), span))
            return vector

        raises_rank = jnp.abs(product(design, beyond_span(general))) > rounding
        (first,) = reduce_each([jnp.where(raises_rank, priorities, 0)], [0], [lax.max])
        row = first & (2**PLACE_BITS - 1)
        return span.at[slot].set(beyond_span(design[row])), row

    return lax.scan(add_row, jnp.zeros((size, columns), design.dtype), jnp.arange(size))[1]


def exchange_lone_points(shape: Graph, cloud: Cloud, flat: Flat, gain: Callable[[Array], Array]) -> Flat:
    """Where one point alone decides a coefficient, move the fit to another point if more then agree with it.

    A sample with an outlier in a small level scores almost as well as one without, so the search cannot tell.
    `gain` of squared residuals is one at zero, and zero for outliers.
    """
    present = cloud.y == cloud.y

    def examine(flat: Flat) -> tuple[Array, Array, Array]:
        residuals = along(cloud, flat)
        inliers = gain(residuals**2) > 0
        root = hat_root(cloud.x, inliers, shape.intercept)
        return residuals, inliers, root

    def exchange(_: Array, state: Refit) -> Refit:
        residuals, inliers, root = examine(state.flat)
        reach = (root**2).sum(axis=1)

        def moved_to(point: Array) -> Array:
            """The residuals once the fit passes through this point, with the least change at the inliers."""
            return residuals - product(root, root[point]) * (residuals[point] / reach[point])

        candidates = present & ~inliers & (reach > 0.5)  # those that share the lone point's level
        points = lax.top_k(jnp.where(candidates, reach, 0).astype(np.float32), min(len(reach), MOST_CANDIDATES))[1]
        scores = jnp.where(candidates[points], jax.vmap(lambda point: total(gain(moved_to(point) ** 2)))(points), 0)
        agreeing = gain(moved_to(points[jnp.argmax(scores)]) ** 2) > 0
        after = shape.refit(cloud, state.flat, agreeing)
        improved = total(gain(along(cloud, after) ** 2)) > total(gain(residuals**2)) + LEAST_GAIN
        improved &= candidates.any()
        return Refit(choose(improved, after, state.flat), improved)

    _, inliers, root = examine(flat)
    lone = jnp.any(inliers & ((root**2).sum(axis=1) > DECISIVE))
    return iterate(lambda state: state.goes_on, exchange, Refit(flat, lone), shape.sample_size).flat
