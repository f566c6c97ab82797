"""Which column of the file plays which part."""

import difflib
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from jaxfit.cli.reading.spelling import folded

PER_POINT = ("weights", "sigma", "sigma_x", "correlation")


class Roles(NamedTuple):
    """Columns by their position."""

    x: list[int]
    y: int
    by: list[int]
    per_point: dict[str, int]
    constants: dict[str, float]
    """The arguments that were given as one number for all points."""
    categories: tuple[int, ...] = ()
    """The columns of text that a formula reads."""

    @property
    def numeric(self) -> list[int]:
        return list(dict.fromkeys([*self.x, self.y, *self.per_point.values()]))


def mentioned(options: Namespace) -> list[str]:
    single = (getattr(options, name) for name in ("y", *PER_POINT))
    return [*(options.x or ()), *_in_formula(options.formula), *(options.by or ()), *filter(None, single)]


def _in_formula(text: str | None) -> tuple[str, ...]:
    if text is None:
        return ()
    from jaxfit.inputs import formulas

    formula = formulas.parse(text, (), ())
    return (*formula.responses, *formula.variables)


def _of_formula(text: str, names: Sequence[str], free: Sequence[int]) -> tuple[list[int], int]:
    """The places of its variables and of its response. The file's names are only ever looked up."""
    from jaxfit.inputs import formulas

    known = titles(names)
    formula = formulas.parse(text, known, [known[index] for index in free])
    if not formula.responses or not formula.variables:
        raise ValueError(f"The formula {text!r} needs a column on each side. {_listing(names)}")
    if len(formulas.response_name(formula)) > 1:
        raise ValueError(f"The command fits one response at a time, but {text!r} has several")
    for name in (*formula.responses, *formula.variables):
        if name not in known:
            raise ValueError(f"A formula names columns exactly: write `{known[_find(name, names)]}` for {name!r}")
    y, *others = (known.index(name) for name in dict.fromkeys((*formula.responses, *formula.variables)))
    return others, y


def titles(names: Sequence[str]) -> list[str]:
    """A distinct name for each column."""
    return [
        f"column{position}" if not name else name if names.count(name) == 1 else f"{name} (column {position})"
        for position, name in enumerate(names, 1)
    ]


def choose(
    options: Namespace, names: Sequence[str], filled: Sequence[int], wordy: Sequence[int], textual: Sequence[int] = ()
) -> Roles:
    """`filled` are the columns that hold anything, `wordy` only words, and `textual` mostly no values."""
    per_point, constants = {}, {}
    for role in PER_POINT:
        if (given := getattr(options, role)) is None:
            continue
        if role != "weights" and given not in names and (number := _number(given)) is not None:
            constants[role] = number
        else:
            per_point[role] = _find(given, names)
    x, by = _several(options.x, names), _several(options.by, names)
    y = [] if options.y is None else [_find(options.y, names)]

    # Beside named columns, one without a name is the index that pandas and R write.
    named = [index for index in filled if names[index]]
    free = [index for index in (named if len(named) > 1 else filled) if index not in (*x, *y, *by, *per_point.values())]
    if options.formula is not None:
        x, response = _of_formula(options.formula, names, free)
        categories = tuple(index for index in x if index in textual)
        return Roles([index for index in x if index not in categories], response, by, per_point, constants, categories)
    x = x or [index for index in free if folded(names[index]) == "x"][:1]
    y = y or [index for index in free if folded(names[index]) == "y"][:1]
    free = [index for index in free if index not in (*x, *y)]
    if len(free) > (needed := (not x) + (not y)):
        free = [index for index in free if index not in wordy]
    if len(free) == needed:
        x, y = x or free[:1], y or free[-1:]
    if not x or not y:
        if len(filled) < 2:
            raise ValueError(f"A fit needs two columns of data, but found {len(filled)}. If there are more, pass --sep")
        flags = " and ".join(flag for flag, chosen in (("--x", x), ("--y", y)) if not chosen)
        raise ValueError(f"Say which columns to fit with {flags}. {_listing(names)}")
    return Roles(x, y[0], by, per_point, constants)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _several(given: Sequence[str] | None, names: Sequence[str]) -> list[int]:
    """A comma separates names, unless it is part of one."""
    parts = [part for one in given or () for part in ([one] if _matches(one, names) else one.split(","))]
    found = [_find(part, names) for part in parts]
    for part, index in zip(parts, found, strict=True):
        if found.count(index) > 1:
            raise ValueError(f"Column {part!r} is listed twice")
    return found


def _matches(wanted: str, names: Sequence[str]) -> list[int]:
    shown = [name or title for name, title in zip(names, titles(names), strict=True)]
    exact = [index for index, name in enumerate(shown) if name == wanted]
    return exact or [index for index, name in enumerate(shown) if folded(name) == folded(wanted)]


def _find(wanted: str, names: Sequence[str]) -> int:
    found = _matches(wanted, names)
    if len(found) > 1:
        positions = " or ".join(str(index + 1) for index in found)
        raise ValueError(f"Several columns are named {wanted!r}; give the position instead: {positions}")
    if found:
        return found[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    spellings = {folded(name): name for name in names}
    close = [repr(spellings[match]) for match in difflib.get_close_matches(folded(wanted), spellings)]
    hint = f"Did you mean {' or '.join(close)}?" if close else _listing(names)
    raise ValueError(f"There is no column {wanted!r}. {hint}")


def _listing(names: Sequence[str]) -> str:
    if not any(names):
        return f"No header was found, so use positions from 1 to {len(names)}, or pass --header"
    return f"The columns are {', '.join(map(repr, titles(names)[:20]))}{', ...' if len(names) > 20 else ''}"
