"""The labels and colours that tell overlaid fits apart."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfit.extras import require
from jaxfit.report.figures import Axis
from jaxfit.report.text import label_text

LABEL_DIGITS, ALL_DIGITS = 4, 17
SWEEP_COLOURS = (("viridis", 0, 0.92), ("autumn", 0, 0.75), ("cool", 0, 1), ("copper", 0, 1))
"""For each further sweep on one Axes: a colour map, and the part of it that shows against white."""
SHADES = 1024


class Style(NamedTuple):
    """What the caller asked for one dataset."""

    label: str | None = None
    colour: Any = None
    value: float | None = None
    """The label, if it was a number."""

    @property
    def is_given(self) -> bool:
        return self.label is not None or self.colour is not None


class Styles:
    """`label` and `color`, dealt out among `count` datasets. With `as_one`, a single label may name them all."""

    def __init__(self, label: Any, colour: Any, count: int, as_one: bool = False) -> None:
        self._labels = np.array([None]) if label is None else _labels(label)
        if label is not None and len(self._labels) != count and not (as_one and len(self._labels) == 1):
            raise ValueError(f"label needs one entry for each dataset, {count:,} in all; got {len(self._labels):,}")
        self._colours = [None] if colour is None else _colours(colour)
        if len(self._colours) not in (1, count):
            raise ValueError(
                f"color needs one colour, or one for each dataset, {count:,} in all; got {len(self._colours):,}"
            )
        self._digits = _digits(self._labels)
        self.are_given = label is not None or colour is not None
        self.differ = len(self._labels) > 1 or len(self._colours) > 1

    def __getitem__(self, row: int) -> Style:
        label, colour = self._labels[row % len(self._labels)], self._colours[row % len(self._colours)]
        value = float(label) if self._labels.dtype.kind in "fiu" else None
        return Style(None if label is None else label_text(label, self._digits), colour, value)


def _labels(given: Any) -> np.ndarray:
    is_collection = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "shape")
    return np.asarray(list(given) if is_collection else given).ravel()


def _digits(labels: np.ndarray) -> int:
    """As few as tell the labels apart."""
    distinct = np.unique(labels) if labels.dtype.kind == "f" else ()
    enough = (d for d in range(LABEL_DIGITS, ALL_DIGITS) if len({label_text(v, d) for v in distinct}) == len(distinct))
    return next(enough, ALL_DIGITS)


def _colours(given: Any) -> list[Any]:
    """A flat list of colours, from one colour or from sequences of them."""
    given = np.asarray(given).tolist() if hasattr(given, "shape") else given
    if require("matplotlib.colors", "plot").is_color_like(given):
        return [tuple(given) if isinstance(given, list) else given]
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ValueError(f"color needs matplotlib's colours, such as 'red' or (1, 0, 0); got {given!r}")
    return [colour for part in given for colour in _colours(part)]


def add_colour_bar(ax: Any, styles: Sequence[Style], names: Sequence[str]) -> list[Any]:
    """The key to more datasets than a legend can hold. Gives the colour of each."""
    colors, cm = require("matplotlib.colors", "plot"), require("matplotlib.cm", "plot")
    chosen = [style.colour for style in styles if style.colour is not None]
    values = np.array([style.value for style in styles], float)
    by_value = not chosen and np.isfinite(values).all() and np.ptp(values) > 0
    if by_value:
        scale = (colors.LogNorm if _is_geometric(values) else colors.Normalize)(values.min(), values.max())
    else:
        values, scale = np.arange(len(styles)), colors.Normalize(-0.5, len(styles) - 0.5)
    shades = cm.ScalarMappable(scale, colors.ListedColormap(chosen or _unused_shades(ax)))
    bar = ax.figure.colorbar(shades, ax=ax)
    bar.ax.jaxfit_key_of = ax
    if not by_value:
        Axis("", names=names).annotate(bar.ax.yaxis)
    return chosen or [tuple(colour) for colour in shades.to_rgba(values)]


def _is_geometric(values: np.ndarray) -> bool:
    """Whether their logarithms are spread more evenly than they are."""

    def widest_gap(places: np.ndarray) -> float:
        return float(np.diff(np.sort(places)).max() / np.ptp(places))

    return bool(values.min() > 0) and widest_gap(np.log(values)) < widest_gap(values)


def _unused_shades(ax: Any) -> list[Any]:
    earlier = sum(getattr(other, "jaxfit_key_of", None) is ax for other in ax.figure.axes)
    name, first, last = SWEEP_COLOURS[earlier % len(SWEEP_COLOURS)]
    return list(require("matplotlib", "plot").colormaps[name](np.linspace(first, last, SHADES)))
