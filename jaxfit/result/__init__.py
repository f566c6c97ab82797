"""A name that pickles of format version 1 hold. The class itself is `jaxfit.Fit`."""

from jaxfit.fitted.migration import open_fit as Fit

__all__ = ["Fit"]
