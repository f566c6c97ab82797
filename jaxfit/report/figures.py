"""Figures, axes and legends whose text is shown as it was written."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfit.extras import require
from jaxfit.numerics.floats import Array

MOST_PANELS = 16
MOST_OVERLAID = 500
MOST_TICKS = 24
MOST_POINTS_AVOIDED = 20_000
"""Among more, finding a free corner for the legend is slow."""


class Axis(NamedTuple):
    """What the numbers along one axis mean."""

    label: str
    seconds: float | None = None
    """They are dates: this many seconds to the unit, from 1970-01-01."""
    names: Sequence[str] | None = None
    """They are positions among these names."""
    whole: bool = False
    """They count things, so no tick goes between them."""

    def place(self, values: Array) -> Array:
        """The values as matplotlib takes them."""
        return values if self.seconds is None else np.rint(values * self.seconds * 1e6).astype("M8[us]")

    def annotate(self, axis: Any) -> None:
        axis.set_label_text(self.label, parse_math=False)
        if self.seconds is not None:
            dates = require("matplotlib.dates", "plot")
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif self.names is not None:
            step = math.ceil(len(self.names) / MOST_TICKS)
            names = self.names[::step]
            crowded = axis.axis_name == "x" and sum(map(len, names)) > 40
            axis.set_ticks(range(0, len(self.names), step), names, parse_math=False, rotation=90 * crowded)
        elif self.whole:
            axis.set_major_locator(require("matplotlib.ticker", "plot").MaxNLocator("auto", integer=True))


def is_single(ax: Any) -> bool:
    """Whether `ax` is one Axes, which takes all datasets."""
    return ax is not None and not np.ndim(ax)


def room(ax: Any, together: bool = False) -> int:
    """How many datasets to draw. `together` says that they share the Axes of a new figure."""
    if np.ndim(ax):
        return int(np.size(ax))
    return MOST_OVERLAID if together or is_single(ax) else MOST_PANELS


def new_axes(count: int, **options: Any) -> np.ndarray:
    """A flat array of `count` axes in a new figure."""
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size = None if count == 1 else (3.4 * columns, 2.6 * rows + 0.3)
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return np.array([figure.add_subplot(rows, columns, place + 1, **options) for place in range(count)])


def legend(ax: Any, entries: Mapping[str, Any]) -> None:
    """Add entries to the legend."""
    old = ax.get_legend()
    shown = {} if old is None else {t.get_text(): h for t, h in zip(old.texts, old.legend_handles, strict=True)}
    handles, labels = ax.get_legend_handles_labels()
    shown = {**shown, **entries} | {k: h for k, h in zip(labels, handles, strict=True) if k not in shown}
    if not shown:
        return
    corner = "best" if sum(len(line.get_xdata()) for line in ax.lines) <= MOST_POINTS_AVOIDED else "upper left"
    # The labels are set afterwards, because matplotlib may drop those that start with an underscore.
    box = ax.legend(list(shown.values()), ["-"] * len(shown), loc=corner, fontsize="small")
    for text, label, handle in zip(box.texts, shown, box.legend_handles, strict=True):
        text.set(text=label, parse_math=False if label in entries else _was_mathematics(old, label))
        if hasattr(handle, "set_markersize"):
            handle.set_markersize(5)


def _was_mathematics(old: Any, label: str) -> bool:
    """The caller's own labels keep their mathtext."""
    return old is None or all(text.get_parse_math() for text in old.texts if text.get_text() == label)
