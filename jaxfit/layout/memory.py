"""Refusing work that cannot fit in memory, before it begins. The system would grant the memory, and then kill."""

import math

import jax

from jaxfit.contract import Data, Grouping, Method
from jaxfit.layout.flat import flat

SURELY_FITS = 2**28
ONE_DATASET = "Solving one dataset of this size with this method"


class TooLargeError(MemoryError, ValueError):
    """The work needs more memory than there is."""


def require(size: int, purpose: str, remedy: str = "Fit fewer points or features") -> None:
    if size <= SURELY_FITS:
        return
    import psutil

    if size > (available := psutil.virtual_memory().available):
        raise TooLargeError(
            f"{purpose} would take {size / 2**30:,.1f} GiB of memory, "
            f"and {available / 2**30:,.1f} GiB is available. {remedy}"
        )


def require_room_for_results(data: Data, method: Method, grouping: Grouping | None, window: int | None) -> None:
    per_series = data.n if window else 1 if grouping is None else grouping.size
    count = math.prod(data.batch) * per_series
    parts = {
        name: v.size * v.dtype.itemsize
        for name, v in flat(method.shapes(data.form, window or data.n // per_series, data.dtype)).items()
    }
    size = count * sum(parts.values())
    if size > SURELY_FITS and _stay_here(data):
        largest = max(parts, key=parts.__getitem__)
        require(size, f"The {largest} of {count:,} fit{'s' * (count > 1)}", "Fit fewer datasets at a time")


def _stay_here(data: Data) -> bool:
    """Accelerators, and other machines, have their own memory."""
    return not isinstance(data.fields["y"], jax.Array) or (jax.default_backend() == "cpu" and jax.process_count() == 1)
