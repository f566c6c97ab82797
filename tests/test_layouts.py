"""Chunks, groups, windows and streams, at sizes that take their fast paths."""

import ctypes
import mmap
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.layout import compiling

pytestmark = pytest.mark.xdist_group("layouts")


def two_pass(x, y):
    """Slope and its standard error along the last axis, in extended precision."""
    present = ~np.isnan(x + y)
    dx, dy = (np.where(present, v.astype(np.longdouble), np.nan) for v in np.broadcast_arrays(x, y))
    for _ in range(2):
        dx, dy = (v - np.nanmean(v, axis=-1, keepdims=True) for v in (dx, dy))
    slope = np.nansum(dx * dy, -1) / np.nansum(dx * dx, -1)
    variance = np.nansum((dy - slope[..., None] * dx) ** 2, -1) / (present.sum(-1) - 2)
    return np.array([slope, np.sqrt(variance / np.nansum(dx * dx, -1))], float)


def check(f, x, y, rtol=1e-9):
    assert_allclose([f.slope, f.slope_stderr], two_pass(x, y), rtol=rtol)


def at_the_edge(values, at_start):
    """A copy next to pages that cannot be read, so that a kernel which strays there crashes."""
    page = mmap.PAGESIZE
    pages = values.nbytes // page + 2
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    memory[:] = 0x7F
    for guard in (0, pages + 1):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard * page), page, 0) == 0
    offset = page + values.itemsize if at_start else (pages + 1) * page - values.nbytes
    copy = np.ndarray(values.shape, values.dtype, memory, offset, order="C" if values.flags.c_contiguous else "F")
    copy[...] = values
    return copy


@pytest.mark.parametrize("order", "CF")
def test_batches_of_any_size_in_place_share_a_kernel(rng, order, compilations):
    for count, n in [(1600, 125), (1601, 97), (1999, 113), (1777, 128)]:
        x, y = np.asarray(1e9 + rng.normal(size=(count, n)), order=order), rng.normal(size=(count, n))
        y = np.asarray(y + x - 1e9, order=order)
        y[[0, 900, -1], :6] = np.nan
        y[500] = 3 * (x[500] - x[500, 0]) + 1e-7 * y[500]
        check(jf.fit(at_the_edge(x, n % 4 == 1), at_the_edge(y, n == 97)), x, y, 1e-8)
        if count == 1600:
            compilations.clear()
    assert len(compilations) <= (order == "F")  # a stack's whole size is rounded too


@pytest.mark.parametrize("order", "CF")
def test_a_large_batch_that_must_be_copied(rng, order):
    x, y = rng.integers(1000, size=(1600, 125)), rng.normal(size=(1600, 250))
    x, y = np.asarray(x, order=order), np.asarray(y, order=order)[:, ::2]
    check(jf.fit(x, y), x, y, 1e-8)


@pytest.mark.parametrize("n", [2**19 + 1, 600_064, 700_001])
def test_a_long_line_counts_each_point_once(rng, n):
    x, y = rng.normal(size=(2, n))
    f = jf.fit(at_the_edge(x, False), at_the_edge(y + x, n % 2))
    assert f.n_obs == n
    check(f, x, y + x)


