"""The data that a fit keeps if its intervals do not follow from standard errors, to fit it again at each level."""

from dataclasses import asdict, dataclass, field
from typing import Any

import jax
import numpy as np

from jaxfit import layout
from jaxfit.contract import Data, Fields, Form, Grouping, Method
from jaxfit.fitted.indexing import in_place_of_samples
from jaxfit.inputs.context import ByValue
from jaxfit.inputs.values import as_key
from jaxfit.numerics.floats import Array


def own_copy(values: Array) -> Array:
    """A NumPy array may be the caller's, who is free to change it."""
    return values if isinstance(values, jax.Array) else values.copy()


@dataclass(frozen=True, eq=False)
class Recipe(ByValue):
    """How the whole batch was fitted, whatever has been selected from it since."""

    form: Form
    axis: int
    grouping: Grouping | None
    window: int | None
    settings: dict[str, Any]
    """The method's, which are all plain values."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kept:
    fields: Fields
    recipe: Recipe = field(metadata={"static": True})

    @staticmethod
    def of(data: Data, method: Method, axis: int, grouping: Grouping | None, window: int | None) -> "Kept":
        fields = {name: own_copy(values) for name, values in data.fields.items()}
        for name in ("x", "y"):  # whether rounding left anything over must not change the structure of the tree
            fields.setdefault(f"{name}_low", np.empty(0, data.dtype))
        grouping = grouping and grouping._replace(codes=own_copy(grouping.codes))
        return Kept(fields, Recipe(data.form, axis, grouping, window, asdict(method)))

    def bounds(self, method: Method, dtype: np.dtype) -> Array:
        """The output of an `interval_method`, for the whole batch."""
        fields = {name: v for name, v in self.fields.items() if v.size or not name.endswith("_low")}
        recipe, y = self.recipe, fields["y"]
        batch = np.broadcast_shapes(*(v.shape[: y.ndim - 1] for v in fields.values()))
        data = Data(fields, batch, y.shape[-1], recipe.form, dtype)
        estimate = layout.solve(data, method, as_key(0), recipe.grouping, recipe.window)
        if recipe.grouping is not None or recipe.window is not None:
            estimate = in_place_of_samples(estimate, recipe.axis, True)
        return estimate.extras["bounds"]
