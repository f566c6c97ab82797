"""Dates, durations and calendars."""

import datetime
import pickle

import cftime
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose

import jaxfit as jf

pytestmark = pytest.mark.xdist_group("inputs")
X, Y = [0, 1, 2, 3, 4], [1, 2.5, 5.5, 7, 9]
SLOPE = 2.05
DAYS = [datetime.date(2024, 3, 29) + datetime.timedelta(i) for i in X]


def test_dates_in_every_spelling():
    zoned = pd.to_datetime(DAYS).tz_localize("UTC").tz_convert("Europe/Berlin")
    standard = [cftime.datetime(*day.timetuple()[:3]) for day in DAYS]
    spellings = DAYS, zoned, pd.Series(zoned), list(zoned), pl.Series(DAYS), pa.array(DAYS), np.array(DAYS, "M8[h]")
    for x in (*spellings, standard):
        f = jf.fit(x, Y)
        assert_allclose([f.slope, f.predict(np.datetime64("2024-03-31")), f.intercept], [SLOPE, 5, 5 - SLOPE * 19813])
    assert_allclose(jf.fit([*DAYS, None], [*Y, 99], per="year").slope, SLOPE * 365.25)
    with pytest.raises(TypeError, match="weights must hold plain numbers"):
        jf.fit(DAYS, Y, weights=DAYS)


@pytest.mark.parametrize(
    ("unit", "per", "count"),
    [("as", "second", 1e18), ("7fs", "second", 1e15 / 7), ("ps", "second", 1e12), ("m", "hour", 60), ("M", "year", 12)],
)
def test_durations_in_every_unit(unit, per, count):
    f = jf.fit(np.array(X, f"m8[{unit}]"), Y, per=per)
    assert_allclose([f.slope, f.predict(2 / count), f.inverse(5)[0]], [SLOPE * count, 5, 2 / count], rtol=1e-12)


@pytest.mark.parametrize(("calendar", "days"), [("360_day", 360), ("365_day", 365), ("all_leap", 366)])
def test_a_year_is_the_calendars_own(calendar, days):
    time = xr.date_range("2000", periods=5, freq="YS", calendar=calendar, use_cftime=True)
    for x in (time, list(time), xr.DataArray(time, dims="time")):
        assert_allclose([jf.fit(x, Y, per=per).slope for per in ("year", "day")], [SLOPE, SLOPE / days], rtol=1e-12)
    f = jf.fit(time, Y, per="year")
    assert f.predict(time[2]) == pytest.approx(5) and f.inverse(5)[0] == time[2]
    with pytest.raises(TypeError, match=f"holds dates, but the fit was made on {time.calendar} dates"):
        f.predict(np.datetime64("2002"))
    assert jf.fit_stream([(time[:2], Y[:2]), (time[2:], Y[2:])], per="year").slope == pytest.approx(SLOPE)


def test_new_points_hold_the_kind_of_time_that_was_fitted():
    for new in (2030, [2030.5], jnp.array(2030), datetime.timedelta(3)):
        for call in (jf.Fit.predict, jf.Fit.interval, lambda f, x: f.residuals(x, 1)):
            with pytest.raises(TypeError, match="made on dates"):
                call(jf.fit(DAYS, Y), new)
    with pytest.raises(TypeError, match="made on plain numbers"):
        jf.fit(X, Y).predict(DAYS)

    table = pd.DataFrame({"a": DAYS, "b": np.array(DAYS)[[1, 0, 4, 2, 3]], "c": [1, 0, 0, 0, 0], "y": Y})
    f = jf.fit(["c", "a", "b"], "y", data=table)
    assert_allclose(f.predict(["b", "c", "a"], data=table), f.predict(table))
    with pytest.raises(TypeError, match="holds plain numbers, but the fit was made on dates"):
        f.predict(table.assign(b=2030))


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_inverse_gives_dates(array):
    f, counted = jf.fit(DAYS, array([Y, [1, 0, 0, 0, 1.1]]), per="year"), jf.fit(X, Y)
    found = np.array(f.inverse(6.0))
    assert_allclose((found[:, 0] - np.datetime64(DAYS[0])) / np.timedelta64(1, "D"), counted.inverse(6.0), rtol=1e-5)
    assert np.isnat(found[:, 1]).tolist() == [False, True, True]
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(f.inverse)(6.0)


def test_dates_as_y_are_taken_and_given_as_dates():
    f = jf.fit(X, DAYS)
    assert f.predict(2) == np.datetime64(DAYS[2]) == f.interval(2)[0] and f.inverse(DAYS[3])[0] == pytest.approx(3)
    assert f.residuals(0, DAYS[1]) == pytest.approx(1)
    with pytest.raises(TypeError, match="y holds plain numbers"):
        f.inverse(2030)
    with pytest.raises(TypeError, match="y holds dates"):
        jf.fit(X, Y).residuals(X, DAYS)


def test_gaps_alone_have_no_kind():
    f = jf.fit_stream([([None], [4]), (DAYS, Y)])
    assert f.slope == pytest.approx(SLOPE) and np.isnan(f.predict(pd.NaT)) and f.predict([]).shape == (0,)


def test_far_dates_beside_nanoseconds():
    dates = [datetime.datetime(1600, 1, 1), pd.Timestamp("2000").as_unit("ns"), datetime.date(2400, 1, 1)]
    assert jf.fit(dates, [0, 1, 2]).slope == pytest.approx(1 / 146_097)


def test_correlated_errors_follow_the_dates(rng):
    dates, other = pd.date_range("2000", periods=60, freq="ns"), rng.normal(size=60)
    table = pd.DataFrame({"other": other, "t": dates, "y": rng.normal(size=60).cumsum(), "g": np.arange(60) % 2})
    table.loc[[3, 20], "y"] = np.nan
    method, mixed, rows = jf.LeastSquares(cov="hac", lags=4), table.sample(frac=1, random_state=0), table.dropna()
    peer = sm.OLS(rows.y, sm.add_constant(np.c_[rows.other, rows.index])).fit(cov_type="HAC", cov_kwds={"maxlags": 4})
    f = jf.fit(["other", "t"], "y", method, data=mixed, per="second")
    assert_allclose(f.coef_stderr, peer.bse[1:] * [1, 1e9], rtol=1e-7)
    by_group = [jf.fit("t", "y", method, data=one, groups="g").slope_stderr for one in (table, mixed)]
    assert_allclose(*by_group, rtol=1e-7)


def test_a_fit_that_was_stored_without_its_calendar_keeps_its_year():
    time = xr.date_range("2000", periods=5, freq="YS", calendar="360_day", use_cftime=True)
    f = jf.fit(time.asi8.view("M8[us]"), Y, per="year")
    stored = pickle.loads(pickle.dumps(jf.Fit(f._estimate, f._context._replace(x_times=()))))
    assert stored.predict(time[2]) == pytest.approx(5)
