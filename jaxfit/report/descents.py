"""The loss curves and paths of descents, and the part of them that an Axes shows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfit.inputs.context import Context
from jaxfit.report.drawing import MOST_LEGEND_LINES, Curve, Layer
from jaxfit.report.figures import Axis
from jaxfit.report.observations import Observations
from jaxfit.report.slopes import slope_name
from jaxfit.report.surfaces import AGREEMENT, Surface
from jaxfit.report.text import label_text
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

LARGEST = 1e100
"""Beyond this, matplotlib's margins and ticks may overflow."""
HEADROOM = 1
"""Beside sound runs, one that diverged stays in view until its loss has risen by so many times its first."""
RUNAWAY = 100
"""Its path ends after a rise of so many times. Later steps would only cross the view and paint it over."""
MARGIN = 0.08
LEVELS, INNERMOST = 14, 0.02
"""The number of contours, and the first one's distance from the minimum, as a part of the paths' longest."""
MOST_DOTTED_STEPS = 200
PROFILE_POINTS = 200
SAME_PLACE = 1e-6
CONTOUR_COLOUR, PATH_WIDTH = "0.75", 1.2
BEHIND_SOUND_RUNS = 2
DESCENDED = (Status.OK, Status.NOT_CONVERGED, Status.DIVERGED)


class Run(NamedTuple):
    losses: np.ndarray
    diverged: bool
    lines: np.ndarray | None = None
    """For a path: the (height, slope) of each loss, with the result last."""
    has_intercept: bool = True

    @property
    def places(self) -> np.ndarray:
        assert self.lines is not None
        return _places(self.lines, self.losses, self.has_intercept)


def _places(lines: np.ndarray, losses: np.ndarray, has_intercept: bool) -> np.ndarray:
    """Where lines go on the Axes. Without an intercept there is one unknown, so the loss takes the other axis."""
    return lines if has_intercept else np.stack([lines[..., 1], losses], axis=-1)


def check(fit: "Fit", context: Context, kind: str) -> None:
    if not hasattr(fit, "history" if kind == "loss" else "path"):
        raise ValueError(f"kind={kind!r} needs a fit made with GradientDescent(history=True)")
    if kind == "path" and context.form.terms != 1:
        raise ValueError(
            f"kind='path' needs a straight line in one x, but the fit has {context.form.terms} coefficients; "
            "use kind='loss', or plot the columns of path.coef"
        )


def _runs_on(ax: Any, paths: bool) -> dict[Any, Run]:
    """The loss curves or the paths of this call and of earlier ones, by their artists."""
    runs = {line: getattr(line, "jaxfit_run", None) for line in ax.lines}
    return {line: run for line, run in runs.items() if run is not None and (run.lines is not None) == paths}


def _stays_within(losses: np.ndarray, rise: float) -> np.ndarray:
    first = np.abs(losses[:1])
    return np.abs(losses - losses[:1]) <= rise * np.where(first > 0, first, 1)


def _in_view(runs: Sequence[Run]) -> list[np.ndarray]:
    """The steps of each run that the view must hold, so that those that diverged do not squash the rest."""
    all_diverged = all(run.diverged for run in runs)
    return [
        (np.abs(run.losses) < LARGEST) & (all_diverged or not run.diverged or _stays_within(run.losses, HEADROOM))
        for run in runs
    ]


def _mark_divergence(line: Any) -> None:
    """A cross at its last point, without which a run that overflowed at once would be invisible."""
    last = np.flatnonzero(np.isfinite(line.get_ydata()))[-1:]
    line.set(marker="x", markevery=list(last), zorder=BEHIND_SOUND_RUNS)


def loss_layer(fit: "Fit") -> Layer:
    losses = np.where(np.isfinite(fit.history), fit.history, np.nan).astype(float)
    curve = Curve(np.arange(len(losses)), losses, run=Run(losses, bool(fit.status == Status.DIVERGED)))
    return Layer(Axis("step", whole=True), Axis("loss"), curve=curve)


def frame_losses(axes: Any) -> Any:
    """Choose the scale and the range of each Axes. Gives `axes`."""
    for ax in np.ravel(axes):
        drawn = _runs_on(ax, paths=False)
        runs = list(drawn.values())
        masks = _in_view(runs)
        seen = np.concatenate([[], *(run.losses[mask] for run, mask in zip(runs, masks, strict=True))])
        if seen.size and any(run.diverged for run in runs):
            ax.dataLim.intervaly = seen.min(), seen.max()
        for line, run in drawn.items():
            if run.diverged:
                _mark_divergence(line)
        if runs:
            ax.set_yscale("log" if (seen > 0).any() and not (seen < 0).any() else "linear")
    return axes


def path_layer(fit: "Fit", context: Context, surface: Surface, observed: Observations) -> Layer:
    axes = Axis(_height_name(surface, observed)), Axis(slope_name(context))
    if not surface.has_intercept:
        axes = axes[1], Axis("loss")
    if fit.status not in DESCENDED:
        return Layer(*axes)
    surface.check(fit.path, fit.history)
    with np.errstate(all="ignore"):
        lines = np.vstack([surface.lines_of(fit.path), surface.lines_of(fit.line)])
    lines[~(np.abs(lines) < LARGEST).all(axis=1)] = np.nan
    diverged = bool(fit.status == Status.DIVERGED)
    if diverged:
        lines[1:][~np.logical_and.accumulate(_stays_within(surface(lines), RUNAWAY))[:-1]] = np.nan
    run = Run(surface(lines), diverged, lines, surface.has_intercept)
    across, up = run.places[:-1].T
    return Layer(*axes, curve=Curve(across, up, run=run))


