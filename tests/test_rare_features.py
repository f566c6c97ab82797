"""Columns of 0 and 1 that few rows have. A random sample that misses a level is singular."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import jaxfit as jf

pytestmark = pytest.mark.xdist_group("rare")
each_method = pytest.mark.parametrize("method", [jf.MM(), jf.Ransac(), jf.Ransac(4.0)], ids=["mm", "auto", "threshold"])


def levels(rng, sizes):
    """One continuous feature and an indicator for each level but the first; y; and each row's level."""
    level = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = np.c_[rng.uniform(0, 10, len(level)), level[:, None] == np.arange(1, len(sizes))]
    return x, 1 + x @ rng.normal(0, 30, len(sizes)) + rng.normal(size=len(level)), level


@each_method
def test_thirty_levels_of_three_rows_with_outliers(rng, method):
    x, y, level = levels(rng, (160, *[3] * 30))
    bad = (level == 0) & (rng.random(len(y)) < 0.1)
    bad[[np.argmax(level == small) for small in range(1, 31, 3)]] = True
    clean = jf.fit(x[~bad], y[~bad])
    for key in range(2):
        f = jf.fit(x, y + bad * rng.uniform(20, 60, len(y)), method, key=key)
        assert f.coef == approx(clean.coef, abs=0.6)
        assert f.coef_stderr == approx(clean.coef_stderr, rel=0.3)


@each_method
def test_five_ones_in_a_million_rows_of_which_one_is_an_outlier(rng, method):
    x, y, level = levels(rng, (10**6 - 5, 5))
    bad = np.arange(len(y)) == np.argmax(level)
    clean = jf.fit(x[~bad], y[~bad])
    for key in range(3):
        assert jf.fit(x, y + 50 * bad, method, key=key).coef == approx(clean.coef, abs=0.3)


def test_features_that_are_collinear_are_still_named(rng):
    x, y, _ = levels(rng, (10**6 - 5, 5))
    with pytest.raises(jf.FitError, match="collinear|constant"):
        jf.fit(x[:, [0, 0]] * [1, 2], y, jf.Ransac(4.0))


def test_a_batch_of_many_features_does_not_deadlock():
    """Where LAPACK's batches and the chunks of a fit share two threads. A new process has the pool that users have."""
    code = (
        "import numpy as np, jaxfit as jf; x = np.random.default_rng(0).normal(size=(6, 90, 30));"
        "assert jf.fit(x, x.sum(axis=-1) + np.sin(x[..., 0] * 99), jf.MM()).ok.all()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)
