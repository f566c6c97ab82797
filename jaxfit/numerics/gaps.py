"""Derivatives beside NaN. Autodiff multiplies it by zero and gets NaN, which then spreads to every shared input."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxfit.numerics.floats import Array


def _where_finite(value: Array, kept: Array, otherwise: float) -> Array:
    return jnp.where(jnp.isfinite(value), kept, otherwise) if jnp.issubdtype(value.dtype, jnp.floating) else kept


def with_gaps_apart(function: Callable) -> Callable:
    """`function` of trees of arrays, with a derivative of zero at each input and output that is not finite."""
    guarded = jax.custom_jvp(function)

    @guarded.defjvp
    def derivative(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        stand_ins = jax.tree.map(lambda value: _where_finite(value, value, 1), primals)
        tangents = jax.tree.map(lambda value, tangent: _where_finite(value, tangent, 0), primals, tangents)
        results, changes = guarded(*primals), jax.jvp(function, stand_ins, tangents)[1]
        return results, jax.tree.map(lambda value, change: _where_finite(value, change, 0), results, changes)

    return guarded
