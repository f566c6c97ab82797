"""`Fit`: the result of every method and layout."""

from jaxfit.fitted.fit import Fit
from jaxfit.fitted.indexing import in_place_of_samples
from jaxfit.fitted.kept import Kept, own_copy

__all__ = ["Fit", "Kept", "in_place_of_samples", "own_copy"]
