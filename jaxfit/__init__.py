"""Line fitting and linear regression in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxfit import datasets
    from jaxfit.fitting import fit
    from jaxfit.gradients import compare_gradients
    from jaxfit.methods.descent import GradientDescent
    from jaxfit.methods.least_squares import LeastSquares
    from jaxfit.methods.ransac import Ransac
    from jaxfit.model import Line, mse, mse_grad, predict
    from jaxfit.result import Fit
    from jaxfit.status import ConvergenceWarning, FitError, Status

__version__ = "0.1.0"

# Names load on first use, so that `jaxfit --help` needs no JAX and least squares needs no Optax.
_HOMES = {
    "ConvergenceWarning": "status",
    "Fit": "result",
    "FitError": "status",
    "GradientDescent": "methods.descent",
    "LeastSquares": "methods.least_squares",
    "Line": "model",
    "Ransac": "methods.ransac",
    "Status": "status",
    "compare_gradients": "gradients",
    "fit": "fitting",
    "mse": "model",
    "mse_grad": "model",
    "predict": "model",
}
__all__ = [*_HOMES, "datasets"]


def __getattr__(name: str) -> Any:
    if name in ("datasets", "sklearn"):
        return importlib.import_module(f"jaxfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxfit' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"jaxfit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
