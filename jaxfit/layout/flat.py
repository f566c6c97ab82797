"""An estimate as arrays by name, as the layout code handles it."""

import jax.numpy as jnp
import numpy as np

from jaxfit import contract
from jaxfit.numerics.floats import Array
from jaxfit.status import Status

Estimate = dict[str, Array]
PER_POINT_RESULTS = ("inliers", "labels")


def flat(estimate: contract.Estimate) -> Estimate:
    arrays = {name: v for name, v in zip(estimate._fields[:9], estimate, strict=False) if v is not None}
    return arrays | estimate.errors._asdict() | estimate.extras | estimate.per_point


def typed(arrays: Estimate) -> contract.Estimate:
    rest = dict(arrays)
    errors = contract.Errors(*(rest.pop(name) for name in contract.Errors._fields))
    common = {name: rest.pop(name, None) for name in contract.Estimate._fields[:9]}
    per_point = {name: rest.pop(name) for name in PER_POINT_RESULTS if name in rest}
    return contract.Estimate(**common, errors=errors, extras=rest, per_point=per_point)


def blank_failure(estimate: Estimate) -> Estimate:
    failed = (estimate["status"] > 0) & (estimate["status"] != int(Status.NOT_CONVERGED))
    return {
        name: v
        if name == "history" or v.dtype.kind == "i"
        else jnp.where(failed, False if v.dtype == bool else np.nan, v)
        for name, v in estimate.items()
    }
