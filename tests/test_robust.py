"""Huber, MM, TheilSen, Orthogonal and York against R, statsmodels, SciPy and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import optimize, stats

import jaxfit as jf
from jaxfit.numerics.selection import select

SETS = ["starsCYG", "telef", "hbk", "stackloss", "wood"]


def estimates(f):
    return np.r_[f.intercept, f.coef]


def errors(f):
    return np.r_[f.intercept_stderr, f.coef_stderr]


class TestHuber:
    @pytest.mark.parametrize("name", ["starsCYG", "telef", "hbk", "Animals2"])
    def test_reference(self, classic, name):
        x, y, expected = classic(name)
        f, rlm = jf.fit(x, y, jf.Huber()), expected["sm_rlm_huber"]
        assert np.r_[estimates(f), errors(f), f.scale] == approx([*rlm["coef"], *rlm["se"], rlm["scale"]], rel=1e-7)

    def test_statsmodels_on_heavy_tails(self, rng):
        for k in (0.8, 1.345, 2.0):
            x, y = rng.normal(size=40), rng.standard_t(1.5, 40)
            peer = sm.RLM(y, sm.add_constant(x), sm.robust.norms.HuberT(k)).fit(conv="coefs", tol=1e-13, maxiter=5000)
            f = jf.fit(x, y, jf.Huber(k))
            assert np.r_[estimates(f), errors(f), f.scale] == approx([*peer.params, *peer.bse, peer.scale], rel=1e-7)

    @pytest.mark.parametrize(("slope", "level", "spike"), [(-2, 4, 50), (0, 0, 1), (0, 7, 1e30), (3, 1e9, 0)])
    def test_scale_tends_to_zero(self, slope, level, spike):
        x = 1.7e9 + np.arange(20.0)
        f = jf.fit(x, np.where(np.arange(20) == 8, spike, level + slope * (x - x[0])), jf.Huber())
        assert (f.slope, f.predict(x[0]), f.scale) == approx((slope, level, 0), abs=1e-6)

    @pytest.mark.parametrize("n", [3, 4, 5])
    def test_a_few_evenly_spaced_points(self, rng, n):
        y = np.where(np.arange(5) < n, rng.normal(size=(200, 5)), np.nan)
        f = jf.fit(np.arange(5), y, jf.Huber())
        assert f.ok.all() and (f.slope_stderr > 1e-6).all()
        assert n > 3 or f.slope == approx((y[:, 2] - y[:, 0]) / 2)


@pytest.mark.parametrize("method", [jf.Huber(), jf.MM()], ids=["huber", "mm"])
class TestErrorBars:
    @pytest.mark.parametrize(("share", "spread"), [(0, 1), (0.3, 5), (0.3, 30)])
    def test_intervals_cover_with_outliers(self, rng, method, share, spread):
        x = rng.uniform(0, 10, (512, 40))
        y = 2 * x + rng.normal(size=x.shape) + (rng.random(x.shape) < share) * rng.normal(0, spread, x.shape)
        low, high = jf.fit(x, y, method, sigma=1.0).conf_int()[:, 1].T
        assert 0.9 <= np.mean((low < 2) & (high > 2)) <= 0.99

    @pytest.mark.parametrize("pinned", [1, 2])
    def test_intervals_cover_with_tiny_ones(self, rng, method, pinned):
        x, sigma = rng.uniform(0, 10, (512, 40)), np.where(np.arange(40) < pinned, 1e-8, 1) * np.ones((512, 1))
        y = 2 * x + rng.normal(0, sigma)
        f = jf.fit(x, y, method, sigma=sigma)
        low, high = f.conf_int()[:, 1].T
        assert f.ok.mean() > 0.99 and 0.88 <= np.mean((low < 2) & (high > 2)) <= 0.99


class TestMM:
    @pytest.mark.parametrize("name", SETS)
    def test_lmrob_for_every_key(self, classic, name):
        x, y, expected = classic(name)
        lmrob = expected["lmrob_tight"]
        for key in range(20):
            f = jf.fit(x, y, jf.MM(), key=key)
            assert np.r_[estimates(f), f.scale] == approx([*lmrob["coef"], lmrob["scale"]], rel=1e-5)
            assert errors(f) == approx(lmrob["se"], rel=1e-4)

    def test_survives_far_and_huge_outliers(self, rng):
        x = rng.uniform(0, 10, 40)
        y = 2 * x + 1 + rng.normal(0, 0.1, 40)
        x[:8], y[8:16] = 1e6, 1e30
        assert estimates(jf.fit(x, y, jf.MM())) == approx([1, 2], abs=0.15)


def mann_kendall(x, y):
    """From SciPy's tau test, which has the variance with ties but no continuity correction."""
    score = (np.sign(x[:, None] - x) * np.sign(y[:, None] - y)).sum() / 2
    z = stats.norm.isf(stats.kendalltau(x, y, method="asymptotic").pvalue / 2)
    return 2 * stats.norm.sf(z * (abs(score) - 1) / abs(score))


