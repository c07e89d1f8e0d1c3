"""PPO (Schulman et al. 2017): collect a rollout, compute its advantages, and pass over it in minibatches."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import OBSERVATION_SCALE, is_among
from jaxdaw.agents.common.hooks import Status, unscaled_rewards
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import RolloutPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.shrink_and_perturb import shrunk_and_perturbed
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.agents.diagnostics.trees import tree_outputs
from jaxdaw.agents.ppo import accumulation, recurrence, splits
from jaxdaw.agents.ppo.advantages import AdvantageEstimator
from jaxdaw.agents.ppo.networks import Networks
from jaxdaw.agents.ppo.state import PPOState, Samples
from jaxdaw.agents.ppo.update import METRICS, Updater
from jaxdaw.core.clock import Clock, when
from jaxdaw.core.normalisation import Mean, Normaliser, RewardScale, RunningMeanStd
from jaxdaw.core.outputs import EvalContext, Outputs, Tables
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, RecurrentInput, Transition, blank_transition, preprocess_transition, select
from jaxdaw.networks.models import working_bytes
from jaxdaw.policies.actor import ActorPolicy, named_policies
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.recurrent import normalised
from jaxdaw.replay.table import Table
from jaxdaw.settings.memory import working_floats
from jaxdaw.settings.ppo import PPO


class PPOAgent:
    """PPO with an actor and a critic."""

    metrics = METRICS
    acts_per_copy = True

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> None:
        self.settings = settings
        self.spaces = spaces
        self.shrinks = mode.fine_tuning and settings.shrink_and_perturb
        self.pace = RolloutPace(settings)
        self.rollout_ticks = settings.rollout_ticks
        self.block_rows = settings.rollout_ticks * settings.envs
        self.networks = Networks(settings, spaces, parts)
        self.estimator = AdvantageEstimator(settings, self.networks)
        self.updater = Updater(settings, self.networks, parts)

    def init(self, key: PRNGKeyArray) -> PPOState:
        settings = self.settings
        spaces = self.spaces
        actor, critic = self.networks.build(key)
        normaliser = Normaliser.of_settings(spaces, settings)
        blank = blank_transition(spaces)
        actor_carry = ActorPolicy(actor, normaliser).blank_memory(settings.envs)
        learner_carry = recurrence.init(actor_carry, critic, settings)
        inputs = normalised(RecurrentInput(blank.before, blank.action), normaliser)
        zero = jnp.zeros(())
        blank_sample = Samples(inputs=inputs, action=blank.action, log_prob=zero, value=zero, advantage=zero)
        most_rows = self.block_rows * 2**settings.rollout_doublings
        return PPOState(
            learner=self.updater.init(actor, critic),
            rollout=Table.empty(blank, most_rows),
            samples=Table.empty(blank_sample, most_rows),
            normaliser=normaliser,
            reward_scale=RewardScale.start(settings.envs, spaces.rules, centred=settings.centres_rewards),
            advantages=RunningMeanStd.empty() if settings.scales_advantages else None,
            plateau=None if settings.plateau_share is None else Plateau.start(settings.envs),
            actor_carry=actor_carry,
            learner_carry=learner_carry,
            average=None if settings.averaged_share is None else Mean(actor, jnp.int32(0)),
        )

    def act(self, state: PPOState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Array]:
        """Samples an action for each copy of the environment."""
        policy = ActorPolicy(state.learner.actor, state.normaliser)
        carry, action = policy(state.actor_carry, percept, key)
        return state._replace(actor_carry=carry), action

    def observe(self, state: PPOState, transitions: Transition, clock: Clock) -> PPOState:
        """Writes one tick's transitions into the rollout."""
        ticks_collected = clock.tick - self.pace.rollout_at(clock).start
        rows = ticks_collected * clock.envs + jnp.arange(clock.envs)
        transitions = preprocess_transition(transitions, self.settings.rewards)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PPOState, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Metrics]:
        """Learns from the rollout that has just ended.

        A rollout is one block of `rollout_ticks` ticks. It has more blocks only if `rollout_doublings` makes it grow.
        """
        start, blocks = self.pace.rollout_at(clock.back(1))
        if self.shrinks:
            fresh_key, key = jax.random.split(key)
            state = when(start == 0, lambda state: self._shrink_and_perturb(state, self.init(fresh_key)), state)
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        start_clock = clock._replace(tick=start)
        old = ActorPolicy(state.learner.actor, state.normaliser)
        state = self.estimator.estimate(state, blocks)
        state = self._check_plateau(state, start, clock)
        learner, metrics = self.updater.run_epochs(state, blocks, start_clock, key)
        # Statistics that moved under weights that do not would spoil the policy.
        stopped = self.updater.actor_optimiser.may_have_stopped(start_clock)
        normaliser = select(stopped, old.normaliser, state.normaliser)
        state = state._replace(learner=learner, normaliser=normaliser)
        state = self._check_splits(state, old, blocks, start_clock)
        return self._average_actor(state, clock), metrics

    def _shrink_and_perturb(self, state: PPOState, fresh: PPOState) -> PPOState:
        """Loosens the inherited networks. The spread of actions and the scale of rewards start afresh."""
        model = shrunk_and_perturbed(state.learner.actor.model, fresh.learner.actor.model)
        actor = eqx.tree_at(lambda actor: actor.model, fresh.learner.actor, model)
        critic = shrunk_and_perturbed(state.learner.critic, fresh.learner.critic)
        learner = state.learner._replace(actor=actor, critic=critic)
        return state._replace(learner=learner, reward_scale=fresh.reward_scale)

    def _check_plateau(self, state: PPOState, rollout_start: Any, clock: Clock) -> PPOState:
        """Lowers the actor's learning rate if a check fell in this rollout, and returns have stopped rising."""
        if state.plateau is None:
            return state
        settings = self.settings
        period = jnp.maximum(clock.ticks_of(settings.plateau_share), 1)
        due = clock.tick // period > rollout_start // period
        plateau = state.plateau.checked(due, patience=settings.plateau_patience, factor=settings.plateau_factor)
        return state._replace(plateau=plateau)

    def _check_splits(self, state: PPOState, old: ActorPolicy, blocks: Any, clock: Clock) -> PPOState:
        """Undoes those changes to the tests of the `old` tree that the rollout does not bear out."""
        if not self.updater.checks_splits:
            return state
        tree: Any = self.settings.actor
        new = ActorPolicy(state.learner.actor, state.normaliser)
        worth = splits.rollout_worth(old, new, state.samples, blocks, self.block_rows)
        actor = splits.checked(old, new, worth, splits.allowance(tree.split_kl, clock))
        return state._replace(learner=state.learner._replace(actor=actor))

    def _average_actor(self, state: PPOState, clock: Clock) -> PPOState:
        """Adds the actor's weights to their mean, during the last `averaged_share` of the run."""
        if state.average is None:
            return state
        actor = state.learner.actor
        begun = clock.tick > clock.horizon - clock.ticks_of(self.settings.averaged_share)
        return state._replace(average=select(begun, state.average.including(actor), Mean(actor, jnp.int32(0))))

    # What a run asks of the agent besides learning.

    def final_policy(self, state: PPOState) -> ActorPolicy:
        """Returns the policy that is evaluated and saved, whose actor is the averaged one if there is that."""
        actor = state.learner.actor if state.average is None else state.average.value
        return ActorPolicy(actor, state.normaliser.ignoring_constants())

    def policies(self, state: PPOState) -> dict[str, Policy]:
        return named_policies(self.final_policy(state), self.settings.actor)

    def updates(self, state: PPOState) -> Int[Array, ""]:
        return state.learner.updates

    def start_from(self, state: PPOState, source: PPOState) -> PPOState:
        """Takes the source's networks and statistics. The critic's values are in the units of its scale of rewards."""
        actor = self.final_policy(source).actor
        return state._replace(
            learner=state.learner._replace(actor=actor, critic=source.learner.critic),
            normaliser=source.normaliser,
            reward_scale=state.reward_scale.starting_from(source.reward_scale),
            average=None if state.average is None else state.average._replace(value=actor),
        )

    def inherits(self, setting: str) -> bool:
        networks = ("actor", "critic", "shared_trunk", "memory", "inputs", "initial_std")
        return is_among(setting, *networks, *OBSERVATION_SCALE)

    def check(self, clock: Clock) -> None:
        accumulation.require_a_step(self.settings, clock, "agent")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest, final, "Turn agent.normalise_rewards on.", self.settings.rewards.clip)

    def working_bytes(self) -> int:
        settings = self.settings
        memory_bytes = 4 * settings.minibatch_steps * working_floats(settings.memory)
        actor_bytes = working_bytes(settings.actor, self.spaces, self.block_rows)
        critic_bytes = working_bytes(settings.critic, self.spaces, self.block_rows)
        return actor_bytes + critic_bytes + 2 * memory_bytes

    def status(self, state: PPOState, clock: Clock) -> Status:
        gauges = {} if state.plateau is None else {"rate_scale": state.plateau.rate_scale}
        return Status(gauges, {})

    def measurements(self, context: EvalContext) -> Tables:
        if self.networks.recurrent and self.settings.gradients_through_time:
            return gradients_through_time.measure(context)
        return {}

    def outputs(self, context: EvalContext) -> Outputs:
        return tree_outputs(context) | gradients_through_time.outputs(context)
