"""Errors, tests and intervals from an estimate, for NumPy and JAX arrays alike.

Every function takes estimates of any batch shape, which broadcasts against its other arguments.
"""

from jaxfit.inference.formulas import (
    chi2,
    coef_pvalue,
    coef_stderr,
    conf_int,
    covariance,
    dof,
    f_test,
    intercept_pvalue,
    intercept_stderr,
    interval,
    inverse,
    predict,
    residuals,
)

__all__ = [
    "chi2",
    "coef_pvalue",
    "coef_stderr",
    "conf_int",
    "covariance",
    "dof",
    "f_test",
    "intercept_pvalue",
    "intercept_stderr",
    "interval",
    "inverse",
    "predict",
    "residuals",
]
