"""Reduces batches, groups, windows and shards to single dense datasets. Knows no method."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Data, Grouping, Method
from jaxfit.layout import memory
from jaxfit.layout.compiling import usual_promotion
from jaxfit.layout.dense import solve_batch, solve_single
from jaxfit.layout.flat import PER_POINT_RESULTS, Estimate, blank_failure, flat, typed
from jaxfit.layout.groups import solve_groups
from jaxfit.layout.job import Job, host_device
from jaxfit.layout.lazy import solve_lazy
from jaxfit.layout.progress import Progress
from jaxfit.layout.traced import solve_traced
from jaxfit.layout.windows import solve_windows
from jaxfit.numerics.floats import Array, namespace


class HiddenTracers(Exception):
    """The method's functions close over these tracers, so host arrays must be fitted as JAX arrays."""


def solve(*arguments: Any, **options: Any) -> Any:
    return typed(_solve(*arguments, **options))


def _solve(
    data: Data,
    method: Method,
    key: Array,
    grouping: Grouping | None = None,
    window: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Estimates of the batch's shape, followed by an axis of groups or of windows if there is one.

    `data` holds JAX arrays throughout, or none. `method` is already prepared.
    """
    no_groups = grouping is not None and grouping.size == 0 and window is None
    if 0 in data.batch or no_groups or data.n < (window or 1):
        return _solve_nothing(data, method, key, grouping, window)
    on_host = all(isinstance(values, np.ndarray) for values in data.fields.values())
    memory.require_room_for_results(data, method, grouping, window)
    if not on_host and isinstance(data.fields["y"], jax.Array):
        method = jax.tree.map(lambda setting: jnp.asarray(setting, data.dtype), method)
        return solve_traced(data, _with_functions_traced(method, data, grouping, window), key, grouping, window)
    if not on_host:
        return solve_lazy(
            data, partial(_solve, method=method, key=key, grouping=grouping, window=window, progress=False)
        )
    with Progress(progress) as bar:
        job = start_job(data, method, key, bar)
        if method.calls_python:
            with jax.enable_x64(data.dtype.itemsize == 8):
                job.method = _with_functions_traced(job.method, data, grouping, window)
            if tracers := [leaf for leaf in jax.tree.leaves(job.method) if isinstance(leaf, jax.core.Tracer)]:
                raise HiddenTracers(tracers)
        if window is not None:
            return solve_windows(job, data, grouping, window)
        if grouping is not None:
            return solve_groups(job, data, grouping)
        return solve_batch(job, data) if data.batch else solve_single(job, data.fields).unpack(0)


def _with_functions_traced(method: Method, data: Data, grouping: Grouping | None, window: int | None) -> Method:
    if not method.calls_python:
        return method
    lengths = [window or data.n]
    if grouping is not None and window is None and not method.tolerates_padding:
        lengths = np.unique(np.bincount(grouping.codes[grouping.codes >= 0])).tolist()
    no_mesh = jax.sharding.AbstractMesh((), ())  # the traces will run in kernels that have their own
    with usual_promotion(), jax.disable_jit(False), jax.sharding.use_abstract_mesh(no_mesh):
        return method.traced(data.form, lengths, data.dtype)


def start_job(data: Data, method: Method, key: Array, progress: Progress) -> Job:
    if not method.has_plain_settings:
        method = jax.tree.map(lambda setting: np.asarray(setting, data.dtype), method)
    return Job(method, key, data.form, data.dtype, host_device(data.dtype), progress)


def _solve_nothing(data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None) -> Estimate:
    """Where no dataset has a point, each gets the estimate of a dataset that is all gaps."""
    xp, rank = namespace(data.fields["y"]), len(data.batch)
    fields = {name: xp.full((1, *v.shape[rank + 1 :]), np.nan, data.dtype) for name, v in data.fields.items()}
    empty = _solve(Data(fields, (), 1, data.form, data.dtype), method, key)
    shape = data.batch + ((data.n,) if window else () if grouping is None else (grouping.size,))
    points = (*shape, window) if window else (*data.batch, data.n)
    return {
        name: xp.broadcast_to(value[0], points)
        if name in PER_POINT_RESULTS
        else xp.broadcast_to(value, shape + value.shape)
        for name, value in empty.items()
    }
