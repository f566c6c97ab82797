"""Terms, tests, tables and exports."""

import json
import pickle

import dask
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxfit as jf
from jaxfit.cli.command import main
from jaxfit.inference.wald import upper_tail
from jaxfit.inputs import calendar

RNG = np.random.default_rng(0)
FIRMS = sm.datasets.grunfeld.load_pandas().data.assign(firm=lambda table: table["firm"].astype(str))
FEATURES = ["value", "capital", "year"]
DAYS = pd.date_range("2020-01-01", periods=40, freq="17D", name="date")
WIDE = pd.DataFrame(RNG.normal(size=(40, 3)) + np.arange(40)[:, None] * [0.1, 0.2, 0.3], DAYS, ["a", "b", "c"])
CUBE = xr.DataArray(
    RNG.normal(size=(40, 2, 3)),
    {"time": DAYS.to_numpy(), "lat": [10.0, 20.0], "lon": [0.0, 5.0, 10.0]},
    ("time", "lat", "lon"),
    "sst",
    {"units": "K"},
)


def ols(table, **options):
    return sm.OLS(table["invest"], sm.add_constant(table[FEATURES])).fit(use_t=True, **options)


@pytest.mark.parametrize("cov", ["classic", "hc3"])
def test_f_test_equals_statsmodels(cov):
    f = jf.fit(FEATURES, "invest", jf.LeastSquares(cov=cov), data=FIRMS)
    peer, names = ols(FIRMS, cov_type="nonrobust" if cov == "classic" else "HC3"), ["intercept", *FEATURES]
    assert f.terms == tuple(FEATURES)
    for rows in ([3], [0], [1, 3], [3, 0], [2, 3], [0, 1, 2, 3]):
        expected = peer.f_test(np.eye(4)[rows])
        assert_allclose(f.test([names[j] for j in rows]), (expected.fvalue, expected.pvalue), 1e-6)
    assert_allclose(f.test("year")[1], f.coef_pvalue[2])


def test_f_test_of_groups_and_under_jit():
    f = jf.fit(FEATURES, "invest", data=FIRMS, groups="firm")
    expected = [ols(rows).f_test("value = 0, year = 0").pvalue for _, rows in FIRMS.groupby("firm")]
    assert_allclose(f.test(["value", "year"])[1], expected, 1e-6)
    assert_allclose(jax.jit(lambda fit: fit.test(["value", "year"]))(f)[1], expected, 1e-3)


@pytest.mark.parametrize("count", [1, 3, 24])
def test_f_distribution_in_jax(count):
    dof, f = np.meshgrid(np.float32([1, 7.5, 90, 400, 1e4, 1e7, np.inf]), np.float32([0, 0.3, 1, 2.5, 6, np.inf]))
    expected = stats.f.sf(f.astype(float), count, np.minimum(dof.astype(float), 1e9))
    assert_allclose(jax.jit(upper_tail, static_argnums=1)(f, count, dof), expected, 1e-3)
    assert_allclose(upper_tail(f, count, dof), expected, 1e-3)


def test_f_test_far_from_the_origin_and_after_sigma():
    x, y = np.arange(40.0), WIDE["a"].to_numpy()
    peer = sm.OLS(y, np.vander(x, 4, increasing=True)).fit()
    assert_allclose(jf.fit(x + 1e9, y, degree=3).test(["x^2", "x^3"])[0], peer.f_test(np.eye(4)[2:]).fvalue)
    chi2 = np.sum(sm.OLS(y, sm.add_constant(x)).fit().fittedvalues ** 2) / 25
    assert_allclose(jf.fit(x + 1e15, y, sigma=5.0).test(["intercept", "x"]), (chi2 / 2, stats.chi2.sf(chi2, 2)))


