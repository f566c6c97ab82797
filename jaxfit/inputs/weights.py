"""Whether weights only mask, so that a new reading needs none of its own."""

import jax
import numpy as np

from jaxfit.numerics.floats import Array, namespace

BLOCK = 2**16


def common_weight(weights: Array) -> Array:
    """The weight that all present points of (..., n) share: zero if there are none, and NaN if they differ."""
    if not isinstance(weights, np.ndarray):  # for each series, as they may lie on different devices
        xp = namespace(weights)
        weights = jax.lax.stop_gradient(weights) if xp is not np else weights
        largest = xp.where(weights > 0, weights, 0).max(axis=-1) if weights.size else xp.zeros(weights.shape[:-1])
        return xp.where(_differ(weights, largest[..., None]).any(axis=-1), np.nan, largest)
    # By blocks, since unequal weights usually show in the first.
    common = 0.0
    for block in map(np.asarray, np.nditer(weights, ("external_loop", "buffered", "zerosize_ok"), buffersize=BLOCK)):
        common = common or np.fmax.reduce(block, initial=0)
        if _differ(block, common).any():
            return np.array(np.nan)
    return np.array(common, float)


def _differ(weights: Array, common: Array | float) -> Array:
    return (weights > 0) & (weights != common)
