"""What each kind of plot shows of a fit."""

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.extras import require
from jaxfit.inputs.context import Context, Groups
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array
from jaxfit.report import drawing, tables
from jaxfit.report.drawing import Bounds, Curve, Map, Panel, Points
from jaxfit.report.figures import Axis, room
from jaxfit.report.observations import Observations, Observed, positions
from jaxfit.report.text import number, term_names
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

KINDS = ("line", "residuals", "slope", "loss")
CURVE_POINTS = 200
LONGEST_EQUATION = 48

Index = tuple[int, ...]


def plot(
    fit: "Fit",
    context: Context,
    fitted_sigma: Array | None,
    x: Any,
    y: Any,
    /,
    *,
    kind: str | None = None,
    ax: Any = None,
    sigma: Any = None,
    sigma_x: Any = None,
    groups: Any = None,
    data: Any = None,
    level: float = 0.95,
) -> Any:
    """Draw a fit, and return the Axes, or a flat array of them for a grid.

    `fitted_sigma` is each dataset's error bar, if one was given for all points.
    """
    require("matplotlib", "plot")
    kind = _usual_kind(fit, context, any(given is not None for given in (x, y, data))) if kind is None else kind
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}; got {kind!r}")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")
    if not prod(fit.shape):
        raise ValueError(f"The fit has shape {fit.shape}, so there is nothing to plot")
    if kind in ("slope", "loss") and (sigma is not None or sigma_x is not None):
        raise ValueError(f"kind={kind!r} draws no points, so it takes no error bars")
    if kind == "slope":
        return _slopes(fit, context, x, data, level, ax)

    if kind == "loss":
        shown = [_loss(one)._replace(title=title) for _, one, title in _datasets(fit, context, room(ax))]
    elif context.window is not None:
        raise ValueError(f"kind={kind!r} needs one window and its points: f[i].plot(x[rows], y[rows])")
    else:
        given = {"x": x, "y": y, "sigma": sigma, "sigma_x": sigma_x}
        observed, shown = Observations(context, fit.shape, given, groups, data), []
        for index, one, title in _datasets(fit, context, room(ax)):
            dataset = observed[index]
            if dataset.sigma is None and fitted_sigma is not None:
                dataset = dataset._replace(sigma=fitted_sigma[index])
            if kind == "residuals":
                panel = _residuals(one, dataset, observed)
            else:
                panel = _line(one, context, dataset, observed, level)
            assert panel.points is not None
            points = panel.points._replace(outliers=_outliers(fit, context, index, len(panel.points.x)))
            shown.append(panel._replace(points=points, title=title))
    return drawing.panels(shown, prod(fit.shape), ax, grid=bool(fit.shape))


def _usual_kind(fit: "Fit", context: Context, has_points: bool) -> str:
    is_map = len(fit.shape) == 2 and context.groups is None
    return "slope" if context.window is not None or is_map or (fit.shape and not has_points) else "line"


def _datasets(fit: "Fit", context: Context, limit: int) -> Iterator[tuple[Index, "Fit", str]]:
    """The first datasets, with their places in the batch and their titles."""
    if not fit.shape:
        yield (), fit, ""
        return
    keys = tables.keys(context, fit.shape, np.arange(min(limit, prod(fit.shape))))
    for row, index in enumerate(islice(np.ndindex(fit.shape), limit)):
        title = _title({name: labels[row] for name, labels in keys.items()}) or f"dataset {row}"
        one = fit[index]
        yield index, one, title if one.ok else f"{title} ({Status(int(one.status)).name})"


def _text(label: Any) -> str:
    return str(np.datetime_as_string(label, "auto")) if isinstance(label, np.datetime64) else number(label)


def _title(labels: dict[str, Any]) -> str:
    unnamed = list(labels) in (["group"], ["y"])
    return ", ".join(_text(label) if unnamed else f"{name} = {_text(label)}" for name, label in labels.items())


def _outliers(fit: "Fit", context: Context, index: Index, n: int) -> Array | None:
    """A mask describes the points that were fitted, so other points go unmarked, as do those of a failed fit."""
    if not hasattr(fit, "inliers") or np.isnan(fit.coef[index]).any():
        return None
    groups, place = context.groups, list(index)
    rows = slice(None) if groups is None else np.asarray(groups.codes) == place.pop(context.axis)
    inliers = np.moveaxis(np.asarray(fit.inliers), context.axis, -1)[tuple(place)][rows]
    return ~inliers if len(inliers) == n else None


