"""Small symmetric solves. LAPACK, called once per matrix, is slower than elimination across a batch."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.numerics import tuning
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import product

Matrix = TypeVar("Matrix", Double, jax.Array)

CHOLESKY_SHIFT = 16
"""This many roundings for each row, added to the diagonal, keep any Gram matrix positive definite."""
MOST_BY_ELIMINATION = 10
"""For a larger matrix, LAPACK is worth its call."""


def one_at_a_time(function: Callable) -> Callable:
    """`function`, which calls LAPACK, as a loop under `vmap` on a CPU.

    jaxlib hands a batch to its thread pool and waits on a thread of that pool, so fits on all cores can deadlock.
    """

    @jax.custom_jvp
    def looped(*arguments: Array) -> Any:
        return lax.platform_dependent(*arguments, cpu=jax.custom_batching.sequential_vmap(function), default=function)

    looped.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return looped


def eliminate(matrix: Matrix, steps: int) -> Matrix:
    """Clear the first `steps` columns below the diagonal, by row operations without pivoting."""
    rows = jnp.arange(jax.tree.leaves(matrix)[0].shape[0])

    def clear(j: Array | int, m: Matrix) -> Matrix:
        factors = jax.tree.map(lambda part: jnp.where(rows > j, part, 0), m[:, j] / m[j, j])
        return m - factors[:, None] * m[j][None, :]

    unroll = tuning.current().unroll
    if steps > unroll:
        return lax.fori_loop(0, steps, clear, matrix)
    for j in range(steps):
        matrix = clear(j, matrix)
    return matrix


def inverse_root(matrix: Array) -> Array:
    """The upper triangular R with R @ R.T = inv(matrix); not finite unless `matrix` is positive definite."""
    size = len(matrix)
    if size == 1:
        return jnp.sqrt(1 / matrix)  # XLA does not vectorise the reciprocal of a root
    if size > MOST_BY_ELIMINATION:
        return _inverse_root_by_lapack(matrix)
    reduced = eliminate(jnp.concatenate([matrix, jnp.eye(size, dtype=matrix.dtype)], axis=1), size - 1)
    return reduced[:, size:].T / jnp.sqrt(jnp.diagonal(reduced))


@one_at_a_time
def _inverse_root_by_lapack(matrix: jax.Array) -> Array:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(lax.linalg.cholesky(matrix), identity, left_side=True, lower=True).T


def solve_upper(matrix: Array, right: Array) -> Array:
    """For an upper triangular matrix."""
    if len(matrix) == 1:
        return right / matrix[0]
    return lax.linalg.triangular_solve(matrix, right[:, None], left_side=True)[:, 0]


def general_position(size: int) -> np.ndarray:
    """A fixed vector that lies in no subspace that data is likely to span."""
    return np.cos(np.arange(1, size + 1) ** 1.5)


def solve_with_root(root: Array, right: Array) -> Array:
    return product(root, product(root.T, right))


def semidefinite_root(matrix: Array) -> Array:
    """The upper triangular R with R @ R.T = `matrix`, which may be singular."""
    backward = matrix[::-1, ::-1]
    limits = jnp.finfo(matrix.dtype)
    floor = 4 * limits.eps * jnp.diagonal(backward) + limits.tiny**0.5
    reduced = jnp.triu(eliminate(jnp.add(backward, jnp.diag(floor)), len(matrix) - 1))
    root = (reduced.T / jnp.sqrt(jnp.maximum(jnp.diagonal(reduced), floor)))[::-1, ::-1]
    return jnp.where(jnp.trace(matrix) == 0, 0, root)
