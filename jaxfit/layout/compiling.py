"""A bounded cache of compiled kernels. Each holds memory maps, so an unbounded one would exhaust them."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxfit.forking import refuse_if_forked
from jaxfit.layout import memory
from jaxfit.numerics.tuning import Tuning, tuned

MOST_KERNELS = 80
"""The largest hold about 750 maps, and Linux allows a process 65,530."""

# Lets LLVM vectorise sums, which makes them four times as fast. NaN, infinity and division keep their meaning,
# and `numerics.floats.pin` guards the places where order matters.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
}
if jax.__version_info__ < (0, 11):
    CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # compiles in half the time; later versions lack the option

ONE_CORE = {
    # The passes over loops take a quarter of the time to compile, and gain nothing here.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion,simplify-while-loops",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_multi_thread_eigen": False,
}
"""XLA's own threads only get in the way of small work, and of chunks that already fill the cores."""


@dataclass(slots=True)
class _Entry:
    kernel: Callable
    last_use: int


_kernels: dict[Hashable, _Entry] = {}
_clock = itertools.count()
_refused_options: set[str] = set()
_lock = threading.RLock()
_config: Any = jax.config
_AS_IT_IS = contextlib.nullcontext()
_flatten = jax.tree_util.default_registry.flatten


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """A caller's stricter rules for broadcasting and dtypes are for the caller's code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _outside_any_mesh(build: Callable[[], Callable]) -> Callable:
    """A host kernel has its own device. The caller's mesh belongs to its thread, and inside a trace cannot be unset."""
    if jax.sharding.get_abstract_mesh().empty:
        return build()
    with futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(build).result()


def _cached(signature: Hashable, build: Callable[[], Callable]) -> Callable:
    """Hashing a signature is a tenth of a small fit's own work, so a hit does it once, and takes no lock."""
    entry = _kernels.get(signature)
    if entry is None:
        with _lock:
            entry = _kernels.get(signature) or _kernels.setdefault(signature, _Entry(build(), next(_clock)))
            if len(_kernels) > MOST_KERNELS:
                del _kernels[min(_kernels.items(), key=lambda item: item[1].last_use)[0]]
    entry.last_use = next(_clock)
    return entry.kernel


def _fresh_jit(function: Callable, static: tuple, tree: Any) -> jax.stages.Wrapped:
    """A new function each time, so that JAX's own caches let go of it when ours does."""

    def kernel(*leaves: Any) -> Any:
        with usual_promotion():
            return function(*static, *jax.tree.unflatten(tree, leaves))

    kernel.__name__ = function.__name__.lstrip("_")
    return jax.jit(kernel)


def _compiled(lowered: jax.stages.Lowered, options: dict[str, Any], place: Any) -> jax.stages.Compiled:
    """With those of the options that this version of XLA takes. They only add speed."""
    known = {name: value for name, value in options.items() if name not in _refused_options}
    try:
        return lowered.compile(known)
    except jax.errors.JaxRuntimeError:
        trivial = jax.jit(lambda value: value + 1).lower(jax.ShapeDtypeStruct((), np.float32, sharding=place))
        refused = {name for name, value in known.items() if not _compiles(trivial, {name: value})}
        if not refused:
            raise
    _refused_options.update(refused)
    return _compiled(lowered, options, place)


def _compiles(lowered: jax.stages.Lowered, options: dict[str, Any]) -> bool:
    try:
        lowered.compile(options)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def call_compiled(
    function: Callable,
    static: tuple,
    arguments: tuple,
    device: Any,
    dtype: np.dtype,
    tuning: Tuning,
    all_cores: bool,
    is_brief: bool,
) -> Any:
    """`function(*static, *arguments)` from host arrays to host arrays. It runs at once, even inside a trace.

    Python numbers among the arguments become `dtype`, so that 1 and 1.5 share their code.
    """
    leaves, tree = _flatten(arguments)
    leaves = [np.array(leaf, dtype) if type(leaf) in (int, float) else leaf for leaf in leaves]
    wide = dtype.itemsize == 8

    def build() -> Callable:
        with jax.enable_x64(wide), tuned(tuning):
            return _host_kernel(function, static, tree, leaves, device, all_cores)

    signature = function, static, tree, device, wide, tuning, all_cores, *[(leaf.shape, leaf.dtype) for leaf in leaves]
    kernel = _cached(signature, lambda: _outside_any_mesh(build))
    with_jit = jax.disable_jit(False) if _config.jax_disable_jit else _AS_IT_IS  # slow to enter, and seldom needed
    with jax.enable_x64(wide), with_jit:
        return kernel(leaves, is_brief)


def _host_kernel(function: Callable, static: tuple, tree: Any, leaves: list, device: Any, all_cores: bool) -> Callable:
    place = jax.sharding.NamedSharding(jax.sharding.Mesh([device], "device"), jax.sharding.PartitionSpec())
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place) for leaf in leaves]
    result_trees = []

    @functools.wraps(function)
    def flat(*arguments: Any) -> list:
        """So that the results are put together once, from host arrays."""
        results, result_tree = _flatten(function(*arguments))
        result_trees.append(result_tree)
        return results

    # With another default device, a constant could reserve an accelerator's memory.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False), jax.default_device(device):
        lowered = _fresh_jit(flat, static, tree).lower(*shapes)
    if device.platform != "cpu":
        compiled = lowered.compile()
    else:
        compiled = _compiled(lowered, CPU_OPTIONS if all_cores else CPU_OPTIONS | ONE_CORE, place)
        if (needs := compiled.memory_analysis()) is not None:
            memory.require(needs.temp_size_in_bytes + needs.output_size_in_bytes, memory.ONE_DATASET)
    return functools.partial(_run, compiled, result_trees[0])


def _run(compiled: Callable, result_tree: Any, leaves: list, is_brief: bool) -> Any:
    results = compiled(*leaves)
    if not is_brief:
        results[0].block_until_ready()  # unlike the conversion, the wait can be interrupted
    return result_tree.unflatten(map(np.asarray, results))


def call_traceable(function: Callable, static: tuple, arguments: tuple) -> Any:
    """`function(*static, *arguments)` under `jit`, for tracers and for arrays that live on devices."""
    refuse_if_forked()
    leaves, tree = jax.tree.flatten(arguments)
    signature = function, static, tree, *[leaf.shape for leaf in leaves]
    with jax.disable_jit(False):  # an operation at a time, a fit would take minutes
        return _cached(signature, lambda: _fresh_jit(function, static, tree))(*leaves)