def test_names_of_terms():
    names = ["C(s)[T.b]", "C(s)[T.(0, 1]]", "C(s)[T.b]:x"]
    f = jf.fit(WIDE.set_axis(names, axis=1), RNG.normal(size=40))
    assert f.test("C(s)") == f.test(names[:2]) and f.test("C(s):x") == f.test(names[2])
    with pytest.raises(ValueError, match=r"no term 'C'. The terms are \['intercept', 'C"):
        f.test("C")
    with pytest.raises(ValueError, match="Name one term"):
        f.test([])
    assert np.isnan(jf.fit([0, 1], [1, 3]).test("x")).all()
    assert jf.fit([0, 1, 2, 3], [0, 2, 4, 6]).test("x") == (np.inf, 0)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def test_table(make):
    data = make(FIRMS.to_dict("list"))
    table = jf.fit(FEATURES, "invest", data=data, groups="firm").table(0.9)
    assert type(table) is type(data)
    table = table if make is pd.DataFrame else table.to_pandas()
    assert list(table) == ["firm", "term", "estimate", "stderr", "pvalue", "low", "high"]
    rows, peer = table[table["firm"] == "IBM"], ols(FIRMS[FIRMS["firm"] == "IBM"])
    assert rows["term"].tolist() == ["intercept", *FEATURES]
    assert_allclose(rows.iloc[:, 2:], np.c_[peer.params, peer.bse, peer.pvalues, peer.conf_int(0.1)], 1e-6)


def test_table_of_unlabelled_fits():
    assert jf.fit([1, 2, 3], [2, 4, 7], intercept=False).table()["term"].tolist() == ["x"]
    assert jf.fit(np.arange(40), WIDE.to_numpy().T).table()["dim_0"].tolist() == [0, 0, 1, 1, 2, 2]


def test_theil_sen_exports_its_interval_and_leaves_dask_lazy():
    blocks = []
    lazy = CUBE.chunk(lat=1)
    lazy = lazy.copy(data=lazy.data.map_blocks(lambda block: blocks.append(1) or block, meta=lazy.data._meta))
    with dask.config.set(scheduler="synchronous"):
        f = jf.fit("time", lazy, jf.TheilSen(), per="decade")
        assert "slope_low" not in f.to_xarray(None) and f.summary() and len(blocks) == 2
        result = f.to_xarray(0.9)
    peer = stats.theilslopes(CUBE[:, 1, 2], np.arange(40) * 17 / 3652.5, 0.9)
    assert_allclose([result[name][1, 2] for name in ("slope", "slope_low", "slope_high")], [peer[0], *peer[2:]])
    assert result["slope_low"].attrs == {"units": "K per decade"} and result["intercept"].attrs == {"units": "K"}


def test_units_of_several_terms():
    data = CUBE.to_dataset().assign(wind=("time", WIDE["a"].to_numpy(), {"units": "m s-1"}))
    result = jf.fit(["time", "wind"], "sst", data=data, per="month").to_xarray()
    assert result["term_units"].values.tolist() == ["K per month", "K per (m s-1)"] and not result["coef"].attrs


@pytest.mark.parametrize(("calendar", "days"), [("standard", 365.25), ("360_day", 360), ("noleap", 365)])
def test_months_and_decades(calendar, days):
    dates = xr.date_range("2000-01-01", periods=40, calendar=calendar, use_cftime=True).to_numpy()
    for per, years in (("month", 1 / 12), ("decade", 10)):
        f = jf.fit(dates, np.arange(40.0), per=per)
        assert_allclose([f.slope, f.predict(dates[7])], [days * years, 7])


