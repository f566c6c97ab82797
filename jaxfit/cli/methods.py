"""The methods by their names on the command line, and the flags that are their settings."""

import re
from argparse import Namespace
from typing import Any, NamedTuple

import jaxfit as jf
from jaxfit.cli.messages import UsageError

CLASSES = {
    "least-squares": "LeastSquares",
    "descent": "GradientDescent",
    "ransac": "Ransac",
    "huber": "Huber",
    "mm": "MM",
    "theil-sen": "TheilSen",
    "orthogonal": "Orthogonal",
    "york": "York",
}


class Setting(NamedTuple):
    method: str
    """Or several, with " or " between them."""
    help: str
    parsing: dict[str, Any]


def _one_of(*choices: str) -> dict[str, Any]:
    return {"type": str.lower, "choices": choices}


NUMBER = {"type": float, "metavar": "NUMBER"}
COUNT = {"type": int, "metavar": "N"}
PER_POINT = {"metavar": "COL|NUMBER"}
SETTINGS = {
    "ridge": Setting("least-squares", "penalty on the squared coefficients", NUMBER),
    "cov": Setting(
        "least-squares or theil-sen", "kind of errors; ar1 for a time series", _one_of("classic", "hc3", "hac", "ar1")
    ),
    "lags": Setting("least-squares", "lags of --cov hac", COUNT),
    "optimizer": Setting("descent", "default: lbfgs", _one_of("lbfgs", "sgd", "adam")),
    "learning_rate": Setting("descent", "step size; sgd and adam need one", NUMBER),
    "steps": Setting("descent", "most steps to take", COUNT),
    "tol": Setting("descent", "gradient at which to stop; 0 takes all steps", NUMBER),
    "batch_size": Setting("descent", "points per step", COUNT),
    "no_standardize": Setting("descent", "take steps in the file's units", {"action": "store_const", "const": True}),
    "threshold": Setting("ransac", "largest distance of an inlier (default: from the data)", NUMBER),
    "distance": Setting("ransac", "how distance is measured", _one_of("vertical", "orthogonal")),
    "confidence": Setting("ransac", "chance of having drawn a clean sample at which to stop", NUMBER),
    "max_hypotheses": Setting("ransac", "most lines to try", COUNT),
    "k": Setting("huber", "residual, in scales, beyond which points lose weight", NUMBER),
    "period": Setting("theil-sen", "compare only points N steps apart, or a multiple, such as 12 for months", COUNT),
    "sigma_x": Setting("york", "error bars of x", PER_POINT),
    "correlation": Setting("york", "correlation of the errors in x and y", PER_POINT),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def canonical(spelling: str) -> str:
    """The listed name for any spelling of it or of its class. An unknown one is left for argparse to reject."""
    letters = re.sub(r"[-_ ]", "", spelling).lower()
    return next((name for name, kind in CLASSES.items() if letters in (name.replace("-", ""), kind.lower())), spelling)


def settings_of(options: Namespace) -> dict[str, Any]:
    return {name: value for name in SETTINGS if (value := getattr(options, name)) is not None}


def check(options: Namespace) -> None:
    for name in settings_of(options):
        if options.method not in (owner := SETTINGS[name].method).split(" or "):
            raise UsageError(f"{flag(name)} is a setting of --method {owner}, not of {options.method}")
    if options.method == "york" and None in (options.sigma_x, options.sigma):
        raise UsageError("--method york needs the error bars of both x and y: pass --sigma-x and --sigma")
    if options.optimizer in ("sgd", "adam") and options.learning_rate is None:
        raise UsageError(f"--optimizer {options.optimizer} needs --learning-rate")
    if options.optimizer is None and options.learning_rate is not None:
        raise UsageError("--learning-rate needs an --optimizer, such as sgd or adam")
    if options.lags is not None and options.cov != "hac":
        raise UsageError("--lags has a meaning only with --cov hac")
    if options.ridge and options.cov not in (None, "classic"):
        raise UsageError(f"--cov {options.cov} cannot go with --ridge, which gives no standard errors")
    if options.weights is not None and options.sigma is not None:
        raise UsageError("Pass --weights (relative) or --sigma (absolute error bars), not both")
    _check_model(options)


def _check_model(options: Namespace) -> None:
    if options.formula is not None:
        said = {
            "--x": options.x,
            "--y": options.y,
            "--degree": options.degree != 1,
            "--no-intercept": options.no_intercept,
        }
        if clashes := [name for name, given in said.items() if given]:
            raise UsageError(f"--formula gives the whole model, so it takes no {clashes[0]}")
    if options.method == "theil-sen" and options.cov in ("hc3", "hac"):
        raise UsageError(f"--cov {options.cov} is for --method least-squares; theil-sen takes classic or ar1")
    if options.method == "theil-sen" and options.sigma is not None:
        raise UsageError("--method theil-sen uses only the order of the slopes, so it takes no --sigma. Try huber")
    if options.degree > 1 and options.distance == "orthogonal":
        raise UsageError("--distance orthogonal is for lines and planes, so it takes no --degree")
    if options.degree > 1 and options.method in ("theil-sen", "orthogonal", "york"):
        raise UsageError(f"--method {options.method} fits no curves, so it takes no --degree")
    if options.no_intercept and options.method == "theil-sen":
        raise UsageError("--method theil-sen always has an intercept. For --no-intercept, use --method mm")


def check_features(options: Namespace, count: int) -> None:
    """Only the file says how many columns --x names."""
    if count > 1 and options.degree > 1:
        raise UsageError(f"--degree needs a single --x, not {count}; add the powers as columns")
    if count > 1 and options.method in ("theil-sen", "york"):
        raise UsageError(f"--method {options.method} fits a single --x, not {count}")


def build(options: Namespace, per_point: dict[str, Any]) -> Any:
    """The method's value. `per_point` holds the numbers of the settings that may name a column."""
    settings = settings_of(options) | per_point
    if settings.pop("no_standardize", False):
        settings["standardize"] = False
    if "optimizer" in settings:
        import optax

        name, rate = settings.pop("optimizer"), settings.pop("learning_rate", None)
        if rate is not None and not rate > 0:
            raise UsageError(f"--learning-rate must be above zero; got {rate}")
        if rate is not None:
            settings["optimizer"] = getattr(optax, name)(rate)
    return getattr(jf, CLASSES[options.method])(**settings)
