"""Optax's closures as pytrees whose leaves are their rates, so that a new rate is neither traced nor compiled."""

import contextlib
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

NUMBERS = {
    *("step_size", "learning_rate", "weight_decay", "decay", "b1", "b2", "b3", "rho", "eps", "eps_root"),
    *("value", "init_value", "end_value", "alpha", "decay_rate", "decay_steps", "transition_steps", "boundaries"),
    *("max_norm", "max_delta"),
}
"""Optax's names for captured numbers that its functions use in arithmetic."""
SWITCHES = ("step_size", "learning_rate", "weight_decay")
"""Those that turn a part of the optimizer off when they are zero, which must show in its structure."""
BRANCHING = ("scale_by_sm3",)
"""Optax's functions that also branch on one of those."""
PLAIN = (bool, int, float, str, type(None), np.dtype)
DEEPEST = 12
"""Closures are opened to this depth, since one may hold itself."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Closed:
    content: Any = field(compare=False)
    key: Hashable | None
    """None for what cannot be compared, such as a user's function. Only a trace tells two of those apart."""

    @staticmethod
    def of(content: Any) -> "Closed":
        return Closed(content, repr(content) if _is_plain(content) else None)


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, PLAIN)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Opened:
    cells: dict[str, Any]
    defaults: Closed
    function: Closed


OFF = Closed.of(0.0)


def opened(value: Any, name: str = "", depth: int = DEEPEST) -> Any:
    if _is_traced_float(value):
        return value
    if name in NUMBERS and _is_number(value):
        is_off = name in SWITCHES and not isinstance(value, jax.core.Tracer) and not np.asarray(value)
        return OFF if is_off else value
    if isinstance(value, tuple | list):
        parts = [opened(part, name, depth) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {key: opened(part, key, depth) for key, part in value.items()}
    if depth and _is_optax(value):
        fixed = value.__qualname__.startswith(BRANCHING)
        cells = {name: opened(part, "" if fixed else name, depth - 1) for name, part in _captured(value).items()}
        return Opened(cells, Closed.of((value.__defaults__, value.__kwdefaults__)), Closed(value, value.__code__))
    if depth and (variables := _traced_cells(value, depth)):
        return Opened(variables, Closed.of(()), Closed(value, None))
    return Closed.of(value)


def _traced_cells(value: Any, depth: int) -> dict[str, Any] | None:
    """The variables of a user's closure, such as a schedule, if it holds a tracer. Only those become leaves."""
    if not depth or not isinstance(value, types.FunctionType):
        return None
    captured = _captured(value)
    traced = {
        name: opened(part, "", depth - 1)
        for name, part in captured.items()
        if any(_is_traced_float(leaf) or _traced_cells(leaf, depth - 1) for leaf in jax.tree.leaves(part))
    }
    return {name: Closed(part, None) for name, part in captured.items()} | traced if traced else None


def _is_traced_float(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and jax.dtypes.issubdtype(value.dtype, np.floating)


def _is_number(value: Any) -> bool:
    return value.ndim == 0 if isinstance(value, jax.Array | np.floating) else type(value) in (int, float)


def _is_optax(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__.get("__name__", "").startswith("optax.")


def _captured(function: types.FunctionType) -> dict[str, Any]:
    """The variables of a closure. One that was never assigned is None."""
    contents = dict.fromkeys(function.__code__.co_freevars)
    for name, cell in zip(contents, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            contents[name] = cell.cell_contents
    return contents


def is_comparable(tree: Any) -> bool:
    """Whether the structure of the tree says all about its code."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Closed))
    return all(node.key is not None for node in nodes if isinstance(node, Closed))


def has_array_for_number(tree: Any, name: str = "") -> bool:
    """Whether one of Optax's numbers was given as a list or an array."""
    if isinstance(tree, Opened):
        return has_array_for_number(tree.cells)
    if isinstance(tree, dict):
        return any(has_array_for_number(part, key) for key, part in tree.items())
    if name in NUMBERS - {"boundaries"}:
        value = tree.content if isinstance(tree, Closed) else tree
        return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
    return isinstance(tree, tuple | list) and any(map(has_array_for_number, tree))


def rebuilt(tree: Any, substitute: Callable[[Opened], Callable | None] = lambda _: None) -> Any:
    """The inverse of `opened`, around whatever its leaves have become. `substitute` may replace any function."""

    def rebuild(node: Any) -> Any:
        if isinstance(node, Closed):
            return node.content
        if not isinstance(node, Opened):
            return node
        if (other := substitute(node)) is not None:
            return other
        old, contents = node.function.content, rebuilt(node.cells, substitute)
        cells = tuple(types.CellType(contents[name]) for name in old.__code__.co_freevars)
        function = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, cells)
        function.__kwdefaults__ = old.__kwdefaults__
        return function

    return jax.tree.map(rebuild, tree, is_leaf=lambda node: isinstance(node, Opened | Closed))
