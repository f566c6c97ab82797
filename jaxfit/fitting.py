"""The one verb."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxfit import inputs, layout
from jaxfit.contract import NO_TICKS, Data, Estimate, Fields, Grouping, Method
from jaxfit.fitted import Fit, Kept, in_place_of_samples, own_copy
from jaxfit.fitted.minimum import check_min_points, with_min_points
from jaxfit.forking import refuse_if_forked
from jaxfit.inputs import formulas, tables, times
from jaxfit.inputs.clock import clock_of, with_dates
from jaxfit.inputs.columns import could_be_names, own_labels
from jaxfit.inputs.context import Context, Dimensions, Formula, RowIndex
from jaxfit.inputs.marks import marked, units_of
from jaxfit.inputs.values import KindError, as_key
from jaxfit.inputs.weights import common_weight
from jaxfit.methods.least_squares import LeastSquares
from jaxfit.numerics.floats import Array, namespace
from jaxfit.report import failures
from jaxfit.status import ConvergenceWarning, Status

DEFAULT_METHOD = LeastSquares()


def fit(
    x: Any,
    y: Any = None,
    method: Method = DEFAULT_METHOD,
    *,
    data: Any = None,
    degree: int = 1,
    intercept: bool | None = None,
    weights: Any = None,
    sigma: Any = None,
    axis: int | str | None = None,
    groups: Any = None,
    window: Any = None,
    min_points: int | None = None,
    per: str = "day",
    key: Any = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit y = x · coef + intercept to one dataset, or to each of many.

    Args:
        x: (n,), or y's shape, or y's shape plus a last axis of features. Or a formula for `data`, such as
            "y ~ x + C(site)", and then no y. It is run as code.
        y: The responses. Every axis but `axis` is a batch axis. NaN marks an absent point.
        method: `LeastSquares`, `GradientDescent`, `Ransac`, `Huber`, `MM`, `TheilSen`, `Orthogonal` or `York`.
        data: A pandas, Polars or Arrow table, whose columns the other arguments may then name.
        degree: Fit a polynomial in a single x.
        intercept: False fits through the origin. By default there is one, unless a formula drops it.
        weights: Inverse variances up to a common factor.
        sigma: Absolute one-sigma error bars of y, as a scalar or per point.
        axis: The sample axis of y, by default the last. For xarray, a dimension's name, by default that of x.
        groups: A label per point. Gives one fit per label.
        window: Gives at each point the fit of the last `window` points. For rising dates it may be a length of time,
            such as "30D" or a timedelta. "expanding" takes all points so far.
        min_points: A dataset, group or window with fewer present points is `TOO_FEW_POINTS`.
        per: The unit of dates and durations: "second", "minute", "hour", "day", "month", "year" or "decade".
        key: An int or a JAX key, for methods that draw samples.
        progress: Show a progress bar. By default only for long work, on a terminal or in a notebook.

    Raises:
        FitError: A single dataset could not be fitted. In a batch or under a trace, it gets a status instead.

    >>> fit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8]).equation()
    'y = 1.94 x + 0.15'
    """
    refuse_if_forked()
    if isinstance(x, str) and isinstance(y, Method) and method is DEFAULT_METHOD:
        y, method = None, y
    check_method(method)
    if min_points is not None:
        check_min_points(min_points)
    key, solver = as_key(key), method.prepared()
    bare = (
        data is weights is sigma is groups is window is min_points is None
        and (degree, per) == (1, "day")
        and axis in (None, -1)
    )
    if bare and (intercept is None or intercept is True) and (arrays := inputs.plain_dataset(x, y, solver, key)):
        # The commonest call is also the smallest, and reading arguments in general would add a third to its time.
        estimate = layout.solve(arrays, solver, key, progress=progress)
        return _finished(estimate, Context(arrays.form, type(method), x_times=("",)), method, arrays)

    given = {name: v for name, v in (("weights", weights), ("sigma", sigma)) if v is not None}
    given |= {name: getattr(method, name) for name in method.per_point}
    formula, points, table = None, {"x": x, "y": y}, data
    if y is None:
        formula, points, table = _of_formula(x, data, [*given.values(), groups], degree, intercept, per)
        intercept = formula.intercept
    intercept = True if intercept is None else intercept
    prepare = partial(
        inputs.prepare,
        points | given,
        table=table,
        axis=axis,
        degree=degree,
        intercept=intercept,
        per=per,
        formula=formula,
    )
    solve = layout.solve if formula is None or formula.is_line else layout.solve_determined
    read, like = prepare(settings=(solver, key)), y if data is None else data
    inputs.check_per(read, per)
    read = with_dates(read, clock_of(read, per, like) if method.counts_steps else read.clock)
    grouping, rolling = None, None if window is None else inputs.read_window(window, read, per, like)
    if groups is not None:
        formulas.require_no_lags(formula)
        tables.check_same_order([data, y, groups])
        if read.lookup.table is None and could_be_names(groups):
            read = read._replace(lookup=read.lookup._replace(table=own_labels(y)))
        grouping, labels = inputs.read_groups(groups, read, tables.library_of(like))

    try:
        arrays, longest = _in_windows(read.data, grouping, rolling)
        estimate = solve(arrays, solver, key, grouping, longest, progress)
    except layout.HiddenTracers as tracers:
        read = prepare(settings=tracers.args)
        arrays, longest = _in_windows(read.data, grouping, rolling)
        estimate = solve(arrays, solver, key, grouping, longest, progress)
    if min_points:
        estimate = with_min_points(estimate, min_points, None if rolling else grouping)

    context = context_of(read, type(method), per, like, rolling and rolling.name)
    if grouping is not None:
        if "inliers" in estimate.per_point or window is not None:
            labels = replace(labels, codes=own_copy(grouping.codes))
        context = context._replace(groups=labels)
    context = marked(context, read, points["y"])
    if weights is not None:
        estimate.extras["weight"] = _for_each_fit(common_weight(arrays.fields["weights"]), estimate.level)
    if context.replaces_axis:
        estimate = in_place_of_samples(estimate, read.axis, window is not None)
    if read.one_sigma is not None:
        estimate.extras["sigma"] = _for_each_fit(read.one_sigma, estimate.level)
    gives_jax = read.device is not None and read.device == jax.local_devices()[0]
    if read.device is not None and not gives_jax:
        estimate = jax.device_put(estimate, read.device)
    return _finished(estimate, context, method, arrays, grouping, gives_jax, longest)


