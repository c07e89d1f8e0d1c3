"""DQN (Mnih et al. 2015), with double targets, a duelling head, quantiles, n-step returns and prioritised replay."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import held_until_learning, is_among
from jaxdaw.agents.common.hooks import unscaled_rewards
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import GreedyBreaks, RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import (
    NORMALISE_REWARDS,
    QTrainState,
    acts_at_random,
    empty_buffer,
    epsilon_schedule,
    update_target,
    working_bytes,
)
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.core.clock import Clock, shared
from jaxdaw.core.losses import best_action, error_loss, pick, quantile_loss, quantile_targets, unbiased_quantile_loss
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, preprocess_transition, select
from jaxdaw.errors import InputError
from jaxdaw.networks.in_task_units import values_in_task_units
from jaxdaw.networks.values import ActionValues, build_values
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.replay.buffer import NStepTransition, ReplayBuffer
from jaxdaw.settings.dqn import DQN

# Weights move by a learning rate at a time, so a short run cannot reach the values of a hundred rewards of 1.
_TYPICAL_REWARD = 0.25


class DQNState(NamedTuple):
    learner: QTrainState
    normaliser: Normaliser
    replay: ReplayBuffer
    rewards: RewardNormaliser


class DQNAgent:
    """DQN acts epsilon-greedily, stores each step in replay, and regresses on a target network's values."""

    metrics = ("loss", "q_value", "epsilon")

    def __init__(self, settings: DQN, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.mode = mode
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)
        self.prior = WeightPrior.of(
            mode, settings.replay.capacity, enabled=settings.normalise_rewards, typical_reward=_TYPICAL_REWARD
        )
        regular = RegularPace.of(settings, settings.minibatches)
        self.pace = GreedyBreaks(regular, settings.exploring_ticks, settings.greedy_ticks)

    def init(self, key: PRNGKeyArray) -> DQNState:
        settings = self.settings
        sampling = settings.replay
        network = build_values(
            self.parts.get("network"),
            self.spaces,
            settings,
            key,
            actions=self.actions.count,
            duelling=settings.duelling,
        )
        replay = empty_buffer(
            self.spaces, capacity=sampling.capacity, envs=settings.envs, prioritised=sampling.prioritised
        )
        least = 2 * settings.batch_size * settings.minibatches
        if replay.frames is not None and not sampling.replacement and sampling.capacity < least:
            raise InputError(f"replay.capacity must be {least} or more to draw images without replacement.")
        normaliser = Normaliser.of(self.spaces, settings.normalise_observations)
        rewards = RewardNormaliser.of(settings.envs, settings.normalise_rewards)
        return DQNState(QTrainState.of(network, self.optimiser), normaliser, replay, rewards)

    def act(self, state: DQNState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[DQNState, Array]:
        epsilon = jnp.where(self.pace.is_greedy(clock.tick), 0.0, self.epsilon(clock))
        warming_up = clock.tick < self.pace.warmup_ticks
        epsilon = jnp.where(acts_at_random(warming_up, self.mode), 1.0, epsilon)
        _, action = self._policy(state, epsilon)(None, percept, key)
        return state, action

    def observe(self, state: DQNState, transitions: Transition, clock: Clock) -> DQNState:
        moved = state.normaliser.including(transitions.before.observation)
        moved = select(self.optimiser.may_have_stopped(clock), state.normaliser, moved)
        normaliser = held_until_learning(state.normaliser, moved, state.learner.updates, self.mode)
        steps = preprocess_transition(transitions, self.settings.rewards)
        return DQNState(state.learner, normaliser, state.replay.add(steps), state.rewards.including(steps))

    def learn(self, state: DQNState, clock: Clock, key: PRNGKeyArray) -> tuple[DQNState, Metrics]:
        """Samples once, then makes one update on each minibatch of the sample in turn."""
        settings = self.settings
        sampling = settings.replay
        beta = clock.ramp(sampling.importance_start, sampling.importance_end)
        count = settings.minibatches * settings.batch_size
        replay, indices, weights = state.replay.sample(key, count, replacement=sampling.replacement, importance=beta)
        rewards = state.rewards.refreshed(_TYPICAL_REWARD)
        units = rewards.units
        transitions = replay.n_step_transitions(indices, n_step=settings.n_step, gamma=settings.gamma, units=units)

        def in_minibatches(rows: Array) -> Array:
            return rows.reshape(settings.minibatches, settings.batch_size, *rows.shape[1:])

        def update(learner: QTrainState, minibatch: tuple[NStepTransition, Array]) -> tuple[QTrainState, tuple]:
            batch, batch_weights = minibatch
            return self._update(learner, state.normaliser, clock, batch, batch_weights)

        minibatches = jax.tree.map(in_minibatches, (transitions, weights))
        learner, (losses, values, errors) = jax.lax.scan(update, state.learner, minibatches)
        priorities = (jnp.abs(errors.ravel()) + sampling.offset) ** sampling.exponent
        replay = replay.update_priorities(indices, priorities)
        metrics = {"loss": losses.mean(), "q_value": units.unit * values.mean(), "epsilon": self.epsilon(clock)}
        return DQNState(learner, state.normaliser, replay, rewards), metrics

    def _update(
        self,
        learner: QTrainState,
        normalise: Normaliser,
        clock: Clock,
        batch: NStepTransition,
        weights: Float[Array, " batch"],
    ) -> tuple[QTrainState, tuple[Float[Array, ""], Float[Array, "batch quantiles"], Float[Array, " batch"]]]:
        """Makes one gradient step, and returns its loss, its values and its errors beside the new learner.

        A plain value is treated as a single quantile.
        """
        settings = self.settings
        before = normalise(batch.before.observation)
        after = normalise(batch.after.observation)
        next_quantiles = learner.target.quantiles(after)
        preferences = learner.online(after) if settings.double else next_quantiles.mean(axis=1)
        best = best_action(preferences, self.actions.allowed(batch.after.action_mask))
        targets = quantile_targets(
            reward=batch.reward, discount=batch.discount, next_quantiles=next_quantiles, best=best
        )

        def loss_of(network: ActionValues) -> tuple[Array, tuple[Array, Array]]:
            values = pick(network.quantiles(before), self.actions.index(batch.action)[:, None])
            if settings.loss == "qr":
                loss_function = unbiased_quantile_loss if settings.unbiased_mean else quantile_loss
                losses = loss_function(quantiles=values, targets=targets)
                errors = losses
            else:
                errors = (targets - values)[:, 0]
                losses = error_loss(settings.loss, errors)
            weighted = weights * self.prior.added_to(losses, batch.reward, network, clock)
            loss = weighted.mean() if settings.reduction == "mean" else weighted.sum()
            return loss, (values, errors)

        (loss, (values, errors)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.online)
        online, optimiser = self.optimiser.step(learner.online, learner.optimiser, gradients, clock)
        learner = learner._replace(online=online, optimiser=optimiser, updates=shared(learner.updates) + 1)
        due = learner.updates % settings.target_updates == 0
        return update_target(learner, due, settings.target_blend, by_seed=False), (loss, values, errors)

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        return epsilon_schedule(self.settings, self.parts, clock, decay_steps=self.settings.epsilon_steps)

    def start_from(self, state: DQNState, source: DQNState) -> DQNState:
        learner = state.learner.starting_from(source.learner)
        return DQNState(learner, source.normaliser, state.replay, state.rewards.starting_from(source.rewards))

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "network", "duelling", "quantiles", "normalise_observations")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest, final, NORMALISE_REWARDS, self.settings.rewards.clip)

    def working_bytes(self) -> int:
        return working_bytes(self.spaces, self.settings.batch_size, self.settings.quantiles)

    def updates(self, state: DQNState) -> Int[Array, ""]:
        return state.learner.updates

    def policies(self, state: DQNState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: DQNState, epsilon: Float[Array, ""]) -> QPolicy:
        network = values_in_task_units(state.learner.online, state.rewards)
        return QPolicy(network, state.normaliser, self.actions, epsilon)
