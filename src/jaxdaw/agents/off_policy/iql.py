"""Implicit Q-learning (Kostrikov et al. 2022). It never values an action that was not taken."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.bc import BCLearner, BCState
from jaxdaw.agents.off_policy.descent import Trained, blended
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import expectile_loss
from jaxdaw.core.spaces import Spaces
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.critics import Critics
from jaxdaw.networks.models import Feedforward, Model
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import IQL

_LARGEST_WEIGHT = 100


class IQLState(NamedTuple):
    actor: Trained
    value: Trained
    critics: Trained
    targets: Critics


class IQLLearner:
    metrics = ("loss", "actor_loss", "value_loss", "critic_loss", "q_value")

    def __init__(self, settings: IQL, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.cloning = settings, spaces, BCLearner(settings, spaces, parts)
        self.optimiser, self.policy = self.cloning.optimiser, self.cloning.policy

    def init(self, key: PRNGKeyArray) -> IQLState:
        shape, keys = self.settings.critic, jax.random.split(key, 3)
        value = by_name(Feedforward(self.spaces, 1, shape, keys[0]), self.spaces)
        critics = Critics(self.spaces, 2, shape, keys[1])
        trained = (Trained.of(each, self.optimiser) for each in (value, critics))
        return IQLState(self.cloning.init(keys[2]).actor, next(trained), next(trained), critics)

    def update(
        self, state: IQLState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[IQLState, Metrics]:
        settings, before = self.settings, batch.before.observation
        taken = state.targets(before, batch.action).min(axis=0)

        def value_loss(value: Model) -> tuple[Array, Array]:
            advantages = taken - value(before)[:, 0]
            return expectile_loss(advantages, settings.expectile).mean(), advantages

        value, value_error, advantages = state.value.descending(value_loss, self.optimiser, clock)
        # In units of their own spread, one setting suits every scale of reward.
        standard = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        weights = jnp.minimum(jnp.exp(settings.inverse_temperature * standard), _LARGEST_WEIGHT)
        actor, actor_loss = self.cloning.clone(state.actor, batch, weights / weights.mean(), clock)
        target = batch.reward + batch.discount * value.weights(batch.after.observation)[:, 0]

        def critic_loss(critics: Critics) -> tuple[Array, None]:
            return ((critics(before, batch.action) - target) ** 2).mean(), None

        critics, critic_error, _ = state.critics.descending(critic_loss, self.optimiser, clock)
        targets = blended(state.targets, critics.weights, settings.target_blend)
        figures = actor_loss + value_error + critic_error, actor_loss, value_error, critic_error, taken.mean()
        return IQLState(actor, value, critics, targets), dict(zip(self.metrics, figures, strict=True))

    def start_from(self, state: IQLState, source: IQLState | BCState) -> IQLState:
        if isinstance(source, BCState):
            return state._replace(actor=state.actor.starting_from(source.actor))
        actor, value, critics = map(Trained.starting_from, state[:3], source[:3])
        return IQLState(actor, value, critics, source.targets)


def iql(settings: IQL, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(IQLLearner(settings, spaces, parts), settings, spaces, mode)
