"""From a file to the columns of a fit."""

from jaxfit.cli.reading.table import Table, read

__all__ = ["Table", "read"]
