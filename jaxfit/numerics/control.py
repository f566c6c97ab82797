"""Control flow that keeps its savings under `vmap`."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxfit.numerics.floats import Array

Tree = TypeVar("Tree")
Inputs = TypeVar("Inputs")


class _Task(NamedTuple, Generic[Tree]):
    pending: ArrayLike
    result: Tree


def only_if(needed: ArrayLike, work: Callable[[Inputs], Tree], inputs: Inputs, otherwise: Tree) -> Tree:
    """`work(inputs)` if needed. Under `vmap` a `cond` runs both branches; this runs only if a member needs it.

    What `work` computes from its closure alone may still always run, so pass the data among the inputs.
    """

    def once(task: _Task[Tree]) -> _Task[Tree]:
        # Tied to the loop's state, or XLA hoists the work out of the loop.
        _, tied = lax.optimization_barrier((task.pending, inputs))
        return _Task(jnp.zeros_like(task.pending), work(tied))

    return lax.while_loop(lambda task: task.pending, once, _Task(needed, otherwise)).result


class _Counted(NamedTuple, Generic[Tree]):
    number: Array
    state: Tree


def iterate(goes_on: Callable[[Tree], Array], step: Callable[[Array, Tree], Tree], first: Tree, most: int) -> Tree:
    """`lax.while_loop` for at most so many steps. `step` is also given its number, from zero."""
    return lax.while_loop(
        lambda turn: goes_on(turn.state) & (turn.number < most),
        lambda turn: _Counted(turn.number + 1, step(turn.number, turn.state)),
        _Counted(jnp.zeros((), int), first),
    ).state


def repeat(begin: ArrayLike, end: ArrayLike, step: Callable[[Tree], Tree], state: Tree, unroll: int) -> Tree:
    """`step`, once for each count from `begin` to `end`, which may be traced. A turn of the loop takes `unroll`."""
    if unroll > 1:
        turns = (jnp.asarray(end) - begin) // unroll
        state = lax.fori_loop(0, turns, lambda _, state: _unrolled(step, state, unroll), state)
        begin = begin + turns * unroll
    return lax.fori_loop(begin, end, lambda _, state: step(state), state)


def repeat_while(goes_on: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree, unroll: int) -> Tree:
    """`lax.while_loop`, with `unroll` steps in a turn. Those past the end are discarded."""

    def step_or_stay(state: Tree) -> Tree:
        return choose(goes_on(state), step(state), state)

    return lax.while_loop(goes_on, step if unroll == 1 else lambda state: _unrolled(step_or_stay, state, unroll), state)


def _unrolled(step: Callable[[Tree], Tree], state: Tree, times: int) -> Tree:
    """Traced once, and lowered to no loop."""
    return lax.fori_loop(0, times, lambda _, state: step(state), state, unroll=True)


def varying_as(inputs: Any, constants: Tree) -> Tree:
    """Inside `shard_map`, a loop's first state must be marked as differing between devices if its `inputs` do."""
    marks = [jnp.zeros_like(leaf, bool, shape=()) for leaf in jax.tree.leaves(inputs)]
    return choose(jnp.stack(marks).any(), constants, constants)


def choose(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)
