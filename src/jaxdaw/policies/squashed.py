"""SAC's policy: a Gaussian whose spread depends on the observation, squashed into the bounds by tanh."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.distributions import SquashedGaussian
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.steps import Percept
from jaxdaw.networks.models import Model


class SquashedPolicy(eqx.Module):
    network: Model
    normaliser: Normaliser

    def blank_memory(self, batch: int) -> None:
        return None

    def scores(self, percept: Percept) -> Float[Array, "batch size"]:
        return self(None, percept, None)[1]

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Array]:
        distribution = SquashedGaussian.of(self.network(self.normaliser(percept.observation)))
        if key is None:
            return memory, jnp.tanh(distribution.mean)
        return memory, distribution.draw(jax.random.normal(key, distribution.mean.shape))[0]
