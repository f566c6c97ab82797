"""Whether new points hold what was fitted: the same kinds of time, columns of the same names, known groups."""

import itertools
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from jaxfit.inputs import times
from jaxfit.inputs.arguments import Lookup, Named
from jaxfit.inputs.columns import has_column
from jaxfit.inputs.context import Context, Groups
from jaxfit.inputs.labels import combined, encode_columns, positions_among
from jaxfit.inputs.values import KindError, Values

GROUPS_NEEDED = "This fit has a line for each group: pass groups= to say which each row belongs to"


def order_of(wanted: Sequence[str], found: Sequence[str]) -> list[int] | None:
    """Where each wanted name stands, if the same ones were found in another order."""
    shuffled = list(found) != list(wanted) and sorted(found) == sorted(set(wanted))
    return [found.index(name) for name in wanted] if shuffled else None


def on_the_fitted_scale(name: str, new: Named, context: Context) -> Values:
    """The values of an argument, once they are known to be comparable with the fit's."""
    values = new.values
    if name not in ("x", "y") or (context.x_time or context.y_time) and _are_all_gaps(values):
        return values
    if name == "x":
        check_x(new.times, new.names, context)
    elif context.x_times:
        _check("y", values.time, context.y_time)
    if context.x_times:
        return values
    # A fit stored by 0.1.0 counted 365.25 days to the year in every calendar.
    stretch = times.SECONDS_PER[context.per] / times.seconds_per(context.per, values.time)
    return values._replace(ticks=values.ticks * stretch)


def _are_all_gaps(values: Values) -> bool:
    """Then they have no kind."""
    return not values.time and isinstance(values.array, np.ndarray) and bool(np.isnan(values.array).all())


def check_x(found: Sequence[str], names: Sequence[str], context: Context) -> None:
    fitted = context.x_times
    if not fitted:  # 0.1.0 stored no calendar, and of several kinds the last in the alphabet
        found, fitted = [max("dates" if times.are_dates(time) else time for time in found)], (context.x_time,)
    elif len(found) > 1 and (order := order_of(context.x_names, names)) is not None:
        found = [found[column] for column in order]
    by_column = len(found) > 1 and len(fitted) > 1
    for new, old in zip(found, fitted, strict=False) if by_column else itertools.product(found, fitted):
        _check("x", new, old)


def _check(name: str, new: str, old: str) -> None:
    """A number can stand for a duration, in `per`. In place of a date it could mean many things."""
    if new != old and (new or times.are_dates(old)):
        hint = "; pass dates, such as numpy.datetime64('2030-01-01')" if old == "dates" else ""
        raise KindError(
            f"{name} holds {new or 'plain numbers'}, but the fit was made on {old or 'plain numbers'}{hint}"
        )


def group_columns(known: Groups, table: Any) -> list[str] | None:
    """The names of a fit's columns of labels, if this table has them."""
    has_all = table is not None and all(has_column(table, name) for name in known.columns)
    return list(known.columns) if has_all else None


def group_positions(known: Groups, given: Any, lookup: Lookup) -> np.ndarray:
    """Each row's position among a fit's groups, or -1."""
    fitted = list(known.columns.values())
    is_no_column = isinstance(given, str) and lookup.table is not None and not has_column(lookup.table, given)
    if is_no_column and given in fitted[0].tolist():
        lookup = Lookup()  # one label for all rows
    columns, names, _ = lookup.columns("groups", given)
    if (order := order_of(list(known.columns), names)) is not None:
        columns = [columns[i] for i in order]
    codes, parts = encode_columns(columns)
    positions = positions_among(combined(parts), combined(fitted))
    if len(positions) and len(fitted[0]) and positions.max() < 0:
        new, old = (combined(labels)[:1].tolist()[0] for labels in (parts, fitted))
        if any(isinstance(new, kind) != isinstance(old, kind) for kind in (str, tuple, Decimal)):
            raise KindError(f"groups holds labels like {new!r}, but those of the fit are like {old!r}")
    return np.append(positions, -1)[codes]
