"""Fits among JAX's modes, trees and gradients, and Python's threads and processes."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from jax.sharding import AxisType, PartitionSpec
from numpy.testing import assert_allclose

import jaxfit as jf
from jaxfit.layout import compiling

pytestmark = pytest.mark.xdist_group("modes")
X, Y = jf.datasets.noisy_line(batch=8)
SLOPES = [np.polyfit(x, y, 1)[0] for x, y in zip(X, Y, strict=True)]
MODES = {
    "no jit": jax.disable_jit,
    "explicit mesh": lambda: jax.set_mesh(
        jax.make_mesh((4,), ("d",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    ),
    "automatic mesh": lambda: jax.set_mesh(jax.make_mesh((4,), ("d",), (AxisType.Auto,), devices=jax.devices("cpu"))),
}


@pytest.mark.parametrize("mode", MODES)
def test_ambient_modes(mode, monkeypatch):
    monkeypatch.setattr(compiling, "_kernels", type(compiling._kernels)())
    with MODES[mode]():
        assert_allclose(jax.jit(lambda: jf.fit(X, Y).slope)(), SLOPES, rtol=1e-5)
        assert_allclose(jf.fit(X[0], Y[0]).slope, SLOPES[0])
        x, y = (jax.device_put(part, PartitionSpec("d") if "mesh" in mode else None) for part in (X, Y))
        bounds = jf.fit(x, y).conf_int()
    assert_allclose(bounds, jf.fit(X, Y).conf_int(), rtol=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_own_functions_in_ambient_modes(mode):
    with MODES[mode]():
        shift = jnp.zeros(100)

        def loss(line, x, y, weights):
            return jf.mse(line, x, y + shift, weights) + 0 * jax.nn.softplus(line.intercept)

        method = jf.GradientDescent(optax.sgd(lambda step: 0.3), 40, 0, loss=loss)
        x, y = (jax.device_put(part, PartitionSpec("d") if "mesh" in mode else None) for part in (X, Y))
        found = jf.fit(X, Y, method).slope, jf.fit(x, y, method).slope, jax.jit(lambda y: jf.fit(X, y, method).slope)(Y)
    assert_allclose(found, [SLOPES] * 3, rtol=1e-4)


def output_of(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120).stdout


def test_a_thread_that_outlives_the_main_one():
    script = """if True:
        import threading, jax, jaxfit as jf
        def work():
            threading.main_thread().join()
            print(jf.fit(*jf.datasets.noisy_line(batch=30_000)).ok.sum())
        threading.Thread(target=work).start()
    """
    assert output_of(script) == "30000\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_fork_works_before_jax_starts_and_is_refused_after():
    script = """if True:
        import multiprocessing, jax, jaxfit as jf
        def work():
            try:
                print(jf.fit(range(1000), [range(0, 2000, 2)] * 3000).slope[0], flush=True)
            except RuntimeError as error:
                print("spawn" in str(error), flush=True)
        for _ in range(2):
            child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
            child.start()
            child.join(50)
            jf.fit(range(1000), [range(1000)] * 3000)
    """
    assert output_of(script) == "2.0\nTrue\n"


FORMS = {
    "kept points": lambda i: jf.fit([X[0] / 3, np.arange(100.0)][i], jnp.array(Y[i]), jf.TheilSen()),
    "kept groups": lambda i: jf.fit(X[i], Y[i], jf.TheilSen(), groups=np.arange(100) % 2),
    "dates": lambda i: jf.fit(np.arange(100).astype(["M8[D]", "M8[ns]"][i]), Y[i]),
    "weights": lambda i: jf.fit(X[i], Y[i], weights=1 + i * np.abs(X[i])),
    "xarray": lambda i: jf.fit("t", xr.DataArray(Y + i, {"site": range(8), "t": X[0]})),
    "windows of a table": lambda i: jf.fit("x", "y", data=pd.DataFrame({"x": X[i], "y": Y[i]}), window=3),
    "eager and traced": lambda i: [jf.fit, jax.jit(jf.fit)][i](jnp.array(X[i]), jnp.array(Y[i])),
    "host and traced": lambda i: [jf.fit, jax.jit(jf.fit)][i](X[i], Y[i]),
}


@pytest.mark.parametrize("form", FORMS)
def test_two_fits_of_one_form_have_one_tree_structure(form):
    first, second = map(FORMS[form], range(2))
    assert hash(jax.tree.structure(first)) == hash(jax.tree.structure(second))
    assert_allclose(jax.tree.map(lambda _, other: other, first, second).conf_int(), second.conf_int(), rtol=1e-5)


def test_other_coordinates_make_another_tree():
    first, second = (jf.fit("t", xr.DataArray(Y, {"site": np.arange(8) + i, "t": X[0]})) for i in range(2))
    assert jax.tree.structure(first) != jax.tree.structure(second)


def test_gaps_and_failed_datasets_add_nothing_to_a_gradient():
    def loss(weights, shift, x, y):
        f = jf.fit(x, y, weights=weights)
        parts = f.predict(x + shift), f.residuals(x + shift, y), f.interval(x + shift)[0]
        return sum(jnp.nansum(part**2) for part in parts)

    gradient, x, y = jax.grad(loss, (0, 1)), jnp.arange(7.0), jnp.arange(7.0) ** 2
    gappy = x.at[5].set(np.nan), jnp.stack([y, y * np.nan])
    by_weights, by_shift = gradient(jnp.ones(7), 0.0, *gappy)
    kept = np.array([0, 1, 2, 3, 4, 6])
    expected = gradient(jnp.ones(6), 0.0, x[kept], y[kept])
    assert_allclose([*by_weights[kept], by_weights[5], by_shift], [*expected[0], 0, expected[1]], rtol=1e-3)


def test_a_failed_fit_under_plain_grad_has_no_gradient():
    x = jnp.arange(8.0)
    slope, gradient = jax.value_and_grad(lambda y: jf.fit(0 * x, y).slope)(x)
    assert np.isnan(slope) and not gradient.any()
