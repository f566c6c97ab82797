"""The pure model, gradient descent and the gradient check."""

import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import jaxfit as jf
from jaxfit.methods.stepping.closures import opened, rebuilt

pytestmark = pytest.mark.xdist_group("descent")


def flat(line):
    return np.r_[line.intercept, line.coef]


@pytest.fixture
def data():
    return jf.datasets.noisy_line()


@pytest.mark.parametrize("shape", [(20,), (20, 3), (20, 9)])
def test_model_and_hand_gradient(rng, shape):
    x, y, w = rng.normal(size=shape), rng.normal(size=20), rng.uniform(size=20)
    line = jf.Line(rng.normal(size=shape[1:] or 1), 0.5)
    assert_allclose(jf.mse(line, x, y, w), np.average((x.reshape(20, -1) @ line.coef + 0.5 - y) ** 2, weights=w))
    with jax.enable_x64(True):
        for weights in (None, w):
            autodiff = flat(jax.jit(jax.grad(jf.mse))(line, x, y, weights))
            assert_allclose(flat(jf.mse_grad(line, x, y, weights)), autodiff)
            assert_allclose(flat(jax.jit(jf.mse_grad)(line, x, y, weights)), autodiff)
    with pytest.raises(ValueError, match="one value per row"):
        jf.mse(line, x, y[:, None])


def test_compare_gradients(data):
    def in_numpy(line, x, y):
        residuals = np.asarray(x) * line.coef[0] + line.intercept - y
        return 2 * np.mean(residuals * x), 2 * np.mean(residuals)

    for grad in (jf.mse_grad, in_numpy):
        result = jf.compare_gradients(grad, *data)
        assert result.max_error < 1e-14 and result.grad_seconds > 0 and result.autodiff_seconds > 0
    halved = jf.compare_gradients(lambda *a: jf.mse_grad(*a)._replace(intercept=jf.mse_grad(*a).intercept / 2), *data)
    assert halved.max_error == pytest.approx(0.5)


def test_defaults_reach_the_closed_form_on_unscaled_correlated_features(rng):
    base = rng.normal(size=(100, 1))
    x = (base + 1e-4 * rng.normal(size=(100, 3))) * [1, 1e6, 1e-6] + [1e4, 0, 1]
    y = base[:, 0] + rng.normal(size=100)
    f, closed = jf.fit(x, y, jf.GradientDescent()), jf.fit(x, y)
    assert_allclose(flat(f), flat(closed), rtol=1e-6)
    assert_allclose(f.coef_stderr, closed.coef_stderr, rtol=1e-6)


def test_more_features_than_points(rng):
    x, y = rng.normal(size=(10, 40)), rng.normal(size=10)
    f = jf.fit(x, y, jf.GradientDescent())
    assert_allclose(f.predict(x), y, atol=1e-8)
    assert np.isnan(f.coef_stderr).all()


@pytest.mark.parametrize("grad", [None, jf.mse_grad])
def test_textbook_steps_and_history(data, grad):
    (x, y), slope, intercept, losses = data, 1.0, 2.0, []
    for _ in range(1000):
        r = slope * x + intercept - y
        losses.append(np.mean(r**2))
        slope, intercept = slope - 0.004 * np.mean(r * x), intercept - 0.004 * np.mean(r)
    settings = {"tol": 0, "standardize": False, "history": True, "init": jf.Line([1.0], 2.0), "grad": grad}
    f = jf.fit(x, y, jf.GradientDescent(optax.sgd(0.002), 1000, **settings))
    assert_allclose([f.slope, f.intercept, f.steps, *f.history], [slope, intercept, 1000, *losses], rtol=1e-11)


def test_stopping_short_is_reported_and_diverging_raises(data):
    with pytest.warns(jf.ConvergenceWarning, match="last iterate"):
        f = jf.fit(*data, jf.GradientDescent(optax.sgd(0.002), 1000, standardize=False))
    assert (f.status, f.steps) == (jf.Status.NOT_CONVERGED, 1000) and np.isfinite(f.slope)
    with pytest.raises(jf.FitError, match="learning rate"):
        jf.fit(*data, jf.GradientDescent(optax.sgd(0.1), standardize=False))


