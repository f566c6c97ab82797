"""Student's t distribution. Infinite degrees of freedom give the normal one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.numerics.floats import Array, namespace


def two_sided_p(t: Array, dof: Array) -> Array:
    if namespace(t, dof) is jnp:
        return _traceable_p(jnp.abs(t), dof)
    from scipy import special

    return 2 * special.stdtr(dof, -np.abs(t))


def critical_value(level: float, dof: Array) -> Array:
    """The t that |T| stays under with probability `level`."""
    if namespace(level, dof) is jnp:
        return _traceable_critical_value(level, jnp.asarray(dof))
    from scipy import special

    distinct, positions = np.unique(dof, return_inverse=True)
    return -special.stdtrit(distinct, (1 - level) / 2)[positions]


def betainc(a: Array, b: Array, x: Array) -> Array:
    """JAX 0.10 cannot lower its own for arrays with explicit sharding."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return lax.betainc(a, b, x)
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        return jax.sharding.auto_axes(lax.betainc, out_sharding=sharding.spec)(a, b, x)


@jax.jit
def _traceable_p(t: Array, dof: Array) -> Array:
    """The incomplete beta function loses digits at many degrees of freedom, where Hill's (1970) series is exact."""
    many = 30 if t.dtype == np.float32 else 3000
    few = lax.stop_gradient(jnp.minimum(dof, many))
    bounded = jnp.where(jnp.isinf(t) | (t == 0), 1, t)
    squared = bounded * bounded
    near_zero = 1 - betainc(jnp.full_like(few, 0.5), few / 2, squared / (few + squared))
    exact = jnp.where(bounded < 1, near_zero, betainc(few / 2, jnp.full_like(few, 0.5), few / (few + squared)))

    large = jnp.clip(dof, many, 1e15)
    a = large - 0.5
    b, y = 48 * a * a, a * jnp.log1p(squared / large)
    z = ((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3) / b + 1
    p = jnp.where(dof > many, lax.erfc(z * jnp.sqrt(y / 2)), exact)
    return jnp.where(dof > 0, jnp.where(jnp.isinf(t), 0, jnp.where(t == 0, 1, p)), np.nan)


@jax.jit
def _traceable_critical_value(level: Array, dof: Array) -> Array:
    """Newton's method on log p against log t, which is concave, from the normal quantile."""

    def gap(log_t: Array) -> Array:
        return jnp.log(_traceable_p(jnp.exp(log_t), dof) / (1 - level))

    def step(_: Array, log_t: Array) -> Array:
        value, slope = jax.jvp(gap, (log_t,), (jnp.ones_like(log_t),))
        return log_t - value / slope

    start = jnp.full_like(dof, jnp.log(2**0.5 * jax.scipy.special.erfinv(level)))
    return jnp.exp(lax.fori_loop(0, 8, step, start))
