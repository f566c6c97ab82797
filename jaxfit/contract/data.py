"""What the layout code is given: many datasets, and how their points are grouped."""

import math
from typing import NamedTuple

import numpy as np

from jaxfit.contract.problem import Fields, Form
from jaxfit.numerics.floats import Array


class Data(NamedTuple):
    """Datasets of n points each. Every field has the batch's rank, with size 1 where it is shared."""

    fields: Fields
    batch: tuple[int, ...]
    n: int
    form: Form
    dtype: np.dtype
    """What to compute in."""

    @property
    def shares_design(self) -> bool:
        """Whether only y differs between the datasets."""
        rank = len(self.batch)
        return all(math.prod(values.shape[:rank]) == 1 for name, values in self.fields.items() if name != "y")

    def datasets(self, grouping: "Grouping | None", window: int | None) -> tuple[int, int]:
        """How many fits these series give, and how many points each has on average."""
        per_series = self.n if window else 1 if grouping is None else grouping.size
        return math.prod(self.batch) * per_series, window or max(self.n // per_series, 1)


class Grouping(NamedTuple):
    """The group of each point, as a position among `size` groups, or -1 for none."""

    codes: Array
    """A JAX array, if both the labels and the data stay on a device."""
    size: int