class TestTheilSen:
    @pytest.mark.parametrize("n", [29, 300])
    @pytest.mark.parametrize("kind", ["plain", "ties", "timestamps", "precise", "cauchy"])
    def test_equals_scipy(self, rng, n, kind):
        for size in (n, n + 1, n + 2):
            x, y = rng.normal(size=size), rng.normal(size=size)
            x, y = {
                "plain": (x, y + 0.2 * x),
                "ties": (np.round(3 * x), np.round(0.5 * x + y)),
                "timestamps": (1.7e9 + np.round(1e3 * x), 1e6 + y),
                "precise": (x, 2 * x + 1e-7 * y),
                "cauchy": (x / y, y / rng.normal(size=size)),
            }[kind]
            peer = stats.theilslopes(y, x, 0.9, method="joint")
            f = jf.fit(np.r_[np.nan, x], np.r_[0, y], jf.TheilSen())
            assert [f.slope, *f.conf_int(0.9)[1]] == [peer.slope, peer.low_slope, peer.high_slope]
            assert f.intercept == approx(peer.intercept, rel=1e-12, abs=1e-14)
            if kind in ("plain", "ties"):
                assert f.slope_pvalue == approx(mann_kendall(x, y), rel=1e-6)

    @pytest.mark.parametrize("n", [30, 300])
    def test_exact_and_flat_lines(self, n):
        x = np.arange(n) / 7
        assert jf.fit(x, 0.3 * x + 1, jf.TheilSen()).slope == approx(0.3, rel=1e-13)
        flat = jf.fit(x, np.full(n, 2.5), jf.TheilSen())
        assert (flat.slope, flat.intercept, flat.slope_pvalue) == approx((0, 2.5, np.nan), nan_ok=True)

    def test_a_probe_that_rounds_cannot_stall_the_search(self):
        def probe(pivot):
            jax.debug.callback(probes.append, pivot)
            return jnp.where(pivot >= 1, 9, 0), pivot + 0.5, pivot - 0.5

        probes = []
        assert select(probe, jnp.asarray(5), jnp.asarray(9), jnp.float32(0.9), jnp.float32(1))[0] == 1
        assert len(probes) < 50

    def test_interval_ignores_later_changes_to_the_input(self, rng):
        x, y = rng.normal(size=30), rng.normal(size=30)
        peer, f = stats.theilslopes(y, x), jf.fit(x, y, jf.TheilSen())
        y[:] = 0
        assert list(f.conf_int()[1]) == [peer.low_slope, peer.high_slope]

    @pytest.mark.parametrize("option", [{"degree": 2}, {"intercept": False}, {"sigma": 1}, {"weights": range(1, 31)}])
    def test_refuses_what_it_would_ignore(self, option):
        with pytest.raises(ValueError, match="TheilSen"):
            jf.fit(np.arange(30), np.arange(30), jf.TheilSen(), **option)


class TestOrthogonal:
    @pytest.mark.parametrize("name", ["starsCYG", "telef", "hbk"])
    def test_svd(self, classic, name):
        x, y, expected = classic(name)
        assert estimates(jf.fit(x, y, jf.Orthogonal())) == approx(expected["orthogonal_svd"]["coef"], rel=1e-11)

    def test_vertical_line_on_a_map(self):
        f = jf.fit(np.full(30, 500_000.1), 5e6 + np.arange(30) / 10, jf.Orthogonal())
        assert (f.slope, list(f.direction), f.equation(7)) == (np.inf, [0, 1], "x = 500000.1")
        assert f.point == approx([500_000.1, 5_000_001.45], rel=1e-15)

    def test_no_best_direction(self):
        angles = np.arange(30) * np.pi / 15
        for x, y in [(np.cos(angles), np.sin(angles)), (np.full(30, 0.1), np.full(30, 0.7))]:
            with pytest.raises(jf.FitError, match="No line or plane"):
                jf.fit(x, y, jf.Orthogonal())

    def test_errors_match_the_scatter_of_the_estimates(self, rng):
        t = np.linspace(0, 10, 100)
        f = jf.fit(t + rng.normal(0, 0.5, (2000, 100)), 2 * t + rng.normal(1, 0.5, (2000, 100)), jf.Orthogonal())
        assert [f.slope_stderr.mean(), f.intercept_stderr.mean()] == approx(
            [f.slope.std(), f.intercept.std()], rel=0.05
        )


