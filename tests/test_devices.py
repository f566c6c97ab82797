"""One dataset over several devices, several processes, and a traced batch on one device."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxfit as jf

pytestmark = pytest.mark.xdist_group("devices")


def sharded(array, kind, *axes):
    mesh = jax.make_mesh((8,), ("i",), (kind,), devices=jax.devices("cpu"))
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


def largest_gather(program):
    shapes = re.findall(r"= \w+\[([\d,]*)\]\S* all-gather", program.as_text())
    return max((np.prod([int(size) for size in shape.split(",") if size]) for shape in shapes), default=0)


@pytest.mark.parametrize(
    ("kind", "method"), [(AxisType.Auto, jf.LeastSquares()), (AxisType.Explicit, jf.GradientDescent(optax.sgd(0.3)))]
)
def test_one_dataset_sharded_on_its_points(rng, kind, method):
    x, y = rng.normal(1e6, 1, 100_000), rng.normal(size=100_000)
    y[:20_000] = np.nan
    with jax.enable_x64(True):
        parts = sharded(x, kind, "i"), sharded(y, kind, "i")
        program = jax.jit(lambda x, y: jf.fit(x, y, method).slope).lower(*parts).compile()
        assert_allclose(program(*parts), jf.fit(x, y).slope, rtol=1e-6)
    assert largest_gather(program) < 1000


def test_groups_sharded_on_their_points_are_not_gathered():
    part, groups = sharded(np.zeros(80_000, np.float32), AxisType.Auto, "i"), np.arange(80_000) % 800
    lowered = jax.jit(lambda x, y: jf.fit(x, y, groups=groups).slope).lower(part, part)
    lines = lowered.compile({"xla_backend_optimization_level": 0}).as_text().splitlines()
    assert not [line for line in lines if "f32[80000" in line and " all-gather(" in line]


def test_a_batch_with_shared_x_stays_sharded_inside_jit(rng):
    x, y = np.arange(50.0), rng.normal(size=(50, 64, 3)).astype(np.float32)
    part = sharded(y, AxisType.Auto, None, "i")
    program = jax.jit(lambda y: jf.fit(x, y, jf.Huber(), axis=0).slope).lower(part).compile()
    assert largest_gather(program) == 0 and program(part).sharding.spec[0] == "i"
    assert_allclose(program(part), jf.fit(x, y, jf.Huber(), axis=0).slope, atol=1e-6)


def test_two_processes_give_the_answer_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, Path(__file__).parents[1] / "examples" / "cluster.py", address, "2"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        subprocess.Popen([*command, str(i)], stdout=subprocess.PIPE, text=True, env=environment) for i in (0, 1)
    ]
    try:
        outputs = [process.communicate(timeout=180)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    x, y = np.stack([jf.datasets.noisy_line(128, batch=64, seed=i) for i in (0, 1)], axis=1)
    for i, output in enumerate(outputs):
        found = [float(number) for number in re.findall(r"slope.*: (\S+)", output)]
        assert_allclose(found, [jf.fit(x[i], y[i]).slope.mean(), jf.fit(x.ravel(), y.ravel()).slope], rtol=1e-11)


def test_a_traced_batch_on_one_cpu_runs_in_chunks():
    script = """if True:
        import jax, jaxfit as jf, numpy as np
        x, y = jf.datasets.noisy_line(batch=20_000)
        program = jax.jit(lambda x, y: jf.fit(x, y, jf.Huber()).slope).lower(x, y).compile()
        print(np.abs(program(x, y) - jf.fit(x, y, jf.Huber()).slope).max())
        print(program.memory_analysis().temp_size_in_bytes)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"JAX_PLATFORMS": "cpu"})
    error, scratch = map(float, printed.split())
    assert error < 1e-3 and scratch < 8e6 + 2e6  # XLA copies x once; the solver itself needs little
