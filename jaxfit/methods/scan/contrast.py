"""How far a band stands out from its flanks."""

import jax.numpy as jnp
import numpy as np

from jaxfit.methods.search.consensus import surprise
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import sum_each

NEAR, FAR = 3, 5
"""A band is judged against those this many doublings wider."""


def best_band(
    squared: Array, free: Array, widest: Array, bands: int, floor: Array, length: Array
) -> tuple[Array, Array]:
    """Of half-widths from `widest` down by halves to `floor`: the best, and minus the log of its chance in clutter.

    `squared` holds distances from the line, and NaN past its ends. Points that are not free count in the flanks, or
    the tails of a found segment would pass for another.
    """
    widths = widest * (2.0 ** np.arange(FAR, -bands, -1)).astype(squared.dtype)
    masks = [squared <= width**2 for width in widths]
    masks = [*masks[: FAR - NEAR + bands], *(mask & free for mask in masks[FAR:])]
    counts = jnp.stack(sum_each([mask.astype(squared.dtype) for mask in masks])) - 2  # any line holds two points
    far, near, inside = counts[:bands], counts[FAR - NEAR :][:bands], counts[-bands:]
    # Clutter puts at most twice its share in a band: at its own edge, where one flank is empty.
    by_near, by_far = surprise(inside, near, 2 / 2**NEAR), surprise(inside, far, 2 / 2**FAR)
    # Flanks that are as wide as the band is long reach past any blob.
    surprises = jnp.where(widths[:bands] < length / 2, jnp.maximum(by_near, by_far), by_near)
    surprises = jnp.where(widths[FAR:] >= floor, surprises, 0)
    return widths[FAR:][jnp.argmax(surprises)], surprises.max()
