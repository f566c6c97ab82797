"""The Theil-Sen estimator, with Sen's interval and the Mann-Kendall test."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Cost, Errors, Estimate, Form, Method, Output, Problem, Stage, first_failure
from jaxfit.methods.shared.basis import Basis
from jaxfit.methods.shared.regression import assemble, explained
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.model import Line
from jaxfit.numerics.floats import Array, epsilon, pin
from jaxfit.numerics.pair_slopes import MOST_FOR_ALL_PAIRS, arranged, earlier_equals, slope_probe, slopes_between
from jaxfit.numerics.selection import median, middle_pair, select
from jaxfit.numerics.sums import moments, total
from jaxfit.status import Status

MOST_IN_32_BITS = 2**16
"""More points have more pairs than an int32 counts."""
FLOATS_PER_PAIRING, FLOATS_TO_SORT = 4, 128
"""For each point: times their number where all pairs are formed, and otherwise."""
SPREAD, NUDGE = 6, 1e-4
"""The search spans so many median deviations of some slopes. It starts off them, where rounding blurs counts."""


@dataclass(frozen=True)
class TheilSen(Method):
    """The exact median of the slopes of all pairs of points; the intercept is the median residual (Sen, 1968).

    >>> import jaxfit as jf
    >>> jf.fit([0, 1, 2, 3, 4], [1, 3, 5, 70, 9], jf.TheilSen()).equation()
    'y = 2 x + 1'
    """

    remedies = {Status.INVALID_DATA: "TheilSen has no use for unequal weights, only for 0 (absent) and 1. Try Huber"}

    @property
    def fits_a_mean(self) -> bool:
        return False

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        if form.terms > 1 or not form.intercept:
            raise ValueError("TheilSen fits a straight line in one x, with an intercept. For other models use MM")
        if form.weighting == "sigma":
            raise ValueError("TheilSen uses only the order of the slopes, so sigma has no meaning for it. Try Huber")
        return (
            Stage(
                type(self).solve, Cost(per_point=FLOATS_PER_PAIRING * n if n <= MOST_FOR_ALL_PAIRS else FLOATS_TO_SORT)
            ),
        )

    def outputs(self, form: Form) -> dict[str, Output]:
        return {"pvalue": Output()}

    def solve(self, problem: Problem) -> Estimate:
        return _solve(problem)

    @classmethod
    def interval_method(cls, level: float) -> Method:
        return SenInterval(level)


@dataclass(frozen=True)
class SenInterval(TheilSen):
    level: float

    def outputs(self, form: Form) -> dict[str, Output]:
        return {"bounds": Output((2, 2))}

    def solve(self, problem: Problem) -> Estimate:
        return _solve_bounds(problem, self.level)


class Pairs:
    """The points, and what is needed to rank their slopes."""

    def __init__(self, problem: Problem) -> None:
        if len(problem) > MOST_IN_32_BITS and jax.dtypes.canonicalize_dtype(int) == np.int32:
            raise ValueError("TheilSen cannot count the pairs of over 65,536 points in 32 bits; pass NumPy arrays")
        usable = problem.present & problem.finite
        first = jnp.argmax(usable)
        # Slopes come from the values as given, so that they round as anyone else's would.
        self.origin, self.level = (problem.fields[k][first] * (f"{k}_low" in problem.fields) for k in "xy")
        x, y = (jnp.where(usable, v, np.nan) for v in (problem.x_from(self.origin)[:, 0], problem.y_from(self.level)))
        self.x, self.y = arranged(x, y)
        self.n = problem.count
        self.x_ties, self.y_ties = earlier_equals(self.x), earlier_equals(*arranged(y))
        self.count = (self.n // 2) * (self.n - 1 + self.n % 2) - self.x_ties.sum()
        self.probe = slope_probe(self.x, self.y)

        partner = jnp.arange(len(x)) + (self.n + 1) // 2
        some = slopes_between(self.x, self.y, *(jnp.asarray(v).at[partner].get(mode="fill") for v in (self.x, self.y)))
        centre = jnp.nan_to_num(median(some), posinf=0, neginf=0)
        deviation = jnp.nan_to_num(median(jnp.abs(some - centre)), posinf=0)
        self.spread = SPREAD * deviation + epsilon(x) ** 0.5 * jnp.abs(centre)
        self.guess = centre + NUDGE * self.spread

        weights = jnp.where(problem.present, problem.weights, problem.weights[first])
        self.status = first_failure(
            (self.n < 2, Status.TOO_FEW_POINTS),
            (problem.invalid | (weights != weights[0]).any(), Status.INVALID_DATA),
            (self.count == 0, Status.SINGULAR),
        )

    def sen_variance(self) -> Array:
        """(n (n - 1) (2n + 5) - the same for each run of ties) / 18, summed a point at a time."""
        n = self.n.astype(self.x.dtype)
        ties = [places.astype(n.dtype) for places in (self.x_ties, self.y_ties)]
        return (n * (n - 1) * (2 * n + 5) - sum((6 * t * (t + 2)).sum() for t in ties)) / 18

    def mann_kendall_pvalue(self) -> Array:
        n, zero = self.n.astype(self.x.dtype), jnp.zeros((), self.x.dtype)
        a, b = (places.astype(n.dtype) for places in (self.x_ties, self.y_ties))
        joint = (a * (a - 1)).sum() * (b * (b - 1)).sum() / (n * (n - 1) * jnp.maximum(n - 2, 1))
        variance = self.sen_variance() + joint + 2 * a.sum() * b.sum() / (n * (n - 1))
        falling_or_level = self.probe(zero)[0]
        level = self.y_ties.sum() - earlier_equals(self.x, self.y).sum()
        score = (self.count - falling_or_level) - (falling_or_level - level)
        z = jnp.maximum(jnp.abs(score).astype(n.dtype) - 1, 0) / jnp.sqrt(variance)
        return jnp.where((n > 2) & (level < self.count), lax.erfc(z / 2**0.5), np.nan)


def _solve(problem: Problem) -> Estimate:
    pairs = Pairs(problem)
    slope = middle_pair(pairs.probe, pairs.count, pairs.guess, pairs.spread)[0]
    centre = median(pairs.x, pairs.n)
    origin = (pairs.origin + centre).reshape(1)
    heights = jnp.where(problem.present, problem.y_from(pairs.level) - slope * problem.x_from(origin)[:, 0], np.nan)
    height = median(heights, pairs.n)
    residuals = pin(heights - height)
    scale = jnp.where(pairs.n > 2, median(jnp.abs(residuals), pairs.n) / NORMAL_MAD, np.nan)

    line = Line(slope[None], pairs.level + height)
    basis = Basis.around(problem, origin, line.intercept)
    spread = moments(basis.features(problem), basis.response(problem), None, problem.present).centred().yy
    r2 = explained(total(jnp.where(problem.present, residuals / basis.y_unit, 0) ** 2), spread)
    errors = Errors.unknown(line.coef)
    estimate = assemble(problem.form, origin, line, errors, status=pairs.status, n_obs=pairs.n, scale=scale, r2=r2)
    return estimate.with_extras(pvalue=pairs.mann_kendall_pvalue())


def _solve_bounds(problem: Problem, level: float) -> Estimate:
    pairs = Pairs(problem)
    count = pairs.count.astype(pairs.x.dtype)
    reach = jax.scipy.special.ndtri(0.5 + level / 2) * jnp.sqrt(pairs.sen_variance())
    ranks = jnp.stack([jnp.round((count - reach) / 2), jnp.round((count + reach) / 2) + 1]).astype(int)

    def slope_of(rank: Array) -> Array:
        return select(pairs.probe, jnp.clip(rank, 1, pairs.count), pairs.count, pairs.guess, pairs.spread)[0]

    slopes = jnp.where((reach == reach) & (pairs.n > 2), lax.map(slope_of, ranks), np.nan)
    bounds = jnp.stack([jnp.full_like(slopes, np.nan), slopes])
    return Estimate.of_no_curve(problem, pairs.status).with_extras(bounds=bounds)
