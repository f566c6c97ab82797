"""The base of all methods."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from jaxfit.contract.estimate import Estimate, Output
from jaxfit.contract.problem import Form, Problem
from jaxfit.contract.stage import Stage
from jaxfit.status import Status


@dataclass(frozen=True, eq=False)
class Method:
    """Base of all methods: a frozen pytree whose numbers are leaves, and whose `static` fields are not."""

    per_point: ClassVar[tuple[str, ...]] = ()
    """Settings that follow the shape rules of `sigma`; they reach the solver in `Problem.fields`."""
    remedies: ClassVar[Mapping[Status, str]] = {}
    """Cause and remedy of failures, where the general text would mislead."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    @classmethod
    @functools.cache
    def _field_names(cls) -> tuple[list[str], list[str]]:
        """Those of the leaves, and those of the static settings."""
        specs = dataclasses.fields(cls)
        return [spec.name for spec in specs if not spec.metadata], [spec.name for spec in specs if spec.metadata]

    def _flatten(self) -> tuple[list[Any], tuple]:
        leaves, constants = self._field_names()
        # A method that was pickled before it had some setting finds the default on its class.
        return [getattr(self, name) for name in leaves], tuple([getattr(self, name) for name in constants])

    @classmethod
    def _unflatten(cls, constants: tuple, leaves: list[Any]) -> "Method":
        method = object.__new__(cls)
        for names, values in zip(cls._field_names(), (leaves, constants), strict=True):
            method.__dict__.update(zip(names, values, strict=True))
        return method

    def without_points(self) -> "Method":
        """This method with its per-point settings taken out."""
        if not self.per_point:
            return self
        method = object.__new__(type(self))
        method.__dict__.update(self.__dict__, **dict.fromkeys(self.per_point))
        return method

    def prepared(self) -> "Method":
        """This method as the solver takes it: a pytree that is equal for equal settings."""
        return self.without_points()

    @property
    def calls_python(self) -> bool:
        """Whether the method holds a user's functions, which must be `traced` before each fit."""
        return False

    @property
    def counts_steps(self) -> bool:
        """Whether it asks how many steps in time lie between points. The dates of an index then say so."""
        return False

    def traced(self, form: Form, lengths: Collection[int], dtype: np.dtype) -> "Method":
        """This method with those functions as what they do now, to datasets of these lengths."""
        return self

    def with_exact_lengths(self, given: "Method") -> "Method":
        """This method for tracers, whose derivatives and results need lengths that were plain numbers in `given`."""
        return self

    @property
    def fits_a_mean(self) -> bool:
        """Whether a fit of y to a column of ones, through the origin, is the fit of an intercept alone."""
        return True

    def for_terms(self, kept: np.ndarray) -> "Method | None":
        """This method for a design of only these terms, or None if it has no meaning there."""
        return self if len(kept) or self.fits_a_mean else None

    def outputs(self, form: Form) -> dict[str, Output]:
        """The results that this method gives beyond the common ones, by name."""
        return {}

    @functools.cached_property
    def has_plain_settings(self) -> bool:
        """Whether every leaf is a Python number."""
        return all(type(leaf) in (int, float) for leaf in jax.tree_util.default_registry.flatten(self)[0])

    @property
    def tolerates_padding(self) -> bool:
        """Whether absent points may be added to reach a length that is already compiled."""
        return True

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        """The solvers for datasets of up to n points, cheapest first. Raises for a form with no meaning."""
        raise NotImplementedError

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        """The estimate again, from its own solution, by steps whose derivatives are those of the solution."""
        raise TypeError(
            f"A {self._name} fit has no derivative with respect to its data. "
            "Use LeastSquares, GradientDescent, Ransac, Huber, MM, Orthogonal or York, "
            "or wrap the data in jax.lax.stop_gradient."
        )

    def interval_method(self, level: float) -> "Method | None":
        """A method with the output "bounds" at this level, if they do not follow from standard errors."""
        return None

    @property
    def _name(self) -> str:
        """What the user called."""
        return type(self).__name__

    def _require(self, name: str, holds: Callable[[Any], Any], expected: str) -> None:
        """Check a scalar setting, unless it is being traced."""
        value = getattr(self, name)
        if isinstance(value, jax.core.Tracer):
            return
        number = np.asarray(value)
        if number.ndim or number.dtype.kind not in "iuf" or not holds(number):
            raise ValueError(f"{self._name}: {name} must be {expected}; got {value!r}")

    def _require_choice(self, name: str, *choices: str) -> None:
        if getattr(self, name) not in choices:
            raise ValueError(f"{self._name}: {name} must be one of {choices}; got {getattr(self, name)!r}")


def static(default: Any) -> Any:
    """A setting that selects code, so that changing it compiles."""
    return dataclasses.field(default=default, metadata={"static": True})
