"""Recurrent double DQN (Morad et al. 2024), on tapes of whole episodes or on segments, under one loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents import hindsight
from jaxdaw.agents.protocol import Metrics, Policy, Status
from jaxdaw.agents.sequence_q import Learner, SequenceQ, SequenceState
from jaxdaw.core.clock import Clock
from jaxdaw.core.outputs import Evidence, Outputs, Tables
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.replay.sequences import Windows
from jaxdaw.settings.recurrent_dqn import RecurrentDQN


class Collected(NamedTuple):
    episodes: Int[Array, ""]
    longest: Int[Array, ""]
    best_return: Float[Array, ""]
    returns: Float[Array, " envs"]


class RecurrentDQNState(NamedTuple):
    shared: SequenceState
    collected: Collected
    sampled: Float[Array, ""]


class RecurrentDQNAgent:
    def __init__(self, settings: RecurrentDQN, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.q = settings, SequenceQ(settings, spaces, parts, rescale=False)
        self.metrics = self.q.metrics

    def init(self, key: PRNGKeyArray) -> RecurrentDQNState:
        steps, zero = self.settings.segment_steps, jnp.int32(0)
        collected = Collected(zero, zero, jnp.float32(-jnp.inf), jnp.zeros(self.settings.envs))
        return RecurrentDQNState(
            self.q.init(key, Windows(steps, steps or 1), store_states=False), collected, jnp.float32(0)
        )

    def act(
        self, state: RecurrentDQNState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[RecurrentDQNState, Array]:
        shared, action = self.q.act(state.shared, percept, clock, self.q.falling_epsilon(clock), key)
        return state._replace(shared=shared), action

    def observe(self, state: RecurrentDQNState, transitions: Transition, clock: Clock) -> RecurrentDQNState:
        shared, (episodes, longest, best, returns) = self.q.observe(state.shared, transitions), state.collected
        returns = jnp.where(transitions.before.first, 0, returns) + transitions.after.reward
        ended = transitions.terminated | transitions.truncated
        longest, best = (
            jnp.maximum(longest, shared.replay.ages.max()),
            jnp.where(ended, jnp.maximum(returns, best), best),
        )
        return state._replace(shared=shared, collected=Collected(episodes + ended.sum(), longest, best.max(), returns))

    def learn(self, state: RecurrentDQNState, clock: Clock, key: PRNGKeyArray) -> tuple[RecurrentDQNState, Metrics]:
        settings, replay = self.settings, state.shared.replay
        count = 1 if settings.segment_steps is None else settings.batch_steps // settings.segment_steps

        def update(learner: Learner, keys: PRNGKeyArray) -> tuple[Learner, Metrics]:
            if settings.segment_steps is None:
                batch = replay.tape(keys[0], settings.batch_steps)
            else:
                batch = replay.read(replay.priorities.draw(keys[0], count))
            blank, shared = learner.online.memory.blank(count), state.shared._replace(learner=learner)
            lesson = self.q.update(shared, batch, (blank, blank), jnp.ones(count), clock, keys[1])
            return lesson.learner, lesson.metrics

        learner, metrics = jax.lax.scan(update, state.shared.learner, jax.random.split(key, (settings.minibatches, 2)))
        sampled = state.sampled + metrics["batch_steps"].sum()
        return state._replace(shared=state.shared._replace(learner=learner), sampled=sampled), jax.tree.map(
            jnp.mean, metrics
        )

    def status(self, state: RecurrentDQNState, clock: Clock) -> Status:
        settings, replay, collected = self.settings, state.shared.replay, state.collected
        learning_steps = jnp.maximum(jnp.float32(clock.tick - self.warmup_ticks()), 0) * settings.envs
        gauges, warnings = self.q.status(state.shared, clock, self.q.falling_epsilon(clock))
        gauges |= {
            "total_episodes": collected.episodes,
            "longest_episode": collected.longest,
            "best_episode_return": collected.best_return,
            "learning_steps": learning_steps,
            "sampled_steps": state.sampled,
            "sampled_per_step": state.sampled / learning_steps,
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

    def warmup_ticks(self) -> Any:
        return self.q.warmup_ticks()

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        return self.q.learns_at(clock)

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[int, int]:
        return self.q.budget(clock)

    def working_bytes(self) -> int:
        return self.q.working_bytes(self.settings.batch_steps)

    def updates(self, state: RecurrentDQNState) -> Int[Array, ""]:
        return state.shared.learner.updates

    def policies(self, state: RecurrentDQNState) -> dict[str, Policy]:
        return self.q.policies(state.shared)

    def measurements(self, evidence: Evidence) -> Tables:
        return hindsight.measure(evidence) if self.settings.diagnostics.gradients_through_time else {}

    def outputs(self, evidence: Evidence) -> Outputs:
        return hindsight.outputs(evidence)
