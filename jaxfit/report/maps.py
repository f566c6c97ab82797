"""Maps of a coefficient over a batch of two axes."""

import math
import textwrap
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfit.extras import require
from jaxfit.inputs.containers import is_labelled
from jaxfit.inputs.context import Context
from jaxfit.numerics.floats import Array
from jaxfit.report import axes
from jaxfit.report.drawing import first_of
from jaxfit.report.figures import Axis, new_axes
from jaxfit.report.terms import by_term
from jaxfit.significance import adjust_pvalues

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

USUAL_DISCOVERY_RATE = 0.05
LETTER_WIDTH, SHORTEST_LINE = 5, 30
"""In points, and in letters: the label of a colour bar is wrapped to its height."""
DOT_SPACING, DOT_SHARE, LARGEST_DOT = 5.5, 0.4, 3.6
"""Dots lie at least so many points apart. Their width is this share of their spacing, up to so many points."""
RIM_SHARE = 0.15
"""Of a dot's width. A white rim makes it show on dark cells."""


class MapOptions(NamedTuple):
    cmap: Any = None
    vmin: float | None = None
    vmax: float | None = None
    stipple: Any = None

    @property
    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]


class Map(NamedTuple):
    x: Axis
    y: Axis
    columns: Array
    rows: Array
    values: Array
    label: str
    downward: bool
    """The first row goes at the top, as in an image."""
    dots: Array | None
    """The cells to stipple."""
    note: str
    """What the dots mean."""


def stippling(fit: "Fit", context: Context, stipple: Any, terms: Sequence[int]) -> tuple[list[Any], str]:
    """The cells to mark in the map of each term, and a note on what that means."""
    if stipple is None:
        return [None] * len(terms), ""
    if np.ndim(stipple):
        return [_mask(stipple, context, fit.shape)] * len(terms), ""
    rate = USUAL_DISCOVERY_RATE if stipple is True or stipple is np.True_ else stipple
    if not isinstance(rate, Real) or not 0 < float(rate) < 1:
        raise ValueError(f"stipple must be True, a level such as 0.05, or a boolean mask; got {stipple!r}")
    pvalues = by_term(fit, "_pvalue")[..., terms]
    if np.isnan(pvalues).all() and np.any(fit.ok):
        raise ValueError("This fit has no p-values to stipple by; pass a boolean mask as stipple")
    dots = [adjust_pvalues(pvalues[..., j]) <= float(rate) for j in range(len(terms))]
    return dots, f"dots: significant at FDR {100 * float(rate):g}%"


def _mask(given: Any, context: Context, shape: tuple[int, ...]) -> np.ndarray:
    dims = axes.dimension_names(context, len(shape))
    if is_labelled(given) and (context.dimensions is not None or set(given.dims) == set(dims)):
        if set(given.dims) != set(dims):
            raise ValueError(f"stipple has dimensions {given.dims}, but the map has {tuple(dims)}")
        given = given.transpose(*dims)
        for axis, dim in enumerate(dims):
            own = [one.values for one in axes.marks_along(context, len(shape), axis) if one.name == str(dim)]
            if own and dim in given.coords and not np.array_equal(given[dim].values, own[0]):
                raise ValueError(f"stipple and the fit have different {dim!r} coordinates; align them first")
    mask = np.ma.filled(given, False) if np.ma.isMaskedArray(given) else np.asarray(given)
    if mask.dtype != bool or mask.shape != shape:
        raise ValueError(f"stipple needs booleans of shape {shape}, such as p < 0.05; got {mask.dtype} of {mask.shape}")
    return np.asarray(mask)


def draw(shown: Sequence[Map], total: int, ax: Any, options: MapOptions) -> Any:
    """Each map on its own axes, with a colour bar."""
    if ax is not None and np.size(ax) < total:
        raise ValueError(
            f"This fit has a map for each of its {total} coefficients, so ax needs that many Axes; or pass term="
        )
    limits = [_limits(grid.values, options.vmin, options.vmax) for grid in shown]
    chosen = None if options.cmap is None else require("matplotlib", "plot").colormaps.get_cmap(options.cmap)
    panels = new_axes(len(shown)) if ax is None else np.ravel(ax)
    for one, grid, (low, high) in zip(panels, shown, limits, strict=False):
        _map(one, grid, low, high, chosen)
    if note := first_of(len(shown), total):
        panels[0].figure.suptitle(note)
    return ax if ax is not None else panels if total > 1 else panels[0]


