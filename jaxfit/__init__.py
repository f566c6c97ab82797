"""Line fitting and linear regression in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxfit import forking  # must see a fork that comes before the first fit

if TYPE_CHECKING:
    from jaxfit import datasets
    from jaxfit.fitted import Fit
    from jaxfit.fitting import fit
    from jaxfit.gradients import compare_gradients
    from jaxfit.lines import Lines, find_lines
    from jaxfit.methods.descent import GradientDescent
    from jaxfit.methods.huber import Huber
    from jaxfit.methods.least_squares import LeastSquares
    from jaxfit.methods.mm import MM
    from jaxfit.methods.orthogonal import Orthogonal
    from jaxfit.methods.ransac import Ransac
    from jaxfit.methods.theil_sen import TheilSen
    from jaxfit.methods.york import York
    from jaxfit.model import Line, mse, mse_grad, predict
    from jaxfit.significance import adjust_pvalues
    from jaxfit.status import ConvergenceWarning, FitError, Status
    from jaxfit.step import descent_step
    from jaxfit.streaming import fit_stream

__version__ = "0.1.0"

# Names load on first use, so that `jaxfit --help` needs no JAX and least squares needs no Optax.
_HOMES = {
    "ConvergenceWarning": "status",
    "Fit": "fitted",
    "FitError": "status",
    "GradientDescent": "methods.descent",
    "Huber": "methods.huber",
    "LeastSquares": "methods.least_squares",
    "Line": "model",
    "Lines": "lines",
    "MM": "methods.mm",
    "Orthogonal": "methods.orthogonal",
    "Ransac": "methods.ransac",
    "Status": "status",
    "TheilSen": "methods.theil_sen",
    "York": "methods.york",
    "adjust_pvalues": "significance",
    "compare_gradients": "gradients",
    "descent_step": "step",
    "find_lines": "lines",
    "fit": "fitting",
    "fit_stream": "streaming",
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
