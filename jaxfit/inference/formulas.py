"""The statistics of a linear model, from its estimate and the square root of its covariance."""

import numpy as np

from jaxfit.contract import Estimate, Form
from jaxfit.inference.student import critical_value, two_sided_p
from jaxfit.inference.wald import upper_tail, wald
from jaxfit.numerics.double import Double
from jaxfit.numerics.floats import Array, epsilon, namespace, norm, pin
from jaxfit.numerics.polynomial import shift_matrix


def _matmul(a: Array, b: Array) -> Array:
    xp = namespace(a, b)
    if a.shape[-1] == 1:
        return a * b
    return a @ b if xp is np else xp.matmul(a, b, precision="highest")


def _joined(first: Array, rest: Array) -> Array:
    xp = namespace(first, rest)
    return xp.concatenate([xp.broadcast_to(first, rest.shape[:-1])[..., None], rest], axis=-1)


def _free_residuals(estimate: Estimate, form: Form) -> Array:
    left = estimate.extras.get("n_fitted", estimate.n_obs) - form.unknowns
    if "aliases" in estimate.extras:
        left = left + _dropped(estimate).sum(axis=-1)
    return namespace(left).maximum(left, 0)


def _dropped(estimate: Estimate) -> Array:
    """Which terms the points left undetermined, in an estimate that has "aliases"."""
    return estimate.extras["aliases"].diagonal(axis1=-2, axis2=-1) > 0


def _is_determined(estimate: Estimate, features: Array) -> Array:
    """Whether the fitted value there is the same for any value of the dropped terms."""
    xp, aliases = namespace(features, estimate.level), estimate.extras["aliases"]
    off, reach = _matmul(aliases, features[..., None]), _matmul(xp.abs(aliases), xp.abs(features)[..., None])
    return (xp.abs(off) <= epsilon(off) ** 0.5 * (1 + reach)).all(axis=(-2, -1))


def dof(estimate: Estimate, form: Form) -> Array:
    """The points less the unknowns, unless the method declares its own, which may be fractional or NaN."""
    return estimate.extras["dof"] if "dof" in estimate.extras else _free_residuals(estimate, form)


def _reference_dof(estimate: Estimate, form: Form) -> Array:
    """Absolute error bars leave no variance to estimate, which makes the reference distribution normal."""
    # With none, the errors are NaN already. A NaN from here would reach derivatives.
    left = dof(estimate, form)
    counted = namespace(left).where(left > 0, left, 1).astype(estimate.level.dtype)
    return counted + np.inf if form.weighting == "sigma" and "dof" not in estimate.extras else counted


def _coef_root(estimate: Estimate, form: Form) -> Array:
    root = estimate.errors.root
    if "aliases" in estimate.extras:
        return namespace(root).where(_dropped(estimate)[..., None], np.nan, root)
    return root if form.degree == 1 else _matmul(shift_matrix(estimate.origin, form.degree), root)


def _value_root(estimate: Estimate, features: Array) -> Array:
    """A vector whose length is the standard error of the fitted value at these features."""
    return _joined(
        estimate.errors.level_error,
        estimate.errors.level_root + _matmul(features[..., None, :], estimate.errors.root)[..., 0, :],
    )


def coef_stderr(estimate: Estimate, form: Form) -> Array:
    return norm(_coef_root(estimate, form))


def intercept_stderr(estimate: Estimate, form: Form) -> Array:
    return norm(_value_root(estimate, form.design.columns(-estimate.origin)))


def _joined_root(first: Array, rest: Array) -> Array:
    """A root of the covariance of a fitted value and the coefficients, from a root of each."""
    xp = namespace(rest)
    return xp.concatenate([first[..., None, :], _joined(xp.zeros((), first.dtype), rest)], axis=-2)


def _covariance_root(estimate: Estimate, form: Form) -> Array:
    return _joined_root(_value_root(estimate, form.design.columns(-estimate.origin)), _coef_root(estimate, form))


def covariance(estimate: Estimate, form: Form) -> Array:
    root = _covariance_root(estimate, form)
    return _matmul(root, namespace(root).swapaxes(root, -1, -2))


def f_test(estimate: Estimate, form: Form, tested: Array) -> tuple[Array, Array]:
    """F and its p-value, for these rising positions among (intercept, *coef) all being zero."""
    xp, errors, count = namespace(estimate.errors.root, tested), estimate.errors, len(tested)
    is_rounding = _intercept_is_rounding(estimate, intercept_stderr(estimate, form))
    values = _joined(xp.where(is_rounding, 0, estimate.intercept), estimate.coef)
    # A run of terms up to the last is zero about any origin if about one, and near the data it keeps its digits.
    is_run = tested[0] == form.terms + 1 - count
    near_root = _joined_root(_joined(errors.level_error, errors.level_root), errors.root)
    values = xp.where(is_run & (values == values), _joined(estimate.level, estimate.slopes), values)
    root = xp.where(is_run, near_root, _covariance_root(estimate, form))
    f = wald(values[..., tested], root[..., tested, :]) / count
    return f, upper_tail(f, count, _reference_dof(estimate, form))