def _of_formula(
    text: Any, data: Any, named: list[Any], degree: int, intercept: bool | None, per: str
) -> tuple[Formula, dict[str, Any], Any]:
    if not isinstance(text, str):
        raise KindError("fit needs y, unless x is a formula such as 'y ~ x'")
    if degree != 1:
        raise ValueError(f"A formula takes no degree; write the powers in it, as poly(x, {degree}) or x + I(x**2)")
    formula, points, table = formulas.arguments(text, data, named, per)
    if intercept is not None and intercept != formula.intercept:
        remedy = "end the formula with - 1" if formula.intercept else "take the - 1 or the 0 out of the formula"
        raise ValueError(f"intercept={intercept!r} contradicts {text!r}; {remedy} instead")
    return formula, points, table


def _for_each_fit(value: Array, like: Array) -> Array:
    """A value for all series or for each, repeated over their groups or windows."""
    xp = namespace(like)
    value = xp.asarray(value, like.dtype)
    if value.shape == like.shape:
        return value
    return xp.broadcast_to(value.reshape(value.shape + (1,) * (like.ndim - value.ndim)), like.shape)


def _in_windows(data: Data, grouping: Grouping | None, window: inputs.Window | None) -> tuple[Data, int | None]:
    """The data as the layout needs it for these windows, and the points in the longest."""
    if window is None:
        return data, None
    if isinstance(window.name, int):
        return data, window.name
    return layout.with_spans(data, grouping, window.ticks, window.width)


def context_of(
    read: inputs.Input, method: type[Method], per: str, table: Any = None, window: int | str | None = None
) -> Context:
    """`table` is what the result should resemble."""
    index = tables.index_of(table) if window else None
    index = index if index is not None and len(index) == read.data.n else None
    y_units, dimensions = units_of(read.columns["y"], read.y_names), None
    if alignment := read.lookup.alignment:
        kept = alignment.coords.to_dataset()
        kept = kept if window else kept.drop_dims(alignment.sample, errors="ignore")
        dimensions = Dimensions(alignment.dims, alignment.sample, kept.coords)
    return Context(
        read.data.form._replace(ticks=NO_TICKS),  # results are in `per`, whatever unit the dates came in
        method,
        read.axis,
        window,
        x_names=read.x_names,
        y_names=read.y_names,
        per=per,
        x_time=times.foremost(read.x_times),
        x_times=read.x_times,
        y_time=read.y_time,
        formula=read.formula,
        library=tables.library_of(table),
        dimensions=dimensions,
        rows=None if index is None else RowIndex(index),
        x_units=units_of(read.columns["x"], read.x_names),
        y_units=per if read.y_time else y_units[0] if len(set(y_units)) == 1 else "",
    )


def _finished(
    estimate: Estimate,
    context: Context,
    method: Method,
    data: Data,
    grouping: Grouping | None = None,
    gives_jax: bool = False,
    window: int | None = None,
) -> Fit:
    report_outcome(estimate, context, data.fields)
    kept = Kept.of(data, method, context.axis, grouping, window) if method.interval_method(0.5) else None
    return Fit(estimate, context, kept, gives_jax)


def check_method(method: object) -> None:
    if not isinstance(method, Method):
        hint = "such as jaxfit.Huber()"
        if isinstance(method, type) and issubclass(method, Method):
            hint = f"{method.__name__}(), with parentheses"
        raise KindError(f"method must be a method's value, {hint}; got {method!r}")


def report_outcome(estimate: Estimate, context: Context, fields: Fields) -> None:
    """Raise for a single failed dataset, and warn once if any did not converge."""
    status, remedies = estimate.status, context.method.remedies
    if isinstance(status, jax.core.Tracer):
        return
    # Under a plain `grad` the status is known, but the fit is traced all the same.
    raises = status.ndim == 0 and not isinstance(estimate.coef, jax.core.Tracer)
    if raises and (code := int(status)) != Status.NOT_CONVERGED:
        if code == Status.DIVERGED and "history" in estimate.extras:  # whoever asked for the run wants to see it
            warnings.warn(remedies[Status.DIVERGED], ConvergenceWarning, stacklevel=4)
        elif code:
            readable = all(getattr(values, "is_fully_addressable", True) for values in fields.values())
            points = {name: np.asarray(values) for name, values in fields.items() if readable}
            raise failures.explain(Status(code), context, int(estimate.n_obs), points)
    elif Status.NOT_CONVERGED in remedies and (stopped := int((status == int(Status.NOT_CONVERGED)).sum())):
        which = f"{stopped:,} of {math.prod(status.shape):,} fits" if status.ndim else "The fit"
        warnings.warn(f"{which} did not converge. {remedies[Status.NOT_CONVERGED]}", ConvergenceWarning, stacklevel=4)
