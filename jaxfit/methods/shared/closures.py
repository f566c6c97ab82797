"""Functions as values that compare by what they do, so that rebuilding one does not compile again."""

import functools
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

NUMBERS = {"step_size", "decay", "b1", "b2", "eps", "weight_decay", "init_value", "value"}
"""Optax's names for captured numbers that its functions use only in arithmetic."""
PLAIN = (bool, int, float, str, bytes, type, type(None), np.dtype, np.generic)


@dataclass(frozen=True)
class Frozen:
    """Any object, compared by a key."""

    key: Hashable
    value: Any = field(compare=False)


def frozen_function(function: Callable, depth: int = 3) -> Frozen:
    """Equal for the same code reading the same values, so a changed global or closure is never served stale."""
    if not isinstance(function, types.FunctionType) or depth == 0:
        return _frozen(function, 0)
    code = function.__code__
    reads = [
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *(function.__globals__[name] for name in _names(code) if name in function.__globals__),
    ]
    return Frozen((code, *(_frozen(value, depth - 1) for value in reads)), function)


def _names(code: types.CodeType) -> list[str]:
    inner = (name for part in code.co_consts if isinstance(part, types.CodeType) for name in _names(part))
    return [*code.co_names, *inner]


def _frozen(value: Any, depth: int) -> Frozen:
    if isinstance(value, PLAIN):
        return Frozen((type(value), value), value)
    if isinstance(value, np.ndarray) and value.size <= 10_000:
        return Frozen((value.shape, value.tobytes()), value)
    if depth and isinstance(value, types.FunctionType):
        return frozen_function(value, depth)
    if isinstance(value, functools.partial):
        return Frozen(_frozen((value.func, value.args, value.keywords), depth + 2), value)
    if depth and isinstance(value, tuple | list | dict) and len(value) <= 100:
        parts = value.items() if isinstance(value, dict) else value
        return Frozen(tuple(_frozen(part, depth) for part in parts), value)
    return Frozen(id(value), value)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Opened:
    """An Optax closure as a pytree whose leaves are its learning rates and the like."""

    cells: list
    function: Frozen = field(metadata={"static": True})


@jax.tree_util.register_static
@dataclass(frozen=True)
class Closed:
    content: Frozen


def opened(value: Any, name: str = "", depth: int = 12) -> Any:
    if name in NUMBERS and isinstance(value, float | int | np.floating | jax.Array) and not isinstance(value, bool):
        return value
    if isinstance(value, tuple):
        parts = [opened(part, "", depth) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if depth and isinstance(value, types.FunctionType) and value.__globals__.get("__name__", "").startswith("optax."):
        cells = zip(value.__closure__ or (), value.__code__.co_freevars, strict=True)
        key = value.__code__, _frozen((value.__defaults__, value.__kwdefaults__), 1)
        return Opened([opened(cell.cell_contents, name, depth - 1) for cell, name in cells], Frozen(key, value))
    return Closed(_frozen(value, 3))


def rebuilt(tree: Any) -> Any:
    """The inverse of `opened`, around whatever its leaves have become."""

    def rebuild(node: Any) -> Any:
        if isinstance(node, Closed):
            return node.content.value
        if not isinstance(node, Opened):
            return node
        old = node.function.value
        cells = tuple(types.CellType(content) for content in rebuilt(node.cells))
        function = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, cells)
        function.__kwdefaults__ = old.__kwdefaults__
        return function

    return jax.tree.map(rebuild, tree, is_leaf=lambda node: isinstance(node, Opened | Closed))
