"""Random sample consensus."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxfit.contract import (
    RETRY,
    Cost,
    Errors,
    Estimate,
    Form,
    Method,
    Output,
    Problem,
    Stage,
    first_failure,
    static,
    with_shortcut,
)
from jaxfit.methods.least_squares import LeastSquares
from jaxfit.methods.orthogonal import Orthogonal, orthogonal_estimate
from jaxfit.methods.search import consensus
from jaxfit.methods.search.least_scale import closeness
from jaxfit.methods.search.normalized import Normalized, check_terms, subsample_size
from jaxfit.methods.search.rare import exchange_lone_points
from jaxfit.methods.search.review import reviewed
from jaxfit.methods.search.threshold import LADDER, find_threshold
from jaxfit.methods.search.widening import at_edge, for_crowded_edge, for_uneven_noise, say_of_edge
from jaxfit.methods.shared.geometry import Cloud, Flat, Graph, Plane
from jaxfit.methods.shared.regression import explained, is_determined, is_sound, residual_deviation
from jaxfit.model import Line
from jaxfit.numerics.control import take
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.sums import count_of, product
from jaxfit.status import Status

FEWEST_POINTS = 128
"""A dataset costs at least as much as this many points, since its hypotheses must be drawn all the same."""
WIDEST = 0.4
"""A threshold is kept within this power of the range of floats, so that its square is finite and not zero."""
AT_THRESHOLD = 64
"""A point this many roundings beyond the threshold was exactly at it, and stays in."""


@dataclass(frozen=True)
class Ransac(Method):
    """Fit the points within `threshold` of the best line through a random minimal sample (Fischler and Bolles, 1981).

    Samples are scored by truncated squared error, and drawn until one of inliers alone has probability `confidence`.
    `threshold` is in y's units; None finds it from the data. `distance` is "vertical" or "orthogonal".

    >>> import jaxfit as jf
    >>> jf.fit(range(8), [1, 3, 5, 70, 9, 11, -40, 15], jf.Ransac()).equation()
    'y = 2 x + 1'
    """

    threshold: float | None = None
    distance: str = static("vertical")
    confidence: float = 0.999
    max_hypotheses: int = 10_000

    remedies = {
        Status.NO_CONSENSUS: "No fit has inliers that determine every coefficient, beyond the points that define it. "
        "Add points, or a wider threshold",
        Status.NOT_CONVERGED: "max_hypotheses ran out before confidence was reached. Raise it, or the threshold",
    }

    def __post_init__(self) -> None:
        if self.threshold is not None:
            self._require("threshold", lambda threshold: 0 < threshold < np.inf, "a positive number, or None")
        self._require_choice("distance", "vertical", "orthogonal")
        self._require("confidence", lambda confidence: 0 < confidence < 1, "between 0 and 1, exclusive")
        self._require("max_hypotheses", lambda most: 1 <= most <= 10**7 and most % 1 == 0, "a whole number, 1 to 10⁷")

    @property
    def fits_a_mean(self) -> bool:
        return self.distance == "vertical"

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        check_terms("Ransac", form)
        if self.distance == "orthogonal":
            Orthogonal().stages(form, n)
        scored = consensus.ROUND * form.terms**2
        thresholds = len(LADDER) if self.threshold is None else 1
        stages = with_shortcut(_solve, Cost(per_point=thresholds * scored, per_dataset=FEWEST_POINTS * scored))
        return stages if self.threshold is None or n > subsample_size(form) else stages[1:]

    def outputs(self, form: Form) -> dict[str, Output]:
        geometry = Orthogonal().outputs(form) if self.distance == "orthogonal" else {}
        return geometry | {
            "inliers": Output(kind=bool, per_point=True),
            "n_fitted": Output(kind=int),
            "threshold": Output(),
            "widening": Output(),
        }

    def differentiable(self, problem: Problem, estimate: Estimate) -> Estimate:
        """The inliers stay the same under a small change, so this is the derivative of the fit to them."""
        inliers = problem.keeping(estimate.per_point["inliers"])
        plain = (Orthogonal() if self.distance == "orthogonal" else LeastSquares()).differentiable(inliers, estimate)
        return self._widened(inliers, plain, estimate.extras["widening"])._replace(n_obs=estimate.n_obs)

    def _widened(self, inliers: Problem, estimate: Estimate, factor: Array) -> Estimate:
        if self.threshold is None:  # the band was made wide enough for the loudest noise
            factor *= for_uneven_noise(inliers, estimate)
        return estimate._replace(errors=Errors(*(part * factor for part in estimate.errors)))


def _solve(method: Ransac, problem: Problem, thorough: bool) -> Estimate:
    form, orthogonal = problem.form, method.distance == "orthogonal"
    data, shape = (
        Normalized(problem, orthogonal, thorough),
        (Plane if orthogonal else Graph)(form.terms, form.intercept),
    )
    status, unusual = data.status(), data.incomplete
    sample, most = data.sample.keeping(status == 0), jnp.where(status == 0, method.max_hypotheses, 0)

    def wanted_for(flat: Flat, threshold: Array) -> Array:
        inliers = consensus.count_within(shape.squared_distances(sample, flat), threshold)
        return consensus.needed(shape, inliers, sample.size, method.confidence)

    if method.threshold is None:
        search = partial(find_threshold, shape, data, confidence=method.confidence, most=most, thorough=thorough)
        found, fill = reviewed(shape, data, sample, search, thorough)
        flat, threshold = found.structure.flat, found.threshold
        wanted, unusual = wanted_for(flat, threshold), unusual | found.doubtful & (status == 0)
    else:
        threshold = method.threshold / data.basis.y_unit
        threshold = jnp.clip(
            threshold, *(float(jnp.finfo(threshold.dtype).max) ** power for power in (-WIDEST, WIDEST))
        )
        best, _, _, wanted = consensus.search(
            shape, sample, problem.key, threshold[None], lambda best: wanted_for(take(best, 0), threshold), most
        )
        flat, fill = take(best, 0), None

    def points_of(cloud: Cloud) -> Cloud:
        return cloud if fill is None else cloud.keeping(cloud.y != fill)

    reach = threshold * (1 + AT_THRESHOLD * epsilon(threshold))
    flat = consensus.settle(shape, lambda: points_of(sample), flat, reach)
    if isinstance(shape, Graph) and form.terms > 1:
        flat = exchange_lone_points(shape, points_of(sample), flat, partial(closeness, reach=reach))
    if len(sample.y) < len(problem) or form.terms > 1:
        flat = consensus.settle(shape, lambda: points_of(data.cloud_of(problem)), flat, reach)
    squared = shape.squared_distances(points_of(data.cloud_of(problem)), flat)
    inliers, edge = squared <= reach**2, at_edge(squared, threshold)
    if isinstance(shape, Graph):
        estimate = _vertical_estimate(shape, data, flat, inliers)
    else:
        estimate = orthogonal_estimate(problem.keeping(inliers))

    fitted = estimate.n_obs
    widening = for_crowded_edge(count_of(edge).astype(threshold.dtype) / fitted.astype(threshold.dtype))
    if method.threshold is None:
        widening = jnp.fmax(widening, for_crowded_edge(say_of_edge(problem, estimate, inliers, edge)))
    outcome = first_failure(
        ((fitted <= shape.sample_size) | (estimate.status != 0), Status.NO_CONSENSUS),
        (wanted > method.max_hypotheses, Status.NOT_CONVERGED),
    )
    estimate = method._widened(problem.keeping(inliers), estimate, widening)._replace(
        status=jnp.where(unusual & (not thorough), RETRY, jnp.where(status == 0, outcome, status)),
        n_obs=problem.count,
        per_point={"inliers": inliers},
    )
    threshold = threshold * data.basis.y_unit if method.threshold is None else jnp.asarray(method.threshold)
    return estimate.with_extras(n_fitted=fitted, threshold=threshold, widening=widening)


def _vertical_estimate(shape: Graph, data: Normalized, flat: Flat, inliers: Array) -> Estimate:
    problem, basis = data.problem, data.basis
    fit, sums = shape.regress(data.cloud_of(problem), flat, inliers)
    pilot = shape.line(flat)
    shift = flat.point[:-1]
    line = Line(pilot.coef + fit.line.coef, pilot.intercept + (fit.line.intercept - product(shift, fit.line.coef)))
    scale = residual_deviation(fit.rss, sums.n_obs - shape.sample_size)
    errors = fit.errors._replace(level_root=fit.errors.level_root - product(shift, fit.errors.root))
    errors = errors.times(basis.noise_level(problem, scale))
    sound = is_sound(line, errors, scale, sums.n_obs > shape.sample_size)
    status = first_failure((~(is_determined(jnp.diagonal(sums.xx), fit.errors.root) & sound), Status.NO_CONSENSUS))
    estimate = basis.estimate(problem, line, errors, scale=scale, r2=explained(fit.rss, fit.tss), status=status)
    return estimate._replace(n_obs=sums.n_obs.astype(int))
