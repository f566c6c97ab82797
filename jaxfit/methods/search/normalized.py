"""A dataset in coordinates that outliers cannot distort, with a sample of it for scoring hypotheses."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfit.contract import Form, Problem, first_failure
from jaxfit.methods.search.rare import is_thin, sample_by_leverage
from jaxfit.methods.shared.basis import Basis, weight_unit
from jaxfit.methods.shared.geometry import Cloud, Flat, blur
from jaxfit.methods.shared.sampling import subsample
from jaxfit.numerics.control import only_if
from jaxfit.numerics.floats import Array, epsilon, power_of_two_above
from jaxfit.numerics.selection import median_of_few
from jaxfit.numerics.sums import product
from jaxfit.status import Status

MOST_TERMS = 100


def check_terms(name: str, form: Form) -> None:
    if form.terms > MOST_TERMS:
        raise ValueError(
            f"{name} takes up to {MOST_TERMS} features, as no sample of more is likely to be clean, "
            f"and x has {form.terms:,}. Use Huber"
        )


def subsample_size(form: Form) -> int:
    return max(1024, 64 * form.terms)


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
        # The y nearest zero: unlike a median, not even a majority of outliers can make subtracting it lose digits.
        nearest = sample.y[jnp.argmin(jnp.where(sample.present, jnp.abs(sample.y), np.inf))]
        level = (median_of_few(sample.y, count) if isotropic else nearest) * centred
        offsets = jnp.abs(jnp.concatenate([sample.x_from(origin), sample.y_from(level)[:, None]], axis=1))
        typical = median_of_few(offsets, count)
        spans = jnp.where(typical > 0, typical, offsets.max(axis=0))
        spans = jnp.full_like(spans, spans.max()) if isotropic else spans
        units = power_of_two_above(jnp.where(spans > 0, spans, 1))
        self.basis = Basis(origin, units[:-1], level, units[-1], weight_unit(fixed))
        self.sample = self.cloud_of(sample)

    def cloud_of(self, problem: Problem) -> Cloud:
        """Computed anew where it is used, since storing a long dataset costs more than recomputing it."""
        basis, far = self.basis, float(jnp.finfo(problem.y.dtype).max) ** 0.3
        y = jnp.where(problem.present, jnp.clip(basis.response(problem), -far, far), np.nan)
        return Cloud(
            jnp.clip(basis.features(problem), -far, far), y, basis.weights(problem) if problem.form.weighting else None
        )

    def rounding(self, flat: Flat, reach: Array) -> Array:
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
        problem, form = self.problem, self.problem.form
        if self._isotropic:
            singular = ~((jnp.abs(self.sample.x) > 0).any() | (jnp.abs(self.sample.y) > 0).any())
        else:  # far points would hide the spread of the rest
            offsets = jnp.abs(self._sample.x_from(self.basis.origin) / self.basis.x_unit)
            near = (offsets < epsilon(offsets) ** -0.33).all(axis=1)
            singular = self.basis.whitened(self._sample.keeping(near))[1]
        return first_failure(
            (problem.count < form.unknowns, Status.TOO_FEW_POINTS),
            (problem.invalid, Status.INVALID_DATA),
            (singular, Status.SINGULAR),
        )