def test_cube_gives_labelled_values():
    cube = CUBE.transpose("lat", "time", "lon").assign_coords(depth=5, run=("time", np.arange(40)))
    f = jf.fit("time", cube)
    peer = xr.polyval(cube["time"], cube.polyfit("time", 1)["polyfit_coefficients"]).transpose(*cube.dims)
    fitted = f.predict(cube["time"])
    assert fitted.dims == cube.dims and fitted.coords.equals(cube.coords) and fitted.attrs == {"units": "K"}
    assert_allclose(fitted, peer, atol=1e-9)
    for left in (f.residuals("time", cube), f.residuals(y=CUBE), f.residuals(data=cube.to_dataset())):
        xr.testing.assert_allclose(left.drop_vars("run", errors="ignore"), (cube - fitted).drop_vars("run"))
    xr.testing.assert_allclose(f.predict(cube["time"][-1]), fitted.isel(time=-1))
    assert f.interval(cube["time"][:3])[0].sizes == {"lat": 2, "time": 3, "lon": 3}
    assert_array_equal(f.predict(DAYS[:4])["time"], DAYS[:4])
    assert type(f.predict(DAYS.to_numpy())) is np.ndarray
    rolling = jf.fit("time", cube, window=10)
    assert rolling.predict(cube["time"]).coords.equals(cube.coords)
    assert rolling[:, -1].to_xarray()["slope"].dims == ("lat", "lon")


def test_cube_by_season():
    f = jf.fit("time", CUBE, groups="time.season")
    winter = CUBE[CUBE["time.season"] == "DJF"]
    peer = jf.fit("time", winter)
    assert_allclose(f.to_xarray()["slope"].sel(season="DJF"), peer.slope)
    xr.testing.assert_allclose(f["DJF"].to_xarray(), peer.to_xarray())
    xr.testing.assert_allclose(f.residuals("time", CUBE).sel(time=winter["time"]), peer.residuals("time", winter))


def test_table_gives_labelled_values():
    table = FIRMS.sample(frac=1, random_state=0)
    f = jf.fit(FEATURES, "invest", data=table, groups="firm")
    peer = pd.concat([ols(rows).resid for _, rows in table.groupby("firm")]).reindex(table.index).rename("invest")
    for left in (f.residuals(data=table), f.residuals(table), table["invest"] - f.predict(table)):
        pd.testing.assert_series_equal(left, peer)
    assert f.interval(data=table)[1].index.equals(table.index)
    assert np.ndim(f["IBM"].predict(table[FEATURES].iloc[0])) == 0
    assert type(f.predict(pl.from_pandas(table))) is np.ndarray
    with pytest.raises(ValueError, match="Pass y"):
        f["IBM"].residuals(table[FEATURES].to_numpy())


@pytest.mark.parametrize("by_name", [False, True])
def test_wide_table(by_name):
    arguments = {"y": list(WIDE), "data": WIDE} if by_name else {"y": WIDE, "axis": 0}
    f, alone = jf.fit("date", **arguments), jf.fit(DAYS, WIDE["b"])
    assert f.to_frame()["y"].tolist() == f.to_xarray()["y"].values.tolist() == ["a", "b", "c"]
    assert f[::-1].to_frame()["y"].tolist() == ["c", "b", "a"] == f[["c", "b", "a"]].to_frame()["y"].tolist()
    assert f["b"].equation() == alone.equation()
    assert_allclose(pickle.loads(pickle.dumps(f))["b"].slope, alone.slope)
    left = WIDE - f.predict(DAYS)
    pd.testing.assert_series_equal(left["b"], alone.residuals(DAYS, WIDE["b"]))
    for other in (f.residuals(data=WIDE), f.residuals("date", WIDE[["c", "a", "b"]])):
        pd.testing.assert_frame_equal(other, left)
    rolling = jf.fit("date", **arguments, window=10)
    assert_allclose(rolling.to_xarray()["slope"].sel(y="b", date=DAYS[-1]), jf.fit(DAYS[30:], WIDE["b"][30:]).slope)
    assert {"date", "y"} < set(rolling.to_frame()) and rolling["b"].to_frame().index.equals(DAYS)
    assert rolling.residuals(data=WIDE).shape == WIDE.shape


