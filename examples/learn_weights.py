"""Train a small network to weight points, through the fits that it weights.

Each reading comes with a temperature and a humidity, and is noisy when both are high. The network is never told so: it
sees only how far each fitted slope is from the true one.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxfit as jf

rng = np.random.default_rng(0)


def experiments(count, n=30):
    x, slopes = rng.uniform(0, 5, (count, n)), rng.normal(size=count)
    weather = rng.normal(size=(count, n, 2))
    noise = np.where((weather > 0).all(axis=-1), 3, 0.1) * rng.normal(size=(count, n))
    return x, slopes[:, None] * x + noise, weather, slopes


def weights_of(network, weather):
    hidden = jnp.tanh(weather @ network["inner"] + network["bias"][None, None])
    return jax.nn.sigmoid(hidden @ network["outer"]) + 1e-4


def slope_error(network, x, y, weather, slopes):
    f = jf.fit(x, y, weights=weights_of(network, weather))
    return jnp.sqrt(jnp.mean((f.slope - slopes) ** 2))


@jax.jit
def train(network, state, batch):
    updates, state = optimizer.update(jax.grad(slope_error)(network, *batch), state)
    return optax.apply_updates(network, updates), state


network = {"inner": jnp.asarray(rng.normal(size=(2, 16))), "bias": jnp.zeros(16), "outer": jnp.zeros(16)}
optimizer, unseen = optax.adam(0.05), experiments(2000)
state = optimizer.init(network)
print(f"error of the slopes, equal weights: {slope_error(network, *unseen):.2f}")
for _ in range(300):
    network, state = train(network, state, experiments(200))
print(f"error of the slopes, learned weights: {slope_error(network, *unseen):.2f}")
