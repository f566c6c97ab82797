"""Getting estimates out of kernels and into arrays of the batch's size."""

import math
import threading
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.layout.flat import PER_POINT_RESULTS, Estimate, blank_failure
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array, same_width_int
from jaxfit.status import Status


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """Estimates with their small entries as the rows of one integer table, since each output costs microseconds."""

    table: np.ndarray
    large: Estimate
    entries: tuple = field(metadata={"static": True})
    """Name, rows, shape and kind of each entry of the table. The status comes first."""

    def unpack(self, which: int | slice = slice(None)) -> Estimate:
        """Views of the estimates, or of one."""
        integers = self.table[:, which]
        floats, count = integers.view(np.float64 if integers.itemsize == 8 else np.float32), integers.shape[1:]
        estimate = {name: values[which] for name, values in self.large.items()}
        for name, rows, shape, is_float in self.entries:
            values = (floats if is_float else integers)[rows[0] if not shape else slice(*rows)]
            estimate[name] = values.T.reshape(count + shape) if count or len(shape) > 1 else values
        return estimate

    def trimmed(self, n: int) -> "Packed":
        """Without the per-point results of padding."""
        if not self.large:
            return self
        large = {name: values[:, :n] if name in PER_POINT_RESULTS else values for name, values in self.large.items()}
        return Packed(self.table, large, self.entries)


def pack(estimates: Estimate) -> Packed:
    """Inside a kernel: pack a batch of estimates, with the failures blanked."""
    estimates = jax.vmap(blank_failure)(estimates)
    integer = next(same_width_int(value) for value in estimates.values() if value.dtype.kind == "f")
    rows: list[Array] = []
    entries, large = [], {}
    for name in sorted(estimates, key=lambda name: (name != "status", name)):
        value = estimates[name]
        if name in PER_POINT_RESULTS or math.prod(value.shape[1:]) > 16:
            large[name] = value
            continue
        is_float = value.dtype.kind == "f"
        first = sum(map(len, rows))
        rows.append((value.view(integer) if is_float else value.astype(integer)).reshape(len(value), -1).T)
        entries.append((name, (first, first + len(rows[-1])), value.shape[1:], is_float))
    return Packed(jnp.concatenate(rows), large, tuple(entries))  # type: ignore[arg-type]


def pack_single(estimate: Estimate) -> Packed:
    return pack({name: value[None] for name, value in estimate.items()})


class Results:
    """Collects packed estimates for `count` datasets of n points. Threads may write different rows at once."""

    def __init__(self, count: int, n: int) -> None:
        self.count, self.n = count, n
        self._all: Packed | None = None
        self._lock = threading.Lock()

    def write(self, rows: slice | np.ndarray, packed: Packed, source: slice | np.ndarray) -> None:
        """Copy the `source` rows of `packed` to `rows`."""
        table, large = packed.table[:, source], take(packed.trimmed(self.n).large, source)
        with self._lock:
            if self._all is None:
                empty = {name: np.empty((self.count, *v.shape[1:]), v.dtype) for name, v in large.items()}
                self._all = Packed(np.empty((len(table), self.count), table.dtype), empty, packed.entries)
        self._all.table[:, rows] = table
        for name, values in large.items():
            self._all.large[name][rows] = values

    @property
    def packed(self) -> Packed:
        assert self._all is not None
        return self._all

    @property
    def status(self) -> np.ndarray:
        return self.packed.table[0]  # type: ignore[no-any-return]

    def mark_too_few(self, rows: slice | np.ndarray) -> None:
        for values in self.packed.unpack().values():
            values[rows] = np.nan if values.dtype.kind == "f" else 0
        self.status[rows] = Status.TOO_FEW_POINTS
