"""Overlays, sweeps and paths, read back from the axes."""

import io
from functools import cache

import jax
import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

import jaxfit as jf
from jaxfit.report import figures

matplotlib.use("Agg")
pytestmark = [
    pytest.mark.xdist_group("plot descents"),
    pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning", "ignore::jaxfit.ConvergenceWarning"),
]

X, Y = jf.datasets.noisy_line()
BATCH = Y * np.array([[1], [-2], [3]])
RATES = np.geomspace(1e-3, 30, 50)
WEIGHTS = np.linspace(0.1, 3, len(X)) ** 2


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), dpi=30)
    plt.close("all")


def sgd(rate, steps=100, **options):
    return jf.GradientDescent(optax.sgd(rate), steps=steps, tol=0, history=True, **options)


@cache
def sweep():
    return jax.vmap(lambda rate: jf.fit(X, Y, sgd(rate)))(jnp.asarray(RATES))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def named(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line


def marked(ax, marker):
    return np.array([line.get_xydata()[-1] for line in ax.lines if line.get_marker() == marker])


def in_view(ax, places):
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    return ((low < places) & (places < high)).all()


def assert_contours_of(ax, loss, floor):
    """`loss` of (across, up) has each contour's level all along it."""
    (contours,) = (one for one in ax.collections if isinstance(one, ContourSet))
    assert len(contours.levels) >= 8
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose([loss(*place) - floor for place in path.vertices[::7]], level - floor, rtol=0.02)
    return contours


def squared(x, y, weights=None):
    return lambda intercept, slope: np.average((slope * x + intercept - y) ** 2, weights=weights)


@pytest.mark.parametrize("kind", ["line", "residuals", "loss", "path"])
def test_calls_accumulate_with_their_labels_as_written(kind):
    ax, labels = plt.subplots()[1], ["_slow", "$1 or $^", "red"]
    for rate, label, colour in zip([0.01, 0.1, 0.3], labels, [None, None, (1, 0, 0)], strict=True):
        assert jf.fit(X, Y, sgd(rate)).plot(X, Y, kind=kind, ax=ax, label=label, color=colour) is ax
    assert legend(ax) == labels
    assert [to_rgb(named(ax, label).get_color()) for label in labels] == [to_rgb("C0"), to_rgb("C1"), (1, 0, 0)]


def test_slopes_take_labels():
    ax = plt.subplots()[1]
    for window in (10, 30):
        (f := jf.fit(X, Y, window=window)).plot(ax=ax, label=window)
    assert legend(ax) == ["10", "30"]
    assert_array_equal(named(ax, "30").get_ydata(), f.slope)

    f = jf.fit(X, BATCH)
    ax = f.plot(label="all", color="red")
    f.plot(ax=ax, label=list("abc"))
    assert legend(ax) == ["all", "a", "b", "c"]
    assert_array_equal(named(ax, "all").get_ydata(), f.slope)
    assert_array_equal(named(ax, "b").get_xydata(), [[1, f.slope[1]]])
    assert len({line.get_color() for line in ax.lines}) == 4


def test_a_batch_takes_one_each():
    f = jf.fit(X, BATCH, sgd(0.1))
    assert len(f.plot(kind="loss")) == 3
    ax = f.plot(kind="loss", label=jnp.array([0.1, 1 / 3, 2e-5]), color=np.eye(3))
    assert legend(ax) == ["0.1", "0.3333", "2e-05"]
    assert_array_equal([line.get_color() for line in ax.lines], np.eye(3))
    assert_array_equal([line.get_ydata() for line in ax.lines], f.history)
    assert {line.get_color() for line in f.plot(kind="loss", color=(0, 0.5, 1)).lines} == {(0, 0.5, 1)}
    assert legend(f.plot(kind="loss", label=[1.00001, 1.00002, 3])) == ["1.00001", "1.00002", "3"]
    assert [legend(ax) for ax in f.plot(X, BATCH, label=list("abc"))] == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(("label", "scale"), [(RATES, "log"), (np.arange(1, 51), "linear"), (None, "linear")])
def test_a_sweep_shares_one_axes_and_a_colour_bar(label, scale):
    f = sweep()
    ax = f.plot(kind="loss", label=label)
    history, ok = np.asarray(f.history), np.asarray(f.ok)
    assert 5 < ok.sum() < 45
    assert_array_equal([line.get_ydata() for line in ax.lines], np.where(np.isfinite(history), history, np.nan))
    assert (np.diff([to_rgb(line.get_color())[1] for line in ax.lines]) > 0).all()  # viridis gains green
    assert ax.get_legend() is None
    assert ax.figure.axes[1].get_yscale() == scale
    assert_allclose(ax.figure.axes[1].get_ylim(), (-0.5, 49.5) if label is None else label[[0, -1]])
    low, high = ax.get_ylim()
    assert low < history[ok].min() < history[ok].max() < high < 3 * history[ok].max()


def test_two_sweeps_and_a_named_run_stay_apart():
    ax = sweep().plot(kind="loss", label=[f"${i}" for i in range(50)])
    assert ax.figure.axes[1].get_yticklabels()[0].get_text() == "$0"
    sweep().plot(kind="loss", ax=ax)
    sweep()[3].plot(kind="loss", ax=ax, label="chosen")
    assert len({to_rgb(line.get_color()) for line in ax.lines}) == 101
    assert legend(ax) == ["chosen"]


def test_the_cap_is_stated(monkeypatch):
    monkeypatch.setattr(figures, "MOST_OVERLAID", 20)
    ax = sweep().plot(kind="loss", label=RATES)
    assert (len(ax.lines), ax.get_title()) == (20, "The first 20 of 50")


def test_a_sweep_takes_its_one_dataset():
    f = sweep()[5:26:10]
    ax = f.plot(X, Y, label=list("abc"))
    along, height = named(ax, "b").get_data()
    assert_allclose(height, float(f.slope[1]) * along + float(f.intercept[1]), rtol=1e-5)
    assert len(marked(ax, "o")) == 1
    assert legend(sweep()[::49].plot(X, Y, label=["slow", "diverged"])) == ["slow", "diverged"]
    ax = f.plot(X, Y, kind="residuals", label=list("abc"))
    assert_allclose(named(ax, "c").get_ydata(), Y - float(f.slope[2]) * X - float(f.intercept[2]), atol=1e-3)

    ax = sweep().plot(X, Y, kind="path", label=RATES)
    paths = np.stack([sweep().path.intercept, sweep().path.slope], axis=-1)[np.asarray(sweep().ok)]
    assert_array_equal([line.get_xydata() for line in ax.lines[: len(paths)]], paths)
    assert in_view(ax, paths)
    assert np.ptp(ax.get_ylim()) < 3 * np.ptp(paths[..., 1])


@pytest.mark.parametrize("rate", [1.2, 30, 1e30, 1e200])
def test_a_run_is_seen_to_diverge(rate):
    f = jf.fit(X, Y, sgd(rate, steps=300))
    assert f.status == jf.Status.DIVERGED
    ax = f.plot(kind="loss")
    assert ax.get_ylim()[0] < f.history[0] < ax.get_ylim()[1]
    assert ax.get_ylim()[1] > f.history[1] or rate == 1e200
    jf.fit(X, Y, sgd(0.1)).plot(kind="loss", ax=ax)
    assert ax.get_ylim()[1] < 3 * f.history[0]
    steps = 1 if rate == 1e200 else 2
    ax = f.plot(X, Y, kind="path")
    assert in_view(ax, np.c_[f.path.intercept, f.path.slope][:steps])
    assert steps <= np.isfinite(ax.lines[0].get_ydata()).sum() < 20


@pytest.mark.parametrize("weighting", [{}, {"weights": WEIGHTS}, {"sigma": WEIGHTS**-0.5}])
def test_a_path_lies_on_the_contours_of_its_loss(weighting):
    y = np.where(np.arange(len(X)) % 9, Y, np.nan)
    f = jf.fit(X, y, sgd(0.001, standardize=False), **weighting)
    ax = f.plot(X, y, kind="path", label="run", **weighting)
    kept = np.isfinite(y)
    weights = (WEIGHTS if weighting else np.ones(len(X)))[kept]
    best = np.polyfit(X[kept], Y[kept], 1, w=weights**0.5)[::-1]
    loss = squared(X[kept], Y[kept], weights)
    assert_contours_of(ax, loss, loss(*best))
    assert_array_equal(named(ax, "run").get_data(), [f.path.intercept, f.path.slope])
    assert_allclose([marked(ax, marker)[0] for marker in "os+"], [[0, 0], [f.intercept, f.slope], best])
    assert in_view(ax, np.vstack([best, named(ax, "run").get_xydata()]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("intercept", "slope")


def test_one_set_of_contours_covers_all_paths():
    ax = jf.fit(X, Y, sgd(0.1)).plot(X, Y, kind="path", label="near")
    jf.fit(X, Y, sgd(0.1, init=jf.Line(20.0, 300.0))).plot(X, Y, kind="path", ax=ax, label="far")
    loss = squared(X, Y)
    contours = assert_contours_of(ax, loss, loss(*np.polyfit(X, Y, 1)[::-1]))
    assert contours.levels[-1] > loss(300, 20) / 2
    assert in_view(ax, np.vstack([named(ax, label).get_xydata() for label in ("near", "far")]))
    assert (len(marked(ax, "+")), len(marked(ax, "s"))) == (1, 2)
    with pytest.raises(ValueError, match="contours of another loss"):
        jf.fit(X, -Y, sgd(0.1)).plot(X, -Y, kind="path", ax=ax)
    assert legend(ax) == ["near", "far"]
    ax.clear()
    jf.fit(X, -Y, sgd(0.1)).plot(X, -Y, kind="path", ax=ax)


def test_a_loss_of_ones_own():
    def soft(line, x, y, weights):
        return jnp.average(jnp.hypot(jf.predict(line, x) - y, 5), weights=weights)

    def loss(intercept, slope):
        return np.average(np.hypot(slope * X + intercept - Y, 5), weights=WEIGHTS)

    f = jf.fit(X, Y, sgd(0.02, steps=5, loss=soft), weights=WEIGHTS)
    with pytest.raises(ValueError, match="loss="):
        f.plot(X, Y, kind="path", weights=WEIGHTS)
    ax = f.plot(X, Y, kind="path", weights=WEIGHTS, loss=soft)
    best = least_squares(lambda p: (WEIGHTS * np.hypot(p[1] * X + p[0] - Y, 5)) ** 0.5, [0, 0], ftol=1e-15).x
    assert_allclose(marked(ax, "+")[0], best, rtol=1e-3)
    assert_contours_of(ax, loss, loss(*best))


def test_dates_keep_their_precision():
    seconds = np.arange(len(X))
    when = np.datetime64("2024-03-01T12:00:00", "ns") + seconds.astype("m8[s]")
    ax = jf.fit(when, Y, sgd(0.1), per="second").plot(when, Y, kind="path")
    loss, best = squared(seconds - 49, Y), np.polyfit(seconds - 49, Y, 1)[::-1]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("y at 2024-03-01T12:00:49", "slope per second")
    assert_allclose([marked(ax, "+")[0], marked(ax, "s")[0]], [best, best], rtol=1e-6)
    assert_contours_of(ax, loss, loss(*best))


def test_without_an_intercept_the_path_lies_on_the_loss_curve():
    f = jf.fit(X, Y, sgd(0.1, steps=10), intercept=False)
    ax = f.plot(X, Y, kind="path", label="run")
    assert_allclose(named(ax, "run").get_data(), [f.path.slope, f.history])
    slopes, losses = ax.lines[-1].get_data()
    assert_allclose(losses, ((slopes[:, None] * X - Y) ** 2).mean(axis=1))
    assert_allclose(marked(ax, "+")[0, 0], X @ Y / (X @ X))


def test_datasets_and_groups_get_a_panel_each():
    y = np.vstack([BATCH, np.full(len(X), np.nan)])
    *axes, failed = jf.fit(X, y, jf.GradientDescent(history=True, steps=50)).plot(X, y, kind="path")
    assert_allclose([marked(ax, "s")[0] for ax in axes], np.polyfit(X, BATCH.T, 1)[::-1].T)
    assert (failed.get_title(), len(failed.lines)) == ("dataset 3 (TOO_FEW_POINTS)", 0)
    groups = np.arange(len(X)) % 2
    axes = jf.fit(X, Y, sgd(0.1), groups=groups).plot(X, Y, kind="path", groups=groups)
    assert_allclose(marked(axes[1], "+")[0], np.polyfit(X[1::2], Y[1::2], 1)[::-1])


@pytest.mark.parametrize("steps", [0, 1, 100])
def test_exact_points_in_float32(steps):
    x = jnp.arange(2000.0, 2020)
    f = jax.jit(lambda y: jf.fit(x, y, sgd(0.3, steps)))(2 * x + 1)
    assert in_view(f.plot(x, 2 * x + 1, kind="path"), np.array([1, 2]))
    f.plot(kind="loss")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sweep().plot(kind="loss", label=RATES[1:]), "50 in all; got 49"),
        (lambda: sweep().plot(kind="loss", label="sgd"), "50 in all; got 1"),
        (lambda: sweep().plot(kind="loss", color=["red", "blue"]), "50 in all; got 2"),
        (lambda: sweep().plot(kind="loss", color="reddish"), "got 'reddish'"),
        (lambda: sweep().plot(kind="loss", weights=WEIGHTS), "no meaning in other plots"),
        (lambda: sweep().plot(X, Y, loss=jf.mse), "no meaning in other plots"),
        (lambda: sweep().plot(X, Y, kind="path", sigma_x=1), "no sigma_x"),
        (lambda: sweep().plot(X, Y + 1, kind="path"), "Pass the points"),
        (lambda: sweep().plot(X, Y * np.nan, kind="path"), "Pass the points"),
        (lambda: jf.fit(X, Y, sgd(0.1), weights=WEIGHTS).plot(X, Y, kind="path"), "weights="),
        (lambda: jf.fit(X, BATCH[None]).plot(color="red"), "no label or color"),
        (lambda: jf.fit(X, Y).plot(X, Y, kind="path"), "history=True"),
        (lambda: jf.fit(X, Y, sgd(0.1), degree=2).plot(X, Y, kind="path"), "has 2 coefficients"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_paths_of_different_datasets_cannot_share_an_axes():
    with pytest.raises(ValueError, match="an Axes for each"):
        jf.fit(X, BATCH, sgd(0.1)).plot(X, BATCH, kind="path", ax=plt.subplots()[1])
