"""DQN (Mnih et al. 2015), with double targets, a duelling head, quantiles, n-step returns and prioritised replay."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import held_until_learning, is_among
from jaxdaw.agents.common.held_actions import HeldActions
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
from jaxdaw.agents.common.q_loss.batches import batch_of
from jaxdaw.agents.common.q_loss.objective import Objective
from jaxdaw.agents.common.q_loss.protocol import QBatch
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.core.clock import Clock, shared
from jaxdaw.core.losses import pick
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, preprocess_transition, select
from jaxdaw.errors import InputError
from jaxdaw.networks.in_task_units import values_in_task_units
from jaxdaw.networks.values import build_values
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
    held: HeldActions | None


class DQNAgent:
    """DQN acts epsilon-greedily, stores each step in replay, and regresses on a target network's values."""

    def __init__(self, settings: DQN, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.mode = mode
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)
        prior = WeightPrior.of(
            mode, settings.replay.capacity, enabled=settings.normalise_rewards, typical_reward=_TYPICAL_REWARD
        )
        self.objective = Objective(settings, parts.get("loss"), prior, double=settings.double)
        regular = RegularPace.of(settings, settings.minibatches)
        self.pace = GreedyBreaks(regular, settings.exploring_ticks, settings.greedy_ticks)

    @functools.cached_property
    def metrics(self) -> tuple[str, ...]:
        return ("loss", "q_value", "epsilon", *self.objective.metric_names(self.spaces))

    def init(self, key: PRNGKeyArray) -> DQNState:
        settings = self.settings
        sampling = settings.replay
        network = build_values(
            self.parts.get("network"),
            self.spaces,
            settings.network,
            key,
            actions=self.actions.count,
            outputs=self.objective.outputs,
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
        held = None if settings.hold_ticks is None else HeldActions.none(settings.envs)
        return DQNState(QTrainState.of(network, self.optimiser), normaliser, replay, rewards, held)

    def act(self, state: DQNState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[DQNState, Array]:
        epsilon = jnp.where(self.pace.is_greedy(clock.tick), 0.0, self.epsilon(clock))
        warming_up = clock.tick < self.pace.warmup_ticks
        epsilon = jnp.where(acts_at_random(warming_up, self.mode), 1.0, epsilon)
        policy = self._policy(state, epsilon)
        longest = self.settings.hold_ticks
        if state.held is None or longest is None:
            _, action = policy(None, percept, key)
            return state, action
        held, action = state.held.act(policy, percept, longest, key)
        return state._replace(held=held), action

    def observe(self, state: DQNState, transitions: Transition, clock: Clock) -> DQNState:
        moved = state.normaliser.including(transitions.before.observation)
        moved = select(self.optimiser.may_have_stopped(clock), state.normaliser, moved)
        normaliser = held_until_learning(state.normaliser, moved, state.learner.updates, self.mode)
        steps = preprocess_transition(transitions, self.settings.rewards)
        return state._replace(
            normaliser=normaliser, replay=state.replay.add(steps), rewards=state.rewards.including(steps)
        )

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
            steps, step_weights = minibatch
            update_key = jax.random.fold_in(key, learner.updates)
            batch = batch_of(steps.normalised(state.normaliser), self.actions, clock, update_key)
            return self._update(learner, batch, step_weights, clock)

        minibatches = jax.tree.map(in_minibatches, (transitions, weights))
        learner, (metrics, priorities) = jax.lax.scan(update, state.learner, minibatches)
        replay = replay.update_priorities(indices, (priorities.ravel() + sampling.offset) ** sampling.exponent)
        metrics = jax.tree.map(jnp.mean, metrics)
        metrics |= {"q_value": units.unit * metrics["q_value"], "epsilon": self.epsilon(clock)}
        return state._replace(learner=learner, replay=replay, rewards=rewards), metrics

    def _update(
        self, learner: QTrainState, batch: QBatch, weights: Float[Array, " batch"], clock: Clock
    ) -> tuple[QTrainState, tuple[Metrics, Float[Array, " batch"]]]:
        """Makes one gradient step, and returns its metrics and its priorities beside the new learner."""
        settings = self.settings
        reduce = jnp.mean if settings.reduction == "mean" else jnp.sum
        result = self.objective.differentiate(learner, batch, clock, total=lambda losses: reduce(weights * losses))
        online, optimiser = self.optimiser.step(learner.online, learner.optimiser, result.gradients, clock)
        learner = learner._replace(online=online, optimiser=optimiser, updates=shared(learner.updates) + 1)
        due = learner.updates % settings.target_updates == 0
        metrics = {"loss": result.loss, "q_value": pick(result.values, batch.action), **result.metrics}
        return update_target(learner, due, settings.target_blend, by_seed=False), (metrics, result.priorities)

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        return epsilon_schedule(self.settings, self.parts, clock, decay_steps=self.settings.epsilon_steps)

    def start_from(self, state: DQNState, source: DQNState) -> DQNState:
        learner = state.learner.starting_from(source.learner)
        rewards = state.rewards.starting_from(source.rewards)
        return state._replace(learner=learner, normaliser=source.normaliser, rewards=rewards)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "network", "duelling", "quantiles", "normalise_observations")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest, final, NORMALISE_REWARDS, self.settings.rewards.clip)

    def working_bytes(self) -> int:
        return working_bytes(self.spaces, self.settings.batch_size, self.objective.outputs)

    def updates(self, state: DQNState) -> Int[Array, ""]:
        return state.learner.updates

    def policies(self, state: DQNState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: DQNState, epsilon: Float[Array, ""]) -> QPolicy:
        network = values_in_task_units(self.objective.acting(state.learner.online), state.rewards)
        return QPolicy(network, state.normaliser, self.actions, epsilon)
