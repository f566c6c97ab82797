"""Windows of time, expanding windows and min_points, against a fit of each window's own points."""

import datetime
import json
import pickle

import dask.array
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.cli import main

DAY, FEW = np.timedelta64(1, "D"), jf.Status.TOO_FEW_POINTS


def series(rng, n, gaps=0.1):
    """Whole hours, so that points fall on the edges of windows, with ties, bursts and long pauses."""
    steps = rng.choice([0, 1, 6, 24, 2400], n, p=[0.05, 0.6, 0.2, 0.145, 0.005])
    dates = np.datetime64("2020-01-01", "ns") + np.cumsum(steps).astype("m8[h]")
    y = 0.1 * (dates - dates[0]) / DAY + rng.normal(size=n)
    return dates, np.where(rng.random(n) < gaps, np.nan, y)


def rows_of(dates, i, window):
    so_far = np.arange(i + 1)
    return so_far if window == "expanding" else so_far[dates[so_far] > dates[i] - pd.Timedelta(window).asm8]


def slopes(dates, y, window):
    found = np.full(len(y), np.nan)
    for i in range(len(y)):
        rows = rows_of(dates, i, window)
        rows = rows[np.isfinite(y[rows])]
        if len(rows) and np.ptp(days := (dates[rows] - dates[i]) / DAY):
            found[i] = np.polyfit(days - days.mean(), y[rows], 1)[0]
    return found


@pytest.mark.parametrize(("n", "window"), [(60, "2D"), (1500, "30D"), (3000, "expanding")])
def test_each_window_is_the_fit_of_its_points(rng, n, window):
    dates, y = series(rng, n)
    f = jf.fit(dates, y, window=window)
    assert_allclose(f.slope, slopes(dates, y, window), rtol=1e-8, atol=1e-11)
    rolling = pd.Series(y, dates).expanding() if window == "expanding" else pd.Series(y, dates).rolling(window)
    assert_array_equal(f.n_obs, rolling.count())
    last = jf.fit(*(v[rows_of(dates, n - 1, window)] for v in (dates, y)))
    assert_allclose([f.slope_stderr[-1], f.intercept[-1], f.r2[-1]], [last.slope_stderr, last.intercept, last.r2])


def test_across_pieces_and_after_a_spike(rng):
    dates, y = series(rng, 80_000, gaps=0)
    y[[100, 40_000]] = 1e200, np.inf
    f = jf.fit(dates, y, window="20D")
    assert_array_equal(f.n_obs, pd.Series(1.0, dates).rolling("20D").count())
    assert f.status[40_000] == jf.Status.INVALID_DATA
    for i in [*range(500, 80_000, 1987), *range(32_500, 32_900, 7)]:
        rows = rows_of(dates, i, "20D")
        if len(rows) > 5 and not {100, 40_000} & set(rows):
            assert f.slope[i] == pytest.approx(np.polyfit((dates[rows] - dates[i]) / DAY, y[rows], 1)[0], rel=1e-8)


@pytest.mark.parametrize(("window", "traced"), [("100D", False), ("expanding", False), ("100D", True)])
def test_nearly_exact_lines_take_the_careful_sums(rng, window, traced):
    dates, noise = series(rng, 2500)
    y = (dates - dates[0]) / DAY * 1000 + 1e-4 * noise
    y[300:900] = np.nan

    def fit(y):
        return jf.fit(dates, y, window=window)

    with jax.enable_x64(True):
        f = jax.device_get(jax.jit(fit)(y)) if traced else fit(y)
    rows = np.full((2500, 2500), False)
    for i in range(2500):
        rows[i, rows_of(dates, i, window)] = True
    alone = jf.fit(dates, np.where(rows, y, np.nan))
    assert_array_equal([f.status, f.n_obs], [alone.status, alone.n_obs])
    assert_allclose(f.slope, alone.slope, rtol=1e-11)
    assert_allclose(f.scale, alone.scale, rtol=1e-7)


