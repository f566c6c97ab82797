"""Formulas, against statsmodels and against designs built by hand."""

import pickle

import jax
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose
from statsmodels.formula.api import ols, wls

import jaxfit as jf
from jaxfit.cli import main

matplotlib.use("agg")
GRUNFELD = sm.datasets.grunfeld.load_pandas().data
MODEL = "y ~ x + C(site)"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 90
    x, site = rng.uniform(1, 9, n), np.arange(n) % 3
    columns = {"x": x, "site": np.array(list("abc"))[site], "g": np.arange(n) // 30, "w": rng.uniform(1, 2, n)}
    dates = pd.date_range("2001-01-01", periods=n, freq="20D")
    return pd.DataFrame(columns | {"t": dates, "y": 2 * x + 3 * site + 1 + rng.normal(0, 0.1, n)})


def names(f):
    return list(f.terms)


def by_hand(y, *columns):
    return sm.OLS(np.asarray(y), np.column_stack([np.ones(len(y)), *columns]), missing="drop").fit()


def assert_same(f, peer):
    assert_allclose(f.coef, peer.params[names(f)], rtol=1e-7)
    assert_allclose(f.coef_stderr, peer.bse[names(f)], rtol=1e-7)
    assert_allclose([f.intercept, f.dof], [peer.params.get("Intercept", 0), peer.df_resid], rtol=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "invest ~ value + capital + C(firm)",
        "np.log(invest) ~ np.log(value) + center(capital) + firm",
        "invest ~ 0 + value:C(firm) + capital",
    ],
)
def test_grunfeld_equals_statsmodels(text):
    f, peer = jf.fit(text, data=GRUNFELD), ols(text, GRUNFELD).fit()
    assert_same(f, peer)
    new = GRUNFELD.iloc[[200, 3, 77]]
    pd.testing.assert_series_equal(f.predict(new), peer.predict(new), check_names=False)
    assert_allclose(f.predict(new.iloc[1]), peer.predict(new).iloc[1])
    assert_allclose(np.transpose(f.interval(new)), peer.get_prediction(new).conf_int())
    assert_allclose(f.residuals(data=GRUNFELD), peer.resid, atol=1e-8)


KINDS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "dict": dict}


@pytest.mark.parametrize("kind", KINDS)
def test_rows_with_gaps_keep_their_place(table, kind):
    columns = {name: table[name].tolist() for name in ("x", "site", "w", "y")}
    columns["x"][3] = columns["site"][7] = columns["y"][11] = None
    columns["site"][11] = "only beside a gap"
    data, text = KINDS[kind](columns), "y ~ center(x) + site"
    f, whole = jf.fit(text, data=data, weights="w"), table.drop([3, 7, 11])
    assert_same(f, wls(text, whole, weights=whole.w).fit())
    assert np.isnan(np.asarray(f.predict(KINDS[kind]({"x": [1.0, None, 2.0], "site": ["a", "b", None]})))).tolist() == [
        0,
        1,
        1,
    ]


def test_levels_follow_the_type_or_the_call(table):
    order = ["c", "unused", "a", "b"]
    for data in (
        table.astype({"site": pd.CategoricalDtype(order)}),
        pl.from_pandas(table).cast({"site": pl.Enum(order)}),
    ):
        assert names(jf.fit("y ~ x + site", data=data)) == ["x", "site[T.a]", "site[T.b]"]
    assert_allclose(jf.fit("y ~ x + C(site, levels=['c', 'a', 'b'])", data=table).coef, [2, -6, -3], atol=0.1)
    assert_allclose(jf.fit("y ~ x + C(site, Treatment('b'))", data=table).coef, [2, -3, 3], atol=0.1)
    gappy = pl.from_pandas(table).with_columns(pl.when(pl.col("x") > 2).then("g"))
    assert names(jf.fit("y ~ x + C(g)", data=gappy)) == ["x", "C(g)[T.1]", "C(g)[T.2]"]
    with pytest.raises(ValueError, match="'c'"):
        jf.fit("y ~ x + C(site, levels=['a', 'b'])", data=table)


