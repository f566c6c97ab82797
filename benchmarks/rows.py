"""The rows of the speed table: the work, the peer, and how closely the answers must agree."""

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
import peers
from scipy import optimize, stats

import jaxfit as jf
from jaxfit.datasets import noisy_line, with_outliers


class Case(NamedTuple):
    ours: Callable
    peer: Callable
    """Both return a tuple with the values to compare first. A looping peer may fit only the leading datasets."""
    peer_share: float = 1.0
    tolerance: float = 1e-8
    """On the median difference where it is loose, as random samplers differ now and then; else on the largest."""


class Row(NamedTuple):
    work: str
    peer: str
    target: float | None
    build: Callable[[], Case]


rng = np.random.default_rng(2027)


def line(n, batch=None, outliers=0.0):
    data = noisy_line(n, 2, 1, 1, x_range=(0, 10), step=None, batch=batch, seed=5)
    return with_outliers(data, outliers, reach=50) if outliers else data


def fitted(*arguments, **options):
    def run():
        f = jf.fit(*arguments, **options)
        return np.squeeze(f.coef), f.intercept, f.coef_stderr, f.r2

    return run


def looped(ours, one, arrays, count, tolerance):
    def peer():
        return (np.array([one(*(array[i] for array in arrays)) for i in range(count)]),)

    return Case(ours, peer, count / len(arrays[0]), tolerance)


def least_squares(n, batch, peer):
    x, y = line(n, batch)
    return Case(fitted(x, y), partial(peer() if peer is peers.numba_sums else peer, x, y))


def errors(cov):
    x, y = line(100, 100_000)
    return Case(fitted(x, y, jf.LeastSquares(cov=cov)), fitted(x, y))


def memory_read():
    x, y = line(100, 100_000)
    pool = ThreadPoolExecutor(2)
    return Case(
        fitted(x, y), lambda: ([0], list(pool.map(np.max, (x.view(np.int64), y.view(np.int64))))), tolerance=np.inf
    )


def gappy_cube(pixels):
    t = np.arange(120.0)
    cube = 0.01 * t[:, None] + rng.normal(15, 1, (120, pixels))
    cube[rng.random(cube.shape) < 0.1] = np.nan
    return t, cube


def cube():
    t, values = gappy_cube(200_000)
    return Case(fitted(t, values, axis=0), partial(peers.numpy_cube, t, values))


def trend_map(peer):
    import xarray as xr

    t, values = gappy_cube(200_000)
    array = xr.DataArray(values.reshape(120, 400, 500), {"time": t}, ("time", "lat", "lon"))

    def ours():
        return (jf.fit(array["time"], array, axis="time").slope.ravel(),)

    if peer == "arrays":
        return Case(ours, lambda: (jf.fit(t, array.data, axis=0).slope.ravel(),))
    return Case(ours, lambda: (array[:, :40].polyfit("time", 1).polyfit_coefficients[0].values.ravel(),), 0.1)


def tall():
    x = rng.normal(size=(10**6, 20))
    y, design = x.sum(axis=1) + rng.normal(size=len(x)), np.c_[x, np.ones(len(x))]
    return Case(fitted(x, y), lambda: (np.linalg.lstsq(design, y)[0][:-1],))


def tall_table():
    import pandas as pd

    x = rng.normal(size=(10**6, 8))
    y, names = x.sum(axis=1) + rng.normal(size=len(x)), list("abcdefgh")
    return Case(fitted(names, "y", data=pd.DataFrame(dict(zip(names, x.T, strict=True), y=y))), fitted(x, y))


def regressions(shape, degree):
    x = rng.normal(size=shape)
    y = (x.sum(axis=2) if x.ndim == 3 else x**3) + rng.normal(size=(10_000, 200))
    return Case(fitted(x, y, degree=degree), partial(peers.numpy_regressions, x, y, degree))


def descent(batch, against_hand=False, **functions):
    x, y = line(100, batch)

    def run(**functions):
        return (jf.fit(x, y, jf.GradientDescent(optax.sgd(0.002), 1000, 0, standardize=False, **functions)).slope,)

    peer = partial(run, grad=jf.mse_grad) if against_hand else partial(peers.numpy_descent, x, y, 0.002, 1000)
    return Case(partial(run, **functions), peer)


def bounded(algorithm):
    """Features with a correlation of 0.8, in units from 0.01 to 100. About half the coefficients end on the bound."""
    x = rng.normal(size=(10_000, 50, 5)) + 2 * rng.normal(size=(10_000, 50, 1))
    y = (x * rng.normal(0.5, 1, (10_000, 1, 5))).sum(axis=-1) + rng.normal(size=(10_000, 50))
    x *= np.logspace(-2, 2, 5)

    def one(x, y):
        return optimize.lsq_linear(x - x.mean(axis=0), y - y.mean(), (0, np.inf), algorithm).x

    method = jf.GradientDescent(bounds=(0, np.inf))
    return looped(lambda: (jf.fit(x, y, method).coef,), one, (x, y), 300, 1e-6)


