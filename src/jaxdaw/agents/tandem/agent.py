"""Tandem DQN (Ostrovski et al. 2021): a passive learner trains on the batches of an active one, but never acts."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import OBSERVATION_SCALE, held_until_learning, is_among
from jaxdaw.agents.common.hooks import Status, unscaled_rewards
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import (
    NORMALISE_REWARDS,
    QTrainState,
    empty_buffer,
    epsilon_schedule,
    update_target,
    working_bytes,
)
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.agents.tandem.forks import Forking, Groundhog, Pair
from jaxdaw.agents.tandem.losses import TandemLosses
from jaxdaw.agents.tandem.results import STATISTICS, results_row
from jaxdaw.core.clock import Clock, when
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Iteration, Outputs
from jaxdaw.core.reward_units import RewardNormaliser, RewardUnits
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, preprocess_transition, select
from jaxdaw.errors import InputError
from jaxdaw.networks.in_task_units import values_in_task_units
from jaxdaw.networks.tying import check_ties, tied
from jaxdaw.networks.values import ActionValues, build_values
from jaxdaw.policies.player import Player
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.policies.random_player import RandomPlayer
from jaxdaw.replay.episodes import Experience, FinishedEpisodes
from jaxdaw.settings.tandem import Tandem, TandemLearner


class TandemState(NamedTuple):
    pair: Pair
    normaliser: Normaliser
    replay: tuple[FinishedEpisodes, ...]
    """The active learner's replay, and then the passive one's if it plays too."""
    rounds: Int[Array, ""]
    """The rounds of learning so far."""
    groundhog: Groundhog | None
    rewards: RewardNormaliser


class TandemAgent:
    """Two Q-learners with one replay. The passive one acts only in the experiment that mixes in its own data."""

    def __init__(
        self, settings: Tandem, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.mode = mode
        self.actions = JointActions(spaces.action)
        self.active_optimiser = ScheduledOptimiser.of(settings.active.optimiser, parts)
        self.passive_optimiser = ScheduledOptimiser.of(settings.passive.optimiser, parts)
        prior = WeightPrior.of(mode, settings.capacity, enabled=settings.normalise_rewards)
        self.losses = TandemLosses(settings, self.actions, parts, prior)
        self.fork = Forking(settings.fork)
        self.pace = RegularPace.of(settings, settings.passive_updates)

    @functools.cached_property
    def metrics(self) -> tuple[str, ...]:
        return ("loss", *STATISTICS, "q_value_active", "q_value_passive", *self.losses.metric_names(self.spaces))

    @property
    def _passive_capacity(self) -> int:
        """How many of the newest transitions the passive learner draws from."""
        settings = self.settings
        return settings.capacity if settings.passive_capacity is None else settings.passive_capacity

    def init(self, key: PRNGKeyArray) -> TandemState:
        settings = self.settings
        passive_key = key if settings.same_start else jax.random.fold_in(key, 2**31)
        active = self._build_network(settings.active, self.losses.active.outputs, key)
        passive = self._build_network(settings.passive, self.losses.passive.outputs, passive_key)
        check_ties(passive, active, settings.tied_layers)
        pair = Pair(QTrainState.of(active, self.active_optimiser), QTrainState.of(passive, self.passive_optimiser))
        pair, groundhog = self.fork.init(pair)

        replays = [self._empty_replay(max(settings.capacity, self._passive_capacity))]
        if settings.own_data_share is not None:
            replays.append(self._empty_replay(self._passive_capacity))
        return TandemState(
            pair=pair,
            normaliser=Normaliser.of_settings(self.spaces, settings),
            replay=tuple(replays),
            rounds=jnp.int32(0),
            groundhog=groundhog,
            rewards=RewardNormaliser.of(settings.envs, settings.normalise_rewards),
        )

    def _build_network(self, learner: TandemLearner, outputs: int, key: PRNGKeyArray) -> ActionValues:
        return build_values(
            self.parts.get("network"),
            self.spaces,
            learner.network,
            key,
            actions=self.actions.count,
            outputs=outputs,
            duelling=self.settings.duelling,
        )

    def _empty_replay(self, capacity: int) -> FinishedEpisodes:
        """Returns a replay with room for `capacity` transitions, and for the episodes in flight beside them."""
        settings = self.settings
        in_flight = settings.envs * settings.episode_steps
        buffer = empty_buffer(self.spaces, capacity=capacity + in_flight, envs=settings.envs)
        return FinishedEpisodes.of(buffer, settings.episode_steps, with_durations=settings.normalise_rewards)

    def act(self, state: TandemState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[TandemState, Array]:
        """The active learner acts in its copies of the environment, and the passive one in its own if it has any."""
        keys = (key, jax.random.fold_in(key, 1))
        actions = []
        policies = self._policies(state, self.epsilon(clock))
        for policy, seen, own_key in zip(policies, self._by_player(percept), keys, strict=False):
            _, action = policy(None, seen, own_key)
            actions.append(action)
        return state, jnp.concatenate(actions)

    def observe(self, state: TandemState, transitions: Transition, clock: Clock) -> TandemState:
        settings = self.settings
        played = self._by_player(transitions)
        forked = self._next_tick_is_forked(clock)

        def store(replays: tuple[FinishedEpisodes, ...]) -> tuple[FinishedEpisodes, ...]:
            stored = []
            for replay, steps in zip(replays, played, strict=True):
                ended = steps.terminated | steps.truncated
                stored.append(replay.add(preprocess_transition(steps, settings.rewards), ended, settings.gamma))
            return tuple(stored)

        moved = state.normaliser.including(played[0].before.observation)
        moved = select(self.active_optimiser.may_have_stopped(clock), state.normaliser, moved)
        moved = held_until_learning(state.normaliser, moved, state.rounds, self.mode)
        # After a fork, statistics that still moved would change a policy that is meant to be fixed.
        normaliser = select(forked | settings.scales_observations, state.normaliser, moved)
        storing = ~forked if settings.freezes_replay else True
        rewards = state.rewards.including(preprocess_transition(played[0], settings.rewards))
        return state._replace(normaliser=normaliser, replay=when(storing, store, state.replay), rewards=rewards)

    def learn(self, state: TandemState, clock: Clock, key: PRNGKeyArray) -> tuple[TandemState, Metrics]:
        """Updates both learners. Both gradients are taken at the weights from before the update."""
        settings = self.settings
        active_key, passive_key, extra_key = jax.random.split(key, 3)
        old, groundhog = self.fork.before_update(state.pair, state.groundhog, clock)
        active, passive = old
        # After a fork, the active learner's values stay in the units that they had.
        state = state._replace(rewards=select(self.fork.passed(clock), state.rewards, state.rewards.refreshed()))
        units = state.rewards.units

        active_sample = self._sample(state.replay[0], active_key, settings.capacity, units)
        passive_sample = self._passive_sample(state, passive_key, active_sample)
        active_lesson = self.losses.lesson("active", old, active_sample, state.normaliser, clock, active_key)
        passive_lesson = self.losses.lesson("passive", old, passive_sample, state.normaliser, clock, passive_key)
        metrics = {
            "frac_diff_argmax": self.losses.disagreement(active_lesson),
            "loss": active_lesson.result.loss + passive_lesson.result.loss,
            **active_lesson.metrics("active", units),
            **passive_lesson.metrics("passive", units),
        }

        if settings.training != "passive":
            active = _step(self.active_optimiser, active, active_lesson.result.gradients, clock)
        if settings.training != "active":
            passive = _step(self.passive_optimiser, passive, passive_lesson.result.gradients, clock)
        pair = self._extra_passive_updates(state, Pair(active, passive), clock, extra_key)
        pair = self._tied(self.fork.after_update(old, pair, clock))
        rounds = state.rounds + 1
        due = rounds % settings.target_updates == 0
        pair = Pair(update_target(pair.active, due, by_seed=True), update_target(pair.passive, due, by_seed=True))
        groundhog = self.fork.remember(pair, groundhog, clock)

        # Whether an episode has ended yet differs by seed, so it is a mask.
        ready = state.replay[0].counts(settings.capacity).any()
        pair, rounds, groundhog = select(ready, (pair, rounds, groundhog), (state.pair, state.rounds, state.groundhog))
        metrics = {name: jnp.where(ready, value, 0) for name, value in metrics.items()}
        return state._replace(pair=pair, rounds=rounds, groundhog=groundhog), metrics | {"ready": ready}

    def _sample(self, replay: FinishedEpisodes, key: PRNGKeyArray, newest: int, units: RewardUnits) -> Experience:
        settings = self.settings
        return replay.sample(
            key, settings.batch_size, newest=newest, gamma=settings.gamma, n_step=settings.n_step, units=units
        )

    def _passive_sample(self, state: TandemState, key: PRNGKeyArray, offered: Experience | None) -> Experience:
        """Returns the sample that the active learner `offered`, unless there is none or an experiment changes it."""
        settings = self.settings
        capacity = self._passive_capacity
        units = state.rewards.units
        shared_key, mixing_key, own_key = jax.random.split(key, 3)
        if offered is None or settings.passive_capacity is not None:
            offered = self._sample(state.replay[0], shared_key, capacity, units)
        if settings.own_data_share is None:
            return offered
        own_replay = state.replay[1]
        share = jnp.where(own_replay.counts(capacity).any(), settings.own_data_share, 0)
        takes_own = jax.random.uniform(mixing_key, (settings.batch_size,)) < share
        return jax.vmap(select)(takes_own, self._sample(own_replay, own_key, capacity, units), offered)

    def _extra_passive_updates(self, state: TandemState, pair: Pair, clock: Clock, key: PRNGKeyArray) -> Pair:
        """Makes the passive learner's updates after its first of the round, each on a fresh sample."""
        settings = self.settings
        if settings.training == "active" or settings.passive_updates == 1:
            return pair

        def update(pair: Pair, key: PRNGKeyArray) -> tuple[Pair, None]:
            pair = self._tied(pair)
            sample = self._passive_sample(state, key, offered=None)
            _, result = self.losses.lesson("passive", pair, sample, state.normaliser, clock, key)
            return pair._replace(passive=_step(self.passive_optimiser, pair.passive, result.gradients, clock)), None

        pair, _ = jax.lax.scan(update, pair, jax.random.split(key, settings.passive_updates - 1))
        return pair

    def _tied(self, pair: Pair) -> Pair:
        """Gives the passive network the first `tied_layers` layers of the active one."""
        online = tied(pair.passive.online, pair.active.online, self.settings.tied_layers)
        return pair._replace(passive=pair.passive._replace(online=online))

    def _by_player(self, rows: Any) -> list[Any]:
        """Splits the copies of the environment into the active learner's and, if it has any, the passive one's."""
        envs = self.settings.envs

        def copies_from(start: int) -> Any:
            return jax.tree.map(lambda leaf: leaf[start : start + envs], rows)

        return [copies_from(start) for start in range(0, self.settings.copies, envs)]

    def _next_tick_is_forked(self, clock: Clock) -> Bool[Array, ""]:
        return self.fork.passed(clock.back(-1))

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        settings = self.settings
        since_warmup = clock.back(jnp.minimum(self.pace.warmup_ticks, clock.tick))
        epsilon = epsilon_schedule(settings, self.parts, clock, decay_clock=since_warmup)
        if settings.fork.epsilon is not None:
            epsilon = jnp.where(self._next_tick_is_forked(clock), settings.fork.epsilon, epsilon)
        return epsilon

    def start_from(self, state: TandemState, source: TandemState) -> TandemState:
        """Takes the source's two networks. In a run with a fork, the passive one starts as a copy of the active."""
        active = state.pair.active.starting_from(source.pair.active)
        passive = state.pair.passive.starting_from(source.pair.passive)
        pair, groundhog = self.fork.init(Pair(active, passive))
        rewards = state.rewards.starting_from(source.rewards)
        return state._replace(pair=pair, groundhog=groundhog, normaliser=source.normaliser, rewards=rewards)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "*.network", "*.quantiles", "duelling", *OBSERVATION_SCALE)

    def check(self, clock: Clock) -> None:
        fork = self.settings.fork
        if fork.kind == "none":
            return
        self.losses.check_fork()
        fork_tick = clock.ticks_of(fork.share)
        if fork_tick <= self.pace.warmup_ticks:
            raise InputError(
                f"fork.share is {fork.share}, which is step {fork_tick * clock.envs:,}, before anything is learned. "
                "Raise it or steps, or lower prefill_steps."
            )

    def check_episodes(self, clock: Clock, steps_played: Callable[[Player, int], int]) -> None:
        """Refuses to fit Monte-Carlo returns that replay would cut short. With a user's loss, it is a warning."""
        settings = self.settings
        longest = settings.episode_steps
        if "mc_return" not in (settings.active.loss.kind, settings.passive.loss.kind) or clock.tick <= longest:
            return
        if steps_played(RandomPlayer(self.spaces.action), longest + 1) > longest:
            raise InputError(
                f"The loss mc_return needs whole episodes, but one is longer than agent.episode_steps = {longest:,}. "
                "Raise --agent.episode-steps to the length of the longest, or choose another loss."
            )

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest, final, NORMALISE_REWARDS, self.settings.rewards.clip)

    def working_bytes(self) -> int:
        settings = self.settings
        active = working_bytes(self.spaces, settings.batch_size, self.losses.active.outputs)
        passive = working_bytes(self.spaces, settings.batch_size, self.losses.passive.outputs)
        return active + passive

    def updates(self, state: TandemState) -> Int[Array, ""]:
        return state.rounds

    def policies(self, state: TandemState) -> dict[str, Policy]:
        active, passive = self._policies(state, jnp.float32(self.settings.eval_epsilon))
        return {MAIN_POLICY: active, "passive": passive}

    def _policies(self, state: TandemState, epsilon: Float[Array, ""]) -> list[QPolicy]:
        """Returns the active learner's policy, and then the passive one's."""
        networks = (
            self.losses.active.acting(state.pair.active.online),
            self.losses.passive.acting(state.pair.passive.online),
        )
        in_task_units = [values_in_task_units(network, state.rewards) for network in networks]
        return [QPolicy(network, state.normaliser, self.actions, epsilon) for network in in_task_units]

    def status(self, state: TandemState, clock: Clock) -> Status:
        idle = (clock.tick >= clock.horizon) & (clock.tick > self.pace.warmup_ticks) & (state.rounds == 0)
        stored = state.replay[0].counts(self.settings.capacity).sum(dtype=jnp.float32)
        gauges = {"epsilon": self.epsilon(clock), "replay_fill": stored / self.settings.capacity}
        never_ended = "Nothing was learned: no episode ever ended. Raise steps."
        long = "An episode was longer than agent.episode_steps, which cuts its Monte-Carlo returns short. Raise that."
        return Status(gauges, {never_ended: idle, long: state.replay[0].overran})

    def results(self, iteration: Iteration) -> dict[str, float | None]:
        return results_row(iteration, self.spaces)

    def outputs(self, context: EvalContext) -> Outputs:
        last = context.evaluations[-1]
        return {"gap": last["return_mean"] - last["return_mean_passive"]}


def _step(optimiser: ScheduledOptimiser, learner: QTrainState, gradients: ActionValues, clock: Clock) -> QTrainState:
    online, optimiser_state = optimiser.step(learner.online, learner.optimiser, gradients, clock)
    return learner._replace(online=online, optimiser=optimiser_state, updates=learner.updates + 1)
