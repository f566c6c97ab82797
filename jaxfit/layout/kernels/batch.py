"""Many dense datasets: `vmap` over one dataset's solver, a block at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields
from jaxfit.numerics.floats import Array


def map_datasets(function: Callable[..., Estimate], own: Fields, shared: Fields, *others: Estimate) -> Estimate:
    """`own` and the others have a first axis of datasets, and `shared` has none."""
    return jax.vmap(lambda fields, *rest: function(fields | shared, *rest))(own, *others)


def in_blocks(
    solve_from: Callable[[Array], Estimate], room: Estimate, size: int, blocks: Array | None = None
) -> Estimate:
    """Fill `room`, or so many blocks of it, with `size` estimates at a time. The last may overlap the one before."""
    count = len(room.status)
    if count == size:
        return solve_from(jnp.zeros((), np.int32))

    def add_block(number: Array, estimates: Estimate) -> Estimate:
        start = jnp.minimum(number * size, count - size)
        solved = solve_from(start)
        return estimates.map(lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0), solved)

    return lax.fori_loop(0, -(-count // size) if blocks is None else blocks, add_block, room)