def ransacs(threshold, **options):
    x, y = line(200, 10_000, 0.4)
    return looped(
        fitted(x, y, jf.Ransac(threshold)),
        partial(peers.skimage_line, threshold=3 / 5**0.5, **options),
        (x, y),
        50,
        0.05,
    )


def ransac_long():
    x, y = line(10**6, outliers=0.4)
    return Case(fitted(x, y, jf.Ransac(3.0)), partial(peers.sklearn_line, x, y, 3.0), tolerance=0.1)


def scans():
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False) + 0.01
    beams, sensors = np.c_[np.cos(angles), np.sin(angles)], rng.uniform(0.25, 0.75, (1000, 1, 2)) * [10, 6]
    ranges = (np.where(beams > 0, [10, 6] - sensors, -sensors) / beams).min(axis=-1, keepdims=True)
    points = sensors + beams * ranges + rng.normal(0, 0.02, (1000, 720, 2))
    points = np.where(rng.random((1000, 720, 1)) < 0.1, rng.random(points.shape) * [10, 6], points)
    return looped(
        lambda: (jf.find_lines(points, 0.06).count,), partial(peers.skimage_walls, threshold=0.06), (points,), 10, 0.01
    )


def robust(method, n, batch):
    import statsmodels.api as sm

    def rlm(x, y):
        return sm.RLM(y, sm.add_constant(x)).fit().params[1]

    x, y = line(n, batch, 0.1)
    if batch:
        one, count = (rlm, 50) if method is jf.Huber else (peers.mm, 4)
        return looped(fitted(x, y, method()), one, (x, y), count, 0.01)
    one = peers.huber if method is jf.Huber else peers.mm
    return Case(fitted(x, y, method()), lambda: (one(x, y),), tolerance=0.01)


def theil(n, batch):
    x, y = line(n, batch, 0.1)

    def ours():
        f = jf.fit(x, y, jf.TheilSen())
        return f.slope, f.conf_int()

    return Case(ours, lambda: stats.theilslopes(y, x, method="joint", axis=-1), tolerance=0)


def yorks():
    x, y = line(50, 10_000)
    sx, sy = rng.uniform(0.05, 0.2, x.shape), rng.uniform(0.7, 1.3, x.shape)
    return looped(fitted(x, y, jf.York(sx), sigma=sy), peers.odr_line, (x, y, sx, sy), 200, 1e-5)


def orthogonal(n, batch):
    x, y = line(n, batch)
    return Case(fitted(x, y, jf.Orthogonal()), partial(peers.svd_lines, x, y))


def groups(kind):
    import polars as pl

    x, y = line(5 * 10**6)
    labels = rng.integers(50_000, size=len(x))
    if kind == "uneven":
        x, y, labels = (
            x[:1_500_000],
            y[:1_500_000],
            rng.permutation(np.r_[np.zeros(10**6, int), np.repeat(1 + np.arange(10**5), 5)]),
        )
    table = pl.DataFrame({"x": x, "y": y, "g": labels})
    if kind == "text":
        table = table.with_columns(g=pl.format("site {}", "g"))
    ours = fitted("x", "y", data=table, groups="g") if kind in ("text", "table") else fitted(x, y, groups=labels)
    if kind == "table":
        return Case(ours, fitted(x, y, groups=labels))
    return Case(ours, lambda: (table.group_by("g").agg(b=pl.cov("x", "y") / pl.var("x")).sort("g")["b"].to_numpy(),))


def grouped_ransac():
    import pandas as pd

    x, y = line(200, 5000, 0.4)
    table = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "g": np.repeat(np.arange(5000), 200)}).sample(
        frac=1, random_state=0
    )
    part = table[table.g < 25]

    def peer():
        return (
            part.groupby("g").apply(lambda g: peers.sklearn_line(g.x.to_numpy(), g.y.to_numpy(), 3.0)[0]).to_numpy(),
        )

    return Case(fitted("x", "y", jf.Ransac(3.0), data=table, groups="g"), peer, 25 / 5000, 0.05)


def time_windows():
    import pandas as pd

    dates = np.datetime64("1990-01-01", "ns") + np.cumsum(rng.integers(1, 7200, 10**6)).astype("m8[s]")
    days = pd.Series((dates - dates[0]) / np.timedelta64(1, "D"), dates)
    y = 0.01 * days + rng.normal(size=10**6)

    def peer():
        return ((y.rolling("30D").cov(days) / days.rolling("30D").var()).to_numpy()[9:],)

    return Case(lambda: (jf.fit(dates, y.to_numpy(), window="30D").slope[9:],), peer, tolerance=1e-5)


