"""Control flow that keeps its savings under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxfit.numerics.floats import Array

Tree = TypeVar("Tree")
Inputs = TypeVar("Inputs")


def only_if(needed: Array, work: Callable[[Inputs], Tree], inputs: Inputs, otherwise: Tree) -> Tree:
    """`work(inputs)` if needed. Under `vmap` a `cond` runs both branches; this runs only if a member needs it.

    What `work` computes from its closure alone may still always run, so pass the data among the inputs.
    """

    def once(state: tuple[Array, Tree]) -> tuple[Array, Tree]:
        # Tied to the loop's state, or XLA hoists the work out of the loop.
        _, tied = lax.optimization_barrier((state[0], inputs))
        return jnp.zeros_like(state[0]), work(tied)

    return lax.while_loop(lambda state: state[0], once, (needed, otherwise))[1]


def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: Tree, index: Array) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)
