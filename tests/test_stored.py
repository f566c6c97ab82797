"""Pickles: what they name, and that those of every format version open."""

import copy
import io
import lzma
import pickle
import pickletools
import subprocess
import sys
from dataclasses import dataclass

import cloudpickle
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from data.version_1 import CORPUS, readings
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.sklearn import Regressor

OLD = pickle.loads(lzma.decompress(CORPUS.read_bytes()))
X, Y = np.arange(6.0), np.array([1.1, 2.9, 5.2, 6.8, 9.1, 11.0])
PUBLIC = {("jaxfit", "Fit"), ("jaxfit", "Lines"), ("jaxfit.sklearn", "Regressor")}


def through_pickle(stored):
    return pickle.loads(pickle.dumps(stored))


def names_in(stored):
    """(module, name) of each class and function. Protocol 3 is the last that spells them out."""
    return {tuple(arg.split()) for op, arg, _ in pickletools.genops(pickle.dumps(stored, 3)) if op.name == "GLOBAL"}


def assert_reads(stored, new, expected):
    found = readings(stored, new)
    for name, values in expected.items():
        assert found[name].dtype == values.dtype, name
        if values.dtype.kind == "f":
            rtol = 1e-4 if values.dtype == np.float32 else 1e-10
            assert_allclose(found[name], values, rtol=rtol, err_msg=name, strict=True)
        else:
            assert_array_equal(found[name], values, err_msg=name, strict=True)


@pytest.mark.parametrize("name", OLD)
def test_version_1_opens_and_is_stored_again_under_public_names(name):
    pickled, new, expected = OLD[name]
    if named := {"pandas columns of y": "y", "pandas windows": "index"}.get(name):  # version 1 showed dim_0
        expected = expected | {"dims": np.array([named])}
    opened = pickle.loads(pickled)
    assert_reads(opened, new, expected)
    names = names_in(opened)
    assert {one for one in names if one[0].startswith("jaxfit")} <= PUBLIC
    assert {module.partition(".")[0] for module, _ in names}.isdisjoint({"jax", "jaxlib", "narwhals", "xarray"})
    again = through_pickle(opened)
    assert_reads(again, new, expected)
    if isinstance(opened, jf.Fit):
        assert jax.tree.structure(again) == jax.tree.structure(opened)


def test_a_fresh_process_opens_both_versions():
    both = [OLD["TheilSen groups"][0], pickle.dumps(jf.fit(X, Y))]
    code = "import pickle, sys; print(*(pickle.loads(one).shape for one in pickle.load(sys.stdin.buffer)))"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(both), capture_output=True, check=True)
    assert done.stdout.strip() == b"(2,) ()"


@pytest.mark.parametrize("name", ["LeastSquares single", "lines", "default regressor"])
def test_a_newer_version_is_refused(name, monkeypatch):
    opened = pickle.loads(OLD[name][0])
    with monkeypatch.context() as patch:
        patch.setattr("jaxfit.fitted.state.VERSION", 3)
        pickled = pickle.dumps(opened)
    with pytest.raises(ValueError, match="format version 3, by a newer jaxfit.*up to 2"):
        pickle.loads(pickled)


def through_joblib(stored):
    joblib.dump(stored, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


def through_cloudpickle(stored):
    return pickle.loads(cloudpickle.dumps(stored))


@pytest.mark.parametrize("through", [copy.copy, copy.deepcopy, through_cloudpickle, through_joblib])
@pytest.mark.parametrize("name", ["Ransac groups", "JAX input", "from jit", "lines in JAX", "regressor with init"])
def test_copies(name, through):
    pickled, new, expected = OLD[name]
    assert_reads(through(pickle.loads(pickled)), new, expected)


def test_a_deep_copy_stays_on_its_device():
    device = jax.devices()[-1]
    f = jf.fit(*jax.device_put((X, Y), device))
    assert copy.deepcopy(f).coef.devices() == {device}
    assert isinstance(through_pickle(f).coef, jax.Array)


def test_the_calendar_and_the_usual_weight_are_stored():
    time = xr.date_range("2000", periods=6, freq="YS", calendar="360_day", use_cftime=True)
    f = jf.fit(time, Y, weights=np.full(6, 2.0), per="year")
    assert through_pickle(f).inverse(5.0) == f.inverse(5.0)


@pytest.mark.parametrize(
    "coords",
    [
        xr.Coordinates.from_pandas_multiindex(pd.MultiIndex.from_product([["a", "b"], [1]], names=["s", "n"]), "site"),
        {"site": pd.date_range("2000", periods=2, tz="Europe/Paris")},
        {"site": pd.CategoricalIndex(["b", "a"])},
        {"site": xr.date_range("2000", periods=2, calendar="noleap", use_cftime=True)},
        {"site": ("site", [3, 4], {"units": "m"}), "name": ("site", ["p", "q"]), "depth": 2.5},
    ],
)
def test_xarray_coordinates(coords):
    f = jf.fit(X, xr.DataArray([Y, -Y], dims=("site", "time")).assign_coords(coords))
    xr.testing.assert_identical(through_pickle(f).to_xarray(), f.to_xarray())
    assert jax.tree.structure(through_pickle(f)) == jax.tree.structure(f)


def own_loss(line, x, y):
    return jnp.mean((jf.predict(line, x) - y) ** 2)


@dataclass(frozen=True)
class OwnMethod(jf.LeastSquares):
    pass


@pytest.mark.parametrize("method", [OwnMethod(ridge=0.5), jf.GradientDescent(loss=own_loss)])
def test_a_regressor_with_the_users_own_code(method):
    model = Regressor(method).fit(X[:, None], Y)
    opened = through_pickle(model)
    assert opened.method == method and repr(opened.fit_) == repr(model.fit_)
    assert_array_equal(opened.fit(X[:, None], Y).coef_, model.coef_)


def test_a_regressor_with_jax_values_and_an_optimizer():
    model = Regressor(jf.GradientDescent(init=jf.Line(jnp.ones(1), 0.0)), key=jax.random.key(5))
    opened = through_pickle(model)
    assert opened.key == model.key and isinstance(opened.method.init.coef, jax.Array)
    assert not any(module.startswith(("jax.", "jaxfit.model")) for module, _ in names_in(model))
    assert through_cloudpickle(Regressor(jf.GradientDescent(optax.adam(0.1)))).method.optimizer.update
