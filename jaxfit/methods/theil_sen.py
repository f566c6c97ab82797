"""The Theil-Sen estimator, with Sen's interval and the Mann-Kendall test."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Cost, Errors, Estimate, Form, Method, Output, Problem, Stage, first_failure, static
from jaxfit.inference.student import critical_value, two_sided_p
from jaxfit.methods.shared.basis import Basis
from jaxfit.methods.shared.ranks import noise_of_ranks
from jaxfit.methods.shared.regression import assemble, explained
from jaxfit.methods.shared.residuals import NORMAL_MAD
from jaxfit.methods.shared.timeline import Timeline
from jaxfit.model import Line
from jaxfit.numerics.columns import picked
from jaxfit.numerics.floats import Array, epsilon, pin
from jaxfit.numerics.pair_slopes import MOST_FOR_ALL_PAIRS, arranged, earlier_equals, slope_probe, slopes_between
from jaxfit.numerics.selection import median, middle_pair, select
from jaxfit.numerics.sums import moments, total
from jaxfit.status import Status

MOST_IN_32_BITS = 2**16
"""More points have more pairs than an int32 counts."""
FLOATS_PER_PAIRING, FLOATS_TO_SORT = 4, 128
"""For each point: times their number where all pairs are formed, and otherwise."""
LONGEST_PERIOD, FLOATS_PER_SEASON = 10**6, 8
"""Each season has a few sums, whether it has points or not."""
SPREAD, NUDGE = 6, 1e-4
"""The search spans so many median deviations of some slopes. It starts off them, where rounding blurs counts."""


@dataclass(frozen=True)
class TheilSen(Method):
    """The exact median of the slopes of all pairs of points; the intercept is the median residual (Sen, 1968).

    `period=12` compares only points 12 steps apart, or a multiple: the seasonal slope and test (Hirsch, Slack and
    Smith, 1982). `cov="ar1"` widens the test and the interval for noise that is correlated from step to step.

    >>> import jaxfit as jf
    >>> jf.fit([0, 1, 2, 3, 4], [1, 3, 5, 70, 9], jf.TheilSen()).equation()
    'y = 2 x + 1'
    """

    period: int | None = static(None)
    cov: str = static("classic")

    remedies = {
        Status.INVALID_DATA: "TheilSen has no use for unequal weights, only for 0 (absent) and 1: try Huber. "
        "With a period, it also needs evenly spaced dates, as months are, and no gap far longer than the data",
        Status.TOO_FEW_POINTS: "Too few points: no two are in one season. The data must span more than a period",
    }

    def __post_init__(self) -> None:
        self._require_choice("cov", "classic", "ar1")
        if isinstance(self.period, jax.core.Tracer):
            raise TypeError("TheilSen: period selects code, so it cannot be traced")
        if self.period is not None:
            expected = f"a whole number of steps from 1 to {LONGEST_PERIOD:,}"
            self._require("period", lambda period: 1 <= period <= LONGEST_PERIOD and period % 1 == 0, expected)
            if not isinstance(self.period, int | np.integer):
                object.__setattr__(self, "period", int(self.period))

    @property
    def fits_a_mean(self) -> bool:
        return False

    @property
    def counts_steps(self) -> bool:
        return self.period is not None or self.cov == "ar1"

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        if form.terms > 1 or not form.intercept:
            raise ValueError("TheilSen fits a straight line in one x, with an intercept. For other models use MM")
        if form.weighting == "sigma":
            raise ValueError("TheilSen uses only the order of the slopes, so sigma has no meaning for it. Try Huber")
        per_point = FLOATS_PER_PAIRING * n if n <= MOST_FOR_ALL_PAIRS else FLOATS_TO_SORT
        return (Stage(type(self).solve, Cost(per_point, FLOATS_PER_SEASON * (self.period or 0))),)

    def outputs(self, form: Form) -> dict[str, Output]:
        return {"pvalue": Output()} | ({"dof": Output()} if self.cov == "ar1" else {})

    def solve(self, problem: Problem) -> Estimate:
        return _solve(problem, self)

    def interval_method(self, level: float) -> Method:
        return SenInterval(self.period, self.cov, level)


@dataclass(frozen=True)
class SenInterval(TheilSen):
    level: float = 0.95

    def outputs(self, form: Form) -> dict[str, Output]:
        return {"bounds": Output((2, 2))}

    def solve(self, problem: Problem) -> Estimate:
        return _solve_bounds(problem, self)


class Pairs:
    """The points, and what is needed to rank their slopes. With a period, a pair is two points of one season."""

    def __init__(self, problem: Problem, method: TheilSen) -> None:
        if len(problem) > MOST_IN_32_BITS and jax.dtypes.canonicalize_dtype(int) == np.int32:
            raise ValueError("TheilSen cannot count the pairs of over 65,536 points in 32 bits; pass NumPy arrays")
        usable = problem.present & problem.finite
        first = jnp.argmax(usable)
        # Slopes come from the values as given, so that they round as anyone else's would.
        self.origin, self.level = (problem.fields[k][first] * (f"{k}_low" in problem.fields) for k in "xy")
        x, y = (jnp.where(usable, v, np.nan) for v in (problem.x_from(self.origin)[:, 0], problem.y_from(self.level)))
        self.period, self.n = method.period, problem.count
        self.timeline = Timeline.of(problem) if self.period or method.cov == "ar1" else Timeline(None, None)
        self.row_x, self.row_seasons = x, self.timeline.seasons(len(x), self.period) if self.period else None

        keys = [] if self.row_seasons is None else [jnp.where(usable, self.row_seasons.astype(x.dtype), np.nan)]
        *seasons, self.x, self.y = arranged(*keys, x, y)
        self.seasons = seasons[0] if seasons else None
        self.x_ties, self.y_ties = earlier_equals(*seasons, self.x), earlier_equals(*arranged(*keys, y))
        self.both_tie = earlier_equals(*seasons, self.x, self.y)
        self.sizes = self._by_season((self.x == self.x).astype(int))
        all_pairs = ((self.sizes // 2) * (self.sizes - 1 + self.sizes % 2)).sum()
        self.count = all_pairs - self.x_ties.sum()
        self.probe = slope_probe(self.x, self.y, self.seasons)

        some = self._some_slopes()
        centre = jnp.nan_to_num(median(some), posinf=0, neginf=0)
        deviation = jnp.nan_to_num(median(jnp.abs(some - centre)), posinf=0)
        self.spread = SPREAD * deviation + epsilon(x) ** 0.5 * jnp.abs(centre)
        self.guess = centre + NUDGE * self.spread

        weights = jnp.where(problem.present, problem.weights, problem.weights[first])
        has_no_seasons = ~self.timeline.is_even if self.period else False
        self.status = first_failure(
            (self.n < 2, Status.TOO_FEW_POINTS),
            (problem.invalid | (weights != weights[0]).any() | has_no_seasons, Status.INVALID_DATA),
            (all_pairs == 0, Status.TOO_FEW_POINTS),
            (self.count == 0, Status.SINGULAR),
        )

    def _by_season(self, values: Array) -> Array:
        """The sum for each season, of values that belong to arranged points."""
        if self.seasons is None:
            return values.sum(keepdims=True)
        return jax.ops.segment_sum(values, jnp.nan_to_num(self.seasons, nan=-1).astype(int), self.period)

    def _some_slopes(self) -> Array:
        """Between points that are about half a season's length apart."""
        reach = (self.sizes.max() + 1) // 2
        if self.period and len(self.x) <= MOST_FOR_ALL_PAIRS:  # not sorted, so the seasons take turns
            reach *= self.period
        partner = jnp.arange(len(self.x)) + reach
        slopes = slopes_between(self.x, self.y, *(picked(v, partner, np.nan) for v in (self.x, self.y)))
        if self.seasons is None:
            return slopes
        return jnp.where(picked(self.seasons, partner, np.nan) == self.seasons, slopes, np.nan)

    def middle(self) -> Array:
        """The median of x, as an origin."""
        return (self.origin + median(self.x, self.n)).reshape(1)

    def median_slope(self) -> Array:
        return middle_pair(self.probe, self.count, self.guess, self.spread)[0]

    def sen_variance(self) -> Array:
        """(n (n - 1) (2n + 5) - the same for each run of ties) / 18, summed a point at a time, and over seasons."""
        n = self.sizes.astype(self.x.dtype)
        ties = [places.astype(n.dtype) for places in (self.x_ties, self.y_ties)]
        return ((n * (n - 1) * (2 * n + 5)).sum() - sum((6 * t * (t + 2)).sum() for t in ties)) / 18

    def mann_kendall_z(self) -> Array:
        """The size of the score in deviations, for independent noise."""
        n, zero = self.sizes.astype(self.x.dtype), jnp.zeros((), self.x.dtype)
        a, b = (places.astype(n.dtype) for places in (self.x_ties, self.y_ties))
        triples = self._by_season(a * (a - 1)) * self._by_season(b * (b - 1)) / jnp.maximum(n - 2, 1)
        joint = (triples + 2 * self._by_season(a) * self._by_season(b)) / jnp.maximum(n * (n - 1), 1)
        falling_or_level = self.probe(zero)[0]
        level = self.y_ties.sum() - self.both_tie.sum()
        score = (self.count - falling_or_level) - (falling_or_level - level)
        z = jnp.maximum(jnp.abs(score).astype(n.dtype) - 1, 0) / jnp.sqrt(self.sen_variance() + joint.sum())
        return jnp.where((self.n > 2) & (level < self.count), z, np.nan)

    def widening(self, heights: Array) -> tuple[Array, Array]:
        """What serial correlation multiplies the score's deviation by, and the degrees of freedom that it leaves."""
        inflation, dof = noise_of_ranks(self.timeline, self.row_x, heights, self.row_seasons)
        return jnp.sqrt(inflation[1, 1]), dof


