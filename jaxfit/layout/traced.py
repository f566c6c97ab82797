"""Fits of tracers and of arrays that live on devices: one traceable program for the whole layout."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import RETRY, Data, Fields, Form, Grouping, Method, Problem
from jaxfit.layout.compiling import call_traceable, usual_promotion
from jaxfit.layout.devices import Placement, placed, placement_of
from jaxfit.layout.flat import PER_POINT_RESULTS, Estimate, blank_failure, flat, typed
from jaxfit.layout.grouping import Bucket, buckets, places_in_group
from jaxfit.layout.job import chunk_points
from jaxfit.numerics.control import only_if, take
from jaxfit.numerics.floats import Array
from jaxfit.status import Status


def solve_traced(data: Data, method: Method, key: Array, grouping: Grouping | None, window: int | None) -> Estimate:
    arrangement: Any = None
    if grouping is not None and window is None:
        arrangement = list(buckets(grouping, method.tolerates_padding))
    elif grouping is not None:
        arrangement = places_in_group(grouping.codes)
    arrangement = jax.tree.map(lambda numbers: numbers.astype(np.int32), arrangement)
    static = data.form, data.batch, window, placement_of(data)
    return call_traceable(_fit, static, (method, key, data.fields, arrangement))  # type: ignore[no-any-return]


def _fit(form: Form, batch: tuple[int, ...], window: int | None, placement: Placement | None, *arguments: Any) -> Any:
    rank = len(batch)
    # A loop over chunks would gather an array whose sharding is not known while tracing.
    chunked = placement.is_batch_only if placement else jax.device_count() == 1

    def solve_local(method: Method, key: Array, fields: Fields, arrangement: Any) -> Estimate:
        def solve(dataset: Fields) -> Estimate:
            return _solve(method, Problem(dataset, key, form))

        def chunk_size(n: int, points: int) -> int:
            chunk = chunk_points(method.stages(form, n)[-1], jax.default_backend())
            return max(chunk // points, 1) if chunked else 2**62

        def solve_series(series: Fields) -> Estimate:
            if window is not None:
                return _solve_windows(solve, series, window, arrangement, chunk_size(window, window))
            if arrangement is not None:
                return _solve_groups(solve, series, arrangement, chunk_size)
            return solve(series)

        n = fields["y"].shape[-1]
        return _over_batch(solve_series, fields, rank, chunk_size(n, n * (window or 1)))

    return placed(solve_local, placement, rank, *arguments)


def _map(function: Callable, items: Any, chunk: int) -> Any:
    count = len(jax.tree.leaves(items)[0])
    if count <= 2 * chunk:
        return jax.vmap(function)(items)
    # A remainder would be compiled a second time.
    size = next((size for size in range(chunk, chunk // 4, -1) if count % size == 0), chunk)
    return lax.map(function, items, batch_size=size)


def _over_batch(function: Callable, fields: Fields, rank: int, chunk: int) -> Estimate:
    if rank == 0:
        return function(fields)  # type: ignore[no-any-return]
    size = max(len(values) for values in fields.values()) if all(map(len, fields.values())) else 0
    own = {name: values for name, values in fields.items() if len(values) == size}
    shared = {name: values[0] for name, values in fields.items() if name not in own}
    inner = math.prod(np.broadcast_shapes(*(values.shape[1:rank] for values in fields.values())))

    def solve(row: Fields) -> Estimate:
        return _over_batch(function, row | shared, rank - 1, chunk)

    return _map(solve, own, max(chunk // max(inner, 1), 1))  # type: ignore[no-any-return]


def _solve_windows(solve: Callable, series: Fields, window: int, arrangement: Any, chunk: int) -> Estimate:
    n = len(series["y"])
    order, places = arrangement or (jnp.arange(n), jnp.arange(n))
    series = take(series, order) if arrangement else series

    def solve_ending(end_and_place: tuple[Array, Array]) -> Estimate:
        end, place = end_and_place
        points = {
            name: lax.dynamic_slice_in_dim(v, jnp.maximum(end - window + 1, 0), window) for name, v in series.items()
        }
        estimate = solve(points | {"y": jnp.where(place >= window - 1, points["y"], np.nan)})
        return estimate | {"status": jnp.where(place >= window - 1, estimate["status"], int(Status.TOO_FEW_POINTS))}

    estimates = _map(solve_ending, (jnp.arange(n), places), chunk)
    return take(estimates, jnp.argsort(order)) if arrangement else estimates  # type: ignore[no-any-return]


def _solve_groups(solve: Callable, series: Fields, arrangement: list[Bucket], chunk_size: Callable) -> Estimate:
    n, size = len(series["y"]), sum(len(bucket.groups) for bucket in arrangement)
    estimate: Estimate = {}
    for bucket in arrangement:
        fields, length = take(series, bucket.rows), bucket.rows.shape[1]
        fields["y"] = jnp.where(bucket.rows >= 0, fields["y"], np.nan)
        for name, values in _map(solve, fields, chunk_size(length, length)).items():
            per_point = name in PER_POINT_RESULTS
            whole = estimate.get(name, jnp.zeros((n,) if per_point else (size, *values.shape[1:]), values.dtype))
            places = bucket.rows if per_point else bucket.groups
            estimate[name] = whole.at[places].set(values, mode="drop", wrap_negative_indices=False)
    return estimate


@jax.custom_jvp
@usual_promotion()
def _solve(method: Method, problem: Problem) -> Estimate:
    first, *later = (stage for stage in method.stages(problem.form, len(problem)) if not stage.shortcut)
    estimate = flat(first.solve(method, problem))
    for stage in later:
        estimate = only_if(
            estimate["status"] == RETRY,
            partial(lambda stage, p: flat(stage.solve(method, p)), stage),
            problem,
            estimate,
        )
    return blank_failure(estimate)


@_solve.defjvp
@usual_promotion()
def _solve_jvp(primals: tuple[Method, Problem], tangents: tuple) -> tuple[Estimate, Estimate]:
    """Derivatives come from the method's restatement at the solution, never from its iterations."""
    solution = _solve(*lax.stop_gradient(primals))
    solved = (solution["status"] == int(Status.OK)) | (solution["status"] == int(Status.NOT_CONVERGED))
    usable = primals[1].present & solved

    def gate(open_where: Array, value: Array) -> Array:
        """Keeps the NaN of a gap or of a failed fit from flowing back into inputs that others share."""
        return jnp.where(
            open_where.reshape(open_where.shape + (1,) * (value.ndim - open_where.ndim)),
            value,
            lax.stop_gradient(value),
        )

    def restated(method: Method, problem: Problem) -> Estimate:
        method = jax.tree.map(partial(gate, solved), method)
        problem = Problem(jax.tree.map(partial(gate, usable), problem.fields), problem.key, problem.form)
        estimate = solution | flat(method.differentiable(problem, typed(solution)))
        # The solver's coefficients are the more precise; the restatement lends them its derivatives.
        for name in ("coef", "intercept"):
            change = estimate[name] - lax.stop_gradient(estimate[name])
            estimate[name] = solution[name] + jnp.where(jnp.isfinite(change), change, 0)
        return blank_failure(estimate | {"status": solution["status"]})

    return jax.jvp(restated, primals, tangents)  # type: ignore[no-any-return]
