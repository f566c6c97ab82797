"""The contract between layout and methods.

A method solves one dense `Problem`, in which a point of weight zero is absent, and returns an `Estimate`.
The layout code reduces batches, groups, windows and shards to that case, and knows no method.
"""

from jaxfit.contract.data import Data, Grouping
from jaxfit.contract.design import Design
from jaxfit.contract.errors import Errors
from jaxfit.contract.estimate import RETRY, Estimate, Output, first_failure
from jaxfit.contract.method import Method, static
from jaxfit.contract.problem import NO_TICKS, Fields, Form, Problem
from jaxfit.contract.stage import Cost, Refinement, Stage, Summary, with_shortcut

__all__ = [
    "NO_TICKS",
    "RETRY",
    "Cost",
    "Data",
    "Design",
    "Errors",
    "Estimate",
    "Fields",
    "Form",
    "Grouping",
    "Method",
    "Output",
    "Problem",
    "Refinement",
    "Stage",
    "Summary",
    "first_failure",
    "static",
    "with_shortcut",
]
