"""Any method as a scikit-learn estimator."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import jaxfit as jf
from jaxfit.extras import require
from jaxfit.fitted import migration, state
from jaxfit.inputs.arguments import Lookup
from jaxfit.inputs.containers import is_lazy
from jaxfit.inputs.tables import library_of

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

PREFIX = "method__"
RANK_TOLERANCE = 1e-7
"""Of features scaled alike. It applies only to data that `fit` has already refused."""


class Regressor(RegressorMixin, BaseEstimator):
    """`jaxfit.fit` as a scikit-learn regressor.

    Args:
        method: Any jaxfit method; None is `LeastSquares()`. Its settings are parameters, such as `method__ridge`.
        degree: Fit a polynomial in a single feature.
        intercept: False fits through the origin.
        key: An int or a JAX key, for methods that draw samples.

    Attributes:
        coef_: One coefficient per feature, or per power from 1 up.
        intercept_: The constant term.
        fit_: The `jaxfit.Fit`, with errors, tests and intervals.
        components_: None, unless the features were dependent. Then `fit_` is of `X @ components_.T`.
        inlier_mask_: The rows that `Ransac` kept.

    >>> Regressor().fit([[1], [2], [3]], [3, 5, 7]).predict([[10]]).round(6)
    array([21.])
    """

    def __init__(self, method: Any = None, *, degree: int = 1, intercept: bool = True, key: Any = 0) -> None:
        self.method = method
        self.degree = degree
        self.intercept = intercept
        self.key = key

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sigma: Any = None) -> Self:
        """`sample_weight` is the `weights` of `jaxfit.fit`, and `sigma` its absolute error bars of y."""
        _refuse_what_validation_misses(x=X, y=y, sample_weight=sample_weight)
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=2)
        X = X.toarray() if issparse(X) else X
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        options = {"degree": self.degree, "intercept": self.intercept, "key": self.key}
        options |= {"method": self._method(), "weights": sample_weight, "sigma": sigma}
        # Columns go by name where they have one each, so that summaries and messages show it.
        columns = dict(zip(getattr(self, "feature_names_in_", ()), X.T, strict=False))
        x, table = (list(columns), columns) if len(columns) == X.shape[1] else (X, None)
        try:
            fit, components = jf.fit(x, y, data=table, **options), None
        except jf.FitError as error:
            if error.status not in (jf.Status.SINGULAR, jf.Status.TOO_FEW_POINTS):
                raise
            if self._settings().get("bounds") is not None:  # they would limit the components, not the coefficients
                raise
            components = _spanned(X if sample_weight is None else X[sample_weight > 0], self.intercept)
            if not 0 < len(components) < X.shape[1]:
                raise
            fit = jf.fit(X @ components.T, y, **options)
            message = (
                f"The {X.shape[1]} features vary in only {len(components)} independent directions, so coef_ is the "
                "shortest of many equally good solutions. Drop the dependent columns, or use LeastSquares(ridge=...)"
            )
            warnings.warn(message, np.exceptions.RankWarning, stacklevel=2)
        self.fit_, self.components_ = fit, components
        self.coef_ = np.array(fit.coef) if components is None else fit.coef @ components
        self.intercept_ = float(fit.intercept)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        _refuse_what_validation_misses(x=X)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        if self.components_ is not None:
            X = X @ self.components_.T
        return np.asarray(self.fit_.predict(X.toarray() if issparse(X) else X))

    @property
    def inlier_mask_(self) -> np.ndarray:
        return np.array(self.fit_.inliers)

    def _method(self) -> Any:
        return jf.LeastSquares() if self.method is None else self.method

    def _settings(self) -> dict[str, Any]:
        method = self._method()
        # scikit-learn wants a wrong method to be reported by fit, and no sooner.
        if isinstance(method, type) or not dataclasses.is_dataclass(method):
            return {}
        return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = {PREFIX + name: value for name, value in self._settings().items()} if deep else {}
        return {**super().get_params(deep=False), **nested}

    def set_params(self, **params: Any) -> Self:
        """Methods are frozen, so a `method__` parameter replaces the method and leaves the caller's as it was."""
        super().set_params(**{name: value for name, value in params.items() if not name.startswith(PREFIX)})
        wanted = {name.removeprefix(PREFIX): value for name, value in params.items() if name.startswith(PREFIX)}
        settings = self._settings()
        if unknown := [name for name in wanted if name not in settings]:
            raise ValueError(
                f"Invalid parameter {PREFIX + unknown[0]!r} for {self._method()!r}. Its settings are {list(settings)}"
            )
        if any(value is not settings[name] for name, value in wanted.items()):
            self.method = dataclasses.replace(self._method(), **wanted)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return state.of_attributes(super().__getstate__())

    def __setstate__(self, stored: dict[str, Any]) -> None:
        super().__setstate__(state.attributes_from(migration.of_regressor(stored)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _refuse_what_validation_misses(**arguments: Any) -> None:
    """scikit-learn reads through masks and the nulls of Arrow dictionaries, and takes categories for numbers."""
    for name, given in arguments.items():
        if _may_be_misread(given) and np.isnan(Lookup().read(name, given).values.array).any():
            raise ValueError(f"{name} contains NaN or masked values. Drop those rows, or use jaxfit.fit")


def _may_be_misread(given: Any) -> bool:
    if library_of(given) == "pandas":
        return any(dtype.kind == "O" and dtype == "category" for dtype in np.ravel(getattr(given, "dtypes", ())))
    return np.ma.isMaskedArray(given) or is_lazy(given) or library_of(given) == "pyarrow"


def _spanned(rows: np.ndarray, intercept: bool) -> np.ndarray:
    """Orthonormal directions in which the rows vary. Their number does not depend on the columns' units."""
    rows = rows.astype(np.float64) - (rows[:1] if intercept else 0)
    sizes = np.abs(rows).max(axis=0, initial=0)
    rank = np.linalg.matrix_rank(rows / np.where(sizes > 0, sizes, 1), rtol=RANK_TOLERANCE)
    return np.linalg.svd(rows, full_matrices=False).Vh[:rank]
