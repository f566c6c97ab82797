"""The numbers of a fit: those the method gave, and those derived from them when read."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfit import inference
from jaxfit.contract import Estimate, Form
from jaxfit.fitted.kept import Kept
from jaxfit.forking import refuse_if_forked
from jaxfit.inputs.context import Context
from jaxfit.inputs.labels import combined
from jaxfit.layout.compiling import call_traceable, usual_promotion
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, namespace
from jaxfit.numerics.gaps import with_gaps_apart
from jaxfit.status import Status


def _apply(function: Callable, form: Form, estimate: Estimate, *arguments: Any) -> Any:
    @usual_promotion()  # its derivative is traced later, under the caller's rules
    def derive(estimate: Estimate, *arguments: Any) -> Any:
        return function(estimate, form, *arguments)

    return with_gaps_apart(derive)(estimate, *arguments)


@jax.jit
def _put_quickly(value: Array) -> Array:
    """An eighth of the time of `device_put`, but it compiles for each shape."""
    return value


def _plain(value: Array) -> Array:
    """A NumPy scalar in place of an array of no dimensions."""
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _slope_stderr(estimate: Estimate, form: Form) -> Array:
    return inference.coef_stderr(estimate, form)[..., 0]


def _slope_pvalue(estimate: Estimate, form: Form) -> Array:
    return inference.coef_pvalue(estimate, form)[..., 0]


class FitValues:
    __slots__ = ("_context", "_estimate", "_gives_jax", "_kept")
    _estimate: Estimate
    _context: Context
    _kept: Kept | None
    _gives_jax: bool
    """The input was JAX arrays that the host fitted. Values become JAX arrays when read, as that is slow."""

    def __init__(self, estimate: Estimate, context: Context, kept: Kept | None = None, gives_jax: bool = False) -> None:
        assign = object.__setattr__
        assign(self, "_estimate", estimate)
        assign(self, "_context", context)
        assign(self, "_kept", kept)
        assign(self, "_gives_jax", gives_jax)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Fit is immutable")

    def _derive(self, function: Callable, *arguments: Any, estimate: Estimate | None = None) -> Any:
        estimate = self._estimate if estimate is None else estimate
        if namespace(estimate.level, *(arguments and jax.tree.leaves(arguments))) is np:
            with np.errstate(all="ignore"):
                result = function(estimate, self._context.form, *arguments)
            return tuple(map(self._given, result)) if isinstance(result, tuple) else self._given(result)
        views = jax.tree.map(lambda v: v if isinstance(v, jax.Array) else np.asarray(v).view(), (estimate, *arguments))
        return call_traceable(_apply, (function, self._context.form), views)

    def _declared(self, name: str, source: str) -> Array:
        """An output that only some methods give."""
        outputs = self._estimate.extras | self._estimate.per_point
        if name not in outputs:
            raise AttributeError(f"This {self._context.method.__name__} fit has no {name}; it comes from {source}")
        return self._stored(outputs[name])

    def _stored(self, value: Array) -> Array:
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return self._given(value)

    def _given(self, value: Array) -> Array:
        if not self._gives_jax or isinstance(value, jax.Array):
            return _plain(value)
        refuse_if_forked()
        value = np.array(value, self._estimate.level.dtype if value.dtype.kind == "f" else value.dtype)
        return _put_quickly(value) if value.shape in ((), (self._context.form.terms,)) else jax.device_put(value)

    def _need_one_term(self, name: str) -> None:
        if (terms := self._context.form.terms) != 1:
            raise AttributeError(f"A fit with {terms} coefficients has no single slope; read {name} instead")

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch's shape."""
        return self._estimate.status.shape

    @property
    def coef(self) -> Array:
        """One coefficient per feature, or per power of x from 1 up, on a last axis."""
        return self._stored(self._estimate.coef)

    @property
    def intercept(self) -> Array:
        return self._stored(self._estimate.intercept)

    @property
    def slope(self) -> Array:
        self._need_one_term("coef")
        return self._stored(self._estimate.coef[..., 0])

    @property
    def line(self) -> Line:
        return Line(self.coef, self.intercept)

    @property
    def coef_stderr(self) -> Array:
        return self._derive(inference.coef_stderr)

    @property
    def slope_stderr(self) -> Array:
        self._need_one_term("coef_stderr")
        return self._derive(_slope_stderr)

    @property
    def intercept_stderr(self) -> Array:
        return self._derive(inference.intercept_stderr)

    @property
    def coef_pvalue(self) -> Array:
        """Two-sided, against a coefficient of zero."""
        return self._derive(inference.coef_pvalue)

    @property
    def slope_pvalue(self) -> Array:
        self._need_one_term("coef_pvalue")
        return self._derive(_slope_pvalue)

    @property
    def intercept_pvalue(self) -> Array:
        return self._derive(inference.intercept_pvalue)

    @property
    def cov(self) -> Array:
        """The covariance of (intercept, *coef)."""
        return self._derive(inference.covariance)

    @property
    def status(self) -> Array:
        """A `Status` for a single NumPy dataset, otherwise an array of their values."""
        status = self._stored(self._estimate.status)
        return Status(int(status)) if isinstance(status, np.integer) else status

    @property
    def ok(self) -> Array:
        return self._given(self._estimate.status == 0)

    @property
    def n_obs(self) -> Array:
        """The number of points present."""
        return self._stored(self._estimate.n_obs)

    @property
    def dof(self) -> Array:
        """The points fitted (for RANSAC, the inliers) less the unknowns. With cov="ar1", fewer, and fractional."""
        return self._derive(inference.dof)

    @property
    def scale(self) -> Array:
        """The residual standard deviation, at weight one."""
        return self._stored(self._estimate.scale)

    @property
    def r2(self) -> Array:
        return self._stored(self._estimate.r2)

    @property
    def chi2(self) -> Array:
        """Σ (residual / sigma)² after a fit with `sigma`; otherwise NaN."""
        return self._derive(inference.chi2)

    @property
    def inliers(self) -> Array:
        """Which points RANSAC kept, in the shape of y; for windows, along a further last axis."""
        inliers = self._declared("inliers", "Ransac")
        stays = self._context.window is not None or self._context.axis == -1
        return inliers if stays else namespace(inliers).moveaxis(inliers, -1, self._context.axis)

    @property
    def threshold(self) -> Array:
        return self._declared("threshold", "Ransac")

    @property
    def steps(self) -> Array:
        return self._declared("steps", "GradientDescent")

    @property
    def history(self) -> Array:
        """The loss before each step. In a batch, datasets that stopped early are padded with NaN."""
        return self._declared("history", "GradientDescent(history=True)")[..., self._steps_taken]

    @property
    def path(self) -> Line:
        """The line before each step, whose loss is in `history`: `coef` is (..., steps, d)."""
        path = self._declared("path", "GradientDescent(history=True)")[..., self._steps_taken, :]
        return Line(path[..., 1:], path[..., 0])

    @property
    def _steps_taken(self) -> slice:
        steps = self._estimate.extras["steps"]
        is_traced = isinstance(self._estimate.extras["history"], jax.core.Tracer)
        return slice(None) if is_traced else slice(int(steps.max(initial=0)))

    @property
    def point(self) -> Array:
        """A point (*x, y) on an orthogonal fit: the centroid."""
        return self._declared("point", "Orthogonal or Ransac(distance='orthogonal')")

    @property
    def direction(self) -> Array:
        """The unit vector along an orthogonal fit of one feature."""
        return self._declared("direction", "an orthogonal fit of one feature; with more, read normal")

    @property
    def normal(self) -> Array:
        """The unit vector (*x, y) at right angles to an orthogonal fit."""
        return self._declared("normal", "Orthogonal or Ransac(distance='orthogonal')")

    @property
    def labels(self) -> np.ndarray:
        """The sorted labels of the groups."""
        if self._context.groups is None:
            raise AttributeError("This fit has no labels; they come from groups=")
        return combined(list(self._context.groups.columns.values()))