def test_new_points_take_the_fitted_encoding_also_after_a_pickle(table):
    table = table.rename(columns={"x": "dose mg"})
    table.loc[5, "dose mg"] = np.nan
    f = jf.fit("scale(y) ~ bs(`dose mg`, df=4) + site", data=table)
    stored = pickle.dumps(f)
    assert b"formulaic" not in stored and b"jaxfit.inputs" not in stored
    again = pickle.loads(stored)
    assert jax.tree.structure(again) == jax.tree.structure(f)
    assert_allclose(again.residuals(data=table[4:8]), np.asarray(f.residuals(table))[4:8])
    assert_allclose(jax.jit(lambda f: f.predict(table[:3]))(f), f.predict(table[:3]), rtol=1e-4, atol=1e-5)
    assert np.isnan(np.asarray(f.predict(table[5:6]))).all()
    with pytest.raises(ValueError, match="site holds 'z'"):
        f.predict({"dose mg": 3.0, "site": "z"})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ x", {"degree": 2}, "no degree"),
        ("y ~ x", {"intercept": False}, "contradicts"),
        ("y ~ x - 1", {"intercept": True}, "contradicts"),
        ("y ~ log(sit)", {}, "no column 'sit'. Did you mean 'site'"),
        ("y ~ GRUNFELD", {}, "no column"),
        ("y ~ harmonics(x, 2)", {}, "period"),
        ("y ~ x +* (", {}, "cannot be read"),
        ("x", {}, "Pass y"),
        ("y ~ 1", {}, "needs a term"),
        ("site ~ x", {}, "real numbers"),
        ("y ~ x + site", {"per": "year"}, "plain numbers"),
    ],
)
def test_mistakes_are_named(table, text, options, message):
    with pytest.raises(ValueError, match=message):
        jf.fit(text, data=table, **options)


def test_one_column_is_a_line(table):
    f, plain = (
        jf.fit("y ~ t", jf.TheilSen(), data=table, per="year"),
        jf.fit("t", "y", jf.TheilSen(), data=table, per="year"),
    )
    assert f.slope == plain.slope
    assert_allclose(f.residuals(data=table), plain.residuals(table.t, table.y))
    logs = jf.fit("y ~ log(x)", data=table)
    assert_allclose(logs.inverse(logs.predict(np.e))[0], 1)
    both = jf.fit("y + w ~ x + site", data=table)
    assert_allclose(both.residuals(data=table)["w"], ols("w ~ x + site", table).fit().resid, atol=1e-9)


def test_dates_keep_their_digits_in_interactions(table):
    steps = np.arange(90)
    table["t"] = np.datetime64("2024-05-01", "ns") + steps.astype("m8[ns]")
    table["y"] = steps * (1.0 + steps % 3)
    f = jf.fit("y ~ t + x + w", data=table.assign(y=steps + table.x), per="second")
    assert_allclose(f.coef[:2], [1e9, 1], rtol=1e-9)
    table["t"] = np.datetime64("2024-05-01", "ns") + (steps * (10**9 + 1)).astype("m8[ns]")
    f = jf.fit("y ~ t * site", data=table, per="second")
    assert_allclose(f.coef[[0, 3, 4]], 1 / (1 + 1e-9) * np.array([1, 1, 2]), rtol=1e-12)


def test_dates_in_code(table):
    table["t"] = table.t.dt.tz_localize("Asia/Tokyo")
    f = jf.fit("y ~ I(t >= '2003-01-01') + I(t.dt.day) + center(t)", data=table)
    peer = by_hand(table.y, table.t >= "2003-01-01", table.t.dt.day, 20 * np.arange(90))
    assert_allclose(f.coef, peer.params[1:])
    with pytest.raises(TypeError, match="fit was made on dates"):
        f.predict([1.0])


def waves(years):
    return [wave(2 * np.pi * k * years) for k in (1, 2) for wave in (np.sin, np.cos)]


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_cube_shares_one_design(calendar):
    time = xr.date_range("2000-01-01", periods=48, freq="30D", calendar=calendar, use_cftime=calendar != "standard")
    years = (10_957 + 30 * np.arange(48)) / 365.25 if calendar == "standard" else 30 + np.arange(48) / 12
    values = np.random.default_rng(1).uniform(1, 2, (2, 48, 3))
    values[1, ::5, 2] = np.nan
    data = xr.Dataset(
        {"v": (("lat", "time", "lon"), values), "u": (("time", "lat"), values[:, :, 0].T ** 2)}, {"time": time}
    )
    text = "np.log(v) ~ time + harmonics(time, 2)"
    f, peer = jf.fit(text, data=data, per="year"), by_hand(np.log(values[1, :, 2]), years, *waves(years))
    assert_allclose(f.coef[1, 2], peer.params[1:])
    assert_allclose(jf.fit(text, data=data.chunk(lat=1), per="year").coef, f.coef)
    assert_allclose(f.residuals(data=data).isel(lat=1, lon=2)[1:5], peer.resid[:4])
    assert_allclose(f[1, 2].predict(data.time[1:5]), peer.fittedvalues[:4])
    assert len(f[1, 2].plot(data=data.isel(lat=1, lon=2)).lines[0].get_xdata()) >= 200
    wider = jf.fit("v ~ time + u", data=data, per="year")
    assert_allclose(wider.coef[1, 2], by_hand(values[1, :, 2], years, values[1, :, 0] ** 2).params[1:])


