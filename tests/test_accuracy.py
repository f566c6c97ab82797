"""Least squares against certified values and exact arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import exact_fit, fractions
from numpy.testing import assert_allclose

import jaxfit as jf
from jaxfit.layout.compiling import CPU_OPTIONS
from jaxfit.numerics.double import Double, exact_product, exact_sum
from jaxfit.numerics.gram import double_gram

pytestmark = pytest.mark.xdist_group("accuracy")
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


def digits(found, certified):
    certified = np.array(certified, float)
    return -np.log10((np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))).max() + 1e-17)


def check(f, x, y, rtol=1e-11, **options):
    coef, stderr = exact_fit(x, y, **options)
    assert_allclose(np.r_[f.intercept, f.coef], coef, rtol=rtol)
    assert_allclose(np.r_[f.intercept_stderr, f.coef_stderr], stderr, rtol=max(rtol, 1e-7))


@pytest.mark.parametrize("name", NIST)
def test_nist(nist, name):
    case = nist[name]
    x, y, skip = np.array(case["x"]), np.array(case["y"]), int(not case["intercept"])
    options = {"degree": case["degree"] or 1, "intercept": case["intercept"]}
    fits = [jf.fit(x, y, **options)]
    if name in ("Norris", "Wampler1", "Wampler5"):
        fits.append(jf.fit(x[None], [np.sin(y), y, y * np.nan], **options)[1])
    for f in fits:
        assert digits(np.r_[f.intercept, f.coef][skip:], case["coef"]) >= 13
        assert digits(np.r_[f.intercept_stderr, f.coef_stderr][skip:], case["stderr"]) >= 10
        assert digits(np.array([f.scale, f.r2]), [case["residual_sd"], case["r_squared"]]) >= 10


def ill_scaled(seed, features, degree):
    rng = np.random.default_rng(seed)
    plain = rng.normal(size=(16, features))
    plain[:, 1:] = plain[:, :1] + plain[:, 1:] * 10 ** rng.uniform(-5, 1)
    x = (plain + 10 ** rng.uniform(-2, 6, features)) * 10 ** rng.uniform(-12, 12, features)
    y = (plain**degree) @ rng.normal(size=features) + rng.normal(size=16) * 10 ** rng.uniform(-10, 1)
    y = (y + 10 ** rng.uniform(-2, 4)) * 10 ** rng.uniform(-100, 100)
    return x, y, 10 ** rng.uniform(-3, 3, 16)


@pytest.mark.parametrize(("features", "degree"), [(1, 1), (3, 1), (1, 2)])
def test_ill_scaled_problems_equal_rational_arithmetic(features, degree):
    smallest_residuals = [60, 164, 526, 885, 173197185]
    for seed in [*range(50), *smallest_residuals]:
        x, y, weights = ill_scaled(seed, features, degree)
        check(jf.fit(x, y, weights=weights, degree=degree), x, y, 1e-9, weights=weights, degree=degree)


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1e200, 1), (1, 1e-200), (1e-200, 1e-200), (1e-150, 1e150), (1e300, 1e300)]
)
def test_extreme_units(rng, x_unit, y_unit):
    x, y = rng.normal(5, 1, 20) * x_unit, rng.normal(5, 1, 20) * y_unit
    check(jf.fit(x, y), x, y)


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-10, 1e-12])
def test_tiny_residuals_keep_their_standard_error(rng, noise):
    x = rng.uniform(0, 10, 50)
    y = 3 * x + rng.normal(0, noise, 50)
    check(jf.fit(x, y), x, y, 1e-10 if noise > 1e-12 else 1e-5)


def test_exact_lines_have_no_error():
    f = jf.fit([1, 2, 3, 4], [2, 4, 6, 8])
    assert (f.slope, f.intercept, f.scale, f.r2, f.slope_pvalue) == (2, 0, 0, 1, 0)
    assert np.isnan(f.intercept_pvalue)


def test_nanoseconds_are_centred_per_dataset(rng):
    ticks = np.sort(rng.integers(1000, size=(2, 20))) + np.array([[1_750_000_000_123_456_789], [-(2**62)]])
    y = rng.normal(size=(2, 20))
    f = jf.fit(ticks, y)
    for i in range(2):
        check(f[i], ticks[i], y[i])
    small = jf.fit(ticks - ticks[:, :1], y)
    assert_allclose(f.interval(ticks), small.interval(ticks - ticks[:, :1]), rtol=1e-11)
    yearly = jf.fit(ticks.view("M8[ns]"), y, per="year")
    assert_allclose(yearly.slope, f.slope * 365.25 * 86400e9, rtol=1e-11)
    assert_allclose(yearly.predict(ticks.view("M8[ns]")), f.predict(ticks), atol=1e-11)


def test_float32_under_jit_at_a_million_points(rng):
    fit = jax.jit(lambda x, y: (f := jf.fit(x, y)).slope * jnp.ones(2) + jnp.array([0, f.slope_stderr]))
    for offset, noise in [(0, 1), (1e6, 30), (1.7e9, 1e-3)]:
        x = (offset + np.linspace(0, max(100, offset * 1e-3), 10**6)).astype(np.float32)
        y = (300 + 0.37 * (x - offset) + rng.normal(0, noise, len(x))).astype(np.float32)
        assert_allclose(fit(x, y)[0], np.polyfit(x.astype(float) - offset, y.astype(float), 1)[0], rtol=1e-6)


def test_numpy_timestamps_keep_their_digits_in_a_float32_trace(rng):
    t, y = 1.7e9 + np.arange(20.0), rng.normal(size=20).astype(np.float32)
    assert_allclose(jax.jit(lambda y: jf.fit(t, y).predict(t))(y), jf.fit(t, y).predict(t), atol=1e-5)


@pytest.mark.parametrize("kind", ["sum", "offset copy", "constant"])
def test_collinear_columns_are_named(rng, kind):
    a, b = rng.normal(size=(2, 16))
    third, message = {
        "sum": (0.1 * a + 0.7 * b, "a, b, c are collinear"),
        "offset copy": (0.1 * a + 1e4, "a, c are collinear"),
        "constant": (np.full(16, 0.1), "c is constant"),
    }[kind]
    with pytest.raises(jf.FitError, match=f"{message}.*ridge") as caught:
        jf.fit(["a", "b", "c"], "y", data={"a": a, "b": b, "c": third, "y": a - b}, weights=np.ones(16))
    assert caught.value.status == jf.Status.SINGULAR


def test_nearly_collinear_columns_are_solved(rng):
    x, y = rng.normal(size=(16, 3)), rng.normal(size=16)
    x[:, 2] = x[:, 0] + 1e-10 * x[:, 2]
    check(jf.fit(x, y, weights=np.ones(16)), x, y, 1e-6)


@pytest.mark.parametrize(("n", "features", "degree"), [(16, 3, 1), (2, 3, 1), (16, 1, 2)])
def test_ridge(rng, n, features, degree):
    x, y, w = rng.normal(50, 1, (n, features)) * [1, 1e4, 1e-4][:features], rng.normal(size=n), rng.uniform(1, 2, n)
    for ridge in (1e-6, 2):
        f = jf.fit(x, y, jf.LeastSquares(ridge), weights=w, degree=degree)
        assert_allclose(np.r_[f.intercept, f.coef], exact_fit(x, y, w, degree, ridge)[0], rtol=1e-9)
        assert np.isnan(f.coef_stderr).all()


@pytest.mark.parametrize(("apart", "offset"), [(1e-2, 0), (1e-4, 50), (1e-6, 0)])
def test_many_correlated_points_equal_rational_arithmetic(rng, apart, offset):
    x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    x[:, 1:] = x[:, :1] + apart * x[:, 1:]
    x, repeats = x + offset, 110
    y += x.sum(axis=1)
    coef, stderr = exact_fit(x, y)
    f = jf.fit(np.tile(x, (repeats, 1)), np.tile(y, repeats))
    assert_allclose([f.intercept, *f.coef], coef, rtol=1e-10)
    assert_allclose([f.intercept_stderr, *f.coef_stderr], stderr * np.sqrt(36 / (40 * repeats - 4)), rtol=1e-10)


def test_many_points_that_only_rounding_sets_apart(rng):
    x = 1e12 + rng.normal(size=4400)
    with pytest.raises(jf.FitError, match="collinear"):
        jf.fit(np.c_[x, 1.1 * x, rng.normal(size=4400)], rng.normal(size=4400))


def test_ridge_with_far_more_features_than_points(rng):
    from sklearn.linear_model import Ridge

    x, y = rng.normal(3, 1, (20, 6000)), rng.normal(size=20)
    f, peer = jf.fit(x, y, jf.LeastSquares(0.5)), Ridge(0.5).fit(x, y)
    assert_allclose(np.r_[f.intercept, f.coef], np.r_[peer.intercept_, peer.coef_], atol=1e-11)
    x[1] = x[0] + 1e-5 * x[1]  # too close for the normal equations
    u, strengths, directions = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    coef = ((y - y.mean()) @ u * strengths / (strengths**2 + 1e-8)) @ directions
    assert_allclose(jf.fit(x, y, jf.LeastSquares(1e-8)).coef, coef, atol=1e-9 * np.abs(coef).max())


def test_wide_ridge_with_a_tiny_penalty_in_float32(rng):
    x, y = rng.normal(size=(30, 200)).astype(np.float32), rng.normal(size=30).astype(np.float32)
    shortest = np.linalg.lstsq(x - x.mean(axis=0, dtype=float), y - y.mean(dtype=float), rcond=1e-10)[0]
    assert_allclose(jf.fit(jnp.asarray(x), jnp.asarray(y), jf.LeastSquares(1e-12)).coef, shortest, atol=1e-6)


@pytest.mark.parametrize("options", [None, CPU_OPTIONS])
def test_the_compiler_leaves_error_free_arithmetic_alone(rng, options):
    a, b = rng.uniform(-1, 1, (2, 3, 20))

    def arithmetic(a, b):
        return exact_sum(a, 1e-5 * jnp.ones_like(b)), exact_product(a, b) / Double.of(b), double_gram(Double.of(a))

    with jax.enable_x64(True):
        results = jax.tree.map(np.array, jax.jit(arithmetic, compiler_options=options)(a, b))
    exact = fractions(a) + fractions(np.array([1e-5])), fractions(a), fractions(a) @ fractions(a).T
    for found, wanted in zip(results, exact, strict=True):
        assert np.abs(fractions(found.high) + fractions(found.low) - wanted).max() < 1e-27
