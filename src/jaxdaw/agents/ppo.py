"""PPO (Schulman et al. 2017): collecting rollouts, assessing them, and passing over them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents.actor import ActorPolicy
from jaxdaw.agents.ppo_learner import METRICS, Learner, Learning, Samples
from jaxdaw.agents.protocol import Metrics, Policy
from jaxdaw.agents.tree_policies import handed_out, tree_outputs
from jaxdaw.core.clock import Clock
from jaxdaw.core.moments import CLIP, Mean, Moments, Normaliser
from jaxdaw.core.outputs import Evidence, Outputs
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.returns import generalised_advantages, returns_so_far, td_errors
from jaxdaw.core.rollouts import Shuffle, Span, phase_at, rollout_at
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, blank_transition, select
from jaxdaw.networks.models import working_bytes
from jaxdaw.replay.table import Table
from jaxdaw.settings.ppo import PPO


class RewardScale(NamedTuple):
    moments: Moments
    returns: Float[Array, " envs"]


class PPOState(NamedTuple):
    learner: Learner
    normaliser: Normaliser
    reward_scale: RewardScale
    rollout: Table
    samples: Table
    plateau: Plateau | None
    average: Mean | None
    """Of the actor over the last rounds, or until they begin, the actor itself."""


class PPOAgent:
    metrics = METRICS

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces = settings, spaces
        self.learning = Learning(settings, spaces, parts)
        self.block_rows = settings.rollout_ticks * settings.envs

    def init(self, key: PRNGKeyArray) -> PPOState:
        settings, learner, blank = self.settings, self.learning.init(key), blank_transition(self.spaces)
        normaliser = Normaliser.of(self.spaces, settings.normalise_observations)
        if settings.scales_observations:
            normaliser = Normaliser.fixed(self.spaces, settings.observation_centres, settings.observation_widths)
        rows, zero = self.block_rows << settings.rollout_doublings, jnp.float32(0)
        sample = Samples(
            blank.before._replace(observation=normaliser(blank.before.observation)), blank.action, *[zero] * 3
        )
        return PPOState(
            learner,
            normaliser,
            RewardScale(Moments.empty(), jnp.zeros(settings.envs)),
            Table.empty(blank, rows),
            Table.empty(sample, rows),
            None if settings.plateau_share is None else Plateau.start(settings.envs),
            None if settings.averaged_share is None else Mean(learner.actor, jnp.int32(0)),
        )

    def act(self, state: PPOState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Array]:
        return state, ActorPolicy(state.learner.actor, state.normaliser)(None, percept, key)[1]

    def observe(self, state: PPOState, transitions: Transition, clock: Clock) -> PPOState:
        rows = (clock.tick - self._rollout_at(clock).start) * clock.envs + jnp.arange(clock.envs)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PPOState, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Metrics]:
        settings, (start, blocks) = self.settings, self._rollout_at(clock.back(1))
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        opening = clock._replace(tick=start)
        state = self.assess(state, blocks)
        plateau, average = state.plateau, state.average
        if plateau is not None:
            period = jnp.maximum(clock.ticks_of(settings.plateau_share), 1)
            due = clock.tick // period > start // period
            plateau = plateau.checked(due, patience=settings.plateau_patience, factor=settings.plateau_factor)

        shuffle, size = Shuffle.draw(key, settings.epochs, self.block_rows, blocks), settings.minibatch_steps
        learner, metrics = self.learning.round(
            state.learner,
            lambda index: state.samples.read(shuffle.rows(index, size)),
            settings.epochs * shuffle.minibatches(size),
            clock=opening,
            accumulate=settings.accumulate << phase_at(opening, settings.batch_doublings),
            rate_scale=1.0 if plateau is None else plateau.rate_scale,
        )
        if average is not None:
            begun = clock.tick > clock.horizon - clock.ticks_of(settings.averaged_share)
            average = select(begun, average.including(learner.actor), Mean(learner.actor, jnp.int32(0)))
        return state._replace(learner=learner, plateau=plateau, average=average), metrics

    def assess(self, state: PPOState, blocks: Any) -> PPOState:
        """Fills `samples` from the rollout, a block at a time, which is cheaper than tick by tick while acting."""
        settings, acting = self.settings, state.normaliser

        def forward(block: Array, state: PPOState) -> PPOState:
            steps: Transition = state.rollout.read_block(block, self.block_rows)
            scale, rewards = self._scaled_rewards(state.reward_scale, self._by_tick(steps))
            samples = self._with_errors(state.learner, acting, steps, rewards.ravel())
            running = settings.normalise_observations and not settings.scales_observations
            return state._replace(
                normaliser=state.normaliser.including(steps.before.observation) if running else acting,
                reward_scale=scale,
                samples=state.samples.write_block(block, samples),
                plateau=state.plateau and state.plateau.including(self._by_tick(steps)),
            )

        def backward(done: Array, carry: tuple[Table, Array]) -> tuple[Table, Array]:
            (table, later), block = carry, blocks - 1 - done
            samples: Samples = table.read_block(block, self.block_rows)
            errors, first = self._by_tick((samples.advantage, samples.percept.first))
            decay = settings.gamma * settings.gae_lambda
            later, advantages = generalised_advantages(errors=errors, first=first, decay=decay, later=later)
            return table.write_block(block, samples._replace(advantage=advantages.ravel())), later

        state = jax.lax.fori_loop(0, blocks, forward, state)
        samples, _ = jax.lax.fori_loop(0, blocks, backward, (state.samples, jnp.zeros(settings.envs)))
        return state._replace(samples=samples)

    def _with_errors(self, learner: Learner, normalise: Normaliser, steps: Transition, rewards: Array) -> Samples:
        """Samples whose advantages are still one-step errors."""
        percept = steps.before._replace(observation=normalise(steps.before.observation))
        values = learner.critic(percept.observation)[:, 0]
        errors = td_errors(
            rewards=rewards,
            values=values,
            next_values=learner.critic(normalise(steps.after.observation))[:, 0],
            terminated=steps.terminated,
            gamma=self.settings.gamma,
        )
        log_prob = learner.actor(percept.observation, percept.action_mask).log_prob(steps.action)
        return Samples(percept, steps.action, log_prob, values, errors)

    def _scaled_rewards(self, scale: RewardScale, steps: Transition) -> tuple[RewardScale, Float[Array, "time envs"]]:
        rewards, gamma = steps.after.reward, self.settings.gamma
        if not self.settings.normalise_rewards:
            return scale, rewards
        returns = returns_so_far(carried=scale.returns, rewards=rewards, first=steps.before.first, gamma=gamma)
        scale = RewardScale(scale.moments.including(returns.ravel()), returns[-1])
        return scale, jnp.clip(rewards / scale.moments.std, -CLIP, CLIP)

    def _by_tick(self, rows: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, self.settings.envs, *leaf.shape[1:]), rows)

    def _rollout_at(self, clock: Clock) -> Span:
        return rollout_at(clock, self.settings.rollout_ticks, self.settings.rollout_doublings)

    def warmup_ticks(self) -> int:
        return 0

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        return self._rollout_at(clock).start == clock.tick

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[Any, Any]:
        settings, (start, blocks) = self.settings, self._rollout_at(clock.back(1))
        ticks = start + blocks * settings.rollout_ticks
        return ticks, ticks * settings.envs // settings.minibatch_steps * settings.epochs

    def working_bytes(self) -> int:
        models = (self.settings.actor, self.settings.critic)
        return sum(working_bytes(model, self.spaces, self.block_rows) for model in models)

    def updates(self, state: PPOState) -> Int[Array, ""]:
        return state.learner.updates

    def final_policy(self, state: PPOState) -> ActorPolicy:
        return ActorPolicy(state.learner.actor if state.average is None else state.average.value, state.normaliser)

    def policies(self, state: PPOState) -> dict[str, Policy]:
        return handed_out(self.final_policy(state), self.settings.actor)

    def outputs(self, evidence: Evidence) -> Outputs:
        return tree_outputs(evidence, self.spaces)