def test_a_wave_sampled_at_its_zeros_is_undetermined(table):
    f = jf.fit("y ~ harmonics(m, 2, 4)", data=table.assign(m=np.arange(90) + 24_000))
    assert np.isnan(f.coef).tolist() == [False, False, True, False]


def with_levels_missing(table):
    """Group 0 lacks the level b, and group 1 the base level."""
    return table[~((table.g == 0) & (table.site == "b") | (table.g == 1) & (table.site == "a"))].reset_index(drop=True)


def test_terms_that_a_group_cannot_determine_are_nan(table):
    data = with_levels_missing(table)
    f = jf.fit(MODEL, data=data, groups="g")
    assert f.ok.all()
    for group, kept, level in ((0, [0, 2], "c"), (1, [0, 1], "b")):
        rows, one = data[data.g == group], f[group]
        peer = by_hand(rows.y, rows.x, rows.site == level)
        assert np.isnan([one.coef, one.coef_stderr, one.coef_pvalue]).sum() == 3
        assert_allclose([one.intercept, *one.coef[kept]], peer.params)
        assert_allclose(one.conf_int()[[0, 1, kept[1] + 1]], peer.conf_int())
        assert_allclose([one.dof, one.r2], [peer.df_resid, peer.rsquared])
        assert_allclose(np.transpose(one.interval(rows)), peer.get_prediction().conf_int())
    new = pd.DataFrame({"x": 20.0, "site": list("abcabc"), "g": [0, 0, 0, 1, 1, 1]})
    assert np.flatnonzero(np.isnan(np.asarray(pickle.loads(pickle.dumps(f)).predict(new)))).tolist() == [1, 3]
    assert np.isfinite(np.asarray(f.residuals(data=data))).all()
    assert np.isnan(f.test("C(site)[T.b]")[1]).tolist() == [True, False, False] and len(f.table()) == 12
    assert_allclose(f.test("x")[0], (f.coef / f.coef_stderr)[:, 0] ** 2)
    assert len(f.plot(data=data)) == 3 and "nan" in f.summary()


def test_a_group_of_one_level_gets_its_mean_and_one_of_too_few_points_nothing(table):
    f = jf.fit("y ~ site", data=table, groups="site")
    assert_allclose([f.intercept, f.intercept_stderr], table.groupby("site").y.agg(["mean", "sem"]).T)
    assert np.isnan(f.coef).all()
    few = jf.fit(MODEL, data=table, groups=np.arange(90) >= 2)
    assert few.status.tolist() == [jf.Status.TOO_FEW_POINTS, jf.Status.OK]


def test_groups_with_far_more_levels_than_points(table):
    data = pd.concat([table, table.assign(x=table.w, y=table.y**2)]).assign(unit=lambda rows: rows.index)
    f, rows = jf.fit("y ~ x + C(unit)", data=data, groups="g"), data[data.g == 1]
    peer = ols("y ~ x + C(unit)", rows).fit()
    assert_allclose([f.coef[1, 0], f.coef_stderr[1, 0], f.dof[1]], [peer.params["x"], peer.bse["x"], peer.df_resid])


METHODS = {
    "huber": lambda kept: jf.Huber(),
    "ransac": lambda kept: jf.Ransac(0.5),
    "descent": lambda kept: jf.GradientDescent(bounds=(-9, np.array([1.5, 2, 9])[kept])),
    "orthogonal": lambda kept: jf.Orthogonal(),
    "hc3": lambda kept: jf.LeastSquares(cov="hc3"),
}


@pytest.mark.parametrize("name", METHODS)
def test_every_method_fits_the_rest(table, name):
    data = with_levels_missing(table)
    data.loc[3, "y"] += 5 * (name == "ransac")
    f = jf.fit(MODEL, METHODS[name]([0, 1, 2]), data=data, groups="g")
    for group, kept, level in ((0, [0, 2], "c"), (1, [0, 1], "b")):
        rows = data[data.g == group]
        alone = jf.fit(np.c_[rows.x, rows.site == level], rows.y.to_numpy(), METHODS[name](kept))
        assert_allclose(f.coef[group, kept], alone.coef, rtol=1e-6)
        assert_allclose(f.coef_stderr[group, kept], alone.coef_stderr, rtol=1e-6)
        if name == "ransac":
            assert (f[group].inliers == alone.inliers).all()


@pytest.mark.parametrize(("window", "length"), [(8, 8), ("150D", 8), ("expanding", 18)])
def test_windows_that_lack_a_level(table, window, length):
    data = with_levels_missing(table).assign(t=table.t)
    f, rows = jf.fit("y ~ x + site + harmonics(t, 1)", data=data, window=window), data[18 - length : 18]
    years = (rows.t - pd.Timestamp("1970")).dt.days / 365.25
    peer = by_hand(rows.y, rows.x, rows.site == "c", *waves(years)[:2])
    assert_allclose(f.coef[17], np.insert(peer.params[1:], 1, np.nan))
    f.plot(data=data)


