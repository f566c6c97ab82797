"""How often each method finds a trend at the 5% level in noise that has none.

python benchmarks/false_positives.py [series]
"""

import sys
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import jaxfit as jf

METHODS = {
    "classic": jf.LeastSquares(),
    "hac": jf.LeastSquares(cov="hac"),
    "ar1": jf.LeastSquares(cov="ar1"),
    "Theil-Sen": jf.TheilSen(),
    "Theil-Sen, ar1": jf.TheilSen(cov="ar1"),
    "seasonal, ar1": jf.TheilSen(12, "ar1"),
}


class Case(NamedTuple):
    points: int
    correlation: float
    gaps: str = "none"
    harmonics: int = 0


CASES = [
    *(Case(360, r) for r in (-0.5, 0, 0.5, 0.8, 0.9)),
    *(Case(360, r, gaps) for gaps in ("30% at random", "two of 50") for r in (0.5, 0.9)),
    Case(360, 0.9, "30% at random", harmonics=2),
    Case(120, 0.8),
    Case(40, 0),
    Case(40, 0.5),
    Case(40, 0.8),
]


def noise(case, series, rng):
    shocks = rng.normal(size=(series, case.points))
    shocks[:, 1:] *= np.sqrt(1 - case.correlation**2)
    y, places = lfilter([1], [1, -case.correlation], shocks), np.arange(case.points)
    if case.gaps == "30% at random":
        y[rng.random(y.shape) < 0.3] = np.nan
    elif case.gaps == "two of 50":
        for start in rng.integers(case.points - 50, size=(2, series, 1)):
            y[(places >= start) & (places < start + 50)] = np.nan
    return y


def rate(case, y, method):
    """The percentage of p-values under 0.05."""
    t = np.arange(case.points, dtype=float)
    waves = [wave(2 * np.pi * k * t / 12) for k in range(1, case.harmonics + 1) for wave in (np.sin, np.cos)]
    if waves and isinstance(method, jf.TheilSen):
        return ""
    f = jf.fit(np.column_stack([t, *waves])[None] if waves else t, y, method)
    return f"{100 * np.mean(f.coef_pvalue[:, 0] < 0.05):.1f}"


def main(series=2000):
    rng = np.random.default_rng(0)
    print("| Points | Correlation | Gaps | " + " | ".join(METHODS) + " |\n" + "|---" * (3 + len(METHODS)) + "|")
    for case in CASES:
        y = noise(case, series, rng)
        points = f"{case.points}, with {case.harmonics} harmonics" if case.harmonics else case.points
        cells = [points, case.correlation, case.gaps, *(rate(case, y, method) for method in METHODS.values())]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