def test_fresh_optimizers_share_their_code_and_keep_their_rates(data, compilations):
    def first_step(rate):
        return jf.fit(*data, jf.GradientDescent(optax.adam(rate), 1, 0, standardize=False)).slope

    first_step(0.5)
    compilations.clear()
    assert [first_step(rate) for rate in (0.1, 0.2, 1)] == pytest.approx([-0.1, -0.2, -1])
    assert not compilations


def test_mini_batches(data):
    assert_allclose(flat(jf.fit(*data, jf.GradientDescent(batch_size=16))), flat(jf.fit(*data)), rtol=1e-6)
    noisy = jf.GradientDescent(optax.sgd(0.01), 2000, 0, batch_size=16)
    slopes = [jf.fit(*data, noisy, key=key).slope for key in (0, 0, 1)]
    assert slopes[0] == slopes[1] != slopes[2] == pytest.approx(jf.fit(*data).slope, rel=0.05)


def test_own_loss_sees_the_users_units_and_skips_gaps(data):
    def loss(line, x, y):
        return jnp.mean(jnp.hypot(10, jf.predict(line, x) - y)) + line.coef[0] ** 2

    x, y = data
    for kept in (np.s_[:], np.s_[10:]):
        peer = optimize.minimize(
            lambda p, kept=kept: np.mean(np.hypot(10, p[0] + p[1] * x[kept] - y[kept])) + p[1] ** 2,
            [0, 0],
            method="Nelder-Mead",
            options={"xatol": 1e-9, "fatol": 1e-14},
        )
        gappy = np.full(100, np.nan)
        gappy[kept] = y[kept]
        assert_allclose(flat(jf.fit(x, gappy, jf.GradientDescent(loss=loss))), peer.x, rtol=1e-5)
    with pytest.raises(ValueError, match="fourth argument"):
        jf.fit(x, y, jf.GradientDescent(loss=loss), weights=np.ones(100))


def test_a_loss_that_counts_its_points_cannot_skip_gaps():
    def loss(line, x, y):
        return (jnp.sum((jf.predict(line, x) - y) ** 2) + line.coef[0] ** 2) / len(y)

    for function in (loss, lambda line, x, y: np.ones(4) @ (jf.predict(line, x) - y) ** 2):
        with pytest.raises(jf.FitError, match="cannot skip gaps"):
            jf.fit([1, 2, 3, 4], [1, 2, np.nan, 5], jf.GradientDescent(optax.sgd(0.1), loss=function))


@pytest.mark.parametrize(("rate", "steps", "tol"), [(1.05, 100, 0), (1.01, 40, 0), (1.05, 50, 1e-10), (30, 1, 0)])
def test_a_run_that_blows_up_has_diverged(data, rate, steps, tol):
    """In standard coordinates, each step multiplies the error by 1 - 2 * rate."""
    x, y = data
    f = jf.fit(x, [y], jf.GradientDescent(optax.sgd(rate), steps, tol))
    assert f.status[0] == jf.Status.DIVERGED and np.isnan(f.slope[0])


def test_only_the_minimum_has_errors(data):
    short, done = (jf.fit(*data, jf.GradientDescent(optax.sgd(0.05), steps, 0)) for steps in (10, 200))
    assert short.ok and np.isnan([short.slope_stderr, short.slope_pvalue, *short.interval(0)]).all()
    assert done.slope_stderr == pytest.approx(jf.fit(*data).slope_stderr)
    assert jf.fit([1, 2, 3], [3, 5, 7], jf.GradientDescent(optax.sgd(0.05))).slope_stderr < 1e-9


@pytest.fixture
def plane(rng):
    x = rng.normal(size=(50, 1)) + rng.normal(size=(50, 3)) * [1, 2, 0.7] + 0.5
    return x, x @ [1, -0.5, 2] + 1 + 0.1 * rng.normal(size=50)


