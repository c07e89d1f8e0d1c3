"""PQN (Gallici et al. 2025): collect a rollout, compute its Q(lambda) returns, and regress on them in minibatches.

Many copies take the place of replay, and layer norm that of a target network.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import is_among
from jaxdaw.agents.common.hooks import unscaled_rewards
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import epsilon_schedule, working_bytes
from jaxdaw.agents.common.shrink_and_perturb import shrunk_and_perturbed
from jaxdaw.core.clock import Clock, when
from jaxdaw.core.keys import permutations
from jaxdaw.core.losses import best_action, error_loss, pick
from jaxdaw.core.normalisation import Normaliser, RewardScale
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.returns import lambda_returns
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, blank_transition, preprocess_transition, select
from jaxdaw.networks.models import build_model
from jaxdaw.networks.values import ActionValues, head_width
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.replay.table import Table
from jaxdaw.settings.pqn import PQN

# The largest of several noisy first values would be bootstrapped from at once.
_OUTPUT_GAIN = 0.01


class PQNTrainState(NamedTuple):
    network: ActionValues
    optimiser: OptimiserState
    updates: Int[Array, ""]


class PQNState(NamedTuple):
    learner: PQNTrainState
    normaliser: Normaliser
    rollout: Table
    reward_scale: RewardScale | None


class PQNAgent:
    """PQN is Q-learning on fresh rollouts, with neither replay nor a target network."""

    metrics = ("loss", "q_value", "epsilon")
    acts_per_copy = True

    def __init__(self, settings: PQN, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.shrinks = mode.fine_tuning and settings.shrink_and_perturb
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)
        updates = settings.epochs * settings.minibatches
        self.rollout_ticks = settings.rollout_ticks
        self.pace = RegularPace(round_ticks=settings.rollout_ticks, round_updates=updates)

    def init(self, key: PRNGKeyArray) -> PQNState:
        settings = self.settings
        spaces = self.spaces
        outputs = head_width(self.actions.count, settings.duelling)
        model = build_model(self.parts.get("network"), spaces, outputs, settings.network, key, output_gain=_OUTPUT_GAIN)
        network = ActionValues(model, count=1, duelling=settings.duelling)
        return PQNState(
            learner=PQNTrainState(network, self.optimiser.init(network), jnp.int32(0)),
            normaliser=Normaliser.of(spaces, settings.normalise_observations),
            rollout=Table.empty(blank_transition(spaces), settings.rollout_ticks * settings.envs),
            reward_scale=RewardScale.start(settings.envs, centred=True) if settings.normalise_rewards else None,
        )

    def act(self, state: PQNState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PQNState, Array]:
        _, action = self._policy(state, self.epsilon(clock))(None, percept, key)
        return state, action

    def observe(self, state: PQNState, transitions: Transition, clock: Clock) -> PQNState:
        ticks_collected = clock.tick % self.settings.rollout_ticks
        rows = ticks_collected * clock.envs + jnp.arange(clock.envs)
        transitions = preprocess_transition(transitions, self.settings.rewards)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PQNState, clock: Clock, key: PRNGKeyArray) -> tuple[PQNState, Metrics]:
        """Fixes the targets of the rollout that has just ended, then passes over it `epochs` times."""
        settings = self.settings
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        start = clock.back(settings.rollout_ticks)
        if self.shrinks:
            fresh_key, key = jax.random.split(key)
            state = when(start.tick == 0, lambda state: self._shrink_and_perturb(state, self.init(fresh_key)), state)
        moved = state.normaliser.including(state.rollout.read().before.observation, whole_rollout=True)
        # Statistics that moved under weights that do not would spoil the policy.
        state = state._replace(normaliser=select(self.optimiser.may_have_stopped(start), state.normaliser, moved))
        state, targets = self.compute_targets(state)

        def update(learner: PQNTrainState, rows: Int[Array, " size"]) -> tuple[PQNTrainState, tuple[Array, Array]]:
            batch: Transition = state.rollout.read(rows)

            def loss_of(network: ActionValues) -> tuple[Array, Array]:
                observation = state.normaliser(batch.before.observation)
                values = pick(network(observation), self.actions.index(batch.action))
                return error_loss("squared", targets[rows] - values).mean(), values.mean()

            (loss, mean_value), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.network)
            network, optimiser = self.optimiser.step(learner.network, learner.optimiser, gradients, start)
            return PQNTrainState(network, optimiser, learner.updates + 1), (loss, mean_value)

        minibatches = permutations(key, settings.epochs, state.rollout.rows).reshape(-1, settings.minibatch_steps)
        learner, (losses, values) = jax.lax.scan(update, state.learner, minibatches)
        metrics = {"loss": losses.mean(), "q_value": values.mean(), "epsilon": self.epsilon(clock)}
        return state._replace(learner=learner), metrics

    def compute_targets(self, state: PQNState) -> tuple[PQNState, Float[Array, " rows"]]:
        """Takes the rollout into the scale of rewards, and returns the Q(lambda) return of each of its rows."""
        settings = self.settings

        def best_values(block: Int[Array, ""]) -> Float[Array, " size"]:
            after: Percept = state.rollout.read_block(block, settings.minibatch_steps).after
            values = state.learner.network(state.normaliser(after.observation))
            return pick(values, best_action(values, self.actions.allowed(after.action_mask)))

        def by_tick(rows: Array) -> Array:
            return rows.reshape(-1, settings.envs, *rows.shape[1:])

        steps: Transition = jax.tree.map(by_tick, state.rollout.read())
        rewards = steps.after.reward
        if state.reward_scale is not None:
            scale, rewards = state.reward_scale.normalise(steps, settings.gamma)
            state = state._replace(reward_scale=scale)

        # One minibatch at a time keeps the activations of images in the processor's cache.
        next_values = jax.lax.map(best_values, jnp.arange(settings.minibatches))
        returns = lambda_returns(
            rewards=rewards,
            next_values=by_tick(next_values.ravel()),
            terminated=steps.terminated,
            first=steps.before.first,
            gamma=settings.gamma,
            lambda_=settings.q_lambda,
        )
        return state, returns.ravel()

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        return epsilon_schedule(self.settings, self.parts, clock)

    def start_from(self, state: PQNState, source: PQNState) -> PQNState:
        """Takes the source's network and statistics. The values are in the units of its scale of rewards."""
        state = state._replace(learner=state.learner._replace(network=source.learner.network))
        if state.reward_scale is not None and source.reward_scale is not None:
            state = state._replace(reward_scale=state.reward_scale.starting_from(source.reward_scale))
        return state._replace(normaliser=source.normaliser)

    def _shrink_and_perturb(self, state: PQNState, fresh: PQNState) -> PQNState:
        """Loosens the inherited network. The scale of rewards starts afresh."""
        model = shrunk_and_perturbed(state.learner.network.model, fresh.learner.network.model)
        learner = eqx.tree_at(lambda learner: learner.network.model, state.learner, model)
        return state._replace(learner=learner, reward_scale=fresh.reward_scale)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "network", "duelling", "normalise_observations", "normalise_rewards")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest, final, "Turn agent.normalise_rewards on.", self.settings.rewards.clip)

    def working_bytes(self) -> int:
        return working_bytes(self.spaces, self.settings.minibatch_steps)

    def updates(self, state: PQNState) -> Int[Array, ""]:
        return state.learner.updates

    def policies(self, state: PQNState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: PQNState, epsilon: Float[Array, ""]) -> QPolicy:
        return QPolicy(state.learner.network, state.normaliser, self.actions, epsilon)
