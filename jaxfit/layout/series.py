"""One long dataset, passed to kernels a run of points at a time."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Fields, Form, Problem
from jaxfit.layout.in_place import Memory, Stretch, copied
from jaxfit.layout.job import even_pieces
from jaxfit.numerics.floats import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Run:
    """Room for `capacity` points, of which only those in the range `wanted` count."""

    stretches: dict[str, Stretch]
    wanted: np.ndarray
    capacity: int = field(metadata={"static": True})
    grain: int = field(metadata={"static": True})
    """The range begins and ends at multiples of this. Testing every point would slow a line's sums by a third."""
    tails: tuple = field(metadata={"static": True})
    """Each field's name, and the shape of one point of it."""

    def problem(self, key: Array, form: Form, start: Array = 0, count: int | None = None) -> Problem:
        """Inside a kernel: all the points, or `count` of them."""
        count = count or self.capacity
        fields = {name: self.stretches[name].read(start * math.prod(tail), (count, *tail)) for name, tail in self.tails}
        places = jnp.arange(0, count, self.grain, dtype=np.int32) + jnp.asarray(start, np.int32)
        wanted = (places >= self.wanted[0]) & (places < self.wanted[1])
        return Problem.of(fields, key, form).keeping(jnp.repeat(wanted, self.grain))


class Series:
    def __init__(self, fields: Fields, dtype: np.dtype, capacity: int, grain: int = 1) -> None:
        self._fields, self.n, self._dtype = fields, len(fields["y"]), dtype
        self._capacity, self._grain = capacity, grain
        self._tails = tuple((name, values.shape[1:]) for name, values in fields.items())
        self._memory = {
            name: Memory.of(fields[name], dtype, self._capacity * math.prod(tail)) for name, tail in self._tails
        }

    @property
    def parts(self) -> list[slice]:
        """Equal ones of whole grains, and then what is left."""
        grains = self.n // self._grain
        count = 1 if self.n <= self._capacity else even_pieces(self.n, self._capacity)
        ends = sorted({self._grain * (grains * i // count) for i in range(count + 1)} | {self.n})
        return list(map(slice, ends, ends[1:]))

    def run(self, part: slice) -> Run:
        """It ends with these points, as the memory may, and reaches back before them."""
        capacity, grain = (self._grain, 1) if part.stop % self._grain else (self._capacity, self._grain)
        base, stretches = max(part.stop - capacity, 0), {}
        for name, tail in self._tails:
            memory, width = self._memory[name], math.prod(tail)
            if memory is None:
                skip = (part.start - base) * width
                stretches[name] = copied(name, self._fields[name][part], self._dtype, skip, capacity * width)
            else:
                stretches[name] = memory.stretch(base * width, capacity * width)
        return Run(stretches, np.array([part.start - base, part.stop - base], np.int32), capacity, grain, self._tails)
