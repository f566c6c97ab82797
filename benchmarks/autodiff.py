"""Microseconds per descent step with `jax.grad`, hand-derived gradients and PyTorch, and whether they agree."""

import importlib.util
from functools import partial

import numpy as np
import optax
from peers import numpy_descent
from timing import in_turn, machine, table_header, table_row

import jaxfit as jf

RATE = 0.002


def with_jax(x, y, steps, grad):
    f = jf.fit(x, y, jf.GradientDescent(optax.sgd(RATE), steps, 0, grad=grad, standardize=False))
    return f.slope, f.intercept


def with_torch(x, y, steps):
    import torch

    x, y, line = torch.from_numpy(x), torch.from_numpy(y), torch.zeros(2, dtype=torch.float64, requires_grad=True)
    for _ in range(steps):
        (gradient,) = torch.autograd.grad(torch.nn.functional.mse_loss(line[0] * x + line[1], y), line)
        with torch.no_grad():
            line -= RATE * gradient
    return line.tolist()


ways = {
    "`jax.grad`": partial(with_jax, grad=None),
    "`mse_grad`": partial(with_jax, grad=jf.mse_grad),
    "NumPy by hand": partial(numpy_descent, rate=RATE),
}
if importlib.util.find_spec("torch"):
    ways["PyTorch autograd"] = with_torch
print(machine(), end="\n\n")
table_header("Points", *ways, "Largest difference")
for n in (10**2, 10**3, 10**4, 10**5, 10**6):
    steps = min(1000, 10**8 // n)
    works = [partial(way, *jf.datasets.noisy_line(n, step=None), steps=steps) for way in ways.values()]
    difference = np.ptp([work() for work in works], axis=0).max()
    table_row(f"{n:,}", *(f"{1e6 * taken / steps:,.1f}" for taken in in_turn(works, 0.5)), f"{difference:.0e}")
