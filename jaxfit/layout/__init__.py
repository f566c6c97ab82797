"""Reduces batches, groups, windows and shards to single dense datasets. Knows no method."""

from jaxfit.layout.host.stream import Stream
from jaxfit.layout.solving import HiddenTracers, solve
from jaxfit.layout.spans import with_spans

__all__ = ["HiddenTracers", "Stream", "solve", "with_spans"]
