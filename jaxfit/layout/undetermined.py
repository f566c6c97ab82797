"""Fits in which a dataset may leave terms undetermined, as a group does that lacks a level of a category.

As in R's `lm`, a column that is a combination of those before it is dropped, and its coefficient is NaN. Only the
datasets that failed are looked at. Their other columns are moved together and solved again, so no method takes part.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.contract import NO_TICKS, Data, Design, Errors, Estimate, Fields, Grouping, Method, Output
from jaxfit.layout.grouping import buckets, group_sizes, places_in_group, rows_by_group
from jaxfit.layout.host.loading import gap
from jaxfit.layout.lazy import solve_lazy
from jaxfit.layout.solving import solve
from jaxfit.layout.spans import SPANS, Spans
from jaxfit.numerics.floats import Array
from jaxfit.status import Status

ALIASED = 1e-11
"""The share of a column, left by those before it, below which it is only their rounding."""
CONSTANT_TO = 1e-6
"""The share of its value that stands in for the spread of a constant column."""
VALUES_AT_ONCE = 2**22


class Runs(NamedTuple):
    """The rows of each dataset: `order[start : start + length]`. Both have the batch's axes, and one of fits."""

    order: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


class Aliasing(NamedTuple):
    """Of each dataset's columns."""

    kept: np.ndarray
    anchor: np.ndarray
    """A point at which the relations hold."""
    relations: np.ndarray
    """(terms, terms): row j gives the dropped column j, less the anchor, from the kept ones."""
    spread: np.ndarray
    is_solvable: np.ndarray


def solve_determined(
    data: Data,
    method: Method,
    key: Array,
    grouping: Grouping | None = None,
    window: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """As `solve`. If terms were dropped, the extra "aliases" has a row for each that is zero on what is determined."""
    if all(isinstance(values, np.ndarray | jax.Array) for values in data.fields.values()):
        return _completed(solve(data, method, key, grouping, window, progress), data, method, key, grouping, window)
    estimate = solve_lazy(data, partial(_solve_block, method=method, key=key, grouping=grouping, window=window))
    if not estimate.extras["aliases"].any():
        del estimate.extras["aliases"]
    return estimate


def _solve_block(data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None) -> Estimate:
    return _with_aliases(solve_determined(data, method, key, grouping, window, progress=False))


def _with_aliases(estimate: Estimate) -> Estimate:
    """With room for them; and for errors, which a fit of more terms than points keeps as one column of NaN."""
    coef, errors = estimate.coef, estimate.errors
    none = np.zeros((*coef.shape, coef.shape[-1]), coef.dtype)
    if errors.root.shape != none.shape:
        errors = Errors(errors.level_error, errors.level_root + none[..., 0], errors.root + none)
    return estimate._replace(errors=errors, extras={"aliases": none} | estimate.extras)


def _completed(
    estimate: Estimate, data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None
) -> Estimate:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(estimate)):
        return estimate
    status = np.asarray(estimate.status)
    failed = (status != Status.OK) | ~np.isfinite(estimate.coef).all(axis=-1)
    failed &= (status != Status.INVALID_DATA) & (np.asarray(estimate.n_obs) > 1)
    if not failed.any():
        return estimate

    runs, whole = _runs(data, grouping, window), None
    fields: Fields = {name: np.asarray(values) for name, values in data.fields.items() if name != SPANS}
    for datasets, series, rows in _pieces(np.flatnonzero(failed), runs, data.form.terms, method.tolerates_padding):
        points = _gathered(fields, data, series, rows)
        aliasing = _aliasing(points, data.form.intercept)
        for members, columns in _alike(aliasing, data.form.design, method):
            if (reduced := method.for_terms(columns[0])) is None:
                continue
            own = {name: values[members] for name, values in points.items()}
            part = _solve_columns(own, columns, data, reduced, key)
            whole = whole or _with_aliases(estimate.map(partial(np.array, order="C")))
            found = Aliasing(*(one[members] for one in aliasing))
            _write(whole, datasets[members], _widened(part, columns, found, whole, method.outputs(data.form)))
            for name, values in part.per_point.items():
                _write_points(whole.per_point[name], values, datasets[members], series[members], rows[members], window)
    if whole is None:
        return estimate
    return jax.device_put(whole) if isinstance(estimate.status, jax.Array) else whole


def _runs(data: Data, grouping: Grouping | None, window: int | None) -> Runs:
    grouping = (
        Grouping(np.zeros(data.n, int), 1) if grouping is None else Grouping(np.asarray(grouping.codes), grouping.size)
    )
    order, sizes = np.asarray(rows_by_group(grouping.codes)), group_sizes(grouping)
    if window is None:
        stops, lengths = np.cumsum(sizes), sizes
    elif SPANS in data.fields:
        stops, lengths = np.argsort(order) + 1, np.asarray(Spans.of(data.fields[SPANS]).length)
    else:
        stops = np.argsort(order) + 1
        lengths = np.where(places_in_group(grouping.codes[order], sizes)[stops - 1] >= window - 1, window, 0)
    shape = (*data.batch, len(stops))
    return Runs(order, np.broadcast_to(stops - lengths, shape), np.broadcast_to(lengths, shape))


