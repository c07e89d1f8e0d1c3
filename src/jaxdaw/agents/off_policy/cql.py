"""Conservative Q-learning (Kumar et al. 2020): double DQN, and a loss that lowers the values of actions not taken."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_loss.batches import batch_of
from jaxdaw.agents.common.q_loss.built_in import double_q
from jaxdaw.agents.common.q_loss.objective import q_function
from jaxdaw.agents.off_policy.agent import OffPolicyAgent, weight_prior
from jaxdaw.agents.off_policy.train_state import TrainState, polyak_average
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import PerAction, advantage_weights, conservative_loss, error_loss, pick
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.in_task_units import values_in_task_units
from jaxdaw.networks.models import build_model
from jaxdaw.networks.values import ActionValues, head_width
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import CQL


class Critic(NamedTuple):
    """Values that the penalty does not bend, which say how good each of the dataset's actions was."""

    online: TrainState
    target: ActionValues


class CQLState(NamedTuple):
    online: TrainState
    target: ActionValues
    critic: Critic | None


class CQLLearner:
    metrics = ("loss", "conservative_loss", "q_value")

    def __init__(self, settings: CQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode) -> None:
        if not isinstance(spaces.action, Choices):
            raise InputError("cql needs discrete actions, but these are continuous, a Box. Use iql.")
        self.settings = settings
        self.spaces = spaces
        self.prior = weight_prior(settings, mode)
        self.parts = parts
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> CQLState:
        network = self._build_network(key)
        critic = None
        if self.settings.inverse_temperature is not None:
            values = self._build_network(jax.random.fold_in(key, 2**31))
            critic = Critic(TrainState.of(values, self.optimiser), values)
        return CQLState(TrainState.of(network, self.optimiser), network, critic)

    def _build_network(self, key: PRNGKeyArray) -> ActionValues:
        factory = self.parts.get("network")
        outputs = head_width(self.actions.count, duelling=True)
        model = build_model(factory, self.spaces, outputs, self.settings.network, key, output_gain=0.01)
        if factory is None:
            model = by_name(model, self.spaces)
        return ActionValues(model, count=1, duelling=True)

    def update(
        self, state: CQLState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[CQLState, Metrics]:
        before = batch.before
        steps = batch_of(batch, self.actions, clock, key)
        taken = steps.action
        target = double_q(q_function(state.online.weights), q_function(state.target), steps)
        critic = state.critic
        weights = 1.0
        if critic is not None:
            next_preferences = state.online.weights(batch.after.observation)
            critic, critic_values = self._critic_step(critic, batch, next_preferences, clock)
            weights = self._weights(critic_values, state.online.weights(before.observation), batch)

        def loss_of(network: ActionValues) -> tuple[Array, tuple[Array, Array]]:
            values = network(before.observation)
            gaps = conservative_loss(values, taken, steps.before.allowed)
            gap = (weights * gaps).mean()
            error = self._td_loss(network, target - pick(values, taken), batch, clock)
            return error + self.settings.conservatism * gap, (gap, pick(values, taken).mean())

        online, loss, (gap, q_value) = state.online.gradient_step(loss_of, self.optimiser, clock)
        target_network = polyak_average(state.target, online.weights, self.settings.target_blend)
        return CQLState(online, target_network, critic), {"loss": loss, "conservative_loss": gap, "q_value": q_value}

    def _td_loss(
        self, network: ActionValues, errors: Float[Array, " batch"], batch: NStepTransition, clock: Clock
    ) -> Float[Array, ""]:
        return self.prior.added_to(error_loss("squared", errors), batch.reward, network, clock).mean()

    def _critic_step(
        self, critic: Critic, batch: NStepTransition, next_preferences: PerAction, clock: Clock
    ) -> tuple[Critic, PerAction]:
        """Fits the critic to the soft policy of the Q-network. Returns it, and its values of the batch."""
        next_value = self._expected(critic.target(batch.after.observation), next_preferences, batch.after)
        target = batch.reward + batch.discount * next_value

        def loss_of(network: ActionValues) -> tuple[Array, PerAction]:
            values = network(batch.before.observation)
            return self._td_loss(network, target - pick(values, self.actions.index(batch.action)), batch, clock), values

        online, _, values = critic.online.gradient_step(loss_of, self.optimiser, clock)
        return Critic(online, polyak_average(critic.target, online.weights, self.settings.target_blend)), values

    def _weights(self, values: PerAction, preferences: PerAction, batch: NStepTransition) -> Float[Array, " batch"]:
        """Weighs each step by its advantage. With equal weights, the penalty would favour the commonest action."""
        assert self.settings.inverse_temperature is not None
        advantages = pick(values, self.actions.index(batch.action)) - self._expected(values, preferences, batch.before)
        return advantage_weights(advantages, self.settings.inverse_temperature)

    def _expected(self, values: PerAction, preferences: PerAction, percept: Percept) -> Float[Array, " batch"]:
        """Averages over the softmax of the preferences, which the penalty keeps to the dataset's actions."""
        chances = jax.nn.softmax(preferences, where=self.actions.allowed(percept.action_mask))
        return (chances * values).sum(axis=-1)

    def policy(self, state: CQLState, normaliser: Normaliser, rewards: RewardNormaliser) -> QPolicy:
        network = values_in_task_units(state.online.weights, rewards)
        return QPolicy(network, normaliser, self.actions, jnp.float32(self.settings.epsilon))

    def start_from(self, state: CQLState, source: CQLState) -> CQLState:
        critic = state.critic
        if critic is not None and source.critic is not None:
            critic = Critic(critic.online.starting_from(source.critic.online), source.critic.target)
        return CQLState(state.online.starting_from(source.online), source.target, critic)


def cql(settings: CQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(CQLLearner(settings, spaces, parts, mode), settings, spaces, mode)
