"""What every method must do in every layout. The shapes are shared between tests, so that few compile."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from ordinary import ordinary_kinds

import jaxfit as jf

N = 24

# Each makes a method and its options for data whose x and y are in the given units.
METHODS = {
    "least squares": lambda x, y: (jf.LeastSquares(), {}),
    "ar1": lambda x, y: (jf.LeastSquares(cov="ar1"), {}),
    "descent": lambda x, y: (jf.GradientDescent(optax.sgd(0.3)), {}),
    "ransac": lambda x, y: (jf.Ransac(1.0 * y), {}),
    "ransac auto": lambda x, y: (jf.Ransac(), {}),
    "huber": lambda x, y: (jf.Huber(), {}),
    "mm": lambda x, y: (jf.MM(), {}),
    "theil-sen": lambda x, y: (jf.TheilSen(), {}),
    "theil-sen seasonal ar1": lambda x, y: (jf.TheilSen(2, "ar1"), {}),
    "orthogonal": lambda x, y: (jf.Orthogonal(), {}),
    "york": lambda x, y: (jf.York(0.1 * x, 0.2), {"sigma": 0.3 * y}),
}
# Halves the time to compile the programs that test how JAX transforms a fit; other tests cover the optimiser.
QUICKLY = {"xla_backend_optimization_level": 0}
each_seed = pytest.mark.parametrize("seed", range(100, 112))


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in METHODS], scope="module")
def name(request):
    return request.param


def fit(name, x, y, units=(1, 1), **options):
    method, own = METHODS[name](*units)
    return jf.fit(x, y, method, **own, **options)


def lines(seed, count=4, n=N):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, (count, n))
    y = rng.uniform(1, 3, (count, 1)) * x + 5 + rng.normal(0, 0.3, (count, n))
    y[:, 3::8] += 8
    return x, y


def numbers(f):
    return np.stack(
        [f.slope, f.intercept, f.slope_stderr, f.intercept_stderr, f.scale, f.r2, f.n_obs, f.dof, f.status], -1
    )


def assert_same(a, b, rtol=1e-7):
    assert_allclose(numbers(a), numbers(b) if isinstance(b, jf.Fit) else [numbers(one) for one in b], rtol=rtol)


@each_seed
def test_a_batch_equals_a_loop(name, seed):
    x, y = lines(seed)
    batch, loop = fit(name, x, y), [fit(name, *one) for one in zip(x, y, strict=True)]
    assert_same(batch, loop)
    assert_same(batch[2], loop[2])
    assert_allclose(batch.conf_int(0.8), [one.conf_int(0.8) for one in loop], rtol=1e-7)
    assert_allclose(batch[1:][1].conf_int(), loop[2].conf_int(), rtol=1e-7)
    assert_same(fit(name, x.T, y.T, axis=0), batch)


@each_seed
def test_a_gap_equals_a_deletion(name, seed):
    (x,), (y,) = lines(seed, 1)
    absent = np.random.default_rng(seed).permutation(N) <= seed % 6
    # Without dates, only its row keeps a gap's place in time.
    deleted = fit(name, x, np.where(absent, np.nan, y)) if "ar1" in name else fit(name, x[~absent], y[~absent])
    assert_same(fit(name, np.where(absent, np.nan, x), np.where(absent, np.inf, y)), deleted)
    assert_same(fit(name, x, np.ma.array(y, mask=absent)), deleted)


def test_padding_is_inert(name):
    (x,), (y,) = lines(1, 1)
    padding = np.full(20, np.nan)
    weights = {} if name == "york" else {"weights": np.r_[np.zeros(20), np.ones(N)]}
    assert_same(
        fit(name, np.r_[padding if name == "york" else np.full(20, 1e30), x], np.r_[np.zeros(20), y], **weights),
        fit(name, x, y),
    )


def test_one_bad_dataset_spares_the_rest(name):
    x, y = lines(2)
    x[1], y[2, 1:], y[3, 5] = 0.1, np.nan, np.inf
    if name == "orthogonal":
        y[1] = 0.7
    f = fit(name, x, y)
    assert list(f.status) == [jf.Status.OK, jf.Status.SINGULAR, jf.Status.TOO_FEW_POINTS, jf.Status.INVALID_DATA]
    assert_same(f[0], fit(name, x[0], y[0]))
    assert np.isnan(numbers(f[1:])[:, :6]).all()
    assert "1 OK, 1 TOO_FEW_POINTS, 1 SINGULAR, 1 INVALID_DATA" in repr(f)
    for i, cause in [(1, "no spread|coincide"), (2, "1 usable point"), (3, "y is infinite at point 5")]:
        with pytest.raises(jf.FitError, match=cause):
            fit(name, x[i], y[i])


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (3e-7, 5e4), (1e200, 1e200), (1e-200, 1e-200)])
def test_shifting_and_scaling(name, x_unit, y_unit):
    x, y = (np.round(values * 1024) / 1024 for values in lines(3))
    y_unit = x_unit if name == "orthogonal" else y_unit
    shift = 2.0**30 if x_unit == 1 else 0
    plain, moved = fit(name, x, y), fit(name, x * x_unit + shift, y * y_unit - shift, (x_unit, y_unit))
    assert_allclose(moved.slope, plain.slope * (y_unit / x_unit), rtol=1e-7)
    assert_allclose(moved.slope_stderr, plain.slope_stderr * (y_unit / x_unit), rtol=1e-6)
    assert_allclose(moved.predict(5 * x_unit + shift) + shift, plain.predict(5) * y_unit, rtol=1e-7)


def test_groups(name):
    x, y = lines(4)
    order = np.argsort(np.random.default_rng(0).uniform(size=x.shape).cumsum(axis=1), axis=None)
    labels = np.repeat(["a", "b", "c", "d"], N)
    f = fit(name, x.ravel()[order], y.ravel()[order], groups=labels[order])
    assert_same(f, fit(name, x, y))
    assert_allclose(f.conf_int(), fit(name, x, y).conf_int(), rtol=1e-7)
    if "ransac" in name:
        assert_array_equal(f.inliers, fit(name, x, y).inliers.ravel()[order])
        assert_array_equal(f[1].inliers, fit(name, x[1], y[1]).inliers)


def test_windows(name):
    (x,), (y,) = lines(5, 1, N + 3)
    f = fit(name, x, y, window=N)
    assert (f.status[: N - 1] == jf.Status.TOO_FEW_POINTS).all()
    assert_same(f[N - 1 :], [fit(name, x[i : i + N], y[i : i + N]) for i in range(4)])


def test_jit_and_vmap(name):
    x, y = lines(6)
    y[1, :3], x[2], y[2] = np.nan, 4.0, 1.0
    f = jax.jit(jax.vmap(lambda x, y: fit(name, x, y)), compiler_options=QUICKLY)(
        jnp.asarray(x, np.float32), jnp.asarray(y, np.float32)
    )
    assert f.slope.dtype == np.float32 and isinstance(f.slope, jax.Array)
    assert_same(f, fit(name, x, y), rtol=0.02 if name == "ransac auto" else 2e-3)


def each_method():
    """For slow tests of code that does not depend on whether RANSAC was given its threshold."""
    cases = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in METHODS if name != "ransac auto"]
    return pytest.mark.parametrize("name", cases)


@each_method()
def test_sharded_equals_local(name, monkeypatch):
    from jaxfit.layout import compiling

    x, y = lines(7, 8)
    calls, fresh = [], compiling._fresh_jit

    def watched(*arguments):
        kernel = fresh(*arguments)
        return lambda *leaves: calls.append(kernel.lower(*leaves).compile(QUICKLY)) or calls[-1](*leaves)

    with jax.enable_x64(True), monkeypatch.context() as patch:
        sharding = NamedSharding(jax.make_mesh((8,), ("batch",), devices=jax.devices("cpu")), PartitionSpec("batch"))
        patch.setattr(compiling, "_fresh_jit", watched)
        f = fit(name, jax.device_put(x, sharding), jax.device_put(y, sharding))
        assert f.slope.sharding.is_equivalent_to(sharding, 1)
    assert not re.search("all-gather|all-to-all|all-reduce|collective-permute", calls[0].as_text())
    assert_same(jax.tree.map(np.asarray, f)[:4], fit(name, x[:4], y[:4]))


ORDINARY = ordinary_kinds()
# Where most pairs of points have the same y, the median of their slopes is zero by definition.
MOSTLY_TIED = {
    "0 and 1",
    "rare events",
    "drift under one step",
    "small counts",
    "overdispersed counts",
    "a rare dummy",
} | {kind for kind in ORDINARY if "zero-inflated" in kind or "no trend" in kind}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("ransac auto", "huber", "mm", "theil-sen")],
)
def test_does_no_harm_on_clean_data(name, kind):
    x, y = ORDINARY[kind]
    f, plain = fit(name, x, y), jf.fit(x, y)
    assert f.ok.mean() >= 0.99
    if name == "theil-sen" and kind in MOSTLY_TIED:
        assert np.abs(f.slope).mean() <= np.abs(plain.slope).mean() + plain.slope.std()
        return
    # Of skewed noise, a robust fit follows the bulk and least squares the mean.
    allowed = 3.5 if name == "theil-sen" or kind == "overdispersed counts" else 2.2
    apart = np.abs(f.slope - plain.slope)[f.ok] / plain.slope.std()
    assert np.quantile(apart, 0.9) < allowed
    if name != "theil-sen":
        assert np.mean(f.slope_stderr == 0) <= 0.01 and 0.45 < np.nanmedian(f.slope_stderr) / plain.slope.std() < 1.6


def test_other_numbers_and_lengths_do_not_compile(name, compilations):
    fit(name, *(values[0] for values in lines(8)))
    compilations.clear()
    for n in (20, 25, 31):
        assert fit(name, *(values[0] for values in lines(n, 1, n)), units=(1.1, 2), key=n).n_obs == n
    assert not compilations


def test_a_fit_is_a_value(name):
    x, y = lines(9)
    x.flags.writeable = y.flags.writeable = False
    f = fit(name, x, y)
    assert_same(pickle.loads(pickle.dumps(f)), f, rtol=0)
    assert_same(jax.tree.map(lambda a, b: b, f, f), fit(name, x, y), rtol=0)
    assert type(f.slope) is np.ndarray and f.slope.dtype == np.float64 and not jax.config.jax_enable_x64
    with pytest.raises(AttributeError):
        f.slope = 1
    with pytest.raises(ValueError, match="read-only"):
        f.slope[0] = 1


def test_lowers_for_accelerators_in_full_precision(name):
    features = () if name.startswith(("theil-sen", "york")) else (8,)
    shapes = jax.ShapeDtypeStruct((2, 300, *features), np.float32), jax.ShapeDtypeStruct((2, 300), np.float32)
    program = jax.jit(lambda x, y: (f := fit(name, x, y), f.coef_stderr, f.predict(x))[1:])
    text = jax.export.export(program, platforms=("cuda", "tpu"))(*shapes).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products or not features
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@each_method()
def test_derivatives(name):
    x, y = lines(10)
    y[0, 2], y[1] = np.nan, np.nan
    direction = np.random.default_rng(0).normal(size=(2, *x.shape))

    def outcome(x, y):
        f = fit(name, x, y)
        return (f.slope + f.predict(3.0) + 5 * f.slope_stderr)[np.array([0, 2, 3])].sum()

    with jax.enable_x64(True):
        if name.startswith("theil-sen"):
            with pytest.raises(TypeError, match="no derivative"):
                jax.jit(jax.grad(outcome))(x, y)
            return
        gradient = np.array(jax.jit(jax.grad(outcome, (0, 1)), compiler_options=QUICKLY)(x, y))
    ahead, behind = (outcome(x + h * direction[0], y + h * direction[1]) for h in (1e-5, -1e-5))
    assert_allclose((gradient * direction).sum(), (ahead - behind) / 2e-5, rtol=2e-4)
    assert not gradient[:, 1].any() and not gradient[:, 0, 2].any()
