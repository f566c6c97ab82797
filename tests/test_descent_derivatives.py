"""Derivatives through the steps and through the solution, against finite differences of plain fits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxfit as jf

_rng = np.random.default_rng(3)
X = _rng.normal(size=(14, 2)) @ [[1, 0.6], [0, 2]] + [1, -1]
Y = X @ [1.5, -0.5] + 2 + _rng.normal(size=14)
W = _rng.uniform(0.5, 2, 14)
GAPPY = np.where(np.arange(14) == 3, np.nan, Y)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def digest(f):
    """Something of everything that has a derivative."""
    return f.coef[0] + 2 * f.coef[1] + 0.5 * f.intercept + f.predict(X[0]) + f.r2 + f.scale


def check(function, *arguments, mode="reverse"):
    """Along a random direction in each argument."""
    rng = np.random.default_rng(0)
    ways = [rng.normal(size=np.shape(argument)) for argument in arguments]
    derive = jax.grad if mode == "reverse" else jax.jacfwd
    found = derive(jax.jit(function), tuple(range(len(arguments))))(*arguments)
    for i, (way, gradient) in enumerate(zip(ways, found, strict=True)):
        ahead, behind = (function(*arguments[:i], arguments[i] + h * way, *arguments[i + 1 :]) for h in (1e-6, -1e-6))
        assert np.any(gradient)
        assert_allclose((gradient * way).sum(), (ahead - behind) / 2e-6, rtol=2e-5, err_msg=f"argument {i}")


def soft(line, x, y, weights, width=1.0):
    return jnp.average(jnp.hypot(width, jf.predict(line, x) - y), weights=weights)


@pytest.mark.parametrize("standardize", [True, False])
def test_through_the_steps(standardize):
    def outcome(rate, momentum, init, x, y, weights):
        optimizer, start = optax.sgd(rate, momentum), jf.Line(init[1:], init[0])
        method = jf.GradientDescent(optimizer, 11, 0, init=start, standardize=standardize, history=True)
        f = jf.fit(x, y, method, weights=weights)
        return digest(f) + f.history[-1] + f.path.coef[4, 0] + f.path.intercept[-1]

    check(outcome, 0.03, 0.5, np.array([0.1, 0.2, 0.3]), X, GAPPY, W)


@pytest.mark.parametrize(("mode", "intercept"), [("reverse", True), ("forward", True), ("reverse", False)])
def test_adam_from_the_default_start(mode, intercept):
    def outcome(rate, b2, y):
        return digest(jf.fit(X, y, jf.GradientDescent(optax.adam(rate, b2=b2), 60, 0), intercept=intercept))

    check(outcome, 0.01, 0.99, Y, mode=mode)


@pytest.mark.parametrize(
    "settings",
    [{"batch_size": 4}, {"bounds": (-0.2, np.inf)}, {"grad": jf.mse_grad}, {"loss": soft}],
    ids=lambda settings: next(iter(settings)),
)
def test_through_other_kinds_of_steps(settings):
    check(lambda rate, x, y: digest(jf.fit(x, y, jf.GradientDescent(optax.sgd(rate), 9, 0, **settings))), 0.05, X, Y)


def test_through_the_steps_with_more_features_than_points():
    x = np.random.default_rng(1).normal(size=(4, 7))
    check(lambda x, y: jf.fit(x, y, jf.GradientDescent(optax.sgd(0.05), 9, 0)).predict(np.ones(7)), x, Y[:4])


def test_by_a_schedule_a_decay_and_a_loss():
    def outcome(rates, decay, width):
        optimizer = optax.adamw(lambda step: jnp.asarray(rates)[step], weight_decay=decay)
        method = jf.GradientDescent(optimizer, 6, 0, loss=partial(soft, width=width), history=True)
        f = jf.fit(X, Y, method)
        return digest(f) + f.history.sum()

    check(outcome, np.linspace(0.1, 0.05, 6), 0.1, 1.5)


def test_memory_grows_as_the_root_of_the_steps():
    def memory(steps):
        method = jf.GradientDescent(optax.sgd(1e-3, 0.9), steps, 0)
        gradient = jax.jit(jax.grad(lambda y: jf.fit(X[None], y, method, axis=-1).coef.sum()))
        return gradient.lower(np.zeros((50, 14))).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**6) < 10 * memory(10**4) < 50 * 10**6


@pytest.mark.parametrize("options", [{}, {"intercept": False}], ids=["plain", "origin"])
def test_the_solution_is_that_of_least_squares(options):
    def outcome(method, x, y, weights):
        f = jf.fit(x, y, method, weights=weights, **options)
        return digest(f) + f.coef_stderr.sum() + f.intercept_stderr

    methods = jf.GradientDescent(optax.sgd(0.3), init=jf.Line([1, 1], 0)), jf.LeastSquares()
    ours, theirs = (jax.jit(jax.grad(partial(outcome, method), (0, 1, 2)))(X, GAPPY, W) for method in methods)
    assert_allclose(np.c_[ours], np.c_[theirs], atol=1e-8)


@pytest.mark.parametrize("y", [Y, GAPPY], ids=["whole", "gap"])
def test_through_the_solution_of_an_own_loss(y):
    def outcome(x, y, penalty):
        def loss(line, x, y):
            return jnp.mean(jnp.hypot(1, jf.predict(line, x) - y)) + penalty * (line.coef**2).sum()

        return digest(jf.fit(x, y, jf.GradientDescent(loss=loss, tol=1e-13)))

    check(outcome, X, y, jnp.array(0.1))


def test_through_a_bounded_solution():
    def outcome(x, y, low):
        return digest(jf.fit(x, y, jf.GradientDescent(bounds=(low, np.inf))))

    assert jf.fit(X, Y, jf.GradientDescent(bounds=(0.1, np.inf))).coef[1] == 0.1
    check(outcome, X, Y, 0.1)


def test_a_failed_run_does_not_spoil_the_others():
    def slopes(rates, x):
        f = jax.vmap(lambda rate: jf.fit(x, Y, jf.GradientDescent(optax.sgd(rate), 300, 0)))(rates)
        return jnp.where(f.ok, f.coef[:, 0], 0).sum()

    by_rates, by_x = jax.jit(jax.grad(slopes, (0, 1)))(np.array([0.002, 50.0]), X)
    assert by_rates[0] > 0 == by_rates[1] and np.isfinite(by_x).all()


def test_what_is_no_solution_has_no_derivative():
    gradient = jax.grad(lambda rate, y: jf.fit(X, y, jf.GradientDescent(optax.sgd(rate), steps=3)).coef[0], (0, 1))
    assert np.isnan(np.append(*jax.jit(gradient)(0.01, Y))).all()


def test_the_history_of_a_solution_has_no_derivative_and_spoils_none():
    def run(y):
        return jf.fit(X[:, 0], y, jf.GradientDescent(optax.sgd(0.3), steps=50, history=True), window=12)

    assert np.isnan(jax.jit(jax.grad(lambda y: run(y).history[-1, 2]))(Y)[2:]).all()
    slope = jax.grad(lambda y: jf.fit(X[2:, 0], y[2:]).slope)(Y)
    assert_allclose(jax.jit(jax.grad(lambda y: run(y).slope[-1]))(Y), slope, atol=1e-9)


def test_first_and_second_derivatives_of_the_loss_of_a_run_that_diverged():
    def loss(rate, shift):
        return jf.fit(X[:, 0] + shift * W, Y, jf.GradientDescent(optax.sgd(rate), 20, 0, history=True)).history[-1]

    check(jax.jit(jax.jacfwd(loss, 1)), 1.2, 0.1, mode="forward")
    assert jax.jit(jax.grad(loss))(1.2, 0.1) > 0


def decayed(step, rate):
    return rate / (1 + step)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda rate: jf.GradientDescent(steps=3, tol=0), "line search"),
        (lambda rate: jf.GradientDescent(optax.adamw(0.1, weight_decay=0.1)), "Use tol=0"),
        (lambda rate: jf.GradientDescent(optax.sgd(0.1), jnp.int32(3), 0), "plain number"),
        (lambda rate: jf.GradientDescent(optax.sgd(partial(decayed, rate=rate)), 3, 0), "close over it"),
    ],
)
def test_derivatives_that_cannot_be_had_say_why(method, message):
    with pytest.raises(TypeError, match=message):
        jax.jit(jax.grad(lambda rate: jf.fit(X, Y * rate, method(rate)).coef[0]))(0.1)