def _pieces(datasets: np.ndarray, runs: Runs, terms: int, pads: bool) -> Iterator[tuple[np.ndarray, ...]]:
    """Datasets of similar lengths, the series of each, and their rows with -1 for padding."""
    series, starts, lengths = datasets // runs.starts.shape[-1], runs.starts.flat[datasets], runs.lengths.flat[datasets]
    for shortest, length, _ in buckets(lengths, pads):
        members = np.flatnonzero((lengths >= max(shortest, 1)) & (lengths <= length))
        step, along = max(VALUES_AT_ONCE // (max(length, terms) * terms), 1), np.arange(length)
        for own in (members[start : start + step] for start in range(0, len(members), step)):
            rows = runs.order.take(starts[own, None] + along, mode="clip")
            yield datasets[own], series[own], np.where(along < lengths[own, None], rows, -1)


def _gathered(fields: Fields, data: Data, series: np.ndarray, rows: np.ndarray) -> Fields:
    index = [one[:, None] for one in np.unravel_index(series, data.batch)] if data.batch else []
    points = {
        name: np.broadcast_to(values, data.batch + values.shape[len(index) :])[(*index, rows)]
        for name, values in fields.items()
    }
    y = points["y"]
    points["y"] = np.where(rows < 0, gap(y.dtype), y)
    return points


def _aliasing(points: Fields, intercept: bool) -> Aliasing:
    """Gram-Schmidt on the present points, in the order of the columns."""
    present = np.asarray(points.get("weights", 1) != 0)
    for values in points.values():
        present = present & ~np.isnan(values).reshape(*values.shape[:2], -1).any(axis=-1)
    x, first = np.asarray(points["x"], float), (np.arange(len(present)), present.argmax(axis=1))
    anchor = x[first] * intercept
    with np.errstate(all="ignore"):
        offsets = x - anchor[:, None]
        if "x_low" in points:
            offsets += points["x_low"] - points["x_low"][first][:, None] * intercept
        columns = np.ascontiguousarray(np.where(present[..., None], offsets, 0).swapaxes(1, 2))
        spread = np.abs(columns).max(axis=-1)
        units = np.where(spread > 0, spread, 1)
        columns /= units[..., None]
        # Far from zero, a column is rounded more coarsely than its spread suggests.
        rounding = 8 * np.finfo(points["x"].dtype).eps * (1 + np.abs(anchor) / units)
        if "x_low" in points:
            rounding = np.where(points["x_low"].any(axis=1), 0, rounding)
        kept, mixes = _orthogonalise(columns, np.maximum(rounding, ALIASED) * np.sqrt(present.sum(axis=1))[:, None])
        relations = np.where(kept[:, None, :] & ~kept[..., None], -mixes * units[..., None] / units[:, None, :], 0)
    # Where the points run out, any column would be a combination of the first few, so that shows nothing.
    has_points = (present.sum(axis=1) > kept.sum(axis=1) + intercept) | (kept | (spread == 0)).all(axis=1)
    is_solvable = has_points & ~kept.all(axis=1) & (kept.any(axis=1) | intercept) & np.isfinite(spread).all(axis=1)
    spread = np.where(spread > 0, spread, np.where(anchor == 0, 1, CONSTANT_TO * np.abs(anchor)))
    return Aliasing(kept, anchor, relations, spread, is_solvable)


def _orthogonalise(columns: np.ndarray, blur: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the (datasets, terms, n) columns to keep; and what is left of each, as a mix of the given ones."""
    count, terms, _ = columns.shape
    kept, mixes = np.zeros((count, terms), bool), np.tile(np.eye(terms), (count, 1, 1))
    inverse_squares = np.zeros((count, terms))
    for j in range(terms):
        for _ in range(2):  # the second pass removes the rounding of the first
            shares = (columns[:, :j] @ columns[:, j, :, None]).swapaxes(1, 2) * inverse_squares[:, None, :j]
            columns[:, j] -= (shares @ columns[:, :j])[:, 0]
            mixes[:, j] -= (shares @ mixes[:, :j])[:, 0]
        square = (columns[:, j] ** 2).sum(axis=1)
        kept[:, j] = square > ((mixes[:, j] * blur) ** 2).sum(axis=1)
        inverse_squares[:, j] = np.where(kept[:, j], 1 / square, 0)
    return kept, mixes


def _alike(aliasing: Aliasing, design: Design, method: Method) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The datasets that can be one batch, and the columns that each keeps."""
    solvable = np.flatnonzero(aliasing.is_solvable)
    kept = aliasing.kept[solvable]
    traits = [kept.sum(axis=1)]
    if (date := design.date_column) is not None:
        traits.append(np.where(kept[:, date], kept[:, :date].sum(axis=1), -1))
    has_term_settings = any(np.ndim(leaf) for leaf in jax.tree.leaves(method))
    kinds = np.unique(kept if has_term_settings else np.stack(traits, axis=1), axis=0, return_inverse=True)[1].ravel()
    for kind in np.unique(kinds):
        own = kinds == kind
        yield solvable[own], np.nonzero(kept[own])[1].reshape(own.sum(), kept[own][0].sum())


def _solve_columns(points: Fields, columns: np.ndarray, data: Data, method: Method, key: Array) -> Estimate:
    """With no columns, the intercept is fitted as the coefficient of a column of ones."""
    (count, rank), design = columns.shape, data.form.design
    absent = np.isnan(points["x"]).any(axis=-1, keepdims=True)
    fields = {name: np.take_along_axis(v, columns[:, None], -1) if v.ndim == 3 else v for name, v in points.items()}
    fields["x"] = np.where(absent, np.nan, fields["x"] if rank else 1.0)
    if not rank:
        fields.pop("x_low", None)
    date_column = next((place for place, column in enumerate(columns[0]) if column == design.date_column), None)
    design = Design(max(rank, 1), 1, design.intercept and rank > 0, False, date_column)
    form = data.form._replace(design=design, ticks=(NO_TICKS[0], data.form.ticks[1]))
    return solve(Data(fields, (count,), absent.shape[1], form, data.dtype), method, key, progress=False)


def _widened(
    part: Estimate, columns: np.ndarray, aliasing: Aliasing, like: Estimate, outputs: dict[str, Output]
) -> Estimate:
    """The estimates of the kept columns as those of all. A dropped term has no error, so that it adds none."""
    (count, rank), terms = columns.shape, aliasing.kept.shape[1]
    if not rank:
        mean, error, nothing = part.coef[:, 0], np.abs(part.errors.root[:, 0, 0]), part.coef[:, :0]
        errors = Errors(error, nothing, nothing[:, :, None])
        r2 = np.where(np.isnan(part.r2), np.nan, 0.0)
        part = part._replace(coef=nothing, origin=nothing, intercept=mean, level=mean, errors=errors, r2=r2)

    def spread(values: Array, fill: float, start: int = 0, width: int = terms) -> np.ndarray:
        """Along the last axis, where the terms begin at `start`."""
        whole = np.full((*values.shape[:-1], width), fill)
        after = width - start - terms
        whole[..., :start], whole[..., width - after :] = values[..., :start], values[..., values.shape[-1] - after :]
        places = columns.reshape(count, *[1] * (values.ndim - 2), rank) + start
        np.put_along_axis(whole, places, values[..., start : start + rank], -1)
        return whole

    def padded(values: Array) -> np.ndarray:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, terms - values.shape[-1])])

    root = padded(spread(part.errors.root.swapaxes(1, 2), 0.0).swapaxes(1, 2))
    offsets = np.where(aliasing.kept, spread(part.origin, 0.0) - aliasing.anchor, 0)
    implied = aliasing.anchor + (aliasing.relations @ offsets[..., None])[..., 0]
    aliases = (np.eye(terms) * ~aliasing.kept[..., None] - aliasing.relations) / aliasing.spread[..., None]
    extras = {"aliases": aliases}
    for name, output in outputs.items():
        if name in part.extras and output.first_term is not None:
            extras[name] = spread(part.extras[name], np.nan, output.first_term, output.shape[-1])
        elif name in part.extras and part.extras[name].shape[1:] == output.shape:
            extras[name] = part.extras[name]
    return part._replace(
        coef=spread(part.coef, np.nan),
        origin=np.where(aliasing.kept, spread(part.origin, 0.0), implied),
        errors=Errors(part.errors.level_error, padded(part.errors.level_root), root),
        extras={name: extras.get(name, np.nan) for name in like.extras},
    )


def _write(whole: Estimate, datasets: np.ndarray, part: Estimate) -> None:
    rank = whole.status.ndim
    targets, sources = (jax.tree.leaves(one._replace(per_point={})) for one in (whole, part))
    for target, values in zip(targets, sources, strict=True):
        target.reshape(-1, *target.shape[rank:])[datasets] = values


def _write_points(
    whole: Any,
    values: Array,
    datasets: np.ndarray,
    series: np.ndarray,
    rows: np.ndarray,
    window: int | None,
) -> None:
    flat = whole.reshape(-1, whole.shape[-1])
    if window is None:
        flat[np.broadcast_to(series[:, None], rows.shape)[rows >= 0], rows[rows >= 0]] = values[rows >= 0]
    else:
        flat[datasets, : values.shape[1]] = values
