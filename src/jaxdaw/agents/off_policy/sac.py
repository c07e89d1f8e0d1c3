"""Soft actor-critic (Haarnoja et al. 2018), with twin critics and a learned temperature."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.descent import Trained, blended
from jaxdaw.core.clock import Clock
from jaxdaw.core.distributions import SquashedGaussian
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.critics import Critics
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import Model, build_model
from jaxdaw.policies.squashed import SquashedPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import SAC


class SACState(NamedTuple):
    actor: Trained
    critics: Trained
    targets: Critics
    log_temperature: Trained


class SACLearner:
    metrics = ("loss", "critic_loss", "q_value", "entropy", "temperature")

    def __init__(self, settings: SAC, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        if not isinstance(spaces.action, Box):
            raise InputError(
                "SAC needs continuous actions, not Discrete, MultiDiscrete or MultiBinary ones. Use dqn or ppo."
            )
        _, half_width, low, high = spaces.action.scaling().astype(float)
        if not np.allclose(high - low, 2 * half_width, rtol=1e-3):
            raise InputError("SAC needs an action between two bounds. Give the action space both, or use ppo.")
        self.settings, self.spaces, self.parts, self.size = settings, spaces, parts, flat_width(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> SACState:
        settings, keys = self.settings, jax.random.split(key)
        actor = build_model(self.parts.get("actor"), self.spaces, 2 * self.size, settings.actor, keys[0], 0.01)
        critics, log_temperature = Critics(self.spaces, 2, settings.critic, keys[1]), jnp.log(settings.temperature)
        actor, *rest = (Trained.of(each, self.optimiser) for each in (actor, critics, log_temperature[None]))
        return SACState(actor, rest[0], critics, rest[1])

    def update(
        self, state: SACState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[SACState, Metrics]:
        before, after = batch.before.observation, batch.after.observation
        noise, temperature = jax.random.normal(key, (2, *batch.action.shape)), jnp.exp(state.log_temperature.weights[0])
        next_action, next_log_prob = SquashedGaussian.of(state.actor.weights(after)).draw(noise[0])
        soft_value = state.targets(after, next_action).min(axis=0) - temperature * next_log_prob
        target = batch.reward + batch.discount * soft_value

        def critic_loss(critics: Critics) -> tuple[Array, Array]:
            values = critics(before, batch.action)
            return ((values - target) ** 2).mean(), values.mean()

        critics, error, value = state.critics.descending(critic_loss, self.optimiser, clock)

        def actor_loss(actor: Model) -> tuple[Array, Array]:
            action, log_prob = SquashedGaussian.of(actor(before)).draw(noise[1])
            return (temperature * log_prob - critics.weights(before, action).min(axis=0)).mean(), -log_prob.mean()

        actor, loss, entropy = state.actor.descending(actor_loss, self.optimiser, clock)
        excess = entropy - self.settings.target_entropy * self.size
        log_temperature = state.log_temperature.descending(lambda x: (x[0] * excess, None), self.optimiser, clock)[0]
        targets = blended(state.targets, critics.weights, self.settings.target_blend)
        figures = loss + error, error, value, entropy, temperature
        return SACState(actor, critics, targets, log_temperature), dict(zip(self.metrics, figures, strict=True))

    def policy(self, state: SACState, normaliser: Normaliser) -> SquashedPolicy:
        return SquashedPolicy(state.actor.weights, normaliser)

    def start_from(self, state: SACState, source: SACState) -> SACState:
        actor, critics = state.actor.starting_from(source.actor), state.critics.starting_from(source.critics)
        return SACState(actor, critics, source.targets, state.log_temperature.starting_from(source.log_temperature))


def sac(settings: SAC, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(SACLearner(settings, spaces, parts), settings, spaces, mode)
