"""Tandem DQN (Ostrovski et al. 2021): a passive learner trains on the batches of an active one, but never acts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import OBSERVATION_SCALE, held_until_learning, is_among
from jaxdaw.agents.common.hooks import Status, unscaled_rewards
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import QTrainState, empty_buffer, epsilon_schedule, update_target, working_bytes
from jaxdaw.agents.tandem.forks import Forking, Groundhog, Pair
from jaxdaw.agents.tandem.losses import Batch, LossAndGradients, loss_and_gradients
from jaxdaw.agents.tandem.results import STATISTICS, results_row
from jaxdaw.core.clock import Clock, when
from jaxdaw.core.losses import best_action, pick
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Iteration, Outputs
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, preprocess_transition, select
from jaxdaw.errors import InputError
from jaxdaw.networks.tying import check_ties, tied
from jaxdaw.networks.values import build_values
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.replay.episodes import Experience, FinishedEpisodes
from jaxdaw.settings.tandem import Tandem


class TandemState(NamedTuple):
    pair: Pair
    normaliser: Normaliser
    replay: tuple[FinishedEpisodes, ...]
    """The active learner's, and then the passive one's if it plays too."""
    rounds: Int[Array, ""]
    groundhog: Groundhog | None


class TandemAgent:
    metrics = ("loss", *STATISTICS, "q_value_active", "q_value_passive")

    def __init__(
        self, settings: Tandem, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        self.mode = mode
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.actions, self.roles = JointActions(spaces.action), (settings.active, settings.passive)
        self.optimisers = [ScheduledOptimiser.of(role.optimiser, parts) for role in self.roles]
        self.fork, self.pace = Forking(settings.fork), RegularPace.of(settings, settings.passive_updates)

    def init(self, key: PRNGKeyArray) -> TandemState:
        settings, factory, count = self.settings, self.parts.get("network"), self.actions.count
        keys = (key, key if settings.same_start else jax.random.fold_in(key, 2**31))
        active, passive = (
            build_values(factory, self.spaces, role, own, count, settings.duelling)
            for role, own in zip(self.roles, keys, strict=True)
        )
        check_ties(passive, active, settings.tied_layers)
        pair, groundhog = self.fork.init(Pair(*map(QTrainState.of, (active, passive), self.optimisers)))

        def replay(capacity: int) -> FinishedEpisodes:
            room = capacity + settings.envs * settings.episode_steps
            buffer = empty_buffer(self.spaces, capacity=room, envs=settings.envs)
            return FinishedEpisodes.of(buffer, settings.episode_steps)

        own = [] if settings.own_data_share is None else [replay(settings.passive_capacity or settings.capacity)]
        replays = (replay(max(settings.capacity, settings.passive_capacity or 0)), *own)
        return TandemState(pair, Normaliser.of_settings(self.spaces, settings), replays, jnp.int32(0), groundhog)

    def act(self, state: TandemState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[TandemState, Array]:
        players = zip(state.pair, self._by_player(percept), (key, jax.random.fold_in(key, 1)), strict=False)
        actions = [self._policy(state, who, self.epsilon(clock))(None, seen, key)[1] for who, seen, key in players]
        return state, jnp.concatenate(actions)

    def observe(self, state: TandemState, transitions: Transition, clock: Clock) -> TandemState:
        settings, played, forked = self.settings, self._by_player(transitions), self.fork.passed(clock.back(-1))

        def store(replays: tuple[FinishedEpisodes, ...]) -> tuple[FinishedEpisodes, ...]:
            steps = [(preprocess_transition(x, settings.rewards), x.terminated | x.truncated) for x in played]
            return tuple(replay.add(*own, settings.gamma) for replay, own in zip(replays, steps, strict=True))

        # Statistics that still moved would change a policy that is meant to be fixed.
        moved = state.normaliser.including(played[0].before.observation)
        moved = held_until_learning(state.normaliser, moved, state.rounds, self.mode)
        normaliser = select(forked | settings.scales_observations, state.normaliser, moved)
        storing = ~forked if settings.freezes_replay else True
        return state._replace(normaliser=normaliser, replay=when(storing, store, state.replay))

    def learn(self, state: TandemState, clock: Clock, key: PRNGKeyArray) -> tuple[TandemState, Metrics]:
        """Both gradients are taken at the weights from before the update."""
        settings, (shared_key, *passive_keys) = self.settings, jax.random.split(key, 3)
        old, groundhog = self.fork.before_update(state.pair, state.groundhog, clock)
        (active, passive), drawn = old, self._sample(state.replay[0], shared_key, settings.capacity)
        draws = drawn, self._passive_sample(state, passive_keys[0], drawn)
        batches = [self._batch(draw, state.normaliser, active) for draw in draws]
        results = list(map(loss_and_gradients, self.roles, old, reversed(old), batches))
        metrics = self._statistics(passive, batches, results, drawn.transition.before.action_mask)

        if settings.training != "passive":
            active = self._step(0, active, results[0], clock)
        if settings.training != "active":
            passive = self._step(1, passive, results[1], clock)
        pair = self._extra_updates(state._replace(pair=Pair(active, passive)), clock, passive_keys[1])
        pair, rounds = self._tied(self.fork.after_update(old, pair, clock)), state.rounds + 1
        pair = Pair(*(update_target(each, rounds % settings.target_updates == 0, by_seed=True) for each in pair))
        groundhog = self.fork.remember(pair, groundhog, clock)

        # Whether an episode has ended yet differs by seed, so it is a mask.
        ready = state.replay[0].counts(settings.capacity).any()
        pair, rounds, groundhog = select(ready, (pair, rounds, groundhog), (state.pair, state.rounds, state.groundhog))
        metrics = {name: jnp.where(ready, value, 0) for name, value in metrics.items()}
        return state._replace(pair=pair, rounds=rounds, groundhog=groundhog), metrics | {"ready": ready}

    def _sample(self, replay: FinishedEpisodes, key: PRNGKeyArray, newest: int) -> Experience:
        settings = self.settings
        return replay.sample(key, settings.batch_size, newest=newest, gamma=settings.gamma, n_step=settings.n_step)

    def _passive_sample(self, state: TandemState, key: PRNGKeyArray, offered: Experience | None) -> Experience:
        """The batch that the active learner `offered`, unless an experiment changes it."""
        settings, keys = self.settings, jax.random.split(key, 3)
        capacity = settings.passive_capacity or settings.capacity
        if offered is None or settings.passive_capacity is not None:
            offered = self._sample(state.replay[0], keys[0], capacity)
        if settings.own_data_share is None:
            return offered
        share = jnp.where(state.replay[1].counts(capacity).any(), settings.own_data_share, 0)
        own = jax.random.uniform(keys[1], (settings.batch_size,)) < share
        return jax.vmap(select)(own, self._sample(state.replay[1], keys[2], capacity), offered)

    def _batch(self, drawn: Experience, normaliser: Normaliser, active: QTrainState) -> Batch:
        (percept, action, reward, discount, reached), actions = drawn.transition, self.actions
        before, after = normaliser(percept.observation), normaliser(reached.observation)
        allowed = actions.allowed(reached.action_mask)
        # No action follows a time limit, so the active learner is asked what it would do.
        taken, greedy = actions.index(drawn.next_action), best_action(active.online(after), allowed)
        following = jnp.where(drawn.followed, taken, greedy)
        rest = following, drawn.outcome, actions.allowed(percept.action_mask)
        return Batch(before, actions.index(action), reward, discount, after, allowed, *rest)

    def _step(self, role: int, learner: QTrainState, result: LossAndGradients, clock: Clock) -> QTrainState:
        online, optimiser = self.optimisers[role].step(learner.online, learner.optimiser, result.gradients, clock)
        return QTrainState(online, learner.target, optimiser, learner.updates + 1)

    def _extra_updates(self, state: TandemState, clock: Clock, key: PRNGKeyArray) -> Pair:
        def update(pair: Pair, key: PRNGKeyArray) -> tuple[Pair, None]:
            active, passive = self._tied(pair)
            batch = self._batch(self._passive_sample(state, key, None), state.normaliser, active)
            result = loss_and_gradients(self.roles[1], passive, active, batch)
            return Pair(active, self._step(1, passive, result, clock)), None

        extra = 0 if self.settings.training == "active" else self.settings.passive_updates - 1
        return jax.lax.scan(update, state.pair, jax.random.split(key, extra))[0] if extra else state.pair

    def _tied(self, pair: Pair) -> Pair:
        online = tied(pair.passive.online, pair.active.online, self.settings.tied_layers)
        return pair._replace(passive=pair.passive._replace(online=online))

    def _statistics(
        self, passive: QTrainState, batches: list[Batch], results: list[LossAndGradients], mask: Array | None
    ) -> Metrics:
        allowed, watched = self.actions.allowed(mask), passive.online(batches[0].before)
        differ = best_action(results[0].values, allowed) != best_action(watched, allowed)
        metrics = {"loss": results[0].loss + results[1].loss, "frac_diff_argmax": differ.mean()}
        for role, batch, (loss, _, values) in zip(Pair._fields, batches, results, strict=True):
            errors = batch.outcome - pick(values, batch.action)
            metrics |= {f"loss_{role}": loss, f"mc_error_{role}": errors.mean()}
            metrics[f"mc_error_abs_{role}"] = jnp.abs(errors).mean()
            metrics[f"q_value_{role}"] = pick(values, batch.action).mean()
        return metrics

    def _by_player(self, rows: Any) -> list[Any]:
        envs = self.settings.envs
        return [jax.tree.map(lambda x, at=at: x[at : at + envs], rows) for at in range(0, self.settings.copies, envs)]

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        settings, since_warmup = self.settings, clock.back(jnp.minimum(self.pace.warmup_ticks, clock.tick))
        epsilon = epsilon_schedule(settings, self.parts, clock, since_warmup)
        if settings.fork.epsilon is not None:
            epsilon = jnp.where(self.fork.passed(clock.back(-1)), settings.fork.epsilon, epsilon)
        return epsilon

    def start_from(self, state: TandemState, source: TandemState) -> TandemState:
        """If this run has a fork, the passive learner starts as a copy of the active one, as it always does."""
        pair, groundhog = self.fork.init(Pair(*map(QTrainState.starting_from, state.pair, source.pair)))
        return state._replace(pair=pair, groundhog=groundhog, normaliser=source.normaliser)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, f"*.network *.quantiles duelling {OBSERVATION_SCALE}")

    def check(self, clock: Clock) -> None:
        fork = self.settings.fork
        if fork.kind != "none" and (due := clock.ticks_of(fork.share)) <= self.pace.warmup_ticks:
            raise InputError(
                f"fork.share is {fork.share}, which is step {due * clock.envs:,}, before anything is learned. "
                "Raise it or steps, or lower prefill_steps."
            )

    def reward_warning(self, largest: float, final: bool) -> str | None:
        remedy = "Scale them in the environment, set agent.rewards.clip, or use ppo."
        return unscaled_rewards(largest, final, remedy, self.settings.rewards.clip)

    def working_bytes(self) -> int:
        return sum(working_bytes(self.spaces, self.settings.batch_size, role.quantiles) for role in self.roles)

    def updates(self, state: TandemState) -> Int[Array, ""]:
        return state.rounds

    def policies(self, state: TandemState) -> dict[str, Policy]:
        active, passive = (self._policy(state, who, jnp.float32(self.settings.eval_epsilon)) for who in state.pair)
        return {MAIN_POLICY: active, "passive": passive}

    def _policy(self, state: TandemState, learner: QTrainState, epsilon: Float[Array, ""]) -> QPolicy:
        return QPolicy(learner.online, state.normaliser, self.actions, epsilon)

    def status(self, state: TandemState, clock: Clock) -> Status:
        idle = (clock.tick >= clock.horizon) & (clock.tick > self.pace.warmup_ticks) & (state.rounds == 0)
        stored = state.replay[0].counts(self.settings.capacity).sum(dtype=jnp.float32)
        gauges = {"epsilon": self.epsilon(clock), "replay_fill": stored / self.settings.capacity}
        long = "An episode was longer than agent.episode_steps, which cuts its Monte-Carlo returns short. Raise that."
        never_ended = "Nothing was learned: no episode ever ended. Raise steps."
        return Status(gauges, {never_ended: idle, long: state.replay[0].overran})

    def results(self, iteration: Iteration) -> dict[str, float | None]:
        return results_row(iteration, self.spaces)

    def outputs(self, context: EvalContext) -> Outputs:
        last = context.evaluations[-1]
        return {"gap": last["return_mean"] - last["return_mean_passive"]}
