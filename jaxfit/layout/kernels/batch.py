"""Many dense datasets: `vmap` over one dataset's solver, a block at a time."""

from collections.abc import Callable

import jax
from jax import lax
from jax.typing import ArrayLike

from jaxfit.contract import Estimate, Fields
from jaxfit.layout.kernels.solver import Solver
from jaxfit.numerics.floats import Array


def solve_each(solver: Solver, own: Fields, shared: Fields) -> Estimate:
    """`own` has a first axis of datasets, and `shared` has none."""
    return jax.vmap(lambda fields: solver.solve(fields | shared))(own)


def in_blocks(solve_from: Callable[[Array], Estimate], room: Estimate, size: int, blocks: ArrayLike) -> Estimate:
    """Fill `room` with `size` estimates at a time. The last block may overlap the one before."""

    def add_block(number: Array, estimates: Estimate) -> Estimate:
        start = jax.numpy.minimum(number * size, len(room.status) - size)
        return estimates.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0), solve_from(start)
        )

    filled: Estimate = lax.fori_loop(0, blocks, add_block, room)
    return filled
