"""The cause and the remedy of a failed fit, in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxfit.contract import Form
from jaxfit.inputs.context import Context
from jaxfit.numerics.floats import Array
from jaxfit.report.text import term_names
from jaxfit.status import FitError, Status

MOST_ROWS_INSPECTED = 100_000


def explain(status: Status, context: Context, n_obs: int, fields: Mapping[str, Array]) -> FitError:
    """The method's own texts replace the general ones, unless the data shows a plainer cause."""
    form, own = context.form, context.method.remedies
    if status == Status.INVALID_DATA and (error := invalid_value(fields, strict_sigma=status not in own)):
        return error
    if status in own and (status != Status.TOO_FEW_POINTS or n_obs >= form.unknowns):
        return FitError(own[status], status)
    if status == Status.TOO_FEW_POINTS:
        found = f"{n_obs} usable point{'' if n_obs == 1 else 's'} for {form.unknowns} unknowns"
        cause = f"Too few points: {found} (NaN and zero weights mean absent)"
        return FitError(cause, status, "Add points or drop terms", alternative="ridge" if n_obs > 1 else None)
    if status == Status.SINGULAR:
        return _singular(form, fields, term_names(context))
    return FitError(f"The fit ended with status {status.name}", status)


def _present(fields: Mapping[str, Array]) -> np.ndarray:
    n = len(fields["y"])
    absent = np.logical_or.reduce([np.isnan(values).reshape(n, -1).any(axis=1) for values in fields.values()])
    return ~absent & (fields.get("weights", 1) != 0)


def invalid_value(fields: Mapping[str, Array], strict_sigma: bool = True) -> FitError | None:
    """The first value of one dataset that no fit can use, if there is one."""
    for name, values in fields.items():
        if values.dtype.kind == "m" or not len(values):
            continue
        values = values.reshape(len(values), -1)
        checks: list[tuple[Array, str]] = [(np.isinf(values), "Replace it with NaN to skip that point")]
        if name in ("weights", "sigma"):
            meaning = "Weights cannot be negative" if name == "weights" else "Error bars must be positive"
            checks.append((values <= 0 if name == "sigma" and strict_sigma else values < 0, meaning))
        for bad, remedy in checks:
            if bad.any() and (places := np.argwhere(bad & _present(fields)[:, None])).size:
                row, column = places[0]
                kind = "infinite" if np.isinf(values[row, column]) else "negative" if values[row, column] else "zero"
                return FitError(f"{name} is {kind}", Status.INVALID_DATA, remedy, int(row))
    return None


def _singular(form: Form, fields: Mapping[str, Array], names: Sequence[str]) -> FitError:
    if form.degree > 1:
        cause = f"{names[0]} has too few distinct values for degree {form.degree}"
        return FitError(cause, Status.SINGULAR, "Lower it", alternative="ridge")
    if form.features == 1:
        cause = f"{names[0]} has no spread: all its values are equal, so no slope exists"
        return FitError(cause, Status.SINGULAR, "Add points at another x", alternative="orthogonal")
    involved = [names[j] for j in _dependent_columns(fields, form.intercept)] if fields else []
    cause = (
        f"{involved[0]} is constant" if len(involved) == 1 else f"{', '.join(involved) or 'The features'} are collinear"
    )
    return FitError(
        f"{cause}, so the coefficients are not determined", Status.SINGULAR, "Drop a column", alternative="ridge"
    )


def _dependent_columns(fields: Mapping[str, Array], intercept: bool) -> np.ndarray:
    rows = np.flatnonzero(_present(fields))
    x = fields["x"][rows[:: -(-len(rows) // MOST_ROWS_INSPECTED)]]
    eps = np.finfo(x.dtype if x.dtype.kind == "f" else float).eps
    x = x.astype(float) - (x[0] if intercept else 0)
    sizes = np.abs(x).max(axis=0)
    _, strengths, directions = np.linalg.svd(x / np.where(sizes > 0, sizes, 1), full_matrices=False)
    weak = directions[strengths <= max(1e3 * eps * strengths[0], 10 * strengths[-1])]
    return np.flatnonzero(np.abs(weak).max(axis=0) > 1e-4)