def formula(by_group):
    import pandas as pd
    from statsmodels.formula.api import ols

    n, count, share, text = 10**6, 10_000, 100, "y ~ x + z + C(site)"
    x, z, site = rng.normal(size=n), rng.uniform(1, 9, n), rng.integers(0, 5, n)
    table = pd.DataFrame({"x": x, "z": z, "site": np.array(list("abcde"))[site], "g": rng.integers(0, count, n)})
    table["y"] = 2 * x - z + site + rng.normal(size=n)

    def one(rows):
        result = ols(text, rows).fit()
        return result.params["x"], result.bse, result.rsquared

    def ours():
        f = jf.fit(text, data=table, groups="g" if by_group else None)
        return f.coef[..., 0], f.coef_stderr, f.r2

    if not by_group:
        return Case(ours, partial(one, table))
    part = table[table.g < share]
    return Case(ours, lambda: (part.groupby("g").apply(lambda rows: one(rows)[0]).to_numpy(),), share / count)


def windows():
    import polars as pl
    import polars_ds

    x, y = line(10**6)
    table, rolling = (
        pl.DataFrame({"x": x, "y": y}),
        polars_ds.rolling_lin_reg("x", target="y", window_size=250, add_bias=True),
    )

    def peer():
        return (table.select(rolling).to_series().struct[0].slice(249).list.first().to_numpy(),)

    return Case(lambda: (fitted(x, y, window=250)()[0][249:],), peer, tolerance=1e-6)


def jit_windows(dtype):
    jax.config.update("jax_enable_x64", dtype == np.float64)
    x, y = line(700_000)
    on_host, arrays = fitted(x, y, window=900), [jax.device_put(values.astype(dtype)) for values in (x, y)]

    @jax.jit
    def inside(x, y):
        f = jf.fit(x, y, window=900)
        return f.slope, f.intercept, f.coef_stderr, f.r2

    def ours():
        return (np.asarray(jax.block_until_ready(inside(*arrays))[0])[899:],)

    return Case(ours, lambda: (on_host()[0][899:],), tolerance=1e-8 if dtype == np.float64 else 1e-5)


def cold(method):
    def process(code):
        return lambda: (subprocess.run([sys.executable, "-c", code], check=True).returncode,)

    fit = f"import jaxfit as jf; jf.fit(range(8), [1.1, 2.9, 5.2, 7, 9.1, 10.8, 13, 15.3], jf.{method}).slope_stderr"
    return Case(process(fit), process("import jax"))