def test_rolling_results_keep_their_dates():
    zoned = pl.DataFrame({"when": DAYS.tz_localize("Asia/Tokyo"), **WIDE.to_dict("list")})
    for f in (jf.fit("when", "a", data=zoned, window=10), jf.fit("b", "a", data=zoned, window=10)):
        assert f.to_frame()["when"].equals(zoned["when"]) and f[5:].table()["when"][::2].equals(zoned["when"][5:])
    for f in (jf.fit(DAYS.to_numpy(), WIDE["a"].to_numpy(), window=10), jf.fit("b", "a", data=WIDE, window=10)):
        assert_array_equal(f.to_xarray()["date"], DAYS)
        assert_array_equal(f.table()["date"][::2], DAYS)
        assert f["2021-10-25"].slope == f.slope[-1] and "2021-10-25 " in f.summary()


def test_index_names_and_labels():
    panel = FIRMS.set_index(["firm", "year"])
    f = jf.fit("year", "invest", data=panel, groups="firm")
    ibm = panel.loc["IBM", "invest"]
    assert_allclose([f["IBM"].slope, jf.fit("year", ibm).slope], stats.linregress(ibm.index, ibm).slope)
    assert f.residuals(data=panel).index.equals(panel.index)
    with pytest.raises(KeyError, match="no label 'Acme': firm has American Steel"):
        f["Acme"]
    halves = jf.fit("year", "invest", data=FIRMS.assign(late=FIRMS["year"] > 1944), groups=["firm", "late"])
    assert halves["IBM", True].slope == halves["IBM"].slope[1]
    assert jf.fit("year", "invest", data=panel, groups="firm", window=10)["IBM"].shape == (20,)


@pytest.mark.parametrize("part", calendar.PARTS)
def test_parts_of_dates_are_those_of_xarray(part):
    dates = pd.date_range("1968-12-25", periods=40, freq="571h")
    expected = getattr(xr.DataArray(dates).dt, part).to_numpy()
    for make in (pd.DataFrame, pl.DataFrame):
        table = make({"t": dates.tz_localize("Asia/Tokyo"), "y": np.arange(40.0)})
        f = jf.fit("t", "y", data=table, groups=f"t.{part}")
        assert_array_equal(f.labels, np.unique(expected))
        assert_array_equal(f.n_obs, np.unique(expected, return_counts=True)[1])
        assert len(f.predict(table)) == 40


def test_parts_need_dates():
    with pytest.raises(ValueError, match="'a' does not hold dates"):
        jf.fit("date", "a", data=WIDE, groups="a.month")
    with pytest.raises(KeyError, match="The parts of a date are"):
        jf.fit("date", "a", data=WIDE, groups="date.mnth")


def test_summaries_show_errors_and_no_zero_pvalue():
    x = np.arange(400.0)
    for f in (jf.fit(x, x + np.sin(x) / 9), jf.fit(x, x + np.sin(x) / 9e3, groups=x // 200)):
        assert "<1e-300" in f.summary() and "&lt;1e-300" in f._repr_html_()
    lines = jf.fit(FEATURES, "invest", data=FIRMS, groups="firm").summary().splitlines()
    peer = ols(FIRMS[FIRMS["firm"] == "American Steel"])
    assert lines[4].split()[:3] == ["value", f"{peer.params['value']:.6g}", f"{peer.bse['value']:.6g}"]


def test_command_saves_intervals_and_dates(tmp_path, capsys):
    WIDE.to_csv(source := tmp_path / "wide.csv")
    call = ["fit", str(source), "--x", "date", "--y", "a", "--per", "decade", "--json", "--level", "0.9"]
    main([*call, "--window", "10", "--out", str(tmp_path / "out.csv")])
    peer = sm.OLS(WIDE["a"][30:].to_numpy(), sm.add_constant(np.arange(10) * 17 / 3652.5)).fit().conf_int(0.1)[1]
    for last in (json.loads(capsys.readouterr().out)[-1], pd.read_csv(tmp_path / "out.csv").iloc[-1]):
        assert_allclose([last["slope_low"], last["slope_high"]], peer)
        assert last["date"].startswith("2021-10-25")
