"""The `jaxfit` command."""

from jaxfit.cli.command import main

__all__ = ["main"]
