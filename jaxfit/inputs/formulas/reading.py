"""From a formula and a table to the x and y of a fit."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.extras import require
from jaxfit.inputs import tables, times
from jaxfit.inputs.arguments import Named
from jaxfit.inputs.containers import is_dataset, is_labelled, is_lazy
from jaxfit.inputs.context import CATEGORIES, Encoding, Formula
from jaxfit.inputs.values import KindError, Values, as_values

if TYPE_CHECKING:
    from jaxfit.inputs.formulas.encoding import Matrix
    from jaxfit.inputs.formulas.parsing import Side

NONE_ABSENT = np.False_


def _sides(text: str, dot: tuple[str, ...]) -> tuple["Side", "Side"]:
    require("formulaic", "formula")
    from jaxfit.inputs.formulas.parsing import sides

    return sides(text, dot)


def parse(text: str, columns: Collection[str], free: Sequence[str]) -> Formula:
    """The formula for a table of these columns. A "." stands for those of the `free` ones that are no response."""
    left, alone = _sides(text, ())
    responses = left.variables(columns)
    dot = tuple(name for name in free if name not in responses) if "." in text else ()
    right = _sides(text, dot)[1]
    if "1" in dot and right.bare != alone.bare:
        raise ValueError("A formula cannot tell the column '1' from the intercept; rename it")
    return Formula(text, dot if right != alone else (), right.variables(columns), responses, right.has_intercept)


def arguments(text: str, data: Any, named: Sequence[Any], per: str) -> tuple[Formula, dict[str, Any], Any]:
    """The formula, its x and y, and the table. `named` are the arguments that may name columns for other parts."""
    if data is None:
        raise ValueError(f"Pass y; or, for a formula such as {text!r}, its table as data=")
    table = tables.as_table(data)
    columns = [name for name in tables.names_of(table) if isinstance(name, str)]
    parts = [part for one in named for part in (one if isinstance(one, list | tuple) else [one])]
    taken = {part for part in parts if isinstance(part, str)}
    free = [name for name in columns if name not in taken and not (is_dataset(table) and name in table.coords)]
    formula = parse(text, columns, free)
    if not formula.variables:
        raise ValueError(f"The formula {text!r} needs a term from the table on its right")
    from jaxfit.inputs.formulas.variables import holds_categories

    first, *others = (tables.column(table, name) for name in formula.variables)
    tables.check_same_order([first, *others, *(tables.column(table, name) for name in formula.responses)])
    is_line = _sides(text, formula.dot)[1].is_bare and not others and not holds_categories(first)
    y, formula = response(replace(formula, is_line=is_line), table, per)
    return formula, {"x": formula.variables[0] if is_line else list(formula.variables), "y": y}, table


def require_no_lags(formula: Formula | None) -> None:
    """A formula is encoded once for all rows, so a group's first row would take its lag from another group."""
    if formula is not None and re.search(r"\b(lag|shift|diff|pct_change|cumsum|rolling)\s*\(", formula.text):
        raise ValueError(
            "With groups, a formula cannot read other rows, as they may be another group's. Add the column to the "
            "table first, as with table.groupby(groups)[name].shift()"
        )


def means_the_response(y: Any, formula: Formula | None) -> bool:
    """Whether y, as given after the fit, stands for the left side: it is omitted, or names that side's only column."""
    if formula is None or len(_sides(formula.text, formula.dot)[0].terms) > 1:  # those are just columns
        return False
    return y is None or (isinstance(y, str) and (y,) == formula.responses)


def response_name(formula: Formula) -> tuple[str, ...]:
    return tuple(term.factors[0].expr if term.degree == 1 else str(term) for term in _sides(formula.text, ())[0].terms)


