"""Draws methods.png: `python docs/figures.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxfit as jf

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
figure.savefig(Path(__file__).with_name("methods.png"), dpi=90)
