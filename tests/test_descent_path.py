"""The public step, the path that the loop takes with it, and sweeps."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.methods.stepping import loop

X, Y = jf.datasets.noisy_line(40)


def by_steps(optimizer, steps, x=X, y=Y, **options):
    line = jf.Line(np.zeros(1), np.zeros(()))
    state, lines, losses = optimizer.init(jax.device_put(line)), [], []
    for _ in range(steps):
        lines.append(np.append(*line))
        line, state, value = jf.descent_step(line, state, x, y, optimizer, **options)
        losses.append(value)
    return line, np.array(lines), np.array(losses)


def test_a_step_is_the_textbooks_and_keeps_float64(rng):
    weights = rng.uniform(size=40)
    line, _, losses = by_steps(optax.sgd(0.001), 1, weights=weights)
    assert type(line.coef) is np.ndarray and line.coef.dtype == line.intercept.dtype == np.float64
    assert line.slope == pytest.approx(0.002 * np.average(X * Y, weights=weights), rel=1e-14)
    assert losses[0] == pytest.approx(np.average(Y**2, weights=weights), rel=1e-14)


@pytest.mark.parametrize("optimizer", [optax.sgd(0.001, 0.9), optax.adam(0.3), optax.lbfgs()], ids=range(3))
def test_the_loop_takes_the_same_steps(optimizer):
    line, lines, losses = by_steps(optimizer, 3)
    f = jf.fit(X, Y, jf.GradientDescent(optimizer, 3, 0, standardize=False, history=True))
    assert_allclose(np.c_[f.path.coef, f.path.intercept], lines, rtol=1e-9)
    assert_allclose([*f.history, f.slope], [*losses, line.slope], rtol=1e-9)


def test_the_loop_calls_the_public_step(monkeypatch):
    assert loop.descent_step is jf.descent_step
    monkeypatch.setattr(loop, "descent_step", lambda line, state, *_, **__: (line, state, 0.0))
    unused_elsewhere = optax.chain(optax.sgd(0.1), optax.identity(), optax.identity())
    assert jf.fit(X, Y, jf.GradientDescent(unused_elsewhere, 5, 0)).slope == 0


def test_a_step_under_jit_and_grad():
    def loss_after(rate):
        return jf.mse(by_one_step(rate), X, Y)

    def by_one_step(rate):
        line, optimizer = jf.Line(np.zeros(1), 0.0), optax.sgd(rate)
        return jf.descent_step(line, optimizer.init(line), X, Y, optimizer)[0]

    assert jax.jit(by_one_step)(0.001).coef.dtype == np.float32
    assert jax.grad(loss_after)(0.001) == pytest.approx((loss_after(0.0011) - loss_after(0.0009)) / 0.0002, rel=1e-4)


def test_a_steps_loss_gets_weights_if_it_takes_them():
    def weighted(line, x, y, weights):
        return jf.mse(line, x, y, weights)

    def tuned(line, x, y, factor=1.0):
        return factor * jf.mse(line, x, y)

    usual = by_steps(optax.sgd(0.001), 2)[1]
    for loss in (weighted, tuned):
        assert_allclose(by_steps(optax.sgd(0.001), 2, loss=loss)[1], usual)
    with pytest.raises(ValueError, match="fourth argument"):
        by_steps(optax.sgd(0.001), 1, loss=tuned, weights=np.ones(40))


def test_slope_of_a_line():
    assert jf.Line([2.0], 1).slope == jf.Line(2.0, 1).slope == jf.Line(jnp.array([2.0]), 1).slope == 2
    assert_array_equal(jf.Line(np.array([[1], [2]]), np.zeros(2)).slope, [1, 2])
    with pytest.raises(AttributeError, match="2 coefficients"):
        _ = jf.Line([1, 2], 0).slope


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {"degree": 2}),
        ({"optimizer": optax.sgd(0.2), "tol": 1e-4}, {"intercept": False}),
        ({"batch_size": 8, "tol": 1e-4}, {}),
        ({"bounds": (-2, 0)}, {}),
        ({"loss": lambda line, x, y: jf.mse(line, x, y)}, {}),
    ],
)
def test_the_path_is_in_the_users_units(rng, settings, options):
    ys = np.stack([Y, 100 * rng.normal(size=40), np.full(40, np.nan)])
    f = jf.fit(X, ys, jf.GradientDescent(history=True, **settings), **options)
    columns = X[:, None] ** np.arange(1, f.coef.shape[1] + 1)
    assert f.path.coef.shape == (3, f.steps.max(), columns.shape[1])
    losses = ((f.path.coef @ columns.T + f.path.intercept[..., None] - ys[:, None]) ** 2).mean(axis=-1)
    assert_allclose(losses, f.history, rtol=1e-9)
    assert_array_equal(np.isfinite(f.path.intercept).sum(axis=1), f.steps)
    assert_array_equal(pickle.loads(pickle.dumps(f))[1].path.coef, f.path.coef[1, : f.steps[1]])


def test_a_run_that_diverges_can_be_inspected():
    with pytest.warns(jf.ConvergenceWarning, match="diverged"):
        f = jf.fit(X, Y, jf.GradientDescent(optax.sgd(1.5), 20, 0, history=True))
    best = jf.fit(X, Y).slope
    assert f.status == jf.Status.DIVERGED and np.isnan(f.slope)
    assert_allclose(f.path.slope - best, -best * (-2.0) ** np.arange(20))
    with pytest.raises(jf.FitError):
        jf.fit([1, 1, 1], [1, 2, 3], jf.GradientDescent(history=True))


def test_a_sweep_has_a_run_for_each_rate():
    rates = jnp.array([0.05, 0.3, 1.5])
    f = jax.vmap(lambda rate: jf.fit(X, Y, jf.GradientDescent(optax.sgd(rate), 20, 0, history=True)))(rates)
    assert f.ok.tolist() == [True, True, False] and f.history.shape == f.path.slope.shape == (3, 20)
    assert_allclose(f.path.slope[:, 1], 2 * rates * jf.fit(X, Y).slope, rtol=1e-5)


def test_adam_leaves_the_best_intercept_alone(rng):
    """Its gradient is only rounding, which Adam would blow up differently for each order of the points."""
    method, order = jf.GradientDescent(optax.adam(0.1), 30, 0), rng.permutation(40)
    assert jf.fit(X, Y, method).predict(X.mean()) == pytest.approx(Y.mean(), rel=1e-13)
    assert jf.fit(X[order], Y[order], method).intercept == pytest.approx(jf.fit(X, Y, method).intercept, rel=1e-11)
    noisy = jf.GradientDescent(optax.noisy_sgd(0.1, key=0), 30, 0)
    assert jf.fit(X, Y, noisy).predict(X.mean()) != pytest.approx(Y.mean(), rel=1e-6)


@pytest.mark.parametrize("rates", [[0.1, 0.2], np.array([0.1, 0.2]), jnp.linspace(0.1, 0.2, 5)])
@pytest.mark.parametrize("optimizer", [optax.sgd, optax.adam, lambda rates: optax.sgd(0.1, momentum=rates)])
def test_an_array_of_rates_is_shown_vmap(rates, optimizer):
    for degree in (1, 2):
        with pytest.raises(TypeError, match=r"array where a number.*jax\.vmap\(lambda rate"):
            jf.fit(X, Y, jf.GradientDescent(optimizer(rates)), degree=degree)


def test_a_step_refuses_an_array_of_rates():
    with pytest.raises(ValueError, match=r"jax\.vmap"):
        by_steps(optax.sgd(np.array([0.1, 0.2])), 1)


def test_a_function_in_numpy_is_shown_jax_numpy():
    def grad(line, x, y):
        residuals = line.slope * x + line.intercept - y
        return jf.Line(2 * np.dot(residuals, x) / len(x), 2 * np.mean(residuals))

    with pytest.raises(TypeError, match=r"grad .* jax\.numpy.*compare_gradients\(grad, x, y\)"):
        jf.fit(X, Y, jf.GradientDescent(grad=grad))
    assert jf.compare_gradients(grad, X, Y).max_error < 1e-12
    with pytest.raises(TypeError, match=r"loss .* jax\.numpy"):
        jf.fit(X, Y, jf.GradientDescent(loss=lambda line, x, y: float(jf.mse(line, x, y))))
