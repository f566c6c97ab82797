"""One pass over chunks that cannot be read twice, through a method's most careful summary."""

from typing import Any

import numpy as np

from jaxfit.contract import Data, Fields, Stage
from jaxfit.layout.flat import Estimate
from jaxfit.layout.job import Job
from jaxfit.layout.long import accumulate, finish, survey

BUFFERED_VALUES = 2**20
"""Short chunks are gathered to this size, so that their lengths neither compile nor slow anything."""


class Stream:
    def __init__(self, job: Job, stage: Stage) -> None:
        assert stage.summary is not None
        self._job, self._stage, self._summary = job, stage, stage.summary
        self._waiting: list[Fields] = []
        self._values = 0
        self._frame: Any = None
        self._sums: Any = None

    def add(self, data: Data) -> None:
        """The arrays may be overwritten once this returns."""
        kinds = {name: values.dtype for name, values in data.fields.items()}
        if self._waiting and (
            data.form != self._job.form or kinds != {k: v.dtype for k, v in self._waiting[0].items()}
        ):
            self._flush()
        self._job.form = data.form
        self._values += data.fields["x"].size + 256
        full = self._values >= BUFFERED_VALUES
        self._waiting.append(data.fields if full else {name: values.copy() for name, values in data.fields.items()})
        if full:
            self._flush()

    def _flush(self) -> None:
        parts, self._waiting, self._values = self._waiting, [], 0
        fields = parts[0] if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
        if self._sums is None or not self._sums.count:
            self._frame, self._sums = survey(self._job, self._summary, fields)[0], None
        self._sums = accumulate(self._job, self._stage, fields, self._frame, self._sums)

    def estimate(self) -> Estimate:
        if self._waiting:
            self._flush()
        return finish(self._job, self._summary, self._frame, self._sums).unpack(0)
