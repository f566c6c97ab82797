"""Finding every line in a scan."""

import copy
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit import inputs, layout
from jaxfit.fitted import state
from jaxfit.forking import refuse_if_forked
from jaxfit.inputs.arguments import Lookup
from jaxfit.inputs.values import as_key
from jaxfit.methods.segments import Segments
from jaxfit.numerics.floats import Array


class Lines(NamedTuple):
    """Segments, the most significant first. Rows from `count` on are NaN."""

    count: Array  # type: ignore[assignment]  # a public field, though it hides tuple.count
    point: Array
    """(..., max_lines, 2 or 3): the centroid of each segment's points."""
    direction: Array
    """The unit vector from `start` to `end`."""
    start: Array
    end: Array
    labels: Array
    """(..., n): each point's segment, or -1 for clutter and for beams with no return."""
    threshold: Array
    """(..., max_lines): how far from each segment its points may lie."""

    def __repr__(self) -> str:
        if not isinstance(self.count, np.integer):
            return f"Lines(count={self.count!r})"
        ends = (
            [f"({', '.join(f'{v:.6g}' for v in row)})" for row in end[: self.count]] for end in (self.start, self.end)
        )
        rows = [
            f"  {start} to {end}, {(self.labels == i).sum()} points"
            for i, (start, end) in enumerate(zip(*ends, strict=True))
        ]
        return "\n".join([f"Lines(count={self.count})", *rows])

    def __reduce__(self) -> tuple:
        return Lines._from_state, (state.of_arrays(self._asdict()),)

    @classmethod
    def _from_state(cls, stored: dict[str, Any]) -> "Lines":
        """Pickles hold this name."""
        return cls(**state.arrays_from(stored))

    def __copy__(self) -> "Lines":
        return self

    def __deepcopy__(self, memo: dict) -> "Lines":
        """Not through the stored state, which would take arrays off their devices."""
        return Lines(*copy.deepcopy(tuple(self), memo))

    def plot(self, points: Any, ax: Any = None) -> Any:
        """Draw one scan's points, coloured by segment, and the segments."""
        from jaxfit.report.drawing import segments

        if np.ndim(self.count):
            raise ValueError("plot draws one scan; select it with Lines(*(field[i] for field in lines))")
        return segments(np.asarray(points), np.asarray(self.labels), np.asarray(self.start), np.asarray(self.end), ax)


Lines.__module__ = "jaxfit"  # the name that pickles hold


def find_lines(
    points: Any, threshold: float | None = None, max_lines: int = 32, key: Any = 0, *, progress: bool | None = None
) -> Lines:
    """All the straight segments in (..., n, 2) or (..., n, 3) points. It stops when what is left is clutter.

    `threshold` is the farthest that a point may lie from its segment; None finds one for each from its noise.

    >>> wall = [(0, t) for t in range(20)] + [(t, 0) for t in range(1, 15)]
    >>> int(find_lines(wall).count)
    2
    """
    refuse_if_forked()
    method, key = Segments(threshold, max_lines), as_key(key)
    values = Lookup().read("points", points).values
    array = values.double().high if values.array.dtype.kind == "m" else values.array
    if array.ndim < 2 or array.shape[-1] not in (2, 3):
        hint = "; pass its transpose" if array.ndim == 2 and len(array) in (2, 3) else ""
        raise ValueError(f"points must have shape (..., n, 2) or (..., n, 3), not {array.shape}{hint}")
    given = {"x": array[..., :-1], "y": array[..., -1]}
    scans = inputs.prepare(given, table=None, axis=-1, degree=1, intercept=True, per="day", settings=(method, key))
    found = layout.solve(scans.data, method, key, progress=progress)
    lines = Lines(**found.extras, **found.per_point)
    return lines if scans.device is None else jax.device_put(lines, scans.device)
