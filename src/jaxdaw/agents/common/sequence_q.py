"""Q-learning along sequences: what recurrent DQN and R2D2 share. They differ in what they replay."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import held_until_learning, is_among
from jaxdaw.agents.common.hooks import Status, unscaled_rewards
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import (
    NORMALISE_REWARDS,
    QTrainState,
    acts_at_random,
    epsilon_schedule,
    update_target,
)
from jaxdaw.agents.common.q_loss.batches import FlatSequences
from jaxdaw.agents.common.q_loss.built_in import double_q
from jaxdaw.agents.common.q_loss.objective import Objective, Scored
from jaxdaw.agents.common.q_loss.protocol import QFunction
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Tables
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.sequence_targets import NStepReturns
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, RecurrentInput, Transition, blank_percept, select
from jaxdaw.networks.in_task_units import recurrent_in_task_units, with_reward_in
from jaxdaw.networks.recurrent import Activations, Recurrent
from jaxdaw.networks.recurrent_q import recurrent_q_network
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.policies.recurrent import ActorCarry, RecurrentQPolicy, normalised
from jaxdaw.replay.sequences import Batch, Row, SequenceBuffer, Windows
from jaxdaw.settings.memory import working_floats
from jaxdaw.settings.r2d2 import R2D2
from jaxdaw.settings.recurrent_dqn import RecurrentDQN

_VALUE_METRICS = ("q_value", "q_mean", "target_mean", "bootstrap_mean", "td_error", "error_min", "error_max")
_METRICS = ("loss", *_VALUE_METRICS, "gradient_norm", "batch_steps")
_ACTIVATION_METRICS = ("embedded_mean", "embedded_std", "remembered_mean", "remembered_std")

PerHead = Float[Array, "steps batch heads"]


class SequenceState(NamedTuple):
    learner: QTrainState
    normaliser: Normaliser
    replay: SequenceBuffer
    actor_carry: ActorCarry
    rewards: RewardNormaliser
    earlier: Any
    """The memory's state before the latest percept, if replay stores such states."""
    collected: Any = None
    """An agent's own counts, for its logs."""


class StartStates(NamedTuple):
    """The states of the two networks' memories before the first row of a batch."""

    online: Any
    target: Any


class Update(NamedTuple):
    """The result of one optimiser step."""

    learner: QTrainState
    priorities: Float[Array, "steps batch"]
    """The loss's priority for each step, which is 0 for padding."""
    values: Float[Array, "steps batch actions"]
    metrics: Metrics


class _Estimates(NamedTuple):
    """Double Q-learning's view of a batch. Whatever the loss, the metrics are of these, so that runs compare."""

    all_values: Float[Array, "steps batch heads actions"]
    values: PerHead
    bootstrap: PerHead
    targets: PerHead


