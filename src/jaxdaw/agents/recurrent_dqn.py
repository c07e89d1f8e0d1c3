"""Recurrent double DQN (Morad et al. 2024), on tapes of whole episodes or on segments, under one loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from jaxdaw.agents.common.hooks import Status
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.sequence_q import SequenceQ, SequenceState, StartStates
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.replay.sequences import Batch, SequenceBuffer, Windows
from jaxdaw.settings.recurrent_dqn import RecurrentDQN


class Collected(NamedTuple):
    """Counts of what has been played and replayed, which serve only the logs."""

    episodes: Int[Array, ""]
    longest: Int[Array, ""]
    best_return: Float[Array, ""]
    returns: Float[Array, " envs"]
    """The returns so far of the episodes in flight."""
    sampled: Float[Array, ""]
    """The steps that have been drawn from replay."""

    @staticmethod
    def empty(envs: int) -> "Collected":
        return Collected(
            episodes=jnp.int32(0),
            longest=jnp.int32(0),
            best_return=jnp.float32(-jnp.inf),
            returns=jnp.zeros(envs),
            sampled=jnp.float32(0),
        )

    def including(self, transitions: Transition, ages: Int[Array, " envs"]) -> "Collected":
        returns = jnp.where(transitions.before.first, 0, self.returns) + transitions.own_reward
        ended = transitions.terminated | transitions.truncated
        return self._replace(
            best_return=jnp.maximum(self.best_return, jnp.where(ended, returns, -jnp.inf).max()),
            longest=jnp.maximum(self.longest, ages.max()),
            episodes=self.episodes + ended.sum(),
            returns=returns,
        )


class RecurrentDQNAgent:
    """Recurrent DQN replays a tape of whole episodes or a batch of segments, and `SequenceQ` learns from them."""

    sees_limits = True

    def __init__(
        self, settings: RecurrentDQN, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        self.settings = settings
        self.q = SequenceQ(settings, spaces, parts, mode, rescale=False)
        # A run under earlier rules learns only the beginning of an episode that is longer than a tape.
        self.in_pieces = spaces.rules >= 3
        self.pace = self.q.pace
        self.updates = self.q.updates
        self.policies = self.q.policies
        self.reward_warning = self.q.reward_warning
        self.measurements = self.q.measurements
        self.outputs = gradients_through_time.outputs
        self.start_from = self.q.start_from
        self.inherits = self.q.inherits

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.q.metrics

    @property
    def _longest_run(self) -> int | None:
        """The steps after which an episode is cut, so that each piece fits a tape and stays in replay for a time."""
        settings = self.settings
        if settings.segment_steps is not None or not self.in_pieces:
            return settings.segment_steps
        return min(settings.batch_steps, settings.capacity // settings.envs // 2)

    def init(self, key: PRNGKeyArray) -> SequenceState:
        steps = self._longest_run
        windows = Windows(steps=None) if steps is None else Windows(steps=steps, stride=steps)
        state = self.q.init(key, windows, store_states=False)
        return state._replace(collected=Collected.empty(self.settings.envs))

    def act(
        self, state: SequenceState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[SequenceState, Array]:
        return self.q.act(state, percept, clock, self.q.falling_epsilon(clock), key)

    def observe(self, state: SequenceState, transitions: Transition, clock: Clock) -> SequenceState:
        state = self.q.observe(state, transitions, clock)
        return state._replace(collected=state.collected.including(transitions, state.replay.ages))

    def learn(self, state: SequenceState, clock: Clock, key: PRNGKeyArray) -> tuple[SequenceState, Metrics]:
        """Makes one update for each minibatch. Every tape or segment starts from a blank memory."""
        state = state._replace(rewards=state.rewards.refreshed())

        def update(learner: QTrainState, keys: Key[Array, " keys"]) -> tuple[QTrainState, Metrics]:
            batch = self._sample(state.replay, keys[0])
            sequences = batch.real.shape[1]
            blank = learner.online.memory.blank(sequences)
            result = self.q.update(
                state._replace(learner=learner),
                batch,
                starts=StartStates(online=blank, target=blank),
                weights=jnp.ones(sequences),
                clock=clock,
                key=keys[1],
            )
            return result.learner, result.metrics

        keys = jax.random.split(key, (self.settings.minibatches, 2))
        learner, metrics = jax.lax.scan(update, state.learner, keys)
        collected = state.collected._replace(sampled=state.collected.sampled + metrics["batch_steps"].sum())
        return state._replace(learner=learner, collected=collected), jax.tree.map(jnp.mean, metrics)

    def _sample(self, replay: SequenceBuffer, key: PRNGKeyArray) -> Batch:
        settings = self.settings
        if settings.segment_steps is None:
            return replay.tape(key, settings.batch_steps)
        segments = settings.batch_steps // settings.segment_steps
        return replay.read(replay.priorities.sample(key, segments))

    def status(self, state: SequenceState, clock: Clock) -> Status:
        settings = self.settings
        replay = state.replay
        collected = state.collected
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
        if settings.segment_steps is None:
            return Status(gauges, warnings | self._tape_warnings(collected.longest, replay.lane))
        mean_length = replay.lengths.sum(dtype=jnp.float32) / (replay.lengths > 0).sum()
        return Status(gauges | {"replay_density": mean_length / settings.segment_steps}, warnings)

    def _tape_warnings(self, longest: Int[Array, ""], rows_per_copy: int) -> dict[str, Bool[Array, ""]]:
        """Returns the warnings about episodes that are too long for a tape, each with whether it applies."""
        batch_steps = self.settings.batch_steps
        piece = self._longest_run
        if piece is not None:
            limit = "agent.batch_steps" if piece == batch_steps else "agent.capacity"
            is_cut = (
                f"An episode is longer than {piece:,} steps, so it is learned in pieces, each from a blank "
                f"memory. If the agent must remember for longer, raise {limit}. metrics.csv has longest_episode."
            )
            return {is_cut: longest > piece}
        remedy = "or learn from segments with agent.segment_steps. metrics.csv has longest_episode."
        exceeds_minibatch = (
            f"An episode is longer than a minibatch (agent.batch_steps = {batch_steps:,}), "
            f"so its later steps are never learned. Raise that, {remedy}"
        )
        exceeds_capacity = (
            "An episode is longer than each copy's share of the tape "
            f"(agent.capacity / agent.envs = {rows_per_copy:,}), "
            f"so it is not learned at all. Raise the capacity, {remedy}"
        )
        return {exceeds_minibatch: longest > batch_steps, exceeds_capacity: longest >= rows_per_copy}

    def working_bytes(self) -> int:
        return self.q.working_bytes(self.settings.batch_steps)
