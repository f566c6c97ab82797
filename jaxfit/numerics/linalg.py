"""Small symmetric solves. LAPACK, called once per matrix, is slower than elimination across a batch."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array
from jaxfit.numerics.sums import product

Matrix = TypeVar("Matrix", Double, jax.Array)


def eliminate(matrix: Matrix, steps: int) -> Matrix:
    """Clear the first `steps` columns below the diagonal, by row operations without pivoting."""
    rows = jnp.arange(jax.tree.leaves(matrix)[0].shape[0])

    def clear(j: Array, m: Matrix) -> Matrix:
        factors = jax.tree.map(lambda part: jnp.where(rows > j, part, 0), m[:, j] / m[j, j])
        return m - factors[:, None] * m[j][None, :]

    return lax.fori_loop(0, steps, clear, matrix)


def inverse_root(matrix: Array) -> Array:
    """The upper triangular R with R @ R.T = inv(matrix); not finite unless `matrix` is positive definite."""
    size = len(matrix)
    if size == 1:
        return jnp.sqrt(1 / matrix)  # XLA does not vectorise the reciprocal of a root
    identity = jnp.eye(size, dtype=matrix.dtype)
    if size > 10:
        lower = lax.linalg.cholesky(matrix)
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True).T
    reduced = eliminate(jnp.concatenate([matrix, identity], axis=1), size - 1)
    return reduced[:, size:].T / jnp.sqrt(jnp.diagonal(reduced))


def solve_with_root(root: Array, right: Array) -> Array:
    return product(root, product(root.T, right))


def semidefinite_root(matrix: Array) -> Array:
    """The upper triangular R with R @ R.T = `matrix`, which may be singular."""
    backward = matrix[::-1, ::-1]
    limits = jnp.finfo(matrix.dtype)
    floor = 4 * limits.eps * jnp.diagonal(backward) + limits.tiny**0.5
    reduced = jnp.triu(eliminate(backward + jnp.diag(floor), len(matrix) - 1))
    root = (reduced.T / jnp.sqrt(jnp.maximum(jnp.diagonal(reduced), floor)))[::-1, ::-1]
    return jnp.where(jnp.trace(matrix) == 0, 0, root)
