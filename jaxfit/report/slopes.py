"""Plots of the coefficients: along windows, by dataset, and as maps."""

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.inputs.context import Context, Groups
from jaxfit.inputs.windows import EXPANDING
from jaxfit.numerics.floats import Array
from jaxfit.report import drawing, tables
from jaxfit.report.drawing import Curve, Layer, Map, Points, first_of
from jaxfit.report.figures import Axis, is_single, room
from jaxfit.report.observations import positions
from jaxfit.report.styles import Style, Styles
from jaxfit.report.text import band_label, label_text, term_names, title_of

if TYPE_CHECKING:
    from jaxfit.fitted import Fit


def slope_name(context: Context) -> str:
    return f"slope per {context.per}" if context.x_time else "slope"


def plot_slopes(fit: "Fit", context: Context, x: Any, data: Any, level: float, ax: Any, label: Any, colour: Any) -> Any:
    terms = term_names(context)
    names = [f"coefficient of {term}" for term in terms]
    if len(terms) == 1:
        names = [slope_name(context)]
    if len(context.y_names) == 1 and len(fit.shape) == 2 and context.window is None:
        names = [f"{context.y_names[0]}: {name}" for name in names]
    if context.window is not None:
        series = prod(fit.shape) // fit.shape[context.axis] * (1 if context.groups is None else len(fit.labels))
        styles, total = Styles(label, colour, series), series * len(names)
        shown = [
            [layer._replace(style=_for_term(styles[row // len(names)], names, row % len(names), ax))]
            for row, layer in enumerate(islice(_windows(fit, context, names, x, data, level), room(ax)))
        ]
        return drawing.panels(shown, first_of(len(shown), total), ax, grid=total > 1)
    if len(fit.shape) not in (1, 2):
        raise ValueError(f"kind='slope' needs windows or a batch of one or two axes, but the fit has shape {fit.shape}")
    first = list(enumerate(names))[: room(ax)]
    if len(fit.shape) == 2:
        if label is not None or colour is not None:
            raise ValueError("A map's colours are its slopes and it has no legend, so it takes no label or color")
        (y_axis, rows, labelled), (x_axis, columns, _) = (
            _batch_axis(context, fit.shape, 0),
            _batch_axis(context, fit.shape, 1),
        )
        grids = [Map(x_axis, y_axis, columns, rows, fit.coef[..., j], name, not labelled) for j, name in first]
        return drawing.maps(grids, len(names), ax)
    (axis, places, _), bounds = _batch_axis(context, fit.shape, 0), fit.conf_int(level)
    styles = Styles(label, colour, len(places), as_one=True)
    parts = [slice(row, row + 1) for row in range(len(places))] if styles.differ else [slice(None)]

    def layer(j: int, row: int, part: slice) -> Layer:
        points = Points(places[part], fit.coef[part, j], y_bars=tuple(bounds[part, j + 1].T), are_results=True)
        title = f"{names[j]}, {band_label(level)}"
        return Layer(axis, Axis(names[j]), points, title=title, style=_for_term(styles[row], names, j, ax))

    shown = [[layer(j, row, part) for row, part in enumerate(parts)] for j, _ in first]
    return drawing.panels(shown, first_of(len(shown), len(names)), ax, grid=len(names) > 1)


def _for_term(style: Style, names: list[str], j: int, ax: Any) -> Style:
    """Where terms share an Axes, the caller's label alone would not tell them apart."""
    is_ambiguous = style.label and len(names) > 1 and is_single(ax)
    return Style(f"{style.label}, {names[j]}", style.colour) if is_ambiguous else style


def _batch_axis(context: Context, shape: tuple[int, ...], axis: int) -> tuple[Axis, Array, bool]:
    """An axis of the batch, the places of the datasets along it, and whether those are coordinates."""
    size, dim = shape[axis], tables.dimension_names(context, len(shape))[axis]
    counted, labels = np.arange(size, dtype=float), None
    if context.groups is not None and context.window is None and axis == context.axis % len(shape):
        labels = [", ".join(map(label_text, row)) for row in zip(*context.groups.columns.values(), strict=True)]
    elif context.dimensions is not None and dim in context.dimensions.coords:
        coordinate = context.dimensions.coords[dim].values
        if coordinate.dtype.kind in "fiumM":
            known, places = positions(coordinate, str(dim), context.per)
            if (np.diff(places) > 0).all() or (np.diff(places) < 0).all():
                return known, places, True
        labels = list(map(label_text, coordinate))
    elif axis == 0 and len(context.y_names) == size > 1:
        dim, labels = "", list(context.y_names)
    elif context.dimensions is None:
        is_series = context.window is not None and axis == context.axis % len(shape)
        dim = "point" if is_series else "dataset" if len(shape) == 1 + context.replaces_axis else f"axis {axis}"
    return Axis(str(dim), names=labels, whole=True), counted, False


def _windows(fit: "Fit", context: Context, names: list[str], x: Any, data: Any, level: float) -> Iterator[Layer]:
    """A panel for each series, group and term."""
    along = context.axis % len(fit.shape)
    axes = [_batch_axis(context, fit.shape, along)[:2]]
    if x is None and data is not None and len(context.x_names) == 1:
        x = context.x_names[0]
    if x is not None:
        axes.insert(0, positions(x, "x", context.per, data))
    coef = np.moveaxis(np.asarray(fit.coef), along, -2)
    bounds = np.moveaxis(np.asarray(fit.conf_int(level)), along, -3)
    others = [_batch_axis(context, fit.shape, axis) for axis in range(len(fit.shape)) if axis != along]
    for index in np.ndindex(coef.shape[:-2]):
        series = [_place_text(axis, places, i) for (axis, places, _), i in zip(others, index, strict=True)]
        for group, rows in _rows_by_group(context.groups):
            # An x that does not rise, such as a market's returns, is no place along the series.
            usable = (one for one in axes if one[1].shape == (fit.shape[along],) and _rises(one[1][rows]))
            axis, places = next(usable, (Axis("point", whole=True), np.arange(fit.shape[along])))
            for j, name in enumerate(names):
                band = tuple(bounds[index][rows, j + 1].T)
                label = _window_words(context.window)
                curve = Curve(places[rows], coef[index][rows, j], label, band, band_label(level))
                title = ", ".join([*series, *group, *([name] if len(names) > 1 else [])])
                yield Layer(axis, Axis(name), curve=curve, title=title)


def _window_words(window: int | str | None) -> str:
    if isinstance(window, int):
        return f"last {window:,} points"
    return "all points so far" if window == EXPANDING else f"last {window}"


def _rises(places: Array) -> bool:
    return bool((np.diff(places[np.isfinite(places)]) >= 0).all())


def _place_text(axis: Axis, places: Array, i: int) -> str:
    text = label_text(axis.place(places)[i]) if axis.names is None else axis.names[i]
    return f"{axis.label} = {text}" if axis.label else text


def _rows_by_group(groups: Groups | None) -> Iterator[tuple[list[str], Any]]:
    if groups is None:
        yield [], slice(None)
        return
    codes = np.asarray(groups.codes)
    for code in range(len(next(iter(groups.columns.values())))):
        yield [title_of({name: labels[code] for name, labels in groups.columns.items()})], codes == code
