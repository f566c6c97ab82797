"""Which rows make up each group and each window, for NumPy and JAX arrays alike."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Grouping
from jaxfit.layout.plan import size_classes
from jaxfit.numerics.floats import Array, namespace

Values = TypeVar("Values", bound=Array)


def group_sizes(grouping: Grouping) -> np.ndarray:
    """On the host, as they decide shapes. Codes on a device are counted there."""
    if isinstance(grouping.codes, np.ndarray):
        return np.bincount(grouping.codes + 1, minlength=grouping.size + 1)[1:]
    with jax.ensure_compile_time_eval():
        return np.asarray(jnp.bincount(grouping.codes + 1, length=grouping.size + 1))[1:]


def rows_by_group(codes: Array) -> Array:
    """The rows ordered by group and then as they came; those of no group last."""
    if not isinstance(codes, np.ndarray):
        return jnp.argsort(codes.astype(np.uint32), stable=True).astype(np.int32)
    bits = len(codes).bit_length()  # sorting packed integers beats a stable argsort
    keys = codes.astype(np.int64) << bits | np.arange(len(codes))
    keys.view(np.uint64).sort()
    return keys & ((1 << bits) - 1)


class Bucket(NamedTuple):
    """The groups of `shortest` to `length` rows, which are solved as one dense batch."""

    shortest: int
    length: int
    size: int

    def members(self, order: Array, sizes: Array) -> tuple[Array, Array]:
        """Their numbers, and (groups, length) of their rows with -1 for padding. `order` is the rows by group."""
        xp, belongs = namespace(order, sizes), (sizes >= self.shortest) & (sizes <= self.length)
        groups = np.flatnonzero(belongs) if xp is np else jnp.flatnonzero(belongs, size=self.size)
        starts, places = (xp.cumsum(sizes) - sizes)[groups, None], xp.arange(self.length, dtype=sizes.dtype)
        return groups, xp.where(places < sizes[groups, None], xp.take(order, starts + places, mode="clip"), -1)


def buckets(sizes: np.ndarray, pads: bool) -> tuple[Bucket, ...]:
    """For groups of these sizes. The longest come first."""
    counts = np.bincount(sizes)
    distinct = np.flatnonzero(counts)
    classes = np.split(distinct, np.flatnonzero(np.diff(size_classes(distinct, pads))) + 1)
    return tuple(Bucket(int(own[0]), int(own[-1]), int(counts[own].sum())) for own in reversed(classes))


def places_in_group(ordered_codes: Array, sizes: Array) -> Array:
    """Each ordered row's place in its group; -1 for rows of no group."""
    xp = namespace(ordered_codes, sizes)
    starts = xp.concatenate([xp.cumsum(sizes) - sizes, xp.zeros(1, sizes.dtype)])
    return xp.where(ordered_codes < 0, -1, xp.arange(len(ordered_codes)) - starts[ordered_codes])


def joined(fields: dict[str, Values], batch: tuple[int, ...], order: Array | None) -> dict[str, Values]:
    """All series end to end, each with its rows in this order. Windows that straddle a joint must be struck out."""
    rank, series = len(batch), {}
    for name, values in fields.items():
        xp = namespace(values)
        values = values if order is None else xp.take(values, order, axis=rank)
        series[name] = xp.broadcast_to(values, batch + values.shape[rank:]).reshape(-1, *values.shape[rank + 1 :])
    return series
