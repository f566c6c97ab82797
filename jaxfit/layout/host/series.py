"""One long dataset, passed to kernels a chunk of points at a time."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Problem
from jaxfit.layout.host.in_place import Memory, Span, copied
from jaxfit.layout.host.loading import HostFields
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.plan import Chunks
from jaxfit.numerics.floats import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chunk:
    """Room for `capacity` points, of which only those in the range `wanted` count."""

    spans: dict[str, Span]
    wanted: np.ndarray
    capacity: int = field(metadata={"static": True})
    grain: int = field(metadata={"static": True})
    """The range begins and ends at multiples of this."""
    tails: tuple = field(metadata={"static": True})
    """Each field's name, and the shape of one point of it."""

    def problem(self, solver: Solver, start: Array | int = 0, count: int | None = None) -> Problem:
        """Inside a kernel: all the points, or `count` of them."""
        count = count or self.capacity
        fields = {name: self.spans[name].read(start * math.prod(tail), (count, *tail)) for name, tail in self.tails}
        places = jnp.arange(0, count, self.grain, dtype=np.int32) + jnp.asarray(start, np.int32)
        wanted = (places >= self.wanted[0]) & (places < self.wanted[1])
        return solver.problem(fields).keeping(jnp.repeat(wanted, self.grain))


class Series:
    def __init__(self, fields: HostFields, dtype: np.dtype, chunks: Chunks) -> None:
        self._fields, self._dtype, self._capacity, self._grain = fields, dtype, chunks.capacity, chunks.grain
        self._tails = tuple((name, values.shape[1:]) for name, values in fields.items())
        self._memory = {
            name: Memory.of(fields[name], dtype, self._capacity * math.prod(tail)) for name, tail in self._tails
        }

    def __getitem__(self, part: slice) -> Chunk:
        """It ends with these points, as the memory may, and reaches back before them."""
        capacity, grain = (self._grain, 1) if part.stop % self._grain else (self._capacity, self._grain)
        base, spans = max(part.stop - capacity, 0), {}
        for name, tail in self._tails:
            memory, width = self._memory[name], math.prod(tail)
            if memory is None:
                skip = (part.start - base) * width
                spans[name] = copied(name, self._fields[name][part], self._dtype, skip, capacity * width)
            else:
                spans[name] = memory.span(base * width, capacity * width)
        return Chunk(spans, np.array([part.start - base, part.stop - base], np.int32), capacity, grain, self._tails)
