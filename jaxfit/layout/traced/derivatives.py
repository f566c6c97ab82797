"""Derivatives come from a method's restatement at the solution, never from its iterations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxfit.contract import Estimate, Fields, Method
from jaxfit.layout.compiling import usual_promotion
from jaxfit.layout.kernels.solver import Solver
from jaxfit.layout.traced.executor import Datasets, Executor, Layout
from jaxfit.numerics.floats import Array
from jaxfit.status import Status


def with_derivatives(solve: Callable[[Executor, Any], Estimate], executor: Executor, layout: Layout) -> Estimate:
    """`solve(executor, layout)`, with its derivatives by the data and by the method's numbers."""
    solution = solve(executor._replace(method=lax.stop_gradient(executor.method)), lax.stop_gradient(layout))
    return _attach((executor.form, executor.plan), executor.method, executor.key, layout, solution)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach(static: tuple, method: Method, key: Array, layout: Layout, solution: Estimate) -> Estimate:
    return solution


@_attach.defjvp
@usual_promotion()
def _attach_jvp(static: tuple, primals: tuple, tangents: tuple) -> tuple[Estimate, Estimate]:
    (form, plan), (method, key, layout, solution) = static, primals

    def restated(method: Method, layout: Layout) -> Estimate:
        def revise(datasets: Datasets, solutions: Estimate) -> Estimate:
            stage = plan.stages(method, form, datasets.n)[-1]
            restate = partial(_restated, Solver(form, stage, plan.dtype, method, key))
            return datasets.map(restate, solutions, size=plan.block(stage, datasets.count, datasets.n))

        return layout.revised(revise, lax.stop_gradient(solution))

    return jax.jvp(restated, (method, layout), (tangents[0], tangents[2]))


def _restated(solver: Solver, fields: Fields, solution: Estimate) -> Estimate:
    solved = (solution.status == int(Status.OK)) | (solution.status == int(Status.NOT_CONVERGED))
    solved |= _shows_its_failure(solver, solution)
    usable = solver.problem(fields).present & solved
    method = jax.tree.map(partial(_gate, solved), solver.method)
    again = method.differentiable(solver.problem(jax.tree.map(partial(_gate, usable), fields)), solution)
    estimate = again._replace(
        status=solution.status,
        coef=_lent(solution.coef, again.coef),
        intercept=_lent(solution.intercept, again.intercept),
        extras=solution.extras | again.extras,
        per_point=solution.per_point,
    )
    return solver.as_declared(estimate, len(fields["y"]))


def _shows_its_failure(solver: Solver, solution: Estimate) -> Array | bool:
    """Outputs that outlive a failure keep their derivatives, unless those could overflow and spoil shared inputs."""
    outputs = solver.method.outputs(solver.form)
    kept = [solution.extras[name] for name, output in outputs.items() if output.shows_failure]
    largest = float(jnp.finfo(solver.dtype).max) ** 0.5
    return bool(kept) and jnp.stack([jnp.all(jnp.abs(values) < largest) for values in kept]).all()


def _gate(open_where: Array, value: Array) -> Array:
    """Keeps the NaN of a gap or of a failed fit from flowing back into inputs that others share."""
    open_where = open_where.reshape(open_where.shape + (1,) * (value.ndim - open_where.ndim))
    return jnp.where(open_where, value, lax.stop_gradient(value))


def _lent(precise: Array, restated: Array) -> Array:
    """The solver's coefficients are the more precise; the restatement lends them its derivatives."""
    change = restated - lax.stop_gradient(restated)
    return precise + jnp.where(jnp.isfinite(change), change, 0)
