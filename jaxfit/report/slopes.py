"""Plots of the coefficients: along windows, by dataset, and as maps."""

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.inputs.context import COLUMNS, Context, Groups
from jaxfit.inputs.times import are_dates
from jaxfit.inputs.windows import EXPANDING
from jaxfit.numerics.floats import Array
from jaxfit.report import axes, drawing, maps
from jaxfit.report.drawing import Curve, Layer, Points, first_of
from jaxfit.report.figures import Axis, is_single, room
from jaxfit.report.maps import Map, MapOptions
from jaxfit.report.observations import positions
from jaxfit.report.styles import Style, Styles
from jaxfit.report.terms import by_term, positions_of, term_units
from jaxfit.report.text import band_label, label_text, term_names, title_of

if TYPE_CHECKING:
    from jaxfit.fitted import Fit


def slope_name(context: Context) -> str:
    return f"slope per {context.per}" if context.x_time else "slope"


def _titles(context: Context) -> list[str]:
    """Of the intercept and each coefficient, with their units."""
    terms, units = term_names(context), term_units(context)
    names = ["intercept", *(["slope"] if len(terms) == 1 else [f"coefficient of {term}" for term in terms])]
    forms = ["{} {}" if one.startswith("per ") else "{} ({})" if one else "{}" for one in units]
    return [form.format(name, one) for form, name, one in zip(forms, names, units, strict=True)]


def plot_slopes(
    fit: "Fit",
    context: Context,
    x: Any,
    data: Any,
    level: float,
    ax: Any,
    label: Any,
    colour: Any,
    term: Any,
    of_map: MapOptions,
) -> Any:
    chosen = list(range(1, context.form.terms + 1)) if term is None else positions_of(context, term)
    titles = _titles(context)
    names = [titles[j] for j in chosen]
    if len(context.y_names) == 1 and len(fit.shape) == 2 and context.window is None:
        names = [f"{context.y_names[0]}: {name}" for name in names]
    if context.window is not None:
        series = prod(fit.shape) // fit.shape[context.axis] * (1 if context.groups is None else len(fit.labels))
        styles, total = Styles(label, colour, series), series * len(names)
        shown = [
            [layer._replace(style=_for_term(styles[row // len(names)], names, row % len(names), ax))]
            for row, layer in enumerate(islice(_windows(fit, context, chosen, names, x, data, level), room(ax)))
        ]
        return drawing.panels(shown, first_of(len(shown), total), ax, grid=total > 1)
    if len(fit.shape) not in (1, 2):
        raise ValueError(f"kind='slope' needs windows or a batch of one or two axes, but the fit has shape {fit.shape}")
    first, coef = list(enumerate(names))[: room(ax)], by_term(fit)[..., chosen]
    if len(fit.shape) == 2:
        if label is not None or colour is not None:
            raise ValueError("A map's colours are its slopes and it has no legend, so it takes no label or color")
        (y_axis, rows, labelled), (x_axis, columns, _) = (
            _batch_axis(context, fit.shape, 0),
            _batch_axis(context, fit.shape, 1),
        )
        dots, note = maps.stippling(fit, context, of_map.stipple, chosen)
        grids = [
            Map(x_axis, y_axis, columns, rows, coef[..., j], name, not labelled, dots[j], note) for j, name in first
        ]
        return maps.draw(grids, len(names), ax, of_map)
    (axis, places, _), bounds = _batch_axis(context, fit.shape, 0), np.asarray(fit.conf_int(level))[..., chosen, :]
    styles = Styles(label, colour, len(places), as_one=True)
    parts = [slice(row, row + 1) for row in range(len(places))] if styles.differ else [slice(None)]

    def layer(j: int, row: int, part: slice) -> Layer:
        points = Points(places[part], coef[part, j], y_bars=tuple(bounds[part, j].T), are_results=True)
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
    size, dim = shape[axis], axes.dimension_names(context, len(shape))[axis]
    marks = {one.name: one.values for one in axes.marks_along(context, len(shape), axis)}
    counted, labels = np.arange(size, dtype=float), None
    if context.groups is not None and context.window is None and axis == context.axis % len(shape):
        labels = [", ".join(map(label_text, row)) for row in zip(*context.groups.columns.values(), strict=True)]
    elif (own := marks.get(str(dim))) is not None and dim == COLUMNS and context.dimensions is None:
        dim, labels = "", list(map(label_text, own))
    elif own is not None:
        if own.dtype.kind in "fiumM":
            known, places = positions(own, str(dim), context.per)
            is_series = context.window is not None and axis == context.axis % len(shape)  # groups may share dates
            if is_series or (np.diff(places) > 0).all() or (np.diff(places) < 0).all():
                return known, places, True
        labels = list(map(label_text, own))
    elif context.dimensions is None:
        is_series = context.window is not None and axis == context.axis % len(shape)
        dim = "point" if is_series else "dataset" if len(shape) == 1 + context.replaces_axis else f"axis {axis}"
    return Axis(str(dim), names=labels, whole=True), counted, False


def _windows(
    fit: "Fit", context: Context, chosen: list[int], names: list[str], x: Any, data: Any, level: float
) -> Iterator[Layer]:
    """A panel for each series, group and term."""
    along = context.axis % len(fit.shape)
    choices = [_batch_axis(context, fit.shape, along)[:2]]
    if x is None and data is not None and context.formula is not None and context.formula.right is not None:
        x = next((name for name, kind in context.formula.right.kinds.items() if are_dates(kind)), None)
    elif x is None and data is not None and len(context.x_names) == 1:
        x = context.x_names[0]
    if x is not None:
        choices.insert(0, positions(x, "x", context.per, data))
    coef = np.moveaxis(by_term(fit)[..., chosen], along, -2)
    bounds = np.moveaxis(np.asarray(fit.conf_int(level))[..., chosen, :], along, -3)
    others = [_batch_axis(context, fit.shape, axis) for axis in range(len(fit.shape)) if axis != along]
    for index in np.ndindex(coef.shape[:-2]):
        series = [_place_text(axis, places, i) for (axis, places, _), i in zip(others, index, strict=True)]
        for group, rows in _rows_by_group(context.groups):
            # An x that does not rise, such as a market's returns, is no place along the series.
            usable = (one for one in choices if one[1].shape == (fit.shape[along],) and _rises(one[1][rows]))
            axis, places = next(usable, (Axis("point", whole=True), np.arange(fit.shape[along])))
            for j, name in enumerate(names):
                band = tuple(bounds[index][rows, j].T)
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
