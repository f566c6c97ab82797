"""Functions as the programs that they trace to, so that only one that does something new compiles again."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxfit.numerics.floats import Array

SHARDINGS = {"sharding", "out_sharding"}
DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
"""Where JAX keeps a custom derivative. It stays Python until it is used, and then shows in the trace of that use."""


@dataclass(frozen=True)
class Program:
    """Equal to another that has the same operations on the same numbers."""

    key: Hashable
    results: Any
    """Their tree structure."""
    jaxpr: Any = field(compare=False)
    has_own_derivative: bool = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function for arguments of one shape. The arrays that it closed over are leaves, which kernels are passed."""

    arrays: list[Array]
    program: Program = field(metadata={"static": True})

    def __call__(self, *arguments: Any) -> Any:
        results = _replayed(self.program.jaxpr, [*self.arrays, *jax.tree.leaves(arguments)])
        return self.program.results.unflatten(results)


def _replayed(jaxpr: Any, inputs: list[Array]) -> list[Array]:
    """As JAX would run it, but for the mesh of closed-over arrays, which is not that of the kernel."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: list) -> list[Array]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, settings, operands = equation.primitive, equation.params, read(equation.invars)
        if called := settings.get("jaxpr" if primitive is core.primitives.jit_p else "call_jaxpr"):
            results = _replayed(called.jaxpr, [*_constants(called), *operands])
        elif primitive.name == "reshard":
            results = operands
        else:
            results = primitive.bind(*operands, **settings | dict.fromkeys(SHARDINGS & settings.keys()))
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def trace(function: Callable, *arguments: Any) -> Traced:
    # A new function each time, or JAX would give the trace that it remembers.
    closed, results = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
    rules: list[str] = []
    program = Program(_key(closed.jaxpr, rules), jax.tree.structure(results), closed.jaxpr, bool(rules))
    return Traced(_constants(closed), program)


def _constants(closed: Any) -> list[Array]:
    """Those of a closed jaxpr, in a form that a kernel on any device can take."""

    def portable(array: Array, aval: Any) -> Array:
        if isinstance(array, jax.core.Tracer) or (isinstance(array, jax.Array) and aval.sharding.mesh.empty):
            return array
        if _is_key(array):
            words = jax.device_put(_words(array), jax.local_devices()[0])
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))
        return np.asarray(array, aval.dtype)

    return [
        portable(array, variable.aval) for array, variable in zip(closed.consts, closed.jaxpr.constvars, strict=True)
    ]


def _is_key(array: Array) -> bool:
    return isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _words(key: Array) -> np.ndarray:
    with jax.core.eval_context():  # also inside the caller's trace
        return np.asarray(jax.random.key_data(key))


def contents(array: Array) -> Hashable:
    """Equal for equal values. A tracer has none, and equals nothing."""
    if isinstance(array, jax.core.Tracer):
        return object()
    return (_words(array) if _is_key(array) else np.asarray(array)).tobytes()


def _key(jaxpr: Any, rules: list[str]) -> Hashable:
    """The operations, with variables by number. The names of the `rules` that are left out are collected."""
    numbers: dict[Any, int] = {}

    def operands(atoms: list) -> tuple:
        return tuple(
            (
                atom.aval,
                contents(atom.val) if isinstance(atom, core.Literal) else numbers.setdefault(atom, len(numbers)),
            )
            for atom in atoms
        )

    steps: list[Hashable] = [operands([*jaxpr.constvars, *jaxpr.invars])]
    for equation in jaxpr.eqns:
        rules.extend(DERIVATIVE_RULES & equation.params.keys())
        settings = {name: _setting(v, rules) for name, v in equation.params.items() if name not in DERIVATIVE_RULES}
        steps.append((equation.primitive, *settings.items(), operands(equation.invars), operands(equation.outvars)))
    return (*steps, operands(jaxpr.outvars))


def _setting(value: Any, rules: list[str]) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        return _key(value.jaxpr, rules), *map(contents, value.consts)
    if isinstance(value, core.Jaxpr):
        return _key(value, rules)
    if isinstance(value, tuple | list):
        return tuple(_setting(part, rules) for part in value)
    return value if isinstance(value, Hashable) else object()


def inputs_reaching(program: Program) -> list[list[bool]]:
    """For each result, which arguments it is computed from."""
    results = range(program.results.num_leaves)
    return [dce_jaxpr(program.jaxpr, [other == result for other in results])[1] for result in results]
