"""Checking a hand-derived gradient against autodiff."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit import inputs
from jaxfit.forking import refuse_if_forked
from jaxfit.methods.stepping.objective import NEEDS_VALUES, as_line
from jaxfit.model import Line, mse


class GradientComparison(NamedTuple):
    max_error: float
    """The largest difference at any probe, relative to the size of that component of the autodiff gradient."""
    grad_seconds: float
    """The best warm time of one call of the user's gradient."""
    autodiff_seconds: float


def compare_gradients(grad: Callable, x: Any, y: Any, loss: Callable = mse) -> GradientComparison:
    """Evaluate `grad(line, x, y)` and `jax.grad(loss)` at eight seeded lines of the data's own size.

    A gradient written in NumPy is called with NumPy arrays; one written in JAX is compiled, as autodiff is.

    >>> import jaxfit as jf
    >>> compare_gradients(jf.mse_grad, [1, 2, 3], [2, 4, 7]).max_error < 1e-12
    True
    """
    refuse_if_forked()
    data = inputs.prepare({"x": x, "y": y}, table=None, axis=-1, degree=1, intercept=True, per="day").data
    if data.batch or any(values.dtype.kind == "m" for values in data.fields.values()):
        raise ValueError("compare_gradients takes one dataset of plain numbers: x as (n,) or (n, d), and y as (n,)")
    x, y = (np.asarray(data.fields[name], data.dtype) for name in "xy")
    present = ~(np.isnan(y) | np.isnan(x).any(axis=1))
    x, y = x[present], y[present]
    if not len(y) or np.isinf(x).any() or np.isinf(y).any():
        raise ValueError("compare_gradients needs at least one point, and no infinities")

    x_size, y_size = (np.where(size > 0, size, 1) for size in (np.abs(x).max(axis=0), np.abs(y).max()))
    draws = np.random.default_rng(0).normal(size=(8, x.shape[1] + 1)).astype(data.dtype) * y_size
    probes = [Line(draw[1:] / x_size, draw[0]) for draw in draws]
    x = x[:, 0] if data.form.design.flat_x else x
    with jax.enable_x64(data.dtype.itemsize == 8):
        on_device = jnp.asarray(x), jnp.asarray(y)
        exact, autodiff_seconds = _timed(jax.jit(jax.grad(loss)), jax.device_put(probes), on_device)
        try:
            given, grad_seconds = _timed(jax.jit(grad), jax.device_put(probes), on_device)
        except NEEDS_VALUES:
            given, grad_seconds = _timed(grad, probes, (x, y))
        ours, theirs = (np.array([np.append(*as_line(g, probes[0])) for g in side]) for side in (given, exact))
    size = np.abs(theirs).max(axis=0)
    return GradientComparison(
        float((np.abs(ours - theirs) / np.where(size > 0, size, 1)).max()), grad_seconds, autodiff_seconds
    )


def _timed(function: Callable, probes: list[Line], data: tuple) -> tuple[list, float]:
    results, times = [], []
    for probe in probes:
        start = time.perf_counter()
        results.append(jax.block_until_ready(function(probe, *data)))
        times.append(time.perf_counter() - start)
    return results, min(times)
