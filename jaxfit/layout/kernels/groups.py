"""Groups in any order through an additive summary: each point's sums are added to its group's row of a table.

`frames` is one frame for all groups or, with `own_frames`, has a first axis of groups.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Fields, Refinement
from jaxfit.layout.kernels.solver import Solver
from jaxfit.numerics.control import take, varying_as
from jaxfit.numerics.floats import Array


def frames_from(solver: Solver, estimates: Estimate) -> Any:
    """A frame for each group, from an earlier fit of it."""
    assert isinstance(solver.summary, Refinement)
    return jax.vmap(solver.summary.reframe)(estimates)


def scatter_sums(
    solver: Solver, own_frames: bool, frames: Any, slots: int, read: Callable[[Any], tuple[Fields, Array]], blocks: Any
) -> Array:
    """The table of the rows and groups that `read` gives for each block from `blocks[0]` to `blocks[1]`.

    With no `blocks`, there is only block zero.
    """

    def as_row(point: Fields, group: Array) -> Array:
        sums = solver.summary.sums(solver.problem(take(point, None)), take(frames, group) if own_frames else frames)
        return jnp.concatenate([leaf.astype(solver.dtype).reshape(-1) for leaf in jax.tree.leaves(sums)])

    def rows_of(block: Any) -> tuple[Array, Array]:
        points, groups = read(block)
        return groups, jax.vmap(as_row)(points, groups)

    def add_block(block: Any, table: jax.Array) -> jax.Array:
        groups, rows = rows_of(block)
        return table.at[groups].add(rows, mode="drop", wrap_negative_indices=False)

    table = jnp.zeros((slots, jax.eval_shape(lambda: rows_of(0))[1].shape[1]), solver.dtype)
    table = varying_as((read(0), frames), table)
    return add_block(0, table) if blocks is None else lax.fori_loop(blocks[0], blocks[1], add_block, table)


def finish_groups(solver: Solver, own_frames: bool, frames: Any, like: Fields, table: Array) -> Estimate:
    """`like` holds one point."""

    def finish(frame: Any, row: Array) -> Estimate:
        shapes, tree = jax.tree.flatten(solver.summary.sums(solver.problem(like), frame))
        parts = jnp.split(row, np.cumsum([shape.size for shape in shapes]))[:-1]
        leaves = [part.reshape(shape.shape).astype(shape.dtype) for part, shape in zip(parts, shapes, strict=True)]
        return solver.finish(frame, jax.tree.unflatten(tree, leaves))

    return jax.vmap(finish, (0 if own_frames else None, 0))(frames, table)
