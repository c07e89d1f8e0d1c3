"""Implicit Q-learning (Kostrikov et al. 2022). It never values an action that was not taken."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent, weight_prior
from jaxdaw.agents.off_policy.bc import BCLearner, BCState
from jaxdaw.agents.off_policy.train_state import TrainState, polyak_average
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import advantage_weights, expectile_loss
from jaxdaw.core.spaces import Spaces
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.critics import Critics
from jaxdaw.networks.models import Feedforward, Model
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import IQL


class IQLState(NamedTuple):
    actor: TrainState
    value: TrainState
    critics: TrainState
    targets: Critics


class IQLLearner:
    metrics = ("loss", "actor_loss", "value_loss", "critic_loss", "q_value")

    def __init__(self, settings: IQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode) -> None:
        self.settings = settings
        self.spaces = spaces
        self.prior = weight_prior(settings, mode)
        self.cloning = BCLearner(settings, spaces, parts)
        self.optimiser = self.cloning.optimiser
        self.policy = self.cloning.policy

    def init(self, key: PRNGKeyArray) -> IQLState:
        value_key, critics_key, actor_key = jax.random.split(key, 3)
        value = by_name(Feedforward(self.spaces, 1, self.settings.critic, value_key), self.spaces)
        critics = Critics(self.spaces, 2, self.settings.critic, critics_key)
        return IQLState(
            actor=self.cloning.init(actor_key).actor,
            value=TrainState.of(value, self.optimiser),
            critics=TrainState.of(critics, self.optimiser),
            targets=critics,
        )

    def update(
        self, state: IQLState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[IQLState, Metrics]:
        """Fits the value to an expectile of Q, clones the actions that beat it, and fits Q to the new value."""
        settings = self.settings
        before = batch.before.observation
        q_values = state.targets(before, batch.action).min(axis=0)

        def value_loss_of(value: Model) -> tuple[Array, Array]:
            advantages = q_values - value(before)[:, 0]
            return expectile_loss(advantages, settings.expectile).mean(), advantages

        value, value_loss, advantages = state.value.gradient_step(value_loss_of, self.optimiser, clock)

        weights = advantage_weights(advantages, settings.inverse_temperature)
        actor, actor_loss = self.cloning.clone(state.actor, batch, weights, clock)

        target = batch.reward + batch.discount * value.weights(batch.after.observation)[:, 0]

        def critic_loss_of(critics: Critics) -> tuple[Array, None]:
            losses = (critics(before, batch.action) - target) ** 2
            return self.prior.added_to(losses, batch.reward[None], critics, clock).mean(), None

        critics, critic_loss, _ = state.critics.gradient_step(critic_loss_of, self.optimiser, clock)
        targets = polyak_average(state.targets, critics.weights, settings.target_blend)
        metrics = {
            "loss": actor_loss + value_loss + critic_loss,
            "actor_loss": actor_loss,
            "value_loss": value_loss,
            "critic_loss": critic_loss,
            "q_value": q_values.mean(),
        }
        return IQLState(actor=actor, value=value, critics=critics, targets=targets), metrics

    def start_from(self, state: IQLState, source: IQLState | BCState) -> IQLState:
        """Takes all the networks of an IQL run, or the actor of a run of behaviour cloning."""
        actor = state.actor.starting_from(source.actor)
        if isinstance(source, BCState):
            return state._replace(actor=actor)
        return IQLState(
            actor=actor,
            value=state.value.starting_from(source.value),
            critics=state.critics.starting_from(source.critics),
            targets=source.targets,
        )


def iql(settings: IQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(IQLLearner(settings, spaces, parts, mode), settings, spaces, mode)
