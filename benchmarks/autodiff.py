"""Microseconds per descent step with autodiff, hand-derived gradients and PyTorch, and whether they agree."""

import importlib.util
from functools import partial

import jax
import numpy as np
import optax
from peers import numpy_descent
from timing import in_turn, machine, table_header, table_row

import jaxfit as jf

RATE = 0.002
SIZES = [(1, 10**2), (1, 10**4), (1, 10**6), (1000, 10**2)]
jax.config.update("jax_enable_x64", True)


def with_fit(x, y, steps, **functions):
    return jf.fit(x, y, jf.GradientDescent(optax.sgd(RATE), steps, 0, standardize=False, **functions)).coef


def plain_mse(line, x, y):
    """As a loss of one's own, which `fit` hands to `jax.grad` as it is."""
    return jf.mse(line, x, y)


@partial(jax.jit, static_argnames="grad")
def in_own_loop(x, y, steps, grad):
    def descend(x, y):
        def step(_, line):
            return jax.tree.map(lambda part, slope: part - RATE * slope, line, grad(line, x, y))

        return jax.lax.fori_loop(0, steps, step, jf.Line(0 * x[0], 0 * y[0])).coef

    return (descend if y.ndim == 1 else jax.vmap(descend))(x, y)


def with_numpy(x, y, steps):
    if x.shape[-1] == 1:
        return numpy_descent(x[..., 0], y, RATE, steps)[0][..., None]
    coef, intercept, factor = np.zeros_like(x[..., :1, :]), np.zeros_like(y[..., None, :1]), 2 * RATE / y.shape[-1]
    for _ in range(steps):
        residuals = coef @ x.mT + intercept - y[..., None, :]
        coef, intercept = coef - factor * (residuals @ x), intercept - factor * residuals.sum(-1, keepdims=True)
    return coef[..., 0, :]


def with_torch(x, y, steps):
    import torch

    x, y = torch.from_numpy(x), torch.from_numpy(y)
    coef, intercept = (torch.zeros_like(part, requires_grad=True) for part in (x[..., :1, :], y[..., :1]))
    for _ in range(steps):
        fitted = x[..., 0] * coef[..., 0] if x.shape[-1] == 1 else (coef @ x.mT)[..., 0, :]
        loss = torch.nn.functional.mse_loss(fitted + intercept, y, reduction="sum") / y.shape[-1]
        gradients = torch.autograd.grad(loss, (coef, intercept))
        with torch.no_grad():
            coef -= RATE * gradients[0]
            intercept -= RATE * gradients[1]
    return coef.detach().numpy()[..., 0, :]


def ready(way, *arguments):
    return np.asarray(way(*arguments))


on_device = {
    "Own loop, `jax.grad(mse)`": partial(in_own_loop, grad=jax.grad(jf.mse)),
    "Own loop, `mse_grad`": partial(in_own_loop, grad=jf.mse_grad),
}
on_host = {
    "`fit`, `jax.grad(mse)`": partial(with_fit, loss=plain_mse),
    "`fit`, default": with_fit,
    "`fit`, `mse_grad`": partial(with_fit, grad=jf.mse_grad),
    "NumPy by hand": with_numpy,
}
if importlib.util.find_spec("torch"):
    on_host["PyTorch autograd"] = with_torch
print(machine(), end="\n\n")
table_header("Features", "Datasets × points", *on_device, *on_host, "Largest difference")
rng = np.random.default_rng(0)
for features in (1, 20):
    for datasets, n in SIZES:
        x = rng.normal(size=(n, features) if datasets == 1 else (datasets, n, features))
        y = x.sum(axis=-1) + 1 + rng.normal(size=x.shape[:-1])
        steps = int(np.clip(5 * 10**7 // x.size, 50, 5000))  # enough to outweigh what a call costs
        works = [partial(ready, way, *jax.device_put((x, y)), steps) for way in on_device.values()]
        works += [partial(ready, way, x, y, steps) for way in on_host.values()]
        difference = np.ptp([work() for work in works], axis=0).max()
        times = (f"{1e6 * taken / steps:,.1f}" for taken in in_turn(works, 0.5))
        table_row(features, f"{datasets:,} × {n:,}", *times, f"{difference:.0e}")
