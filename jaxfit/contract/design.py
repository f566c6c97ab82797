"""How x becomes the columns of a regression. A `Fit` keeps its design, so new points go the same way."""

from typing import NamedTuple

from jaxfit.numerics.floats import Array
from jaxfit.numerics.polynomial import expand


class Design(NamedTuple):
    features: int
    degree: int = 1
    intercept: bool = True
    flat_x: bool = True
    """The user's x had no axis of features."""
    date_column: int | None = None
    """The feature that holds dates, which put the points in order of time."""

    @property
    def terms(self) -> int:
        return self.features * self.degree

    @property
    def unknowns(self) -> int:
        return self.terms + self.intercept

    def columns(self, offsets: Array) -> Array:
        """From (..., features) of x less some origin to (..., terms), for NumPy and JAX arrays alike."""
        return expand(offsets, self.degree)
