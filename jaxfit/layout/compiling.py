"""A bounded cache of compiled kernels. Each holds memory maps, so an unbounded one would exhaust them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

MOST_KERNELS = 128

# Lets LLVM vectorise sums, which makes them four times as fast. NaN, infinity and division keep their meaning,
# and `numerics.floats.pin` guards the places where order matters.
CPU_OPTIONS = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
}

_kernels: OrderedDict[Hashable, Callable] = OrderedDict()
_lock = threading.RLock()


def _cached(signature: Hashable, build: Callable[[], Callable]) -> Callable:
    with _lock:
        kernel = _kernels.get(signature)
        if kernel is None:
            kernel = _kernels[signature] = build()
            if len(_kernels) > MOST_KERNELS:
                _kernels.popitem(last=False)
        else:
            _kernels.move_to_end(signature)
        return kernel


def _fresh_jit(function: Callable, static: tuple, tree: Any) -> Any:
    """A new function each time, so that JAX's own caches let go of it when ours does."""

    def kernel(*leaves: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*static, *jax.tree.unflatten(tree, leaves))

    kernel.__name__ = function.__name__.lstrip("_")
    return jax.jit(kernel)


def call_compiled(function: Callable, static: tuple, arguments: tuple, device: Any, double: bool) -> Any:
    """`function(*static, *arguments)` on host arrays. It runs at once, even inside a caller's trace."""
    leaves, tree = jax.tree.flatten(arguments)

    def build() -> Callable:
        place = jax.sharding.NamedSharding(jax.sharding.Mesh([device], "device"), jax.sharding.PartitionSpec())
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place) for leaf in leaves]
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            lowered = _fresh_jit(function, static, tree).lower(*shapes)
        return lowered.compile(CPU_OPTIONS if device.platform == "cpu" else None)  # type: ignore[no-any-return]

    signature = function, static, tree, device, double, *[(leaf.shape, leaf.dtype) for leaf in leaves]
    with jax.enable_x64(double):
        return _cached(signature, build)(*leaves)


def call_traceable(function: Callable, static: tuple, arguments: tuple) -> Any:
    """`function(*static, *arguments)` under `jit`, for tracers and for arrays that live on devices."""
    leaves, tree = jax.tree.flatten(arguments)
    signature = function, static, tree, *[leaf.shape for leaf in leaves]
    return _cached(signature, lambda: _fresh_jit(function, static, tree))(*leaves)
