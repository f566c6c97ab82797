"""`min_points`: fits of fewer present points than the caller trusts count as failed."""

from typing import Any

import numpy as np

from jaxfit.contract import Estimate, Grouping
from jaxfit.numerics.floats import Array, namespace
from jaxfit.status import FitError, Status


def check_min_points(given: Any) -> None:
    if not isinstance(given, int | np.integer) or isinstance(given, bool) or given < 0:
        raise ValueError(f"min_points must be a whole number of points, zero or more; got {given!r}")


def with_min_points(estimate: Estimate, min_points: int, by_rows: Grouping | None = None) -> Estimate:
    """`by_rows` is given if per-point results belong to the rows of these groups, and not to one fit each."""
    xp = namespace(estimate.status)
    few = estimate.n_obs < min(min_points, np.iinfo(estimate.n_obs.dtype).max)
    if xp is np and not few.any():
        return estimate
    if xp is np and not few.ndim:
        cause = f"Too few points: {estimate.n_obs} usable, and min_points is {min_points}"
        raise FitError(f"{cause} (NaN and zero weights mean absent)", Status.TOO_FEW_POINTS, "Add points, or lower it")

    def blank(values: Array, where: Array = few) -> Array:
        where = where.reshape(where.shape + (1,) * (values.ndim - where.ndim))
        return xp.where(where, xp.asarray(np.nan if values.dtype.kind == "f" else 0, values.dtype), values)

    of_points = few if by_rows is None or not by_rows.size else xp.take(few, by_rows.codes, axis=-1)
    blanked = estimate._replace(per_point={}).map(blank)
    return blanked._replace(
        status=xp.where(few, int(Status.TOO_FEW_POINTS), estimate.status),
        n_obs=estimate.n_obs,
        per_point={name: blank(values, of_points) for name, values in estimate.per_point.items()},
    )