def response(formula: Formula, table: Any, per: str) -> tuple[Any, Formula]:
    """y as `fit` takes it, and the formula with what its left side has learnt."""
    left, names = _sides(formula.text, formula.dot)[0], formula.responses
    columns = [tables.column(table, name) for name in names]
    if left.is_bare and names:
        return (names[0] if len(names) == 1 else list(names)), formula
    if len(left.terms) > 1 or not names:
        raise ValueError(f"The left of {formula.text!r} must be one response, or a sum of plain columns")
    from jaxfit.inputs.formulas import encoding, transforms

    like, (title,) = columns[0], response_name(formula)
    if labelled := all(map(is_labelled, columns)):
        columns = list(require("xarray", "xarray").broadcast(*columns))
        like, learns = columns[0], any(f"{name}(" in title for name in transforms.LEARNING)
        if any(is_lazy(column.data) for column in columns) and len(left.terms[0].factors) == 1 and not learns:
            return encoding.evaluate(left, dict(zip(names, columns, strict=True))).rename(title), formula
        columns = [column.data for column in columns]
    matrix, shape = _matrix(left, names, columns, per, -1, NONE_ABSENT, formula.left)
    if len(matrix.high) != 1 or matrix.encoding.levels:
        raise ValueError(f"The response {title} must give one column of numbers")
    y = matrix.high.reshape(shape)
    if labelled:
        y = type(like)(y, like.coords, like.dims, title)
    elif (index := tables.index_of(like)) is not None:
        y = type(like)(y, index, name=title, copy=False)
    return y, replace(formula, left=matrix.encoding)


def encode(
    formula: Formula, columns: Sequence[Any], per: str, axis: int = -1, absent: Any = NONE_ABSENT
) -> tuple[Named, Formula]:
    """x from the formula's variables, and the formula with what it has learnt. A single column gets no last axis.

    Variables of one axis lie along `axis` of any others. So does `absent`, the points to learn nothing from.
    """
    right = _sides(formula.text, formula.dot)[1]
    matrix, shape = _matrix(right, formula.variables, columns, per, axis, absent, formula.right)
    if not len(matrix.high):
        raise ValueError(f"The formula {formula.text!r} gives no column but the intercept, as it finds a single level")

    def shaped(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(shape) if len(rows) == 1 else np.moveaxis(rows.reshape(len(rows), *shape), 0, -1)

    low = None if matrix.low is None else shaped(matrix.low)
    values = Values(shaped(matrix.high), 1.0, times.foremost(matrix.times), low)
    kinds, clock = [kind if kind != CATEGORIES else "" for kind in matrix.encoding.kinds.values()], None
    if time := times.foremost(kinds):  # even if it is no term itself, as in harmonics(t, 2)
        clock = as_values("x", columns[kinds.index(time)], per)
    return Named(values, matrix.encoding.columns, matrix.times, clock), replace(formula, right=matrix.encoding)


def _matrix(
    side: "Side",
    names: Sequence[str],
    columns: Sequence[Any],
    per: str,
    axis: int,
    absent: Any,
    fitted: Encoding | None,
) -> tuple["Matrix", tuple[int, ...]]:
    """Also the shape of the points, which the matrix holds end to end."""
    from jaxfit.inputs.formulas import encoding, variables

    shape = _common_shape({name: variables.shape_of(name, one) for name, one in zip(names, columns, strict=True)}, axis)
    read = {}
    for name, column in zip(names, columns, strict=True):
        kind = None if fitted is None else fitted.kinds[name]
        read[name] = variables.read(name, variables.flattened(name, column, shape or (1,), axis), per, kind)
        if fitted is not None and name in fitted.zones and isinstance(read[name], variables.Zoned):
            read[name].zone = fitted.zones[name]  # the same instant must fall in the same month
        found = variables.kind_of(read[name])
        # A number can stand for a duration, in `per`.
        if kind not in (None, CATEGORIES, found) and (found or times.are_dates(kind)) and read[name].notna().any():
            raise KindError(
                f"{name!r} holds {found or 'plain numbers'}, but the fit was made on {kind or 'plain numbers'}"
            )
        if kind == "durations" and isinstance(read[name], variables.Numbers):
            read[name].time = kind
    lines_up = bool(shape) and np.shape(absent) == (shape[axis] if len(shape) > 1 else shape[0],)
    absent = variables.flattened("y", absent if lines_up else NONE_ABSENT, shape or (1,), axis)
    return encoding.materialize(side, read, absent, fitted), shape


def _common_shape(shapes: dict[str, tuple[int, ...]], axis: int) -> tuple[int, ...]:
    rank = max(map(len, shapes.values()))
    lengths = {shape[0] for shape in shapes.values() if len(shape) == 1}
    placed = [shape + (1,) * (rank - 1 - axis % rank) if len(shape) == 1 else shape for shape in shapes.values()]
    try:
        if len(lengths) <= 1:
            return np.broadcast_shapes(*placed)
    except ValueError:
        pass
    raise ValueError(f"The formula's variables need a value for each point, but their shapes are {shapes}")
