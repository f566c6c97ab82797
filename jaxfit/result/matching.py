"""Whether new points hold what was fitted: the same kinds of time, in columns of the same names."""

import itertools
from collections.abc import Sequence

import numpy as np

from jaxfit.inputs import times
from jaxfit.inputs.arguments import Named
from jaxfit.inputs.values import KindError, Values
from jaxfit.result.context import Context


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