@pytest.mark.parametrize("order", "CF")
def test_a_cube(rng, order):
    cube = np.asarray(rng.normal(288, 1, (30, 40, 50)), np.float32, order=order)
    cube[rng.random(cube.shape) < 0.3] = np.nan
    f = jf.fit(np.arange(30), cube, axis=0)
    check(f, np.arange(30.0), np.moveaxis(cube, 0, -1))
    assert_allclose(
        f.residuals(np.arange(30), cube), cube - f.intercept - f.slope * np.arange(30)[:, None, None], atol=1e-10
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_stack_in_place(rng, dtype):
    stack = rng.normal(size=40 * 53_001 + 3).astype(dtype)[3:].reshape(40, -1)
    stack[:6, ::1000] = np.nan
    stack.flags.writeable = False
    check(jf.fit(np.arange(40), stack, axis=0), np.arange(40.0), stack.T, 1e-8)


def test_a_shared_design_with_and_without_gaps(rng):
    x, y = 1e3 + np.arange(30.0), rng.normal(size=(50, 30))
    x[4], y[7, 9] = np.nan, np.nan
    f, each = jf.fit(x, y, degree=2), jf.fit(np.tile(x, (50, 1)), y, degree=2)
    assert_allclose([f.coef, f.coef_stderr], [each.coef, each.coef_stderr], rtol=1e-9)
    kept = ~np.isnan(x + y[0])
    assert_allclose(f.coef[0, 1], np.polyfit(x[kept] - 1e3, y[0, kept], 2)[0])


def test_partly_shared_x(rng):
    x, y = rng.normal(size=(3, 1, 10)), rng.normal(size=(3, 4, 10))
    check(jf.fit(x, y), x, y)


@pytest.mark.parametrize(("noise", "unit"), [(1e3, 1), (1e-3, 1), (1, 1e200)])
def test_a_long_memory_mapped_line(rng, tmp_path, noise, unit):
    x = 1.7e9 + np.arange(2_200_000.0)
    y = np.memmap(tmp_path / "y", float, "w+", shape=len(x))
    plain = 0.01 * (x - x[0]) + rng.normal(0, noise, len(x))
    plain[:100_000] = np.nan
    y[:] = plain * unit
    f = jf.fit(x, y)
    assert_allclose(np.array([f.slope, f.slope_stderr]) / unit, two_pass(x, plain), rtol=1e-9)
    assert f.n_obs == 2_100_000


def test_tall_weighted_regression(rng):
    x, y, w = rng.normal(100, 1, (70_000, 12)), rng.normal(size=70_000), rng.uniform(size=70_000)
    x[5, 7] = np.nan
    kept, f = np.arange(len(y)) != 5, jf.fit(x, y, weights=w)
    design = np.c_[x[kept] - 100, np.ones(len(y) - 1)] * np.sqrt(w[kept, None])
    assert_allclose(f.coef, np.linalg.lstsq(design, (y * np.sqrt(w))[kept])[0][:-1], rtol=1e-8)


class TestGroups:
    def test_many_groups_each_at_its_own_offset(self, rng):
        x, y = rng.normal(size=(2, 2000, 20))
        x += rng.uniform(0, 1e9, (2000, 1))
        y[7], x[8] = np.nan, 5.0
        order = rng.permutation(x.size)
        f = jf.fit(x.ravel()[order], y.ravel()[order], groups=np.repeat(np.arange(2000) * 3 - 50, 20)[order])
        assert_array_equal(f.labels, np.arange(2000) * 3 - 50)
        assert list(f.status[7:9]) == [jf.Status.TOO_FEW_POINTS, jf.Status.SINGULAR]
        check(f[9:], x[9:], y[9:])

    @pytest.mark.parametrize(
        ("labels", "expected"),
        [
            (["b", None, "a", np.nan], ["a", "b"]),
            (["b", np.nan, "a", np.nan], ["a", "b"]),
            ([2.5, np.nan, -0.0, np.nan], [0, 2.5]),
            (np.ma.array([10**18, 0, -5, 1], mask=[0, 1, 0, 1]), [-5, 10**18]),
            (np.array(["2024-02", "NaT", "2024-01", "NaT"], "M8[M]"), list(np.array(["2024-01", "2024-02"], "M8[M]"))),
            ([(2, "a"), None, (1, "z"), None], [(1, "z"), (2, "a")]),
        ],
    )
    def test_labels_of_any_type(self, labels, expected):
        groups = labels * 3 if isinstance(labels, list) else labels[np.arange(12) % 4]
        x = np.arange(12.0)
        f = jf.fit(x, x * np.tile([1, 50, 3, 50], 3) + np.sin(x) / 10, groups=groups)
        assert list(f.labels) == expected
        assert_allclose(f.slope, [3, 1], atol=0.05)
        assert_allclose(f.predict(x, groups=groups), x * np.tile([1, np.nan, 3, np.nan], 3), atol=0.2)

    def test_more_groups_than_are_finished_at_once(self, rng):
        x, y = rng.normal(size=(2, 17_000, 8))
        x += rng.uniform(0, 1e6, (len(x), 1))
        check(jf.fit(x.T.ravel(), y.T.ravel(), groups=np.tile(np.arange(len(x)), 8)), x, y, 1e-8)

    def test_many_text_labels(self, rng):
        from jaxfit.inputs.labels import encode

        labels = np.char.add("site ", rng.integers(30_000, size=50_000).astype(str))
        distinct, codes = np.unique(labels, return_inverse=True)
        for found, wanted in zip(encode(labels), (codes, distinct), strict=True):
            assert_array_equal(found, wanted)

    def test_uneven_groups_in_a_batch_and_under_jit(self, rng):
        groups, x, y = rng.permutation(np.repeat([0, 1, 2], [5, 60, 7])), rng.normal(size=72), rng.normal(size=(72, 2))
        f = jf.fit(x, y, groups=groups, axis=0)
        for label in range(3):
            check(f[label], x[groups == label], y[groups == label].T)
        assert_allclose(jax.jit(lambda y: jf.fit(x, y, groups=groups, axis=0).slope)(y), f.slope, rtol=1e-4)
        with pytest.raises(ValueError, match="pass groups="):
            f.predict(x)


class TestWindows:
    @pytest.mark.parametrize(("window", "noise"), [(8, 1), (300, 1e-7)])
    def test_each_equals_its_own_fit(self, rng, window, noise):
        x = 1.7e9 + np.arange(3000.0)
        y = 0.5 * (x - x[0]) + rng.normal(0, noise, 3000)
        y[::7], y[1000] = np.nan, 1e30
        f, clean = jf.fit(x, y, window=window), np.r_[window - 1 : 1000, 1000 + window : 3000]
        views = (sliding_window_view(v, window)[clean - window + 1] for v in (x, y))
        check(f[clean], *views, 1e-8)

    def test_other_lengths_do_not_compile(self, rng, compilations):
        x, y = rng.normal(size=(2, 3000))
        for window in (33, 47, 64):
            check(
                jf.fit(x, y + x + 5, window=window)[window - 1 :], *(sliding_window_view(v, window) for v in (x, y + x))
            )
            if window == 33:
                compilations.clear()
        assert not compilations

    def test_hard_stretches(self, rng):
        x, y = rng.normal(size=(2, 3000))
        x[100:900], y[1000:1700], y[2000:2800], x[2850] = 0.1, np.nan, 4.0, np.inf
        f, each = jf.fit(x, y, window=8)[7:], jf.fit(*(sliding_window_view(v, 8) for v in (x, y)))
        assert set(f.status) == {0, 1, 2, 3}
        assert_array_equal(f.status, each.status)
        assert_allclose([f.slope, f.intercept, f.r2], [each.slope, each.intercept, each.r2], rtol=1e-9, atol=1e-13)

    def test_on_a_batch_within_groups_and_under_jit(self, rng):
        x, y, groups = rng.normal(size=20), rng.normal(size=(20, 3)), np.arange(20) % 2
        f = jf.fit(x, y, window=4, axis=0, groups=groups)
        assert f.shape == (20, 3) and not f.ok[:6].any() and f.ok[6:].all()
        check(f[11], x[5:12:2], y[5:12:2].T)
        assert_allclose(f.residuals(x, y)[11], y[11] - f[11].predict(x[11]))
        traced = jax.jit(lambda y: jf.fit(x, y, window=4, axis=0, groups=groups).slope)(y)
        assert_allclose(traced, f.slope, rtol=1e-3)

    def test_longer_than_the_data(self):
        assert list(jf.fit([1, 2, 3], [1, 2, 4], window=10**12).status) == [jf.Status.TOO_FEW_POINTS] * 3


class TestStreams:
    def test_equals_the_fit_in_memory(self, rng, compilations):
        x = 1.7e9 + np.arange(1_500_000.0)
        y, w = 1e-9 * (x - x[0]) ** 2 + rng.normal(size=len(x)), rng.uniform(size=len(x))
        y[:1_100_000] = np.nan
        cuts = np.sort(rng.integers(len(x), size=300))

        def chunks():
            reused = np.empty((3, len(x)))
            for part in np.split(np.stack([x, y, w]), cuts, axis=1):
                reused[:, : part.shape[1]] = part
                yield tuple(reused[:, : part.shape[1]])

        f = jf.fit_stream(chunks(), degree=2)
        assert len(compilations) <= 8
        whole = jf.fit(x, y, weights=w, degree=2)
        assert_allclose([*f.coef, *f.coef_stderr, f.n_obs], [*whole.coef, *whole.coef_stderr, 400_000], rtol=1e-10)

    @pytest.mark.parametrize(
        ("bad", "cause"),
        [(([1, 2], [1]), "shape"), (([1], [np.inf]), "infinite"), (([[1, 2]], [1]), "2 columns"), (5, "must be")],
    )
    def test_a_bad_chunk_is_numbered(self, bad, cause):
        with pytest.raises(ValueError, match=f"chunk 2: .*{cause}"):
            jf.fit_stream([([1, 2], [3, 4]), ([], []), bad])

    def test_only_least_squares(self):
        with pytest.raises(ValueError, match="only LeastSquares"):
            jf.fit_stream([([1, 2], [3, 4])], jf.Huber())


def test_three_hundred_lengths_compile_a_few_times(rng, compilations):
    for n in rng.choice(np.arange(3, 5000), 300, replace=False):
        assert jf.fit(*rng.normal(size=(2, n))).n_obs == n
    assert len(compilations) <= 15


def test_old_kernels_are_let_go(monkeypatch):
    monkeypatch.setattr(compiling, "_kernels", type(compiling._kernels)())
    monkeypatch.setattr(compiling, "MOST_KERNELS", 2)
    for n in range(1, 5):
        assert compiling.call_traceable(jnp.sum, (), (np.ones(n),)) == n
    assert len(compiling._kernels) == 2


def test_progress_only_when_asked(rng, capsys):
    x, y = rng.normal(size=(2, 100))
    jf.fit(x, y)
    assert capsys.readouterr().err == ""
    jf.fit(x, y, progress=True)
    assert "100%" in capsys.readouterr().err


def test_ctrl_c_stops_hours_of_work():
    script = """if True:
        import numpy as np, optax, jaxfit as jf
        x = np.random.default_rng(0).normal(size=(10**5, 100))
        descent = lambda steps: jf.fit(x, x, jf.GradientDescent(optax.sgd(0.1), steps, 0))
        try:
            print("running", flush=True)
            descent(10**6)
        except KeyboardInterrupt:
            print("stopped", flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "stopped\n"
        finally:
            process.kill()
