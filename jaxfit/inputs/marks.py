"""What a result keeps of its input's labels: the names of a wide table, the dates of windows, and units."""

from typing import Any

import numpy as np

from jaxfit.inputs import tables
from jaxfit.inputs.calendar import as_dates
from jaxfit.inputs.clock import holds_dates
from jaxfit.inputs.columns import Columns
from jaxfit.inputs.containers import is_labelled
from jaxfit.inputs.context import COLUMNS, Context, Marks
from jaxfit.inputs.labels import label_type
from jaxfit.inputs.pipeline import Input


def marked(context: Context, read: Input, y: Any) -> Context:
    """With the labels of the batch's axes. It must have its groups and its window already."""
    marks = []
    if read.columns["y"].several and read.data.batch:
        has_names_last = not isinstance(y, list | tuple)
        axis = -2 if context.replaces_axis and read.axis == -1 else -1
        if has_names_last == (read.axis == -2):
            names = y.columns.to_flat_index() if tables.index_of(y) is not None else read.y_names
            marks.append(Marks(axis, COLUMNS, np.fromiter(names, object, len(names))))
        else:  # the columns are the points
            context = context._replace(y_names=(), rows=None if has_names_last else context.rows)
            marks += of_index(tables.index_of(y), axis, context.library)
    if context.window is not None and (dates := _dates_of_rows(context, read)) is not None:
        marks.append(dates)
    return context._replace(marks=tuple(marks))


def of_index(index: Any, axis: int, library: str | None) -> list[Marks]:
    """The levels of a pandas index, unless it only counts the rows."""
    if index is None or (index.name is None and type(index).__name__ == "RangeIndex"):
        return []
    marks = []
    for place, name in enumerate(index.names):
        level, unnamed = index.get_level_values(place), "index" if index.nlevels == 1 else f"level_{place}"
        values = as_dates(level) if level.dtype.kind == "M" else level.to_numpy()
        assert values is not None
        marks.append(Marks(axis, unnamed if name is None else str(name), values, label_type(level, library)))
    return marks


def _dates_of_rows(context: Context, read: Input) -> Marks | None:
    """Those in x, or else the table's only column of dates. None if an index or a coordinate has them already."""
    x, table = read.columns["x"], read.lookup.table
    in_x = dict(zip(x.names or ("date",), x.arrays, strict=False))
    if (place := read.data.form.design.date_column) is not None and not x.several:
        dated = in_x
    elif place is not None and read.x_names[place] in in_x:
        dated = {read.x_names[place]: in_x[read.x_names[place]]}
    else:
        names = [] if table is None else [name for name in tables.names_of(table) if name not in read.y_names]
        dated = {name: one for name, one in in_x.items() if holds_dates(one)}
        dated = dated or {str(name): table[name] for name in names if holds_dates(table[name])}
    if len(dated) != 1:
        return None
    ((name, column),) = dated.items()
    if context.dimensions is not None and name in context.dimensions.coords:
        return None
    if (dates := as_dates(column)) is None or dates.size != read.data.n:
        return None
    levels = of_index(context.rows and context.rows.index, read.axis, None)
    if any(level.values.dtype.kind == "M" and np.array_equal(level.values, dates, equal_nan=True) for level in levels):
        return None
    return Marks(read.axis, name, dates.flatten(), label_type(column, context.library))


def units_of(columns: Columns, fitted: tuple[str, ...]) -> tuple[str, ...]:
    """Of each fitted column, from xarray's attributes; "" where it has none. Undecoded times count from some date."""
    units = [str(one.attrs.get("units", "")) if is_labelled(one) else "" for one in columns.arrays]
    if any(units) and columns.names:
        units = [dict(zip(columns.names, units, strict=False)).get(name, "") for name in fitted]
    return tuple(one.partition(" since ")[0] for one in units) if any(units) else ()
