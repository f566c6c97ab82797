"""The shapes that robust methods fit: how to draw one through points, measure from it, and refit it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Problem
from jaxfit.methods.shared.basis import Basis
from jaxfit.methods.shared.regression import Regression, regress, with_constant
from jaxfit.model import Line
from jaxfit.numerics.control import choose
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.linalg import general_position, one_at_a_time
from jaxfit.numerics.sums import Moments, count_of, moments, product

SETTLED = 1e-10
"""Refitting ends when it moves the shape by less than this share of the noise."""
DEPENDENT = 2 / 3
"""A row is dependent if the others cancel this share of its digits."""
BLUR, FINEST = 16, 0.3
"""A distance is unsure by so many roundings, and by this power of the least float, whose square can be divided by."""


class Cloud(NamedTuple):
    """Points (x, y) in coordinates of order one. Absent points have a y of NaN, and so are near no shape."""

    x: Array
    y: Array
    weights: Array | None = None

    @staticmethod
    def of(basis: Basis, problem: Problem, bounded: Callable[[Array], Array] = lambda values: values) -> "Cloud":
        y = jnp.where(problem.present, bounded(basis.response(problem)), np.nan)
        return Cloud(bounded(basis.features(problem)), y, basis.weights(problem) if problem.form.weighting else None)

    def rows(self, numbers: Array | slice | int) -> Array:
        return jnp.concatenate([self.x[numbers], self.y[numbers][..., None]], axis=-1)

    def keeping(self, points: Array) -> "Cloud":
        return self._replace(y=jnp.where(points, self.y, np.nan))

    @property
    def coordinates(self) -> Array:
        """A row for each of x and for y, with NaN at absent points."""
        return jnp.where(self.y == self.y, self.rows(np.s_[:]).T, np.nan)

    @property
    def size(self) -> Array:
        return count_of(self.y == self.y)


class Flat(NamedTuple):
    """A point (*x, y) on the shape, and its normal; for a line in space, its direction."""

    point: Array
    vector: Array


class Refit(NamedTuple):
    """The state of a loop that refits a shape."""

    flat: Flat
    goes_on: Array


def along(cloud: Cloud, flat: Flat) -> Array:
    """Each point's offset from the flat's point, along its vector."""
    return product(cloud.x, flat.vector[:-1]) + cloud.y * flat.vector[-1] - product(flat.point, flat.vector)


def blur(flat: Flat) -> Array:
    """The rounding error of `along` for points on the shape with x of order one. y may be of any order."""
    sizes = jnp.abs(flat.point) + (np.arange(len(flat.point)) < len(flat.point) - 1)
    return BLUR * epsilon(sizes) * product(jnp.abs(flat.vector), sizes) + float(jnp.finfo(sizes.dtype).tiny) ** FINEST


def movement(before: Flat, after: Flat) -> Array:
    """About how far the shape moved, over points of order one."""
    return jnp.abs(((after.point - before.point) * before.vector).sum()) + jnp.abs(after.vector - before.vector).sum()


def unit(vector: Array) -> Array:
    return vector / jnp.sqrt(product(vector, vector))


def _masked_moments(cloud: Cloud, x: Array, y: Array, shares: Array) -> Moments:
    used = shares > 0
    weights = None if shares.dtype == bool else jnp.where(used, shares, 0)
    if cloud.weights is not None:
        weights = jnp.where(used, cloud.weights if weights is None else weights * cloud.weights, 0)
    return moments(jnp.where(used[:, None], x, 0), jnp.where(used, y, 0), weights, used)


@dataclass(frozen=True)
class Plane:
    """A hyperplane, with distance at right angles to it."""

    features: int
    intercept: bool = True

    @property
    def codimension(self) -> int:
        return 1

    @property
    def sample_size(self) -> int:
        return self.features + self.intercept

    def through(self, points: Array) -> Flat:
        """The shape through a minimal sample; NaN if the sample is degenerate."""
        anchor, edges = (points[0], points[1:] - points[0]) if self.intercept else (0 * points[0], points)
        return Flat(anchor, self._normal(edges))

    def _normal(self, edges: Array) -> Array:
        if self.features == 1:
            return unit(jnp.stack([-edges[0, 1], edges[0, 0]]))
        general = np.append(general_position(len(edges)) / len(edges) ** 0.5, 1).astype(edges.dtype)
        return unit(_gram_schmidt(jnp.vstack([edges, general]), len(edges), len(general))[-1])

    def design(self, cloud: Cloud) -> Array:
        """A sample defines the shape if its rows of this are independent."""
        return with_constant(jnp.nan_to_num(cloud.rows(np.s_[:])), self.intercept)

    def squared_distances(self, cloud: Cloud, flat: Flat) -> Array:
        return along(cloud, flat) ** 2

    def refit(self, cloud: Cloud, flat: Flat, shares: Array) -> Flat:
        """The best shape for points that count by `shares`: weights, or a mask."""
        centre, axes = principal_axes(cloud, flat.point, shares, self.intercept)
        return Flat(centre, _facing(axes[:, 0], flat.vector))

    def step(self, cloud: Cloud, flat: Flat, shares: Array) -> tuple[Flat, Array]:
        """`refit`, and how far that moves the shape. If that is not finite, the shape stays."""
        after = self.refit(cloud, flat, shares)
        moved = movement(flat, after)
        return choose(jnp.isfinite(moved), after, flat), moved


@dataclass(frozen=True)
class Graph(Plane):
    """y as a function of x, with distance along y. The normal is (-slopes, 1)."""

    def _normal(self, edges: Array) -> Array:
        if self.features > 1:
            edges = _gram_schmidt(edges, self.features, self.features)
        runs, rises = edges[:, :-1], edges[:, -1]
        slopes = rises / runs[0] if self.features == 1 else product(rises / (runs**2).sum(axis=1), runs)
        return jnp.append(-slopes, jnp.ones_like(rises[0]))

    def design(self, cloud: Cloud) -> Array:
        return with_constant(cloud.x, self.intercept)

    def regress(self, cloud: Cloud, flat: Flat, shares: Array) -> tuple[Regression, Moments]:
        """The correction to `flat`, about its point. Summing residuals keeps the digits of a close fit."""
        sums = _masked_moments(cloud, cloud.x - flat.point[:-1], along(cloud, flat), shares)
        return regress(sums, self.intercept, pilot=-flat.vector[:-1]), sums

    def refit(self, cloud: Cloud, flat: Flat, shares: Array) -> Flat:
        return self.corrected(flat, *self.regress(cloud, flat, shares))

    def corrected(self, flat: Flat, fit: Regression, sums: Moments) -> Flat:
        slopes = fit.line.coef - flat.vector[:-1]
        shift = sums.x / sums.weight if self.intercept else jnp.zeros_like(slopes)
        point = flat.point + jnp.append(shift, fit.line.intercept + product(shift, slopes))
        return Flat(point, jnp.append(-slopes, jnp.ones_like(slopes[0])))

    @staticmethod
    def line(flat: Flat) -> Line:
        return Line(-flat.vector[:-1], product(flat.point, flat.vector))

    @staticmethod
    def flat(line: Line) -> Flat:
        point = jnp.append(jnp.zeros_like(line.coef), line.intercept)
        return Flat(point, jnp.append(-line.coef, jnp.ones_like(line.intercept)))


@dataclass(frozen=True)
class Ray(Plane):
    """A straight line in two or three dimensions."""

    @property
    def sample_size(self) -> int:
        return 2

    @property
    def codimension(self) -> int:
        return self.features

    def through(self, points: Array) -> Flat:
        return Flat(points[0], unit(points[1] - points[0]))

    def squared_distances(self, cloud: Cloud, flat: Flat) -> Array:
        """The squared cross product, which unlike Pythagoras does not cancel far along the line."""
        columns = [*(cloud.x[:, j] for j in range(self.features)), cloud.y]
        (p, v), pairs = flat, [(0, 1), (0, 2), (1, 2)][: 2 * self.features - 1]
        parts = [(columns[i] * v[j] - columns[j] * v[i] - (p[i] * v[j] - p[j] * v[i])) ** 2 for i, j in pairs]
        return sum(parts[1:], parts[0])

    def refit(self, cloud: Cloud, flat: Flat, shares: Array) -> Flat:
        centre, axes = principal_axes(cloud, flat.point, shares, True)
        return Flat(centre, _facing(axes[:, -1], flat.vector))


def _facing(vector: Array, like: Array) -> Array:
    return jnp.where(product(vector, like) < 0, -vector, vector)


def principal_axes(cloud: Cloud, near: Array, shares: Array, intercept: bool) -> tuple[Array, Array]:
    """The centroid, and the axes of the scatter as columns, from the narrowest to the widest."""
    m = _masked_moments(cloud, cloud.x - near[:-1], cloud.y - near[-1], shares)
    m = m.centred() if intercept else m
    centre = near + jnp.append(m.x, m.y) if intercept else near
    if len(near) > 2:
        scatter = jnp.block([[m.xx, m.xy[:, None]], [m.xy, m.yy]])
        return centre, one_at_a_time(lambda matrix: jnp.linalg.eigh(matrix)[1])(scatter)
    half, xy = (m.xx[0, 0] - m.yy) / 2, m.xy[0]
    larger = jnp.abs(half) + jnp.sqrt(half**2 + xy**2)
    larger = jnp.where(larger == 0, 1, larger)
    wide = unit(jnp.where(half >= 0, jnp.stack([larger, xy]), jnp.stack([xy, larger])))
    return centre, jnp.stack([jnp.stack([-wide[1], wide[0]]), wide], axis=1)


def _gram_schmidt(rows: Array, steps: int, columns: int) -> Array:
    """Make the first `steps` rows orthogonal to all later ones in their first `columns`; NaN if they are dependent."""
    rounding = epsilon(rows) ** (2 * DEPENDENT) * (rows[:, :columns] ** 2).sum(axis=1)

    def take_out(j: Array, rows: Array) -> Array:
        products = (rows[:, :columns] * rows[j, :columns]).sum(axis=1)
        length = jnp.where(products[j] > rounding[j], products[j], np.nan)
        return rows - ((jnp.arange(len(rows)) > j) * products / length)[:, None] * rows[j]

    return lax.fori_loop(0, steps, take_out, rows)
