"""In which floats a fit is computed, and whether on the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.floats import FLOAT64_PLATFORMS, Array

FLOAT64 = np.dtype(np.float64)


class Precision(NamedTuple):
    dtype: np.dtype
    traced: bool
    """The arrays stay in JAX: they are tracers, or on an accelerator, or on several devices."""
    device: Any = None
    """That of JAX arrays which the host can read in place."""


ON_HOST = Precision(FLOAT64, traced=False)


def precision_of(arrays: list[Array], settings: Any) -> Precision:
    """A tracer among `settings` makes the whole fit traced."""
    in_jax = [array for array in arrays if type(array) is not np.ndarray and isinstance(array, jax.Array)]
    concrete = [array for array in in_jax if not isinstance(array, jax.core.Tracer)]
    has_tracers = len(concrete) < len(in_jax) or any(isinstance(v, jax.core.Tracer) for v in jax.tree.leaves(settings))
    if not in_jax and not has_tracers:
        return ON_HOST
    devices = {device for array in concrete for device in array.devices()}
    widths = [array.dtype.itemsize for array in in_jax if jnp.issubdtype(array.dtype, jnp.floating)]
    wide = max(widths) == 8 if widths else _have_float64(devices)
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))
    if not has_tracers and len(devices) == 1 and (device := devices.pop()).platform == "cpu":
        return Precision(dtype, False, device)
    return Precision(dtype, True)


def _have_float64(devices: set) -> bool:
    """Tracers show no device, so theirs is taken to be the default one."""
    chosen = devices or {jax.default_device.value or jax.default_backend()}  # a device, or a platform's name
    return all(getattr(device, "platform", device) in FLOAT64_PLATFORMS for device in chosen)
