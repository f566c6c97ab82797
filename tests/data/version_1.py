"""Writes version-1.pickle.xz: pickles of format version 1, each beside the values that the code which wrote it gave.

It must run on the source of commit 0f2b030:

    git archive 0f2b030 jaxfit | tar -x -C OLD
    PYTHONPATH=OLD python tests/data/version_1.py
"""

import lzma
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import xarray as xr

import jaxfit as jf
from jaxfit.sklearn import Regressor

CORPUS = Path(__file__).with_name("version-1.pickle.xz")
N = 12


def readings(stored, new):
    """All that a user can read from a Fit, a Lines or a Regressor, as plain values. `new` is for `predict`."""
    if isinstance(stored, jf.Lines):
        return _plain(stored._asdict() | {"is_jax": isinstance(stored.start, jax.Array)})
    if isinstance(stored, Regressor):
        settings = stored.get_params() | {"method": type(stored.method)}
        found = {name: getattr(value, "__name__", repr(value)) for name, value in settings.items()}
        if hasattr(stored, "fit_"):
            found |= {"coef_": stored.coef_, "intercept_": stored.intercept_, "fit_.cov": stored.fit_.cov}
            found |= {"predict": stored.predict(new["x"]), "fit_.conf_int": stored.fit_.conf_int()}
        return _plain(found)
    fields = [name for name in dir(jf.Fit) if isinstance(getattr(jf.Fit, name), property) and name != "line"]
    found = {name: getattr(stored, name) for name in fields if name[0] != "_" and hasattr(stored, name)}
    found |= {"is_jax": isinstance(stored.coef, jax.Array), "repr": repr(stored), "conf_int": stored.conf_int(0.9)}
    found |= {"predict": stored.predict(**new), "interval": stored.interval(**new)}
    frame, dataset = stored.to_frame(), stored.to_xarray()
    found |= {f"to_frame {name}": frame[name].to_numpy() for name in frame.columns}
    found |= {f"type of {name}": str(frame[name].dtype) for name in frame.columns}
    found |= {"library": type(frame).__module__.partition(".")[0], "index": getattr(frame, "index", ())}
    found |= {f"to_xarray {name}": values for name, values in dataset.coords.items()}
    return _plain(found | {"dims": dataset["r2"].dims})


def _plain(found):
    arrays = {name: np.array(value) for name, value in found.items()}
    return {name: np.array(list(map(str, v.flat))) if v.dtype == object else v for name, v in arrays.items()}


