"""Integer group labels as codes, on the device that holds them. Only the distinct labels come to the host."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxfit.inputs.labels import SLOTS_PER_ROW

MOST_SLOTS = 2**30
"""Offsets into the table are int32."""


def can_stay_on_device(labels: object) -> bool:
    if not isinstance(labels, jax.Array) or isinstance(labels, jax.core.Tracer):
        return False
    return labels.dtype.kind in "iu" and labels.ndim == 1 and labels.size > 0


def encode_on_device(labels: jax.Array) -> tuple[jax.Array, np.ndarray]:
    """Each row's position among the labels, as int32, and the sorted labels. It runs at once, even inside `jit`."""
    with (
        jax.ensure_compile_time_eval(),
        jax.enable_x64(labels.dtype.itemsize == 8),
        jax.numpy_dtype_promotion("standard"),
    ):
        if isinstance(labels.sharding, NamedSharding):  # any row may hold any label, so every device needs them all
            labels = _whole_on_each_device(labels, labels.sharding.mesh)
        low, high = np.asarray(_ends(labels)).tolist()
        if high - low < min(SLOTS_PER_ROW * len(labels), MOST_SLOTS):
            codes, distinct, count = _by_table(labels, 1 << (high - low).bit_length())  # few sizes to compile
        else:
            codes, distinct, count = _by_sorting(labels)
        return codes, np.asarray(distinct[: int(count)])


def _whole_on_each_device(labels: jax.Array, mesh: Any) -> jax.Array:
    """Much of `jax.numpy` fails on explicit axes of a mesh that is not the current one, so they become automatic."""
    if jax.sharding.get_abstract_mesh().empty:
        mesh = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))
    return jax.device_put(labels, NamedSharding(mesh, PartitionSpec()))


@jax.jit
def _ends(labels: jax.Array) -> jax.Array:
    return jnp.stack([labels.min(), labels.max()])


@partial(jax.jit, static_argnames="slots")
def _by_table(labels: jax.Array, slots: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The codes, the distinct labels followed by padding, and their number."""
    low = labels.min()
    offsets = labels.astype(np.int32) - low.astype(np.int32)  # wide labels wrap around, but their difference is right
    seen = jnp.zeros(slots, bool).at[offsets].set(True)
    counts = jnp.cumsum(seen, dtype=np.int32)
    return counts[offsets] - 1, jnp.flatnonzero(seen, size=slots).astype(labels.dtype) + low, counts[-1]


@jax.jit
def _by_sorting(labels: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    distinct, codes = jnp.unique(labels, return_inverse=True, size=len(labels))
    return codes.astype(np.int32), distinct, codes.max() + 1
