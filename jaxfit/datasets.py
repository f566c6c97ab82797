"""Seeded noisy lines, for examples and tests."""

from typing import NamedTuple

import numpy as np

OUTLIER_KINDS = ("scattered", "one-sided", "far cloud", "huge")


class Dataset(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def noisy_line(
    n: int = 100,
    slope: float = -3.0,
    intercept: float = -10.0,
    noise: float = 20.0,
    *,
    x_range: tuple[float, float] = (-2.0, 35.0),
    step: float | None = 0.01,
    batch: int | None = None,
    seed: int = 0,
) -> Dataset:
    """n points on a line with normal noise, or `batch` such datasets.

    The x are distinct values on a grid of `step`, in ascending order; with `step=None` they are uniform.
    """
    generator = np.random.default_rng(seed)
    shape = (n,) if batch is None else (batch, n)
    low, high = x_range
    if step is None:
        x = generator.uniform(low, high, shape)
    else:
        spare = round((high - low) / step) + 1 - n
        if spare < 0:
            raise ValueError(f"{x_range} has no {n} distinct values in steps of {step}; pass step=None")
        x = low + step * (np.sort(generator.integers(spare + 1, size=shape)) + np.arange(n))
    return Dataset(x, slope * x + intercept + generator.normal(0, noise, shape))


def with_outliers(
    data: Dataset, share: float = 0.3, kind: str = "scattered", *, reach: float = 400.0, seed: int = 0
) -> Dataset:
    """A copy in which `share` of each dataset's points have become outliers.

    "scattered" moves y by up to `reach` either way, "one-sided" by 0.2 to 1 times `reach` upward, and "huge" by
    up to a million times `reach`. "far cloud" moves the points to a cloud two ranges of x past the right end.
    """
    if kind not in OUTLIER_KINDS or not 0 <= share <= 1:
        raise ValueError(f"kind must be one of {OUTLIER_KINDS}, and share between 0 and 1; got {kind!r} and {share!r}")
    generator = np.random.default_rng([seed, 1])
    x, y = data
    chosen = generator.permuted(np.broadcast_to(np.arange(y.shape[-1]) < round(share * y.shape[-1]), y.shape), axis=-1)
    if kind == "far cloud":
        span = np.ptp(x, axis=-1, keepdims=True)
        x = np.where(chosen, x.max(axis=-1, keepdims=True) + span * generator.normal(2, 0.1, y.shape), x)
        return Dataset(x, np.where(chosen, generator.normal(y.mean(axis=-1, keepdims=True), reach / 10, y.shape), y))
    low, high = {"scattered": (-1, 1), "one-sided": (0.2, 1), "huge": (-1e6, 1e6)}[kind]
    return Dataset(x.copy(), y + chosen * reach * generator.uniform(low, high, y.shape))
