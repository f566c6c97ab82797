"""Derivatives of a solution by the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxfit.numerics.floats import Array


def as_root_of(equations: Callable[[Array], Array], solution: Array) -> Array:
    """`solution`, with the derivatives that keep `equations(solution) = 0` as the data they close over moves."""

    def solve_linear(apply: Callable[[Array], Array], right: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(apply)(jnp.zeros_like(solution)), right)

    return lax.custom_root(equations, lax.stop_gradient(solution), lambda _, start: start, solve_linear)
