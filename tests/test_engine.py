"""The plan for each kind of device, run on whichever is here, and the traced executor against the host's."""

from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.contract import RETRY, Cost, Design, Estimate, Form, Method, Output, Problem, Stage
from jaxfit.layout import compiling, devices
from jaxfit.layout.host.job import Job
from jaxfit.layout.plan import HostPlan, TracedPlan

pytestmark = pytest.mark.xdist_group("engine")
GPU, CPU = devices.Device("gpu", memory=60 * 2**30), devices.Device("cpu", cores=2)
LINE = Form(Design(features=1))
QUICKLY = {"xla_backend_optimization_level": 0}
SGD = jf.GradientDescent(optax.sgd(5e-4), steps=1000, tol=0, standardize=False)


def plan_for(device, monkeypatch):
    monkeypatch.setattr(devices, "describe", lambda _: device)
    monkeypatch.setattr(jax, "device_count", lambda: 1)


@pytest.fixture
def gpu(monkeypatch):
    plan_for(GPU, monkeypatch)


@pytest.fixture(params=[CPU, GPU], ids=["cpu", "gpu"])
def either(request, monkeypatch):
    plan_for(request.param, monkeypatch)


def ordinary(rng, *shape):
    x = rng.uniform(0, 50, shape)
    return x, 1.7 * x - 4 + rng.normal(size=shape)


