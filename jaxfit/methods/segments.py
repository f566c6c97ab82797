"""All the straight segments in a cloud: sow seeds, grow the most promising, take its points out, and repeat."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Cost, Estimate, Form, Method, Output, Problem, Stage, static
from jaxfit.methods.scan.contrast import best_band
from jaxfit.methods.scan.growth import Growth, Segment, beside, deviation, grow, members_of
from jaxfit.methods.scan.seeds import SEEDS, Seeds, sow
from jaxfit.methods.scan.widths import Widths
from jaxfit.methods.search.consensus import log_sample_count
from jaxfit.methods.search.normalized import Normalized
from jaxfit.methods.shared.geometry import Cloud, Flat, Ray, along
from jaxfit.methods.shared.ties import distinct_share
from jaxfit.numerics.control import choose, only_if, take
from jaxfit.numerics.floats import Array

SLENDERNESS = 6
"""A segment is at least this many thresholds long; anything stubbier is a blob."""
FULLEST = 0.46
"""The largest deviation of a segment, over its threshold. A slice of something wider has 0.58."""
PROMISING = 0.4
"""A seed is grown if it has this share of the surprise that a segment needs."""
SPARE_ATTEMPTS = 8
"""New seeds are sown when this many in a row have grown into nothing."""
POINTS_PER_SOWING, SPARE_SOWINGS = 64, 16
"""The search ends after a fruitless sowing, and one more for this many untried points, up to this many more."""
JUDGED_BANDS = 3
"""A segment is judged at its threshold and at halves of it, this many widths in all."""
MARGINS = (0.5, -1)
"""In thresholds: it is judged to its ends, and short of them, where walls that meet it fill its flanks."""
CLAIM_MARGIN = 2
"""It may claim points this many thresholds past its ends."""
KEY_STRIDE = np.uint32(0x9E3779B9)
"""2³² over the golden ratio, which keeps the keys of the sowings far apart."""
FEWEST_FLOATS = 2**17
CLUTTER = -1


@dataclass(frozen=True)
class Segments(Method):
    threshold: float | None = None
    max_lines: int = static(32)

    _name = "find_lines"

    def __post_init__(self) -> None:
        if self.threshold is not None:
            self._require("threshold", lambda threshold: 0 < threshold < np.inf, "a positive number, or None")
        self._require("max_lines", lambda most: 1 <= most <= 10_000 and most % 1 == 0, "a whole number, 1 to 10,000")

    def stages(self, form: Form, n: int) -> tuple[Stage, ...]:
        return (Stage(_solve, Cost(per_point=SEEDS, per_dataset=FEWEST_FLOATS)),)

    def outputs(self, form: Form) -> dict[str, Output]:
        vectors = Output((int(self.max_lines), form.features + 1))
        return dict.fromkeys(("point", "direction", "start", "end"), vectors) | {
            "count": Output(kind=int),
            "labels": Output(kind=int, per_point=True),
            "threshold": Output((int(self.max_lines),)),
        }


class Extraction(NamedTuple):
    found: Segment
    surprises: jax.Array
    n_lines: Array
    free: Array
    untried: Array
    """Free points that were in no failed attempt, and so may start a seed."""
    sowings: Array
    failed_attempts: Array
    failed_sowings: Array


class Claims(NamedTuple):
    labels: Array
    squared_distances: Array


class Finder:
    def __init__(self, method: Segments, problem: Problem) -> None:
        problem = problem.keeping(problem.finite)
        self.data = Normalized(problem, isotropic=True, thorough=False)
        self.shape, self.key = Ray(problem.form.features), problem.key
        self.all_points, self.most = self.data.cloud_of(problem), int(method.max_lines)
        repeats = distinct_share(self.data.sample.x, self.data.sample.y) < 1
        self.cloud = only_if(repeats, _without_repeats, self.all_points, self.all_points)
        self.widths = Widths.of(self.shape, self.data, self.cloud, method.threshold)
        self.bar = log_sample_count(self.shape, self.cloud.size.astype(problem.y.dtype)) + 1

    def search(self) -> Extraction:
        def goes_on(state: Extraction) -> Array:
            spare = jnp.minimum(state.untried.sum() // POINTS_PER_SOWING, SPARE_SOWINGS)
            return (state.failed_sowings <= spare) & (state.n_lines < self.most)

        vectors = jnp.full((self.most, self.shape.features + 1), np.nan, self.bar.dtype)
        none, zero = Segment(Flat(vectors, vectors), vectors[:, :2], vectors[:, 0]), jnp.zeros((), int)
        present = self.cloud.y == self.cloud.y
        first = Extraction(none, jnp.zeros_like(none.threshold), zero, present, present, zero, zero, zero)
        return lax.while_loop(goes_on, self._sowing, first)

    def _sowing(self, state: Extraction) -> Extraction:
        """Sow seeds among the free points, and grow the promising ones, best first."""
        key = self.key + state.sowings.astype(np.uint32) * KEY_STRIDE
        seeds = sow(self.shape, self.cloud, state.free, state.untried, self.widths, key)
        promises = jnp.where(seeds.surprise > PROMISING * self.bar, seeds.surprise, 0)
        if self.widths.given is None:  # a band wider than noise goes last, as it may lie across several walls
            promises *= jnp.minimum(self.widths.usual / (2 * seeds.width), 1) ** 2

        def left(state: Extraction) -> Array:
            goes_on = (state.n_lines < self.most) & (state.failed_attempts < SPARE_ATTEMPTS)
            return jnp.where(goes_on & state.untried[seeds.start] & state.free[seeds.partner], promises, 0)

        def attempt(state: Extraction) -> Extraction:
            return self._attempt(state, take(seeds, jnp.argmax(left(state))), jnp.any(left(state) > 0))

        first = state._replace(failed_attempts=jnp.zeros_like(state.n_lines))
        first = first._replace(sowings=state.sowings + 1, failed_sowings=state.failed_sowings + 1)
        return lax.while_loop(lambda state: (left(state) > 0).any(), attempt, first)

    def _attempt(self, state: Extraction, seed: Seeds, wanted: Array) -> Extraction:
        widths = self.widths.after(state.found.threshold)
        ends = jnp.stack([-seed.length, seed.length]) / 2
        start = Segment(seed.flat, ends, seed.width if widths.given is None else widths.given)
        growth = grow(self.shape, self.cloud, state.free, start, widths, wanted)
        members = members_of(self.shape, self.cloud, growth.segment) & state.free
        surprise = self._surprise(growth, members, state.free)
        accepted = surprise > self.bar
        place = jnp.where(accepted, state.n_lines, self.most)
        return state._replace(
            found=jax.tree.map(lambda old, new: old.at[place].set(new, mode="drop"), state.found, growth.segment),
            surprises=state.surprises.at[place].set(surprise, mode="drop"),
            n_lines=state.n_lines + accepted,
            free=state.free & ~(members & accepted),
            untried=jnp.logical_and(state.untried, ~members).at[seed.start].set(False),
            failed_attempts=jnp.where(accepted, 0, state.failed_attempts + 1),
            failed_sowings=jnp.where(accepted, 0, state.failed_sowings),
        )

    def _surprise(self, growth: Growth, members: Array, free: Array) -> Array:
        """How far it stands out from its flanks; zero if it is a blob, mostly one gap, or fatter than noise."""
        segment, (flat, ends, threshold) = growth.segment, growth.segment
        length = ends[1] - ends[0]
        is_line = (length > SLENDERNESS * threshold) & (length > 2 * growth.chain.largest_gap)
        if self.widths.given is None:
            noise = deviation(self.shape, self.cloud.keeping(free), segment, members)
            is_line &= noise < FULLEST * jnp.minimum(growth.limit, threshold)
        squared = self.shape.squared_distances(self.cloud, flat)

        def between_ends(margin: Array) -> Array:
            alongside = jnp.where(beside(self.cloud, segment, margin), squared, np.nan)
            return best_band(alongside, free, threshold, JUDGED_BANDS, self.widths.floor, length)[1]

        return jnp.where(is_line, jax.vmap(between_ends)(np.array(MARGINS, length.dtype)).max(), 0)

    def nearest_labels(self, found: Segment, count: Array) -> Array:
        """At a corner, the wall found first has taken points that are nearer the other."""

        def claim(number: Array, claims: Claims) -> Claims:
            segment = take(found, number)
            squared = self.shape.squared_distances(self.all_points, segment.flat)
            near = beside(self.all_points, segment, CLAIM_MARGIN) & (squared <= segment.threshold**2)
            return choose(near & (squared < claims.squared_distances), Claims(number, squared), claims)

        unclaimed = Claims(jnp.full(len(self.cloud.y), CLUTTER, int), jnp.full_like(self.cloud.y, np.inf))
        return lax.fori_loop(0, count, claim, unclaimed).labels

    def refitted(self, found: Segment, count: Array, labels: Array) -> Segment:
        def refit(number: Array, new: Segment) -> Segment:
            flat, _, threshold = take(found, number)
            flat = self.shape.refit(self.all_points, flat, labels == number)
            largest = flat.vector[jnp.argmax(jnp.abs(flat.vector))]
            flat = flat._replace(vector=flat.vector * jnp.sign(largest))
            positions = jnp.where(labels == number, along(self.all_points, flat), np.nan)
            ends = jnp.stack([jnp.nanmin(positions), jnp.nanmax(positions)])
            return jax.tree.map(lambda old, one: old.at[number].set(one), new, Segment(flat, ends, threshold))

        return lax.fori_loop(0, count, refit, found)


def _without_repeats(cloud: Cloud) -> Cloud:
    """A point repeated is one point's evidence of a line."""
    order = jnp.lexsort(cloud.coordinates)
    ordered = cloud.coordinates[:, order]
    repeated = jnp.append(False, (ordered[:, 1:] == ordered[:, :-1]).all(axis=0))
    return cloud.keeping(~jnp.zeros_like(repeated).at[order].set(repeated))


def _solve(method: Segments, problem: Problem) -> Estimate:
    finder = Finder(method, problem)
    last = finder.search()
    found = take(last.found, jnp.argsort(-last.surprises))
    labels = finder.nearest_labels(found, last.n_lines)
    (points, directions), ends, thresholds = finder.refitted(found, last.n_lines, labels)

    basis = finder.data.basis
    point, start, end = (
        jnp.append(basis.origin, basis.level) + basis.y_unit * (points + distance * directions)
        for distance in (0, ends[:, :1], ends[:, 1:])
    )
    estimate = Estimate.of_no_curve(problem, jnp.zeros_like(last.n_lines))._replace(per_point={"labels": labels})
    return estimate.with_extras(
        count=last.n_lines, point=point, direction=directions, start=start, end=end, threshold=thresholds * basis.y_unit
    )
