"""The contract between layout and methods.

A method solves one dense `Problem`, in which a point of weight zero is absent, and returns an `Estimate`.
The layout code reduces batches, groups, windows and shards to that case, and knows no method.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.double import from_ticks
from jaxfit.numerics.floats import Array, pin
from jaxfit.numerics.sums import FEW_COLUMNS, count_of
from jaxfit.status import Status

Fields: TypeAlias = dict[str, Array]
"""Per-point arrays by name: x (..., n, d), y (..., n), and perhaps weights, sigma, x_low, y_low and a method's own."""

Estimate: TypeAlias = dict[str, Array]
"""A method's answer for one dataset. `docs/architecture.md` lists the entries."""

RETRY = -1
"""The status by which a stage hands a dataset to the next, more careful one."""


NO_TICKS = (1.0, 1.0)


class Form(NamedTuple):
    """What is known of a fit before its numbers are."""

    features: int
    degree: int = 1
    intercept: bool = True
    weighting: str | None = None
    """"weights", "sigma" or None."""
    flat_x: bool = True
    """The user's x had no axis of features."""
    ticks: tuple[float, float] = NO_TICKS
    """Ticks per unit, where x and y arrive as 64-bit integers."""
    shared_design: bool = False
    """Only y differs between the datasets of the batch."""
    date_column: int | None = None
    """The feature that holds dates, which put the points in order of time."""

    @property
    def terms(self) -> int:
        return self.features * self.degree

    @property
    def unknowns(self) -> int:
        return self.terms + self.intercept


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One dataset. Absent points may hold anything: read values through `x_from`, `y_from` and `weights`."""

    fields: Fields
    key: Array
    form: Form = field(metadata={"static": True})

    @staticmethod
    def of(fields: Fields, key: Array, form: Form) -> "Problem":
        """From host arrays. Integers become a float and what rounding left over, so that centring them is exact."""
        fields = {name: v.astype(float) if v.dtype == np.float32 else v for name, v in fields.items()}
        for name, per_unit in zip("xy", form.ticks, strict=True):
            if fields[name].dtype == np.int64:
                value = from_ticks(fields[name], per_unit)
                fields[name], fields[f"{name}_low"] = value.high, value.low
        return Problem(fields, key, form)

    def __getitem__(self, points: Any) -> "Problem":
        return Problem({name: values[points] for name, values in self.fields.items()}, self.key, self.form)

    def __len__(self) -> int:
        return len(self.y)

    def keeping(self, points: Array) -> "Problem":
        """The same problem with all other points absent."""
        return Problem(self.fields | {"y": jnp.where(points, self.y, np.nan)}, self.key, self.form)

    @property
    def x(self) -> Array:
        return self.fields["x"]

    @property
    def y(self) -> Array:
        return self.fields["y"]

    @property
    def present(self) -> Array:
        present = self._everywhere(lambda values: values == values)
        return present & (self.fields["weights"] != 0) if "weights" in self.fields else present

    @property
    def count(self) -> Array:
        return count_of(self.present)

    @property
    def finite(self) -> Array:
        return self._everywhere(jnp.isfinite)

    @property
    def invalid(self) -> Array:
        """Whether a present point holds an infinity, or a weight or error bar that is not positive."""
        usable = self.finite & (self.fields[self.form.weighting] > 0) if self.form.weighting else self.finite
        return count_of(self.present & ~usable) > 0

    def _everywhere(self, test: Callable[[Array], Array]) -> Array:
        result = test(self.y)
        for name, values in self.fields.items():
            if name != "y" and not name.endswith("_low"):
                result &= test(values) if values.ndim == 1 else _all_columns(test, values)
        return result

    def x_from(self, origin: Array) -> Array:
        """x - origin, of shape (n, d), and zero at absent points."""
        return jnp.where(self.present[:, None], self._difference("x", origin), 0)

    def y_from(self, level: Array) -> Array:
        return jnp.where(self.present, self._difference("y", level), 0)

    def _difference(self, name: str, origin: Array) -> Array:
        difference, low = self.fields[name] - origin, self.fields.get(f"{name}_low")
        return difference if low is None else pin(difference) + low

    @property
    def root_weights(self) -> Array:
        """Reciprocal error bars, which stay in range where the weights would not; zero at absent points."""
        if self.form.weighting is None:
            return self.present.astype(self.y.dtype)
        given = jnp.where(self.present, self.fields[self.form.weighting], 1)
        return jnp.where(self.present, 1 / given if self.form.weighting == "sigma" else jnp.sqrt(given), 0)

    @property
    def weights(self) -> Array:
        """Inverse variances: zero at absent points, NaN where they are not positive."""
        if self.form.weighting is None:
            return self.present.astype(self.y.dtype)
        given = jnp.where(self.present, self.fields[self.form.weighting], 1)
        weights = 1 / (given * given) if self.form.weighting == "sigma" else given
        return jnp.where(self.present, jnp.where((given > 0) & (weights > 0), weights, np.nan), 0)


def _all_columns(test: Callable[[Array], Array], values: Array) -> Array:
    """Spelled out for a few columns, since a reduction would not fuse with the sums that use it."""
    if values.shape[1] > FEW_COLUMNS:
        return count_of(~test(values)) == 0
    return functools.reduce(jnp.logical_and, (test(values[:, j]) for j in range(values.shape[1])))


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
    chunk: int = field(default=2**14, compare=False)
    """How many points to solve at once on a CPU."""
    summary: Summary | None = None
    shortcut: bool = field(default=False, compare=False)
    """The next stage gives the same answers. This one spares most data the compiling of code that it never runs."""

    def __hash__(self) -> int:
        return hash(type(self.summary) if self.summary else self.solve)  # quick, as every call takes it


def with_shortcut(solve: Callable[[Any, Problem, bool], Estimate], chunk: int) -> tuple[Stage, Stage]:
    """Stages for a solver that, unless it is `thorough`, leaves out the code for unusual data and says RETRY for it."""
    return Stage(_Thoroughness(solve, False), chunk, shortcut=True), Stage(_Thoroughness(solve, True), chunk)


@dataclass(frozen=True)
class _Thoroughness:
    solve: Callable[[Any, Problem, bool], Estimate]
    thorough: bool

    def __call__(self, method: Any, problem: Problem) -> Estimate:
        return self.solve(method, problem, self.thorough)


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
        return [self.__dict__[name] for name in leaves], tuple([self.__dict__[name] for name in constants])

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

    def traced(self, form: Form, lengths: Collection[int], dtype: np.dtype) -> "Method":
        """This method with those functions as what they do now, to datasets of these lengths."""
        return self

    def result_bytes(self, form: Form, n: int, itemsize: int) -> dict[str, int]:
        """The size of the largest parts of one dataset's estimate, by the user's words for them."""
        return {"coefficients and errors": (form.terms**2 + 3 * form.terms + 7) * itemsize}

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
            "Use LeastSquares, Ransac, Huber, MM, Orthogonal or York, or wrap the data in jax.lax.stop_gradient."
        )

    @classmethod
    def interval_method(cls, level: float) -> "Method | None":
        """A method whose estimate holds "bounds" at this level, if they do not follow from standard errors."""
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


PER_POINT_RESULTS = ("inliers", "labels")


def first_failure(*checks: tuple[Array, int]) -> Array:
    """The status of the first check that is true, or OK."""
    status = jnp.asarray(0, int)
    for failed, code in reversed(checks):
        status = jnp.where(failed, int(code), status)
    return status


def blank_failure(estimate: Estimate) -> Estimate:
    """Replace the numbers of a failed fit by NaN. The loss history stays, since it shows what went wrong."""
    failed = (estimate["status"] > 0) & (estimate["status"] != int(Status.NOT_CONVERGED))

    def blank(name: str, value: Array) -> Array:
        if name == "history" or value.dtype.kind == "i":
            return value
        return jnp.where(failed, False if value.dtype == bool else np.nan, value)

    return {name: blank(name, value) for name, value in estimate.items()}


class Data(NamedTuple):
    """Datasets of n points each. Every field has the batch's rank, with size 1 where it is shared."""

    fields: Fields
    batch: tuple[int, ...]
    n: int
    form: Form
    dtype: np.dtype
    """What to compute in."""


class Grouping(NamedTuple):
    """The group of each point, as a position among `size` groups, or -1 for none."""

    codes: np.ndarray
    size: int
