"""Double Q-learning along sequences: what recurrent DQN and R2D2 share. They differ in what they replay."""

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
from jaxdaw.agents.common.q_learning import QTrainState, epsilon_schedule, is_random, update_target
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import best_action, error_loss, pick
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Tables
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.sequence_targets import inverse_value_rescale, n_step_targets, value_rescale
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, RecurrentInput, Transition, blank_percept, select
from jaxdaw.errors import InputError
from jaxdaw.networks.recurrent import Activations, Recurrent, recurrent_q_network
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.policies.recurrent import ActorCarry, RecurrentQPolicy, normalised
from jaxdaw.replay.sequences import Batch, SequenceBuffer, Windows
from jaxdaw.settings.memory import working_floats
from jaxdaw.settings.r2d2 import R2D2
from jaxdaw.settings.recurrent_dqn import RecurrentDQN

_METRICS = ("loss", "q_value", "q_mean", "target_mean", "bootstrap_mean", "td_error", "error_min", "error_max")
_ACTIVATIONS = tuple(f"{layer}_{figure}" for layer in ("embedded", "remembered") for figure in ("mean", "std"))


class SequenceState(NamedTuple):
    learner: QTrainState
    normaliser: Normaliser
    replay: SequenceBuffer
    actor_carry: ActorCarry
    earlier: Any
    """The memory's state before the latest percept, if replay stores such states."""
    collected: Any = None
    """An agent's own counts, for its logs."""


class Update(NamedTuple):
    learner: QTrainState
    errors: Float[Array, "steps batch"]
    """Their sizes, and 0 for padding."""
    values: Float[Array, "steps batch actions"]
    metrics: Metrics


