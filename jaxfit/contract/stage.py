"""The attempts that a method makes at a dataset, and what each costs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxfit.contract.estimate import Estimate
from jaxfit.contract.problem import Form, Problem


class Cost(NamedTuple):
    """What a stage needs to solve a dataset. `layout/plan.py` chooses every size from this and from the device."""

    per_point: int
    """How many floats it works on for each point: one for the sums of a line, 32 to score as many hypotheses."""
    per_dataset: int = 0
    """And at least this many, however few the points."""
    turns: int = 1
    """The turns of its longest loop, if a user's setting can make that very long."""

    def floats(self, n: int) -> int:
        return max(n * self.per_point, self.per_dataset, 1)


class Summary(Protocol):
    """A mergeable summary of points. Sums that share a frame can be added."""

    @property
    def additive(self) -> bool:
        """`add` is a plain sum of every array."""

    @property
    def self_checking(self) -> bool:
        """`finish` says RETRY if the frame was too far from the points. If not, the frame must come from them."""

    def frame_points(self, form: Form) -> int | None:
        """`frame` may be given just this many points of the fields that a batch does not share; None for all."""

    def frame(self, sample: Problem) -> Any:
        """A reference near the points, from some of them."""

    def sums(self, problem: Problem, frame: Any) -> Any: ...

    def add(self, left: Any, right: Any) -> Any: ...

    def finish(self, method: Any, form: Form, frame: Any, sums: Any) -> Estimate: ...


@runtime_checkable
class Refinement(Summary, Protocol):
    """An additive summary that can take its frame from an earlier fit."""

    def reframe(self, estimate: Estimate) -> Any:
        """A reference from the estimate of the stage before."""


@dataclass(frozen=True)
class Stage:
    """One attempt at a dataset. Stages are compared to find compiled code, so they hold no closures."""

    solve: Callable[[Any, Problem], Estimate]
    cost: Cost = field(compare=False)
    summary: Summary | None = None
    shortcut: bool = field(default=False, compare=False)
    """The next stage gives the same answers. This one spares most data the compiling of code that it never runs."""
    gives_errors: bool = True
    """If not, a large covariance takes no room."""
    needs_float64: bool = field(default=False, compare=False)
    """In float32, most ordinary data goes on to the next stage."""
    few_passes: bool = field(default=False, compare=False)
    """It has no summary, but passes over the points so few times that copying them first would show."""

    @property
    def is_additive(self) -> bool:
        return self.summary is not None and self.summary.additive

    def __hash__(self) -> int:
        return hash(type(self.summary) if self.summary else self.solve)  # quick, as every call takes it


def with_shortcut(solve: Callable[[Any, Problem, bool], Estimate], cost: Cost) -> tuple[Stage, Stage]:
    """Stages for a solver that, unless it is `thorough`, leaves out the code for unusual data and says RETRY for it."""
    return Stage(_Thoroughness(solve, False), cost, shortcut=True), Stage(_Thoroughness(solve, True), cost)


@dataclass(frozen=True)
class _Thoroughness:
    solve: Callable[[Any, Problem, bool], Estimate]
    thorough: bool

    def __call__(self, method: Any, problem: Problem) -> Estimate:
        return self.solve(method, problem, self.thorough)
