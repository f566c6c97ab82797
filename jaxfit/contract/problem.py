"""One dense dataset, as a method sees it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract.design import Design
from jaxfit.numerics.double import from_ticks
from jaxfit.numerics.floats import Array, pin
from jaxfit.numerics.sums import FEW_COLUMNS, count_of

Fields: TypeAlias = dict[str, Array]
"""Per-point arrays by name: x (..., n, d), y (..., n), and perhaps weights, sigma, x_low, y_low, dates and others."""

NO_TICKS = (1.0, 1.0)


class Form(NamedTuple):
    """What is known of a fit before its numbers are."""

    design: Design
    weighting: str | None = None
    """"weights", "sigma" or None."""
    ticks: tuple[float, float] = NO_TICKS
    """Ticks per unit, where x and y arrive as 64-bit integers."""
    shared_design: bool = False
    """Only y differs between the datasets of the batch."""

    @property
    def features(self) -> int:
        return self.design.features

    @property
    def degree(self) -> int:
        return self.design.degree

    @property
    def intercept(self) -> bool:
        return self.design.intercept

    @property
    def terms(self) -> int:
        return self.design.terms

    @property
    def unknowns(self) -> int:
        return self.design.unknowns


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One dataset. Absent points may hold anything: read values through `x_from`, `y_from` and `weights`."""

    fields: Fields
    key: Array
    form: Form = field(metadata={"static": True})

    @staticmethod
    def of(fields: Fields, key: Array, form: Form, dtype: np.dtype) -> "Problem":
        """In `dtype`. Integers become a float and what rounding left over, so that centring them is exact."""
        fields = {name: v.astype(dtype) if v.dtype == np.float32 else v for name, v in fields.items()}
        for name, per_unit in zip("xy", form.ticks, strict=True):
            if fields[name].dtype == np.int64:
                value = from_ticks(fields[name], per_unit)
                fields[name], fields[f"{name}_low"] = value.high, value.low
        return Problem(fields, key, form)

    def __getitem__(self, points: Any) -> "Problem":
        return Problem({name: values[points] for name, values in self.fields.items()}, self.key, self.form)

    def __len__(self) -> int:
        return len(self.y)

    def keeping(self, points: Array) -> "Problem":
        """The same problem with all other points absent."""
        return Problem(self.fields | {"y": jnp.where(points, self.y, np.nan)}, self.key, self.form)

    @property
    def x(self) -> Array:
        return self.fields["x"]

    @property
    def y(self) -> Array:
        return self.fields["y"]

    @property
    def dates(self) -> list[Array]:
        """What puts the points in order of time, and perhaps what rounding left over of it. Empty if the rows do."""
        if (column := self.form.design.date_column) is not None:
            return [self.fields[name][:, column] for name in ("x", "x_low") if name in self.fields]
        return [self.fields["dates"]] if "dates" in self.fields else []

    @property
    def present(self) -> Array:
        present = self._everywhere(lambda values: values == values)
        return present & (self.fields["weights"] != 0) if "weights" in self.fields else present

    @property
    def count(self) -> Array:
        return count_of(self.present)

    @property
    def finite(self) -> Array:
        return self._everywhere(jnp.isfinite)

    @property
    def invalid(self) -> Array:
        """Whether a present point holds an infinity, or a weight or error bar that is not positive."""
        usable = self.finite & (self.fields[self.form.weighting] > 0) if self.form.weighting else self.finite
        return count_of(self.present & ~usable) > 0

    def _everywhere(self, test: Callable[[Array], Array]) -> Array:
        result = test(self.y)
        for name, values in self.fields.items():
            if name != "y" and not name.endswith("_low"):
                result &= test(values) if values.ndim == 1 else _all_columns(test, values)
        return result

    def x_from(self, origin: Array) -> Array:
        """x - origin, of shape (n, d), and zero at absent points."""
        return jnp.where(self.present[:, None], self._difference("x", origin), 0)

    def y_from(self, level: Array) -> Array:
        return jnp.where(self.present, self._difference("y", level), 0)

    def _difference(self, name: str, origin: Array) -> Array:
        difference, low = self.fields[name] - origin, self.fields.get(f"{name}_low")
        return difference if low is None else pin(difference) + low

    @property
    def root_weights(self) -> Array:
        """Reciprocal error bars, which stay in range where the weights would not; zero at absent points."""
        if self.form.weighting is None:
            return self.present.astype(self.y.dtype)
        given = jnp.where(self.present, self.fields[self.form.weighting], 1)
        return jnp.where(self.present, 1 / given if self.form.weighting == "sigma" else jnp.sqrt(given), 0)

    @property
    def weights(self) -> Array:
        """Inverse variances: zero at absent points, NaN where they are not positive."""
        if self.form.weighting is None:
            return self.present.astype(self.y.dtype)
        given = jnp.where(self.present, self.fields[self.form.weighting], 1)
        weights = 1 / (given * given) if self.form.weighting == "sigma" else given
        return jnp.where(self.present, jnp.where((given > 0) & (weights > 0), weights, np.nan), 0)


def _all_columns(test: Callable[[Array], Array], values: Array) -> Array:
    """Spelled out for a few columns, since a reduction would not fuse with the sums that use it."""
    if values.shape[1] > FEW_COLUMNS:
        return count_of(~test(values)) == 0
    return functools.reduce(jnp.logical_and, (test(values[:, j]) for j in range(values.shape[1])))
