"""One pass over chunks that cannot be read twice, through a method's most careful summary."""

from typing import Any, Self

import numpy as np

from jaxfit.contract import Data, Estimate, Method, Stage
from jaxfit.layout.host.job import Job
from jaxfit.layout.host.loading import HostFields, host_fields
from jaxfit.layout.host.long import accumulate, finish, survey
from jaxfit.layout.host.progress import Progress
from jaxfit.layout.plan import STREAMED_VALUES
from jaxfit.numerics.floats import Array

CHUNK_OVERHEAD = 256
"""The values that a waiting chunk's own objects weigh."""


class Stream:
    """A context in which to `add` chunks like the first. `stage` has a summary."""

    def __init__(self, first: Data, method: Method, stage: Stage, key: Array, progress: bool | None) -> None:
        self._job, self._stage = Job(first, method, key, Progress(progress, open_ended=True), 1, first.n), stage
        self._waiting: list[HostFields] = []
        self._values = 0
        self._frame: Any = None
        self._sums: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._job.progress.__exit__()

    def add(self, data: Data) -> None:
        """The arrays may be overwritten once this returns."""
        fields = host_fields(data)
        kinds = {name: values.dtype for name, values in fields.items()}
        if self._waiting and (
            data.form != self._job.form or kinds != {k: v.dtype for k, v in self._waiting[0].items()}
        ):
            self._flush()
        self._job.form = data.form
        self._values += fields["x"].size + CHUNK_OVERHEAD
        full = self._values >= STREAMED_VALUES
        self._waiting.append(fields if full else {name: values.copy() for name, values in fields.items()})
        if full:
            self._flush()

    def _flush(self) -> None:
        parts, self._waiting, self._values = self._waiting, [], 0
        fields = parts[0] if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
        if self._sums is None or not self._sums.n_obs:
            self._frame, self._sums = survey(self._job, self._stage, fields)[0], None
        self._sums = accumulate(self._job, self._stage, fields, self._frame, self._sums)

    def estimate(self) -> Estimate:
        if self._waiting:
            self._flush()
        return finish(self._job, self._stage, self._frame, self._sums).unpack(0, 0)