@pytest.mark.parametrize("window", ["5D", "expanding"])
@pytest.mark.parametrize("traced", [False, True])
def test_groups_and_batches(rng, window, traced):
    (first, y), (second, _) = series(rng, 700), series(rng, 700)
    labels = rng.permutation(np.repeat([0.0, 1.0, np.nan], [700, 700, 20]))
    dates, ys = np.full(1420, first[0]), rng.normal(size=(2, 1420))
    dates[labels == 0], dates[labels == 1], ys[0, labels == 0] = first, second, y

    def fit(ys):
        return jf.fit(dates, ys, window=window, groups=labels)

    with jax.enable_x64(True):
        f = jax.device_get(jax.jit(fit)(ys)) if traced else fit(ys)
    for rows in (labels == 0, labels == 1):
        assert_allclose(f.slope[:, rows], [slopes(dates[rows], one[rows], window) for one in ys], rtol=1e-7, atol=1e-10)
    assert (f.status[:, np.isnan(labels)] == FEW).all()


def test_each_series_has_its_own_dates_some_missing(rng):
    dates, y = map(np.array, zip(*(series(rng, 60) for _ in range(30)), strict=True))
    dates += np.arange(-15, 15)[:, None] * np.timedelta64(4000, "D")
    dates[:, -1] += np.timedelta64(9000, "D")  # end to end, these series would overflow
    dates[:, [0, 1, 30]], y[:, [0, 1, 30]] = np.datetime64("NaT", "ns"), np.nan
    f = jf.fit(dates.T, y.T, window="2D", axis=0)
    known = ~np.isnat(dates[0])
    expected = [slopes(own[known], values[known], "2D") for own, values in zip(dates, y, strict=True)]
    assert_allclose(f.slope.T[:, known], expected, rtol=1e-8, atol=1e-11)
    assert (f.status[~known] == FEW).all()


@pytest.mark.parametrize(
    "method",
    [jf.TheilSen(), jf.Ransac(2.0), jf.LeastSquares(cov="hac"), jf.GradientDescent(loss=lambda *a: jf.mse(*a))],
    ids=["theil-sen", "ransac", "hac", "own loss"],
)
def test_other_methods(rng, method):
    dates, y = series(rng, 40)
    x = np.arange(40.0) if isinstance(method, jf.GradientDescent) else dates
    f = pickle.loads(pickle.dumps(jf.fit(x, pd.Series(y, dates), method, window="3D")))
    rows = rows_of(dates, 35, "3D")
    alone = jf.fit(x[rows], y[rows], method)
    assert_allclose([f.slope[35], *f.conf_int()[35, 1]], [alone.slope, *alone.conf_int()[1]], rtol=1e-7)
    if isinstance(method, jf.Ransac):
        assert_array_equal(np.flatnonzero(f.inliers[35]), np.flatnonzero(alone.inliers))


def test_windows_of_very_different_lengths(rng):
    dates = np.datetime64("2020-01-01", "s") + np.cumsum(np.r_[np.ones(600, int), np.full(5000, 20_000)]).astype(
        "m8[s]"
    )
    y = rng.normal(size=5600)
    f = jf.fit(dates, y, jf.LeastSquares(cov="hc3"), window="1D")
    assert_allclose(f.slope, slopes(dates, y, "1D"), rtol=1e-8)


def test_derivatives_and_float32(rng):
    dates, y = series(rng, 60, gaps=0)
    gradient = jax.jit(jax.grad(lambda y: jf.fit(dates, y, window="2D").slope[50]))(jnp.asarray(y))
    rows, expected = rows_of(dates, 50, "2D"), np.zeros(60)
    days = (dates[rows] - dates[50]) / DAY
    expected[rows] = (days - days.mean()) / ((days - days.mean()) ** 2).sum()
    assert_allclose(gradient, expected, atol=1e-5)


def test_dates_among_features_or_in_the_index(rng):
    dates, y = series(rng, 60)
    table = pd.DataFrame({"t": dates, "x": rng.normal(size=60), "y": y}, pd.DatetimeIndex(dates, tz="UTC"))
    counts = table["y"].rolling("2D").count()
    assert_array_equal(jf.fit(["x", "t"], "y", data=table.reset_index(drop=True), window="2D").n_obs, counts)
    assert_array_equal(jf.fit("x", "y", data=table.reset_index(drop=True), window="2D").n_obs, counts)
    beta = jf.fit("x", "y", data=table.dropna(), window="2D")
    peer = table.dropna().rolling("2D")
    assert_allclose(beta.slope, peer["y"].cov(table.dropna()["x"]) / peer["x"].var(), rtol=1e-8)


