"""The GPU table. `python benchmarks/gpu.py [ROW ...]` times float32 arrays on the card beside PyTorch.

It needs builds of JAX and PyTorch for that card. With no GPU it checks the answers on a hundredth of the data.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves room for PyTorch

import jax
import numpy as np
import optax
import torch
import torch_peers as peers
from timing import first_call, in_turn, machine, table_header, table_row

import jaxfit as jf

HAS_GPU = jax.default_backend() == "gpu"
SHRINK = 1 if HAS_GPU else 100
RATE, STEPS, THRESHOLD, WINDOW, GROUPS = 5e-4, 1000, 3.0, 250, 200_000 // SHRINK
CPU_TOLERANCE = 5e-6 if HAS_GPU else 1e-5
"""For 99% of the coefficients, against float64. A CPU starts with sums that promise only five digits in float32."""
rng = np.random.default_rng(2027)


class Row(NamedTuple):
    work: str
    target: float
    """Milliseconds on an H200."""
    arrays: Callable
    options: dict
    peer: Callable | None
    peer_tolerance: float = 1e-4
    """On the median difference."""
    compiled: Callable | None = None
    """Gives the compiled peer, if that is not `torch.compile(peer)`."""


def lines(*shape, outliers=0.0):
    shape = (shape[0] // SHRINK, *shape[1:]) if shape[0] > 100 else shape
    x = rng.uniform(0, 50, shape).astype(np.float32)
    y = 1.7 * x - 4 + rng.standard_normal(shape, np.float32)
    wild = rng.random(shape, np.float32) < outliers
    y[wild] = rng.uniform(-60, 140, wild.sum())
    return x, y


def cube():
    values = lines(1_500_000, 120)[1].T.copy()
    values[rng.random(values.shape, np.float32) < 0.1] = np.nan
    return np.arange(120, dtype=np.float32), values


def regressions(count, *shape):
    x = rng.standard_normal((count // SHRINK, *shape), np.float32)
    return x, x @ np.arange(1, shape[-1] + 1, dtype=np.float32) + 5 + rng.standard_normal(x.shape[:-1], np.float32)


def labelled_rows():
    x, y = lines(2 * 10**7)
    return x, y, rng.integers(GROUPS, size=len(x), dtype=np.int32)


def descent_row(work, target, *shape):
    peer = partial(peers.descent, rate=RATE, steps=STEPS)
    options = {"method": jf.GradientDescent(optax.sgd(RATE), STEPS, tol=0, standardize=False)}
    return Row(
        work,
        target,
        partial(lines, *shape),
        options,
        peer,
        1e-4,
        lambda: partial(peer, step=torch.compile(peers.descent_step)),
    )


def robust_row(work, target, method, peer, n, outliers):
    return Row(work, target, partial(lines, 10**5, n, outliers=outliers), {"method": method}, peer, 0.01)


ROWS = {
    "lines": Row("10⁶ × 100", 1.3, partial(lines, 10**6, 100), {}, peers.lines),
    "cube": Row("120 × 1.5 million, gaps", 2, cube, {"axis": 0}, peers.cube),
    "long": Row("10⁸ points", 0.9, partial(lines, 10**8), {}, peers.lines),
    "tall": Row("10⁷ × 20", 1.6, partial(regressions, 10**7, 20), {}, peers.regressions),
    "regressions": Row("10⁵ × 200 × 5", 1.3, partial(regressions, 10**5, 200, 5), {}, peers.regressions),
    "descent": descent_row("1,000 steps, 100 points", 4, 100),
    "descents": descent_row("10⁵ of those", 40, 10**5, 100),
    "ransacs": robust_row("10⁵ × 200", 3.5, jf.Ransac(THRESHOLD), partial(peers.ransac, threshold=THRESHOLD), 200, 0.4),
    "ransacs-auto": robust_row("the same, no threshold", 50, jf.Ransac(), None, 200, 0.4),
    "hubers": robust_row("10⁵ × 200", 14, jf.Huber(), peers.huber, 200, 0.1),
    "theils": robust_row("10⁵ × 50", 8, jf.TheilSen(), peers.theil_sen, 50, 0.1),
    "groups": Row("2 × 10⁷ rows in 200,000", 10, labelled_rows, {}, partial(peers.groups, count=GROUPS)),
    "windows": Row(
        "5 × 10⁶ of 250", 5, partial(lines, 5 * 10**6), {"window": WINDOW}, partial(peers.windows, window=WINDOW)
    ),
}


def fitted(options, x, y, groups=None):
    f = jf.fit(x, y, groups=groups, **options)
    return jax.block_until_ready((f.coef, f.intercept, f.r2, f.status))


def waited(peer, tensors):
    results = peer(*tensors)
    if HAS_GPU:
        torch.cuda.synchronize()
    return results


def differences(found, wanted):
    found, wanted = np.ravel(found), np.ravel(wanted)
    wanted = wanted[len(wanted) - len(found) :]  # the peer gives no incomplete windows
    return np.where(np.isnan(found) & np.isnan(wanted), 0, np.abs(found - wanted) / np.maximum(np.abs(wanted), 0.05))


def measure(name: str) -> None:
    row = ROWS[name]
    arrays = row.arrays()
    works = [partial(fitted, row.options, *jax.block_until_ready(jax.device_put(arrays)))]
    (coef, *_), first, _ = first_call(works[0])
    with jax.default_device(jax.devices("cpu")[0]):
        exact = fitted(row.options, *arrays)[0]
    if not (error := np.quantile(differences(coef, exact), 0.99)) <= CPU_TOLERANCE:
        sys.exit(f"{name}: a hundredth of the answers differ from the CPU's by {error:.3g} or more")
    if row.peer is not None:
        tensors = [torch.as_tensor(array, device="cuda" if HAS_GPU else "cpu") for array in arrays]
        compiled = row.compiled() if row.compiled else torch.compile(row.peer)
        works += [partial(waited, peer, tensors) for peer in (row.peer, compiled)]
    for peer in works[1:]:
        if not (apart := np.median(differences(peer()[0].cpu().numpy(), exact))) <= row.peer_tolerance:
            sys.exit(f"{name}: PyTorch's answers differ by {apart:.3g}")
    own, *others = (1e3 * taken for taken in in_turn(works))
    target = f"{row.target:g}" + " missed" * (own > row.target) if HAS_GPU else ""
    times = [f"{taken:.3g}" for taken in others] or ["", ""]
    table_row(name, row.work, f"{own:.3g}", *times, target, f"{first:.1f}", f"{error:.0e}")


def main(names: list[str]) -> None:
    if names[:1] == ["--inside"]:
        return measure(names[1])
    if unknown := set(names) - set(ROWS):
        sys.exit(f"No row {unknown.pop()!r}. The rows are: {' '.join(ROWS)}")
    print(f"{machine()}, PyTorch {torch.__version__}", end="\n\n")
    if not HAS_GPU:
        print(f"JAX finds no GPU. These are CPU times, on 1/{SHRINK} of the work that each row names.", end="\n\n")
    table_header(
        "Row", "Work", "jaxfit, ms", "PyTorch, ms", "Compiled, ms", "Target, ms", "First call, s", "From the CPU"
    )
    sys.exit(
        max(subprocess.run([sys.executable, __file__, "--inside", name]).returncode != 0 for name in names or ROWS)
    )


if __name__ == "__main__":
    main(sys.argv[1:])
