"""R2D2 (Kapturowski et al. 2019): prioritised, overlapping sequences, with stored memory states and burn-in."""

import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray

from jaxdaw.agents.common.hooks import Status
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.sequence_q import SequenceQ, SequenceState
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.policies.recurrent import normalised
from jaxdaw.replay.sequences import Batch, Windows
from jaxdaw.settings.r2d2 import R2D2

_STALENESS = ("staleness_first", "staleness_last")


class R2D2Agent:
    def __init__(self, settings: R2D2, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> None:
        self.settings, self.parts = settings, parts
        self.q = SequenceQ(settings, spaces, parts, mode, settings.rescale_values)
        self.metrics, self.pace = (*self.q.metrics, *_STALENESS), self.q.pace
        self.updates, self.policies, self.reward_warning = self.q.updates, self.q.policies, self.q.reward_warning
        self.measurements, self.outputs = self.q.measurements, gradients_through_time.outputs
        self.start_from, self.inherits = self.q.start_from, self.q.inherits

    def init(self, key: PRNGKeyArray) -> SequenceState:
        settings, steps = self.settings, self.settings.sequence_steps
        windows = Windows(steps, steps - settings.overlap_steps, settings.burn_in_steps)
        return self.q.init(key, windows, store_states=True)

    def act(
        self, state: SequenceState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[SequenceState, Array]:
        return self.q.act(state, percept, clock, self.epsilon(clock), key)

    def observe(self, state: SequenceState, transitions: Transition, clock: Clock) -> SequenceState:
        return self.q.observe(state, transitions)

    def learn(self, state: SequenceState, clock: Clock, key: PRNGKeyArray) -> tuple[SequenceState, Metrics]:
        keys = jax.random.split(key, (self.settings.minibatches, 2))
        state, metrics = jax.lax.scan(lambda state, keys: self._update(state, clock, keys), state, keys)
        return state, jax.tree.map(jnp.mean, metrics)

    def _update(self, state: SequenceState, clock: Clock, keys: Key[Array, " keys"]) -> tuple[SequenceState, Metrics]:
        settings, learner, burn_in = self.settings, state.learner, self.settings.burn_in_steps
        replay, indices, priorities = state.replay.sample(keys[0], settings.batch_size)
        weights = jnp.where(priorities > 0, priorities.min() / priorities, 1) ** self.beta(clock)
        (rows, real), (early, opened, closed) = replay.read(indices), replay.stored_states(indices)
        starts = (early if settings.stored_state else learner.online.memory.blank(settings.batch_size),) * 2
        inputs = normalised(rows.inputs, state.normaliser)
        if burn_in:
            prefix = jax.tree.map(lambda leaf: leaf[:burn_in], inputs)
            starts = tuple(network(starts[0], prefix)[0] for network in (learner.online, learner.target))

        batch = Batch(jax.tree.map(lambda leaf: leaf[burn_in:], rows), real)
        update = self.q.update(state, batch, starts, weights, clock, keys[1])
        mean = update.errors.sum(axis=0) / jnp.maximum(real.sum(axis=0), 1)
        mixed = settings.priority_mix * update.errors.max(axis=0) + (1 - settings.priority_mix) * mean
        replay = replay.update_priorities(indices, mixed**settings.priority_exponent)

        ends = (real[0], burn_in, opened, 0), (real[-1], -2, closed, -1)
        figures = []
        for counts, row, acted, step in ends:
            original = learner.online.step(acted, jax.tree.map(operator.itemgetter(row), inputs))[1].mean(axis=1)
            figures.append(staleness(update.values[step], original, counts))
        metrics = update.metrics | dict(zip(_STALENESS, figures, strict=True))
        return state._replace(learner=update.learner, replay=replay), metrics

    def epsilon(self, clock: Clock) -> Float[Array, "*#envs"]:
        settings = self.settings
        if settings.exploration == "schedule" or "epsilon" in self.parts:
            return self.q.falling_epsilon(clock)
        shares = jnp.asarray(np.linspace(0, 1, settings.envs), jnp.float32)
        return settings.epsilon_start ** (1 - shares) * settings.epsilon_end**shares

    def beta(self, clock: Clock) -> Float[Array, ""]:
        if "beta" in self.parts:
            return jnp.float32(self.parts["beta"](clock.steps))
        return self.q.learning_clock(clock).ramp(self.settings.importance_start, self.settings.importance_end)

    def status(self, state: SequenceState, clock: Clock) -> Status:
        gauges, warnings = self.q.status(state, clock, self.epsilon(clock))
        return Status(gauges | {"beta": self.beta(clock)}, warnings)

    def working_bytes(self) -> int:
        return self.q.working_bytes(self.settings.batch_size * self.settings.sequence_steps)


def staleness(
    replayed: Float[Array, "batch actions"], original: Float[Array, "batch actions"], counts: Bool[Array, " batch"]
) -> Float[Array, ""]:
    """How far the Q-values from a replayed state are from those from the actor's own, for their size."""
    distance = jnp.linalg.norm(replayed - original, axis=-1).sum(where=counts)
    return distance / (jnp.abs(replayed).max(axis=-1).sum(where=counts) + 1e-12)
