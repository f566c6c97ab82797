"""Labels in an index, turned into positions. Whole numbers are always positions."""

import datetime
from contextlib import suppress
from typing import Any

import numpy as np

from jaxfit.inputs.context import Context, Marks
from jaxfit.inputs.tables import ColumnError
from jaxfit.report import axes
from jaxfit.report.text import label_text

MOST_LABELS_LISTED = 10


def _is_label(part: Any) -> bool:
    return isinstance(part, str | datetime.date | np.datetime64)


def _holds_labels(part: Any) -> bool:
    is_text = isinstance(part, np.ndarray) and part.dtype.kind in "UOM" and part.ndim == 1
    return _is_label(part) or ((is_text or isinstance(part, list | tuple)) and any(map(_holds_labels, part)))


def by_position(index: Any, context: Context, shape: tuple[int, ...]) -> Any:
    """A lone label, or a list of them, finds its own axis. In a tuple, each belongs to the axis where it stands."""
    if not shape or not _holds_labels(index):
        return index
    rank = len(shape)
    marks = [axes.marks_along(context, rank, axis) for axis in range(rank)]
    columns = 0 if context.groups is None else len(context.groups.columns)
    if isinstance(index, tuple) and len(index) != columns:
        used = [part for part in index if part is not None]
        if len(used) - any(part is Ellipsis for part in used) > rank:
            raise IndexError(f"Too many indices for a fit of shape {shape}: {index!r}")
        parts, axis = [], 0
        for part in index:
            parts.append(_positions(part, marks[axis], context) if _holds_labels(part) else part)
            axis += rank - len(used) + 1 if part is Ellipsis else part is not None
        return tuple(parts)
    first = index[0] if isinstance(index, list | np.ndarray) else index
    having = [axis for axis in range(rank) if _matches(first, marks[axis]).size]
    if len(having) > 1:
        raise ColumnError(f"{first!r} is a label on several axes; say which, as in f[:, {first!r}]")
    if not having:
        raise _unknown(first, [one for found in marks for one in found])
    return (*[slice(None)] * having[0], _positions(index, marks[having[0]], context))


def _positions(part: Any, marks: list[Marks], context: Context) -> Any:
    if isinstance(part, list | np.ndarray):
        return np.concatenate([np.atleast_1d(_positions(label, marks, context)) for label in part])
    if not (found := _matches(part, marks)).size:
        raise _unknown(part, marks)
    has_repeats = context.groups is not None and (context.window is not None or len(context.groups.columns) > 1)
    is_partial = has_repeats and marks[0].axis == context.axis and (context.window or not isinstance(part, tuple))
    return found if is_partial or found.size > 1 else int(found[0])


def _matches(label: Any, marks: list[Marks]) -> np.ndarray:
    """A tuple has a value for each column of labels; anything else is sought in one column after another."""
    if isinstance(label, tuple) and 1 < len(label) <= len(marks):
        return np.flatnonzero(np.all([_equal(one.values, v) for one, v in zip(marks, label, strict=False)], axis=0))
    label = label[0] if isinstance(label, tuple) and len(label) == 1 else label
    found = (np.flatnonzero(_equal(one.values, label)) for one in marks)
    return next((positions for positions in found if positions.size), np.zeros(0, int))


def _equal(values: np.ndarray, label: Any) -> np.ndarray:
    if values.dtype.kind != "M":
        return np.array([value == label for value in values.tolist()], bool)
    if getattr(label, "tzinfo", None) is not None:
        label = label.astimezone(datetime.UTC).replace(tzinfo=None)
    with suppress(ValueError, TypeError):  # it is no date
        return np.asarray(values == np.datetime64(getattr(label, "asm8", label)))
    return np.zeros(len(values), bool)


def _unknown(label: Any, marks: list[Marks]) -> ColumnError:
    def listed(one: Marks) -> str:
        more = ", ..." if len(one.values) > MOST_LABELS_LISTED else ""
        return f"{one.name} has {', '.join(map(label_text, one.values[:MOST_LABELS_LISTED]))}{more}"

    known = "; ".join(map(listed, marks)) or "this fit has none, so index it by position"
    return ColumnError(f"There is no label {label!r}: {known}")
