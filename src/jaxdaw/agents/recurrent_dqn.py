"""Recurrent double DQN (Morad et al. 2024), on tapes of whole episodes or on segments, under one loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray

from jaxdaw.agents.common.hooks import Status
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.sequence_q import SequenceQ, SequenceState
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.replay.sequences import Windows
from jaxdaw.settings.recurrent_dqn import RecurrentDQN


class Collected(NamedTuple):
    episodes: Int[Array, ""]
    longest: Int[Array, ""]
    best_return: Float[Array, ""]
    returns: Float[Array, " envs"]
    sampled: Float[Array, ""]

    def including(self, transitions: Transition, ages: Int[Array, " envs"]) -> "Collected":
        returns = jnp.where(transitions.before.first, 0, self.returns) + transitions.after.reward
        ended = transitions.terminated | transitions.truncated
        best = jnp.maximum(self.best_return, jnp.where(ended, returns, -jnp.inf).max())
        longest = jnp.maximum(self.longest, ages.max())
        return Collected(self.episodes + ended.sum(), longest, best, returns, self.sampled)


class RecurrentDQNAgent:
    def __init__(
        self, settings: RecurrentDQN, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        self.settings, self.q = settings, SequenceQ(settings, spaces, parts, mode, rescale=False)
        self.metrics, self.pace = self.q.metrics, self.q.pace
        self.updates, self.policies, self.reward_warning = self.q.updates, self.q.policies, self.q.reward_warning
        self.measurements, self.outputs = self.q.measurements, gradients_through_time.outputs
        self.start_from, self.inherits = self.q.start_from, self.q.inherits

    def init(self, key: PRNGKeyArray) -> SequenceState:
        steps, zero = self.settings.segment_steps, jnp.int32(0)
        collected = Collected(zero, zero, jnp.float32(-jnp.inf), jnp.zeros(self.settings.envs), jnp.float32(0))
        return self.q.init(key, Windows(steps, steps or 1), store_states=False)._replace(collected=collected)

    def act(
        self, state: SequenceState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[SequenceState, Array]:
        return self.q.act(state, percept, clock, self.q.falling_epsilon(clock), key)

    def observe(self, state: SequenceState, transitions: Transition, clock: Clock) -> SequenceState:
        state = self.q.observe(state, transitions)
        return state._replace(collected=state.collected.including(transitions, state.replay.ages))

    def learn(self, state: SequenceState, clock: Clock, key: PRNGKeyArray) -> tuple[SequenceState, Metrics]:
        settings, replay = self.settings, state.replay
        count = 1 if settings.segment_steps is None else settings.batch_steps // settings.segment_steps

        def update(learner: QTrainState, keys: Key[Array, " keys"]) -> tuple[QTrainState, Metrics]:
            if settings.segment_steps is None:
                batch = replay.tape(keys[0], settings.batch_steps)
            else:
                batch = replay.read(replay.priorities.sample(keys[0], count))
            starts = (learner.online.memory.blank(count),) * 2
            update = self.q.update(state._replace(learner=learner), batch, starts, jnp.ones(count), clock, keys[1])
            return update.learner, update.metrics

        learner, metrics = jax.lax.scan(update, state.learner, jax.random.split(key, (settings.minibatches, 2)))
        collected = state.collected._replace(sampled=state.collected.sampled + metrics["batch_steps"].sum())
        return state._replace(learner=learner, collected=collected), jax.tree.map(jnp.mean, metrics)

    def status(self, state: SequenceState, clock: Clock) -> Status:
        settings, replay, collected = self.settings, state.replay, state.collected
        learning_steps = jnp.maximum(jnp.float32(clock.tick - self.pace.warmup_ticks), 0) * settings.envs
        gauges, warnings = self.q.status(state, clock, self.q.falling_epsilon(clock))
        gauges |= {
            "total_episodes": collected.episodes,
            "longest_episode": collected.longest,
            "best_episode_return": collected.best_return,
            "learning_steps": learning_steps,
            "sampled_steps": collected.sampled,
            "sampled_per_step": collected.sampled / learning_steps,
        }
        if settings.segment_steps is not None:
            density = replay.lengths.sum(dtype=jnp.float32) / (replay.lengths > 0).sum() / settings.segment_steps
            return Status(gauges | {"replay_density": density}, warnings)
        remedy = "or learn from segments with agent.segment_steps. metrics.csv has longest_episode."
        too_long = {
            f"An episode is longer than a minibatch (agent.batch_steps = {settings.batch_steps:,}), so its later "
            f"steps are never learned. Raise that, {remedy}": collected.longest > settings.batch_steps,
            f"An episode is longer than each copy's share of the tape (agent.capacity / agent.envs = {replay.lane:,}), "
            f"so it is not learned at all. Raise the capacity, {remedy}": collected.longest >= replay.lane,
        }
        return Status(gauges, warnings | too_long)

    def working_bytes(self) -> int:
        return self.q.working_bytes(self.settings.batch_steps)
