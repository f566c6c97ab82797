"""How much each point alone decides of a fit."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.regression import weighted_gram, with_constant
from jaxfit.numerics.control import only_if
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.linalg import CHOLESKY_SHIFT, inverse_root
from jaxfit.numerics.selection import to_keys
from jaxfit.numerics.sums import count_of, product, reduce_each

DECISIVE = 0.9
"""A fit must pass through a point of this leverage."""
SMALL_LEVEL = 16
"""A feature that fewer points have is rare. Their leverage is at least the reciprocal of this."""


def hat_root(features: Array, weights: Array, intercept: bool) -> Array:
    """W such that W @ W.T is the hat matrix of the points with these weights, for any design of order one.

    A ridge at the level of rounding keeps a singular design finite: what no point determines has no leverage.
    """
    design = with_constant(features, intercept)
    gram = weighted_gram(design, weights.astype(design.dtype))
    diagonal = jnp.diagonal(gram)
    ridge = jnp.where(diagonal > 0, CHOLESKY_SHIFT * len(gram) * epsilon(gram) * diagonal, epsilon(gram))
    return product(design, inverse_root(gram + jnp.diag(ridge)))


def leverages(features: Array, counted: Array, intercept: bool) -> Array:
    """The diagonal of the hat matrix of the counted points, and zero for the others. It sums to their rank."""
    return jnp.where(counted, (hat_root(features, counted, intercept) ** 2).sum(axis=1), 0)


def in_small_level(problem: Problem, counted: Array) -> Array:
    """Which of the counted points share their level with few others, where features of two values mark levels."""
    keys = to_keys(problem.x.T)
    limits = np.iinfo(keys.dtype)
    extremes = [jnp.where(counted, keys, limits.max), jnp.where(counted, keys, limits.min)]
    lowest, highest = (
        keys == key[:, None] for key in reduce_each(extremes, [limits.max, limits.min], [lax.min, lax.max])
    )
    is_indicator = count_of(counted & ~lowest & ~highest) == 0

    def by_leverage(indicators: Array) -> Array:
        return leverages(indicators.T.astype(problem.x.dtype), counted, intercept=True) > 1 / SMALL_LEVEL

    none: Array = jnp.zeros_like(counted)
    return only_if(is_indicator.any(), by_leverage, highest & is_indicator[:, None], none)
