"""Acting with a memory: the state that is carried from step to step, and the policy that acts on Q-values."""

from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import blank_action
from jaxdaw.core.steps import Percept, RecurrentInput, repeated
from jaxdaw.networks.recurrent import Recurrent
from jaxdaw.policies.q_policy import JointActions


class ActorCarry(NamedTuple):
    state: Any
    action: Shaped[Array, "batch size"]
    """The action that was taken last."""

    @staticmethod
    def blank(network: Recurrent, batch: int) -> "ActorCarry":
        return ActorCarry(network.memory.blank(batch), repeated(blank_action(network.reader.action), batch))

    def step(self, network: Recurrent, normaliser: Normaliser, percept: Percept) -> tuple[Any, Array]:
        """The next state, and the network's outputs."""
        return network.step(self.state, normalised(RecurrentInput(percept, self.action), normaliser))


def normalised(inputs: RecurrentInput, normaliser: Normaliser) -> RecurrentInput:
    observation = normaliser(inputs.percept.observation)
    return inputs._replace(percept=inputs.percept._replace(observation=observation))


class RecurrentQPolicy(eqx.Module):
    network: Recurrent
    normaliser: Normaliser
    actions: JointActions
    epsilon: Float[Array, "*#batch"]

    @property
    def reads_reward(self) -> bool:
        return self.network.reader.inputs.previous_reward

    def blank_memory(self, batch: int) -> ActorCarry:
        return ActorCarry.blank(self.network, batch)

    def scores(self, percept: Percept) -> Float[Array, "batch actions"]:
        return self.scores_with_memory(self.blank_memory(len(percept.first)), percept)

    def scores_with_memory(self, memory: ActorCarry, percept: Percept) -> Float[Array, "batch actions"]:
        _, values = memory.step(self.network, self.normaliser, percept)
        return values.mean(axis=1)

    def __call__(self, memory: ActorCarry, percept: Percept, key: PRNGKeyArray | None) -> tuple[ActorCarry, Array]:
        state, values = memory.step(self.network, self.normaliser, percept)
        action = self.actions.choose(values.mean(axis=1), percept.action_mask, self.epsilon, key)
        return ActorCarry(state, action), action

    def preference(self, outputs: Float[Array, "heads actions"], action: Array) -> Float[Array, ""]:
        return outputs.mean(axis=0)[self.actions.index(action)]
