"""Robust fits beside least squares on the data bundled with statsmodels and scikit-learn: `real_data.py [--all]`.

Each response is fitted on all its features, and on each alone. A fit agrees if every coefficient is within three
standard errors of that of least squares, its own or the other's. The rest are listed, to be studied: with outliers
they should differ. `--all` lists every fit.
"""

import sys
import warnings

import numpy as np
import statsmodels.api as sm
from sklearn import datasets
from timing import table_header, table_row

import jaxfit as jf

METHODS = {"`Huber()`": jf.Huber(), "`MM()`": jf.MM(), "`Ransac()`": jf.Ransac()}
STATSMODELS = ["anes96", "cancer", "ccard", "committee", "copper", "cpunish", "engel", "fair", "longley", "modechoice"]
STATSMODELS += ["randhie", "scotland", "spector", "stackloss", "statecrime", "strikes"]
AGREES = 3.0
MOST_FEATURES = 10
LENGTHS = (64, 1024, 24_576)
"""Data is filled up with gaps to one of these, so that less is compiled."""


def tables():
    """Name, features as a table, and the response."""
    for name in STATSMODELS:
        data = getattr(sm.datasets, name).load_pandas()
        yield name, data.exog, data.endog
    nile, grunfeld = (getattr(sm.datasets, name).load_pandas().data for name in ("nile", "grunfeld"))
    yield "nile", nile[["year"]], nile["volume"]
    yield "grunfeld", grunfeld[["value", "capital"]], grunfeld["invest"]
    yield "diabetes", *datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    for name in ("iris", "wine", "breast_cancer"):
        table = getattr(datasets, f"load_{name}")(as_frame=True).data
        yield name, table.iloc[:, 1 : 1 + MOST_FEATURES], table.iloc[:, 0]


def problems():
    for name, features, response in tables():
        x, y = features.to_numpy(float), np.ravel(response).astype(float)
        if x.shape[1] > 1:
            yield f"{name}: all {x.shape[1]}", x, y
        for j, column in enumerate(features):
            yield f"{name}: {column}", x[:, j], y


def compare(x, y, method):
    """The largest difference in standard errors, and a few words on the fit."""
    gaps = next(length for length in LENGTHS if length >= len(y)) - len(y)
    x, y = np.concatenate([x, np.zeros((gaps, *x.shape[1:]))]), np.r_[y, np.full(gaps, np.nan)]
    try:
        plain, f = jf.fit(x, y, jf.LeastSquares(cov="hc3")), jf.fit(x, y, method)
    except jf.FitError as error:
        return np.inf, error.status.name
    if not f.ok:
        return np.inf, jf.Status(f.status).name
    difference = (np.abs(f.coef - plain.coef) / np.fmax(f.coef_stderr, plain.coef_stderr)).max()
    kept = f", keeps {f.inliers.sum() / f.n_obs:.0%}" if isinstance(method, jf.Ransac) else ""
    return np.inf if f.scale == 0 else difference, f"{difference:.1f}{kept}" + ", exact" * bool(f.scale == 0)


warnings.simplefilter("ignore")
table_header("Data", "Points", *METHODS)
agreements = []
for label, x, y in problems():
    differences, words = zip(*(compare(x, y, method) for method in METHODS.values()), strict=True)
    agreements.append(np.array(differences) <= AGREES)
    if "--all" in sys.argv or not agreements[-1].all():
        table_row(label, len(y), *words)
table_row(f"Agree, of {len(agreements)}", "", *np.sum(agreements, axis=0))