def _heights(problem: Problem, origin: Array, level: Array, slope: Array) -> Array:
    """Above the line with this slope through (origin, level); NaN at absent points."""
    return jnp.where(problem.present, problem.y_from(level) - slope * problem.x_from(origin)[:, 0], np.nan)


def _solve(problem: Problem, method: TheilSen) -> Estimate:
    pairs = Pairs(problem, method)
    slope = pairs.median_slope()
    origin = pairs.middle()
    heights = _heights(problem, origin, pairs.level, slope)
    height = median(heights, pairs.n)
    residuals = pin(heights - height)
    scale = jnp.where(pairs.n > 2, median(jnp.abs(residuals), pairs.n) / NORMAL_MAD, np.nan)

    line = Line(slope[None], pairs.level + height)
    basis = Basis.around(problem, origin, line.intercept)
    spread = moments(basis.features(problem), basis.response(problem), None, problem.present).centred().yy
    r2 = explained(total(jnp.where(problem.present, residuals / basis.y_unit, 0) ** 2), spread)
    errors = Errors.unknown(line.coef)
    estimate = assemble(problem.form, origin, line, errors, status=pairs.status, n_obs=pairs.n, scale=scale, r2=r2)
    z = pairs.mann_kendall_z()
    if method.cov == "classic":
        return estimate.with_extras(pvalue=lax.erfc(z / 2**0.5))
    widening, dof = pairs.widening(heights)
    return estimate.with_extras(pvalue=two_sided_p(z / widening, dof), dof=dof)


def _solve_bounds(problem: Problem, method: SenInterval) -> Estimate:
    pairs = Pairs(problem, method)
    count = pairs.count.astype(pairs.x.dtype)
    if method.cov == "classic":
        deviations: Array = jax.scipy.special.ndtri(0.5 + method.level / 2)
    else:
        widening, dof = pairs.widening(_heights(problem, pairs.middle(), pairs.level, pairs.median_slope()))
        deviations = critical_value(method.level, dof) * widening
    reach = deviations * jnp.sqrt(pairs.sen_variance())
    within = jnp.minimum(reach, count)
    ranks = jnp.stack([jnp.round((count - within) / 2), jnp.round((count + within) / 2) + 1]).astype(int)

    def slope_of(rank: Array) -> Array:
        return select(pairs.probe, jnp.clip(rank, 1, pairs.count), pairs.count, pairs.guess, pairs.spread)[0]

    slopes = jnp.where((reach == reach) & (pairs.n > 2), lax.map(slope_of, ranks), np.nan)
    bounds = jnp.stack([jnp.full_like(slopes, np.nan), slopes])
    return Estimate.of_no_curve(problem, pairs.status).with_extras(bounds=bounds)
