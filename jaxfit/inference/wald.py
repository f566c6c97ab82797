"""Wald's test of several coefficients, and the F distribution. Infinite degrees of freedom give chi-squared."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.inference.student import betainc
from jaxfit.numerics.floats import Array, epsilon, namespace, norm

ROUNDINGS = 64
"""A row of which so few roundings are left, once the earlier ones are taken out, depends on them."""


def wald(values: Array, root: Array) -> Array:
    """values @ inv(root @ root.T) @ values, by Gram-Schmidt on the rows: the covariance has half their digits."""
    xp, sizes = namespace(values, root), norm(root)

    def clear(j: Array | int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, scores, total = state
        left = norm(rows[..., j, :])
        left = xp.where(left > ROUNDINGS * epsilon(left), left, np.nan)
        unit, score = rows[..., j, :] / left[..., None], scores[..., j] / left
        shares = (rows * unit[..., None, :]).sum(axis=-1)
        return rows - shares[..., None] * unit[..., None, :], scores - shares * score[..., None], total + score**2

    state = root / sizes[..., None], values / sizes, xp.zeros_like(sizes[..., 0])
    if xp is jnp:
        state = lax.fori_loop(0, values.shape[-1], clear, state)
    else:
        for j in range(values.shape[-1]):
            state = clear(j, state)
    is_exact = (sizes == 0).all(axis=-1) & (xp.abs(values).sum(axis=-1) > 0)
    return xp.where(is_exact, np.inf, state[2])


def upper_tail(f: Array, count: int, dof: Array) -> Array:
    """The chance of a larger F, with `count` and `dof` degrees of freedom."""
    if namespace(f, dof) is jnp:
        return _traceable_tail(f, count, lax.stop_gradient(dof))
    from scipy import special

    wide = np.asarray(f, np.float64)  # SciPy's float32 loses digits too
    return np.where(np.isinf(dof), special.chdtrc(count, count * wide), special.fdtrc(count, dof, wide)).astype(f.dtype)


def _traceable_tail(f: Array, count: int, dof: Array) -> Array:
    """The incomplete beta function loses digits at many degrees of freedom, where Box's (1949) series is exact."""
    many = (100 if f.dtype == np.float32 else 10_000) + 10 * count
    few = jnp.minimum(dof, many)
    exact = betainc(few / 2, jnp.full_like(few, count / 2), few / (few + count * f))

    large = jnp.clip(dof, many, 1e15)
    effective = large + count / 2 - 1
    half = effective * jnp.log1p(count * f / large) / 2
    first, second = (jax.scipy.special.gammaincc(count / 2 + more, half) for more in (0, 2))
    series = first + count * (count**2 - 4) / 48 / effective**2 * (second - first)
    return jnp.where(jnp.isinf(f), 0, jnp.where(dof > many, series, exact))
