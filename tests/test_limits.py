"""Many features, and work that is too large."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import jaxfit as jf
from jaxfit.layout import memory
from jaxfit.methods.least_squares import MANY_TERMS

pytestmark = pytest.mark.xdist_group("limits")
X, Y = jf.datasets.noisy_line()


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**33))


def repeated(*shape):
    return np.broadcast_to(1.0, shape)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, repeated(1000, 100), {"method": jf.GradientDescent(steps=10**7, history=True)}, "history of 1,000 fits"),
        (repeated(10**6), repeated(10**6), {"method": jf.Ransac(), "window": 10**5}, "inliers of 1,000,000 fits"),
        (repeated(1, 600, 500), repeated(10**5, 600), {}, "errors of 100,000 fits"),
        (repeated(10**10), repeated(10**10), {"method": jf.Huber()}, "one dataset"),
    ],
)
def test_work_beyond_memory_is_refused_by_name(little_memory, x, y, options, message):
    with pytest.raises(MemoryError, match=f"{message}.* GiB of memory, and 8.0 GiB is available"):
        jf.fit(x, y, **options)


def test_a_kernel_is_refused_before_it_runs(monkeypatch):
    x = np.ones((3000, 7))
    monkeypatch.setattr(memory, "SURELY_FITS", 0)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2 * x.nbytes))
    with pytest.raises(MemoryError, match="one dataset"):
        jf.fit(x, x[:, 0], jf.LeastSquares(cov="hc3"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jf.fit(repeated(6000, 5001), repeated(6000)), "up to 5,000 features.*5,001"),
        (lambda: jf.fit(repeated(200, 101), repeated(200), jf.MM()), "up to 100 features.*101"),
        (lambda: jf.GradientDescent(steps=2**31), "2,147,483,647"),
    ],
)
def test_messages_state_the_limit(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_group_with_fewer_points_than_features(rng):
    x, y, groups = rng.normal(size=(110, 70)), rng.normal(size=110), np.arange(110) >= 10
    f = jf.fit(x, y, groups=groups)
    assert f.status.tolist() == [jf.Status.TOO_FEW_POINTS, jf.Status.OK]
    assert_allclose(f.coef_stderr[1], sm.OLS(y[10:], sm.add_constant(x[10:])).fit().bse[1:])
    ridge = jf.fit(x, y, jf.LeastSquares(ridge=1), groups=groups)
    assert_allclose(ridge.coef, [Ridge(1).fit(x[rows], y[rows]).coef_ for rows in (~groups, groups)], rtol=1e-7)


@pytest.fixture
def correlated(rng):
    x = rng.normal(size=(400, MANY_TERMS + 1)) + 1000 * rng.normal(size=(400, 1)) + 50
    return x, x @ rng.normal(size=x.shape[1]) + rng.normal(size=400), rng.uniform(1, 2, 400)


@pytest.mark.parametrize("intercept", [True, False])
def test_many_correlated_features(correlated, intercept):
    x, y, weights = correlated
    peer = sm.WLS(y, sm.add_constant(x) if intercept else x, weights).fit(method="qr")
    gappy = np.r_[x, x[:1]], np.r_[y, np.nan], np.r_[weights, 1]
    whole = jf.fit(*gappy[:2], weights=gappy[2], intercept=intercept)
    for f in (whole, jf.fit_stream([gappy], intercept=intercept)):
        assert_allclose(f.conf_int()[not intercept :], peer.conf_int(), atol=1e-7)
        assert_allclose([f.scale**2, 1 - f.r2], [peer.scale, 1 - peer.rsquared], rtol=1e-2)


def test_many_features_in_pieces_with_ridge_and_collinear(correlated):
    x, y = np.tile(correlated[0], (4, 1)), np.tile(correlated[1], 4)
    x[:, 7] = x[:, 2] - x[:, 3]
    assert_allclose(jf.fit(x, y, jf.LeastSquares(ridge=3)).coef, Ridge(3, solver="svd").fit(x, y).coef_, rtol=1e-6)
    with pytest.raises(jf.FitError, match="x3, x4, x8 are collinear"):
        jf.fit(x, y)
