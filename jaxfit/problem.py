"""Names that pickles of format version 1 hold. They only carry values to `fitted/migration.py`."""

from collections import namedtuple

Form = namedtuple("Form", "features degree intercept weighting flat_x ticks shared_design")
Grouping = namedtuple("Grouping", "codes size")
