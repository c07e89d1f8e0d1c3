"""SAC, IQL, CQL and behaviour cloning are one agent, which finds and scales batches, around four `Learner`s."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import held_until_learning, is_among
from jaxdaw.agents.common.hooks import unscaled_rewards
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import NORMALISE_REWARDS, empty_buffer, working_bytes
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.core.clock import Clock
from jaxdaw.core.keys import keys_at
from jaxdaw.core.normalisation import Normaliser, RunningMeanStd
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, select
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.random_player import RandomPlayer
from jaxdaw.replay.buffer import NStepTransition, ReplayBuffer

_RANDOM_SHARE = 0.5


class Learner(Protocol):
    """An algorithm that learns from batches of steps, wherever they come from."""

    optimiser: ScheduledOptimiser

    @property
    def metrics(self) -> tuple[str, ...]: ...

    def init(self, key: PRNGKeyArray) -> Any: ...

    def update(self, state: Any, batch: NStepTransition, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Metrics]:
        """Learns from one scaled batch. Any `q_value` among the metrics is in the same scaled units."""
        ...

    def policy(self, state: Any, normaliser: Normaliser, rewards: RewardNormaliser) -> Policy: ...

    def start_from(self, state: Any, source: Any) -> Any: ...


def weight_prior(settings: Any, mode: RunMode) -> WeightPrior:
    """Returns the prior of a learner's critics, which needs rewards in units of their typical size."""
    enabled = settings.normalise_rewards and settings.reward_scaling == "typical"
    return WeightPrior.of(mode, settings.capacity, enabled=enabled)


class OffPolicyState(NamedTuple):
    learner: Any
    updates: Int[Array, ""]
    normaliser: Normaliser
    rewards: RunningMeanStd
    """These give the unit of `reward_scaling: rms`."""
    reward_normaliser: RewardNormaliser
    replay: ReplayBuffer | None
    """A run that learns from a dataset has no replay."""


