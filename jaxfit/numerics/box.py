"""The minimum of a convex quadratic within a box, by active sets (Stark and Parker, 1995)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.numerics.control import iterate
from jaxfit.numerics.floats import Array, epsilon
from jaxfit.numerics.linalg import CHOLESKY_SHIFT, inverse_root, solve_with_root
from jaxfit.numerics.sums import product

ROUNDS_PER_UNKNOWN = 4
"""Only rounding makes the search take more. No round raises the value, so it may end anywhere."""


class Box(NamedTuple):
    low: Array
    high: Array

    def clip(self, values: Array) -> Array:
        """Unlike `jnp.clip`, it does not halve the derivative of a value that lies on a bound."""
        return jnp.where(values < self.low, self.low, jnp.where(values > self.high, self.high, values))

    def holds(self, values: Array, gradient: Array) -> Array:
        """Which of the values lie on a bound that the way downhill would cross."""
        return ((values <= self.low) & (gradient >= 0)) | ((values >= self.high) & (gradient <= 0))


class _Search(NamedTuple):
    point: Array
    held: Array
    done: Array


def minimize_in_box(root: Array, gradient: Array, box: Box) -> Array:
    """The s that minimises gradient · s + |root @ s|² / 2. The box must contain zero."""

    def value(point: Array) -> Array:
        return product(gradient, point) + (product(root, point) ** 2).sum() / 2

    def gradient_at(point: Array) -> Array:
        return gradient + product(product(root, point), root)

    def improve(_: Array, search: _Search) -> _Search:
        point, held = search.point, search.held
        newton = -_solve_for_free(root, gradient_at(point), held)
        ahead = jnp.where(newton > 0, box.high, box.low)
        room = jnp.where(newton == 0, np.inf, (ahead - point) / newton)

        def moved(share: Array | float) -> Array:
            return jnp.where(room <= share, ahead, box.clip(point + share * newton))

        # Stopping at the first bound is sure to gain. Going all the way may settle many bounds at once.
        first = jnp.minimum(room.min(), 1)
        share = jnp.where(value(moved(1.0)) < value(moved(first)), 1, first)
        point, arrived = moved(share), room.min() > 1
        still_held = held & box.holds(point, gradient_at(point))
        return _Search(
            point, jnp.where(arrived, still_held, held | (room <= share)), arrived & (still_held == held).all()
        )

    zero = jnp.zeros_like(gradient)
    first = _Search(zero, box.holds(zero, gradient), ~jnp.isfinite(gradient).all())
    return iterate(lambda search: ~search.done, improve, first, ROUNDS_PER_UNKNOWN * len(zero)).point


def _solve_for_free(root: Array, right: Array, held: Array) -> Array:
    """Solves root.T @ root @ s = right, with s zero where held. Two rounds of Cholesky are as sound as QR."""
    rows = jnp.concatenate([jnp.where(held, 0, root), jnp.diag(held.astype(root.dtype))])
    gram = product(rows.T, rows)
    mix = inverse_root(gram + jnp.diag(jnp.diagonal(gram)) * (CHOLESKY_SHIFT * len(held) * epsilon(gram)))
    mixed = product(rows, mix)
    mix = product(mix, inverse_root(product(mixed.T, mixed)))
    return jnp.where(held, 0, solve_with_root(mix, jnp.where(held, 0, right)))