def test_decay_is_ridge_in_the_users_units(plane):
    x, y = plane
    decay = optax.add_decayed_weights(0.4, mask=jf.Line(True, False))
    f = jf.fit(x, y, jf.GradientDescent(optax.chain(decay, optax.sgd(0.05))))
    assert f.ok and np.isnan(f.coef_stderr).all()
    assert_allclose(flat(f), flat(jf.fit(x, y, jf.LeastSquares(ridge=0.2 * len(y)))), rtol=1e-7)


@pytest.mark.parametrize("momentum", [None, 0.9])
def test_a_constraint_gives_the_constrained_minimum(plane, momentum):
    x, y = plane
    f = jf.fit(x, y, jf.GradientDescent(optax.chain(optax.sgd(0.02, momentum), optax.keep_params_nonnegative())))
    assert f.ok and f.coef[1] == 0
    assert_allclose(flat(f), optimize.nnls(np.c_[np.ones(50), x], y)[0], rtol=1e-7)


@pytest.mark.parametrize("rate", [0.05, optax.linear_schedule(0, 0.05, 10)], ids=["constant", "warm-up"])
def test_decay_from_the_least_squares_line_neither_stops_there_nor_diverges(plane, rate):
    x, y = plane[0], plane[1] + 1000
    optimizer, start = optax.chain(optax.add_decayed_weights(2.0), optax.sgd(rate)), jf.fit(x, y).line
    design = np.c_[np.ones(50), x]
    expected = np.linalg.solve(design.T @ design + 50 * np.eye(4), design.T @ y)
    assert_allclose(flat(jf.fit(x, y, jf.GradientDescent(optimizer, init=start))), expected, rtol=1e-6)
    assert jf.fit(x, y, jf.GradientDescent(optimizer, 12, 0, init=start)).ok


def test_a_mask_holds_the_users_coefficient(plane):
    x, y = plane
    mask = optax.stateless(lambda gradient, _: gradient._replace(coef=gradient.coef.at[0].set(0)))
    f = jf.fit(x, y, jf.GradientDescent(optax.chain(mask, optax.sgd(0.05)), init=jf.Line([3.0, 0, 0], 0.0)))
    assert_allclose(flat(f), np.insert(flat(jf.fit(x[:, 1:], y - 3 * x[:, 0])), 1, 3), rtol=1e-7)


@pytest.mark.parametrize("hold", [optax.set_to_zero(), optax.sgd(0.0)], ids=["frozen", "no rate"])
def test_a_frozen_intercept_is_the_users(plane, hold):
    x, y = plane
    optimizer = optax.multi_transform({"free": optax.sgd(0.05), "held": hold}, jf.Line("free", "held"))
    f = jf.fit(x, y, jf.GradientDescent(optimizer, init=jf.Line(np.zeros(3), 4.0)))
    assert_allclose(flat(f), [4, *np.linalg.lstsq(x, y - 4)[0]], rtol=1e-7)


def test_a_rate_that_runs_out_is_not_convergence(plane):
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(optax.linear_schedule(0.01, 0, 5)))
    with pytest.warns(jf.ConvergenceWarning):
        jf.fit(*plane, jf.GradientDescent(optimizer, steps=50))


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.sm3(0.1),
        optax.chain(optax.add_decayed_weights(0), optax.sgd(0.1)),
        optax.MultiSteps(optax.sgd(0.1), 2),
    ],
    ids=["lbfgs", "sm3", "no decay", "accumulating"],
)
def test_optimizers_that_only_follow_the_gradient_need_no_scaling(data, optimizer):
    x, y = data[0] * 1e6, data[1]
    assert_allclose(flat(jf.fit(x, y, jf.GradientDescent(optimizer, tol=1e-4))), flat(jf.fit(x, y)), rtol=1e-2)


def test_an_optimizer_that_cannot_run_says_why(data):
    with pytest.raises(TypeError, match="parameters are one Line.*fast"):
        jf.fit(*data, jf.GradientDescent(optax.lookahead(optax.sgd(0.1), 5, 0.5)))


def one_step(**functions):
    """The slope after it is minus the gradient at zero, times the rate."""
    method = jf.GradientDescent(**{"optimizer": optax.sgd(1)} | functions, steps=1, tol=0, standardize=False)
    return jf.fit([1, 2, 3], [1, 2, 4], method).slope


