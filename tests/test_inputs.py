"""Shapes, bad input, dates, tables and xarray."""

import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxfit as jf

pytestmark = pytest.mark.xdist_group("inputs")
X, Y = [0, 1, 2, 3, 4], [1, 2.5, 5.5, 7, 9]
SLOPE = 2.05


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.ones(5), np.ones(4), {}, r"\(5,\).*\(4,\)"),
        (np.ones(5), np.ones((5, 1)), {}, r"y\[\.\.\., 0\]"),
        (np.ones((5, 1)), np.ones((5, 1)), {}, r"y\[\.\.\., 0\]"),
        (np.ones(5), np.ones((5, 3)), {}, "axis=0"),
        (np.ones((2, 5)), np.ones(5), {}, r"x\.T"),
        (np.ones((5, 2)), np.ones((3, 5)), {}, r"x\[None, :\]"),
        ([], [], {}, "0 usable points"),
        (list("abcde"), Y, {}, "text"),
        (["1", 2, None, 3, 4], Y, {}, "'1'"),
        (X, np.array(Y) * 1j, {}, "complex"),
        ([[1, 2], [3]], Y, {}, "different lengths"),
        (X, 3, {}, "single number"),
        ("a", "b", {}, "data="),
        (X, Y, {"weights": [1, 1, -1, 1, 1]}, "weights is negative at point 2"),
        (X, Y, {"sigma": [1, 0, 1, 1, 1]}, "sigma is zero at point 1"),
        (X, Y, {"weights": [1, 2]}, "weights has shape"),
        (X, Y, {"weights": 1, "sigma": 1}, "not both"),
        (X, Y, {"degree": 0}, "degree"),
        (np.ones((5, 2)), Y, {"degree": 2}, "single x"),
        (X, Y, {"axis": 1}, "axis"),
        (X, Y, {"per": "year"}, "plain numbers"),
        (X, Y, {"window": 0}, "window"),
        (X, Y, {"groups": [1, 2]}, "2 labels"),
        (X, Y, {"method": jf.Huber}, "parentheses"),
        (X, Y, {"key": "a"}, "key"),
    ],
)
def test_bad_input_names_its_cause(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        jf.fit(x, y, **options)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", ">f8", "g", object])
def test_numpy_of_any_dtype_is_fitted_in_float64(dtype):
    f = jf.fit(np.array(X, dtype), Y)
    assert type(f.slope) is np.float64 and f.slope == pytest.approx(SLOPE, rel=1e-15)


@pytest.mark.parametrize("base", [2**62, 2**63 + 5])
def test_wide_integers_in_x_and_y(base):
    steps = np.array([base + i for i in (0, 1, 2, 4)])
    assert jf.fit(steps, steps[[0, 2, 1, 3]]).slope == pytest.approx(31 / 35, rel=1e-14)


def test_jax_arrays_stay_jax_arrays():
    f = jf.fit(jnp.array(X) + 1_700_000_000, jnp.array(Y))
    assert isinstance(f.slope_pvalue, jax.Array) and f.slope.dtype == np.float32
    assert_allclose([f.slope, f.predict(1_700_000_002)], [SLOPE, 5], rtol=1e-5)
    with pytest.raises(jf.FitError):
        jf.fit(jnp.array(X) * 0 + 1_700_000_001, jnp.array(Y))


def test_empty_batches():
    assert jf.fit(X, np.empty((0, 5))).slope.shape == (0,)
    assert list(jf.fit([], np.empty((2, 0))).status) == [jf.Status.TOO_FEW_POINTS] * 2
    assert len(jf.fit(X, Y, groups=[None] * 5).to_frame()) == 0


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.Table])
def test_tables(kind):
    table = pa.table(
        {
            "dose": [*X, None, *X, 1],
            "Response": [*Y, 9.0, *(-y for y in Y), 9.0],
            "plate": pa.array(["b"] * 6 + ["a"] * 5 + [None]).dictionary_encode(),
            "day": [1] * 12,
            "z": np.sin(np.arange(12)),
        }
    )
    data = {pa.Table: table, pl.DataFrame: pl.from_arrow(table), pd.DataFrame: table.to_pandas().convert_dtypes()}[kind]
    f = jf.fit("dose", "Response", data=data, groups=["plate", "day"])
    assert list(f.labels) == [("a", 1), ("b", 1)] and f[1].equation() == "Response = 2.05 dose + 0.9"
    frame = f.to_frame()
    assert isinstance(frame, kind)
    rows = pa.table(frame).select(["plate", "day", "slope", "n_obs", "status"]).to_pylist()
    assert rows[0] == {"plate": "a", "day": 1, "slope": pytest.approx(-SLOPE), "n_obs": 5, "status": "OK"}
    assert_allclose(
        f.residuals("dose", "Response", data=data, groups=["plate", "day"])[[0, 5, 11]], [0.1, np.nan, np.nan]
    )
    several = jf.fit(["z", "dose"], "Response", data=data)
    assert_allclose(several.predict(data)[1], several.predict([np.sin(1), 1]))
    with pytest.raises(KeyError, match="Did you mean 'Response'"):
        jf.fit("dose", "response", data=data)
    with pytest.raises(TypeError, match="plate"):
        jf.fit("plate", "Response", data=data)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_new_rows_find_their_groups_by_name(kind):
    table = kind({"g": list("aaabbb"), "h": [1] * 6, "x": [1, 2, 3] * 2, "y": [1.0, 2, 3, 10, 20, 30]})
    new = kind({"g": ["b", "a", "c"], "h": [1] * 3, "x": [5, 7, 1]})
    f, by_two = (jf.fit("x", "y", data=table, groups=groups) for groups in ("g", ["g", "h"]))
    for found in (
        f.predict(new),
        f.predict(new, groups="g"),
        f.predict(data=new),
        by_two.predict(new, groups=["h", "g"]),
    ):
        assert_allclose(found, [50, 7, np.nan])
    assert_allclose(f.predict(new, groups="b"), [50, 70, 10])
    assert_allclose(f.predict(5, data=new), [5, 50])
    with pytest.raises(ValueError, match="pass groups="):
        jf.fit("x", "y", data=table, groups=table["x"] // 2).predict(table)
    with pytest.raises(KeyError, match="no column 'typo'"):
        f.predict(new, groups="typo")
    with pytest.raises(ValueError, match="labels like 1"):
        f.predict(new, groups="h")


def test_features_in_another_order_are_matched_by_name():
    table = pd.DataFrame({"a": X, "b": [10, 30, 20, 50, 40]}).eval("y = 2 * a + b")
    f = jf.fit(["a", "b"], "y", data=table)
    assert_allclose(f.predict(["b", "a"], data=table), table.y)
    assert_allclose(f.predict(table.iloc[1][["b", "a"]]), 32)
    with pytest.raises(ValueError, match="negative"):
        f.interval(table, kind="prediction", weights=-1)
    with pytest.raises(KeyError, match="several columns"):
        jf.fit("a", "y", data=table.set_axis(["a", "a", "y"], axis=1))
    with pytest.raises(KeyError, match="several columns"):
        jf.fit(pa.table([X, Y], names=["a", "a"]), Y)


@pytest.mark.parametrize("names", ["abc", "cba", "acd"])
def test_columns_of_one_block(rng, names):
    table = pd.DataFrame(rng.normal(size=(4100, 5)), columns=list("abcdy"))
    assert_allclose(jf.fit(list(names), "y", data=table).coef, jf.fit(table[list(names)].values, table.y.values).coef)


def test_results_join_with_the_table():
    days = pd.date_range("2024", periods=2, tz="Asia/Tokyo").repeat(5)
    tiers = pd.Categorical(["low"] * 5 + ["high"] * 5, ["low", "high"], ordered=True)
    table = pd.DataFrame({"day": days, "tier": tiers, "x": X * 2, "y": Y * 2})
    frame = jf.fit("x", "y", data=table, groups=["day", "tier"]).to_frame()
    assert len(frame.merge(table)) == 10 and frame.tier.dtype == tiers.dtype
    table = pl.from_pandas(table).with_columns(date=pl.col("day").dt.date())
    names = ["day", "tier", "date"]
    assert len(table.join(jf.fit("x", "y", data=table, groups=names).to_frame(), names)) == 10


def test_fits_saved_by_the_first_release_open():
    plain, ransac, theil = pickle.loads((Path(__file__).parent / "data" / "fits-0.1.0.pickle").read_bytes())
    assert_allclose(plain.to_frame()["slope"], [SLOPE, 2.3])
    assert_allclose(ransac[1:].predict([10], groups=["b"]), [-10])
    assert list(ransac[1].inliers) == [True, True, True, False, True]
    assert_allclose(theil.conf_int()[0, 1], [1.5, 3])


def test_a_table_does_not_choose_the_dimension_of_y():
    with pytest.raises(ValueError, match="does not show along which dimension"):
        jf.fit(pd.DataFrame([X, X]), xr.DataArray([Y, Y], dims=("site", "time")))


def test_series_in_another_order_are_refused():
    with pytest.raises(ValueError, match="different orders"):
        jf.fit(pd.Series(X), pd.Series(Y)[::-1])
    table = pd.DataFrame({"x": X, "y": Y})
    for option in ("weights", "groups"):
        with pytest.raises(ValueError, match="different orders"):
            jf.fit("x", "y", data=table, **{option: table.y[::-1]})
    with pytest.raises(ValueError, match="different orders"):
        jf.fit(X, Y).residuals(table.x, table.y[::-1])


def test_windows_keep_the_pandas_index():
    table = pd.DataFrame({"x": X, "y": Y}, index=list("edcba"))
    f = jf.fit("x", "y", data=table, window=2)
    assert f.to_frame().slope["a"] == f[3:].to_frame().slope["a"] == 2


@pytest.mark.parametrize(("x", "y"), [(np.ones((5, 1)), Y), (X, np.ones((5, 1))), (X, [1])])
def test_residuals_do_not_broadcast_points(x, y):
    with pytest.raises(ValueError, match="must agree"):
        jf.fit(X, Y).residuals(x, y)


def test_values_that_float32_cannot_hold():
    with pytest.raises(ValueError, match="out of range for float32"):
        jf.fit(X, jnp.array(Y), weights=np.full(5, 1e-50))


@pytest.fixture
def cube(rng):
    time = pd.date_range("2000", periods=6, freq="MS")
    coords = {"time": time, "lat": np.arange(6) * 10.0, "lon": np.arange(6) - 3, "area": ("lat", np.arange(6))}
    return xr.DataArray(rng.normal(size=(6, 6, 6)), coords, ("lat", "time", "lon"), name="t")


def test_xarray_is_matched_by_name(cube, rng):
    f = jf.fit(cube["time"], cube, axis="time")
    result = f.to_xarray()
    per_nanosecond = cube.polyfit("time", 1).polyfit_coefficients.sel(degree=1)
    assert_allclose(result.slope, per_nanosecond.transpose(*result.slope.dims) * 86400e9, rtol=1e-7)
    assert result.area.dims == ("lat",) and f[2].to_xarray().lat == 20
    assert f.to_frame().iloc[7][["lat", "lon"]].tolist() == [10, -2]
    x, w = cube.copy(data=rng.normal(size=cube.shape)), cube.isel(lon=0, drop=True) ** 2
    turned = jf.fit(x.transpose("lon", "lat", "time"), cube, weights=w.T, axis="time")
    assert_allclose(turned.slope, jf.fit(x.values, cube.values, weights=w.values[..., None], axis=1).slope)
    assert_allclose(turned.predict(x.T), turned.predict(x.values))
    with pytest.raises(ValueError, match="different 'lat' coordinates"):
        jf.fit(x.sortby("lat", ascending=False), cube, axis="time")


def test_xarray_by_the_names_of_its_variables(cube):
    expected, dataset = jf.fit(cube["time"], cube).slope, cube.to_dataset()
    for f in (jf.fit("time", "t", data=dataset), jf.fit(dataset.time, "t", data=dataset), jf.fit("time", cube)):
        assert_allclose(f.to_xarray().slope.transpose("lat", "lon"), expected)
        assert_allclose(f.residuals("time", "t", data=dataset).sum(axis=1), 0, atol=1e-12)
    with pytest.raises(TypeError, match="one of its variables"):
        jf.fit(dataset.time, dataset)
    with pytest.raises(ValueError, match="to_dataarray"):
        jf.fit("time", ["t", "u"], data=dataset.assign(u=cube))


def test_the_axis_of_a_cube_is_never_guessed(cube):
    for x in (cube.time.values, cube**2, cube.values, cube.isel(lat=0, drop=True)):
        with pytest.raises(ValueError, match="axis='time'"):
            jf.fit(x, cube)
    assert_allclose(jf.fit(cube**2, cube, axis=-1).slope, jf.fit(cube.values**2, cube.values).slope)


@pytest.mark.parametrize("lazy", [False, True])
def test_variables_of_a_dataset_as_features(cube, rng, lazy):
    wind = xr.DataArray(rng.normal(size=(6, 6)), dims=("lon", "time"))
    data = xr.Dataset({"t": cube, "wind": wind, "index": ("time", rng.normal(size=6))}, {"height": 2})
    data = data.chunk(lon=3) if lazy else data
    f, pixel = jf.fit(["time", "wind", "index"], "t", data=data), data.isel(lat=1, lon=4)
    design = np.c_[(cube.time - cube.time[0]) / np.timedelta64(1, "D"), pixel["wind"], pixel["index"], np.ones(6)]
    expected = np.linalg.lstsq(design, pixel["t"].values)[0]
    assert_allclose(f.coef[1, 4], expected[:3])
    assert_allclose(f.predict(data=data)[1, :, 4], design @ expected)
    assert_allclose(f.predict(data[["index", "wind"]])[1, :, 4], design @ expected)
    assert f.to_xarray().term.values.tolist() == ["time", "wind", "index"]
    assert_allclose(jf.fit(data[["index"]], data["t"]).slope, jf.fit("index", "t", data=data).slope)


def test_dask_on_a_local_cluster(cube):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster):
        f = jf.fit(cube["time"], cube.chunk(lat=4, lon=3), axis="time")
    xr.testing.assert_allclose(f.to_xarray(), jf.fit(cube["time"], cube.chunk(time=2)).to_xarray())
    xr.testing.assert_allclose(f.to_xarray(), jf.fit(cube["time"], cube).to_xarray())


def test_a_fit_imports_no_heavy_library_and_changes_no_setting():
    script = """if True:
        import sys, jax
        before = dict(jax.config.values)
        import jaxfit
        jaxfit.fit([1, 2, 3], [1, 2, 4]).slope_stderr
        heavy = {"pandas", "matplotlib", "sklearn", "xarray", "scipy.stats", "optax"}
        print(heavy & set(sys.modules), before == jax.config.values)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() True\n"
