"""Numbers that stand for a missing value, such as -999."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

CODE = re.compile(
    r"-?(99+(\.9+)?|999+[78]|999\.25|8888+|7777+|3276[78]|65535|214748364[78]|4294967295)(\.0)?|-9\.99+|-888\.0|-777\.0"
    r"|-?(1|9\.9+1?|9\.96921|3\.40\d*|1\.70141\d*|1\.797\d*)e\+(20|3\d|99|308)"
)
MOST_CODES = 5  # at each end of a column's range
FAR = 5  # in usual steps between a column's values


def without(values: pl.Series, gaps: Sequence[str]) -> pl.Series:
    """With a gap for each of these numbers, however it is written: -999 is also -999.0, and its float32."""
    codes = pl.Series(gaps, dtype=pl.String).str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
    is_gap = values.cast(pl.Float64).is_in([*codes, *codes.cast(pl.Float32), np.nan])
    return pl.select(pl.when(~is_gap).then(values)).to_series()


def refuse(column: pl.Series, rows: pl.Series, kept: Sequence[float]) -> None:
    """Stop at a usual code that lies far outside the other values."""
    if not column.dtype.is_numeric():
        return
    values = column.cast(pl.Float64)
    distinct, counts = np.unique(values.drop_nulls().to_numpy(), return_counts=True)
    ends = sorted({*distinct[:MOST_CODES].tolist(), *distinct[-MOST_CODES:].tolist()})
    codes = [value for value in ends if CODE.fullmatch(_spelled(value))]
    others = distinct[np.isfinite(distinct) & ~np.isin(distinct, codes)]
    for code in codes if len(others) else ():
        shown = _spelled(code).removesuffix(".0")
        if not {code, float(shown)}.intersection(kept) and _is_far(code, others, counts[distinct == code].item()):
            found = (
                f"Row {rows.filter(values == code)[0]}, column {column.name!r}: {shown} is far from the other values"
            )
            raise ValueError(f"{found}. Pass --na={shown} if it marks a gap, or --keep-value={shown} to fit it")


def _spelled(value: float) -> str:
    """As it was typed, also if it has passed through float32."""
    single = pl.Series([value]).cast(pl.Float32).to_numpy()[0]
    return repr(float(str(single)) if float(single) == value and not 1e7 < abs(value) < 1e16 else value)


def _is_far(code: float, others: np.ndarray, repeats: int) -> bool:
    if code < 0 <= others[0] and (repeats > 1 or code <= -999):  # the column's only negative value
        return True
    size, others = abs(code), others if code > 0 else -others[::-1]  # mirrored, so that the code is positive
    bottom, second, top = others[0], others[-2:][0], others[-1]
    if size < bottom / 2:
        return len(others) > 2 and bottom - size > FAR * (top - bottom)
    step = np.median(np.diff(others)) if len(others) > 1 else abs(top)
    goes_on_growing = 0 < second < top and size / top < 2 * top / second  # as in 1, 10, 100, 999
    return top < size / 2 and size - top > FAR * step and not goes_on_growing
