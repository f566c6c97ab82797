"""From what the user passed to arrays that follow one convention, and to a description of the call."""

from jaxfit.inputs.pipeline import Input, check_per, plain_dataset, prepare, read_groups
from jaxfit.inputs.windows import Window, read_window

__all__ = ["Input", "Window", "check_per", "plain_dataset", "prepare", "read_groups", "read_window"]
