"""R2D2 (Kapturowski et al. 2019): prioritised, overlapping sequences, with stored memory states and burn-in."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray

from jaxdaw.agents.common.hooks import Status
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.sequence_q import SequenceQ, SequenceState, StartStates
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, RecurrentInput, Transition
from jaxdaw.replay.sequences import Batch, Windows
from jaxdaw.settings.r2d2 import R2D2


class R2D2Agent:
    """R2D2 chooses which windows of its episodes to replay, and `SequenceQ` learns from them."""

    sees_limits = True

    def __init__(self, settings: R2D2, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> None:
        self.settings = settings
        self.parts = parts
        self.q = SequenceQ(settings, spaces, parts, mode, rescale=settings.rescale_values)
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
        return (*self.q.metrics, "staleness_first", "staleness_last")

    def init(self, key: PRNGKeyArray) -> SequenceState:
        settings = self.settings
        stride = settings.sequence_steps - settings.overlap_steps
        windows = Windows(steps=settings.sequence_steps, stride=stride, burn_in=settings.burn_in_steps)
        return self.q.init(key, windows, store_states=True)

    def act(
        self, state: SequenceState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[SequenceState, Array]:
        return self.q.act(state, percept, clock, self.epsilon(clock), key)

    def observe(self, state: SequenceState, transitions: Transition, clock: Clock) -> SequenceState:
        return self.q.observe(state, transitions, clock)

    def learn(self, state: SequenceState, clock: Clock, key: PRNGKeyArray) -> tuple[SequenceState, Metrics]:
        state = state._replace(rewards=state.rewards.refreshed())
        keys = jax.random.split(key, (self.settings.minibatches, 2))
        state, metrics = jax.lax.scan(lambda state, keys: self._update(state, clock, keys), state, keys)
        return state, jax.tree.map(jnp.mean, metrics)

    def _update(self, state: SequenceState, clock: Clock, keys: Key[Array, " keys"]) -> tuple[SequenceState, Metrics]:
        """Draws windows by priority, learns from what follows their burn-in, and gives them new priorities."""
        settings = self.settings
        burn_in = settings.burn_in_steps
        replay, indices, priorities = state.replay.sample(keys[0], settings.batch_size)
        weights = jnp.where(priorities > 0, priorities.min() / priorities, 1) ** self.beta(clock)
        rows, real = replay.read(indices)
        before_burn_in, before_first, before_last = replay.stored_states(indices)

        start = before_burn_in if settings.stored_state else state.learner.online.memory.blank(settings.batch_size)
        inputs = self.q.inputs(state, rows)
        starts = self._burn_in(state.learner, start, inputs)
        batch = Batch(jax.tree.map(lambda leaf: leaf[burn_in:], rows), real)
        update = self.q.update(state, batch, starts=starts, weights=weights, clock=clock, key=keys[1])
        replay = replay.update_priorities(indices, self._priorities(update.priorities, real))

        def values_from(memory: Any, row: int) -> Float[Array, "batch actions"]:
            network = self.q.objective.acting_with_memory(state.learner.online)
            _, by_head = network.step(memory, jax.tree.map(lambda leaf: leaf[row], inputs))
            return by_head.mean(axis=1)

        # The last row is only bootstrapped from, so the last step starts at the row before it.
        metrics = update.metrics | {
            "staleness_first": staleness(update.values[0], values_from(before_first, burn_in), real[0]),
            "staleness_last": staleness(update.values[-1], values_from(before_last, -2), real[-1]),
        }
        return state._replace(learner=update.learner, replay=replay), metrics

    def _burn_in(self, learner: QTrainState, start: Any, inputs: RecurrentInput) -> StartStates:
        """Runs both networks from `start` through the first rows, so that their memories suit their weights."""
        steps = self.settings.burn_in_steps
        if steps == 0:
            return StartStates(online=start, target=start)
        prefix = jax.tree.map(lambda leaf: leaf[:steps], inputs)
        online, _ = learner.online(start, prefix)
        target, _ = learner.target(start, prefix)
        return StartStates(online=online, target=target)

    def _priorities(
        self, errors: Float[Array, "steps batch"], real: Bool[Array, "steps batch"]
    ) -> Float[Array, " batch"]:
        """Mixes each window's largest error with its mean error. The loss says what a step's error is."""
        settings = self.settings
        mean = errors.sum(axis=0) / jnp.maximum(real.sum(axis=0), 1)
        mixed = settings.priority_mix * errors.max(axis=0) + (1 - settings.priority_mix) * mean
        return mixed**settings.priority_exponent

    def epsilon(self, clock: Clock) -> Float[Array, "*#envs"]:
        """Returns one epsilon that falls with time, or a fixed one for each copy, spaced geometrically."""
        settings = self.settings
        if settings.exploration == "schedule" or "epsilon" in self.parts:
            return self.q.falling_epsilon(clock)
        shares = jnp.asarray(np.linspace(0, 1, settings.envs), jnp.float32)
        return settings.epsilon_start ** (1 - shares) * settings.epsilon_end**shares

    def beta(self, clock: Clock) -> Float[Array, ""]:
        """Returns the exponent of the importance weights."""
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
    """Measures how far the Q-values from a replayed memory are from those from the actor's own, for their size."""
    distance = jnp.linalg.norm(replayed - original, axis=-1).sum(where=counts)
    size = jnp.abs(replayed).max(axis=-1).sum(where=counts)
    return distance / (size + 1e-12)
