"""Which rows make up each group and each window, for NumPy and JAX arrays alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bucket:
    """Groups of similar size, which are solved as one dense batch."""

    groups: Array
    starts: Array
    """Of each among the ordered rows."""
    sizes: Array
    length: int = field(metadata={"static": True})

    def rows(self, order: Array) -> Array:
        """(groups, length) row numbers, with -1 for padding."""
        xp = namespace(order, self.starts)
        places = xp.arange(self.length, dtype=self.starts.dtype)
        rows = xp.take(order, self.starts[:, None] + places, mode="clip")
        return xp.where(places < self.sizes[:, None], rows, -1)


def buckets(groups: np.ndarray, sizes: np.ndarray, pads: bool) -> Iterator[Bucket]:
    """For these groups, whose rows follow one another in order. The longest come first."""
    starts, classes = np.cumsum(sizes) - sizes, size_classes(sizes, pads)
    for size_class in np.flatnonzero(np.bincount(classes))[::-1]:
        members = np.flatnonzero(classes == size_class)
        yield Bucket(groups[members], starts[members], sizes[members], int(sizes[members].max()))


def places_in_group(ordered_codes: Array, sizes: Array) -> Array:
    """Each ordered row's place in its group; zero for rows of no group."""
    xp = namespace(ordered_codes, sizes)
    starts = xp.concatenate([xp.cumsum(sizes) - sizes, xp.zeros(1, sizes.dtype)])
    return xp.where(ordered_codes < 0, 0, xp.arange(len(ordered_codes)) - starts[ordered_codes])


def joined(fields: dict[str, Values], batch: tuple[int, ...], order: Array | None) -> dict[str, Values]:
    """All series end to end, each with its rows in this order. Windows that straddle a joint must be struck out."""
    rank, series = len(batch), {}
    for name, values in fields.items():
        xp = namespace(values)
        values = values if order is None else xp.take(values, order, axis=rank)
        series[name] = xp.broadcast_to(values, batch + values.shape[rank:]).reshape(-1, *values.shape[rank + 1 :])
    return series
