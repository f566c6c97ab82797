"""From the arrays of a traced fit to its one program."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Data, Estimate, Fields, Form, Grouping, Method
from jaxfit.layout import devices
from jaxfit.layout.compiling import call_traceable
from jaxfit.layout.grouping import Bucket, buckets, group_sizes, joined, places_in_group, rows_by_group
from jaxfit.layout.plan import TracedPlan
from jaxfit.layout.traced.datasets import Batch, Groups, Windows
from jaxfit.layout.traced.derivatives import with_derivatives
from jaxfit.layout.traced.executor import Executor
from jaxfit.layout.traced.sharding import Placement, placed, placement_of
from jaxfit.numerics.floats import Array
from jaxfit.numerics.tuning import tuned


class Program(NamedTuple):
    """All that selects code."""

    form: Form
    dtype: np.dtype
    device: devices.Device
    rank: int
    window: int | None
    placement: Placement | None
    is_split: bool
    """The compiler will spread the data over devices in its own way. Reading datasets by number would gather them."""
    may_be_split: bool
    """It could, as `jit(in_shardings=...)` does not show in a trace."""


class Labels(NamedTuple):
    codes: Array
    order: Array | None
    """The rows by group, if the host has sorted them."""
    sizes: Array
    buckets: list[Bucket]


def solve_traced(data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None) -> Estimate:
    placement, device = placement_of(data), _device_of(data.fields["y"])
    tracers = [values for values in data.fields.values() if isinstance(values, jax.core.Tracer)]
    in_mesh = any(jax.typeof(values).sharding.mesh.size > 1 for values in tracers)
    is_split = in_mesh if placement is None else not placement.is_batch_only
    may_be_split = placement is None and bool(tracers) and jax.device_count() > 1
    program = Program(data.form, data.dtype, device, len(data.batch), window, placement, is_split, may_be_split)
    labels = None if grouping is None else _labels(grouping, device, method, window)
    estimate: Estimate = call_traceable(_fit, (program,), (method, key, data.fields, labels))
    return estimate


def _device_of(values: Any) -> devices.Device:
    """A trace does not show where it will run."""
    is_traced = isinstance(values, jax.core.Tracer)
    return devices.describe(devices.default_device() if is_traced else values.addressable_shards[0].device)


def _labels(grouping: Grouping, device: devices.Device, method: Method, window: int | None) -> Labels:
    """NumPy sorts many times faster than XLA on a CPU, and many times slower than an accelerator."""
    codes, sizes = grouping.codes, group_sizes(grouping)
    order = rows_by_group(np.asarray(codes)) if device.is_cpu and isinstance(codes, np.ndarray) else None
    parts = [] if window else list(buckets(np.arange(grouping.size), sizes, method.tolerates_padding))
    labels: Labels = jax.tree.map(_as_int32, Labels(codes, order, sizes, parts))
    return labels


def _as_int32(numbers: Array) -> Array:
    return numbers.astype(np.int32) if isinstance(numbers, np.ndarray) else numbers


def _fit(program: Program, method: Method, key: Array, fields: Fields, labels: Labels | None) -> Estimate:
    plan = TracedPlan(program.device, program.dtype, program.form.terms)
    labels = lax.optimization_barrier(labels)  # or XLA would sort constant labels while it compiles, very slowly
    with tuned(plan.tuning):
        return placed(partial(_fit_here, program, plan, program.rank), program.placement, method, key, fields, labels)


def _fit_here(
    program: Program, plan: TracedPlan, rank: int, method: Method, key: Array, fields: Fields, labels: Labels | None
) -> Estimate:
    batch = np.broadcast_shapes(*(values.shape[:rank] for values in fields.values()))
    if rank and program.is_split:
        own = {name: values for name, values in fields.items() if len(values) == batch[0]}
        shared = {name: values[0] for name, values in fields.items() if name not in own}
        return jax.vmap(lambda row: _fit_here(program, plan, rank - 1, method, key, row | shared, labels))(own)

    n, window = fields["y"].shape[rank], program.window
    executor = Executor(plan, program.form, lax.stop_gradient(method), key)
    solver = executor.solver(executor.stages(window or n)[-1])._replace(method=method)
    if window is not None:
        order, places = None, jnp.arange(n)
        if labels is not None:
            order = rows_by_group(labels.codes) if labels.order is None else labels.order
            places = places_in_group(labels.codes[order], labels.sizes)
        complete = jnp.tile(places >= window - 1, math.prod(batch))
        windows = Windows(
            joined(fields, batch, order), complete, window, plan.block(solver.stage, len(complete), window)
        )
        estimates = with_derivatives(solver, windows, executor.windows(lax.stop_gradient(windows)))
        estimates = estimates.map(lambda values: values.reshape(*batch, n, *values.shape[1:]))
        if order is None:
            return estimates
        back = jnp.zeros_like(order).at[order].set(jnp.arange(n, dtype=order.dtype))
        return estimates.map(lambda values: jnp.take(values, back, rank))

    series = Batch.of(fields, batch)
    if labels is None:
        estimates = with_derivatives(solver, series, executor.dense(lax.stop_gradient(series), at_once=program.may_be_split))
    else:
        groups = Groups(series, labels.codes, labels.order, labels.buckets)
        estimates = with_derivatives(solver, groups, executor.groups(lax.stop_gradient(groups)))
    return estimates.map(lambda values: values.reshape(*batch, *values.shape[1:]) if batch else values[0])
