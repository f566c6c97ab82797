"""Many tests at once."""

from typing import Any

import jax
import numpy as np

from jaxfit.inputs import tables
from jaxfit.inputs.containers import is_dataset, is_labelled
from jaxfit.inputs.values import KindError, as_values
from jaxfit.numerics.floats import Array, namespace


def adjust_pvalues(p: Any) -> Any:
    """Adjust p-values for the false discovery rate (Benjamini and Hochberg, 1995), over all that are not NaN.

    Of the entries that come out under 0.05, at most 5% are expected to be false discoveries. The result has the
    shape, the labels and the library of `p`.

    Raises:
        ValueError: A value is outside [0, 1]. Under a trace, where nothing can be raised, all results are NaN.

    >>> adjust_pvalues([0.01, 0.04, float("nan"), 0.5]).tolist()
    [0.03, 0.06, nan, 0.5]
    """
    if is_dataset(p):
        raise KindError(f"p is a Dataset; pass one of its variables, {list(p.data_vars)}")
    given = as_values("p", p, "day")
    if given.time:
        raise KindError(f"p must hold plain numbers, not {given.time}")
    values = given.array if isinstance(given.array, jax.Array) else np.asarray(given.double().high)
    outside = (values < 0) | (values > 1)
    if not isinstance(outside, jax.core.Tracer) and outside.any():
        raise ValueError(f"p-values lie between 0 and 1, but p holds {values[outside][0]}. Mark a gap with NaN")
    adjusted = namespace(values).where(outside.any(), np.nan, _step_up(values.ravel()).reshape(values.shape))
    return _labelled_as(p, adjusted)


def _step_up(p: Array) -> Array:
    """For the k-th smallest of m, the least of p m / k from there on."""
    xp = namespace(p)
    order, tested = xp.argsort(p), p == p  # NaN sorts last
    scaled = xp.where(tested, p, np.inf)[order] * (tested.sum() / xp.arange(1, len(p) + 1)).clip(1)
    least = np.minimum.accumulate(scaled[::-1])[::-1] if xp is np else jax.lax.cummin(scaled, reverse=True)
    return xp.where(tested, least[xp.argsort(order)], np.nan)


def _labelled_as(given: Any, values: Array) -> Any:
    if is_labelled(given):
        return given.copy(deep=False, data=values).drop_encoding()
    library, is_table = tables.library_of(given), tables.is_table(given)
    if library == "pandas" and tables.index_of(given) is not None:
        import pandas as pd

        if is_table:
            return pd.DataFrame(values, given.index, given.columns)
        return pd.Series(values, given.index, name=given.name)
    if library == "polars":
        import polars as pl

        columns = given.get_columns() if is_table else [given]
        results = [
            pl.Series(column.name, result).set(column.is_null(), None)
            for column, result in zip(columns, values.T if is_table else [values], strict=True)
        ]
        return pl.DataFrame(results) if is_table else results[0]
    return values[()]
