"""The description of a call, which a `Fit` remembers: its names, labels and dimensions, and none of its numbers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.contract import Form, Method
from jaxfit.inputs.labels import LabelType
from jaxfit.numerics.floats import Array

COLUMNS = "y"
"""The name of the labels that a wide table's columns give to its datasets."""
CATEGORIES = "categories"
SHORTEST_CYCLE = "shortest_cycle"
"""The key under which a periodic transform stores it."""


class ByValue:
    """Equal for equal contents, so that two fits of one form have one tree structure. Arrays have no hash."""

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and _same(self._contents(), other._contents()))

    def __hash__(self) -> int:
        return hash(type(self))

    def _contents(self) -> tuple:
        return tuple(vars(self).values())


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray | jax.Array) and isinstance(b, np.ndarray | jax.Array):
        return a is b or np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "M")
    if type(a) is not type(b):
        return False
    if hasattr(a, "equals"):  # pandas and xarray
        return bool(a.equals(b))
    if isinstance(a, dict):
        return _same(tuple(a.items()), tuple(b.items()))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


@dataclass(frozen=True, eq=False)
class Groups(ByValue):
    columns: dict[str, np.ndarray]
    """The labels, by the name of their column."""
    codes: Array | None
    """The group of each fitted row, where per-point results need it. It may be on a device."""
    rows: int
    types: dict[str, LabelType | None]
    """Those of the columns in their table."""
    by_name: bool
    """The columns were named, so a new table that has them says which group each of its rows is in."""

    def _contents(self) -> tuple:
        return self.columns, self.codes, self.types, self.by_name


@dataclass(frozen=True, eq=False)
class Dimensions(ByValue):
    """The dimensions of the xarray y, and its coordinates that the result keeps."""

    names: tuple
    sample: Any
    coords: Any


@dataclass(frozen=True, eq=False)
class RowIndex(ByValue):
    """The pandas index of a windowed fit's rows."""

    index: Any


@dataclass(frozen=True, eq=False)
class Marks(ByValue):
    """A label for each place along one axis of the batch, such as a column's name or the date of a window."""

    axis: int
    """Counted from the end."""
    name: str
    values: np.ndarray
    type: LabelType | None = None
    """That of the labels in their table."""

    def at(self, places: np.ndarray, axis: int = -1) -> "Marks":
        return replace(self, axis=axis, values=self.values[places])


@dataclass(frozen=True, eq=False)
class Encoding(ByValue):
    """What one side of a formula has learnt from the fitted points, as plain values."""

    kinds: dict[str, str]
    """What each variable held: `CATEGORIES`, or a kind of time."""
    columns: tuple[str, ...]
    levels: dict[str, tuple]
    """Those of each categorical factor."""
    transforms: dict[str, dict]
    """The state of each call such as `center(x)`."""
    zones: dict[str, str]
    """The time zone of each variable that had one."""


@dataclass(frozen=True, eq=False)
class Formula(ByValue):
    text: str
    dot: tuple[str, ...]
    """The columns that "." stands for. They never become part of the text, which is run."""
    variables: tuple[str, ...]
    """The columns that its right side reads."""
    responses: tuple[str, ...]
    intercept: bool
    is_line: bool = False
    """Its right side is one column of numbers or times, which is read as any x is."""
    left: Encoding | None = None
    right: Encoding | None = None


class Context(NamedTuple):
    form: Form
    method: type[Method]
    axis: int = -1
    """Where y had its points, counted from the end. Groups and windows take that place in the result."""
    window: int | str | None = None
    """The number of points; or "expanding", or a length of time in words."""
    groups: Groups | None = None
    x_names: tuple[str, ...] = ()
    y_names: tuple[str, ...] = ()
    per: str = "day"
    x_time: str = ""
    library: str | None = None
    dimensions: Dimensions | None = None
    rows: RowIndex | None = None
    x_times: tuple[str, ...] = ()
    """The kind of time in each column of x, of which `x_time` is the foremost. Fits stored by 0.1.0 have none."""
    y_time: str = ""
    marks: tuple[Marks, ...] = ()
    x_units: tuple[str, ...] = ()
    """Those of each column of x, if any has them."""
    y_units: str = ""
    formula: Formula | None = None

    @property
    def replaces_axis(self) -> bool:
        return self.window is not None or self.groups is not None

    @property
    def columns(self) -> Marks | None:
        """The names of the datasets, if each was a column of a table."""
        return next((one for one in self.marks if one.name == COLUMNS), None)

    @property
    def encodes_x(self) -> bool:
        """Whether x is made from a formula's variables."""
        return self.formula is not None and not self.formula.is_line

    @property
    def y_name(self) -> str:
        return self.y_names[0] if len(self.y_names) == 1 else "y"
