"""Numbers, equations and the one-line form of a fit."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfit.inputs.context import Context
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.fitted import Fit

MOST_TERMS_SHOWN = 10
LEAST_PVALUE_64, LEAST_PVALUE_32 = 1e-300, 1e-30


def number(value: object, digits: int = 6) -> str:
    return f"{value + 0.0:.{digits}g}" if isinstance(value, float | np.floating) else str(value)


def pvalue_text(p: Any) -> str:
    """One too small for its type of float is not zero."""
    least = LEAST_PVALUE_32 if np.asarray(p).dtype == np.float32 else LEAST_PVALUE_64
    return f"<{least:g}" if p < least else number(p, 3)


def label_text(label: Any, digits: int = 6) -> str:
    return str(np.datetime_as_string(label, "auto")) if isinstance(label, np.datetime64) else number(label, digits)


def title_of(labels: dict[str, Any]) -> str:
    """A dataset's title, from its labels by the names of their columns."""
    unnamed = list(labels) in (["group"], ["y"])
    return ", ".join(
        label_text(label) if unnamed else f"{name} = {label_text(label)}" for name, label in labels.items()
    )


def band_label(level: float) -> str:
    return f"{100 * level:g}% confidence"


def term_names(context: Context) -> list[str]:
    """The features, and then the higher powers of a polynomial."""
    features, degree = context.form.features, context.form.degree
    own = context.x_names if len(context.x_names) == features else ()  # a wide x has a column for each dataset
    names = list(own) or (["x"] if features == 1 else [f"x{j + 1}" for j in range(features)])
    return names + [f"{names[0]}^{power}" for power in range(2, degree + 1)]


def equation(fit: "Fit", context: Context, digits: int) -> Any:
    if not isinstance(digits, int | np.integer) or digits < 1:
        raise ValueError(f"digits must be a whole number, one or more; got {digits!r}")
    names, coef, intercept = term_names(context), np.asarray(fit.coef), np.asarray(fit.intercept)

    def one(index: tuple[int, ...]) -> str:
        if len(names) == 1 and np.isinf(coef[index][0]) and hasattr(fit, "point"):
            return f"{names[0]} = {number(np.asarray(fit.point)[index][0], digits)}"
        parts = [(value, f" {name}") for value, name in zip(coef[index], names, strict=True)]
        if context.form.degree > 1:  # the highest power first
            parts.reverse()
        if context.form.intercept:
            parts.append((intercept[index], ""))
        right = f"{number(parts[0][0], digits)}{parts[0][1]}"
        for value, name in parts[1:]:
            right += f" {'-' if value < 0 else '+'} {number(abs(value), digits)}{name}"
        return f"{context.y_name} = {right}"

    return np.array([one(index) for index in np.ndindex(fit.shape)]).reshape(fit.shape) if fit.shape else one(())


def is_readable(fit: "Fit") -> bool:
    """False for tracers, for mere shapes, and for arrays that other processes hold a part of."""
    status = fit.status
    if isinstance(status, jax.Array):
        return not isinstance(status, jax.core.Tracer) and status.is_fully_addressable
    return isinstance(status, np.ndarray | np.generic | Status)


def headline(fit: "Fit", context: Context) -> str:
    method, terms = context.method.__name__, context.form.terms
    if not is_readable(fit):
        return f"Fit({method}, {fit.status!r})"
    if fit.shape:
        return f"Fit({method}, shape {fit.shape}: {status_counts(np.asarray(fit.status))})"
    line = equation(fit, context, 4) if terms <= MOST_TERMS_SHOWN else f"{terms} coefficients"
    return f"Fit({method}, {line}, {int(fit.n_obs)} points, {Status(int(fit.status)).name})"


def status_counts(status: np.ndarray) -> str:
    counts = np.bincount(status.ravel(), minlength=1)
    return ", ".join(f"{count:,} {Status(code).name}" for code, count in enumerate(counts) if count) or "none"
