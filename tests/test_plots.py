"""What the plots draw, read back from the axes."""

import io
import subprocess
import sys

import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf
from jaxfit.report.drawing import segments

matplotlib.use("Agg")

RNG = np.random.default_rng(0)
N = 40
X = np.linspace(0, 10, N)
Y = 2 * X + 1 + 0.1 * RNG.normal(size=N)
DAYS = np.datetime64("2020-01-01") + np.arange(N).astype("m8[D]")
BATCH = Y * np.arange(1, 21)[:, None]
OUTLIERS = np.arange(N) % 7 == 3
TABLE = pd.DataFrame({"dose": X, "$a$ or $": Y * np.tile([1, -1], N // 2), "plate": np.tile(["_p", "$^$"], N // 2)})


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def curve(ax):
    return next(line for line in ax.lines if line.get_linestyle() == "-").get_data()


def marks(ax, marker="o"):
    return next(line for line in ax.lines if line.get_marker() == marker).get_data()


def bands(ax):
    return [one.get_paths()[0].vertices for one in ax.collections if not hasattr(one, "get_segments")]


def bars(ax):
    return [np.array(one.get_segments()) for one in ax.collections if hasattr(one, "get_segments")]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def test_points_line_and_band():
    y = np.where(np.arange(N) == N - 1, np.nan, Y)
    f = jf.fit(X, y)
    ax = f.plot(jnp.asarray(X), list(y), level=0.9)
    assert_allclose(marks(ax), [X[:-1], Y[:-1]], rtol=1e-6)
    along, height = curve(ax)
    assert_allclose(along[[0, -1]], X[[0, -2]], rtol=1e-6)
    assert_allclose(height, np.polyval(np.polyfit(X[:-1], Y[:-1], 1), along))
    (band,) = bands(ax)
    assert_allclose(np.unique(band[band[:, 0] == 0, 1]), f.interval(0, 0.9))
    assert legend(ax) == [f.equation(), "90% confidence"]


def test_error_bars_come_from_the_fit_or_the_call():
    f = jf.fit(X, Y, sigma=0.5)
    assert_allclose(bars(f.plot(X, Y))[0][..., 1], Y[:, None] + [-0.5, 0.5])
    upright, level = bars(f.plot(X, Y, sigma=X, sigma_x=0.25))
    assert_allclose(upright[..., 1], Y[:, None] + X[:, None] * [-1, 1])
    assert_allclose(level[..., 0], X[:, None] + [-0.25, 0.25])


def test_polynomial():
    along, height = curve(jf.fit(X, X**2 - X, degree=2).plot(X, X**2 - X))
    assert len(along) > 50
    assert_allclose(height, along**2 - along, atol=1e-10)


def test_dates_and_durations():
    f = jf.fit(DAYS, Y, per="year")
    ax = f.plot(pl.Series("when", DAYS), Y)
    assert_array_equal(marks(ax)[0], DAYS)
    assert_array_equal(curve(ax)[0][[0, -1]], DAYS[[0, -1]])
    assert_allclose(curve(ax)[1][[0, -1]], f.predict(DAYS[[0, -1]]))
    assert (ax.get_xlabel(), legend(ax)[0]) == ("when", f"{f.slope:.4g} per year")
    with pytest.raises(TypeError, match="made on dates"):
        f.plot(np.arange(N), Y)
    ax = jf.fit(DAYS - DAYS[0], Y, per="year").plot(DAYS - DAYS[0], Y)
    assert_allclose(marks(ax)[0], np.arange(N) / 365.25)
    assert ax.get_xlabel() == "x (years)"


def test_several_features_give_observed_against_fitted():
    design = np.column_stack([X, np.sin(X)])
    f = jf.fit(design, Y)
    assert_allclose(marks(f.plot(design, Y)), [f.predict(design), Y])
    assert_allclose(marks(f.plot(design, Y, kind="residuals")), [f.predict(design), f.residuals(design, Y)])


def test_residuals_on_given_axes():
    ax = plt.subplots()[1]
    assert jf.fit(X, Y).plot(X, Y, kind="residuals", ax=ax) is ax
    assert_allclose(marks(ax), [X, Y - np.polyval(np.polyfit(X, Y, 1), X)], atol=1e-12)


def test_loss():
    f = jf.fit(X, Y, jf.GradientDescent(optax.sgd(0.1), steps=20, tol=0, history=True))
    ax = f.plot(kind="loss")
    assert_array_equal(curve(ax), [np.arange(20), f.history])
    assert ax.get_yscale() == "log"


def test_ransac_outliers_are_marked_in_each_group():
    y, labels = Y + 30 * OUTLIERS, np.arange(N) % 2
    f = jf.fit(X, y, jf.Ransac(threshold=1.0), groups=labels)
    for label, ax in [*enumerate(f.plot(X, y, groups=labels)), (1, f[1:].plot(X, y, groups=labels)[0])]:
        assert_array_equal(marks(ax, "x")[0], X[OUTLIERS & (labels == label)])
        assert_array_equal(marks(ax)[0], X[~OUTLIERS & (labels == label)])


def test_theil_sen_has_no_band():
    ax = jf.fit(X, Y, jf.TheilSen()).plot(X, Y)
    assert not bands(ax)
    assert len(legend(ax)) == 1


def test_vertical_and_steep_lines_stay_among_the_points():
    x = np.full(N, 3.0)
    f = jf.fit(x, X, jf.Orthogonal())
    assert_allclose(curve(f.plot(x, X)), [[3, 3], [0, 10]])
    assert_allclose(marks(f.plot(x + 0.5, X, kind="residuals")), [X, np.full(N, 0.5)])
    x = x + 0.01 * np.cos(7 * X)
    ax = jf.fit(x, X, jf.Orthogonal()).plot(x, X)
    assert_allclose(np.sort(curve(ax)[1][[0, -1]]), [0, 10], atol=1e-6)
    assert_allclose(ax.get_ylim(), [-0.5, 10.5])


def test_groups_give_a_grid_and_names_stay_text():
    f = jf.fit("dose", "$a$ or $", data=TABLE, groups="plate")
    axes = f.plot(data=TABLE[::-1])
    assert [ax.get_title() for ax in axes] == ["plate = $^$", "plate = _p"]
    assert_allclose(marks(axes[0]), [X[::-2], -Y[::-2]])
    assert_allclose(curve(axes[1])[1], f[1].predict(curve(axes[1])[0]))
    assert not any(text.get_parse_math() for text in (axes[0].yaxis.label, axes[0].title, *axes[0].get_legend().texts))
    axes[0].figure.savefig(io.BytesIO())
    assert_allclose(marks(f[1:].plot(data=TABLE)[0])[0], X[::2])
    with pytest.raises(ValueError, match="pass groups="):
        f.plot(X, Y)


def test_one_axes_takes_all_groups_and_keeps_its_legend():
    ax, labels = plt.subplots()[1], TABLE["plate"].to_numpy()
    ax.plot(X, X, label="$x$")
    jf.fit(X, Y, groups=labels).plot(X, Y, groups=labels, ax=ax)
    jf.fit(X, 2 * X + 1).plot(X, Y, ax=ax)
    texts = {text.get_text(): text.get_parse_math() for text in ax.get_legend().texts}
    assert texts == {"$x$": True, "$^$": False, "_p": False, "y = 2 x + 1": False, "95% confidence": False}
    ax.figure.savefig(io.BytesIO())


def test_a_batch_is_capped_and_failures_are_named():
    y = np.where(np.arange(20)[:, None] == 1, np.nan, BATCH).T
    f = jf.fit(X, y, axis=0)
    axes = f.plot(X, y)
    assert len(axes) == 16
    assert axes[0].figure.get_suptitle() == "The first 16 of 20"
    assert axes[1].get_title() == "dataset 1 (TOO_FEW_POINTS)"
    assert_allclose(marks(axes[5]), [X, BATCH[5]])
    given = plt.subplots(1, 2)[1]
    assert f.plot(X, y, ax=given) is given
    assert given[0].get_title().startswith("The first 2 of 20")


def test_a_batch_without_points_gives_slopes_and_intervals():
    f = jf.fit(X, BATCH)
    ax = f.plot()
    assert_allclose(marks(ax), [np.arange(20), f.slope])
    assert_allclose(bars(ax)[0][..., 1], f.conf_int()[:, 1])


def test_map_with_coordinates():
    coords = {"lat": [30.0, 20, 10, 0], "lon": [100, 101, 102, 103, 104], "time": DAYS}
    cube = xr.DataArray(BATCH.reshape(4, 5, N), coords).transpose("time", ...)
    f = jf.fit(cube["time"], cube, axis="time")
    ax = f.plot()
    assert_allclose(ax.collections[0].get_array(), f.slope)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.figure.axes[1].get_ylabel()) == ("lon", "lat", "slope per day")
    assert (ax.get_xlim(), ax.get_ylim()) == ((99.5, 104.5), (-5, 35))
    axes = f[1, :2].plot(cube["time"], cube[:, 1, :2])
    assert axes[1].get_title() == "lon = 101"
    assert_allclose(marks(axes[1])[1], BATCH[6])


def test_a_map_leaves_a_jump_in_its_coordinates_blank():
    coords = {"lat": [30.0, 20, 10, 0], "lon": [0, 2, 300, 302, 304], "time": DAYS}
    cube = xr.DataArray(BATCH.reshape(4, 5, N), coords, name="sst")
    ax = jf.fit("time", cube).plot()
    mesh = ax.collections[0]
    assert set(np.diff(mesh.get_coordinates()[0, :, 0])[~mesh.get_array().mask[0]]) == {2}
    assert ax.figure.axes[1].get_ylabel() == "sst: slope per day"


def test_windows_give_the_slope_along_the_series():
    f = jf.fit(X, Y, window=8)
    ax = f.plot(X, Y)
    assert_allclose(curve(ax), [X, f.slope])
    assert_allclose(np.unique(bands(ax)[0][bands(ax)[0][:, 0] == 10, 1]), f.conf_int()[-1, 1])
    assert_array_equal(curve(f.plot(DAYS))[0], DAYS)
    assert_array_equal(curve(f.plot(np.sin(X), Y))[0], np.arange(N))


def test_a_stray_among_a_million_points_is_visible():
    x = np.linspace(0, 10, 10**6)
    y = np.where(np.arange(10**6) == 765_431, 100, 2 * x + 1)
    ax = jf.fit(X, Y, sigma=0.5).plot(x, y)
    ax.figure.canvas.draw()
    column, row = ax.transData.transform((x[765_431], 100)).astype(int)
    assert np.asarray(ax.figure.canvas.buffer_rgba())[::-1][row - 1 : row + 2, column - 1 : column + 2, 0].min() < 100
    assert len(bars(ax)[0]) == 2000
    assert "error bars of 1 point in 500" in legend(ax)
    ax.figure.savefig(vector := io.BytesIO(), format="svg")
    assert vector.tell() < 10**6


@pytest.mark.parametrize("d", [2, 3])
def test_segments(d):
    points, labels = np.arange(6.0 * d).reshape(6, d), np.array([0, 0, -1, 2, 2, -1])
    points[5] = np.inf
    start, end = points[[0, 0, 3]], points[[1, 0, 4]]
    start[1] = end[1] = np.nan
    ax = segments(points, labels, start, end)
    drawn = [np.transpose(line.get_data_3d() if d == 3 else line.get_data()) for line in ax.lines]
    for found, rows in zip(drawn, ([0, 1], [0, 1], [3, 4], [3, 4], [2]), strict=True):
        assert_array_equal(found, points[rows])
    assert legend(ax) == ["line 0", "line 2", "clutter"]
    assert len({line.get_color() for line in ax.lines[::2]}) == 3


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "does not keep its points"),
        ((X, Y), {"kind": "pie"}, "kind must be"),
        ((X, Y), {"level": 95}, "level must be"),
        ((X, Y), {"groups": X}, "only after a grouped fit"),
        ((X, BATCH), {}, r"batch of shape \(20,\)"),
        ((), {"kind": "loss"}, "history=True"),
        ((), {"kind": "slope"}, "needs windows or a batch"),
        ((), {"kind": "loss", "sigma": 1}, "no error bars"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        jf.fit(X, Y).plot(*arguments, **options)
    assert not plt.get_fignums()


def test_matplotlib_is_needed_only_to_plot():
    code = "import sys; sys.modules['matplotlib'] = None; import jaxfit; jaxfit.fit([1, 2], [1, 2]).plot([1], [1])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "in plot" in result.stderr
    assert result.stderr.splitlines()[-1].endswith('run pip install ".[plot]"')
