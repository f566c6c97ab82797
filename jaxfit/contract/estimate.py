"""A method's answer."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract.errors import Errors
from jaxfit.contract.problem import Problem
from jaxfit.numerics.floats import Array

RETRY = -1
"""The status by which a stage hands a dataset to the next, more careful one."""


class Output(NamedTuple):
    """What a method declares of each result beyond the common ones."""

    shape: tuple[int, ...] = ()
    kind: type = float
    per_point: bool = False
    """It has one value for each point, in place of `shape`."""
    shows_failure: bool = False
    """It is kept when the fit fails, as it shows what went wrong."""
    first_term: int | None = None
    """Where on its last axis the entries for the terms begin, if it has any."""

    def bytes(self, n: int, dtype: np.dtype) -> int:
        """For a dataset of n points."""
        return (n if self.per_point else math.prod(self.shape)) * (1 if self.kind is bool else dtype.itemsize)


class Estimate(NamedTuple):
    """The fit of one dataset; for many, each array has the batch's axes in front.

    The shapes follow from the form and from what the method declares, never from the numbers.
    """

    status: Array
    n_obs: Array
    coef: Array
    intercept: Array
    scale: Array
    r2: Array
    origin: Array
    """A point of x near the data. About it, the curve and its errors keep their digits."""
    level: Array
    """The fitted value at `origin`."""
    local_coef: Array | None
    """For a polynomial, the coefficients of the powers of x - origin."""
    errors: Errors
    extras: dict[str, Array]
    """The method's declared outputs that have one value for each dataset."""
    per_point: dict[str, Array]
    """Those that have one for each point."""

    @staticmethod
    def of_no_curve(problem: Problem, status: Array) -> "Estimate":
        """For a method whose results are all among its declared outputs."""
        design, nan = problem.form.design, jnp.full((), np.nan, problem.y.dtype)
        coef, origin = jnp.full(design.terms, nan), jnp.full(design.features, nan)
        local_coef, errors = coef if design.degree > 1 else None, Errors.unknown(coef)
        return Estimate(status, problem.count, coef, nan, nan, nan, origin, nan, local_coef, errors, {}, {})

    @property
    def slopes(self) -> Array:
        """The coefficients of the design's columns of x - origin."""
        return self.coef if self.local_coef is None else self.local_coef

    def with_extras(self, **extras: Array) -> "Estimate":
        return self._replace(extras=self.extras | extras)

    def map(self, function: Callable[..., Array], *others: "Estimate") -> "Estimate":
        """`function` of each array, and of its counterparts in the others."""
        mapped: Estimate = jax.tree.map(function, self, *others)
        return mapped

    def where(self, kept: Array, otherwise: "Estimate") -> "Estimate":
        """Inside a kernel: these estimates for the datasets that are `kept`, and the others for the rest."""
        return self.map(
            lambda own, other: jnp.where(kept.reshape(kept.shape + (1,) * (own.ndim - kept.ndim)), own, other),
            otherwise,
        )

    def blanked(self, failed: Array, outputs: Mapping[str, Output]) -> "Estimate":
        """Inside a kernel: with NaN and False for the results, if this one dataset failed. Counts stay."""

        def blank(values: Array) -> Array:
            if values.dtype.kind == "i":
                return values
            return jnp.where(failed, False if values.dtype == bool else np.nan, values)

        kept = {name: self.extras[name] for name, output in outputs.items() if output.shows_failure}
        return self.map(blank).with_extras(**kept)


def first_failure(*checks: tuple[Array, int]) -> Array:
    """The status of the first check that is true, or OK."""
    status = jnp.asarray(0, int)
    for failed, code in reversed(checks):
        status = jnp.where(failed, int(code), status)
    return status
