"""Getting estimates out of kernels and into arrays of the batch's size."""

import math
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import RETRY, Estimate
from jaxfit.numerics.floats import Array, same_width_int
from jaxfit.status import Status

MOST_IN_TABLE = 16
"""Numbers for each dataset. A larger result is an output of its own."""

Selection = slice | np.ndarray


class Entry(NamedTuple):
    """Where an array of an estimate lies: in these rows of the table or, with none, next among the large ones."""

    rows: int | slice | None
    shape: tuple[int, ...]
    is_float: bool


@dataclass(frozen=True, eq=False)
class Packing:
    tree: Any
    entries: list[Entry]


@jax.tree_util.register_dataclass
@dataclass(slots=True)
class Packed:
    """Estimates with their small arrays as the rows of one integer table, since each output costs microseconds."""

    table: Any
    """The status comes first."""
    large: list[Any]
    per_point: dict[str, Any]
    packing: Packing = field(metadata={"static": True})

    def unpack(self, n: int, which: int | slice = slice(None)) -> Estimate:
        """Views of the estimates of datasets of n points, or of one."""
        integers, large = self.table[:, which], iter(self.large)
        floats, count = integers.view(np.float64 if integers.itemsize == 8 else np.float32), integers.shape[1:]
        leaves = []
        for rows, shape, is_float in self.packing.entries:
            if rows is None:
                leaves.append(next(large)[which])
            else:
                values = (floats if is_float else integers)[rows]
                leaves.append(values.T.reshape(count + shape) if count or len(shape) > 1 else values)
        estimate: Estimate = self.packing.tree.unflatten(leaves)
        for name, values in self.per_point.items():
            estimate.per_point[name] = values[which, :n]
        return estimate


def pack(estimates: Estimate) -> Packed:
    """Inside a kernel: pack a batch of estimates."""
    leaves, tree = jax.tree.flatten(estimates._replace(per_point={}))
    integer = same_width_int(estimates.level)
    table: list[Array] = []
    entries, large = [], []
    for values in leaves:
        first, shape, is_float = sum(map(len, table)), values.shape[1:], values.dtype.kind == "f"
        if math.prod(shape) > MOST_IN_TABLE or values.dtype == bool:
            large.append(values)
            entries.append(Entry(None, shape, is_float))
        else:
            table.append(values.view(integer).reshape(len(values), -1).T)
            entries.append(Entry(slice(first, first + len(table[-1])) if shape else first, shape, is_float))
    return Packed(jnp.concatenate(table), large, estimates.per_point, Packing(tree, entries))


def pack_single(estimate: Estimate) -> Packed:
    return pack(estimate.map(lambda values: values[None]))


class Results:
    """Collects packed estimates for `count` datasets of n points. Threads may write different rows at once.

    There is room for `lead` more before them, which are never solved.
    """

    packed: Packed

    def __init__(self, count: int, n: int, lead: int = 0) -> None:
        self.count, self.n, self._lead = count, n, lead
        self._lock = threading.Lock()

    def write(self, rows: Selection, packed: Packed, source: Selection) -> None:
        """Copy the `source` rows of `packed` to `rows`."""
        with self._lock:
            if not hasattr(self, "packed"):
                self._make_room(packed)
        self.packed.table[:, rows] = packed.table[:, source]
        for whole, values in zip(self.packed.large, packed.large, strict=True):
            whole[rows] = values[source]
        for name, values in packed.per_point.items():
            self.packed.per_point[name][rows, : values.shape[1]] = values[source, : self.n]

    def _make_room(self, like: Packed) -> None:
        size, solved = self._lead + self.count, slice(self._lead, None)
        table = np.empty((len(like.table), size), like.table.dtype)
        large = [np.empty((size, *values.shape[1:]), values.dtype) for values in like.large]
        per_point = {name: np.zeros((size, self.n), values.dtype) for name, values in like.per_point.items()}
        self._whole = Packed(table, large, per_point, like.packing)
        self.packed = Packed(
            table[:, solved], [v[solved] for v in large], {k: v[solved] for k, v in per_point.items()}, like.packing
        )

    def pending(self, rows: slice = slice(None)) -> np.ndarray:
        """The places among `rows` of the datasets that wait for the next stage."""
        return (self.packed.table[0, rows] == RETRY).nonzero()[0]

    def estimates(self, which: int | slice = slice(None)) -> Estimate:
        return self.packed.unpack(self.n, which)

    def with_lead(self) -> Estimate:
        return self._whole.unpack(self.n)

    def strike_out(self, rows: np.ndarray) -> None:
        """These rows, counted with the lead, have too few points."""
        for values in jax.tree.leaves(self.with_lead()):
            values[rows] = np.nan if values.dtype.kind == "f" else 0
        self._whole.table[0, rows] = Status.TOO_FEW_POINTS
