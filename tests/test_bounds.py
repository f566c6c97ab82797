"""Bounded descents, against SciPy."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import jaxfit as jf
from jaxfit.numerics.box import Box, minimize_in_box
from jaxfit.sklearn import Regressor


def problems(rng, count, terms, correlation, n=50, decades=3):
    """Features with a common part, each in units and at an offset of its own."""
    x = correlation**0.5 * rng.normal(size=(count, n, 1)) + (1 - correlation) ** 0.5 * rng.normal(
        size=(count, n, terms)
    )
    y = (x * rng.normal(size=(count, 1, terms))).sum(axis=-1) + 0.1 * rng.normal(size=(count, n))
    units = 10 ** rng.uniform(-decades, decades, terms)
    return (x + rng.uniform(-50, 50, terms)) * units, y + 7, units


def peer(x, y, low, high, intercept=True):
    """On centred columns of length one, where SciPy is accurate."""
    centre, level = (x.mean(axis=0), y.mean()) if intercept else (np.zeros(x.shape[1]), 0)
    lengths = np.linalg.norm(x - centre, axis=0)
    found = optimize.lsq_linear((x - centre) / lengths, y - level, (low * lengths, high * lengths), "bvls", tol=1e-15)
    return found.x / lengths, level - centre @ (found.x / lengths)


@pytest.mark.parametrize(("terms", "correlation"), [(1, 0), (4, 0.9), (4, 1 - 1e-8), (15, 0.999)])
def test_equals_scipy_on_unscaled_correlated_features(rng, terms, correlation):
    x, y, units = problems(rng, 40, terms, correlation)
    for low, high in [(0, np.inf), (-0.5 / units, 0.3 / units)]:
        f = jf.fit(x, y, jf.GradientDescent(bounds=(low, high)))
        coef, intercept = map(np.array, zip(*(peer(*one, low, high) for one in zip(x, y, strict=True)), strict=True))
        assert f.ok.all() and np.isnan(f.coef_stderr).all() and np.isnan(f.intercept_stderr).all()
        assert_allclose(f.coef * units, coef * units, atol=1e-7)
        assert_allclose(f.intercept, intercept, atol=1e-5)
        assert_array_equal(f.coef == low, np.isclose(coef * units, low * units, rtol=0, atol=1e-12))


@pytest.mark.parametrize(
    "settings",
    [
        {"standardize": False},
        {"init": jf.Line([-5, 5, 0], 1)},
        {"batch_size": 10},
        {"optimizer": optax.sgd(0.1, 0.9)},
        {"optimizer": optax.adam(0.01)},
        {"optimizer": optax.lbfgs()},
    ],
    ids=["standardize", "init", "batches", "momentum", "adam", "lbfgs"],
)
def test_every_way_reaches_the_same_minimum_and_stays_inside(rng, settings):
    x, y, units = problems(rng, 8, 3, 0.8)
    f = jf.fit(x, y, jf.GradientDescent(bounds=(0, 1 / units), history=True, **settings))
    assert f.ok.all() and not (f.path.coef < 0).any() and not (f.path.coef > 1 / units).any()
    assert_allclose(f.coef * units, [peer(*one, 0, 1 / units)[0] * units for one in zip(x, y, strict=True)], atol=1e-7)


def test_plain_steps_are_projected_gradient_descent(rng):
    x, y, coef, intercept = rng.normal(size=(30, 3)), rng.normal(size=30), np.zeros(3), 0.0
    for _ in range(20):
        residuals = x @ coef + intercept - y
        coef, intercept = np.clip(coef - 0.2 * residuals @ x / 30, 0, 0.05), intercept - 0.2 * residuals.mean()
    f = jf.fit(x, y, jf.GradientDescent(optax.sgd(0.1), 20, 0, standardize=False, bounds=(0, 0.05)))
    assert_allclose(np.append(*f.line), np.append(coef, intercept), rtol=1e-12)


def test_a_slow_run_does_not_claim_to_have_converged(rng):
    x, y, _ = problems(rng, 1, 2, 1 - 1e-9, decades=0)
    with pytest.warns(jf.ConvergenceWarning):
        f = jf.fit(x[0], y[0], jf.GradientDescent(optax.sgd(0.2), tol=1e-4, bounds=(-1e9, 1e9)))
    assert f.status == jf.Status.NOT_CONVERGED


def test_bounds_far_from_the_data(rng):
    x, y, _ = problems(rng, 20, 4, 0.9)
    f = jf.fit(x, 1e-12 * y, jf.GradientDescent(bounds=([1, 1, 1, None], None)))
    low = np.array([1, 1, 1, -np.inf])
    assert f.ok.all() and f.coef[0] == pytest.approx(peer(x[0], 1e-12 * y[0], low, np.inf)[0])


def test_weights_gaps_powers_and_no_intercept(rng):
    x, weights = rng.uniform(10, 12, 40), rng.uniform(size=40)
    y, powers, low = np.sin(x) + x, x[:, None] ** np.arange(1, 4), np.array([-np.inf, 0, -1])
    method = jf.GradientDescent(bounds=([None, 0, -1], None))
    assert_allclose(jf.fit(x, y, method, degree=3).coef, peer(powers, y, low, np.inf)[0], rtol=1e-8)
    f = jf.fit(powers, np.where(np.arange(40) < 5, np.nan, y), method, weights=weights, intercept=False)
    roots = np.sqrt(weights)
    assert_allclose(f.coef, peer((powers * roots[:, None])[5:], (y * roots)[5:], low, np.inf, False)[0], rtol=1e-8)
    assert f.intercept == 0


def test_more_features_than_points(rng):
    x, y = rng.uniform(size=(10, 25)), rng.normal(size=10)
    f = jf.fit(x, y, jf.GradientDescent(bounds=(0, np.inf)), intercept=False)
    assert f.ok and np.linalg.norm(f.residuals(x, y)) == pytest.approx(optimize.nnls(x, y)[1])


def test_an_own_loss(rng):
    def loss(line, x, y):
        return jnp.mean(jnp.hypot(0.05, jf.predict(line, x) - y)) + 0.1 * (line.coef**2).sum()

    x = rng.normal(size=(60, 4)) * [1, 0.01, 10, 1]
    y = x @ [1, 50, -0.2, 3] + rng.standard_t(2, 60)
    f = jf.fit(x, y, jf.GradientDescent(loss=loss, bounds=(0, 1)))
    with jax.enable_x64(True):
        gradient = jax.device_get(jax.grad(loss)(f.line, x, y))
    assert f.ok and f.coef[2] == 0 and f.coef[3] == 1 and gradient.coef[2] > 0 > gradient.coef[3]
    assert_allclose(np.append(gradient.coef[:2], gradient.intercept), 0, atol=1e-8)


def test_with_decay(rng):
    x, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    optimizer = optax.chain(optax.add_decayed_weights(2.0), optax.sgd(0.1))
    f = jf.fit(x, y + x @ [1, -1], jf.GradientDescent(optimizer, bounds=(0, 0.8)), intercept=False)
    ridge = peer(np.r_[x, 40**0.5 * np.eye(2)], np.r_[y + x @ [1, -1], 0, 0], 0, 0.8, False)[0]
    assert f.ok and f.coef == pytest.approx(ridge, abs=1e-8)


def test_float32_under_jit_and_vmap_over_the_bound(rng):
    x, y, units = problems(rng, 1, 3, 0.99, decades=1)
    lows = np.array([0, -0.05, 9], np.float32)
    f = jax.jit(jax.vmap(lambda low: jf.fit(x[0], y[0], jf.GradientDescent(bounds=(low, 8)))))(lows)
    assert f.status.tolist() == [0, 0, jf.Status.INVALID_DATA]
    assert_allclose(np.array(f.coef[:2]) * units, [peer(x[0], y[0], low, 8)[0] * units for low in lows[:2]], atol=1e-3)


@pytest.mark.parametrize(
    "bounds", [0, (0, 1, 2), (1, 0), (np.nan, 1), (np.inf, np.inf), ([0, 0, 0], 1), ([[0]], 1), "ab"]
)
def test_bad_bounds(bounds):
    with pytest.raises((TypeError, ValueError), match="bounds"):
        jf.fit(np.eye(4, 2), [1, 2, 3, 4], jf.GradientDescent(bounds=bounds))


def test_the_regressor_keeps_its_bounds(rng):
    x = rng.normal(size=(20, 2))
    model = pickle.loads(pickle.dumps(Regressor(jf.GradientDescent(bounds=(0, None)))))
    assert model.fit(x, x @ [1, -1]).coef_[1] == 0
    with pytest.raises(jf.FitError):
        model.fit(x[:, [0, 0, 1]], x @ [1, -1])


def test_the_minimum_in_a_box_is_the_best_of_all_faces(rng):
    roots, gradients = rng.normal(size=(200, 3, 3)), 3 * rng.normal(size=(200, 3))
    lows, highs = (sign * rng.choice([0, 0.3, 2], (200, 3)) for sign in (-1, 1))
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        found = np.array(jax.jit(jax.vmap(minimize_in_box))(roots, gradients, Box(lows, highs)))
    for root, gradient, low, high, ours in zip(roots, gradients, lows, highs, found, strict=True):
        hessian, candidates = root.T @ root, []
        for sides in map(np.array, itertools.product(range(3), repeat=3)):
            point, free = np.choose(sides, [0, low, high]), sides == 0
            point[free] = np.linalg.solve(hessian[free][:, free], -(gradient + hessian @ point)[free])
            candidates.append(np.clip(point, low, high))
        assert_allclose(ours, min(candidates, key=lambda s: gradient @ s + s @ hessian @ s / 2), atol=1e-9)
