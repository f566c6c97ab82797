"""Control over rounding and range, for NumPy and JAX arrays alike."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = jax.Array | np.ndarray
"""A NumPy array, a JAX array or a tracer."""

LEAST_SQUARE_64, LEAST_SQUARE_32 = 1e-270, 1e-34
"""A smaller sum of squares may have lost terms to underflow."""

FLOAT64_PLATFORMS = ("cpu", "gpu")
"""JAX's name for CUDA and ROCm is "gpu". TPUs lack float64, and a platform that is not known here may."""


def namespace(*values: object) -> Any:
    """`jax.numpy` if any value is a JAX array, else `numpy`."""
    for value in values:
        if not isinstance(value, np.ndarray | np.generic) and isinstance(value, jax.Array):  # the second test is slow
            return jnp
    return np


def pin(value: Array) -> Array:
    """Force `value` to be rounded here: the compiler can neither fuse nor reorder across it."""
    return _pin(value) if isinstance(value, jax.Array) else value


@jax.custom_jvp
def _pin(value: Array) -> Array:
    """An integer step that changes only the payload of one NaN. LLVM sees through a select on `value == value`."""
    bits = lax.bitcast_convert_type(value, same_width_int(value))
    return lax.bitcast_convert_type(lax.min(bits, bits.dtype.type(np.iinfo(bits.dtype).max - 1)), value.dtype)


_pin.defjvp(lambda primals, tangents: (_pin(*primals), tangents[0]))


def epsilon(value: Array) -> float:
    return float(jnp.finfo(value.dtype).eps)


def same_width_int(value: Array) -> np.dtype:
    return np.dtype(f"int{8 * value.dtype.itemsize}")


def half_length(value: Array) -> int:
    """The bits to drop from two significands for their product to be exact."""
    return int(jnp.finfo(value.dtype).nmant) // 2 + 1


def truncate(value: Array, dropped_bits: int) -> Array:
    """`value` with the last bits of its significand cleared."""
    return (value.view(same_width_int(value)) & -(1 << dropped_bits)).view(value.dtype)


def power_of_two_above(magnitude: Array) -> Array:
    """A scale that divides exactly, and whose reciprocal is a normal number too."""
    limits = jnp.finfo(magnitude.dtype)
    bounded = jnp.clip(lax.stop_gradient(magnitude), limits.tiny, 0.25 / limits.tiny)
    return 2 * truncate(bounded, limits.nmant)


def safe_sqrt(value: Array) -> Array:
    """The root of a variance that rounding may have left negative, with a finite derivative at zero."""
    xp = namespace(value)
    vanishes = value <= 0
    return xp.where(vanishes, 0, xp.sqrt(xp.where(vanishes, 1, value)))


def norm(vectors: Array) -> Array:
    """Length along the last axis, without the overflow of squaring."""
    xp = namespace(vectors)
    if vectors.shape[-1] == 1:
        return xp.abs(vectors[..., 0])
    if xp is np:
        squares = np.einsum("...i,...i->...", vectors, vectors)
        least = LEAST_SQUARE_64 if squares.itemsize == 8 else LEAST_SQUARE_32
        if not ((squares < least) | (squares == np.inf)).any():
            return np.sqrt(squares)
    largest = xp.abs(vectors).max(axis=-1)
    unit = xp.where(largest > 0, largest, 1)
    return unit * safe_sqrt(((vectors / unit[..., None]) ** 2).sum(axis=-1))
