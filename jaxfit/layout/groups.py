"""One fit per group of host data: by scattering a method's sums where it has them, else as dense batches."""

import math

import numpy as np

from jaxfit.contract import RETRY, Data, Grouping
from jaxfit.layout.dense import solve_dense
from jaxfit.layout.flat import PER_POINT_RESULTS, Estimate
from jaxfit.layout.grouping import buckets
from jaxfit.layout.job import Job
from jaxfit.layout.loading import Rows, gap, storable
from jaxfit.layout.results import Results
from jaxfit.layout.scatter import scatter_stages


def solve_groups(job: Job, data: Data, grouping: Grouping) -> Estimate:
    """Estimates of shape (*batch, groups); per-point results keep the shape (*batch, n)."""
    estimate: Estimate = {}
    pending = None
    summaries = [stage.summary for stage in job.method.stages(job.form, data.n)]
    scattering = [summary for summary in summaries if summary and summary.additive]
    if scattering and not data.batch and data.n >= 2**15 and job.form.terms <= 3 and job.dtype == np.float64:
        estimate = scatter_stages(job, scattering, data.fields, grouping)
        pending = np.flatnonzero(estimate["status"] == RETRY)
        if not len(pending):
            return estimate

    lead = (slice(None),) * len(data.batch)
    for bucket in buckets(grouping, job.method.tolerates_padding, pending):
        fields = {name: values[(*lead, bucket.rows)] for name, values in data.fields.items()}
        y = fields["y"] = fields["y"].astype(storable(fields["y"], job.dtype), copy=False)
        real = bucket.rows >= 0
        np.copyto(y, gap(y.dtype), where=~real)
        batch, length = (*data.batch, len(bucket.groups)), bucket.rows.shape[1]
        results = Results(math.prod(batch), length)
        solve_dense(job, Rows(Data(fields, batch, length, job.form, job.dtype)), results)
        for name, values in results.packed.unpack().items():
            values = values.reshape(*batch, *values.shape[1:])
            per_point = name in PER_POINT_RESULTS
            if name not in estimate:
                tail = (data.n,) if per_point else (grouping.size, *values.shape[len(batch) :])
                estimate[name] = np.zeros(data.batch + tail, values.dtype)
            if per_point:
                estimate[name][(*lead, bucket.rows[real])] = values[(*lead, real)]
            else:
                estimate[name][(*lead, bucket.groups)] = values
    return estimate