class TestYork:
    def test_pearson(self, classic):
        x, y, expected = classic("pearson_york")
        columns, york = expected["columns"], expected["york"]
        f = jf.fit(x, y, jf.York(columns["wx"] ** -0.5), sigma=columns["wy"] ** -0.5)
        found = f.slope, f.intercept, f.slope_stderr, f.intercept_stderr, f.cov[0, 1], f.chi2
        names = "slope", "intercept", "slope_se", "intercept_se", "cov_intercept_slope", "chi2"
        assert found == approx([york[name] for name in names], rel=1e-11)

    def test_limits_are_least_squares_either_way_and_orthogonal(self, rng):
        x, sigma = rng.normal(size=10), rng.uniform(0.5, 2, 10)
        y = 3 * x + rng.normal(size=10)
        exact_x, plain = jf.fit(x, y, jf.York(0), sigma=sigma), jf.fit(x, y, sigma=sigma)
        assert np.r_[estimates(exact_x), errors(exact_x)] == approx(np.r_[estimates(plain), errors(plain)], rel=1e-11)
        assert 1 / jf.fit(x, y, jf.York(sigma), sigma=0).slope == approx(np.polyfit(y, x, 1, w=1 / sigma)[0], rel=1e-11)
        assert jf.fit(x, y, jf.York(2), sigma=2).slope == approx(jf.fit(x, y, jf.Orthogonal()).slope, rel=1e-11)

    def test_global_minimum_with_correlated_errors(self, rng):
        angles = np.linspace(-np.pi / 2, np.pi / 2, 20_001)[1:-1]
        for _ in range(60):
            sx, sy, rho = *10 ** rng.uniform(-1.5, 0.5, (2, 10)), rng.uniform(-0.95, 0.95, 10)
            t, steepness = rng.normal(size=10), 10 ** rng.uniform(-1, 3)
            x, y = t / steepness + sx * rng.normal(size=10), t + sy * rng.normal(size=10)

            def chi2(angle, x=x, y=y, sx=sx, sy=sy, rho=rho):
                b = np.tan(angle)[..., None]
                w, r = 1 / (sy**2 + b**2 * sx**2 - 2 * b * rho * sx * sy), y - b * x
                return (w * (r - (w * r).sum(-1, keepdims=True) / w.sum(-1, keepdims=True)) ** 2).sum(-1)

            best = angles[chi2(angles).argmin()]
            peer = optimize.minimize_scalar(chi2, bounds=(best - 2e-4, best + 2e-4), options={"xatol": 1e-12})
            assert jf.fit(x, y, jf.York(sx, rho), sigma=sy).chi2 == approx(peer.fun, rel=1e-8)

    @pytest.mark.parametrize("tiny", [1e-7, 1e-12, 1e-100])
    @pytest.mark.parametrize("exact_x", [True, False])
    def test_points_with_tiny_error_bars_pin_the_line(self, rng, tiny, exact_x):
        x = rng.uniform(0, 10, 10)
        y, one, two = 2 * x + rng.normal(0, 0.3, 10), np.arange(10) == 4, np.arange(10) < 2

        def pinned(points):
            return jf.fit(
                x, y, jf.York(np.where(points, 0 if exact_x else tiny, 0.1)), sigma=np.where(points, tiny, 0.2)
            )

        through = jf.fit((x - x[4])[~one], (y - y[4])[~one], jf.York(0.1), sigma=0.2, intercept=False)
        f = pinned(one)
        assert (f.slope, f.slope_stderr, f.chi2) == approx(
            (through.slope, through.slope_stderr, through.chi2), rel=1e-9
        )
        assert pinned(two).slope == approx((y[1] - y[0]) / (x[1] - x[0]), rel=1e-9)

    @pytest.mark.parametrize(("sx", "sy", "rho"), [(-1, 1, 0), (0, 0, 0), (1, -1, 0), (1, 1, 1), (np.inf, 1, 0)])
    def test_meaningless_error_bars(self, sx, sy, rho):
        x, first = np.arange(10.0), np.arange(10) == 0
        with pytest.raises(jf.FitError) as caught:
            jf.fit(x, x, jf.York(np.where(first, sx, 1), np.where(first, rho, 0)), sigma=np.where(first, sy, 1))
        assert caught.value.status == jf.Status.INVALID_DATA

    def test_missing_or_bad_settings(self):
        with pytest.raises(ValueError, match="pass sigma"):
            jf.fit([1, 2, 3], [1, 2, 4], jf.York(1))
        with pytest.raises(ValueError, match="correlation"):
            jf.York(1, correlation=1.5)
