"""Keeping a sharded fit where its data is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxfit.contract import Data, Estimate, Fields
from jaxfit.numerics.floats import Array


class Placement(NamedTuple):
    mesh: Any
    batch_axes: tuple
    """The mesh axes, or None, along each batch axis."""
    is_batch_only: bool


def placement_of(data: Data) -> Placement | None:
    """How the data is spread over devices, as far as that is known here."""
    rank = len(data.batch)
    found = None
    for values in (data.fields["y"], *data.fields.values()):
        if not isinstance(values, jax.Array):
            continue
        sharding = jax.typeof(values).sharding if isinstance(values, jax.core.Tracer) else values.sharding
        if isinstance(sharding, NamedSharding) and any(sharding.spec):
            axes = (*sharding.spec, *[None] * rank)
            if any(axes[rank:]):
                return Placement(sharding.mesh, axes[:rank], False)
            found = found or Placement(sharding.mesh, axes[:rank], True)
    return found


def beside(fields: Fields, codes: Array) -> Array:
    """Codes of groups that are on a device, moved to every one that the fields are bound to."""
    bound = [values.sharding for values in fields.values() if isinstance(values, jax.Array) and values.committed]
    if not bound or not isinstance(codes, jax.Array):
        return codes
    with jax.ensure_compile_time_eval():
        return jax.device_put(
            codes, bound[0].update(spec=PartitionSpec()) if isinstance(bound[0], NamedSharding) else bound[0]
        )


def placed(solve: Callable[..., Estimate], placement: Placement | None, *arguments: Any) -> Estimate:
    """`solve(method, key, fields, members)` with each device on its own datasets.

    Where a dataset itself is split, the compiler partitions the program instead, and its sums become all-reduces.
    """
    if placement is None:
        return solve(*arguments)
    mesh, by_batch = placement.mesh, PartitionSpec(*placement.batch_axes)
    explicit = AxisType.Explicit in mesh.axis_types
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        if not placement.is_batch_only:
            whole = jax.sharding.auto_axes(solve, out_sharding=by_batch) if explicit else solve
            return whole(*arguments)
        method, key, fields, members = arguments
        specs = {
            name: PartitionSpec(*(axis if size > 1 else None for axis, size in zip(by_batch, v.shape, strict=False)))
            for name, v in fields.items()
        }
        if explicit:
            fields = jax.sharding.reshard(fields, specs)
        everywhere = PartitionSpec()
        in_specs = everywhere, everywhere, specs, everywhere
        local = jax.shard_map(solve, in_specs=in_specs, out_specs=by_batch, mesh=mesh, check_vma=False)
        return local(method, key, fields, members)
