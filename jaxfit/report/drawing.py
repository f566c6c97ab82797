"""Drawing plain values with matplotlib."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfit.extras import require
from jaxfit.numerics.floats import Array
from jaxfit.report.figures import Axis, is_single, legend, new_axes
from jaxfit.report.styles import Style, add_colour_bar

MOST_BARS = 2000
"""More error bars than this, or corners of a band, cannot be told apart and are slow to draw."""
MOST_VECTOR_POINTS = 5000
MOST_LEGEND_LINES = 10
POINT_COLOUR, OUTLIER_COLOUR, CLUTTER_COLOUR = "0.25", "tab:red", "0.7"

Bounds = tuple[Array, Array]


class Points(NamedTuple):
    x: Array
    y: Array
    outliers: Array | None = None
    y_bars: Bounds | None = None
    x_bars: Bounds | None = None
    are_results: bool = False
    """They differ between fits of the same data, so they carry the fit's label and colour."""
    are_shared: bool = False
    """They belong to all the fits on their Axes."""


class Curve(NamedTuple):
    x: Array
    y: Array
    label: str = ""
    band: Bounds | None = None
    band_label: str = ""
    run: Any = None
    """The descent that it shows. Its artist keeps this, so that a later call can frame all the runs on the Axes."""


class Layer(NamedTuple):
    """What one dataset adds to an Axes."""

    x: Axis
    y: Axis
    points: Points | None = None
    curve: Curve | None = None
    title: str = ""
    style: Style = Style()


def panels(shown: Sequence[Sequence[Layer]], note: str, ax: Any = None, grid: bool = False) -> Any:
    """Each sequence of layers on its own Axes, or all on `ax` if that is a single one. `note` heads them."""
    if is_single(ax):
        shown = [[layer for layers in shown for layer in layers]]
    axes = new_axes(len(shown)) if ax is None else np.ravel(ax)
    for one, layers in zip(axes, shown, strict=False):
        _overlay(one, layers, brief=len(shown) > 1 or len(layers) > 1)
    if note and ax is None and grid:
        axes[0].figure.suptitle(note)
    elif note:
        axes[0].set_title(f"{note}\n{axes[0].get_title()}".strip(), fontsize="medium", parse_math=False)
    return ax if ax is not None else axes if grid else axes[0]


def first_of(count: int, total: int) -> str:
    return f"The first {count:,} of {total:,}" if total > count else ""


def _overlay(ax: Any, layers: Sequence[Layer], brief: bool) -> None:
    titles_differ = len({layer.title for layer in layers}) > 1
    styles = [layer.style for layer in layers]
    names = [layer.title if titles_differ and layer.style.label is None else layer.style.label for layer in layers]
    if len(layers) > MOST_LEGEND_LINES:
        # Unlabelled curves in the caller's own colours need no key.
        has_key = styles[0].label is not None or (titles_differ and styles[0].colour is None)
        colours = add_colour_bar(ax, styles, [name or "" for name in names]) if has_key else [s.colour for s in styles]
        styles = [Style("", colour) for colour in colours]
        layers = [layer._replace(curve=layer.curve and layer.curve._replace(band=None)) for layer in layers]
    else:
        styles = [style._replace(label=name) for style, name in zip(styles, names, strict=True)]
    entries: dict[str, Any] = {}
    for layer, style in zip(layers, styles, strict=True):
        entries |= _draw(ax, layer, style, brief, overlaid=len(layers) > 1)
    layers[-1].x.annotate(ax.xaxis)
    layers[-1].y.annotate(ax.yaxis)
    if layers[0].title and not titles_differ:
        ax.set_title(layers[0].title, fontsize="medium", parse_math=False)
    legend(ax, entries)


def _draw(ax: Any, layer: Layer, style: Style, brief: bool, overlaid: bool) -> dict[str, Any]:
    """Gives the layer's entries for the legend."""
    points, curve, colour = layer.points, layer.curve, style.colour
    label = curve.label if style.label is None and curve is not None else style.label
    has_company = overlaid or style.is_given or bool(ax.lines)
    named = None
    entries: dict[str, Any] = {}
    if curve is not None:
        (named,) = ax.plot(layer.x.place(curve.x), curve.y, color=colour, zorder=4)
        named.jaxfit_run, colour = curve.run, named.get_color()
    if points is not None:
        coloured = has_company if points.are_results else overlaid and not points.are_shared
        marks, entries = _points(ax, layer.x, points, colour if coloured else POINT_COLOUR)
        if named is None or (points.are_results and style.label is not None):
            named = marks
    if curve is not None and curve.band is not None and np.isfinite(curve.band).any():
        band = _band(ax, layer.x, curve, colour)
        entries |= {} if brief or style.label is not None else {curve.band_label: band}
    if not label or named is None:
        return entries
    named.set_label(label)
    return {label: named} | entries