class OffPolicyAgent:
    """Feeds a `Learner` with batches from its own replay or, offline, from a dataset."""

    def __init__(self, learner: Learner, settings: Any, spaces: Spaces, mode: RunMode) -> None:
        self.learner = learner
        self.settings = settings
        self.spaces = spaces
        self.mode = mode
        self.metrics = learner.metrics
        self.offline = mode.offline
        self.pace = RegularPace() if self.offline else RegularPace.of(settings, round_updates=1)
        self.normalises_rewards = getattr(settings, "normalise_rewards", True)
        self.scales_by_rms = self.normalises_rewards and getattr(settings, "reward_scaling", "rms") == "rms"
        self.optional_state = () if self.offline else ("replay",)

    def init(self, key: PRNGKeyArray) -> OffPolicyState:
        settings = self.settings
        spaces = self.spaces
        replay = None if self.offline else empty_buffer(spaces, capacity=settings.capacity, envs=settings.envs)
        normaliser = Normaliser.of(spaces, settings.normalise_observations)
        copies = settings.batch_size if self.offline else settings.envs
        return OffPolicyState(
            learner=self.learner.init(key),
            updates=jnp.int32(0),
            normaliser=normaliser,
            rewards=RunningMeanStd.empty(),
            reward_normaliser=RewardNormaliser.of(copies, self.normalises_rewards and not self.scales_by_rms),
            replay=replay,
        )

    def act(self, state: OffPolicyState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Array]:
        """An inherited policy is narrow, so random actions are mixed in until learning starts.

        Otherwise the critics would know nothing of the actions that the policy has given up.
        """
        policy = self.policies(state)[MAIN_POLICY]
        if not self.mode.fine_tuning:
            _, action = policy(None, percept, key)
            return state, action
        policy_key, coin_key, random_key = jax.random.split(key, 3)
        _, action = policy(None, percept, policy_key)
        _, random_action = RandomPlayer(self.spaces.action)(None, percept, random_key)
        explores = jax.random.bernoulli(coin_key, _RANDOM_SHARE, (len(action), 1))
        return state, jnp.where(explores & (clock.tick < self.pace.warmup_ticks), random_action, action)

    def observe(self, state: OffPolicyState, transitions: Transition, clock: Clock) -> OffPolicyState:
        moved = state.normaliser.including(transitions.before.observation)
        moved = select(self.learner.optimiser.may_have_stopped(clock), state.normaliser, moved)
        state = state._replace(
            normaliser=held_until_learning(state.normaliser, moved, state.updates, self.mode),
            rewards=state.rewards.including(transitions.after.reward),
            reward_normaliser=state.reward_normaliser.including(transitions),
        )
        if state.replay is None:
            return state
        return state._replace(replay=state.replay.add(transitions._replace(lost_life=None)))

    def learn(self, state: OffPolicyState, clock: Clock, key: PRNGKeyArray) -> tuple[OffPolicyState, Metrics]:
        """Makes one update on a batch from replay."""
        assert state.replay is not None
        sample_key, update_key = keys_at(key, 0, 2)
        _, indices, _ = state.replay.sample(sample_key, self.settings.batch_size, replacement=True, importance=0.0)
        n_step = getattr(self.settings, "n_step", 1)
        rewards = state.reward_normaliser.refreshed()
        batch = state.replay.n_step_transitions(indices, n_step=n_step, gamma=self.settings.gamma, units=rewards.units)
        state = state._replace(reward_normaliser=rewards)
        return self._update(state, batch, clock, update_key)

    def learn_from(
        self, state: OffPolicyState, steps: Transition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[OffPolicyState, Metrics]:
        """Makes one update on a batch from a dataset."""
        state = self.observe(state, self._as_episodes(steps), clock)
        rewards = state.reward_normaliser.refreshed()
        batch = NStepTransition(
            before=steps.before,
            action=steps.action,
            reward=rewards.units(steps.after.reward),
            discount=jnp.where(steps.terminated, 0, self.settings.gamma),
            after=steps.after,
        )
        return self._update(state._replace(reward_normaliser=rewards), batch, clock, key)

    def _as_episodes(self, steps: Transition) -> Transition:
        """Makes a first step of each of a dataset's steps, whose places in their episodes are not known.

        Their endings then seem to vary if only some terminate, unless the whole dataset says otherwise.
        """
        before = steps.before._replace(first=jnp.ones_like(steps.terminated))
        return steps._replace(before=before, terminated=steps.terminated & (not self.mode.fixed_length))

    def _update(
        self, state: OffPolicyState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[OffPolicyState, Metrics]:
        unit = self._rms_unit(state)
        batch = batch.normalised(state.normaliser)._replace(reward=batch.reward / unit)
        learner, metrics = self.learner.update(state.learner, batch, clock, key)
        if "q_value" in metrics:
            metrics = metrics | {"q_value": unit * state.reward_normaliser.units.unit * metrics["q_value"]}
        return state._replace(learner=learner, updates=state.updates + 1), metrics

    def _rms_unit(self, state: OffPolicyState) -> Float[Array, ""]:
        """Returns the root mean square of the rewards if they are scaled by that, and otherwise 1."""
        size = jnp.sqrt(state.rewards.mean**2 + state.rewards.variance)
        return jnp.where(self.scales_by_rms & (size > 0), size, 1)

    def start_from(self, state: OffPolicyState, source: OffPolicyState) -> OffPolicyState:
        learner = self.learner.start_from(state.learner, source.learner)
        return state._replace(
            learner=learner,
            normaliser=source.normaliser,
            rewards=source.rewards,
            reward_normaliser=state.reward_normaliser.starting_from(source.reward_normaliser),
        )

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "actor", "critic", "network", "normalise_observations", "normalise_rewards")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.normalises_rewards:
            return None
        return unscaled_rewards(largest, final, NORMALISE_REWARDS)

    def working_bytes(self) -> int:
        return 4 * working_bytes(self.spaces, self.settings.batch_size)

    def updates(self, state: OffPolicyState) -> Int[Array, ""]:
        return state.updates

    def policies(self, state: OffPolicyState) -> dict[str, Policy]:
        return {MAIN_POLICY: self.learner.policy(state.learner, state.normaliser, state.reward_normaliser)}
