"""Reduces batches, groups, windows and shards to single dense datasets. Knows no method."""

from jaxfit.layout.host.stream import Stream
from jaxfit.layout.solving import HiddenTracers, solve
from jaxfit.layout.spans import with_spans
from jaxfit.layout.undetermined import solve_determined

__all__ = ["HiddenTracers", "Stream", "solve", "solve_determined", "with_spans"]
