"""Formulas. formulaic parses and encodes them; this package hands it the columns, and keeps what it learns.

Only `reading` can be imported without formulaic and pandas.
"""

from jaxfit.inputs.formulas.reading import (
    arguments,
    encode,
    means_the_response,
    parse,
    require_no_lags,
    response,
    response_name,
)

__all__ = ["arguments", "encode", "means_the_response", "parse", "require_no_lags", "response", "response_name"]
