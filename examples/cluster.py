"""Fits across several machines. Start it once on each, with the first one's address:

    python cluster.py FIRST_HOST:PORT NUMBER_OF_PROCESSES THIS_PROCESS

If a process dies, the others abort after `heartbeat_timeout_seconds`, with no Python exception.
"""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxfit as jf

address, processes, process = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
jax.config.update("jax_enable_x64", True)
jax.distributed.initialize(
    address, processes, process, cluster_detection_method="deactivate", coordinator_bind_address=address
)
rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), PartitionSpec("rows"))

# Each process loads only its own part of the data.
x, y = jf.datasets.noisy_line(128, batch=64, seed=process)

many = jf.fit(*(jax.make_array_from_process_local_data(rows, part) for part in (x, y)))
own_slopes = np.concatenate([shard.data for shard in many.slope.addressable_shards])
print(f"mean of this process's slopes: {own_slopes.mean():.12f}")

one = jf.fit(*(jax.make_array_from_process_local_data(rows, part.ravel()) for part in (x, y)))
print(f"slope of all the points: {float(one.slope):.12f}")
jax.distributed.shutdown()
