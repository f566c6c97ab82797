"""Many dense datasets: `vmap` over one dataset's solver, a block at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate
from jaxfit.numerics.control import Tree
from jaxfit.numerics.floats import Array


def map_each(function: Callable[..., Tree], *items: Any, size: int | None = None) -> Tree:
    """`vmap`, of `size` items at a time if that is given. Unlike `in_blocks`, it has a cheap derivative."""
    count = len(jax.tree.leaves(items)[0])
    if size is None or size >= count:
        return jax.vmap(function)(*items)
    # A remainder would be compiled a second time.
    size = next((even for even in range(size, size // 4, -1) if count % even == 0), size)
    return lax.map(lambda item: function(*item), items, batch_size=size)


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
