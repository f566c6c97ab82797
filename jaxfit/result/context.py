"""Names that pickles of format version 1 hold. They only carry values to `fitted/migration.py`."""

from collections import namedtuple
from types import SimpleNamespace

Context = namedtuple(
    "Context", "form method axis window groups x_names y_names per x_time library dimensions recipe rows gives_jax"
)
Dimensions = Groups = Recipe = Rows = SimpleNamespace
