"""The scikit-learn estimator."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxfit as jf
from jaxfit.sklearn import Regressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X @ [1.0, -2.0, 0.5] + 3 + 0.1 * RNG.normal(size=60)
WEIGHTS = RNG.integers(0, 4, 60)
LINE_X = X[:, :1]
LINE_Y = 2 * X[:, 0] + 1 + 0.01 * RNG.normal(size=60)
OUTLIERS = np.arange(60) % 5 == 0


@pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
@parametrize_with_checks([Regressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("ridge", [0.0, 5.0])
def test_equals_linear_regression_and_ridge(weights, ridge):
    ours = Regressor(jf.LeastSquares(ridge=ridge)).fit(X, Y, sample_weight=weights)
    theirs = (Ridge(ridge) if ridge else LinearRegression()).fit(X, Y, sample_weight=weights)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-10)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-10)
    assert_allclose(ours.predict(X + 1), theirs.predict(X + 1), rtol=1e-10)
    assert ours.components_ is None
    assert not hasattr(ours, "inlier_mask_")


def test_degree_and_intercept_reach_the_fit():
    model = Regressor(degree=2, intercept=False).fit(LINE_X, 3 * X[:, 0] ** 2 - X[:, 0])
    assert_allclose(model.coef_, [-1, 3], rtol=1e-10)
    assert model.intercept_ == 0
    assert_allclose(model.predict([[2.0]]), [10])


def test_column_names_reach_the_fit():
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    model = Regressor().fit(table, Y)
    assert model.fit_.equation(1) == "y = 1 a - 2 b + 0.5 c + 3"
    assert_allclose(model.predict(table), Regressor().fit(X, Y).predict(X))


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_one_hot_columns_give_the_model_of_linear_regression(sparse_threshold):
    table = pd.DataFrame({"kind": np.tile(list("abc"), 20), "size": X[:, 0]})
    new = pd.DataFrame({"kind": ["a", "unseen"], "size": [1.0, 2.0]})

    def pipeline(last, threshold):
        encoder = OneHotEncoder(handle_unknown="ignore")
        columns = make_column_transformer((encoder, ["kind"]), remainder="passthrough", sparse_threshold=threshold)
        return make_pipeline(columns, last).fit(table, Y)

    with pytest.warns(np.exceptions.RankWarning, match="4 features vary in only 3"):
        ours = pipeline(Regressor(), sparse_threshold)
    theirs = pipeline(LinearRegression(), 0)
    assert_allclose(ours[-1].coef_, theirs[-1].coef_, rtol=1e-9)
    assert_allclose(ours.predict(new), theirs.predict(new), rtol=1e-9)


def test_dependent_columns_of_very_different_sizes_keep_their_coefficients():
    wild = np.column_stack([1e9 + 1e7 * X[:, 0], 1e-2 * X[:, 1], X[:, 2], X[:, 2]])
    with pytest.warns(np.exceptions.RankWarning):
        model = Regressor().fit(wild, Y)
    a, b, c = jf.fit(X, Y).coef
    assert_allclose(model.coef_, [a / 1e7, b / 1e-2, c / 2, c / 2], rtol=1e-5)


def test_wide_data_gives_the_shortest_solution():
    wide, y = X.reshape(4, 45), Y[:4]
    with pytest.warns(np.exceptions.RankWarning):
        model = Regressor().fit(wide, y)
    assert_allclose(model.coef_, np.linalg.pinv(wide - wide.mean(axis=0), rtol=1e-10) @ y, atol=1e-12)
    assert_allclose(model.predict(wide), y)


def test_constant_features_and_gaps_are_errors():
    with pytest.raises(jf.FitError, match="constant|collinear"):
        Regressor().fit(np.ones_like(X), Y)
    with pytest.raises(ValueError, match="NaN"):
        Regressor().fit(np.where(X > 2, np.nan, X), Y)


def test_a_methods_settings_are_parameters():
    method = jf.LeastSquares()
    model = Regressor(method).set_params(method__lags=2, method__cov="hac")
    assert model.method == jf.LeastSquares(cov="hac", lags=2)
    assert method == jf.LeastSquares()
    assert clone(model).get_params()["method__lags"] == 2
    assert Regressor().set_params(**Regressor().get_params()).method is None
    assert Regressor().set_params(method__steps=7, method=jf.GradientDescent()).method.steps == 7
    with pytest.raises(ValueError, match="'method__alpha'.*ridge"):
        model.set_params(method__alpha=1)


def test_grid_search_over_ridge_in_a_pipeline_equals_ridges():
    def search(last, name):
        return GridSearchCV(make_pipeline(StandardScaler(), last), {name: [30.0, 0.01]}, cv=3).fit(X, Y)

    ours, theirs = search(Regressor(), "regressor__method__ridge"), search(Ridge(), "ridge__alpha")
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_estimator_[-1].method == jf.LeastSquares(ridge=0.01)


def test_ransac_in_a_grid_search_and_through_pickle():
    grid = {"method__threshold": [1000.0, 0.1]}
    search = GridSearchCV(Regressor(jf.Ransac()), grid, cv=3, scoring="neg_median_absolute_error")
    model = pickle.loads(pickle.dumps(search.fit(LINE_X, LINE_Y + 20 * OUTLIERS).best_estimator_))
    assert model.method.threshold == 0.1
    assert_array_equal(model.inlier_mask_, ~OUTLIERS)
    assert_allclose(model.predict([[0.0], [1.0]]), [1, 3], atol=0.01)


def test_sigma_reaches_york():
    method = jf.York(0.1)
    model = Regressor(method).fit(LINE_X, LINE_Y, sigma=0.2)
    assert_allclose(model.fit_.chi2, jf.fit(LINE_X, LINE_Y, method, sigma=0.2).chi2)
    assert_allclose(model.coef_, [2], atol=0.01)


def test_a_missing_scikit_learn_is_one_line():
    code = "import sys; sys.modules['sklearn'] = None; import jaxfit.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith('run pip install ".[sklearn]"')