def equations(jaxpr, always=False):
    """All of them; or only those that always run, which leaves out what is inside loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        if not (always and equation.primitive.name in ("while", "cond")):
            for inner in jaxprs_in_params(equation.params):
                yield from equations(inner, always)


def traced(fit, *shapes):
    return jax.make_jaxpr(fit)(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)).jaxpr


def primitives(jaxpr, always=False):
    """A choice by platform is made when the program is lowered, so it is no branch."""
    return Counter(one.primitive.name for one in equations(jaxpr, always) if "branches_platforms" not in one.params)


def numbers(f):
    return np.stack([f.slope, f.slope_stderr, f.n_obs, f.status])


def test_windows_of_time_in_float32_are_those_of_the_host(either, rng):
    n = 35_000
    dates = np.datetime64("2020-01-01", "s") + np.cumsum(rng.integers(1, 7200, n)).astype("m8[s]")
    y = (np.arange(n) / 20 + rng.normal(size=n)).astype(np.float32)
    f = jax.jit(lambda y: jf.fit(dates, y, window="10D"))(y)
    assert_allclose(numbers(f)[:, 9:], numbers(jf.fit(dates, y, window="10D"))[:, 9:], rtol=2e-3)


class TestPlanOfAGpu:
    @pytest.mark.parametrize(
        ("shape", "options"),
        [
            ((10**6, 100), {}),
            ((120, 1_500_000), {"axis": 0}),
            ((10**8,), {}),
            ((5 * 10**6,), {"window": 250}),
            ((2 * 10**6,), {"groups": np.arange(2 * 10**6) % 20_000}),
        ],
    )
    def test_least_squares_loops_only_to_retry(self, gpu, shape, options):
        program = traced(lambda x, y: jf.fit(x, y, **options).slope, shape, shape)
        always = primitives(program, always=True)
        assert not always["scan"] and always["while"] + always["cond"] <= 2
        assert always["cumsum"] if "window" in options else always["scatter-add"] == ("groups" in options)

    @pytest.mark.parametrize("method", [jf.Ransac(3.0), jf.Huber(), jf.TheilSen(), SGD])
    def test_a_batch_is_one_block_while_it_fits(self, method):
        for stage in method.prepared().stages(LINE, 50):
            assert TracedPlan(GPU, np.dtype("f4"), 1).block(stage, 10**5, 50) == 10**5
            small = TracedPlan(GPU._replace(memory=2**28), np.dtype("f4"), 1).block(stage, 10**5, 50)
            assert 4 * small * stage.cost.floats(50) < 2**28

    def test_descent_steps_are_unrolled(self, monkeypatch):
        def steps_per_turn(device):
            plan_for(device, monkeypatch)
            program = traced(lambda x, y: jf.fit(x, y, SGD).slope, (100,), (100,))
            return max(one.params["unroll"] for one in equations(program) if one.primitive.name == "scan")

        assert (steps_per_turn(CPU), steps_per_turn(GPU)) == (1, 10)

    def test_the_first_stage_solves_ordinary_float32_lines(self, rng):
        method, (x, y) = jf.LeastSquares(), np.float32(ordinary(rng, 2000, 100))
        first = TracedPlan(GPU, x.dtype, 1).stages(method, LINE, 100)[0]
        solve = jax.jit(jax.vmap(lambda x, y: first.solve(method, Problem({"x": x[:, None], "y": y}, None, LINE))))
        with jax.numpy_rank_promotion("allow"):
            estimate = solve(x, y)
        assert np.mean(estimate.status == 0) >= 0.99
        assert_allclose(estimate.coef, jf.fit(np.float64(x), np.float64(y)).coef, rtol=1e-6)

    def test_a_call_from_the_host_takes_about_a_second_at_most(self):
        (stage,) = jf.GradientDescent(optax.sgd(0.1), 10**6, 0).prepared().stages(LINE, 100)
        blocks = HostPlan(GPU, np.dtype("f8"), 1, True).copied(stage, 10**5, 100, is_retry=False)
        assert 10**10 < blocks.per_call * blocks.capacity * blocks.length * 10**6 < 2e11  # steps at points

    def test_float32_data_meets_no_float64(self, gpu):
        layouts = {}, {"window": 50}, {"groups": np.arange(40_000) % 400}, {"method": jf.Huber()}
        with jax.enable_x64(True):
            for options in layouts:
                program = traced(lambda x, y, options=options: jf.fit(x, y, **options).slope, (40_000,), (40_000,))
                arrays = [out.aval for equation in equations(program) for out in equation.outvars]
                assert not [array for array in arrays if array.dtype == np.float64 and not array.weak_type]

    def test_host_arrays_get_the_same_answers(self, rng, monkeypatch):
        x, y = ordinary(rng, 40_000)
        calls = {"window": 30}, {"groups": np.arange(40_000) % 400}
        wanted = [numbers(jf.fit(x, y, **options)) for options in calls]
        plan_for(GPU, monkeypatch)
        for options, answers in zip(calls, wanted, strict=True):
            assert_allclose(numbers(jf.fit(x, y, **options)), answers, rtol=1e-9)


class TestWhereHostArraysGo:
    @pytest.fixture
    def device_for(self, monkeypatch):
        def device_for(platform, shape, method=None):
            accelerator, cpu = SimpleNamespace(platform=platform), jax.devices("cpu")[0]
            monkeypatch.setattr(devices, "_first_of", lambda backend: cpu if backend == "cpu" else accelerator)
            monkeypatch.setattr(devices, "describe", lambda _: CPU)
            data = SimpleNamespace(form=LINE, dtype=np.dtype(np.float64))
            return Job(data, (method or jf.LeastSquares()).prepared(), None, None, *shape).device.platform

        return device_for

    @pytest.mark.parametrize(
        ("shape", "method", "platform"),
        [
            ((10**6, 100), jf.LeastSquares(), "cpu"),
            ((1, 10**9), jf.LeastSquares(), "cpu"),
            ((1, 100), SGD, "cpu"),
            ((10, 200), jf.Ransac(), "cpu"),
            ((10**5, 200), jf.Ransac(3.0), "gpu"),
            ((10**5, 200), jf.Huber(), "gpu"),
            ((10**4, 100), SGD, "gpu"),
        ],
    )
    def test_only_heavy_work_is_sent(self, device_for, shape, method, platform):
        assert device_for("gpu", shape, method) == platform

    def test_the_users_choice_is_obeyed(self, device_for):
        with jax.default_device("gpu"):
            assert device_for("gpu", (1, 3)) == "gpu"
        with jax.default_device("cpu"):
            assert device_for("gpu", (10**5, 200), jf.Huber()) == "cpu"

    @pytest.mark.parametrize("platform", ["tpu", "METAL", "neuron"])
    def test_float64_goes_only_where_it_is_known(self, device_for, platform):
        assert device_for(platform, (10**5, 200), jf.Huber()) == "cpu"
        with jax.default_device("tpu"):
            assert device_for(platform, (1, 3)) == "cpu"

    def test_a_loss_may_close_over_an_array_of_another_device(self):
        shift = jax.device_put(jnp.ones(()), jax.devices("cpu")[3])
        descent = jf.GradientDescent(loss=lambda line, x, y: jnp.mean((jf.predict(line, x) - y - shift) ** 2))
        assert_allclose(jf.fit([0, 1, 2], [0, 2, 4], descent).intercept, 1, rtol=1e-6)


@pytest.mark.parametrize(("method", "count", "n"), [(jf.LeastSquares(), 10**5, 100), (jf.Ransac(3.0), 10**4, 200)])
def test_every_core_gets_an_equal_share(method, count, n):
    plan, stage = HostPlan(CPU._replace(cores=16), np.dtype("f8"), 1, True), method.stages(LINE, n)[0]
    blocks = plan.in_place(stage, count, n, False, True) if stage.summary else plan.copied(stage, count, n, False)
    assert 15 <= len(blocks.parts) <= 16
    assert_array_equal(np.unique(np.r_[tuple(blocks.parts)]), np.arange(count))


@pytest.mark.parametrize("count", [513, 1025, 2500])
def test_calls_of_several_blocks(rng, count):
    x, y = ordinary(rng, count, 400)
    f, some = jf.fit(x, y, jf.Ransac(3.0)), np.r_[:3, count // 2, -3:0]
    few = jf.fit(x[some], y[some], jf.Ransac(3.0))
    assert f.ok.all()
    assert_allclose(numbers(f[some]), numbers(few), rtol=1e-9)
    assert_array_equal(f.inliers[some], few.inliers)


solved = []


def _hands_on(method, problem):
    estimate = Estimate.of_no_curve(problem, jnp.where(problem.y[0] < 0, RETRY, 0))
    return estimate.with_extras(steps=jnp.asarray(1))


def _counts(method, problem):
    jax.debug.callback(solved.append, problem.y[0])
    return Estimate.of_no_curve(problem, jnp.asarray(0)).with_extras(steps=jnp.asarray(2))


def two_stages(outputs):
    @dataclass(frozen=True)
    class TwoStages(Method):
        def stages(self, form, n):
            return Stage(_hands_on, Cost(1)), Stage(_counts, Cost(1))

        def outputs(self, form):
            return outputs

    return TwoStages()


@pytest.mark.parametrize("inside_jit", [False, True])
def test_only_what_failed_is_solved_again(either, inside_jit):
    y, method = np.ones((4096, 2048), np.float32), two_stages({"steps": Output(kind=int)})
    y[[5, 4095], 0] = -1
    solved.clear()

    def steps(y):
        return jf.fit(y, y, method).steps

    assert_array_equal((jax.jit(steps) if inside_jit else steps)(y), 1 + (y[:, 0] < 0))
    assert 2 <= len(solved) <= len(y) // 16


def test_an_undeclared_output_is_an_error():
    with pytest.raises(TypeError, match="TwoStages declares"):
        jf.fit([1, 2], [1, 2], two_stages({}))


class TestTracedLayouts:
    def check(self, x, y, **options):
        with jax.enable_x64(True):
            f = jax.jit(lambda x, y: jf.fit(x, y, **options), compiler_options=QUICKLY)(x, y)
            found = numbers(f)
        wanted = jf.fit(x, y, **options)
        assert_allclose(found, numbers(wanted), rtol=1e-8, atol=1e-12)
        return wanted

    def test_a_batch_in_blocks(self, either, rng):
        x, y = ordinary(rng, 3, 7001, 101)
        x, y[1, ::50], y[2, 7], y[0, -1] = x[:1], 3 * x[0, ::50] + 1e-9 * y[1, ::50], np.nan, 2.0
        assert self.check(x, y).ok.sum() == 3 * 7001 - 1

    def test_windows_with_hard_stretches(self, either, rng):
        x, y = ordinary(rng, 2, 20_000)
        x += 1.7e9
        x[0, 100:900], y[0, 1000:1700], y[0, 2000:9000], x[1, 2850], y[1, 5000] = 0.1, np.nan, 4.0, np.inf, 1e30
        assert set(self.check(x, y, window=37).status.ravel()) == {0, 1, 2, 3}

    def test_groups_each_at_its_own_offset(self, either, rng):
        groups = rng.integers(500, size=33_001)
        x, y = rng.normal(size=(2, 2, len(groups)))
        x[1] += rng.uniform(0, 1e7, 500)[groups]
        y[0, groups == 7], x[0, groups == 8], y[1, groups == 9] = np.nan, 5.0, 1.0
        assert set(self.check(x, y, groups=groups).status.ravel()) == {0, 1, 2}

    def test_float32_windows_keep_their_digits(self, either, rng):
        x = np.arange(30_000, dtype=np.float32)
        y = np.float32(0.01 * x + rng.normal(size=len(x)))
        slopes = jax.jit(lambda x, y: jf.fit(x, y, window=900).slope, compiler_options=QUICKLY)(x, y)
        dx, dy = (sliding_window_view(np.float64(v), 900)[::97] for v in (x, y))
        dx = dx - dx.mean(axis=1, keepdims=True)
        assert np.isnan(slopes[:899]).all()
        assert_allclose(slopes[899::97], (dx * dy).sum(axis=1) / (dx * dx).sum(axis=1), rtol=2e-5)

    @pytest.mark.parametrize("layout", ["window", "groups"])
    def test_derivatives_of_scans_and_scatters(self, rng, layout):
        (x, y), direction = ordinary(rng, 33_000), rng.normal(size=33_000)
        y[40], options = np.nan, {"window": 8} if layout == "window" else {"groups": np.arange(33_000) % 300}

        def outcome(y):
            f = jf.fit(x, y, **options)
            return (f.slope + f.slope_stderr)[7:].sum()

        with jax.enable_x64(True):
            gradient = np.asarray(jax.jit(jax.grad(outcome), compiler_options=QUICKLY)(y))
        assert gradient[40] == 0
        assert_allclose(
            gradient @ direction, (outcome(y + 1e-5 * direction) - outcome(y - 1e-5 * direction)) / 2e-5, rtol=1e-5
        )

    @pytest.mark.parametrize("window", [None, 4])
    def test_labels_on_a_device(self, rng, window):
        (x, y), labels = ordinary(rng, 60), rng.choice([-3, 5, 10**6], 60)
        on_device = jnp.asarray(labels)
        f = jax.jit(lambda x, y: jf.fit(x, y, groups=on_device, window=window), compiler_options=QUICKLY)(x, y)
        assert_array_equal(f.labels, [-3, 5, 10**6])
        assert_allclose(f.slope, jf.fit(x, y, groups=labels, window=window).slope, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"window": 100}, {"groups": np.arange(40_000) % 400}])
def test_large_fits_trace_inside_shard_map(monkeypatch, options):
    plan_for(CPU, monkeypatch)
    mesh, by_row = jax.sharding.Mesh(jax.devices("cpu")[:2], "d"), jax.sharding.PartitionSpec("d")
    local = jax.shard_map(lambda x, y: jf.fit(x, y, **options).slope, mesh=mesh, in_specs=by_row, out_specs=by_row)
    assert len(jax.eval_shape(local, *[jax.ShapeDtypeStruct((200, 40_000), np.float32)] * 2)) == 200


@pytest.mark.parametrize(
    ("features", "window", "method"), [(30, 250, jf.LeastSquares()), (2000, 50, jf.LeastSquares(1))]
)
def test_windows_of_many_features_fit_in_a_gpus_memory(gpu, features, window, method):
    program = traced(lambda x, y: jf.fit(x, y, method, window=window).coef, (10**5, features), (10**5,))
    sizes = [out.aval.size for equation in equations(program) for out in equation.outvars]
    assert 4 * max(sizes) < GPU.memory / 16


def test_labels_follow_the_data_to_its_devices(rng):
    (x, y), labels = ordinary(rng, 4, 30), np.arange(30) % 3
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:2], "d"), jax.sharding.PartitionSpec("d"))
    f = jf.fit(*jax.device_put((x, y), rows), groups=jax.device_put(labels, jax.devices("cpu")[5]))
    assert_allclose(f.slope, jf.fit(x, y, groups=labels).slope, rtol=1e-5)


def test_each_dataset_belongs_to_one_call():
    stage = jf.LeastSquares().stages(LINE, 37)[0]
    blocks = HostPlan(CPU, np.dtype("f8"), 1, True).in_place(stage, 70_001, 37, False, True)
    assert_array_equal(np.r_[tuple(blocks.parts)], np.arange(70_001))


def test_a_row_with_no_label_has_no_window():
    f = jf.fit([1, 2, 3], [2, 4, 9], window=1, intercept=False, groups=[0, np.nan, 1])
    assert_allclose(f.slope, [2, np.nan, 3])


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setattr(compiling, "_kernels", type(compiling._kernels)())
    monkeypatch.setattr(compiling, "_refused_options", set())
    monkeypatch.setitem(compiling.CPU_OPTIONS, "xla_cpu_no_such_option", True)
    monkeypatch.setitem(compiling.ONE_CORE, "xla_cpu_scheduler_type", "NO_SUCH_VALUE")
    assert_allclose(jf.fit([1, 2, 3], [2, 4, 6.5]).slope, 2.25)
    assert compiling._refused_options == {"xla_cpu_no_such_option", "xla_cpu_scheduler_type"}
