"""Hands a fit to the executor that suits its arrays."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Data, Estimate, Grouping, Method
from jaxfit.layout import memory
from jaxfit.layout.compiling import usual_promotion
from jaxfit.layout.grouping import group_sizes
from jaxfit.layout.host.batch import solve_batch, solve_single
from jaxfit.layout.host.groups import solve_groups
from jaxfit.layout.host.job import Job
from jaxfit.layout.host.loading import host_fields
from jaxfit.layout.host.progress import Progress
from jaxfit.layout.host.windows import solve_windows
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.lazy import solve_lazy
from jaxfit.layout.traced.program import solve_traced
from jaxfit.numerics.floats import Array, namespace


class HiddenTracers(Exception):
    """The method's functions close over these tracers, so host arrays must be fitted as JAX arrays."""


def solve(
    data: Data,
    method: Method,
    key: Array,
    grouping: Grouping | None = None,
    window: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Estimates of the batch's shape, followed by an axis of groups or of windows if there is one.

    `data` holds JAX arrays throughout, or none. `method` is already prepared. If it has the field of `spans.py`,
    `window` is the length of the longest.
    """
    no_groups = grouping is not None and grouping.size == 0 and window is None
    if 0 in data.batch or no_groups or data.n < (window or 1):
        return _solve_nothing(data, method, key, grouping, window)
    count, n = data.datasets(grouping, window)
    memory.require_room_for_results(data, method, count, n)
    if all(isinstance(values, np.ndarray) for values in data.fields.values()):
        with Progress(progress) as bar:
            return _solve_on_host(Job(data, method, key, bar, count, n), data, grouping, window)
    if isinstance(data.fields["y"], jax.Array):
        return solve_traced(data, _for_jax_arrays(method, data, grouping, window), key, grouping, window)
    return solve_lazy(data, partial(solve, method=method, key=key, grouping=grouping, window=window, progress=False))


def _solve_on_host(job: Job, data: Data, grouping: Grouping | None, window: int | None) -> Estimate:
    if job.method.calls_python:
        with jax.enable_x64(data.dtype.itemsize == 8), jax.default_device(job.device):
            job.method = _with_functions_traced(job.method, data, grouping, window)
        arrays = [leaf for leaf in jax.tree.leaves(job.method) if isinstance(leaf, jax.Array)]
        if tracers := [array for array in arrays if isinstance(array, jax.core.Tracer)]:
            raise HiddenTracers(tracers)
        if any(array.devices() != {job.device} for array in arrays):
            job.method = jax.tree.map(partial(_moved, job.device), job.method)
    if grouping is not None:
        grouping = grouping._replace(codes=np.asarray(grouping.codes))
    if window is not None:
        return solve_windows(job, data, grouping, window)
    if grouping is not None:
        return solve_groups(job, data, grouping)
    return solve_batch(job, data) if data.batch else solve_single(job, host_fields(data))


def _for_jax_arrays(given: Method, data: Data, grouping: Grouping | None, window: int | None) -> Method:
    method = jax.tree.map(lambda setting: jnp.asarray(setting, data.dtype), given)
    method = _with_functions_traced(method, data, grouping, window)
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((method, data.fields)))
    return method.with_exact_lengths(given) if is_traced else method


def _moved(device: Any, array: Any) -> Any:
    """An array that a user's function closes over may lie elsewhere."""
    if not isinstance(array, jax.Array):
        return array
    with jax.ensure_compile_time_eval():
        return jax.device_put(array, device)


def _with_functions_traced(method: Method, data: Data, grouping: Grouping | None, window: int | None) -> Method:
    if not method.calls_python:
        return method
    lengths = [window or data.n]
    if grouping is not None and window is None and not method.tolerates_padding:
        lengths = np.unique(group_sizes(grouping)).tolist()
    no_mesh = jax.sharding.AbstractMesh((), ())  # the traces will run in kernels that have their own
    with usual_promotion(), jax.disable_jit(False), jax.sharding.use_abstract_mesh(no_mesh):
        return method.traced(data.form, lengths, data.dtype)


def _solve_nothing(data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None) -> Estimate:
    """Where no dataset has a point."""
    xp, solver = namespace(data.fields["y"]), Solver(data.form, method.stages(data.form, 1)[0], data.dtype, method, key)
    if window is not None:
        return solver.unsolved((*data.batch, data.n), window, xp)
    by_series = solver.unsolved(data.batch, data.n, xp)
    if grouping is None:
        return by_series
    return solver.unsolved((*data.batch, grouping.size), 0, xp)._replace(per_point=by_series.per_point)
