"""Control flow that keeps its savings under `vmap`."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxfit.numerics.floats import Array

Tree = TypeVar("Tree")
Inputs = TypeVar("Inputs")
Log = TypeVar("Log")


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


def repeat_while(
    goes_on: Callable[[Tree], Array], step: Callable[[Any], tuple[Tree, Log]], first: tuple[Tree, Log], unroll: int
) -> tuple[Tree, Log]:
    """`lax.while_loop` on a state and a log, with `unroll` steps in a turn.

    A step past the end, in a turn or under `vmap`, leaves the state as it was. It must do no harm to the log, which
    would otherwise be copied at each step.
    """

    def step_or_stay(both: tuple[Tree, Log]) -> tuple[Tree, Log]:
        state, log = step(both)
        return choose(goes_on(both[0]), state, both[0]), log

    turn = step_or_stay if unroll == 1 else lambda both: _unrolled(step_or_stay, both, unroll)
    return lax.while_loop(lambda both: _for_any(goes_on(both[0])), turn, (first[0], first[1]))


@jax.custom_batching.custom_vmap
def _for_any(condition: Array) -> Array:
    """Under `vmap`, whether it holds for any member."""
    return condition


_for_any.def_vmap(lambda size, is_batched, conditions: (_for_any(conditions.any()), False))


def scan_in_blocks(step: Callable[[Tree], tuple[Tree, Log]], state: Tree, steps: int) -> tuple[Tree, Log]:
    """`lax.scan` whose gradient keeps about 2 √steps states, and takes the steps between them again."""
    length = math.isqrt(steps) + 1
    no_row = jax.tree.map(lambda row: jnp.zeros(row.shape, row.dtype), jax.eval_shape(step, state)[1])

    @jax.checkpoint
    def step_or_stay(state: Tree, number: Array) -> tuple[Tree, Log]:
        return lax.cond(number < steps, step, lambda state: (state, no_row), state)

    @jax.checkpoint
    def block(state: Tree, first: Array) -> tuple[Tree, Log]:
        return lax.scan(step_or_stay, state, first + jnp.arange(length))

    state, rows = lax.scan(block, state, length * jnp.arange(length))
    return state, jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:steps], rows)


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
