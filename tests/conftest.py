import csv
import json
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

# Several processes share an accelerator. Meshes are made of virtual CPU devices, as there may be only one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """The workers of one run share what they compile, through a private folder that the run removes."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def _reference(path):
    if not REFERENCE.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the reference data in ../shared/reference is missing")
    return REFERENCE / path


@pytest.fixture(scope="session")
def nist():
    return json.loads(_reference("nist/certified.json").read_text())


@pytest.fixture(scope="session")
def classic():
    """classic(name) gives x, y, the outside answers, and all the file's columns."""
    expected = json.loads(_reference("classic/expected.json").read_text())

    def load(name):
        entry = expected[name]
        with _reference(f"classic/{entry['file']}").open() as file:
            rows = list(csv.DictReader(file))
        columns = {key: np.array([float(row[key]) for row in rows]) for key in rows[0] if key != "species"}
        x = np.column_stack([columns[key] for key in entry["x"]])
        return x[:, 0] if x.shape[1] == 1 else x, columns[entry["y"]], entry | {"columns": columns}

    return load


@pytest.fixture(scope="session")
def laser_log():
    """Points in metres, (scans, beams, 2), with NaN where a beam had no return."""
    log = np.load(_reference("scans/intel.npz"))
    ranges = np.where(log["millimetres"] > 0, log["millimetres"] / 1000, np.nan)
    return ranges[..., None] * np.c_[np.cos(log["angles"]), np.sin(log["angles"])]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compilations.append(event) if event.endswith("backend_compile_duration") else None
)


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    _compilations.clear()
    return _compilations
