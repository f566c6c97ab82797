"""Refusing work that cannot fit in memory, before it begins. The system would grant the memory, and then kill."""

import jax
import numpy as np

from jaxfit.contract import Data, Method
from jaxfit.contract.errors import root_columns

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


def require_room_for_results(data: Data, method: Method, count: int, n: int) -> None:
    """For `count` fits of about n points."""
    terms, parts = data.form.terms, {}
    for name, output in method.outputs(data.form).items():
        parts[name] = output.bytes(n, data.dtype)
    if count * (sum(parts.values()) + _curve_bytes(terms, terms, data.dtype)) <= SURELY_FITS or not _stay_here(data):
        return
    has_errors = method.stages(data.form, n)[0].gives_errors
    words = "coefficients and errors" if has_errors else "coefficients"
    parts[words] = _curve_bytes(terms, root_columns(terms, has_errors), data.dtype)
    largest, *others = sorted(parts, key=parts.__getitem__, reverse=True)
    large = [largest, *(name for name in others if name != words and count * parts[name] > SURELY_FITS)]
    purpose = f"The {' and '.join(large)} of {count:,} fit{'s' * (count > 1)}"
    require(count * sum(parts.values()), purpose, "Fit fewer datasets at a time")


def _curve_bytes(terms: int, columns: int, dtype: np.dtype) -> int:
    """The root of the covariance, three vectors and seven numbers."""
    return (terms * columns + 3 * terms + 7) * dtype.itemsize


def _stay_here(data: Data) -> bool:
    """Accelerators, and other machines, have their own memory."""
    return not isinstance(data.fields["y"], jax.Array) or (jax.default_backend() == "cpu" and jax.process_count() == 1)
