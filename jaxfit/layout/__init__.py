"""Reduces batches, groups, windows and shards to single dense datasets. Knows no method."""

from jaxfit.layout.host.stream import Stream
from jaxfit.layout.solving import HiddenTracers, solve

__all__ = ["HiddenTracers", "Stream", "solve"]