class SequenceQ:
    def __init__(
        self, settings: RecurrentDQN | R2D2, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode, rescale: bool
    ) -> None:
        self.mode = mode
        self.settings, self.spaces, self.parts, self.rescale = settings, spaces, parts, rescale
        self.actions, self.optimiser = JointActions(spaces.action), ScheduledOptimiser.of(settings.optimiser, parts)
        self.pace = RegularPace.of(settings, settings.minibatches)
        self.metrics = (*_METRICS, "gradient_norm", "batch_steps", *_ACTIVATIONS * settings.diagnostics.activations)

    def init(self, key: PRNGKeyArray, windows: Windows, *, store_states: bool) -> SequenceState:
        settings, spaces = self.settings, self.spaces
        network = recurrent_q_network(spaces, self.actions.count, settings, self.parts, key)
        carry = ActorCarry.blank(network, settings.envs)
        earlier = carry.state if store_states else None
        example = RecurrentInput(blank_percept(spaces), spaces.blank_action()), jax.tree.map(lambda x: x[0], earlier)
        sizes = {"capacity": settings.capacity, "envs": settings.envs, "stack": spaces.frame_stack}
        learner = QTrainState.of(network, self.optimiser)
        replay = SequenceBuffer.empty(*example, windows=windows, **sizes)
        return SequenceState(learner, Normaliser.of(spaces, settings.normalise_observations), replay, carry, earlier)

    def act(
        self, state: SequenceState, percept: Percept, clock: Clock, epsilon: Array, key: PRNGKeyArray
    ) -> tuple[SequenceState, Array]:
        """The memory advances on random steps too."""
        policy = self._policy(state, jnp.where(self._is_random(clock), 1.0, epsilon))
        carry, action = policy(state.actor_carry, percept, key)
        earlier = None if state.earlier is None else state.actor_carry.state
        return state._replace(actor_carry=carry, earlier=earlier), action

    def observe(self, state: SequenceState, transitions: Transition) -> SequenceState:
        moved = state.normaliser.including(transitions.before.observation)
        normaliser = held_until_learning(state.normaliser, moved, state.learner.updates, self.mode)
        return state._replace(normaliser=normaliser, replay=state.replay.add(transitions, state.earlier))

    def update(
        self, state: SequenceState, batch: Batch, starts: tuple, weights: Any, clock: Clock, key: PRNGKeyArray
    ) -> Update:
        """One optimiser step. `starts` are the online and target memories before the first row.

        Each network passes once over all the rows, so the value of a next observation knows all that came before it.
        """
        settings, learner, real = self.settings, state.learner, batch.real[..., None]
        inputs = normalised(batch.rows.inputs, state.normaliser)
        count = jnp.maximum(real.sum() * settings.network.ensemble, 1)
        next_values, taken = learner.target(starts[1], inputs)[1][1:], self.actions.index(inputs.action[1:])[..., None]

        def mean(values: Float[Array, "steps batch heads"]) -> Float[Array, ""]:
            return jnp.where(real, values, 0).sum() / count

        def loss_of(network: Recurrent) -> tuple[Array, tuple]:
            activations = network.activations(starts[0], network.reader(inputs), inputs.percept.first, key)[1]
            values = pick(activations.outputs[:-1], taken)
            bootstrap, targets = self._targets(batch, jax.lax.stop_gradient(activations.outputs[1:]), next_values)
            return mean(weights[:, None] * self._loss(values, targets)), (activations, values, bootstrap, targets)

        (loss, found), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.online)
        activations, values, bootstrap, targets = found
        errors = values - targets
        lowest, highest = (jnp.where(real, sign * errors, -jnp.inf).max() for sign in (-1, 1))
        figures = (
            *(loss, mean(values), mean(activations.outputs[:-1].mean(axis=-1)), mean(targets), mean(bootstrap)),
            *(mean(jnp.abs(errors)), jnp.where(real.any(), -lowest, 0), jnp.where(real.any(), highest, 0)),
            *(optax.tree.norm(gradients), real.sum(dtype=jnp.float32), *self._spreads(activations, batch.real)),
        )
        sizes = jnp.where(batch.real, jnp.abs(errors).mean(axis=-1), 0)
        learner, metrics = self._step(learner, gradients, clock, real.any()), zip(self.metrics, figures, strict=True)
        return Update(learner, sizes, activations.outputs[:-1].mean(axis=-2), dict(metrics, ready=real.any()))

    def _targets(self, batch: Batch, preferences: Array, next_values: Array) -> tuple[Array, Array]:
        """The heads' mean picks the next action, and each head's own target values it."""
        after = jax.tree.map(lambda leaf: leaf[1:], batch.rows)
        best = best_action(preferences.mean(axis=-2), self.actions.allowed(after.inputs.percept.action_mask))
        bootstrap = pick(next_values, best[..., None])
        targets = n_step_targets(
            rewards=self.settings.reward_scale * after.inputs.percept.reward[..., None],
            discounts=jnp.where(after.terminated, 0, self.settings.gamma)[..., None],
            next_values=inverse_value_rescale(bootstrap) if self.rescale else bootstrap,
            real=batch.real[..., None],
            n=self.settings.n_step,
        )
        return bootstrap, value_rescale(targets) if self.rescale else targets

    def _loss(self, values: Array, targets: Array) -> Array:
        if "loss" not in self.parts:
            return error_loss(self.settings.loss, targets - values)
        if jnp.shape(losses := self.parts["loss"](values, targets)) != values.shape:
            raise InputError(f"Your loss must return one number a value, {values.shape}, not {jnp.shape(losses)}.")
        return losses

    def _step(self, learner: QTrainState, gradients: Recurrent, clock: Clock, ready: Bool[Array, ""]) -> QTrainState:
        """Whether replay holds anything yet differs by seed, so that and the target's period are masks."""
        settings, updates = self.settings, learner.updates + 1
        warmth = jnp.minimum(updates / jnp.maximum(settings.rate_warmup_updates, 1), 1)
        clock = clock if "learning_rate" in self.parts else self.learning_clock(clock)
        online, optimiser = self.optimiser.step(learner.online, learner.optimiser, gradients, clock, warmth)
        stepped, due = QTrainState(online, learner.target, optimiser, updates), updates % settings.target_updates == 0
        return select(ready, update_target(stepped, due, settings.target_blend, by_seed=True), learner)

    def _spreads(self, activations: Activations, real: Bool[Array, "steps batch"]) -> list[Array]:
        layers = (activations.embedded, activations.remembered) if self.settings.diagnostics.activations else ()
        return [jnp.nan_to_num(of(layer[:-1], where=real[..., None])) for layer in layers for of in (jnp.mean, jnp.std)]

    def learning_clock(self, clock: Clock) -> Clock:
        """The clock that starts when the random steps end."""
        start = self.pace.warmup_ticks
        return Clock(jnp.maximum(clock.tick - start, 0), clock.envs, jnp.maximum(clock.horizon - start, 1))

    def falling_epsilon(self, clock: Clock) -> Float[Array, ""]:
        return epsilon_schedule(self.settings, self.parts, clock, self.learning_clock(clock))

    def status(self, state: SequenceState, clock: Clock, epsilon: Array) -> Status:
        replay, learning = state.replay, self.learning_clock(clock)
        gauges = {
            "epsilon": jnp.where(self._is_random(clock), 1.0, epsilon.mean()),
            "gamma": jnp.float32(self.settings.gamma),
            "progress": learning.ramp(0.0, 1.0),
            "replay_fill": replay.filled.mean() / replay.lane,
        }
        for name, weights in named_leaves(state.learner.online).items() if self.settings.diagnostics.parameters else ():
            figures = {"mean": weights.mean(), "std": weights.std(), "norm": jnp.linalg.norm(weights.ravel())}
            gauges |= {f"params.{name}.{figure}": value for figure, value in figures.items()}
        idle = (clock.tick >= clock.horizon) & (learning.tick > 0) & (state.learner.updates == 0)
        return Status(gauges, {"Nothing was learned: no episode or sequence was ever complete. Raise steps.": idle})

    def _is_random(self, clock: Clock) -> Bool[Array, ""]:
        return is_random(clock.tick < self.pace.warmup_ticks, self.mode)

    def start_from(self, state: SequenceState, source: SequenceState) -> SequenceState:
        return state._replace(learner=state.learner.starting_from(source.learner), normaliser=source.normaliser)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "network memory inputs normalise_observations")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        return unscaled_rewards(largest * self.settings.reward_scale, final, "Set agent.reward_scale to suit them.")

    def working_bytes(self, rows: int) -> int:
        """Each row's activations are kept for the backward pass, and an image's patches are the largest."""
        return (
            4 * rows * (16 * self.spaces.size + 32 * self.settings.network.width + working_floats(self.settings.memory))
        )

    def updates(self, state: SequenceState) -> Int[Array, ""]:
        return state.learner.updates

    def measurements(self, context: EvalContext) -> Tables:
        return gradients_through_time.measure(context) if self.settings.diagnostics.gradients_through_time else {}

    def policies(self, state: SequenceState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: SequenceState, epsilon: Array) -> RecurrentQPolicy:
        return RecurrentQPolicy(state.learner.online, state.normaliser, self.actions, epsilon)