def test_a_lazy_cube_on_a_models_calendar(rng):
    time = xr.date_range("2000-01-01", periods=60, calendar="360_day", use_cftime=True)
    values = rng.normal(size=(60, 4))
    cube = xr.DataArray(dask.array.from_array(values, (60, 2)), {"time": time}, ("time", "site"))
    f = jf.fit(cube["time"], cube, window="10D", per="year")
    assert_allclose(f.slope[9:], 360 * jf.fit(np.arange(60), values, axis=0, window=10).slope[9:])


@pytest.mark.parametrize(
    "window",
    ["36h", "1.5D", "1 day 12h", "2160min", pd.Timedelta(hours=36), datetime.timedelta(1.5), np.timedelta64(2160, "m")],
    ids=repr,
)
def test_spellings(window):
    days = np.arange("2020-01-01", "2020-01-03", dtype="M8[h]")
    assert jf.fit(days, np.arange(48.0) ** 2, window=window).n_obs[-1] == 36


def test_nanoseconds_decide_the_edge():
    dates = np.datetime64("2020-01-01", "ns") + np.array([0, 1, 86_400 * 10**9], "m8[ns]")
    assert jf.fit(dates, [1, 2, 4], window="1D", per="year").n_obs[-1] == 2


@pytest.mark.parametrize(
    "window", ["3M", "1Y", "30", "", "-1D", "0D", 0, 2.5, True, np.timedelta64(1, "M"), -DAY], ids=repr
)
def test_bad_windows(window):
    with pytest.raises(ValueError, match="window must be"):
        jf.fit(np.arange(3).astype("M8[D]"), [1, 2, 4], window=window)


def test_a_window_of_time_needs_rising_dates():
    with pytest.raises(ValueError, match="needs dates"):
        jf.fit([1, 2, 3], [1, 2, 4], window="3D")
    with pytest.raises(ValueError, match="point 2 is earlier"):
        jf.fit(np.array([0, 5, 3], "M8[D]"), [1, 2, 4], window="3D")
    assert jf.fit(np.array([], "M8[D]"), [], window="3D").shape == (0,)


def test_min_points_in_every_layout(rng):
    x, y = np.arange(12.0), rng.normal(size=(2, 12))
    y[1, 5:] = np.nan
    for options in ({}, {"window": 8}, {"window": "expanding"}, {"groups": x // 7}):
        usual, f = (jf.fit(x, y, min_points=least, **options) for least in (None, 6))
        assert_array_equal(f.status, np.where(usual.n_obs < 6, FEW, usual.status))
        assert_array_equal(f.slope_stderr, np.where(usual.n_obs < 6, np.nan, usual.slope_stderr))
        assert_array_equal(f.n_obs, usual.n_obs)
    assert jax.jit(lambda y: jf.fit(x, y, min_points=6))(y).ok.tolist() == [True, False]
    assert np.isnan(jf.fit(x, y, jf.TheilSen(), min_points=6).conf_int()[:, 1, 0]).tolist() == [False, True]
    assert not jf.fit(x, x, jf.Ransac(1.0), groups=x // 7, min_points=6).inliers[7:].any()
    with pytest.raises(jf.FitError, match="5 usable, and min_points is 6"):
        jf.fit(x, y[1], min_points=6)
    with pytest.raises(jf.FitError, match="min_points is 6"):
        jf.fit_stream([(x, y[1])], min_points=6)
    with pytest.raises(ValueError, match="min_points must be"):
        jf.fit(x, y, min_points=0.5)


def test_the_command(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("day,level\n2020-01-01,1\n2020-01-02,2\n2020-01-03,4\n2020-01-09,5\n")
    main(["fit", str(tmp_path / "a.csv"), "--window", "3D", "--min-points", "3", "--json"])
    assert [row["slope"] for row in json.loads(capsys.readouterr().out)] == [None, None, pytest.approx(1.5), None]
