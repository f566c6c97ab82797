"""Which rows make up each group, arranged as a few dense batches of groups of similar size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxfit.contract import Grouping


class Bucket(NamedTuple):
    groups: np.ndarray
    rows: np.ndarray
    """(groups, length) row numbers, with -1 for padding."""


def rows_by_group(codes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen rows, ordered by group and then as they came. Sorting packed integers beats a stable argsort."""
    rows = np.flatnonzero(chosen)
    bits = len(codes).bit_length()
    keys = codes[rows].astype(np.int64) << bits | rows
    keys.sort()
    return keys & ((1 << bits) - 1)  # type: ignore[no-any-return]


def buckets(grouping: Grouping, pad: bool, groups: np.ndarray | None = None) -> Iterator[Bucket]:
    """Batches that cover the given groups, or all. Padding at most doubles a group, so memory follows the rows."""
    if groups is None:
        groups, chosen = np.arange(grouping.size), grouping.codes >= 0
    else:
        wanted = np.zeros(grouping.size + 1, bool)
        wanted[groups] = True
        chosen = wanted[grouping.codes]
    order = rows_by_group(grouping.codes, chosen)
    sizes = np.bincount(grouping.codes[order], minlength=grouping.size)[groups]
    starts = np.cumsum(sizes) - sizes
    classes = np.ceil(np.log2(np.maximum(sizes, 8))) if pad else sizes
    # The longest first: results take their shapes from it, as groups too short for errors give one column of NaN.
    for size_class in np.unique(classes)[::-1]:
        members = np.flatnonzero(classes == size_class)
        places = np.arange(sizes[members].max())
        rows = order.take(starts[members, None] + places, mode="clip")
        rows[places >= sizes[members, None]] = -1
        yield Bucket(groups[members], rows)


def places_in_group(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All rows ordered by group, and each one's place in its group; zero for rows that have no label."""
    order = rows_by_group(codes + 1, np.ones(len(codes), bool))
    ordered, positions = codes[order], np.arange(len(codes))
    firsts = np.r_[True, ordered[1:] != ordered[:-1]] | (ordered < 0)
    return order, positions - np.maximum.accumulate(np.where(firsts, positions, 0))
