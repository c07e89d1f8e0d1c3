"""PQN (Gallici et al. 2025): collect a rollout, compute its Q(lambda) returns, and regress on them in minibatches.

Many copies take the place of replay, and layer norm that of a target network.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import is_among
from jaxdaw.agents.common.hooks import unscaled_rewards
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import epsilon_schedule, working_bytes
from jaxdaw.core.clock import Clock
from jaxdaw.core.keys import permutations
from jaxdaw.core.losses import best_action, error_loss, pick
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.returns import lambda_returns
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, blank_transition, preprocess_transition
from jaxdaw.networks.models import build_model
from jaxdaw.networks.values import ActionValues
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


class PQNAgent:
    metrics = ("loss", "q_value", "epsilon")

    def __init__(self, settings: PQN, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.actions = JointActions(spaces.action)
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)
        updates = settings.epochs * settings.minibatches
        self.pace = RegularPace(round_ticks=settings.rollout_ticks, round_updates=updates)

    def init(self, key: PRNGKeyArray) -> PQNState:
        settings, spaces = self.settings, self.spaces
        outputs = self.actions.count + settings.duelling
        model = build_model(self.parts.get("network"), spaces, outputs, settings.network, key, _OUTPUT_GAIN)
        network = ActionValues(model, 1, settings.duelling)
        return PQNState(
            PQNTrainState(network, self.optimiser.init(network), jnp.int32(0)),
            Normaliser.of(spaces, settings.normalise_observations),
            Table.empty(blank_transition(spaces), settings.rollout_ticks * settings.envs),
        )

    def act(self, state: PQNState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PQNState, Array]:
        return state, self._policy(state, self.epsilon(clock))(None, percept, key)[1]

    def observe(self, state: PQNState, transitions: Transition, clock: Clock) -> PQNState:
        rows = clock.tick % self.settings.rollout_ticks * clock.envs + jnp.arange(clock.envs)
        transitions = preprocess_transition(transitions, self.settings.rewards)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PQNState, clock: Clock, key: PRNGKeyArray) -> tuple[PQNState, Metrics]:
        settings, seen = self.settings, state.rollout.read().before.observation
        state = state._replace(normaliser=state.normaliser.including(seen, whole_rollout=True))
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        targets, start = self.compute_targets(state), clock.back(settings.rollout_ticks)

        def update(learner: PQNTrainState, rows: Int[Array, " size"]) -> tuple[PQNTrainState, tuple[Array, Array]]:
            batch: Transition = state.rollout.read(rows)

            def loss_of(network: ActionValues) -> tuple[Array, Array]:
                values = pick(network(state.normaliser(batch.before.observation)), self.actions.index(batch.action))
                return error_loss("squared", targets[rows] - values).mean(), values.mean()

            figures, gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.network)
            network, optimiser = self.optimiser.step(learner.network, learner.optimiser, gradients, start)
            return PQNTrainState(network, optimiser, learner.updates + 1), figures

        minibatches = permutations(key, settings.epochs, state.rollout.rows).reshape(-1, settings.minibatch_steps)
        learner, (losses, values) = jax.lax.scan(update, state.learner, minibatches)
        metrics = {"loss": losses.mean(), "q_value": values.mean(), "epsilon": self.epsilon(clock)}
        return state._replace(learner=learner), metrics

    def compute_targets(self, state: PQNState) -> Float[Array, " rows"]:
        settings, steps = self.settings, state.rollout.read()

        def best_values(block: Int[Array, ""]) -> Float[Array, " size"]:
            """A minibatch at a time, which keeps the activations of images in the processor's cache."""
            after: Percept = state.rollout.read_block(block, settings.minibatch_steps).after
            values = state.learner.network(state.normaliser(after.observation))
            return pick(values, best_action(values, self.actions.allowed(after.action_mask)))

        series = {
            "rewards": steps.after.reward,
            "next_values": jax.lax.map(best_values, jnp.arange(settings.minibatches)),
            "terminated": steps.terminated,
            "first": steps.before.first,
        }
        by_tick = {name: each.reshape(-1, settings.envs) for name, each in series.items()}
        return lambda_returns(**by_tick, gamma=settings.gamma, lambda_=settings.q_lambda).ravel()

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        return epsilon_schedule(self.settings, self.parts, clock, clock)

    def start_from(self, state: PQNState, source: PQNState) -> PQNState:
        return PQNState(state.learner._replace(network=source.learner.network), source.normaliser, state.rollout)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "network duelling normalise_observations")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        remedy = "Scale them in the environment, set agent.rewards.clip, or use ppo."
        return unscaled_rewards(largest, final, remedy, self.settings.rewards.clip)

    def working_bytes(self) -> int:
        return working_bytes(self.spaces, self.settings.minibatch_steps, None)

    def updates(self, state: PQNState) -> Int[Array, ""]:
        return state.learner.updates

    def policies(self, state: PQNState) -> dict[str, Policy]:
        return {MAIN_POLICY: self._policy(state, jnp.float32(self.settings.epsilon_end))}

    def _policy(self, state: PQNState, epsilon: Float[Array, ""]) -> QPolicy:
        return QPolicy(state.learner.network, state.normaliser, self.actions, epsilon)
