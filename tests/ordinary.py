"""Clean data of the kinds that users bring. There are no outliers, so a robust fit should land near least squares."""

import numpy as np

TRIALS, N = 128, 200


def ordinary_kinds(seed=0):
    """By name, x and y of shape (TRIALS, N). Shorter datasets are filled up with NaN, so that all share a kernel."""
    rng = np.random.default_rng(seed)
    x, u, noise = rng.uniform(0, 10, (TRIALS, N)), rng.random((TRIALS, N)), rng.normal(size=(TRIALS, N))
    whole, skewed, levels = np.round(0.5 * x + noise), rng.lognormal(0, 1, x.shape), np.round(x / 5) * 5
    ratings, rare = np.ceil(x / 2), np.broadcast_to(np.arange(N) % 25 == 0, x.shape).astype(float)
    steps = np.broadcast_to(np.arange(N, dtype=float), x.shape)
    tenths = np.round(rng.uniform(50, 90, x.shape), 1)

    def first(n, y):
        return np.where(np.arange(N) < n, y, np.nan)

    return {
        "normal": (x, 2 * x + noise),
        "no trend": (x, noise),
        "whole numbers": (x, whole),
        "whole numbers, no trend": (x, np.round(noise)),
        "converted": (x, np.round((28 + whole) / 1.8, 1)),
        "float32": (x, np.float32(1013 + whole / 10).astype(float)),
        "differences of rounded": (x, np.round(tenths + whole / 10, 1) - tenths),
        "drift under one step": (x, np.round(20 + 0.12 * x + 0.15 * noise)),
        "both rounded": (np.round(x), np.round(np.round(x) + 0.5 * noise)),
        "steep, on a grid": (steps, first(30, np.round(5.02 * steps + 2 * noise))),
        "steep, within a step": (steps, first(30, np.round(2.02 * steps + 0.4 * noise))),
        "ratings": (ratings, np.clip(np.round(0.7 * ratings + 1 + 0.7 * noise), 1, 5)),
        "0 and 1": (x, 1.0 * (u < x / 10)),
        "rare events": (x, 1.0 * (u < 0.02 + x / 60)),
        "small counts": (x, rng.poisson(0.2 + 0.1 * x).astype(float)),
        "large counts": (x, rng.poisson(5 + 3 * x).astype(float)),
        "overdispersed counts": (x, rng.negative_binomial(1, 1 / (2 + 0.2 * x)).astype(float)),
        "zero-inflated counts": (x, (u > 0.4) * rng.poisson(1 + 0.2 * x).astype(float)),
        "zero-inflated amounts": (x, (u > 0.6) * rng.gamma(2, 1 + 0.1 * x)),
        "clipped below": (x, np.maximum(0.3 * x + noise, 1)),
        "clipped on both sides": (x, np.clip(0.5 * x + noise, 0.5, 4.5)),
        "mostly at the origin": ((u > 0.6) * x, (u > 0.6) * (2 * x + noise)),
        "three levels of x": (levels, 2 * levels + noise),
        "a rare dummy": (rare, 3 * rare + noise),
        "skewed x": (skewed, 0.1 * skewed + noise),
        "duplicated rows": (np.repeat(x[:, :50], 4, axis=1), np.repeat((2 * x + noise)[:, :50], 4, axis=1)),
        "noise in proportion": (x, 2 * x * (1 + 0.05 * noise)),
        "noise growing with x": (x, 2 * x + (0.5 + 0.3 * x) * noise),
        "two instruments": (x, 2 * x + np.where(u < 0.5, 1, 3) * noise),
        "Student's t": (x, 2 * x + rng.standard_t(3, x.shape)),
        "Laplace": (x, 2 * x + rng.laplace(size=x.shape)),
        "exponential": (x, 2 * x + rng.exponential(size=x.shape)),
        "uniform": (x, 2 * x + 3 * u),
        "five points": (x, first(5, 2 * x + noise)),
        "ten points": (x, first(10, 2 * x + noise)),
        "twelve whole numbers": (x, first(12, whole)),
    }