def cases():
    """(name, what to store, the arguments for new points)"""
    rng = np.random.default_rng(0)
    x = np.arange(2.0 * N)
    ys = 2 * x + 1 + rng.normal(0, 0.1, (2, 2 * N))
    ys[:, 5] += 9
    y, labels, features = ys[0], np.tile(["a", "b"], N), rng.normal(size=(2 * N, 3))
    at, one = {"x": np.array([1.5, 30.0, 4.0])}, {"x": 2.5}
    in_groups = at | {"groups": ["b", "a", "unknown"]}
    methods = {
        "LeastSquares": jf.LeastSquares(),
        "GradientDescent": jf.GradientDescent(),
        "Ransac": jf.Ransac(threshold=1.0),
        "Huber": jf.Huber(k=1.5),
        "MM": jf.MM(),
        "TheilSen": jf.TheilSen(),
        "Orthogonal": jf.Orthogonal(),
        "York": jf.York(sigma_x=0.1),
    }
    for name, method in methods.items():
        errors = {"sigma": 0.5} if name == "York" else {}
        grouped = jf.fit(x, y, method, groups=labels, **errors)
        yield f"{name} single", jf.fit(x, y, method, **errors), at
        yield f"{name} batch", jf.fit(x, ys, method, **errors), at
        yield f"{name} axis 0", jf.fit(x, ys.T, method, axis=0, **errors), at
        yield f"{name} groups", grouped, in_groups
        yield f"{name} groups along axis 0", jf.fit(x, ys.T, method, axis=0, groups=labels, **errors), in_groups
        yield f"{name} one group", grouped[1], at
        yield f"{name} some groups", grouped[1:], in_groups
        yield f"{name} windows", jf.fit(x[:N], y[:N], method, window=10, **errors), one
        yield f"{name} windows in groups", jf.fit(x, y, method, groups=labels, window=10, **errors), one
        yield f"{name} regressor", Regressor(method).fit(x[:, None], y, **errors), {"x": at["x"][:, None]}
        yield f"{name} unfitted regressor", Regressor(method, intercept=False, key=3), {}

    descent = jf.GradientDescent(steps=30, tol=0, history=True, init=jf.Line(np.ones(1), 0.5), grad=jf.mse_grad)
    wide, gaps = rng.normal(size=(5, 70)), np.where([[True], [False]], ys, np.nan)
    yield "history", jf.fit(x, ys, descent), at
    yield "stream", jf.fit_stream([(x[:N], y[:N]), (x[N:], y[N:])]), at
    yield "degree", jf.fit(x, y, degree=3), at
    yield "no intercept", jf.fit(x, y, intercept=False), at
    yield "features", jf.fit(features, y), {"x": features[:2]}
    yield "weights", jf.fit(x, y, weights=x + 1), at
    yield "one sigma", jf.fit(x, y, sigma=0.5), at
    yield "a sigma each", jf.fit(x, y, sigma=x + 1), at
    yield "hac", jf.fit(x, y, jf.LeastSquares(cov="hac", lags=2)), at
    yield "wide ridge", jf.fit(wide, y[:5], jf.LeastSquares(ridge=1.0)), {"x": wide[:2]}
    yield "a failure in a batch", jf.fit(x, gaps), at
    yield "orthogonal Ransac", jf.fit(x, y, jf.Ransac(distance="orthogonal")), at

    days = np.datetime64("2020-01-01") + 30 * np.arange(2 * N)
    model_days = xr.DataArray(
        xr.date_range("2000", periods=2 * N, freq="YS", calendar="360_day", use_cftime=True), dims="time"
    )
    yield "dates", jf.fit(days, y, per="year"), {"x": days[:3]}
    yield "dates in TheilSen", jf.fit(days, y, jf.TheilSen()), {"x": days[:3]}
    yield "durations", jf.fit(days - days[0], y, per="hour"), {"x": days[:3] - days[0]}
    yield "360-day calendar", jf.fit(model_days, y, per="year"), {"x": model_days[:3]}

    columns = {"x": x, "z": features[:, 0], "y": y, "site": labels, "half": x // N}
    rows = {"x": at["x"], "site": ["a", "b", "b"], "half": [0.0, 1.0, 0.0]}
    table = pd.DataFrame(columns, index=pd.DatetimeIndex(days))
    table = table.astype({"site": "category"}).assign(day=pd.DatetimeIndex(days[:2].repeat(N), tz="Europe/Paris"))
    polars = pl.DataFrame(columns).cast({"site": pl.Enum(["b", "a"])})
    yield "pandas", jf.fit(["x", "z"], "y", data=table), {"x": x.reshape(-1, 2)}
    yield "pandas columns of y", jf.fit("x", ["y", "z"], data=table), at
    yield "pandas label columns", jf.fit("x", "y", data=table, groups=["site", "half"]), {"data": rows}
    yield "pandas zoned labels", jf.fit("x", "y", data=table, groups="day"), one
    yield "pandas windows", jf.fit("x", "y", data=table, window=10), one
    yield "polars label columns", jf.fit("x", "y", data=polars, groups=["site", "half"]), {"data": rows}

    coords = {"time": days, "site": ["north", "south"], "height": ("site", [3.0, 4.0], {"units": "m"})}
    cube = xr.DataArray(ys.T, coords, ("time", "site"), name="level")
    yield "xarray", jf.fit("time", cube, axis="time"), {"x": days[:3]}
    yield "xarray indexed", jf.fit("time", cube, axis="time")[1:], {"x": days[:3]}
    yield "xarray windows", jf.fit("time", cube, axis="time", window=10), {"x": days[0]}
    yield "xarray groups", jf.fit("time", cube, axis="time", groups=labels), {"x": days[0]}

    on_device = jnp.asarray(x), jnp.asarray(ys)
    yield "JAX input", jf.fit(*on_device), at
    yield "JAX input to TheilSen", jf.fit(*on_device, jf.TheilSen()), at
    yield "from jit", jax.jit(jf.fit)(*on_device), at

    wall = np.array([(0, t) for t in range(20)] + [(t, 0) for t in range(1, 15)], float)
    yield "lines", jf.find_lines(wall, max_lines=4), {}
    yield "lines in JAX", jax.device_put(jf.find_lines(wall, max_lines=4)), {}

    named = table[["x", "z"]]
    yield "default regressor", Regressor(), {}
    yield "regressor with init", Regressor(descent).fit(x[:, None], y), {"x": at["x"][:, None]}
    yield "regressor of named columns", Regressor().fit(named, y), {"x": named[:3]}


if __name__ == "__main__":
    corpus = {name: (pickle.dumps(stored), new, readings(stored, new)) for name, stored, new in cases()}
    CORPUS.write_bytes(lzma.compress(pickle.dumps(corpus)))
