"""What the layout code is given: many datasets, and how their points are grouped."""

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


class Grouping(NamedTuple):
    """The group of each point, as a position among `size` groups, or -1 for none."""

    codes: Array
    """A JAX array, if both the labels and the data stay on a device."""
    size: int
