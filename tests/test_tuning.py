"""The shapes that loops and sums take for an accelerator, run on the CPU: the same answers from other programs."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.contract import Design, Form, Problem
from jaxfit.numerics.linalg import eliminate
from jaxfit.numerics.sums import sum_each
from jaxfit.numerics.tuning import Tuning, tuned

ACCELERATOR = Tuning(unroll=10, fuses_sums=True)


@pytest.fixture(autouse=True)
def as_in_a_kernel():
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        yield


def traced(tuning, function, *arguments):
    with tuned(tuning):  # a new function, or JAX gives the trace that it remembers
        return jax.jit(lambda *given: function(*given)).trace(*arguments)


def loops(program):
    return program.lower().as_text().count("stablehlo.while")


def problem_of(rng, features=1, n=40):
    x = rng.normal(size=(n, features))
    fields = {"x": x, "y": 2 * x.sum(axis=1) - 1 + rng.normal(size=n)}
    return Problem(fields, np.zeros(2, np.uint32), Form(Design(features, flat_x=features == 1)))


def prepared(method, problem):
    return method.prepared().traced(problem.form, [len(problem)], np.dtype(float))


def assert_same(actual, expected):
    assert_array_equal(actual.status, expected.status)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-13), actual, expected)


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("tol", [0, 1e-3])
def test_unrolled_descent_takes_the_same_steps(rng, tol, batch_size):
    good = problem_of(rng)
    ys = np.stack([good.y, np.where(np.arange(40) % 3, good.y, np.nan), np.full(40, np.nan)])

    def solve(method, ys):
        stage = method.stages(good.form, len(good))[0]
        return jax.vmap(lambda y: stage.solve(method, Problem(good.fields | {"y": y}, good.key, good.form)))(ys)

    def method_for(steps, rate):
        method = jf.GradientDescent(optax.sgd(rate), steps=100, tol=tol, batch_size=batch_size, history=True)
        method = prepared(method, good)
        return type(method)(**vars(method) | {"steps": steps})

    plain, unrolled = (traced(tuning, solve, method_for(1, 0.1), ys) for tuning in (Tuning(), Tuning(unroll=10)))
    assert "unroll=10" in str(unrolled.jaxpr) and "unroll=10" not in str(plain.jaxpr)
    plain, unrolled = plain.lower().compile(), unrolled.lower().compile()
    for steps in (0, 1, 9, 10, 11, 20, 21, 39, 100):
        for rate in (0.1, 1.1):
            assert_same(unrolled(method_for(steps, rate), ys), plain(method_for(steps, rate), ys))
    if tol and not batch_size:
        assert 10 < unrolled(method_for(100, 0.1), ys).extras["steps"][0] < 100


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs()], ids=["default", "own"])
def test_a_line_search_is_not_unrolled(rng, optimizer):
    problem = problem_of(rng)
    method = prepared(jf.GradientDescent(optimizer), problem)
    (stage,) = method.stages(problem.form, len(problem))
    assert "unroll=10" not in str(traced(ACCELERATOR, stage.solve, method, problem).jaxpr)


@pytest.mark.parametrize("steps", [1, 10, 11])
def test_short_eliminations_have_no_loop(rng, steps):
    matrix = np.cov(rng.normal(size=(12, 50)))
    plain, unrolled = (traced(tuning, lambda m: eliminate(m, steps), matrix) for tuning in (Tuning(), ACCELERATOR))
    assert (loops(plain), loops(unrolled)) == (steps > 1, steps > 10)
    assert_allclose(unrolled.lower().compile()(matrix), plain.lower().compile()(matrix), atol=1e-14)


def test_plain_sums_keep_their_dtypes_and_digits():
    n = 1_000_003
    terms = [np.full(n, 0.1, np.float32), np.ones(n, np.int32)]
    plain, fused = (traced(tuning, sum_each, terms) for tuning in (Tuning(), ACCELERATOR))
    assert "reduce_sum" not in str(plain.jaxpr) and "reduce[" not in str(fused.jaxpr)
    tenths, count = fused.lower().compile()(terms)
    assert (tenths.dtype, count.dtype, count) == (np.float32, np.int32, n)
    assert_allclose(tenths, 0.1 * n, rtol=1e-6)


@pytest.mark.parametrize("features", [1, 3])
def test_every_stage_of_least_squares_is_the_same_with_no_loop(rng, features):
    problem, method = problem_of(rng, features), jf.LeastSquares()
    for stage in method.stages(problem.form, len(problem)):
        plain, fused = (traced(tuning, stage.solve, method, problem) for tuning in (Tuning(), ACCELERATOR))
        assert loops(fused) == 0
        assert_same(fused.lower().compile()(method, problem), plain.lower().compile()(method, problem))
