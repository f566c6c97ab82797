"""Least squares over more data than fits in memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxfit import inputs, layout
from jaxfit.contract import NO_TICKS, Method
from jaxfit.fitted import Fit
from jaxfit.fitted.minimum import check_min_points, with_min_points
from jaxfit.fitting import DEFAULT_METHOD, check_method, context_of, report_outcome
from jaxfit.forking import refuse_if_forked
from jaxfit.inputs.values import as_key
from jaxfit.inputs.weights import common_weight
from jaxfit.numerics.floats import Array
from jaxfit.report.failures import invalid_value
from jaxfit.status import FitError, Status


def fit_stream(
    chunks: Iterable[tuple],
    method: Method = DEFAULT_METHOD,
    *,
    degree: int = 1,
    intercept: bool = True,
    min_points: int | None = None,
    per: str = "day",
    progress: bool | None = None,
) -> Fit:
    """Fit one dataset in one pass over chunks of (x, y) or (x, y, weights), in float64 and constant memory.

    An error about a chunk gives its number, counted from 0.

    >>> fit_stream([([1, 2], [2.1, 3.9]), ([3, 4], [6.2, 7.8])]).equation()
    'y = 1.94 x + 0.15'
    """
    refuse_if_forked()
    check_method(method)
    check_min_points(min_points or 0)
    parts = _read(chunks, {"degree": degree, "intercept": intercept, "per": per})
    first = next(parts, None)
    if first is None:
        raise FitError(
            "Too few points: the stream was empty. Has its iterator been used already?", Status.TOO_FEW_POINTS
        )
    inputs.check_per(first, per)
    solver, form = method.prepared(), first.data.form
    stage = solver.stages(form, 2**62)[-1]
    if stage.summary is None:
        raise ValueError(f"fit_stream reads the data once, which only LeastSquares(cov='classic') can do; got {method}")
    with layout.Stream(first.data, solver, stage, as_key(0), progress) as stream:
        weight: Array = np.zeros(())
        for part in itertools.chain([first], parts):
            stream.add(part.data)
            own = common_weight(part.data.fields.get("weights", np.ones(1)))
            weight = own if weight == 0 else weight if own in (0, weight) else np.array(np.nan)
        estimate = with_min_points(stream.estimate(), min_points or 0)
    if weight != 1 or form.weighting:
        estimate.extras["weight"], form = np.asarray(weight, float), form._replace(weighting="weights")
    context = context_of(first, type(method), per)._replace(form=form._replace(ticks=NO_TICKS))
    report_outcome(estimate, context, {})
    return Fit(estimate, context)


def _read(chunks: Iterable[tuple], options: dict[str, Any]) -> Iterator[inputs.Input]:
    """The chunks that hold points, each checked against the first."""
    expected = None
    for number, chunk in enumerate(chunks):
        try:
            part = _read_one(chunk, options)
            if _has_no_x(part):  # nor then any kind of time to compare
                continue
            expected = expected or _describe(part)
            if _describe(part) != expected:
                raise ValueError(f"x has {_describe(part)}, but earlier chunks had {expected}")
        except FitError as error:
            raise FitError(f"chunk {number}: {error.cause}", error.status, error.remedy, error.point) from None
        except (TypeError, ValueError) as error:
            raise type(error)(f"chunk {number}: {error}") from None
        yield part


def _has_no_x(part: inputs.Input) -> bool:
    x = part.data.fields["x"]
    return bool(np.isnan(x[:1]).all() and np.isnan(x).all())


def _describe(part: inputs.Input) -> str:
    features = part.data.form.features
    names = f" {part.x_names}" if features > 1 and part.x_names else ""
    kinds = [time or "numbers" for time in part.x_times]
    return f"{features} column{'s' * (features > 1)}{names} of {', '.join(kinds if any(part.x_times) else kinds[:1])}"


def _read_one(chunk: Any, options: dict[str, Any]) -> inputs.Input:
    if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
        raise ValueError(f"a chunk must be (x, y) or (x, y, weights); got a {type(chunk).__name__}")
    given = {
        name: part
        for name, part in zip(("x", "y", "weights"), chunk, strict=False)
        if part is not None or name != "weights"
    }
    given = {name: np.asarray(part) if hasattr(part, "sharding") else part for name, part in given.items()}
    part = inputs.prepare(given, table=None, axis=-1, **options)
    part.data.fields.update({name: np.asarray(values) for name, values in part.data.fields.items()})  # Dask's
    if part.data.batch:
        raise ValueError(f"y must be (n,), as a stream is one dataset; got {np.shape(chunk[1])}")
    if error := invalid_value(part.data.fields):
        raise error
    return part
