"""Soft actor-critic (Haarnoja et al. 2018), with twin critics and a learned temperature."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.train_state import TrainState, polyak_average
from jaxdaw.core.clock import Clock
from jaxdaw.core.distributions import SquashedGaussian
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.critics import Critics
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import Model, build_model
from jaxdaw.policies.squashed import SquashedPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import SAC


class SACState(NamedTuple):
    actor: TrainState
    critics: TrainState
    targets: Critics
    log_temperature: TrainState


class SACLearner:
    metrics = ("loss", "critic_loss", "q_value", "entropy", "temperature")

    def __init__(self, settings: SAC, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        if not isinstance(spaces.action, Box):
            raise InputError(
                "SAC needs continuous actions, not Discrete, MultiDiscrete or MultiBinary ones. Use dqn or ppo."
            )
        _, half_width, low, high = spaces.action.scaling().astype(float)
        if spaces.action.span is None and not np.allclose(high - low, 2 * half_width, rtol=1e-3):
            raise InputError("SAC needs an action between two bounds. Give the action space both, or use ppo.")
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.action_size = flat_width(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> SACState:
        settings = self.settings
        actor_key, critics_key = jax.random.split(key)
        # The actor gives a mean and a spread for each dimension of the action.
        outputs = 2 * self.action_size
        actor = build_model(self.parts.get("actor"), self.spaces, outputs, settings.actor, actor_key, output_gain=0.01)
        critics = Critics(self.spaces, 2, settings.critic, critics_key)
        log_temperature = jnp.log(settings.temperature)[None]
        return SACState(
            actor=TrainState.of(actor, self.optimiser),
            critics=TrainState.of(critics, self.optimiser),
            targets=critics,
            log_temperature=TrainState.of(log_temperature, self.optimiser),
        )

    def update(
        self, state: SACState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[SACState, Metrics]:
        """Steps the critics, then the actor against the new critics, then the temperature."""
        before = batch.before.observation
        after = batch.after.observation
        noise = jax.random.normal(key, (2, *batch.action.shape))
        temperature = jnp.exp(state.log_temperature.weights[0])

        next_action, next_log_prob = SquashedGaussian.of(state.actor.weights(after)).draw(noise[0])
        soft_value = state.targets(after, next_action).min(axis=0) - temperature * next_log_prob
        target = batch.reward + batch.discount * soft_value

        def critic_loss_of(critics: Critics) -> tuple[Array, Array]:
            values = critics(before, batch.action)
            return ((values - target) ** 2).mean(), values.mean()

        critics, critic_loss, q_value = state.critics.gradient_step(critic_loss_of, self.optimiser, clock)

        def actor_loss_of(actor: Model) -> tuple[Array, Array]:
            action, log_prob = SquashedGaussian.of(actor(before)).draw(noise[1])
            losses = temperature * log_prob - critics.weights(before, action).min(axis=0)
            return losses.mean(), -log_prob.mean()

        actor, actor_loss, entropy = state.actor.gradient_step(actor_loss_of, self.optimiser, clock)
        excess_entropy = entropy - self.settings.target_entropy * self.action_size

        def temperature_loss_of(log_temperature: Float[Array, " 1"]) -> tuple[Array, None]:
            return log_temperature[0] * excess_entropy, None

        log_temperature, _, _ = state.log_temperature.gradient_step(temperature_loss_of, self.optimiser, clock)
        targets = polyak_average(state.targets, critics.weights, self.settings.target_blend)
        metrics = {
            "loss": actor_loss + critic_loss,
            "critic_loss": critic_loss,
            "q_value": q_value,
            "entropy": entropy,
            "temperature": temperature,
        }
        return SACState(actor=actor, critics=critics, targets=targets, log_temperature=log_temperature), metrics

    def policy(self, state: SACState, normaliser: Normaliser, rewards: RewardNormaliser) -> SquashedPolicy:
        return SquashedPolicy(state.actor.weights, normaliser)

    def start_from(self, state: SACState, source: SACState) -> SACState:
        """Takes only the actor. The source's critics and its low temperature would hold it to the old task."""
        return state._replace(actor=state.actor.starting_from(source.actor))


def sac(settings: SAC, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    return OffPolicyAgent(SACLearner(settings, spaces, parts), settings, spaces, mode)
