"""Conservative Q-learning (Kumar et al. 2020): double DQN, and a loss that lowers the values of actions not taken."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.descent import Trained, blended
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import conservative_loss, error_loss, pick, q_target
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.models import build_model
from jaxdaw.networks.values import ActionValues
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import CQL


class CQLState(NamedTuple):
    online: Trained
    target: ActionValues


class CQLLearner:
    metrics = ("loss", "conservative_loss", "q_value")

    def __init__(self, settings: CQL, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        if not isinstance(spaces.action, Choices):
            raise InputError("cql needs discrete actions, but these are continuous, a Box. Use iql.")
        self.settings, self.spaces, self.parts, self.actions = settings, spaces, parts, JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> CQLState:
        own = self.parts.get("network")
        model = build_model(own, self.spaces, self.actions.count + 1, self.settings.network, key, 0.01)
        network = ActionValues(model if own else by_name(model, self.spaces), 1, duelling=True)
        return CQLState(Trained.of(network, self.optimiser), network)

    def update(
        self, state: CQLState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[CQLState, Metrics]:
        before, after, taken = batch.before, batch.after, self.actions.index(batch.action)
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

        online, loss, figures = state.online.descending(loss_of, self.optimiser, clock)
        moved = blended(state.target, online.weights, self.settings.target_blend)
        return CQLState(online, moved), dict(zip(self.metrics, (loss, *figures), strict=True))

    def policy(self, state: CQLState, normaliser: Normaliser) -> QPolicy:
        return QPolicy(state.online.weights, normaliser, self.actions, jnp.float32(self.settings.epsilon))

    def start_from(self, state: CQLState, source: CQLState) -> CQLState:
        return CQLState(state.online.starting_from(source.online), source.target)


def cql(settings: CQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(CQLLearner(settings, spaces, parts), settings, spaces, mode)
