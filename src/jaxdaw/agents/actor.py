"""A policy that is a distribution over actions. Any model can supply its logits or means."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.distributions import Categorical, Distribution, Gaussian
from jaxdaw.core.moments import Normaliser
from jaxdaw.core.spaces import Choices, Observation, Space, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.models import Model
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.networks.trees.plain import Forest, plain_forest


def output_count(space: Space) -> int:
    return sum(space.sizes) if isinstance(space, Choices) else math.prod(space.shape)


class Actor(eqx.Module):
    model: Model
    log_std: Float[Array, " size"] | None
    space: Space = eqx.field(static=True)

    def __init__(self, model: Model, space: Space, std: float) -> None:
        self.model, self.space = model, space
        self.log_std = None if isinstance(space, Choices) else jnp.zeros(output_count(space)) + jnp.log(std)

    def __call__(self, observation: Observation, mask: Array | None) -> Distribution:
        outputs = self.model(observation)
        if isinstance(self.space, Choices):
            return Categorical.over(self.space.sizes, outputs, mask)
        assert self.log_std is not None
        return Gaussian(outputs, self.log_std)


class ActorPolicy(eqx.Module):
    actor: Actor
    normaliser: Normaliser

    def forest(self, spaces: Spaces) -> Forest | None:
        """The policy as plain trees, if that is what it is."""
        return plain_forest(self.actor.model, spaces) if isinstance(self.actor.model, HardTrees) else None

    def blank_memory(self, batch: int) -> None:
        return None

    def scores(self, percept: Percept) -> Float[Array, "batch outputs"]:
        return self.actor.model(self.normaliser(percept.observation))

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Array]:
        distribution = self.actor(self.normaliser(percept.observation), percept.action_mask)
        return memory, distribution.mode() if key is None else distribution.sample(key)
