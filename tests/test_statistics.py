"""Errors, tests and intervals against R, statsmodels and simulation; derivatives against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxfit as jf
from jaxfit.inference.student import critical_value, two_sided_p

pytestmark = pytest.mark.xdist_group("statistics")


def errors(f):
    return np.r_[f.intercept_stderr, f.coef_stderr]


@pytest.mark.parametrize("name", ["starsCYG", "telef", "anscombe1", "hbk"])
def test_r(classic, name):
    x, y, expected = classic(name)
    lm, f = expected["lm"], jf.fit(x, y)
    new = np.reshape(lm["new_x"], (3, *x.shape[1:]))
    pairs = [
        (errors(f), lm["se"]),
        (np.sqrt(np.diag(f.cov)), lm["se"]),
        (np.r_[f.intercept_pvalue, f.coef_pvalue], lm["p"]),
        ([f.r2, f.scale], [lm["r2"], lm["sigma"]]),
        (f.conf_int(), lm["coef_ci95"]),
        (f.predict(new), lm["new_fit"]),
        (np.transpose(f.interval(new)), lm["confidence95"]),
        (np.transpose(f.interval(new, kind="prediction")), lm["prediction95"]),
        (errors(jf.fit(x, y, jf.LeastSquares(cov="hc3"))), lm["hc3_se"]),
        (errors(jf.fit(x, y, jf.LeastSquares(cov="hac", lags=2))), lm["newey_west_se"]),
    ]
    for found, wanted in pairs:
        assert_allclose(found, wanted, rtol=1e-10)


@pytest.mark.parametrize(("cov", "lags"), [("classic", None), ("hc3", None), ("hac", None), ("hac", 0), ("hac", 9)])
def test_weighted_quadratic_with_gaps_equals_statsmodels(rng, cov, lags):
    x, y, w = rng.normal(3, 1, 30), rng.normal(size=30), rng.uniform(0.5, 2, 30)
    y[[0, 7, 8]] = np.nan
    f, kept = jf.fit(x, y, jf.LeastSquares(cov=cov, lags=lags), weights=w, degree=2), ~np.isnan(y)
    roots = np.sqrt(w[kept])
    model = sm.OLS(y[kept] * roots, np.vander(x[kept], 3, True) * roots[:, None])
    options = {"classic": {}, "hc3": {"cov_type": "HC3"}}.get(cov)
    peer = model.fit(
        **({"cov_type": "HAC", "cov_kwds": {"maxlags": 2 if lags is None else lags}} if options is None else options)
    )
    assert_allclose(f.cov, peer.cov_params(), rtol=1e-9)


def test_error_bars_are_absolute(rng):
    x, y, sigma = rng.normal(size=10), rng.normal(size=10), rng.uniform(1, 2, 10)
    f, (coef, cov) = jf.fit(x, y, sigma=sigma), np.polyfit(x, y, 1, w=1 / sigma, cov="unscaled")
    assert_allclose(f.cov, cov[::-1, ::-1])
    assert_allclose(f.chi2, (((y - np.polyval(coef, x)) / sigma) ** 2).sum())
    assert_allclose(f.slope_pvalue, 2 * stats.norm.sf(abs(coef[0]) / cov[0, 0] ** 0.5))
    with pytest.raises(ValueError, match="pass sigma="):
        f.interval(0, kind="prediction")
    two = jf.fit([0, 1], [0, 5], sigma=2)
    assert_allclose(
        [two.slope_stderr, two.chi2, *two.interval(0, kind="prediction")], [8**0.5, 0, -5.5436153, 5.5436153]
    )


def test_intervals_cover(rng):
    x = rng.uniform(0, 10, (8000, 8))
    y = 2 * x + 1 + rng.normal(size=x.shape)
    y[rng.random(y.shape) < 0.1] = np.nan
    f, new = jf.fit(x, y), 25 + rng.normal(size=(8000, 1))
    bounds, inverse = f.conf_int(), f.inverse(new)
    cases = [
        (bounds[:, 0].T, 1),
        (bounds[:, 1].T, 2),
        (f.interval(12), 25),
        (f.interval(12, kind="prediction"), new[:, 0]),
        (inverse[1:], 12),
    ]
    for (low, high), truth in cases:
        assert 0.94 < ((low <= truth) & (truth <= high)).mean() < 0.961


def test_inverse_meets_the_prediction_band(rng):
    x = 1e9 + rng.uniform(0, 10, 12)
    f = jf.fit(x, -2 * (x - 1e9) + rng.normal(size=12))
    centre, low, high = f.inverse(-30)
    found = f.predict(centre), f.interval(low, kind="prediction")[0], f.interval(high, kind="prediction")[1]
    assert_allclose(found, -30, rtol=1e-7)
    assert jf.fit([0, 1, 2, 3], [0, 1, 1, 0.1]).inverse(0.5)[1:] == (-np.inf, np.inf)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_traced_t_distribution(dtype, rtol):
    dof, t = (
        grid.astype(dtype) for grid in np.meshgrid([1, 2, 7, 30, 31, 500, 3001, 1e6, np.inf], [0, 0.01, 1, 2.5, 6])
    )
    with jax.enable_x64(dtype == np.float64):
        assert_allclose(two_sided_p(jnp.asarray(t), jnp.asarray(dof)), 2 * stats.t.sf(t, dof), rtol=rtol)
        for level in (0.5, 0.99):
            assert_allclose(critical_value(level, jnp.asarray(dof)), stats.t.isf((1 - level) / 2, dof), rtol=rtol)


def test_derivatives_by_weights_and_ridge(rng):
    x, y, w = rng.normal(5, 1, (12, 2)), rng.normal(size=(2, 12)), rng.uniform(1, 2, 12)
    y[0, 3], y[1] = np.nan, np.nan

    def outcome(x, w, ridge):
        f = jf.fit(x[None], y, jf.LeastSquares(ridge), weights=w)[0]
        return f.coef.sum() + f.intercept + f.r2 + f.scale

    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(outcome, (0, 1, 2)))
        found = {ridge: jax.tree.map(np.array, gradient(x, w, ridge)) for ridge in (0.0, 0.7)}
    for ridge, (by_x, by_w, by_ridge) in found.items():
        dx, dw, h = rng.normal(size=x.shape), rng.normal(size=12), 1e-7
        difference = (outcome(x + h * dx, w + h * dw, ridge + h) - outcome(x, w, ridge)) / h
        assert_allclose((by_x * dx).sum() + by_w @ dw + by_ridge, difference, rtol=1e-4)


def test_text():
    f = jf.fit("<b>dose", "y", data={"<b>dose": [1, 2, 3, 4], "y": [-2.1, -3.9, -6.2, -7.8]})
    assert f.equation() == "y = -1.94 <b>dose - 0.15"
    assert f.summary().splitlines()[4].split() == ["<b>dose", "-1.94", "0.0905539", "0.00217", "-2.32962", "-1.55038"]
    assert "&lt;b&gt;dose" in f._repr_html_() and "<b>dose" not in f._repr_html_()


def test_a_new_reading_needs_its_weight_unless_weights_only_mask(rng):
    x, mask = np.arange(1.0, 21), np.arange(20) % 5 > 0
    y = 3 * x + rng.normal(size=20)
    expected = jf.fit(x[mask], y[mask]).inverse(30)
    for weights in (mask, 4.0 * mask, np.where(mask, 0.5, np.nan)):
        assert_allclose(jf.fit(x, y, weights=weights).inverse(30), expected)
    assert_allclose(jf.fit_stream([(x[:1], y[:1], [0]), (x[1:], y[1:], 2 * mask[1:])]).inverse(30), expected)

    halves = [(x[:10], y[:10]), (x[10:], y[10:], 2)]
    for f in (jf.fit(x, y, weights=x**-2), jf.fit(x, [y, y], weights=x**-2)[1], jf.fit_stream(halves)):
        with pytest.raises(ValueError, match="pass weights="):
            f.interval(5, kind="prediction")
        assert np.isfinite(f.inverse(30, weights=0.01)).all()

    traced = jax.jit(lambda weights: jf.fit(x, y, weights=weights).inverse(30.0))
    assert_allclose(traced(4.0 * mask), expected, rtol=1e-4)
    assert np.isnan(traced(x**-2)[1:]).all()