def _height_name(surface: Surface, observed: Observations) -> str:
    if not surface.origin:
        return "intercept"
    return f"{observed.y_name} at {label_text(observed.x_axis.place(np.array(surface.origin)))}"


def check_contours(axes: Any, surfaces: Sequence[Surface]) -> None:
    """New contours replace the old, so they must be true of the paths that are already there."""
    for ax, surface in zip(() if axes is None else np.ravel(axes), surfaces, strict=False):
        for run in _runs_on(ax, paths=True).values():
            (seen,) = _in_view([run])
            assert run.lines is not None
            old, new = run.losses[seen], surface(run.lines[seen])
            rounding = AGREEMENT**2 * np.abs(old).max(initial=0)
            if run.has_intercept != surface.has_intercept or not np.allclose(new, old, AGREEMENT, rounding):
                raise ValueError(
                    "This Axes holds a path on the contours of another loss. Paths that share an Axes need the same "
                    "points, weights, loss and intercept"
                )


def frame_paths(axes: Any, surfaces: Sequence[Surface]) -> Any:
    """Give each Axes a view of all its paths, with new contours and marks. Gives `axes`."""
    for ax, surface in zip(np.ravel(axes), surfaces, strict=False):
        if drawn := _runs_on(ax, paths=True):
            for artist in ax.get_children():
                if hasattr(artist, "jaxfit_backdrop"):
                    artist.remove()
            for artist in [*_mark_ends(ax, drawn), *_landscape(ax, surface, list(drawn.values()))]:
                artist.jaxfit_backdrop = True
    return axes


def _mark_ends(ax: Any, drawn: dict[Any, Run]) -> list[Any]:
    """A ring at each start, and the last step, which `Fit.path` lacks, to a square at the result."""
    marks = []
    for line, run in drawn.items():
        line.set_linewidth(PATH_WIDTH)
        if run.diverged:
            _mark_divergence(line)
            continue
        if len(drawn) <= MOST_LEGEND_LINES and len(run.losses) <= MOST_DOTTED_STEPS:
            line.set(marker=".", markersize=4)
        style = {"color": line.get_color(), "linewidth": PATH_WIDTH, "markeredgecolor": "black", "zorder": 5}
        marks += ax.plot(*run.places[-2:].T, marker="s", markersize=5, markevery=[-1], **style)
    starts = np.unique([run.places[0] for run in drawn.values()], axis=0)
    marks += ax.plot(*starts.T, "o", color="black", markerfacecolor="white", zorder=6)
    return [*marks, _caption(ax, "start", starts[0])]


def _caption(ax: Any, text: str, place: np.ndarray) -> Any:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 1}
    return ax.annotate(
        text, place, (0, 8), textcoords="offset points", ha="center", fontsize="small", bbox=box, zorder=7
    )


def _landscape(ax: Any, surface: Surface, runs: list[Run]) -> list[Any]:
    """Set the view, and draw the loss in it."""
    masks = _in_view(runs)
    lines = np.vstack([np.asarray(run.lines)[mask] for run, mask in zip(runs, masks, strict=True)])
    if not len(lines):
        return []
    marks, centre = [], surface.minimum
    if centre is None:
        centre = lines[np.argmin(surface(lines))]
    else:
        place = _places(centre, surface(centre), surface.has_intercept)
        marks = [*ax.plot(*place, "+", color="black", markersize=12, zorder=6), _caption(ax, "minimum", place)]
    lines = np.vstack([lines, centre])
    view = _around(_places(lines, surface(lines), surface.has_intercept))
    # First, since the contours reach beyond the view.
    ax.set(xlim=view[:, 0], ylim=view[:, 1])
    if surface.has_intercept:
        return [*marks, *_contours(ax, surface, centre, lines, view)]
    slopes = np.linspace(view[0, 0], view[1, 0], PROFILE_POINTS)
    return [*marks, *ax.plot(slopes, surface(np.c_[np.zeros_like(slopes), slopes]), color=CONTOUR_COLOUR, zorder=1)]


def _around(places: np.ndarray) -> np.ndarray:
    """The lower left and upper right corners of a view."""
    low, high = places.min(axis=0), places.max(axis=0)
    size = np.maximum(np.abs(low), np.abs(high))
    # Places that differ only by rounding have no extent of their own.
    span = np.where(high - low > SAME_PLACE * size, high - low, np.where(size > 0, size, 1))
    return np.array([low - MARGIN * span, high + MARGIN * span])


def _contours(ax: Any, surface: Surface, centre: np.ndarray, lines: np.ndarray, view: np.ndarray) -> list[Any]:
    """Each lies a constant factor farther out, which shows both the floor of a narrow valley and its walls."""
    corners = np.stack(np.meshgrid(*view.T), axis=-1)
    farthest = surface.distance(corners, centre).max()
    nearest = INNERMOST * max(surface.distance(lines, centre).max(), INNERMOST * farthest)
    # A little wider than the levels, or the first and the last would have gaps.
    mesh = surface.rings(centre, nearest / 2, 1.1 * farthest)
    losses = np.ma.masked_invalid(surface(mesh))
    rings = np.linspace(0, len(mesh) - 1, LEVELS + 2).astype(int)[1:-1]
    levels = np.unique(losses[rings].mean(axis=1).compressed())
    if not levels.size:
        return []
    return [ax.contour(*mesh.T, losses.T, levels, colors=CONTOUR_COLOUR, linewidths=0.7, linestyles="solid", zorder=1)]
