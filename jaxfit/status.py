"""How a fit ended."""

from collections.abc import Mapping
from enum import IntEnum


class Status(IntEnum):
    """The outcome for one dataset."""

    OK = 0
    TOO_FEW_POINTS = 1
    SINGULAR = 2
    INVALID_DATA = 3
    NO_CONSENSUS = 4
    DIVERGED = 5
    NOT_CONVERGED = 6


ALTERNATIVES = {
    "ridge": "LeastSquares(ridge=...)",
    "orthogonal": "Orthogonal() or Ransac(distance='orthogonal')",
}


class FitError(ValueError):
    """A single dataset could not be fitted.

    Attributes:
        status: The kind of failure.
        cause: What is wrong, with no place and no remedy.
        remedy: What to do about it; may be empty.
        point: The position of the point at fault, if there is one.
        alternative: "ridge" or "orthogonal", if such a fit would take this data.
    """

    def __init__(
        self, cause: str, status: Status, remedy: str = "", point: int | None = None, alternative: str | None = None
    ) -> None:
        self.cause, self.status, self.remedy, self.point, self.alternative = cause, status, remedy, point, alternative
        super().__init__(self.worded(f"at point {point}", ALTERNATIVES))

    def worded(self, place: str, alternatives: Mapping[str, str]) -> str:
        """The message, in a front end's own words for the point and for the alternatives."""
        cause = self.cause if self.point is None else f"{self.cause} {place}"
        remedy = f"{self.remedy}, or use {alternatives[self.alternative]}" if self.alternative else self.remedy
        return f"{cause}. {remedy}" if remedy else cause

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.cause, self.status, self.remedy, self.point, self.alternative)


class ConvergenceWarning(UserWarning):
    """A fit stopped at its limit and kept its last iterate, or diverged and kept its history."""
