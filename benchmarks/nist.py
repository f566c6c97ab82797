"""Correct digits of the worst coefficient on NIST's regression sets: `python benchmarks/nist.py certified.json`."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from timing import table_header, table_row

import jaxfit as jf


def digits(found, certified):
    certified = np.array(certified, float)
    error = (np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))).max()
    return f"{np.clip(-np.log10(error + 1e-300), 0, 15) + 0:.1f}"


warnings.simplefilter("ignore")
table_header("Set", "jaxfit", "its standard errors", "`numpy.linalg.lstsq`", "statsmodels (QR)", "scikit-learn")
for name, case in json.loads(Path(sys.argv[1]).read_text()).items():
    x, y, degree, skip = np.array(case["x"]), np.array(case["y"]), case["degree"] or 1, int(not case["intercept"])
    f = jf.fit(x, y, degree=degree, intercept=case["intercept"])
    design = np.hstack([np.ones((len(y), 1)), *(x**power for power in range(1, degree + 1))])
    learned = LinearRegression(fit_intercept=case["intercept"]).fit(design[:, 1:], y)
    others = (
        np.linalg.lstsq(design[:, skip:], y)[0],
        sm.OLS(y, design[:, skip:]).fit(method="qr").params,
        np.r_[learned.intercept_, learned.coef_][skip:],
    )
    own = digits(np.r_[f.intercept, f.coef][skip:], case["coef"])
    errors = digits(np.r_[f.intercept_stderr, f.coef_stderr][skip:], case["stderr"])
    table_row(name, own, errors, *(digits(coef, case["coef"]) for coef in others))
