"""A fit's terms as the user names them, and their units. Positions count from the intercept, which is 0."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.inputs.context import Context
from jaxfit.inputs.tables import ColumnError
from jaxfit.report.text import term_names

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

LEVEL = r"(\[((?!\]:).)*\])?"
"""What a formula adds to each factor of a term to name one of its columns, as in C(site)[T.b]:x."""


def all_terms(context: Context) -> dict[int, str]:
    """By position, with the intercept if there is one."""
    return dict(list(enumerate(["intercept", *term_names(context)]))[not context.form.intercept :])


def positions_of(context: Context, wanted: Any) -> list[int]:
    """Of one name or several, in the order of the fit. A term of a formula stands for all its columns."""
    known = all_terms(context)
    names = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"Name one term or a list of them, from {list(known.values())}; got {wanted!r}")
    positions: set[int] = set()
    for name in names:
        # A formula's terms are spaced in formulaic's way, whatever was typed.
        whole = re.compile(":".join(re.escape(factor) + LEVEL for factor in name.replace(" ", "").split(":")))
        found = [j for j, term in known.items() if term == name]
        found = found or [j for j, term in known.items() if whole.fullmatch(term.replace(" ", ""))]
        if not found:
            raise ColumnError(f"There is no term {name!r}. The terms are {list(known.values())}")
        positions.update(found)
    return sorted(positions)


def by_term(fit: "Fit", suffix: str = "") -> np.ndarray:
    """The intercept's and the coefficients' estimates, or their "_stderr" or "_pvalue", on one last axis."""
    first, rest = (np.asarray(getattr(fit, name + suffix)) for name in ("intercept", "coef"))
    return np.concatenate([first[..., None], rest], axis=-1)


def term_units(context: Context) -> list[str]:
    """By position, such as "K per decade"; "" where they are not known."""
    features, y = context.form.features, context.y_units

    def each(values: tuple[str, ...]) -> tuple[str, ...]:
        return values if len(values) == features else values * features if len(values) == 1 else ("",) * features

    def ratio(x: str, power: int) -> str:
        if x == "1":
            return y
        below = (x if x.isalpha() else f"({x})") + (f"^{power}" if power > 1 else "")
        return f"{y} per {below}".lstrip() if x else ""

    times = each(context.x_times or (context.x_time,))
    xs = [context.per if time else units for time, units in zip(times, each(context.x_units), strict=True)]
    return [y, *(ratio(x, power) for power in range(1, context.form.degree + 1) for x in xs)]
