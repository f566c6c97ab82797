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
from jaxfit.layout.grouping import joined, places_in_group
from jaxfit.layout.plan import TracedPlan
from jaxfit.layout.spans import SPANS, Spans
from jaxfit.layout.traced.batch import Batch
from jaxfit.layout.traced.derivatives import with_derivatives
from jaxfit.layout.traced.executor import Executor
from jaxfit.layout.traced.groups import Groups, Membership, solve_groups
from jaxfit.layout.traced.sharding import Placement, beside, placed, placement_of
from jaxfit.layout.traced.spans import VaryingWindows, solve_spans
from jaxfit.layout.traced.windows import Windows, solve_windows
from jaxfit.numerics.floats import Array
from jaxfit.numerics.tuning import tuned


class Program(NamedTuple):
    """All that selects code."""

    form: Form
    plan: TracedPlan
    window: int | None
    placement: Placement | None
    is_split: bool
    """The compiler will spread the data over devices in its own way. Reading datasets by number would gather them."""


def solve_traced(data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None) -> Estimate:
    placement = placement_of(data)
    tracers = [values for values in data.fields.values() if isinstance(values, jax.core.Tracer)]
    in_mesh = any(jax.typeof(values).sharding.mesh.size > 1 for values in tracers)
    is_split = in_mesh if placement is None else not placement.is_batch_only
    # `jit(in_shardings=...)` does not show in a trace. Groups and windows could not do without their blocks.
    may_be_split = placement is None and bool(tracers) and jax.device_count() > 1
    in_blocks = not is_split and (not may_be_split or grouping is not None or window is not None)
    plan = TracedPlan(_device_of(data.fields["y"]), data.dtype, data.form.terms, in_blocks)
    program = Program(data.form, plan, window, placement, is_split)
    if grouping is not None and not tracers:
        grouping = grouping._replace(codes=beside(data.fields, grouping.codes))
    members = grouping and Membership.of(grouping, plan.sorts_on_host, None if window else method.tolerates_padding)
    return call_traceable(_fit, (program,), (method, key, data.fields, members))


def _device_of(values: Any) -> devices.Device:
    """A trace does not show where it will run."""
    is_traced = isinstance(values, jax.core.Tracer)
    return devices.describe(devices.default_device() if is_traced else values.addressable_shards[0].device)


def _fit(program: Program, method: Method, key: Array, fields: Fields, members: Membership | None) -> Estimate:
    members = lax.optimization_barrier(members)  # or XLA would sort constant labels while it compiles, very slowly
    with tuned(program.plan.tuning):
        return placed(partial(_fit_here, program), program.placement, method, key, fields, members)


def _fit_here(program: Program, method: Method, key: Array, fields: Fields, members: Membership | None) -> Estimate:
    rank = fields["y"].ndim - 1
    batch = np.broadcast_shapes(*(values.shape[:rank] for values in fields.values()))
    if rank and program.is_split:
        own = {name: values for name, values in fields.items() if len(values) == batch[0]}
        shared = {name: values[0] for name, values in fields.items() if name not in own}
        return jax.vmap(lambda row: _fit_here(program, method, key, row | shared, members))(own)
    executor = Executor(program.plan, program.form, method, key)
    if program.window is not None:
        return _fit_windows(executor, fields, batch, members, program.window)
    series = Batch.of(fields, batch)
    if members is None:
        estimates = with_derivatives(Executor.dense, executor, series)
    else:
        estimates = with_derivatives(solve_groups, executor, Groups(series, members))
    return estimates.map(lambda values: values.reshape(batch + values.shape[1:]))


def _fit_windows(
    executor: Executor, fields: Fields, batch: tuple[int, ...], members: Membership | None, window: int
) -> Estimate:
    n, order = fields["y"].shape[-1], None if members is None else members.order()
    series = joined(fields, batch, order)
    if SPANS in series:
        spans = Spans.of(series.pop(SPANS))
        estimates = with_derivatives(solve_spans, executor, VaryingWindows(series, spans.length > 0, window, spans))
    else:
        places = jnp.arange(n) if members is None else places_in_group(members.codes[order], members.sizes)
        complete = jnp.tile(places >= window - 1, math.prod(batch))
        estimates = with_derivatives(solve_windows, executor, Windows(series, complete, window))
    estimates = estimates.map(lambda values: values.reshape(*batch, n, *values.shape[1:]))
    if order is None:
        return estimates
    back = jnp.zeros_like(order).at[order].set(jnp.arange(n, dtype=order.dtype))
    return estimates.map(lambda values: jnp.take(values, back, len(batch)))