def coef_pvalue(estimate: Estimate, form: Form) -> Array:
    if "pvalue" in estimate.extras:
        return estimate.extras["pvalue"][..., None]
    t = estimate.coef / coef_stderr(estimate, form)
    return two_sided_p(t, namespace(t).broadcast_to(_reference_dof(estimate, form)[..., None], t.shape))


def _intercept_is_rounding(estimate: Estimate, stderr: Array) -> Array:
    """On an exact line, an intercept that is only rounding error would otherwise be infinitely significant."""
    xp, intercept = namespace(estimate.errors.root), estimate.intercept
    size = xp.abs(estimate.level) + xp.abs(estimate.level - intercept)
    return (stderr == 0) & (xp.abs(intercept) <= 8 * epsilon(size) * size)


def intercept_pvalue(estimate: Estimate, form: Form) -> Array:
    xp, intercept, stderr = namespace(estimate.errors.root), estimate.intercept, intercept_stderr(estimate, form)
    undecided = _intercept_is_rounding(estimate, stderr)
    return two_sided_p(xp.where(undecided, np.nan, intercept / stderr), _reference_dof(estimate, form))


def conf_int(estimate: Estimate, form: Form, level: float) -> Array:
    centre = _joined(estimate.intercept, estimate.coef)
    stderr = _joined(intercept_stderr(estimate, form), coef_stderr(estimate, form))
    half = critical_value(level, _reference_dof(estimate, form))[..., None] * stderr
    return namespace(half).stack([centre - half, centre + half], axis=-1)


def _features(estimate: Estimate, form: Form, x: Double) -> Array:
    return form.design.columns(pin(x.high - estimate.origin) + (x.low - estimate.extras.get("origin_low", 0)))


def _rise(estimate: Estimate, features: Array) -> Array:
    if "aliases" not in estimate.extras:
        return _dot(features, estimate.slopes)
    xp = namespace(features, estimate.level)
    rise = _dot(features, xp.where(_dropped(estimate), 0, estimate.slopes))
    return xp.where(_is_determined(estimate, features), rise, np.nan)


def _dot(features: Array, slopes: Array) -> Array:
    if slopes.shape[-1] == 1:
        return features[..., 0] * slopes[..., 0]
    return _matmul(features[..., None, :], slopes[..., None])[..., 0, 0]


def predict(estimate: Estimate, form: Form, x: Double) -> Array:
    return estimate.level + _rise(estimate, _features(estimate, form, x))


def residuals(estimate: Estimate, form: Form, x: Double, y: Double) -> Array:
    return pin(pin(y.high - estimate.level) + y.low) - _rise(estimate, _features(estimate, form, x))


def interval(estimate: Estimate, form: Form, x: Double, noise: Array | None, level: float) -> tuple[Array, Array]:
    """The band for the fitted value, widened by the deviation of a new point if that is given."""
    error = norm(_value_root(estimate, _features(estimate, form, x)))
    if noise is not None:
        error = namespace(error, noise).hypot(error, noise)
    centre, half = predict(estimate, form, x), critical_value(level, _reference_dof(estimate, form)) * error
    return centre - half, centre + half


def inverse(estimate: Estimate, form: Form, y: Double, noise: Array, level: float) -> tuple[Array, Array, Array]:
    """Where the line takes the value y, and where its prediction band holds y (Fieller's interval)."""
    xp = namespace(estimate.errors.root, y.high)
    slope, root, origin = estimate.coef[..., 0], estimate.errors.root[..., 0, 0], estimate.origin[..., 0]
    run = xp.where(slope == 0, np.nan, (pin(y.high - estimate.level) + y.low) / slope)
    factor = critical_value(level, _reference_dof(estimate, form)) / slope
    doubt, lean = factor * root, factor * (estimate.errors.level_root[..., 0] + root * run)
    certainty = 1 - doubt**2
    reach = xp.hypot(lean, factor * xp.hypot(noise, estimate.errors.level_error) * xp.sqrt(xp.maximum(certainty, 0)))
    low, high = (
        xp.where(certainty <= 0, side * np.inf, origin + (run + (doubt * lean + side * reach) / certainty))
        for side in (-1, 1)
    )
    return origin + run, low, high


def chi2(estimate: Estimate, form: Form) -> Array:
    xp, scale, left = namespace(estimate.scale), estimate.scale, _free_residuals(estimate, form)
    if "chi2" in estimate.extras:
        return estimate.extras["chi2"]
    if form.weighting != "sigma":
        return xp.full_like(scale, np.nan)
    interpolates = (left == 0) & (estimate.status == 0)
    return xp.where(interpolates, 0, scale) ** 2 * left.astype(scale.dtype)
