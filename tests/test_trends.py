"""Errors for serial correlation, the seasonal Theil-Sen, and the false discovery rate."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pymannkendall
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import jaxfit as jf
from jaxfit.cli import main
from jaxfit.sklearn import Regressor

AR1 = jf.LeastSquares(cov="ar1")
N = 360
STEPS = np.arange(N, dtype=float)
MONTHS = np.datetime64("1990-01") + np.arange(N).astype("m8[M]")


def red_noise(r, *shape, seed=0):
    shocks = np.random.default_rng(seed).normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - r * r)
    return signal.lfilter([1], [1, -r], shocks)


def with_gaps(y, kind, seed=1):
    rng, places = np.random.default_rng(seed), np.arange(y.shape[-1])
    start = rng.integers(y.shape[-1] * 2 // 3, size=(*y.shape[:-1], 1))
    gaps = {"random": rng.random(y.shape) < 0.3, "block": (places >= start) & (places < start + len(places) // 3)}
    return np.where(gaps["random"] | gaps["block"] if kind == "both" else gaps.get(kind, False), np.nan, y)


def dense_ar1(design, y, weights):
    """The covariance and the degrees of freedom, from whole matrices."""
    t = np.flatnonzero(~np.isnan(y))
    design, y, n = design[t] * np.sqrt(weights[t, None]), y[t] * np.sqrt(weights[t]), len(t)
    inverse, basis, i = np.linalg.pinv(design), np.linalg.qr(design)[0], np.flatnonzero(np.diff(t) == 1)
    e = y - design @ inverse @ y
    r = 2 * e[i] @ e[i + 1] / (e[i] @ e[i] + e[i + 1] @ e[i + 1])
    c = 1 - np.linalg.svd(basis[i + 1] - basis[i], compute_uv=False) ** 2 * n / (len(i) + 1) / 2
    r += (((1 - r * r) * (c - r) / (1 - 2 * r * c + r * r)).sum() + 2 * r) / (len(i) + 1)
    noise = r ** np.abs(t[:, None] - t)
    variance = e @ e / (n - np.trace(design @ inverse @ noise))
    return variance * inverse @ noise @ inverse.T, n * (1 - r) / (1 + r)


@pytest.mark.parametrize(("features", "degree", "weighting"), [(1, 1, None), (1, 2, "weights"), (8, 1, "sigma")])
def test_ar1_equals_dense_matrices(features, degree, weighting):
    rng = np.random.default_rng(2)
    x = np.c_[STEPS / N, rng.normal(size=(N, features - 1))]
    weights = rng.uniform(0.5, 2, N) if weighting else np.ones(N)
    y = with_gaps(1 + red_noise(0.7, N) / np.sqrt(weights), "both")
    given = {"weights": {"weights": weights}, "sigma": {"sigma": weights**-0.5}}.get(weighting, {})
    f, design = jf.fit(x, y, AR1, degree=degree, **given), np.c_[np.ones(N), x, x[:, : degree - 1] ** 2]
    cov, dof = dense_ar1(design, y, weights)
    peer = sm.WLS(y, design, weights, missing="drop").fit()
    assert_allclose(f.coef, peer.params[1:])
    assert_allclose(f.cov, cov, rtol=1e-7)
    assert_allclose(f.dof, dof)
    assert_allclose(f.coef_pvalue, 2 * stats.t.sf(np.abs(f.coef) / np.sqrt(np.diag(cov)[1:]), dof), rtol=1e-7)
    low, high = f.interval(x[:3])
    assert_allclose((high - low) / 2, stats.t.isf(0.025, dof) * np.sqrt(np.diag(design[:3] @ cov @ design[:3].T)))
    if weighting == "sigma":
        assert_allclose(f.chi2, peer.ssr)


@pytest.mark.parametrize(
    ("n", "r", "gaps"),
    [*((N, r, gaps) for r in (-0.7, 0, 0.5, 0.9) for gaps in ("none", "random", "block")), (40, 0.5, "none")],
)
def test_ar1_false_positives(n, r, gaps):
    f = jf.fit(STEPS[:n], with_gaps(red_noise(r, 4000, n), gaps), AR1)
    assert 0.03 < np.mean(f.slope_pvalue < 0.05) < 0.08


def test_ar1_false_positives_beside_harmonics():
    x = np.column_stack([STEPS, *(wave(k * np.pi * STEPS / 6) for k in (1, 2) for wave in (np.sin, np.cos))])
    rates = np.mean(jf.fit(x[None], with_gaps(red_noise(0.9, 4000, N), "random"), AR1).coef_pvalue < 0.05, axis=0)
    assert 0.03 < rates[0] < 0.08 and (rates < 0.08).all()


@pytest.mark.parametrize("method", [AR1, jf.TheilSen(12, "ar1")], ids=["least squares", "theil-sen"])
def test_a_gap_keeps_its_place_in_time(method):
    y = with_gaps(red_noise(0.6, 240) + STEPS[:240] / 500, "both")
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y == y))
    by_row, f = jf.fit(STEPS[:240], y, method), jf.fit(MONTHS[:240], y, method)
    assert_allclose([f.slope_pvalue, f.dof], [by_row.slope_pvalue, by_row.dof], rtol=0.01)  # months differ a little
    shuffled = jf.fit(MONTHS[rows], y[rows], method)
    assert_allclose([shuffled.slope_pvalue, shuffled.dof], [f.slope_pvalue, f.dof])
    padded = jf.fit(*(np.pad(v, (5, 7), constant_values=np.nan) for v in (STEPS[:240], y)), method)
    assert_allclose([padded.slope_pvalue, padded.dof], [by_row.slope_pvalue, by_row.dof])


def test_ar1_is_nan_where_the_correlation_is_unknown():
    y = red_noise(0.5, 60)
    alternate, repeated = np.where(STEPS[:60] % 2, y, np.nan), MONTHS[np.arange(60) // 2]
    for f in (jf.fit(STEPS[:60], alternate, AR1), jf.fit(STEPS[:5], y[:5], AR1), jf.fit(repeated, y, AR1)):
        assert f.ok and np.isfinite(f.slope) and "dof" in f.summary()
        assert np.isnan([f.slope_stderr, f.slope_pvalue, f.dof, *f.conf_int().ravel()]).all()


@pytest.mark.parametrize("cov", ["hc3", "hac", "ar1"])
def test_a_large_batch_is_read_in_place_with_the_same_errors(cov):
    x, y = np.random.default_rng(0).uniform(size=(1500, 99)), with_gaps(red_noise(0.5, 1500, 99), "random")
    f, method = jf.fit(x, y, jf.LeastSquares(cov=cov)), jf.LeastSquares(cov=cov)
    for i in (0, 700, 1499):
        assert_allclose(f[i].cov, jf.fit(x[i], y[i], method).cov, rtol=1e-9)


def test_ar1_on_the_flow_of_the_nile():
    data = sm.datasets.nile.load_pandas().data
    f, peer = jf.fit(data.year, data.volume, AR1), sm.GLSAR(data.volume, sm.add_constant(data.year)).iterative_fit(20)
    assert_allclose(f.slope_stderr, peer.bse["year"], rtol=0.15)


@pytest.mark.parametrize(("n", "period"), [(101, 12), (700, 3), (700, 300)])
@pytest.mark.parametrize("digits", [0, 8])
def test_seasonal_equals_pymannkendall(n, period, digits):
    t = np.arange(n)
    y = with_gaps(np.round(red_noise(0, n) * 3 + 5 * np.sin(2 * np.pi * t / period) + t / 100, digits), "random")
    f, peer = jf.fit(t / period, y, jf.TheilSen(period)), pymannkendall.seasonal_test(y, period)
    assert_allclose([f.slope, f.slope_pvalue], [peer.slope, peer.p], rtol=1e-7, atol=1e-15)

    i, j = np.triu_indices(n, 1)
    slopes = ((y[j] - y[i]) / (j - i) * period)[(j - i) % period == 0]
    slopes, reach = np.sort(slopes[slopes == slopes]), stats.norm.isf(0.05) * np.sqrt(peer.var_s)
    ranks = [round((len(slopes) - reach) / 2) - 1, round((len(slopes) + reach) / 2)]
    assert_allclose(pickle.loads(pickle.dumps(f)).conf_int(0.9)[1], slopes[ranks], atol=1e-12)


@pytest.mark.parametrize("period", [None, 12])
def test_corrected_theil_sen_holds_its_level(period):
    t = STEPS[:120]
    y = red_noise(0.7, 600, 120) + (3 * np.sin(np.pi * t / 6) if period else 0)
    f = jf.fit(t, y, jf.TheilSen(period, "ar1"))
    assert 0.02 < np.mean(f.slope_pvalue < 0.05) < 0.08
    low, high = f.conf_int()[:, 1].T
    assert np.mean(((low > 0) | (high < 0)) == (f.slope_pvalue < 0.05)) > 0.99


def test_seasons_need_even_dates_and_two_cycles():
    y, method = red_noise(0, 240), jf.TheilSen(12, "ar1")
    with pytest.raises(jf.FitError, match="evenly spaced"):
        jf.fit(MONTHS[:240] + np.random.default_rng(0).integers(28, size=240).astype("m8[D]"), y, method)
    with pytest.raises(jf.FitError, match="no gap far longer"):
        jf.fit(MONTHS[:240], np.where((STEPS[:240] < 14) | (STEPS[:240] > 225), y, np.nan), method)
    with pytest.raises(jf.FitError, match="one season"):
        jf.fit(MONTHS[:240], np.where(STEPS[:240] < 12, y, np.nan), method)


@pytest.mark.parametrize("settings", [{"period": 0}, {"period": 1.5}, {"period": "12"}, {"cov": "hac"}], ids=str)
def test_wrong_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        jf.TheilSen(**settings)


def test_a_theil_sen_pickled_before_it_had_settings():
    old = pickle.loads(b"cjaxfit.methods.theil_sen\nTheilSen\n)\x81.")
    assert jf.fit([0, 1, 2], [1, 3, 5], old).conf_int()[1].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("flags", "method"),
    [("--cov ar1", AR1), ("--method theil-sen --cov ar1 --period 12", jf.TheilSen(12, "ar1"))],
    ids=["least squares", "theil-sen"],
)
def test_front_ends(flags, method, tmp_path, capsys):
    x, y = STEPS[:240], with_gaps(red_noise(0.6, 240), "random")
    pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "series.csv", index=False)
    assert main(["fit", str(tmp_path / "series.csv"), "--json", *flags.split()]) == 0
    (printed,), f = json.loads(capsys.readouterr().out), jf.fit(x, y, method)
    assert_allclose([printed["slope_pvalue"], printed["dof"]], [f.slope_pvalue, f.dof])
    model = pickle.loads(pickle.dumps(Regressor(method).fit(x[:, None], np.nan_to_num(y))))
    assert model.method == method
    assert_allclose(model.coef_, jf.fit(x, np.nan_to_num(y), method).coef)


P = np.array([[0.01, np.nan, 0.04], [0.04, 1.0, 0.0], [0.3, 0.021, np.nan]])
ADJUSTED = np.full(P.shape, np.nan)
ADJUSTED[~np.isnan(P)] = stats.false_discovery_control(P[~np.isnan(P)])


def test_adjusted_pvalues_of_arrays():
    assert_allclose(jf.adjust_pvalues(P), ADJUSTED)
    assert_allclose(jf.adjust_pvalues(np.ma.array(np.nan_to_num(P), mask=np.isnan(P))), ADJUSTED)
    for adjust in (jf.adjust_pvalues, jax.jit(jf.adjust_pvalues)):
        assert isinstance(found := adjust(jnp.asarray(P)), jax.Array)
        assert_allclose(found, ADJUSTED, rtol=1e-6)
    assert jf.adjust_pvalues(0.2) == 0.2 and jf.adjust_pvalues([]).shape == (0,)
    assert np.isnan(jf.adjust_pvalues([np.nan, np.nan])).all()


def test_adjusted_pvalues_keep_their_labels():
    frame = pd.DataFrame(P, list("abc"), list("uvw"))
    pd.testing.assert_frame_equal(jf.adjust_pvalues(frame), pd.DataFrame(ADJUSTED, frame.index, frame.columns))
    series = pd.Series(P.ravel(), list("ihgfedcba"), "Float64", "p")
    pd.testing.assert_series_equal(jf.adjust_pvalues(series), pd.Series(ADJUSTED.ravel(), series.index, name="p"))
    array = xr.DataArray(P, {"lat": [1, 2, 3]}, ("lat", "lon"), "p")
    xr.testing.assert_allclose(jf.adjust_pvalues(array), array.copy(data=ADJUSTED))
    table = pl.DataFrame(P, list("uvw")).fill_nan(None)
    found = jf.adjust_pvalues(table)
    assert found.columns == table.columns and found.null_count().equals(table.null_count())
    assert_allclose(found.to_numpy(), ADJUSTED)
    assert jf.adjust_pvalues(table["w"]).to_list() == [0.04, 0.0, None] and jf.adjust_pvalues(table["w"]).name == "w"


@pytest.mark.parametrize("wrong", [-0.1, 1.5, np.inf])
def test_pvalues_lie_between_zero_and_one(wrong):
    with pytest.raises(ValueError, match="between 0 and 1"):
        jf.adjust_pvalues([0.1, wrong])
    assert_array_equal(jax.jit(jf.adjust_pvalues)(jnp.array([0.1, wrong])), [np.nan, np.nan])


@pytest.mark.parametrize("method", [jf.LeastSquares(cov="ar1"), jf.TheilSen(period=12)], ids=["ar1", "period"])
def test_the_dates_of_an_index_give_the_steps(rng, method):
    x, y = rng.normal(size=(2, 96)).cumsum(axis=1)
    y[rng.random(96) < 0.2] = np.nan
    table = pd.DataFrame({"x": x, "y": y}, pd.period_range("2000-01", periods=96, freq="M"))
    f = jf.fit("x", "y", method, data=table.dropna().sort_values("x"))
    assert f.conf_int()[1] == pytest.approx(jf.fit(x, y, method).conf_int()[1], rel=1e-9)