def _limits(values: Array, vmin: float | None, vmax: float | None) -> tuple[float, float]:
    """A few wild slopes must not use up the colours. Where both signs occur, zero stays in the middle."""
    finite, low, high = values[np.isfinite(values)], 0.0, 1.0
    if finite.size:
        low, high = np.quantile(finite, 0.01, method="lower"), np.quantile(finite, 0.99, method="higher")
    if low < 0 < high:
        reach = vmax if vmax is not None and vmax > 0 else -vmin if vmin is not None and vmin < 0 else max(-low, high)
        low, high = -reach, reach
    low, high = low if vmin is None else vmin, high if vmax is None else vmax
    if (vmin is not None or vmax is not None) and not -np.inf < low < high < np.inf:
        raise ValueError(f"vmin must lie below vmax, but the colours would run from {low:g} to {high:g}")
    return low, high


def _map(ax: Any, grid: Map, low: float, high: float, colours: Any) -> None:
    finite = grid.values[np.isfinite(grid.values)]
    if colours is None:
        colours = require("matplotlib", "plot").colormaps["RdBu_r" if low < 0 < high else "viridis"]
    if not colours.get_bad()[-1]:  # it has no colour of its own for failed cells
        colours = colours.with_extremes(bad="0.6")
    columns, values = _with_blanks(grid.columns, grid.values, 1)
    rows, values = _with_blanks(grid.rows, values, 0)
    where = grid.x.place(columns), grid.y.place(rows)
    mesh = ax.pcolormesh(*where, values, shading="nearest", cmap=colours, vmin=low, vmax=high, rasterized=True)
    extend = ("neither", "min", "max", "both")[int((finite < low).any()) + 2 * int((finite > high).any())]
    label = textwrap.fill(grid.label, max(int(ax.bbox.height * 72 / ax.figure.dpi / LETTER_WIDTH), SHORTEST_LINE))
    ax.figure.colorbar(mesh, ax=ax, extend=extend).set_label(label, parse_math=False)
    if grid.dots is not None:
        _stipple(ax, grid)
    ax.yaxis.set_inverted(grid.downward)
    grid.x.annotate(ax.xaxis)
    grid.y.annotate(ax.yaxis)


def _stipple(ax: Any, grid: Map) -> None:
    """A dot in each marked cell; where cells are too small for that, in those of them that lie on a lattice."""
    assert grid.dots is not None
    cell = np.array([ax.bbox.height, ax.bbox.width]) * 72 / ax.figure.dpi / grid.values.shape
    down, across = (math.ceil(DOT_SPACING / size) for size in cell)
    i, j = np.nonzero(grid.dots & np.isfinite(grid.values))
    on_lattice = (i % down == down // 2) & ((j + i // down % 2 * (across // 2)) % across == across // 2)
    i, j = i[on_lattice], j[on_lattice]
    width = min(DOT_SHARE * min(cell * (down, across)), LARGEST_DOT)
    where = grid.x.place(grid.columns[j]), grid.y.place(grid.rows[i])
    ax.scatter(*where, width**2, "black", edgecolors="white", linewidths=RIM_SHARE * width)
    if grid.note:
        ax.set_title(grid.note, loc="right", fontsize="x-small")


def _with_blanks(places: Array, values: Array, axis: int) -> tuple[Array, Array]:
    """Empty cells at both sides of a jump in a coordinate, or its neighbours would be painted across it."""
    steps = np.diff(places)
    beside = np.pad(np.abs(steps), 1)
    usual = np.maximum(beside[:-2], beside[2:])
    jumps = np.flatnonzero((np.abs(steps) > 3 * usual) & (usual > 0))
    inward = (np.sign(steps) * usual)[jumps]
    at, added = np.repeat(jumps + 1, 2), np.c_[places[jumps] + inward, places[jumps + 1] - inward].ravel()
    return np.insert(places, at, added), np.insert(values, at, np.nan, axis)
