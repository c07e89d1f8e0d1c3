"""A policy that is a distribution over actions. Any model can supply its logits or means."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.distributions import Categorical, Distribution, Gaussian
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.spaces import Choices, Space, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import Model
from jaxdaw.networks.recurrent import Recurrent
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.networks.trees.plain import Forest, plain_forest
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.recurrent import ActorCarry
from jaxdaw.settings.trees import SoftTree


class Actor(eqx.Module):
    model: Model | Recurrent
    log_std: Float[Array, " size"] | None
    space: Space = eqx.field(static=True)

    def __init__(self, model: Model | Recurrent, space: Space, std: float) -> None:
        self.model = model
        self.space = space
        self.log_std = None if isinstance(space, Choices) else jnp.zeros(flat_width(space)) + jnp.log(std)

    def distribution(self, outputs: Float[Array, "*batch outputs"], mask: Array | None) -> Distribution:
        if isinstance(self.space, Choices):
            return Categorical.over(self.space.sizes, outputs, mask)
        assert self.log_std is not None
        return Gaussian(outputs, self.log_std)


class ActorPolicy(eqx.Module):
    actor: Actor
    normaliser: Normaliser

    @property
    def network(self) -> Model | Recurrent:
        return self.actor.model

    @property
    def reads_reward(self) -> bool:
        return isinstance(self.network, Recurrent) and self.network.reader.inputs.previous_reward

    def forest(self, spaces: Spaces) -> Forest | None:
        return plain_forest(self.network, spaces) if isinstance(self.network, HardTrees) else None

    def blank_memory(self, batch: int) -> ActorCarry | None:
        return ActorCarry.blank(self.network, batch) if isinstance(self.network, Recurrent) else None

    def scores(self, percept: Percept) -> Float[Array, "batch outputs"]:
        return self._step(self.blank_memory(len(percept.first)), percept)[1]

    def scores_with_memory(self, memory: ActorCarry, percept: Percept) -> Float[Array, "batch outputs"]:
        return self._step(memory, percept)[1]

    def __call__(self, memory: ActorCarry | None, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Array]:
        state, outputs = self._step(memory, percept)
        distribution = self.actor.distribution(outputs, percept.action_mask)
        action = distribution.mode() if key is None else distribution.sample(key)
        if memory is None:
            return None, action
        return ActorCarry(state, action), action

    def preference(self, outputs: Float[Array, " outputs"], action: Array) -> Float[Array, ""]:
        """How strongly the outputs favour a greedy action, for measuring gradients through time."""
        if isinstance(self.actor.space, Choices):
            return self.actor.distribution(outputs, None).log_prob(action)
        # A greedy continuous action is at the density's peak, where the log-probability has no gradient.
        return outputs.sum()

    def _step(self, memory: ActorCarry | None, percept: Percept) -> tuple[Any, Array]:
        if not isinstance(self.network, Recurrent):
            return None, self.network(self.normaliser(percept.observation))
        assert memory is not None
        return memory.step(self.network, self.normaliser, percept)


def hardened(policy: ActorPolicy) -> ActorPolicy:
    """The policy with its tree in raw units, so that what is evaluated is what is exported. A network is unchanged."""
    model: Any = policy.actor.model
    if not hasattr(model, "hardened"):
        return policy
    actor = eqx.tree_at(lambda actor: actor.model, policy.actor, model.hardened(policy.normaliser))
    return ActorPolicy(actor, Normaliser((None,) * len(policy.normaliser.moments)))


def named_policies(policy: ActorPolicy, settings: Any) -> dict[str, Policy]:
    if not (isinstance(policy.actor.model, SoftTrees) and isinstance(settings, SoftTree)):
        return {MAIN_POLICY: hardened(policy)}
    if settings.harden:
        return {MAIN_POLICY: hardened(policy), "soft": policy}
    return {MAIN_POLICY: policy, "hard": hardened(policy)}