def test_pixels_that_lack_a_level(table):
    values = np.stack([table.y, table.y.where(table.site != "b")])
    data = xr.Dataset({"y": (("pixel", "n"), values), "x": ("n", table.x), "site": ("n", table.site.to_numpy(str))})
    for given in (data, data.chunk(pixel=1)):
        assert_allclose(jf.fit(MODEL, data=given).coef, [[2, 3, 6], [2, np.nan, 6]], atol=0.1)


def test_a_seasonal_fit_is_drawn_against_time(table):
    f = jf.fit("y ~ t + harmonics(t, 2, '30D')", data=table)
    ax = f.plot(data=table)
    dates, curve = ax.lines[0].get_data()
    assert ax.get_xlabel() == f.plot(data=table, kind="residuals").get_xlabel() == "t"
    assert np.diff(dates).max() < np.timedelta64(1, "D")
    assert_allclose(curve, f.predict(dates), atol=1e-6)


def test_command_line(table, tmp_path, capsys):
    file, out = str(tmp_path / "points.csv"), str(tmp_path / "fits.csv")
    table.to_csv(file, index=False)
    text = "y ~ x + site + C(g) + t"
    flags = ["--formula", text, "--weights", "w", "--per", "year", "--out", out, "--plot", str(tmp_path / "a.png")]
    assert not main(["fit", file, *flags])
    f, saved = jf.fit(text, data=table, weights="w", per="year"), pd.read_csv(out)
    assert_allclose([saved[f"coef_{name}"][0] for name in names(f)], f.coef)
    assert main(["fit", file, "--formula", text, "--x", "x"])
    assert "takes no --x" in capsys.readouterr().err


@pytest.mark.parametrize("header", ["y ~ print(6*7)", "print(6*7)", "a` + print(6*7) + `b", '__import__("os")'])
def test_a_header_is_never_run(table, tmp_path, capsys, header):
    file = str(tmp_path / "points.csv")
    table[["y", "x", "site"]].rename(columns={"x": header}).to_csv(file, index=False)
    for flags in (["--x", header, "--y", "y"], ["--formula", "y ~ ."]):
        assert not main(["fit", file, *flags])
        lines = capsys.readouterr().out.splitlines()
        assert "42" not in lines and any(line.startswith(header) for line in lines)


@pytest.mark.parametrize("cov", ["ar1", "hac"])
def test_dates_inside_a_transform_still_give_the_order(rng, cov):
    table = pd.DataFrame({"t": pd.date_range("2000", periods=90, freq="MS"), "y": rng.normal(size=90).cumsum()})
    shuffled, method = table.sample(70, random_state=0), jf.LeastSquares(cov=cov)
    plain, centred = (jf.fit(formula, method, data=shuffled) for formula in ("y ~ t", "y ~ center(t)"))
    assert centred.slope_stderr == pytest.approx(plain.slope_stderr, rel=1e-9)


def test_lags_do_not_cross_groups():
    table = pd.DataFrame({"x": np.arange(8.0) ** 2, "y": np.arange(8.0), "firm": list("aaaabbbb")})
    with pytest.raises(ValueError, match="cannot read other rows"):
        jf.fit("y ~ lag(x)", data=table, groups="firm")


def test_an_instant_keeps_its_prediction_in_another_zone(rng):
    table = pd.DataFrame({"t": pd.date_range("2000", periods=48, freq="MS", tz="Asia/Tokyo"), "y": rng.normal(size=48)})
    f = jf.fit("y ~ C(t.dt.quarter)", data=table)
    expected = table.groupby(table["t"].dt.quarter)["y"].transform("mean")
    assert f.predict(table.assign(t=table["t"].dt.tz_convert("UTC"))).tolist() == pytest.approx(expected.tolist())


def test_one_of_several_responses_and_a_term_as_it_was_typed(rng):
    table = pd.DataFrame(rng.normal(size=(30, 3)), columns=["a", "b", "x"])
    both, alone = (jf.fit(f"{y} ~ harmonics(x,1,3)", data=table) for y in ("a + b", "b"))
    assert both["b"].residuals(data=table).tolist() == pytest.approx(alone.residuals(data=table).tolist())
    assert both.residuals(data=table)["b"].tolist() == pytest.approx(alone.residuals(data=table).tolist())
    assert both["b"].test("harmonics(x,1,3)") == pytest.approx(alone.test(alone.terms))


def test_the_command_takes_one_response(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("a,b,x\n1,2,3\n2,1,4\n4,4,7\n")
    assert main(["fit", str(tmp_path / "a.csv"), "--formula", "a + b ~ x"]) == 1
    assert "one response at a time" in capsys.readouterr().err
