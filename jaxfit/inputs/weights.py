"""Whether weights only mask, so that a new reading needs none of its own."""

import jax
import numpy as np

from jaxfit.numerics.floats import Array, namespace

BLOCK = 2**16


def common_weight(weights: Array) -> Array:
    """The weight that all present points of (..., n) share: zero if there are none, and NaN if they differ."""
    if not isinstance(weights, np.ndarray):  # for each series, as they may lie on different devices
        return _common(jax.lax.stop_gradient(weights) if isinstance(weights, jax.Array) else weights)
    # By blocks, since unequal weights usually show in the first.
    common = np.zeros(())
    for block in np.nditer(weights, ("external_loop", "buffered", "zerosize_ok"), buffersize=BLOCK):
        common = common if common else _common(block)
        if np.isnan(common) or _differ(block, common):
            return np.array(np.nan)
    return common


def _common(weights: Array) -> Array:
    xp = namespace(weights)
    if not weights.shape[-1]:
        return xp.zeros(weights.shape[:-1])
    largest = xp.where(weights > 0, weights, 0).max(axis=-1)
    return xp.where(_differ(weights, largest[..., None]), np.nan, largest)


def _differ(weights: Array, common: Array) -> Array:
    return ((weights > 0) & (weights != common)).any(axis=-1)
