"""Draws methods.png and descent.png: `python docs/figures.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxfit as jf


def methods():
    rng = np.random.default_rng(3)
    t = np.linspace(0, 10, 80)
    clean, bad = 2 * t + 1 + rng.normal(0, 1, 80), rng.random(80)
    cases = [
        ("Heavy tails", t, clean + (bad < 0.15) * t * rng.exponential(2, 80), jf.Huber(), {}),
        (
            "Outliers far out in x",
            np.where(bad < 0.2, rng.normal(17, 1, 80), t),
            np.where(bad < 0.2, rng.normal(3, 2, 80), clean),
            jf.MM(),
            {},
        ),
        ("Mostly outliers", t, np.where(bad < 0.65, rng.uniform(-30, 40, 80), clean), jf.Ransac(), {}),
        ("Errors in x too", t + rng.normal(0, 2, 80), clean, jf.York(2), {"sigma": 1}),
    ]
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.2), layout="constrained")
    for ax, (title, x, y, method, options) in zip(axes, cases, strict=True):
        ends = np.array([x.min(), x.max()])
        ax.plot(x, y, ".", color="0.55")
        ax.plot(ends, 2 * ends + 1, color="0.8", linewidth=6, label="truth", zorder=0)
        ax.plot(ends, jf.fit(x, y).predict(ends), "--", color="tab:red", label="LeastSquares")
        ax.plot(ends, jf.fit(x, y, method, **options).predict(ends), color="tab:blue", label=type(method).__name__)
        ax.set(title=title, xticks=[], yticks=[])
        ax.legend(loc="upper left")
    return figure


def descent():
    x, y = jf.datasets.noisy_line()
    optimizers = {
        "L-BFGS": None,
        "SGD, rate 0.002": optax.sgd(0.002),
        "momentum 0.9, rate 0.001": optax.sgd(0.001, 0.9),
        "Adam, rate 0.5": optax.adam(0.5),
    }
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.4), layout="constrained", width_ratios=[3, 2])
    for name, optimizer in optimizers.items():
        f = jf.fit(x, y, jf.GradientDescent(optimizer, steps=200, tol=0, standardize=False, history=True))
        f.plot(x, y, kind="path", ax=left, label=name)
        right.loglog(1 + np.arange(200), f.history - jf.mse(jf.fit(x, y).line, x, y))
    right.set(xlabel="step", ylabel="loss above its minimum", ylim=(1e-6, 1e4))
    return figure


for draw in (methods, descent):
    draw().savefig(Path(__file__).with_name(f"{draw.__name__}.png"), dpi=90)
