"""`jaxfit demo`: one noisy line fitted four ways, without and with outliers."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxfit as jf
from jaxfit.cli import saving
from jaxfit.cli.messages import tell
from jaxfit.datasets import Dataset, noisy_line, with_outliers
from jaxfit.extras import require

SLOPE, INTERCEPT, NOISE = -3.0, -10.0, 20.0
MANY = 100_000
# Three of the lines coincide, so each is thinner than the one under it.
STYLES = {
    "least squares": {"color": "#56b4e9", "linewidth": 7},
    "descent, autodiff": {"color": "#0033a0", "linewidth": 3, "linestyle": (0, (3, 2))},
    "descent, hand gradient": {"color": "#f0c000", "linewidth": 1.2},
    "RANSAC": {"color": "#d5401e", "linewidth": 2},
}


def run(out: Path) -> None:
    saving.check("--out", out, saving.PICTURES)
    clean = noisy_line(100, SLOPE, INTERCEPT, NOISE)
    cases = {"no outliers": clean, "30% outliers": with_outliers(clean, 0.3, "one-sided")}
    methods = (jf.LeastSquares(), jf.GradientDescent(), jf.GradientDescent(grad=jf.mse_grad), jf.Ransac(2.5 * NOISE))

    print(f"100 points on y = {SLOPE:g} x - {-INTERCEPT:g}, with normal noise of standard deviation {NOISE:g}\n")
    print(" " * 22 + "".join(f"{case:>22}" for case in cases))
    print(" " * 22 + f"{'slope':>11}{'intercept':>11}" * len(cases))
    _print_row("true line", [(SLOPE, INTERCEPT)] * len(cases))
    fits = {}
    for name, method in zip(STYLES, methods, strict=True):
        fits[name] = [jf.fit(x, y, method) for x, y in cases.values()]
        _print_row(name, [(fit.slope, fit.intercept) for fit in fits[name]])
    print()

    try:
        saving.picture(_draw(cases, fits), out)
        print(f"Saved {out}")
    except ModuleNotFoundError as error:
        tell(f"note: No picture was saved. {error}")
    _time_many()


def _print_row(name: str, lines: list[tuple[Any, Any]]) -> None:
    print(f"{name:<22}" + "".join(f"{slope:>11.4f}{intercept:>11.4f}" for slope, intercept in lines), flush=True)


def _draw(cases: dict[str, Dataset], fits: dict[str, list["jf.Fit"]]) -> Any:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 4.8), layout="constrained")
    for index, (ax, (case, (x, y))) in enumerate(zip(figure.subplots(1, 2), cases.items(), strict=True)):
        kept, ends = fits["RANSAC"][index].inliers, np.array([x.min(), x.max()])
        ax.scatter(x[kept], y[kept], s=14, color="0.45", label="points")
        ax.scatter(x[~kept], y[~kept], s=22, color="0.45", marker="x", linewidths=1, label="rejected by RANSAC")
        ax.plot(ends, SLOPE * ends + INTERCEPT, "k:", linewidth=2, zorder=3, label="true line")
        for name, style in STYLES.items():
            ax.plot(ends, fits[name][index].predict(ends), label=name, **style)
        ax.set(title=case, xlabel="x", ylabel="y")
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False, fontsize=9)
    return figure


def _time_many() -> None:
    x, y = noisy_line(100, SLOPE, INTERCEPT, NOISE, batch=MANY)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        fit = jf.fit(x, y, progress=False)
        seconds.append(time.perf_counter() - start)
    first, again = seconds
    print(f"Fitted {MANY:,} datasets of 100 points in {1000 * again:.0f} ms: {MANY / again:,.0f} fits per second")
    print(f"(mean slope {fit.slope.mean():.4f}; the first call, which compiles, took {first:.1f} s)")
