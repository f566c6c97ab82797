"""The functions that a formula can call: `harmonics`, and formulaic's own made to skip absent points."""

import datetime
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS, stateful_transform

from jaxfit.inputs import times
from jaxfit.inputs.context import SHORTEST_CYCLE

LEARNING = tuple(
    name for name, one in TRANSFORMS.items() if getattr(one, "__is_stateful_transform__", False) and name != "Q"
)
"""The transforms that learn something from the data, such as its mean or where to put knots."""
NOMINATED = "jaxfit_levels"
"""The key under which a series carries the levels that were named in `C`."""
ROUNDING_OF_A_WAVE = 16 * np.finfo(float).eps
"""For each cycle since zero."""


@stateful_transform
def harmonics(x: Any, k: int, period: Any = None, _state: Any = None) -> Any:
    """The sine and the cosine of 2π j x / period, for j from 1 to k."""
    if not isinstance(k, numbers.Integral) or isinstance(k, bool) or k < 1:
        raise ValueError(f"harmonics: k must be a whole number, one or more; got {k!r}")
    length = _length(period, x.time if hasattr(x, "per") else "", getattr(x, "per", ""))
    _state[SHORTEST_CYCLE] = length / k
    values = np.asarray(x, float)
    with np.errstate(invalid="ignore"):
        cycles = values / length
        angle, waves = 2 * np.pi * (cycles - np.rint(cycles)), {}
        rounding = ROUNDING_OF_A_WAVE * (np.abs(cycles) + 1)
        for j in range(1, k + 1):
            for name, wave in (("sin", np.sin(j * angle)), ("cos", np.cos(j * angle))):
                # A wave that is sampled only at its zeros must show as undetermined, not as a faint signal.
                wave[np.abs(wave) < j * rounding] = 0
                waves[f"{name}{j}"] = np.where(np.isinf(values), values, wave)
    return FactorValues(waves, kind="numerical")


def _length(period: Any, time: str, per: str) -> float:
    """The period in the units of x."""
    if period is None and not times.are_dates(time):
        raise ValueError("harmonics: only dates have a period of their own; pass one, as in harmonics(x, 2, 12)")
    period = length = "year" if period is None else period
    if isinstance(period, str | datetime.timedelta | np.timedelta64):
        if not time:
            raise ValueError(f"harmonics: x holds plain numbers, so period must be a number; got {period!r}")
        is_unit = isinstance(period, str) and period in times.SECONDS_PER
        seconds = times.seconds_per(str(period), time) if is_unit else pd.Timedelta(period) / pd.Timedelta(seconds=1)
        length = seconds / times.seconds_per(per, time)
    if not isinstance(length, int | float | np.number) or not 0 < length < np.inf:
        raise ValueError(f"harmonics: period must be above zero; got {period!r}")
    return float(length)


def _categorical(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    """formulaic's `C`, which would count a value outside the levels as the base level."""
    series = pd.Series(getattr(data, "as_given", data))
    series.attrs[NOMINATED] = None if levels is None else list(levels)
    return TRANSFORMS["C"](series, contrasts, **options)


def _on_present_points(name: str, absent: np.ndarray, is_fitted: bool) -> Callable:
    @stateful_transform
    def transform(data: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
        values = np.asarray(data, float)
        kept = ~absent & np.isfinite(values).reshape(len(absent), -1).all(axis=1)
        if is_fitted and not kept.any():  # the columns still need their names
            values, kept = np.full(values.shape, _state.get("lower_bound", 0.0)), ~kept
            absent[:] = True
        if kept.all():
            return TRANSFORMS[name](values, *args, _state=_state, **options)
        found = TRANSFORMS[name](values[kept], *args, _state=_state, **options)
        infinite = np.isinf(values).reshape(len(absent), -1).any(axis=1)

        def spread(part: Any) -> np.ndarray:
            whole = np.full((len(kept), *part.shape[1:]), np.nan)
            whole[kept], whole[infinite] = part, np.inf
            return whole

        whole = {key: spread(part) for key, part in found.items()} if isinstance(found, dict) else spread(found)
        return FactorValues(whole, metadata=found.__formulaic_metadata__) if isinstance(found, FactorValues) else whole

    return transform


def functions(absent: np.ndarray, is_fitted: bool) -> dict[str, Callable]:
    own = {name: _on_present_points(name, absent, is_fitted) for name in LEARNING}
    return own | {"harmonics": harmonics, "C": _categorical}