def _bars(centre: Array, sigma: Array | None) -> Bounds | None:
    return None if sigma is None else (centre - sigma, centre + sigma)


def _extent(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    return np.array([finite.min(), finite.max()]) if finite.size else np.full(2, np.nan)


def _line(fit: "Fit", context: Context, dataset: Observed, observed: Observations, level: float) -> Panel:
    y, name = dataset.y.high, observed.y_name
    if context.form.features > 1:
        fitted = fit.predict(dataset.x)
        ends = _extent(np.where(np.isfinite(y), fitted, np.nan))
        points = Points(fitted, y, y_bars=_bars(y, dataset.sigma))
        return Panel(Axis(f"fitted {name}"), Axis(f"observed {name}"), points, Curve(ends, ends, "observed = fitted"))
    x = dataset.x.high[:, 0]
    points = Points(x, y, None, _bars(y, dataset.sigma), _bars(x, dataset.sigma_x))
    present = np.isfinite(x) & np.isfinite(y)
    drawable = present.any() and not np.isnan(fit.coef).any()
    curve = _curve(fit, context, x[present], y[present], level, observed.x_axis) if drawable else None
    return Panel(observed.x_axis, Axis(name), points, curve)


def _curve(fit: "Fit", context: Context, x: Array, y: Array, level: float, axis: Axis) -> Curve:
    label = _label(fit, context, axis)
    if np.isinf(fit.coef[0]):
        return Curve(np.full(2, fit.point[0]), _extent(y), label)
    if hasattr(fit, "direction") and abs(fit.slope) * np.ptp(x) > 2 * np.ptp(y):
        # A steep line leaves the points through the top and the bottom, and a band in y says nothing about it.
        return Curve(fit.point[0] + (_extent(y) - fit.point[1]) / fit.slope, _extent(y), label)
    along = np.linspace(x.min(), x.max(), CURVE_POINTS)
    at = Double.of(along[:, None])
    band = fit.interval(at, level)
    return Curve(along, fit.predict(at), label, band, _band_label(level))


def _label(fit: "Fit", context: Context, axis: Axis) -> str:
    if axis.seconds is not None:  # an intercept in 1970 tells the reader nothing
        return f"{number(fit.slope, 4)} per {context.per}" if context.form.terms == 1 else context.method.__name__
    equation = str(fit.equation())
    return equation if len(equation) <= LONGEST_EQUATION else context.method.__name__


def _band_label(level: float) -> str:
    return f"{100 * level:g}% confidence"


def _residuals(fit: "Fit", dataset: Observed, observed: Observations) -> Panel:
    x, x_axis, y_axis = dataset.x.high[:, 0], observed.x_axis, Axis(f"residual of {observed.y_name}")
    left = fit.residuals(dataset.x, dataset.y)
    if dataset.x.high.shape[1] > 1:
        x, x_axis = dataset.y.high - left, Axis(f"fitted {observed.y_name}")
        points = Points(x, left, y_bars=_bars(left, dataset.sigma))
    elif np.isinf(fit.coef[0]):  # a vertical line has its residuals in x
        x, left = dataset.y.high, x - fit.point[0]
        x_axis, y_axis = Axis(observed.y_name), Axis(f"residual of {x_axis.label}")
        points = Points(x, left, None, _bars(left, dataset.sigma_x), _bars(x, dataset.sigma))
    else:
        points = Points(x, left, None, _bars(left, dataset.sigma), _bars(x, dataset.sigma_x))
    return Panel(x_axis, y_axis, points, Curve(_extent(x), np.zeros(2)))


def _loss(fit: "Fit") -> Panel:
    if not hasattr(fit, "history"):
        raise ValueError("kind='loss' needs a fit made with GradientDescent(history=True)")
    loss = fit.history
    positive = bool((loss > 0).any() and not (loss < 0).any())
    return Panel(Axis("step", whole=True), Axis("loss"), curve=Curve(np.arange(len(loss)), loss), logarithmic=positive)


def _slopes(fit: "Fit", context: Context, x: Any, data: Any, level: float, ax: Any) -> Any:
    terms = term_names(context)
    names = [f"coefficient of {term}" for term in terms]
    if len(terms) == 1:
        names = [f"slope per {context.per}" if context.x_time else "slope"]
    if len(context.y_names) == 1 and len(fit.shape) == 2 and context.window is None:
        names = [f"{context.y_names[0]}: {name}" for name in names]
    if context.window is not None:
        total = len(names) * prod(fit.shape) // fit.shape[context.axis]
        total *= 1 if context.groups is None else len(fit.labels)
        shown = list(islice(_windows(fit, context, names, x, data, level), room(ax)))
        return drawing.panels(shown, total, ax, grid=total > 1)
    if len(fit.shape) not in (1, 2):
        raise ValueError(f"kind='slope' needs windows or a batch of one or two axes, but the fit has shape {fit.shape}")
    first = list(enumerate(names))[: room(ax)]
    if len(fit.shape) == 2:
        (y_axis, rows, labelled), (x_axis, columns, _) = (
            _batch_axis(context, fit.shape, 0),
            _batch_axis(context, fit.shape, 1),
        )
        grids = [Map(x_axis, y_axis, columns, rows, fit.coef[..., j], name, not labelled) for j, name in first]
        return drawing.maps(grids, len(names), ax)
    (axis, places, _), bounds = _batch_axis(context, fit.shape, 0), fit.conf_int(level)
    shown = []
    for j, name in first:
        points = Points(places, fit.coef[:, j], y_bars=tuple(bounds[:, j + 1].T))
        shown.append(Panel(axis, Axis(name), points, title=f"{name}, {_band_label(level)}"))
    return drawing.panels(shown, len(names), ax, grid=len(names) > 1)


def _batch_axis(context: Context, shape: tuple[int, ...], axis: int) -> tuple[Axis, Array, bool]:
    """An axis of the batch, the places of the datasets along it, and whether those are coordinates."""
    size, dim = shape[axis], tables.dimension_names(context, len(shape))[axis]
    counted, labels = np.arange(size, dtype=float), None
    if context.groups is not None and context.window is None and axis == context.axis % len(shape):
        labels = [", ".join(map(_text, row)) for row in zip(*context.groups.columns.values(), strict=True)]
    elif context.dimensions is not None and dim in context.dimensions.coords:
        coordinate = context.dimensions.coords[dim].values
        if coordinate.dtype.kind in "fiumM":
            known, places = positions(coordinate, str(dim), context.per)
            if (np.diff(places) > 0).all() or (np.diff(places) < 0).all():
                return known, places, True
        labels = list(map(_text, coordinate))
    elif axis == 0 and len(context.y_names) == size > 1:
        dim, labels = "", list(context.y_names)
    elif context.dimensions is None:
        is_series = context.window is not None and axis == context.axis % len(shape)
        dim = "point" if is_series else "dataset" if len(shape) == 1 + context.replaces_axis else f"axis {axis}"
    return Axis(str(dim), names=labels, whole=True), counted, False


def _windows(fit: "Fit", context: Context, names: list[str], x: Any, data: Any, level: float) -> Iterator[Panel]:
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
                label = f"last {context.window:,} points"
                curve = Curve(places[rows], coef[index][rows, j], label, band, _band_label(level))
                title = ", ".join([*series, *group, *([name] if len(names) > 1 else [])])
                yield Panel(axis, Axis(name), curve=curve, title=title)


def _rises(places: Array) -> bool:
    return bool((np.diff(places[np.isfinite(places)]) >= 0).all())


def _place_text(axis: Axis, places: Array, i: int) -> str:
    text = _text(axis.place(places)[i]) if axis.names is None else axis.names[i]
    return f"{axis.label} = {text}" if axis.label else text


def _rows_by_group(groups: Groups | None) -> Iterator[tuple[list[str], Any]]:
    if groups is None:
        yield [], slice(None)
        return
    codes = np.asarray(groups.codes)
    for code in range(len(next(iter(groups.columns.values())))):
        yield [_title({name: labels[code] for name, labels in groups.columns.items()})], codes == code