EARLY = "scikit-image, `stop_probability=0.999`"
ROWS = {
    "lines": Row(
        "100,000 lines of 100 points", "vectorised NumPy", 4, partial(least_squares, 100, 10**5, peers.numpy_lines)
    ),
    "lines-numba": Row("the same", "a Numba loop", 1 / 1.5, partial(least_squares, 100, 10**5, peers.numba_sums)),
    "lines-read": Row("the same", "only reading the memory", None, memory_read),
    "cube": Row("120 steps × 200,000 pixels, 10% gaps", "vectorised NumPy", 3, cube),
    "ar1": Row('100,000 of 100 points, `cov="ar1"`', "classic errors", 1 / 3, partial(errors, "ar1")),
    "hc3": Row('the same, `cov="hc3"`', "classic errors", 1 / 3, partial(errors, "hc3")),
    "hac": Row('the same, `cov="hac"`', "classic errors", 1 / 3, partial(errors, "hac")),
    "long": Row("one line of 10⁷ points", "`linregress`", 6, partial(least_squares, 10**7, None, stats.linregress)),
    "long-numba": Row("the same", "a Numba loop", 1 / 1.5, partial(least_squares, 10**7, None, peers.numba_sums)),
    "small": Row("one line of 100 points", "`linregress`", 2, partial(least_squares, 100, None, stats.linregress)),
    "tall": Row("10⁶ rows, 20 features", "`numpy.linalg.lstsq`", 4, tall),
    "tall-table": Row("10⁶ rows, 8 columns of pandas", "jaxfit on arrays", 1 / 1.3, tall_table),
    "regressions": Row("10,000 of 200 × 5", "batched NumPy", 2, partial(regressions, (10_000, 200, 5), 1)),
    "cubics": Row("10,000 of 200 points", "batched NumPy", 2, partial(regressions, (10_000, 200), 3)),
    "cubics-shared": Row("the same with one x", "NumPy, one matrix product", 2, partial(regressions, (1, 200), 3)),
    "descent": Row("1,000 SGD steps, 100 points", "NumPy, hand gradient", 4, partial(descent, None)),
    "descents": Row("the same for 1,000 datasets", "vectorised NumPy", 3, partial(descent, 1000)),
    "autodiff": Row("the same: `jax.grad` point by point", "`grad=mse_grad`", 1 / 1.1, partial(descent, 1000, True)),
    "autodiff-plain": Row(
        "the same by plain `jax.grad(mse)`",
        "`grad=mse_grad`",
        None,
        partial(descent, 1000, True, loss=lambda line, x, y: jf.mse(line, x, y)),
    ),
    "bounds": Row("10,000 non-negative fits, 50 × 5", "`lsq_linear`", 20, partial(bounded, "trf")),
    "bounds-bvls": Row("the same", "`lsq_linear(method='bvls')`", 20, partial(bounded, "bvls")),
    "ransacs": Row("10,000 sets of 200, 40% outliers", "scikit-image, defaults", 300, partial(ransacs, 3.0)),
    "ransacs-early": Row("the same", EARLY, 300, partial(ransacs, 3.0, stop_probability=0.999)),
    "ransacs-auto": Row("the same, no threshold", "scikit-image, defaults", 50, partial(ransacs, None)),
    "ransacs-auto-early": Row("the same", EARLY, 50, partial(ransacs, None, stop_probability=0.999)),
    "ransac-long": Row("10⁶ points", "scikit-learn", 8, ransac_long),
    "scans": Row("1,000 scans of 720 points", "a loop of scikit-image", 30, scans),
    "hubers": Row("10,000 sets of 200", "statsmodels `RLM`", 50, partial(robust, jf.Huber, 200, 10_000)),
    "huber-long": Row("10⁵ points", "`HuberRegressor`", 3, partial(robust, jf.Huber, 10**5, None)),
    "mms": Row("2,000 sets of 200", "statsmodels `RLMDetSMM`", None, partial(robust, jf.MM, 200, 2000)),
    "mm-long": Row("10⁵ points", "statsmodels `RLMDetSMM`", None, partial(robust, jf.MM, 10**5, None)),
    "theils": Row("2,000 sets of 50, with intervals", "`theilslopes`", 8, partial(theil, 50, 2000)),
    "theil-long": Row("5,000 points, with interval", "`theilslopes`", 10, partial(theil, 5000, None)),
    "yorks": Row("10,000 sets of 50", "a loop of odrpack", 100, yorks),
    "orthogonals": Row("10,000 sets of 200", "batched NumPy SVD", None, partial(orthogonal, 200, 10_000)),
    "orthogonal-long": Row("10⁶ points", "NumPy SVD", None, partial(orthogonal, 10**6, None)),
    "groups": Row("5 × 10⁶ rows, 50,000 groups", "Polars `group_by`", 4, partial(groups, "integers")),
    "groups-text": Row("the same, text labels", "Polars `group_by`", None, partial(groups, "text")),
    "groups-uneven": Row("one of 10⁶ rows, 10⁵ of 5", "Polars `group_by`", None, partial(groups, "uneven")),
    "groups-table": Row("`groups` through a table", "jaxfit on arrays", 1 / 1.3, partial(groups, "table")),
    "groups-ransac": Row("5,000 groups of 200", "pandas with scikit-learn", 100, grouped_ransac),
    "formula": Row("10⁶ rows, `y ~ x + z + C(site)`", "statsmodels `ols`", 3, partial(formula, False)),
    "formula-groups": Row("the same in 10,000 groups", "`groupby.apply` of `ols`", 100, partial(formula, True)),
    "windows": Row("10⁶ points, window 250", "polars-ds", 10, windows),
    "time-windows": Row("10⁶ irregular dates, `30D`", "pandas' rolling `cov` over `var`", 2, time_windows),
    "jit-windows": Row(
        "700,000 points, window 900, in `jit`", "jaxfit on arrays", 0.5, partial(jit_windows, np.float64)
    ),
    "jit-windows-32": Row("the same in float32", "jaxfit on arrays", 0.5, partial(jit_windows, np.float32)),
    "map": Row("`cube` through xarray", "`xarray.polyfit`", 50, partial(trend_map, "polyfit")),
    "map-arrays": Row("the same", "jaxfit on arrays", 1 / 1.3, partial(trend_map, "arrays")),
    "cold": Row("a new process, one fit", "`import jax`", 1 / 1.5, partial(cold, "LeastSquares()")),
    "cold-ransac": Row("the same, `Ransac(1)`", "`import jax`", 1 / 2.5, partial(cold, "Ransac(1)")),
    "cold-auto": Row("the same, `Ransac()`", "`import jax`", 1 / 2.5, partial(cold, "Ransac()")),
}
