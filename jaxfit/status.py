"""How a fit ended."""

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


class FitError(ValueError):
    """A single dataset could not be fitted. `status` says why."""

    def __init__(self, message: str, status: Status) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[str, Status]]:
        return type(self), (str(self), self.status)


class ConvergenceWarning(UserWarning):
    """A fit stopped at its limit and kept its last iterate."""
