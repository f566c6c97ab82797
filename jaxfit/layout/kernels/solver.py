"""One stage of a method, bound to all that a fit holds constant."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.contract import Errors, Estimate, Fields, Form, Method, Problem, Stage, Summary
from jaxfit.contract.errors import root_columns
from jaxfit.numerics.floats import Array
from jaxfit.status import Status


class Solver(NamedTuple):
    form: Form
    stage: Stage
    dtype: np.dtype
    method: Method
    key: Array

    @property
    def summary(self) -> Summary:
        assert self.stage.summary is not None
        return self.stage.summary

    def problem(self, fields: Fields) -> Problem:
        return Problem.of(fields, self.key, self.form, self.dtype)

    def solve(self, fields: Fields) -> Estimate:
        return self.as_declared(self.stage.solve(self.method, self.problem(fields)), len(fields["y"]))

    def finish(self, frame: Any, sums: Any) -> Estimate:
        return self.as_declared(self.summary.finish(self.method, self.form, frame, sums), 0)

    def shapes(self, n: int) -> Estimate:
        """The shape and dtype of each array of the estimate of one dataset of n points."""
        dtypes = {float: self.dtype, int: np.dtype(f"int{8 * self.dtype.itemsize}"), bool: np.dtype(bool)}

        def shaped(*shape: int, kind: type = float) -> Any:
            return jax.ShapeDtypeStruct(shape, dtypes[kind])

        form, outputs = self.form, self.method.outputs(self.form)
        columns = root_columns(form.terms, self.stage.gives_errors)
        return Estimate(
            status=shaped(kind=int),
            n_obs=shaped(kind=int),
            coef=shaped(form.terms),
            intercept=shaped(),
            scale=shaped(),
            r2=shaped(),
            origin=shaped(form.features),
            level=shaped(),
            local_coef=shaped(form.terms) if form.degree > 1 else None,
            errors=Errors(shaped(), shaped(columns), shaped(form.terms, columns)),
            extras={name: shaped(*one.shape, kind=one.kind) for name, one in outputs.items() if not one.per_point},
            per_point={name: shaped(n, kind=one.kind) for name, one in outputs.items() if one.per_point},
        )

    def unsolved(self, shape: tuple[int, ...], n: int, xp: Any = jnp) -> Estimate:
        """The estimates of datasets that have no present point. NumPy's are views of one value."""

        def filled(like: Array, value: float) -> Array:
            return xp.broadcast_to(xp.asarray(value, like.dtype), shape + like.shape)

        shapes = self.shapes(n)
        estimate = shapes.map(lambda like: filled(like, np.nan if like.dtype.kind == "f" else 0))
        return estimate._replace(status=filled(shapes.status, int(Status.TOO_FEW_POINTS)))

    def as_declared(self, estimate: Estimate, n: int) -> Estimate:
        """With the declared dtypes, and no numbers if it failed."""
        shapes = self.shapes(n)
        given, declared = jax.tree.map(jnp.shape, estimate), shapes.map(lambda like: like.shape)
        if given != declared:
            raise TypeError(f"{type(self.method).__name__} declares results of shapes {declared}, but gave {given}")
        estimate = estimate.map(lambda values, like: jnp.asarray(values, like.dtype), shapes)
        failed = (estimate.status > 0) & (estimate.status != int(Status.NOT_CONVERGED))
        return estimate.blanked(failed, self.method.outputs(self.form))
