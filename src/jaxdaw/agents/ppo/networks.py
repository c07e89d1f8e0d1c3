"""PPO's actor and critic, which may share a trunk or have a memory each."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.agents.ppo.recurrence import Memories
from jaxdaw.agents.ppo.state import Critic, PPOState
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import RecurrentInput
from jaxdaw.errors import InputError
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.layers import Dense
from jaxdaw.networks.models import Feedforward, Model, build_model
from jaxdaw.networks.recurrent import Recurrent, recurrent_mlp, unroll
from jaxdaw.policies.actor import Actor
from jaxdaw.settings.groups import Network
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.ppo import PPO

# A small last layer makes the first policy nearly uniform.
_ACTOR_OUTPUT_GAIN = 0.01


class Networks:
    """Builds the two networks, and knows how they are joined. Their weights are in the state."""

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.recurrent = _is_recurrent(settings, parts)
        self.shares_trunk = settings.can_share_trunk(parts) and settings.shared_trunk

    def build(self, key: PRNGKeyArray) -> tuple[Actor, Any]:
        """Builds the actor and the critic. A shared trunk belongs to the actor, and the critic is then one layer."""
        actor_key, critic_key = jax.random.split(key)
        model = self._build_model("actor", flat_width(self.spaces.action), actor_key, _ACTOR_OUTPUT_GAIN)
        actor = Actor(model, self.spaces.action, self.settings.initial_std)
        if self.shares_trunk and isinstance(model, Feedforward):
            trunk_width = len(model.mlp.layers[-1].weight)
            return actor, Dense(trunk_width, 1, initialiser="orthogonal", gain=1.0, key=critic_key)
        return actor, self._build_model("critic", 1, critic_key, 1.0)

    def _build_model(self, name: str, outputs: int, key: PRNGKeyArray, output_gain: float) -> Model | Recurrent:
        network = getattr(self.settings, name)
        if self.recurrent and isinstance(network, Network):
            return recurrent_mlp(
                self.spaces, outputs, network, agent=self.settings, parts=self.parts, key=key, output_gain=output_gain
            )
        return build_model(self.parts.get(name), self.spaces, outputs, network, key=key, output_gain=output_gain)

    def outputs_and_values(
        self, actor: Any, critic: Any, inputs: RecurrentInput, memories: Memories
    ) -> tuple[Float[Array, "*batch outputs"], Float[Array, "*batch 1"]]:
        """Passes a minibatch through both networks, and through a shared trunk only once."""
        if self.shares_trunk:
            features = actor.model.trunk(inputs.percept.observation)
            return actor.model.mlp.layers[-1](features, exact=False), critic(features)
        _, outputs = unroll(actor.model, memories.actor, inputs)
        _, values = unroll(critic, memories.critic, inputs)
        return outputs, values

    def whole_critic(self, state: PPOState) -> Critic:
        """Returns the critic as a network from observations to values, with any shared trunk included."""
        if not self.shares_trunk:
            return state.learner.critic
        return eqx.tree_at(lambda model: model.mlp.layers[-1], state.learner.actor.model, state.learner.critic)


def _is_recurrent(settings: PPO, parts: Mapping[str, Any]) -> bool:
    """Says whether the networks have a memory, and refuses one that does not go with the rest."""
    recurrent = "memory" in parts or not isinstance(settings.memory, NoMemory)
    if recurrent and ("actor" in parts or "critic" in parts):
        raise InputError("A memory goes inside jaxdaw's own actor and critic. Leave out either it or yours.")
    if "memory" in parts:
        settings.check_for_memory()
    return recurrent
