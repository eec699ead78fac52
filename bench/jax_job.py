"""A small JAX training job: compilation, then many short steps."""

import time

import jax
import jax.numpy as jnp

inputs = jnp.ones((256, 512))
weights = [jnp.full((512, 512), 0.002) for _ in range(4)]


def loss(layers: list[jax.Array]) -> jax.Array:
    values = inputs
    for layer in layers:
        values = jnp.tanh(values @ layer)
    return values.mean()


step = jax.jit(lambda layers: jax.tree.map(lambda layer, slope: layer - 0.1 * slope, layers, jax.grad(loss)(layers)))
for phase, count in [("first-step", 1), ("2k-steps", 2000)]:
    start = time.time()
    for _ in range(count):
        weights = step(weights)
    jax.block_until_ready(weights)
    print(f"PHASE {phase} {time.time() - start:.3f}", flush=True)
