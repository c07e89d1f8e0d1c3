"""DQN (Mnih et al. 2015), with double targets, a duelling head, quantiles, n-step returns and prioritised replay."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.pace import GreedyBreaks, RegularPace
from jaxdaw.agents.protocol import MAIN_POLICY, Metrics, Policy
from jaxdaw.agents.q_learner import Learner, empty_buffer, working_bytes
from jaxdaw.agents.q_policy import JointActions, QPolicy
from jaxdaw.core.clock import Clock, shared, when
from jaxdaw.core.descent import Descent
from jaxdaw.core.losses import best_action, error_loss, pick, quantile_loss, quantile_targets
from jaxdaw.core.moments import Normaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, taught
from jaxdaw.errors import InputError
from jaxdaw.networks.values import ActionValues, build_values
from jaxdaw.replay.buffer import Buffer, Leap
from jaxdaw.settings.dqn import DQN


class DQNState(NamedTuple):
    learner: Learner
    normaliser: Normaliser
    replay: Buffer


class DQNAgent:
    metrics = ("loss", "q_value", "epsilon")

    def __init__(self, settings: DQN, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.actions = JointActions(spaces.action)
        self.descent = Descent.of(settings.optimiser, parts)
        regular = RegularPace.of(settings, settings.minibatches)
        self.pace = GreedyBreaks(regular, settings.exploring_ticks, settings.greedy_ticks)

    def init(self, key: PRNGKeyArray) -> DQNState:
        settings, drawing, spaces = self.settings, self.settings.replay, self.spaces
        shape = {"actions": self.actions.count, "quantiles": settings.quantiles, "duelling": settings.duelling}
        network = build_values(self.parts.get("network"), spaces, settings.network, key, **shape)
        replay = empty_buffer(spaces, capacity=drawing.capacity, envs=settings.envs, prioritised=drawing.prioritised)
        least = 2 * settings.batch_size * settings.minibatches
        if replay.frames is not None and not drawing.replacement and drawing.capacity < least:
            raise InputError(f"replay.capacity must be {least} or more to draw images without replacement.")
        return DQNState(
            Learner.of(network, self.descent), Normaliser.of(spaces, settings.normalise_observations), replay
        )

    def act(self, state: DQNState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[DQNState, Array]:
        epsilon = jnp.where(self.pace.is_greedy(clock.tick), 0.0, self.epsilon(clock))
        epsilon = jnp.where(clock.tick < self.pace.warmup_ticks, 1.0, epsilon)
        return state, self._policy(state, epsilon)(None, percept, key)[1]

    def observe(self, state: DQNState, transitions: Transition, clock: Clock) -> DQNState:
        normaliser = state.normaliser.including(transitions.before.observation)
        return state._replace(
            normaliser=normaliser, replay=state.replay.add(taught(transitions, self.settings.rewards))
        )

    def learn(self, state: DQNState, clock: Clock, key: PRNGKeyArray) -> tuple[DQNState, Metrics]:
        """Draws once, then makes one update on each minibatch of the draw in turn."""
        settings, drawing = self.settings, self.settings.replay
        replay, slots, weights = state.replay.draw(
            key,
            settings.minibatches * settings.batch_size,
            replacement=drawing.replacement,
            importance=clock.ramp(drawing.importance_start, drawing.importance_end),
        )
        leaps = replay.leaps(slots, n_step=settings.n_step, gamma=settings.gamma)
        minibatches = jax.tree.map(
            lambda x: x.reshape(settings.minibatches, settings.batch_size, *x.shape[1:]), (leaps, weights)
        )
        learner, (losses, values, errors) = jax.lax.scan(
            lambda learner, minibatch: self._update(learner, state.normaliser, clock, *minibatch),
            state.learner,
            minibatches,
        )
        replay = replay.reprioritise(slots, (jnp.abs(errors.ravel()) + drawing.offset) ** drawing.exponent)
        metrics = {"loss": losses.mean(), "q_value": values.mean(), "epsilon": self.epsilon(clock)}
        return DQNState(learner, state.normaliser, replay), metrics

    def _update(
        self,
        learner: Learner,
        normalise: Normaliser,
        clock: Clock,
        leap: Leap,
        weights: Float[Array, " batch"],
    ) -> tuple[Learner, tuple[Array, Array, Array]]:
        settings = self.settings
        before, after = normalise(leap.before.observation), normalise(leap.after.observation)
        following = learner.target.quantiles(after)
        preferences = learner.online(after) if settings.double else following.mean(axis=1)
        best = best_action(preferences, self.actions.allowed(leap.after.action_mask))
        targets = quantile_targets(reward=leap.reward, discount=leap.discount, next_quantiles=following, best=best)

        def loss_of(network: ActionValues) -> tuple[Array, tuple[Array, Array]]:
            values = pick(network.quantiles(before), self.actions.index(leap.action)[:, None])
            if settings.loss == "qr":
                errors = losses = quantile_loss(quantiles=values, targets=targets)
            else:
                errors = (targets - values)[:, 0]
                losses = error_loss(settings.loss, errors)
            losses *= weights
            return losses.mean() if settings.reduction == "mean" else losses.sum(), (values, errors)

        (loss, (values, errors)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.online)
        online, optimiser = self.descent.step(learner.online, learner.optimiser, gradients, clock)
        updates = shared(learner.updates) + 1

        def blend(target: Any) -> Any:
            return optax.incremental_update(cast(Any, online), target, settings.target_blend)

        target = when(updates % settings.target_updates == 0, blend, learner.target)
        return Learner(online, target, optimiser, updates), (loss, values, errors)

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        settings = self.settings
        if "epsilon" in self.parts:
            return jnp.float32(self.parts["epsilon"](clock.steps))
        steps = settings.epsilon_steps
        steps = settings.epsilon_share * clock.horizon_steps if steps is None else steps
        return clock.ramp(settings.epsilon_start, settings.epsilon_end, steps)

    def working_bytes(self) -> int:
        return working_bytes(self.spaces, self.settings.batch_size, self.settings.quantiles)

    def updates(self, state: DQNState) -> Int[Array, ""]:
        return state.learner.updates

    def policies(self, state: DQNState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: DQNState, epsilon: Float[Array, ""]) -> QPolicy:
        return QPolicy(state.learner.online, state.normaliser, self.actions, epsilon)
