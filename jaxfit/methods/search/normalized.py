"""A dataset in coordinates that outliers cannot distort, with a sample of it for scoring hypotheses."""

import jax.numpy as jnp
from jax import lax

from jaxfit.contract import Form, Problem
from jaxfit.methods.search.rare import is_thin, sample_by_leverage
from jaxfit.methods.shared.basis import Basis, weight_unit, y_nearest_zero
from jaxfit.methods.shared.geometry import Cloud, Flat, blur
from jaxfit.methods.shared.regression import check_data
from jaxfit.methods.shared.sampling import subsample
from jaxfit.numerics.control import only_if
from jaxfit.numerics.floats import Array, epsilon, power_of_two_above
from jaxfit.numerics.selection import median_of_few
from jaxfit.numerics.sums import product

MOST_TERMS = 100
SMALLEST_SAMPLE, POINTS_PER_TERM = 1024, 64
"""Hypotheses are scored on this many points, which tell a good one from a bad one. Only refits need the rest."""
FARTHEST = 0.3
"""Coordinates are clipped at this power of the largest float, so that sums of their products stay finite."""
NEAR = 0.33
"""Within epsilon to the minus this, the squares of a far point leave the rest a third of their digits."""
USUAL_REACH = 8.0
"""The units come from medians, so the features of most points are under this."""


def check_terms(name: str, form: Form) -> None:
    if form.terms > MOST_TERMS:
        raise ValueError(
            f"{name} takes up to {MOST_TERMS} features, as no sample of more is likely to be clean, "
            f"and x has {form.terms:,}. Use Huber"
        )


def subsample_size(form: Form) -> int:
    return max(SMALLEST_SAMPLE, POINTS_PER_TERM * form.terms)


class Normalized:
    """Centred and scaled by medians. With `isotropic`, x and y share one unit, so that right angles are kept.

    Unless `thorough`, the sample of long data may miss a rare feature, which `incomplete` then says.
    """

    def __init__(self, problem: Problem, isotropic: bool = False, thorough: bool = True) -> None:
        self.problem, self._isotropic = problem, isotropic
        fixed = lax.stop_gradient(problem)
        size = subsample_size(problem.form)
        sample = subsample(fixed, size)
        self.incomplete = jnp.asarray(len(problem) > size and is_thin(sample) & (fixed.count > size))
        if thorough and len(problem) > size:
            sample = only_if(self.incomplete, lambda whole: sample_by_leverage(whole, size), fixed, sample)
        self._sample = sample
        count, centred = sample.count, problem.form.intercept
        origin = median_of_few(sample.x, count) * centred
        level = (median_of_few(sample.y, count) if isotropic else y_nearest_zero(sample)) * centred
        offsets = jnp.abs(jnp.concatenate([sample.x_from(origin), sample.y_from(level)[:, None]], axis=1))
        typical = median_of_few(offsets, count)
        spans = jnp.where(typical > 0, typical, offsets.max(axis=0))
        spans = jnp.full_like(spans, spans.max()) if isotropic else spans
        units = power_of_two_above(jnp.where(spans > 0, spans, 1))
        self.basis = Basis(origin, units[:-1], level, units[-1], weight_unit(fixed))
        self.sample = self.cloud_of(sample)

    def cloud_of(self, problem: Problem) -> Cloud:
        """Computed anew where it is used, since storing a long dataset costs more than recomputing it."""
        far = float(jnp.finfo(problem.y.dtype).max) ** FARTHEST
        return Cloud.of(self.basis, problem, lambda values: jnp.clip(values, -far, far))

    def rounding(self, flat: Flat, reach: Array | float = USUAL_REACH) -> Array:
        """The residual that rounding alone gives exact points whose features lie within `reach` of zero."""
        fields, basis = self.problem.fields, self.basis
        x = jnp.abs(basis.origin / basis.x_unit) * ("x_low" not in fields) * self.problem.form.degree
        offsets = jnp.append(
            jnp.broadcast_to(x, len(flat.vector) - 1), jnp.abs(basis.level / basis.y_unit) * ("y_low" not in fields)
        )
        offsets += 8 * jnp.append(jnp.broadcast_to(reach, len(offsets) - 1), 0)
        return 2 * epsilon(offsets) * product(jnp.abs(flat.vector), offsets) + blur(flat)

    def status(self) -> Array:
        """What is wrong with the data before any search."""
        singular: Array
        if self._isotropic:
            singular = ~((jnp.abs(self.sample.x) > 0).any() | (jnp.abs(self.sample.y) > 0).any())
        else:  # far points would hide the spread of the rest
            offsets = jnp.abs(self._sample.x_from(self.basis.origin) / self.basis.x_unit)
            near = (offsets < epsilon(offsets) ** -NEAR).all(axis=1)
            singular = self.basis.whitened(self._sample.keeping(near))[1]
        return check_data(self.problem, singular)
