"""A descent restated for its derivatives: through its steps if their number is fixed, else through its solution."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Estimate, Problem
from jaxfit.methods.shared.residuals import as_vector, from_vector
from jaxfit.methods.stepping.criterion import Criterion
from jaxfit.methods.stepping.loop import Loop
from jaxfit.model import Line
from jaxfit.numerics.floats import Array
from jaxfit.numerics.implicit import as_root_of
from jaxfit.status import Status

if TYPE_CHECKING:
    from jaxfit.methods.descent import Descent

NEARLY_LEVEL = 1e-3
"""A run that stopped short, with a gradient under this, has the derivatives of the solution to about as much."""


def through_steps(method: "Descent", problem: Problem, solution: Estimate) -> Estimate:
    if method.known_steps is None:
        raise TypeError(
            "A derivative through the steps needs steps to be a plain number: close over it, do not trace it"
        )
    criterion = _criterion(method, problem)
    loop = Loop(method, criterion, problem)
    if loop.searches_line:
        raise TypeError(
            "The steps of a line search, which the default optimizer has, have no derivative. For that of the "
            "solution, leave tol above zero. For that of the steps, use an optimizer such as optax.sgd(0.1)"
        )
    end = loop.run_for_derivatives(method.known_steps)
    return criterion.estimate(end.state.line, solution.status).with_extras(**end.outputs)


def through_solution(method: "Descent", problem: Problem, solution: Estimate) -> Estimate:
    """By the implicit function theorem: the gradient stays zero, and a coefficient that a bound holds stays on it."""
    if not method.traits.follows_gradient:
        raise TypeError(
            "An optimizer that decays, constrains or freezes parameters does not end at the minimum of the loss, so "
            "its solution has no derivative. Use tol=0 to go through its steps, or say the same with loss= or bounds="
        )
    causes = method, problem.fields
    # The solution is the same whichever way led to it.
    method = replace(method, optimizer=None, init=None, batch_size=None, standardize=True)
    criterion = _criterion(method, problem)
    solution = lax.stop_gradient(solution)
    found, has_intercept = lax.stop_gradient(criterion.line_of(solution)), criterion.moves_intercept
    gradient_at, box, bounds = jax.grad(criterion.whole_loss), criterion.box, method.bounds
    gradient = lax.stop_gradient(gradient_at(found))

    def equations(unknowns: Array) -> Array:
        line = from_vector(unknowns, has_intercept)
        slopes, offset = gradient_at(line)
        if box is not None and bounds is not None:
            bound = jnp.where(solution.coef <= bounds.low, box.low, box.high)
            slopes = jnp.where(bounds.holds(solution.coef, gradient.coef), line.coef - bound, slopes)
        return as_vector(Line(slopes, offset), has_intercept)

    is_solution = solution.status == int(Status.OK)
    is_solution |= criterion.is_level(found, criterion.unheld(found, gradient), NEARLY_LEVEL)
    if method.loss is None and box is None:
        is_solution &= problem.count >= problem.form.unknowns  # else it is one of many
    unknowns = _known_only_if(is_solution, as_root_of(equations, as_vector(found, has_intercept)), causes)
    logs = {name: _known_only_if(False, log, causes) for name, log in solution.extras.items() if name != "steps"}
    return criterion.estimate(from_vector(unknowns, has_intercept), solution.status).with_extras(**logs)


def _criterion(method: "Descent", problem: Problem) -> Criterion:
    """Which stage solved a dataset shows in its gaps."""
    functions = method.own_functions
    needs_points = not all(one.takes_weights for one in functions) and all(one.can_skip_points for one in functions)
    return Criterion(method, problem, needs_points and ~jnp.all(problem.present), follows_data=True)


@jax.custom_jvp
def _known_only_if(known: Array | bool, value: Array, causes: Any) -> Array:
    """`value`, whose derivative by each of the `causes` is otherwise NaN, and never a plausible zero."""
    return value


@_known_only_if.defjvp
def _known_only_if_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    known, value, _ = primals
    any_change = sum(part.sum().astype(value.dtype) for part in jax.tree.leaves(tangents[2]) if part.dtype.kind == "f")
    return value, tangents[1] + any_change * jnp.where(known, 0, np.nan).astype(value.dtype)