class SequenceQ:
    """A recurrent Q-learner that is given its batches. With `rescale`, it learns values squashed as R2D2's are."""

    def __init__(
        self, settings: RecurrentDQN | R2D2, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode, rescale: bool
    ) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.mode = mode
        self.rescale = rescale
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)
        prior = WeightPrior.of(mode, settings.capacity, enabled=settings.normalise_rewards)
        self.objective = Objective(settings, parts.get("loss"), prior)
        self.pace = RegularPace.of(settings, settings.minibatches)

    @functools.cached_property
    def metrics(self) -> tuple[str, ...]:
        of_activations = _ACTIVATION_METRICS if self.settings.diagnostics.activations else ()
        return (*_METRICS, *of_activations, *self.objective.metric_names(self.spaces))

    def init(self, key: PRNGKeyArray, windows: Windows, *, store_states: bool) -> SequenceState:
        settings = self.settings
        spaces = self.spaces
        network = recurrent_q_network(spaces, self.actions.count, settings, self.parts, key, self.objective.outputs)
        carry = ActorCarry.blank(network, settings.envs)
        earlier = carry.state if store_states else None
        replay = SequenceBuffer.empty(
            example=RecurrentInput(blank_percept(spaces), spaces.blank_action()),
            state=jax.tree.map(lambda leaf: leaf[0], earlier),
            capacity=settings.capacity,
            envs=settings.envs,
            windows=windows,
            stack=spaces.frame_stack,
            limited=bool(spaces.limits),
        )
        return SequenceState(
            learner=QTrainState.of(network, self.optimiser),
            normaliser=Normaliser.of(spaces, settings.normalise_observations),
            replay=replay,
            actor_carry=carry,
            rewards=RewardNormaliser.of(settings.envs, settings.normalise_rewards),
            earlier=earlier,
        )

    def act(
        self, state: SequenceState, percept: Percept, clock: Clock, epsilon: Float[Array, "*#envs"], key: PRNGKeyArray
    ) -> tuple[SequenceState, Array]:
        """Acts epsilon-greedily. The memory advances on random steps too."""
        policy = self._policy(state, jnp.where(self._acts_at_random(clock), 1.0, epsilon))
        carry, action = policy(state.actor_carry, percept, key)
        earlier = None if state.earlier is None else state.actor_carry.state
        return state._replace(actor_carry=carry, earlier=earlier), action

    def observe(self, state: SequenceState, transitions: Transition, clock: Clock) -> SequenceState:
        moved = state.normaliser.including(transitions.before.observation)
        moved = select(self.optimiser.may_have_stopped(clock), state.normaliser, moved)
        normaliser = held_until_learning(state.normaliser, moved, state.learner.updates, self.mode)
        rewards = state.rewards.including(transitions)
        if not self.mode.fine_tuning:
            # The actors read rewards before anything is learned, and replay may store their memories.
            rewards = rewards.refreshed()
        replay = state.replay.add(transitions, state.earlier)
        return state._replace(normaliser=normaliser, replay=replay, rewards=rewards)

    def inputs(self, state: SequenceState, rows: Row) -> RecurrentInput:
        """Returns what the networks read of these rows, with observations and rewards normalised."""
        return with_reward_in(state.rewards.units, normalised(rows.inputs, state.normaliser))

    def update(
        self,
        state: SequenceState,
        batch: Batch,
        starts: StartStates,
        weights: Float[Array, " batch"],
        clock: Clock,
        key: PRNGKeyArray,
    ) -> Update:
        """Makes one optimiser step on a batch of sequences, each of which has a weight in the loss.

        Each network passes once over all the rows, so the value of a next observation knows all that came before it.
        """
        learner = state.learner
        heads = self.settings.network.ensemble
        inputs = self.inputs(state, batch.rows)
        # A row holds the action and the reward that led to it.
        rewards = inputs.percept.reward[1:]
        if batch.rows.net_reward is not None:
            rewards = state.rewards.units(batch.rows.net_reward[1:])
        sequences = FlatSequences(inputs.percept, batch.real, self._returns(batch, rewards), self.actions, heads)
        steps = sequences.batch(self.actions.index(inputs.action[1:]), clock, key, rescale=self.rescale)
        step_rewards = sequences.flat(jnp.where(batch.real, rewards, 0))

        def q_function(network: Recurrent, outputs: Array) -> QFunction:
            return QFunction(network, sequences.reading(outputs), self.objective.values, heads)

        _, target_outputs = learner.target(starts.target, inputs)
        target = q_function(learner.target, target_outputs)

        def loss_of(network: Recurrent) -> tuple[Float[Array, ""], tuple[Activations, Scored]]:
            _, activations = network.activations(starts.online, network.reader(inputs), inputs.percept.first, key)
            online = q_function(network, activations.outputs)
            scored = sequences.by_head(self.objective(online, target, steps, clock, step_rewards))
            return _mean(weights[:, None] * scored.losses, batch.real), (activations, scored)

        (loss, (activations, scored)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.online)
        online = q_function(learner.online, activations.outputs)
        estimates: _Estimates = sequences.by_head(
            _Estimates(
                all_values=online(steps.before),
                values=online(steps.before, steps.action),
                bootstrap=target(sequences.following, online.best(sequences.following)),
                targets=double_q(online, target, steps),
            )
        )
        ready = batch.real.any()
        metrics = {
            "loss": loss,
            "gradient_norm": optax.tree.norm(gradients),
            "batch_steps": batch.real.sum(dtype=jnp.float32),
            "ready": ready,
            **_value_metrics(estimates, batch.real, state.rewards.units.unit),
            **{name: _mean(values, batch.real) for name, values in scored.metrics.items()},
        }
        if self.settings.diagnostics.activations:
            metrics |= _activation_metrics(activations, batch.real)
        return Update(
            priorities=jnp.where(batch.real, scored.priorities.mean(axis=-1), 0),
            learner=self._step(learner, gradients, clock, ready),
            values=estimates.all_values.mean(axis=-2),
            metrics=metrics,
        )

    def _returns(self, batch: Batch, rewards: Float[Array, "steps batch"]) -> NStepReturns:
        settings = self.settings
        if not settings.normalise_rewards:
            rewards = settings.reward_scale * rewards
        discounts = jnp.where(batch.rows.terminated[1:], 0, settings.gamma)
        return NStepReturns.of(rewards=rewards, discounts=discounts, real=batch.real, n=settings.n_step)

    def _step(self, learner: QTrainState, gradients: Recurrent, clock: Clock, ready: Bool[Array, ""]) -> QTrainState:
        """Applies the gradients if replay was `ready`. That differs by seed, so it and the target's turn are masks."""
        settings = self.settings
        updates = learner.updates + 1
        rate_scale = jnp.minimum(updates / jnp.maximum(settings.rate_warmup_updates, 1), 1)
        if "learning_rate" not in self.parts:
            clock = self.learning_clock(clock)
        online, optimiser = self.optimiser.step(learner.online, learner.optimiser, gradients, clock, rate_scale)
        stepped = learner._replace(online=online, optimiser=optimiser, updates=updates)
        due = updates % settings.target_updates == 0
        stepped = update_target(stepped, due, settings.target_blend, by_seed=True)
        return select(ready, stepped, learner)

    def learning_clock(self, clock: Clock) -> Clock:
        """Returns the clock that starts when the random steps end."""
        start = self.pace.warmup_ticks
        return clock._replace(tick=jnp.maximum(clock.tick - start, 0), horizon=jnp.maximum(clock.horizon - start, 1))

    def falling_epsilon(self, clock: Clock) -> Float[Array, ""]:
        return epsilon_schedule(self.settings, self.parts, clock, decay_clock=self.learning_clock(clock))

    def _acts_at_random(self, clock: Clock) -> Bool[Array, ""]:
        return acts_at_random(clock.tick < self.pace.warmup_ticks, self.mode)

    def status(self, state: SequenceState, clock: Clock, epsilon: Float[Array, "*#envs"]) -> Status:
        learning = self.learning_clock(clock)
        gauges = {
            "epsilon": jnp.where(self._acts_at_random(clock), 1.0, epsilon.mean()),
            "gamma": jnp.float32(self.settings.gamma),
            "progress": learning.ramp(0.0, 1.0),
            "replay_fill": state.replay.filled.mean() / state.replay.lane,
        }
        if self.settings.diagnostics.parameters:
            gauges |= _parameter_gauges(state.learner.online)
        idle = (clock.tick >= clock.horizon) & (learning.tick > 0) & (state.learner.updates == 0)
        return Status(gauges, {"Nothing was learned: no episode or sequence was ever complete. Raise steps.": idle})

    def start_from(self, state: SequenceState, source: SequenceState) -> SequenceState:
        learner = state.learner.starting_from(source.learner)
        rewards = state.rewards.starting_from(source.rewards)
        return state._replace(learner=learner, normaliser=source.normaliser, rewards=rewards)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "network", "memory", "inputs", "normalise_observations")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest * self.settings.reward_scale, final, NORMALISE_REWARDS)

    def working_bytes(self, rows: int) -> int:
        """Estimates the activations that are kept for the backward pass. An image's patches are the largest."""
        floats_per_row = 16 * self.spaces.size + 32 * self.settings.network.width + working_floats(self.settings.memory)
        floats_per_row += 4 * self.settings.network.ensemble * self.objective.outputs**2
        return 4 * rows * floats_per_row

    def updates(self, state: SequenceState) -> Int[Array, ""]:
        return state.learner.updates

    def measurements(self, context: EvalContext) -> Tables:
        if self.settings.diagnostics.gradients_through_time:
            return gradients_through_time.measure(context)
        return {}

    def policies(self, state: SequenceState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: SequenceState, epsilon: Float[Array, "*#envs"]) -> RecurrentQPolicy:
        network = recurrent_in_task_units(self.objective.acting_with_memory(state.learner.online), state.rewards)
        return RecurrentQPolicy(network, state.normaliser, self.actions, epsilon)


