"""Tied readings and repeated points are no evidence of a line, yet exact data stays exact."""

import jax
import numpy as np
import pytest
from ordinary import TRIALS, N
from pytest import approx

import jaxfit as jf

rng = np.random.default_rng(3)
X, U, NOISE = rng.uniform(0, 10, (TRIALS, N)), rng.random((TRIALS, N)), rng.normal(size=(TRIALS, N))
WILD, LINE, WHOLE_X = rng.uniform(-50, 50, X.shape), 2 * X + 1 + NOISE, np.round(X)
METHODS = {"ransac auto": jf.Ransac(), "mm": jf.MM(), "huber": jf.Huber()}


def methods(*names):
    cases = [pytest.param(METHODS[name], id=name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("method", cases)


def share_near(f, slope, tolerance):
    return np.mean(f.ok & (np.abs(f.slope - slope) < tolerance))


# x, y, the slope, and how near it a fit must come.
UNDER_HALF = {
    "whole numbers and a stray": (X, np.where(np.arange(N) == 5, -999.9, np.round(X / 2 + NOISE)), 0.5, 0.1),
    "whole numbers and outliers": (X, np.round(X / 2 + NOISE) + (U < 0.3) * WILD, 0.5, 0.15),
    "a drift and outliers": (X, np.round(20 + 0.12 * X + 0.15 * NOISE) + (U < 0.3) * WILD, 0.125, 0.06),
    "0 and 1, and a fill value": (X, np.where(U < 0.05, 999, WILD / 10 + 5 < X), 0.1, 0.045),
    "two fill values": (X, np.where(U < 0.08, -999, np.where(U < 0.16, -9999, LINE)), 2, 0.2),
    "0 and 255 among whole numbers": (X, np.where(U < 0.15, 0, np.where(U < 0.3, 255, np.round(LINE + 50))), 2, 0.2),
    "a flat line, mostly at the origin": ((U > 0.6) * X, (U > 0.6) * NOISE, 0, 0.1),
}
BEYOND_HALF = {
    "whole numbers": (X, np.round(X / 2 + NOISE) + (U < 0.6) * WILD, 0.5, 0.2),
    "a fill value": (X, np.where(U < 0.7, -999, LINE), 2, 0.2),
    "two fill values": (X, np.where(U < 0.3, -999, np.where(U < 0.6, -9999, LINE)), 2, 0.2),
    "zeros among whole numbers": (X, np.where(U < 0.6, 0, np.round(LINE)), 2, 0.2),
    "clipped": (X, np.maximum(2 * X - 12 + 0.3 * NOISE, 0), 2, 0.3),
    "saturated": (X, np.minimum(np.round(40 * X + 3 * NOISE), 255), 40, 2),
    "one point": (np.where(U < 0.7, 3, X), np.where(U < 0.7, 30, LINE), 2, 0.2),
    "two points": (np.select([U < 0.3, U < 0.6], [0, 9], X), np.select([U < 0.3, U < 0.6], [0, 3], LINE + 9), 2, 0.2),
    "an exact line": (WHOLE_X, np.where(U < 0.6, WILD, 4 + 2 * WHOLE_X), 2, 1e-9),
}
EXACT = {
    "flat": (X, np.where(U < 0.3, WILD, 4), 0),
    "flat, with whole outliers": (X, np.where(U < 0.3, np.round(WILD), 4), 0),
    "constant": (X, np.full(X.shape, 0.7), 0),
    "whole x": (WHOLE_X, np.where(U < 0.3, WILD, 4 + 2 * WHOLE_X), 2),
    "whole x and outliers": (WHOLE_X, np.where(U < 0.3, np.round(WILD), 4 + 2 * WHOLE_X), 2),
    "outliers within a step": (WHOLE_X, 20 * WHOLE_X + (U < 0.3) * WILD / 10, 20),
    "two values of x": (np.round(X / 10), 7 * np.round(X / 10) + (U < 0.2) * WILD, 7),
    "mostly at the origin": ((U > 0.6) * X, np.where(U > 0.92, WILD, (U > 0.6) * 2 * X), 2),
}


@methods("ransac auto", "mm", "huber")
@pytest.mark.parametrize("kind", UNDER_HALF)
def test_ties_among_outliers(method, kind):
    x, y, slope, tolerance = UNDER_HALF[kind]
    f = jf.fit(x, y, method)
    assert share_near(f, slope, tolerance) >= 0.95 and (f.slope_stderr > 1e-4).all()


@methods("ransac auto")
@pytest.mark.parametrize("kind", BEYOND_HALF)
def test_a_line_that_ties_or_outliers_outnumber(method, kind):
    x, y, slope, tolerance = BEYOND_HALF[kind]
    assert share_near(jf.fit(x, y, method), slope, tolerance) >= 0.95


@methods("ransac auto", "mm", "huber")
@pytest.mark.parametrize("kind", EXACT)
def test_exact_data_stays_exact(method, kind):
    x, y, slope = EXACT[kind]
    f = jf.fit(x, y, method)
    assert share_near(f, slope, 1e-9) >= 0.98 and np.mean(f.scale < 1e-9) >= 0.98


@methods("ransac auto", "mm", "huber")
def test_errors_cover_where_most_rows_are_zero(method):
    low, high = jf.fit((U > 0.6) * X, (U > 0.6) * (2 * X + NOISE), method).conf_int()[:, 1].T
    assert np.mean((low < 2) & (high > 2)) >= 0.88


@methods("ransac auto", "mm", "huber")
def test_gaps_order_and_units_do_not_matter(method):
    y = 1.0 * (U < X / 10)
    f, with_gaps = jf.fit(X, np.where(np.arange(N) < 150, y, np.nan), method), np.full((2, *X.shape), np.nan)
    with_gaps[:, :, np.arange(N) % 4 > 0] = X[:, 149::-1], 1013 + y[:, 149::-1] / 10
    moved = jf.fit(*with_gaps, method)
    assert np.r_[moved.slope, moved.slope_stderr] == approx(np.r_[f.slope, f.slope_stderr] / 10, rel=1e-6)


@methods("mm", "huber")
def test_derivative_by_x_where_y_is_tied(method):
    x, y, direction = X[0, :40], 1.0 * (U < X / 10)[0, :40], NOISE[0, :40]
    with jax.enable_x64(True):
        gradient = jax.jit(
            jax.grad(lambda x: jf.fit(x, y, method).slope), compiler_options={"xla_backend_optimization_level": 0}
        )(x)
    ahead, behind = (jf.fit(x + h * direction, y, method).slope for h in (1e-5, -1e-5))
    assert np.array(gradient) @ direction == approx((ahead - behind) / 2e-5, rel=1e-3)


@methods("mm")
def test_two_repeated_points_give_no_errors_of_zero(method):
    f = jf.fit(*BEYOND_HALF["two points"][:2], method)
    assert (f.status == jf.Status.NO_CONSENSUS).mean() > 0.5 and not (f.slope_stderr < 1e-6).any()


@pytest.mark.xdist_group("consensus")
class TestAtRightAngles:
    def fit(self, x, y):
        return jf.fit(x, y, jf.Ransac(distance="orthogonal"))

    @pytest.mark.parametrize("kind", ["a repeated point", "rounded y", "a grid", "clipped"])
    def test_ties_are_no_line(self, kind):
        x, y = X[0], 0.5 * X[0] + 3 + 0.3 * NOISE[0]
        x, y = {
            "a repeated point": ((U[0] > 0.3) * x, (U[0] > 0.3) * y),
            "rounded y": (x, np.round(y)),
            "a grid": (np.round(x), np.round(y)),
            "clipped": (x, np.minimum(y, 7)),
        }[kind]
        assert self.fit(x, y).slope == approx(0.5, abs=0.06)

    def test_an_exact_wall_beside_clutter(self):
        f = self.fit(np.where(U[0] < 0.4, 2, 7 + WILD[0] / 10), X[0])
        assert (f.point[0], *np.abs(f.direction)) == approx((2, 0, 1), abs=1e-9)

    def test_an_exact_wall_of_a_room(self):
        f = self.fit(np.select([U[0] < 0.5, U[0] < 0.7], [X[0], 0], 10), np.where(U[0] < 0.5, 0, 0.6 * X[0]))
        assert np.abs(f.direction).min() < 1e-9 and f.scale < 1e-9
