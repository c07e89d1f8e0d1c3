"""Conservative Q-learning (Kumar et al. 2020): double DQN, and a loss that lowers the values of actions not taken."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.train_state import TrainState, polyak_average
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import conservative_loss, error_loss, pick, q_target
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.models import build_model
from jaxdaw.networks.values import ActionValues, head_width
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import CQL


class CQLState(NamedTuple):
    online: TrainState
    target: ActionValues


class CQLLearner:
    metrics = ("loss", "conservative_loss", "q_value")

    def __init__(self, settings: CQL, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        if not isinstance(spaces.action, Choices):
            raise InputError("cql needs discrete actions, but these are continuous, a Box. Use iql.")
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> CQLState:
        factory = self.parts.get("network")
        outputs = head_width(self.actions.count, duelling=True)
        model = build_model(factory, self.spaces, outputs, self.settings.network, key, output_gain=0.01)
        if factory is None:
            model = by_name(model, self.spaces)
        network = ActionValues(model, count=1, duelling=True)
        return CQLState(TrainState.of(network, self.optimiser), network)

    def update(
        self, state: CQLState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[CQLState, Metrics]:
        before = batch.before
        after = batch.after
        taken = self.actions.index(batch.action)
        target = q_target(
            reward=batch.reward,
            discount=batch.discount,
            next_values=state.target(after.observation),
            next_preferences=state.online.weights(after.observation),
            allowed=self.actions.allowed(after.action_mask),
        )

        def loss_of(network: ActionValues) -> tuple[Array, tuple[Array, Array]]:
            values = network(before.observation)
            gap = conservative_loss(values, taken, self.actions.allowed(before.action_mask)).mean()
            error = error_loss("squared", target - pick(values, taken)).mean()
            return error + self.settings.conservatism * gap, (gap, pick(values, taken).mean())

        online, loss, (gap, q_value) = state.online.gradient_step(loss_of, self.optimiser, clock)
        target_network = polyak_average(state.target, online.weights, self.settings.target_blend)
        return CQLState(online, target_network), {"loss": loss, "conservative_loss": gap, "q_value": q_value}

    def policy(self, state: CQLState, normaliser: Normaliser) -> QPolicy:
        return QPolicy(state.online.weights, normaliser, self.actions, jnp.float32(self.settings.epsilon))

    def start_from(self, state: CQLState, source: CQLState) -> CQLState:
        return CQLState(state.online.starting_from(source.online), source.target)


def cql(settings: CQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(CQLLearner(settings, spaces, parts), settings, spaces, mode)
