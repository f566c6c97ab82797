"""What each kind of plot shows of a fit."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.extras import require
from jaxfit.inputs import times
from jaxfit.inputs.context import SHORTEST_CYCLE, Context
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array
from jaxfit.report import axes, descents, drawing
from jaxfit.report.drawing import Bounds, Curve, Layer, Points, first_of
from jaxfit.report.figures import MOST_PANELS, Axis, is_single, room
from jaxfit.report.maps import MapOptions
from jaxfit.report.observations import Observations, Observed
from jaxfit.report.slopes import plot_slopes
from jaxfit.report.styles import Styles
from jaxfit.report.surfaces import Surface
from jaxfit.report.text import band_label, number, title_of
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

KINDS = ("line", "residuals", "slope", "loss", "path")
USUAL_LEVEL = 0.95
CURVE_POINTS = 200
POINTS_PER_CYCLE, POINTS_PER_STEP, MOST_CURVE_POINTS = 24, 4, 50_000
"""For the curve of a formula: in its shortest known cycle, from one point to the next, and in all."""
LONGEST_EQUATION = 48
NO_CURVE = Curve(np.empty(0), np.empty(0))
"""Keeps the place of a failed fit in the legend."""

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
    level: float = USUAL_LEVEL,
    label: Any = None,
    color: Any = None,
    weights: Any = None,
    loss: Callable | None = None,
    term: Any = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    stipple: Any = None,
) -> Any:
    """Draw a fit, and return the Axes, or a flat array of them for a grid.

    `fitted_sigma` is each dataset's error bar, if one was given for all points.
    """
    require("matplotlib", "plot")
    of_map = MapOptions(cmap, vmin, vmax, None if stipple is False else stipple)
    if kind is None and (term is not None or of_map.given):
        kind = "slope"
    kind = _usual_kind(fit, context, any(given is not None for given in (x, y, data))) if kind is None else kind
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}; got {kind!r}")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")
    if not prod(fit.shape):
        raise ValueError(f"The fit has shape {fit.shape}, so there is nothing to plot")
    if kind in ("slope", "loss") and (sigma is not None or sigma_x is not None):
        raise ValueError(f"kind={kind!r} draws no points, so it takes no error bars")
    if kind == "path" and (sigma_x is not None or level != USUAL_LEVEL):
        raise ValueError("kind='path' draws no error bars or bands, so it takes no sigma_x or level")
    if kind != "path" and (weights is not None or loss is not None):
        raise ValueError("weights and loss describe the contours of kind='path', and have no meaning in other plots")
    if of_map.given and (kind != "slope" or len(fit.shape) != 2 or context.window is not None):
        raise ValueError(f"Only a map, kind='slope' of a batch of two axes, takes {' or '.join(of_map.given)}")
    if kind == "slope":
        return plot_slopes(fit, context, x, data, level, ax, label, color, term, of_map)
    if term is not None:
        raise ValueError(f"term picks a coefficient for kind='slope', and has no meaning for kind={kind!r}")

    total = prod(fit.shape)
    styles = Styles(label, color, total)
    if kind in ("loss", "path"):
        descents.check(fit, context, kind)
    if kind == "loss":
        together = ax is None and (styles.are_given or total > MOST_PANELS)
        layers = _layers(fit, context, styles, room(ax, together), lambda _, one: descents.loss_layer(one))
        return descents.frame_losses(_show(fit, layers, ax, together))
    if context.window is not None:
        raise ValueError(f"kind={kind!r} needs one window and its points: f[i].plot(x[rows], y[rows])")

    given = {"x": x, "y": y, "sigma": sigma, "sigma_x": sigma_x, "weights": weights}
    observed = Observations(context, fit.shape, given, groups, data, fitted_sigma)
    if kind == "path":
        return _paths(fit, context, observed, styles, ax, loss)
    return _with_points(fit, context, observed, styles, ax, kind, level)


def _with_points(
    fit: "Fit", context: Context, observed: Observations, styles: Styles, ax: Any, kind: str, level: float
) -> Any:
    together = observed.are_shared and not np.ndim(ax)

    def layer(index: Index, one: "Fit") -> Layer:
        dataset = observed[index]
        plain = (
            _residuals(one, dataset, observed) if kind == "residuals" else _line(one, context, dataset, observed, level)
        )
        assert plain.points is not None
        are_results = kind == "residuals" or dataset.along is None
        if together and not are_results:  # drawn once, and with no outliers, on which the fits may disagree
            points = None if any(index) else plain.points._replace(are_shared=True)
            return plain._replace(points=points, curve=plain.curve or NO_CURVE)
        outliers = _outliers(fit, context, index, len(plain.points.x))
        return plain._replace(points=plain.points._replace(outliers=outliers, are_results=are_results))

    return _show(fit, _layers(fit, context, styles, room(ax, together), layer), ax, together)


def _paths(fit: "Fit", context: Context, observed: Observations, styles: Styles, ax: Any, loss: Callable | None) -> Any:
    together = not np.ndim(ax) and (observed.are_shared or not fit.shape)
    if is_single(ax) and not together and prod(fit.shape) > 1:
        raise ValueError("Each dataset has contours of its own, so kind='path' needs an Axes for each, or no ax")
    surfaces: list[Surface] = []

    def layer(index: Index, one: "Fit") -> Layer:
        if not (together and surfaces):
            surfaces.append(Surface(observed[index], context, loss))
        return descents.path_layer(one, context, surfaces[-1], observed)

    layers = _layers(fit, context, styles, room(ax, together), layer)
    descents.check_contours(ax, surfaces)
    return descents.frame_paths(_show(fit, layers, ax, together), surfaces)


def _layers(
    fit: "Fit", context: Context, styles: Styles, limit: int, layer: Callable[[Index, "Fit"], Layer]
) -> list[Layer]:
    return [
        layer(index, one)._replace(title=title, style=styles[row])
        for row, (index, one, title) in enumerate(_datasets(fit, context, limit))
    ]


def _show(fit: "Fit", layers: list[Layer], ax: Any, together: bool) -> Any:
    shown = [layers] if together else [[layer] for layer in layers]
    return drawing.panels(shown, first_of(len(layers), prod(fit.shape)), ax, grid=bool(fit.shape) and not together)


def _usual_kind(fit: "Fit", context: Context, has_points: bool) -> str:
    is_map = len(fit.shape) == 2 and context.groups is None
    return "slope" if context.window is not None or is_map or (fit.shape and not has_points) else "line"


def _datasets(fit: "Fit", context: Context, limit: int) -> Iterator[tuple[Index, "Fit", str]]:
    """The first datasets, with their places in the batch and their titles."""
    if not fit.shape:
        yield (), fit, ""
        return
    keys = axes.keys(context, fit.shape, np.arange(min(limit, prod(fit.shape))))
    for row, index in enumerate(islice(np.ndindex(fit.shape), limit)):
        title = title_of({name: labels[row] for name, labels in keys.items()}) or f"dataset {row}"
        one = fit[index]
        yield index, one, title if one.ok else f"{title} ({Status(int(one.status)).name})"


def _outliers(fit: "Fit", context: Context, index: Index, n: int) -> Array | None:
    """A mask describes the points that were fitted, so other points go unmarked, as do those of a failed fit."""
    if not hasattr(fit, "inliers") or np.isnan(fit.intercept[index]) and np.isnan(fit.coef[index]).any():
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


def _line(fit: "Fit", context: Context, dataset: Observed, observed: Observations, level: float) -> Layer:
    y, name = dataset.y.high, observed.y_name
    if dataset.along is None:
        fitted = fit.predict(dataset.x)
        ends = _extent(np.where(np.isfinite(y), fitted, np.nan))
        points = Points(fitted, y, y_bars=_bars(y, dataset.sigma))
        return Layer(Axis(f"fitted {name}"), Axis(f"observed {name}"), points, Curve(ends, ends, "observed = fitted"))
    x = dataset.along
    points = Points(x, y, None, _bars(y, dataset.sigma), _bars(x, dataset.sigma_x))
    present = np.isfinite(x) & np.isfinite(y)
    if observed.draws_a_variable:
        present &= np.isfinite(dataset.x.high).all(axis=1)
        curve = (
            _formula_curve(fit, context, x[present], level, observed.x_axis)
            if present.any() and np.isfinite(fit.intercept)
            else None
        )
        return Layer(observed.x_axis, Axis(name), points, curve)
    drawable = present.any() and not np.isnan(fit.coef).any()
    curve = _curve(fit, context, x[present], y[present], level, observed.x_axis) if drawable else None
    return Layer(observed.x_axis, Axis(name), points, curve)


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
    return Curve(along, fit.predict(at), label, band, band_label(level))


def _formula_curve(fit: "Fit", context: Context, x: Array, level: float, axis: Axis) -> Curve:
    """The fit as a function of its formula's only variable."""
    assert context.formula is not None and context.formula.right is not None
    encoding = context.formula.right
    along = np.unique(x)
    if not encoding.levels:  # between the points there may be no level
        cycle = min((state.get(SHORTEST_CYCLE, np.inf) for state in encoding.transforms.values()), default=np.inf)
        wanted = max(CURVE_POINTS, POINTS_PER_STEP * len(along), POINTS_PER_CYCLE * np.ptp(x) / cycle)
        # Just inside the points, where rounding cannot leave a spline's range.
        along = x.min() + np.ptp(x) * np.linspace(1e-9, 1 - 1e-9, int(min(wanted, MOST_CURVE_POINTS)))
    (time,) = encoding.kinds.values()
    at = times.as_dates(along, context.per, time) if times.are_dates(time) else along
    return Curve(along, fit.predict(at), _label(fit, context, axis), fit.interval(at, level), band_label(level))


