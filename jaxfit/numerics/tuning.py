"""How the code that is being traced should shape its loops and sums. The plan sets this for the device."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Tuning(NamedTuple):
    """None of these changes a result beyond rounding. The defaults suit a CPU."""

    unroll: int = 1
    """How many cheap steps to take in one turn of a loop."""
    fuses_sums: bool = False
    """The compiler reads the points once for several plain sums, so they need not be one variadic reduction."""


_current: ContextVar[Tuning | None] = ContextVar("tuning", default=None)


def current() -> Tuning:
    return _current.get() or Tuning()


@contextlib.contextmanager
def tuned(tuning: Tuning) -> Iterator[None]:
    token = _current.set(tuning)
    try:
        yield
    finally:
        _current.reset(token)
