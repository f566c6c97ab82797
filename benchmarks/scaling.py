"""Time and peak memory of each layout at 1× and 10× its size. Each runs in a process of its own."""

import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
from timing import first_call, machine, seconds, table_header, table_row

import jaxfit as jf

warnings.simplefilter("ignore", jf.ConvergenceWarning)
rng = np.random.default_rng(0)


def points(*shape):
    x = rng.random(shape)
    return x, x + rng.random(shape)


def memory_map(n):
    with tempfile.TemporaryFile() as file:
        for column in points(10**6):
            for _ in range(n // 10**6):
                column.tofile(file)
        return partial(jf.fit, *np.memmap(file, float, "r", shape=(2, n)))


def stream(n):
    x, y = points(10**6)
    return lambda: jf.fit_stream((x + i, y + i) for i in range(n // len(x)))


def uneven(n):
    labels = rng.permutation(np.r_[np.zeros(2 * n // 3, int), 1 + np.arange(n // 3) // 5])
    return partial(jf.fit, *points(len(labels)), jf.Huber(), groups=labels)


def dask_cube(n):
    import dask.array

    cube = dask.array.random.default_rng(0).random((200, n // 200), chunks=(-1, 20_000))
    return partial(jf.fit, np.arange(200), cube, axis=0)


LAYOUTS = {
    "batch": (10**7, lambda n: partial(jf.fit, *points(n // 100, 100))),
    "batch, `Ransac(0.5)`": (2 * 10**6, lambda n: partial(jf.fit, *points(n // 200, 200), jf.Ransac(0.5))),
    "groups of 100": (5 * 10**6, lambda n: partial(jf.fit, *points(n), groups=rng.integers(n // 100, size=n))),
    "uneven groups, `Huber`": (150_000, uneven),
    "windows of 250": (10**6, lambda n: partial(jf.fit, *points(n), window=250)),
    "`numpy.memmap`": (2 * 10**7, memory_map),
    "`fit_stream`": (10**8, stream),
    "Dask cube": (2 * 10**7, dask_cube),
    "one dataset, `TheilSen`": (10**5, lambda n: partial(jf.fit, *points(n), jf.TheilSen())),
}

if len(sys.argv) == 3:
    work = LAYOUTS[sys.argv[1]][1](int(sys.argv[2]))
    _, first, memory = first_call(work)
    print(f"{first if first > 10 else seconds(work):.2f} | {memory:.0f}", end="")
else:
    print(machine(), end="\n\n")
    table_header("Layout", "Points at 1×", "1×, s", "1×, MB", "10×, s", "10×, MB")
    for name, (n, _) in LAYOUTS.items():
        runs = (subprocess.check_output([sys.executable, __file__, name, str(size)], text=True) for size in (n, 10 * n))
        table_row(name, f"{n:,}", *runs)