def through_a_rule(line, x, y):
    scaled = jax.custom_jvp(lambda slope: slope)
    scaled.defjvp(lambda slope, change: (slope[0], -SETTINGS.push * change[0]))
    return scaled(line.coef[0])


def through_a_nested_jit(line, x, y):
    return jax.jit(lambda coef: -(coef * np.full(3, SETTINGS.push)).mean())(line.coef)


SETTINGS = SimpleNamespace(lock=threading.Lock())
READERS = {
    "loss": {"loss": lambda line, x, y: -SETTINGS.push * line.coef[0]},
    "gradient": {"grad": lambda line, x, y: jf.Line(jnp.full(1, -SETTINGS.push), 0.0)},
    "custom derivative": {"loss": through_a_rule},
    "nested jit": {"loss": through_a_nested_jit},
    "schedule": {"loss": lambda line, x, y: -line.coef[0], "optimizer": optax.sgd(lambda step: SETTINGS.push)},
    "schedule that is a tree": {
        "loss": lambda line, x, y: -line.coef[0],
        "optimizer": optax.sgd(jax.tree_util.Partial(lambda factor, step: factor * SETTINGS.push, 1.0)),
    },
}


@pytest.mark.parametrize("reader", READERS)
def test_functions_are_never_out_of_date(reader, compilations):
    for SETTINGS.push in (0.5, 0.5 + 1e-9, 0.5):
        compilations.clear()
        assert one_step(**READERS[reader]) == pytest.approx(SETTINGS.push, rel=1e-12)
    assert not compilations


def test_new_arrays_in_a_closure_compile_nothing(compilations):
    for shares in (np.array([0.1, 0.2, 0.3]), np.array([0.3, 0.1, 0.0])):
        compilations.clear()
        found = one_step(loss=lambda line, x, y, shares=shares: -(shares @ jf.predict(line, x)))
        assert found == pytest.approx(shares @ [1, 2, 3], rel=1e-14)
    assert not compilations


def test_a_loss_may_close_over_a_tracer(data):
    def slope(penalty):
        def loss(line, x, y):
            return jf.mse(line, x, y) + penalty * line.coef[0] ** 2

        return jf.fit(*data, jf.GradientDescent(optax.sgd(0.1), 300, 0, loss=loss)).slope

    expected = [jf.fit(*data, jf.LeastSquares(ridge=100 * penalty)).slope for penalty in (0, 50)]
    assert_allclose(jax.vmap(slope)(jnp.array([0.0, 50])), expected, rtol=1e-4)


@pytest.mark.parametrize("layout", [{"groups": np.arange(100) >= 30}, {"window": 30}], ids=["groups", "windows"])
def test_own_loss_in_other_layouts(data, layout):
    method = jf.GradientDescent(optax.sgd(0.3), loss=lambda line, x, y: jnp.mean((jf.predict(line, x) - y) ** 2))
    assert_allclose(jf.fit(*data, method, **layout).slope, jf.fit(*data, **layout).slope, rtol=1e-6)


OPTIMIZERS = {
    "sm3": optax.sm3,
    "exponential decay": lambda rate: optax.sgd(optax.exponential_decay(rate, 100, 0.5)),
    "warm-up": lambda rate: optax.adamw(optax.warmup_cosine_decay_schedule(rate, 2 * rate, int(50 * rate), 100)),
    "clipped": lambda rate: optax.chain(optax.clip_by_global_norm(rate), optax.sgd(rate, momentum=rate)),
    "injected": optax.inject_hyperparams(optax.adam),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_keep_their_meaning_with_their_rates_traced(name):
    def update(optimizer):
        return optimizer.update(line, optimizer.init(line), line)[0]

    line, (first, second) = jnp.ones(2), (opened(OPTIMIZERS[name](rate)) for rate in (0.1, 0.2))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    traced = jax.jit(lambda tree: update(rebuilt(tree)))(second)
    assert_allclose(traced, jax.jit(lambda: update(OPTIMIZERS[name](0.2)))(), rtol=1e-4)
