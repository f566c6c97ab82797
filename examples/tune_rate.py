"""Tune a learning rate and a momentum by the gradient of the loss that 20 steps leave."""

import jax
import jax.numpy as jnp
import optax

import jaxfit as jf

x, y = jf.datasets.noisy_line(x_range=(-1, 3), step=None, noise=1)
least = jf.mse(jf.fit(x, y).line, x, y)


def settings(free):
    """Any two numbers give a positive rate, and a momentum between 0 and 1."""
    return jnp.exp(free[0]), jax.nn.sigmoid(free[1])


def log_excess(free):
    method = jf.GradientDescent(optax.sgd(*settings(free)), steps=20, tol=0, standardize=False, history=True)
    return jnp.log(jf.fit(x, y, method).history[-5:].mean() - least + 1e-4)  # float32 resolves no less


free, tuner = jnp.array([-5.0, -1.0]), optax.adam(0.1)
state, gradient = tuner.init(free), jax.jit(jax.value_and_grad(log_excess))
for turn in range(101):
    value, slope = gradient(free)
    if turn % 20 == 0:
        print("rate {:.3f}, momentum {:.2f}: excess loss {:.1e}".format(*settings(free), jnp.exp(value)))
    updates, state = tuner.update(slope, state)
    free = optax.apply_updates(free, updates)
