"""A progress bar that appears only once the work has proved long."""

import sys
import time
from typing import Any

PATIENCE = 1.5
"""Seconds before a bar that was not asked for appears."""


class Progress:
    def __init__(self, wanted: bool | None, open_ended: bool = False) -> None:
        self._wanted = wanted
        self._start = time.monotonic()
        self._total = self._done = 0
        self._bar: Any = None
        self._open_ended = open_ended

    def expect(self, points: int) -> None:
        self._total += points

    def advance(self, points: int) -> None:
        self._done += points
        if self._wanted is None and time.monotonic() - self._start > PATIENCE:
            self._wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not self._wanted:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc="fitting", unit="pt", unit_scale=True, initial=self._done - points, total=self._goal()
            )
        self._bar.total = self._goal()
        self._bar.update(points)

    def _goal(self) -> int | None:
        return None if self._open_ended else self._total

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
