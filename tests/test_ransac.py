"""RANSAC with and without a threshold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.datasets import OUTLIER_KINDS, noisy_line, with_outliers

pytestmark = pytest.mark.xdist_group("consensus")


def unit_noise(n=200, slope=2, batch=256):
    return noisy_line(n, slope, 1, 1, x_range=(0, 10), step=None, batch=batch, seed=11)


def recovered(f, slope=2, tolerance=1.5):
    return (np.abs(f.predict([0, 10]) - [1, 1 + 10 * slope]).max(axis=-1) < tolerance).mean()


def coverage(f):
    low, high = f.conf_int()[:, 1].T
    return ((low <= 2) & (high >= 2)).mean()


class TestGivenThreshold:
    @pytest.mark.parametrize(("n", "gaps"), [(200, 0), (20_000, 0.3)])
    def test_is_least_squares_on_its_settled_inliers(self, rng, n, gaps):
        x, y = with_outliers(unit_noise(n, batch=None), 0.5, reach=50)
        y[rng.random(n) < gaps] = np.nan
        f = jf.fit(x, y, jf.Ransac(2.5))
        assert_array_equal(f.inliers, np.abs(f.residuals(x, y)) <= 2.5)
        plain = jf.fit(x[f.inliers], y[f.inliers])
        assert_allclose([f.slope, f.intercept, f.r2], [plain.slope, plain.intercept, plain.r2])
        assert 1 < f.slope_stderr / plain.slope_stderr < 1.3
        assert (recovered(f), f.threshold, f.dof) == (1, 2.5, plain.dof)
        assert_allclose(jf.fit(x[y == y], y[y == y], jf.Ransac(2.5)).slope, f.slope, rtol=1e-12)

    def test_with_no_point_near_the_edge_the_errors_are_those_of_least_squares(self):
        x, y = with_outliers(unit_noise(batch=None), 0.4, "one-sided", reach=100)
        f = jf.fit(x, y, jf.Ransac(8.0))
        assert_allclose(f.cov, jf.fit(x[f.inliers], y[f.inliers]).cov)

    @pytest.mark.parametrize("threshold", [1.5, 2.0, 3.0])
    @pytest.mark.parametrize("share", [0, 0.4])
    def test_a_narrow_band_still_covers(self, threshold, share):
        assert coverage(jf.fit(*with_outliers(unit_noise(), share, reach=30), jf.Ransac(threshold))) >= 0.92

    def test_running_out_of_hypotheses(self):
        x, y = with_outliers(unit_noise(batch=None), 0.6, reach=50)
        with pytest.warns(jf.ConvergenceWarning, match="max_hypotheses"):
            assert jf.fit(x, y, jf.Ransac(2.5, max_hypotheses=5)).status == jf.Status.NOT_CONVERGED

    def test_plane_at_right_angles(self, rng):
        x = rng.uniform(0, 10, (200, 2))
        y = np.where(np.arange(200) < 80, rng.uniform(-50, 50, 200), x @ [3, -4] + rng.normal(0, 0.05, 200))
        f = jf.fit(x + 5e6, y, jf.Ransac(0.05, "orthogonal"))
        assert_allclose(f.normal, np.array([-3, 4, 1]) / 26**0.5, atol=1e-3)
        assert f.inliers[80:].all() and f.inliers[:80].sum() < 4

    @pytest.mark.parametrize(
        "setting", [{"threshold": -1}, {"distance": "l1"}, {"confidence": 1}, {"max_hypotheses": 0}]
    )
    def test_bad_settings(self, setting):
        with pytest.raises(ValueError, match=next(iter(setting))):
            jf.Ransac(**setting)


class TestNoThreshold:
    @pytest.mark.parametrize("kind", OUTLIER_KINDS)
    @pytest.mark.parametrize(("share", "rate"), [(0.2, 0.95), (0.4, 0.95), (0.6, 0.95), (0.8, 0.85)])
    def test_recovery_and_coverage(self, kind, share, rate):
        f = jf.fit(*with_outliers(unit_noise(), share, kind, reach=50), jf.Ransac())
        assert recovered(f) >= rate and coverage(f) >= 0.9
        assert 2 < np.median(f.threshold) < 4

    @pytest.mark.parametrize("case", ["second line", "fill", "zeros", "blob", "exact", "rounded", "steep", "flat"])
    def test_hard_cases(self, rng, case):
        slope = {"steep": 1000, "flat": 0, "rounded": 0.1}.get(case, 2)
        x, y = unit_noise(slope=slope)
        bad, scattered = rng.random(x.shape) < 0.35, rng.uniform(-40, 60, x.shape)
        if case == "blob":
            bad = rng.random(x.shape) < 0.7
            x = np.where(bad, rng.normal(30, 0.3, x.shape), x)
        others = {"second line": y - 3 * x + 19, "fill": -9999, "zeros": 0, "blob": rng.normal(0, 0.3, x.shape)}
        y = np.where(bad, others.get(case, scattered), 2 * x + 1 if case == "exact" else y)
        f = jf.fit(x, np.round(y) if case == "rounded" else y, jf.Ransac())
        assert recovered(f, slope, 1e-9 if case == "exact" else 1.5) >= 0.95

    @pytest.mark.parametrize(("n", "allowed"), [(25, 1.2), (100, 1.1), (200, 1.1)])
    def test_costs_little_on_clean_data(self, n, allowed):
        x, y = unit_noise(batch=512)
        y[:, n:] = np.nan
        f = jf.fit(x, y, jf.Ransac())
        assert f.ok.all() and coverage(f) >= 0.9
        assert np.linalg.norm(f.slope - 2) <= allowed * np.linalg.norm(jf.fit(x, y).slope - 2)

    @pytest.mark.parametrize("name", ["starsCYG", "telef", "hbk"])
    def test_known_outliers_for_every_key(self, classic, name):
        x, y, expected = classic(name)
        for key in range(200):
            inliers = jf.fit(x, y, jf.Ransac(), key=key).inliers
            assert not inliers[np.array(expected["known_outliers"]["rows"]) - 1].any()
            assert inliers.mean() > 0.6

    @pytest.mark.parametrize("kind", ["rising", "crossing zero", "three decades", "offset", "outliers"])
    def test_noise_in_proportion_to_the_signal(self, rng, kind):
        x, noise = rng.uniform(0, 10, (256, 200)), rng.normal(0, 0.05, (256, 200))
        x = 10 ** (0.3 * x - 1) if kind == "three decades" else x
        y = (2 * x - 10 * (kind == "crossing zero")) * (1 + noise) + 50 * (kind == "offset")
        x, y = with_outliers((x, y), 0.15 * (kind == "outliers"), reach=30)
        f = jf.fit(x, y, jf.Ransac())
        assert coverage(f) >= 0.9 and f.inliers.mean() > (0.84 if kind == "outliers" else 0.98)

    @pytest.mark.parametrize(("low", "high"), [(-50, 50), (5, 15)])
    def test_a_burst_at_one_end_is_not_noise(self, rng, low, high):
        x, y = unit_noise()
        assert recovered(jf.fit(x, y + (x > 7) * rng.uniform(low, high, x.shape), jf.Ransac())) >= 0.95

    def test_whole_numbers_that_lie_on_a_plane_by_chance(self, classic):
        x, y, _ = classic("stackloss")  # eight of its 21 points do
        for key in range(20):
            f = jf.fit(x, y, jf.Ransac(), key=key)
            assert f.inliers.sum() >= 13 and f.scale > 0.5

    def test_cubic(self, rng):
        x = rng.uniform(1000, 1010, 120)
        curve = 0.2 * (x - 1005) ** 3
        y = np.where(np.arange(120) < 50, rng.uniform(-60, 60, 120), curve + rng.normal(size=120))
        assert np.abs(jf.fit(x, y, jf.Ransac(), degree=3).predict(x) - curve).max() < 1.5
