"""Your own network, optimiser and schedule, under your own `jit` and `vmap`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

import jaxdaw


def network(spaces: Any, outputs: int, key: PRNGKeyArray) -> eqx.Module:
    return eqx.nn.MLP(spaces.observation[0].shape[0], outputs, 32, depth=2, activation=jax.nn.gelu, key=key)


trainer = jaxdaw.Trainer(
    jaxdaw.DQN(),
    env="CartPole-v1",
    steps=20_000,
    network=network,
    optimiser=optax.adamw(2e-3),
    epsilon=optax.linear_schedule(1.0, 0.05, 10_000),
)


def score(seed: Array) -> Array:
    state = trainer.train(trainer.warmup(trainer.init(seed)))
    return trainer.evaluate(state).returns.mean()


if __name__ == "__main__":
    print("returns:", jax.jit(jax.vmap(score))(jnp.arange(3)).tolist())