def _dots(count: int) -> dict[str, Any]:
    """Every point is drawn and none is translucent, so that one stray among a million still shows."""
    size = float(np.clip(14 / max(count, 1) ** 0.2, 2.4, 5))
    style = {"linestyle": "none", "marker": "o", "markersize": size, "markeredgewidth": 0}
    return style | {"rasterized": count > MOST_VECTOR_POINTS}


def _points(ax: Any, axis: Axis, points: Points, colour: Any) -> tuple[Any, dict[str, Any]]:
    present = np.isfinite(points.x) & np.isfinite(points.y)
    outliers = present & (False if points.outliers is None else points.outliers)
    kept, entries = present & ~outliers, {}
    (marks,) = ax.plot(axis.place(points.x[kept]), points.y[kept], color=colour, zorder=3, **_dots(int(kept.sum())))
    if count := int(outliers.sum()):
        style = _dots(count) | {"color": OUTLIER_COLOUR if colour is POINT_COLOUR else marks.get_color(), "zorder": 2.5}
        style |= {"marker": "x", "markeredgewidth": 1} if count <= MOST_VECTOR_POINTS else {"markersize": 1.2}
        (entries["outliers"],) = ax.plot(axis.place(points.x[outliers]), points.y[outliers], label="outliers", **style)
    rows = np.flatnonzero(present)
    step = max(-(-len(rows) // MOST_BARS), 1)
    rows, bars = rows[::step], None
    style = {"colors": marks.get_color(), "linewidth": 0.8, "alpha": 0.6, "zorder": 2}
    if points.y_bars is not None:
        bars = ax.vlines(axis.place(points.x[rows]), *(end[rows] for end in points.y_bars), **style)
    if points.x_bars is not None:
        bars = ax.hlines(points.y[rows], *(axis.place(end[rows]) for end in points.x_bars), **style)
    if bars is not None and step > 1:
        entries[f"error bars of 1 point in {step:,}"] = bars
    return marks, entries


def _band(ax: Any, axis: Axis, curve: Curve, colour: Any) -> Any:
    assert curve.band is not None
    x, (low, high) = curve.x, curve.band
    if len(x) > MOST_BARS:
        starts = np.linspace(0, len(x) - 1, MOST_BARS).astype(int)
        x, low, high = x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    bottom, top = ax.dataLim.intervaly
    band = ax.fill_between(axis.place(x), low, high, color=colour, alpha=0.25, linewidth=0, zorder=3.5)
    # The band of a poorly known line would otherwise squash the points.
    if (span := top - bottom) > 0:
        ax.dataLim.intervaly = np.clip(ax.dataLim.intervaly, bottom - span, top + span)
    return band


def segments(points: Any, labels: Any, start: Any, end: Any, ax: Any = None) -> Any:
    """One scan's (n, 2) or (n, 3) points coloured by label, with -1 for clutter, and its segments."""
    points, start, end = (np.asarray(values, np.float64) for values in (points, start, end))
    labels = np.asarray(labels)
    if points.ndim != 2 or points.shape[1] not in (2, 3) or labels.shape != points.shape[:1]:
        raise ValueError(
            f"A plot shows one scan: (n, 2) or (n, 3) points and n labels; got {points.shape} and {labels.shape}"
        )
    solid = points.shape[1] == 3
    if ax is None:
        ax = new_axes(1, projection="3d" if solid else None)[0]
    elif solid != (ax.name == "3d"):
        raise ValueError(
            f"Points in {points.shape[1]} dimensions need Axes with{'' if solid else 'out'} a 3d projection"
        )
    present = np.isfinite(points).all(axis=1)
    entries: dict[str, Any] = {}
    style = _dots(int(present.sum()))
    # Grey is kept for clutter.
    colours = [c for c in require("matplotlib", "plot").colormaps["tab10"].colors if len(set(c)) > 1]
    used = np.flatnonzero(np.isfinite(start).all(axis=1) & np.isfinite(end).all(axis=1))
    for k in used:
        colour = colours[k % len(colours)]
        (marks,) = ax.plot(*points[present & (labels == k)].T, color=colour, zorder=3, **style)
        ax.plot(*np.stack([start[k], end[k]]).T, color="black", linewidth=1, zorder=4)
        entries |= {f"line {k}": marks} if len(used) <= MOST_LEGEND_LINES else {}
    if (clutter := present & (labels < 0)).any():
        (entries["clutter"],) = ax.plot(*points[clutter].T, color=CLUTTER_COLOUR, zorder=2, **style)
    ax.set(**{f"{name}label": name for name in "xyz"[: points.shape[1]]})
    ax.set_aspect("equal", adjustable="datalim")
    legend(ax, entries)
    return ax