def _label(fit: "Fit", context: Context, axis: Axis) -> str:
    if context.formula is not None and context.encodes_x:
        return context.formula.text if len(context.formula.text) <= LONGEST_EQUATION else context.method.__name__
    if axis.seconds is not None:  # an intercept in 1970 tells the reader nothing
        return f"{number(fit.slope, 4)} per {context.per}" if context.form.terms == 1 else context.method.__name__
    equation = str(fit.equation())
    return equation if len(equation) <= LONGEST_EQUATION else context.method.__name__


def _residuals(fit: "Fit", dataset: Observed, observed: Observations) -> Layer:
    x, x_axis, y_axis = dataset.along, observed.x_axis, Axis(f"residual of {observed.y_name}")
    left = fit.residuals(dataset.x, dataset.y)
    if x is None:
        x, x_axis = dataset.y.high - left, Axis(f"fitted {observed.y_name}")
        points = Points(x, left, y_bars=_bars(left, dataset.sigma))
    elif np.isinf(fit.coef[0]):  # a vertical line has its residuals in x
        x, left = dataset.y.high, x - fit.point[0]
        x_axis, y_axis = Axis(observed.y_name), Axis(f"residual of {x_axis.label}")
        points = Points(x, left, None, _bars(left, dataset.sigma_x), _bars(x, dataset.sigma))
    else:
        points = Points(x, left, None, _bars(left, dataset.sigma), _bars(x, dataset.sigma_x))
    return Layer(x_axis, y_axis, points, Curve(_extent(x), np.zeros(2)))