def _mean(values: PerHead, real: Bool[Array, "steps batch"]) -> Float[Array, ""]:
    return jnp.where(real[..., None], values, 0).sum() / jnp.maximum(real.sum() * values.shape[-1], 1)


def _value_metrics(estimates: _Estimates, real: Bool[Array, "steps batch"], unit: Float[Array, ""] | float) -> Metrics:
    """Returns the values, the targets and the errors between them, in the task's own `unit`."""
    errors = estimates.values - estimates.targets

    def largest(values: PerHead) -> Float[Array, ""]:
        return jnp.where(real.any(), jnp.where(real[..., None], values, -jnp.inf).max(), 0)

    metrics = {
        "q_value": _mean(estimates.values, real),
        "q_mean": _mean(estimates.all_values.mean(axis=-1), real),
        "target_mean": _mean(estimates.targets, real),
        "bootstrap_mean": _mean(estimates.bootstrap, real),
        "td_error": _mean(jnp.abs(errors), real),
        "error_min": -largest(-errors),
        "error_max": largest(errors),
    }
    return {name: unit * value for name, value in metrics.items()}


def _activation_metrics(activations: Activations, real: Bool[Array, "steps batch"]) -> Metrics:
    """Returns the mean and the spread of what goes into the memory and of what comes out."""
    metrics = {}
    for name, layer in (("embedded", activations.embedded), ("remembered", activations.remembered)):
        metrics[f"{name}_mean"] = jnp.nan_to_num(jnp.mean(layer[:-1], where=real[..., None]))
        metrics[f"{name}_std"] = jnp.nan_to_num(jnp.std(layer[:-1], where=real[..., None]))
    return metrics


def _parameter_gauges(network: Recurrent) -> Metrics:
    """Returns the mean, the spread and the norm of each array of weights."""
    gauges = {}
    for name, weights in named_leaves(network).items():
        gauges[f"params.{name}.mean"] = weights.mean()
        gauges[f"params.{name}.std"] = weights.std()
        gauges[f"params.{name}.norm"] = jnp.linalg.norm(weights.ravel())
    return gauges
