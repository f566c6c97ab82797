"""What a `Fit` remembers of the call that made it, apart from numbers."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from jaxfit.contract import Form, Grouping, Method


class _ByValue:
    """Equal for equal contents, so that two fits of one form have one tree structure. Arrays have no hash."""

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and _same(self._contents(), other._contents()))

    def __hash__(self) -> int:
        return hash(type(self))

    def _contents(self) -> tuple:
        return tuple(getattr(self, spec.name) for spec in fields(self))  # type: ignore[arg-type]


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if hasattr(a, "equals"):  # pandas and xarray
        return bool(a.equals(b))
    if isinstance(a, dict):
        return _same(tuple(a.items()), tuple(b.items()))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


@dataclass(frozen=True, eq=False)
class Groups(_ByValue):
    columns: dict[str, np.ndarray]
    """The labels, by the name of their column."""
    codes: np.ndarray | None
    """The group of each fitted row, where per-point results need it."""
    rows: int
    types: dict[str, Any] | None = None
    """Those of the columns in their table, as narwhals names them."""
    by_name: bool = False
    """The columns were named, so a new table that has them says which group each of its rows is in."""

    def _contents(self) -> tuple:
        return self.columns, self.codes, self.types, self.by_name


@dataclass(frozen=True, eq=False)
class Dimensions(_ByValue):
    """The dimensions of the xarray y, and its coordinates that the result keeps."""

    names: tuple
    sample: Any
    coords: Any


@dataclass(frozen=True, eq=False)
class Recipe(_ByValue):
    """How to fit the kept data again, for intervals that do not follow from standard errors."""

    axis: int
    grouping: Grouping | None
    window: int | None


@dataclass(frozen=True, eq=False)
class Rows(_ByValue):
    """The pandas index of a windowed fit's rows."""

    index: Any


class Context(NamedTuple):
    form: Form
    method: type[Method]
    axis: int = -1
    """Where y had its points, counted from the end. Groups and windows take that place in the result."""
    window: int | None = None
    groups: Groups | None = None
    x_names: tuple[str, ...] = ()
    y_names: tuple[str, ...] = ()
    per: str = "day"
    x_time: str = ""
    library: str | None = None
    dimensions: Dimensions | None = None
    recipe: Recipe | None = None
    rows: Rows | None = None
    gives_jax: bool = False
    """The input was JAX arrays that the host fitted. Values become JAX arrays when read, as that is slow."""
    x_times: tuple[str, ...] = ()
    """The kind of time in each column of x, of which `x_time` is the foremost. Fits stored by 0.1.0 have none."""
    y_time: str = ""

    @property
    def replaces_axis(self) -> bool:
        return self.window is not None or self.groups is not None
