"""How often RANSAC finds the line within 1.5 noise deviations over the range of x: `recovery.py [SEED]`."""

import sys
import warnings

import numpy as np
from peers import sklearn_line
from timing import table_header, table_row

import jaxfit as jf
from jaxfit.datasets import OUTLIER_KINDS, noisy_line, with_outliers

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 90210
TRIALS, PEER_TRIALS = 1000, 60


def recovered(slope, intercept):
    return f"{(np.maximum(np.abs(intercept - 1), np.abs(10 * slope + intercept - 21)) < 1.5).mean():.0%}"


def clean(n):
    return noisy_line(n, 2, 1, 1, x_range=(0, 10), step=None, batch=TRIALS, seed=SEED)


def coverage(f):
    low, high = f.conf_int()[:, 1].T
    return f"{((low <= 2) & (high >= 2)).mean():.0%}"


warnings.simplefilter("ignore")
table_header("Outliers", "Share", "`Ransac()`", "its 95% interval covers", "scikit-learn", "told the threshold")
for kind in OUTLIER_KINDS:
    for share in (0.4, 0.6, 0.8):
        x, y = with_outliers(clean(200), share, kind, reach=50, seed=SEED)
        f = jf.fit(x, y, jf.Ransac())
        theirs = (np.array([sklearn_line(x[i], y[i], told) for i in range(PEER_TRIALS)]).T for told in (None, 3.0))
        table_row(kind, f"{share:.0%}", recovered(f.slope, f.intercept), coverage(f), *(recovered(*t) for t in theirs))

print()
table_header("Clean points", "Slope error over that of least squares", "95% interval covers")
for n in (25, 100, 200):
    f, plain = jf.fit(*clean(n), jf.Ransac()), jf.fit(*clean(n))
    table_row(n, f"{np.linalg.norm(f.slope - 2) / np.linalg.norm(plain.slope - 2):.2f}", coverage(f))
