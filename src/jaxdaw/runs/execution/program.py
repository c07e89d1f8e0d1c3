"""One seed's training as pure functions: what every driver compiles."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from jaxdaw.agents.common.hooks import ChoosesEpisodes, LearnsFromData, Restarts
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Agent, Metrics, build_agent
from jaxdaw.core.clock import Clock, shared, when
from jaxdaw.core.hooks import implements
from jaxdaw.core.hyperparams import split_hyperparams, with_hyperparams
from jaxdaw.core.keys import Stream, keys_at, stream_key
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Step, Transition, all_finite, blank_percept, repeated
from jaxdaw.datasets.dataset import Steps
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.runs.execution.metrics import MetricAccumulator
from jaxdaw.settings.agents import AgentSettings, traits


class State(NamedTuple):
    """Everything that one seed's future depends on. This is what a checkpoint holds."""

    tick: Int[Array, ""]
    key: PRNGKeyArray
    agent: Any
    envs: Any
    """The compiled environments' states. Host environments keep their own."""
    percept: Percept
    action: Array
    """Already chosen for `percept`, so that a tick needs only one call between host steps."""
    episodes: Float[Array, "envs 2"]
    metrics: MetricAccumulator
    diverged_at: Int[Array, ""]
    """The tick of the first loss that was not finite, or 0."""
    env_broke_at: Int[Array, ""]
    """The tick of the first observation or reward that was not finite, or 0."""
    refilled_at: Int[Array, ""]
    """Nothing is learned up to this tick, after a resume that lacked the agent's optional state."""


class _Keys(NamedTuple):
    learn: PRNGKeyArray
    act: PRNGKeyArray
    envs: Key[Array, "copies 2"]


@dataclass(frozen=True, eq=False)
class Parts:
    """A user's Python objects. They need not be hashable, so two sets are equal only if they are one."""

    by_name: dict[str, Any]


_NO_PARTS = Parts({})


class Program(eqx.Module):
    """A pytree whose leaves are the floats and periods, so that changing those compiles nothing."""

    hyperparams: dict[str, Any]
    horizon: Any
    log: Steps | None
    shape: AgentSettings = eqx.field(static=True)
    spaces: Spaces = eqx.field(static=True)
    env: CompiledEnv | None = eqx.field(static=True)
    parts: Parts = eqx.field(static=True)
    mode: RunMode = eqx.field(static=True)

    def __init__(
        self,
        settings: AgentSettings,
        horizon: int,
        spaces: Spaces,
        env: CompiledEnv | None,
        parts: dict[str, Any],
        log: Steps | None = None,
        mode: RunMode = FROM_SCRATCH,
    ) -> None:
        self.shape, self.hyperparams = split_hyperparams(settings)
        self.horizon, self.spaces, self.env = np.int32(horizon), spaces, env
        self.parts, self.log = Parts(parts) if parts else _NO_PARTS, log
        self.mode = mode

    @property
    def agent(self) -> Agent:
        return build_agent(with_hyperparams(self.shape, self.hyperparams), self.spaces, self.parts.by_name, self.mode)

    @property
    def copies(self) -> int:
        return traits(self.shape).copies or self.shape.envs

    def init(self, seed: Any) -> State:
        """With a host environment, `begin` must follow."""
        agent_key, env_key, run_key = jax.random.split(stream_key(seed, Stream.TRAINING), 3)
        agent, copies, zero = self.agent, self.copies, jnp.int32(0)
        envs, percept = None, repeated(blank_percept(self.spaces), copies)
        if self.env is not None:
            envs, percept = jax.vmap(self.env.reset)(jax.random.split(env_key, copies))
        state = State(
            tick=zero,
            key=run_key,
            agent=agent.init(agent_key),
            envs=envs,
            percept=percept,
            action=repeated(self.spaces.blank_action(), copies),
            episodes=jnp.zeros((self.shape.envs, 2)),
            metrics=MetricAccumulator.empty(self.shape.envs, agent.metrics, len(self.spaces.info_names)),
            diverged_at=zero,
            env_broke_at=_first(zero, ~all_finite(percept), zero + 1),
            refilled_at=zero,
        )
        return jax.tree.map(_firmly_typed, state if self.env is None else self.begin(state, percept))

    def begin(self, state: State, percept: Percept) -> State:
        """Drops the episodes in flight, and acts on the start of new ones."""
        tick = shared(state.tick)
        learner, action = self.agent.act(state.agent, percept, self.clock(tick), self._keys(state, tick).act)
        return state._replace(agent=learner, percept=percept, action=action, episodes=jnp.zeros_like(state.episodes))

    def refill(self, state: State) -> State:
        """For a state whose optional part and environments are new: it collects for as long as it did at first."""
        state = state._replace(refilled_at=state.tick + self.agent.pace.warmup_ticks)
        return state if self.env is None else self.begin(state, state.percept)

    def learns_next(self, state: State) -> Bool[Array, ""]:
        tick = shared(state.tick) + 1
        return self.agent.pace.learns_at(self.clock(tick)) & (tick > shared(state.refilled_at))

    def restarts(self, state: State) -> Restarts | None:
        agent = self.agent
        chooses = implements(agent, ChoosesEpisodes)
        return agent.next_episodes(state.agent, self.clock(shared(state.tick))) if chooses else None

    def advance(self, state: State, ticks: Int[Array, ""]) -> State:
        """Runs `ticks` ticks of a compiled environment, or of learning from the log."""
        start, env = shared(state.tick), self.env
        if self.log is not None:
            return jax.lax.fori_loop(
                start, start + shared(ticks), functools.partial(Program._offline_tick, self), state
            )
        assert env is not None

        def run_tick(tick: Array, state: State) -> State:
            tick = jnp.asarray(tick)  # An uncompiled loop counts in Python's ints.
            keys = self._keys(state, tick + 1).envs
            if (restarts := self.restarts(state._replace(tick=tick))) is not None:
                envs, step = env.step_from_seeds(keys[:, 0], state.envs, state.action, *restarts)
            else:
                cut = self.agent.pace.restarts_at(self.clock(tick + 1))
                envs, step = jax.vmap(env.step, in_axes=(0, 0, 0, None))(keys, state.envs, state.action, cut)
            broke_at = _first(state.env_broke_at, ~all_finite(step._replace(info=None)), tick + 1)
            state = state._replace(tick=tick, envs=envs, env_broke_at=broke_at)
            return self.agent_step(state, step, learn=self.learns_next(state))

        return jax.lax.fori_loop(start, start + shared(ticks), run_tick, state)

    def _offline_tick(self, tick: Array, state: State) -> State:
        agent, tick = self.agent, jnp.asarray(tick) + 1
        assert self.log is not None and implements(agent, LearnsFromData)
        keys = self._keys(state, tick)
        steps = self.log.sample(keys.act, getattr(self.shape, "batch_size", 1))[1]
        learner, metrics = agent.learn_from(state.agent, steps, self.clock(tick), keys.learn)
        logged, diverged_at = self._with_update(state.metrics, state.diverged_at, metrics, tick)
        return state._replace(tick=tick, agent=learner, metrics=logged, diverged_at=diverged_at)

    def _with_update(
        self, logged: MetricAccumulator, diverged_at: Array, metrics: Metrics, tick: Array
    ) -> tuple[MetricAccumulator, Array]:
        figures = [*(metrics[name] for name in logged.names), metrics.get("ready", 1.0)]
        logged = logged.with_update(jnp.stack(figures), metrics["loss"])
        return logged, _first(diverged_at, ~jnp.isfinite(metrics["loss"]), tick)

    def agent_step(self, state: State, step: Step, *, learn: Bool[Array, ""] | bool) -> State:
        """The agent's side of a tick: observe the step, perhaps learn, and choose the next action."""
        agent, tick = self.agent, shared(state.tick) + 1
        clock, keys = self.clock(tick), self._keys(state, tick)
        ends = step.terminated, step.truncated, step.lost_life
        transitions = Transition(state.percept, state.action, step.reached, *ends)
        learner = agent.observe(state.agent, transitions, self.clock(tick - 1))
        logged, episodes = self._log(state, step)

        def update(carry: tuple[Any, MetricAccumulator, Array]) -> tuple[Any, MetricAccumulator, Array]:
            learner, logged, diverged_at = carry
            learner, metrics = agent.learn(learner, clock, keys.learn)
            return learner, *self._with_update(logged, diverged_at, metrics, tick)

        learner, logged, diverged_at = when(learn, update, (learner, logged, state.diverged_at))
        learner, action = agent.act(learner, step.following, clock, keys.act)
        state = state._replace(tick=tick, agent=learner, percept=step.following, action=action)
        return state._replace(episodes=episodes, metrics=logged, diverged_at=diverged_at)

    def _log(self, state: State, step: Step) -> tuple[MetricAccumulator, Float[Array, "envs 2"]]:
        step, restarts = jax.tree.map(lambda x: x[: self.shape.envs], (step, self.restarts(state)))
        if restarts is None:
            return state.metrics.with_step(step, state.episodes)
        whole = step._replace(truncated=step.truncated & ~restarts.abandoned)
        logged, episodes = state.metrics.with_step(whole, state.episodes)
        return logged, jnp.where(restarts.abandoned[:, None], 0, episodes)

    def clock(self, tick: Int[Array, ""]) -> Clock:
        return Clock(tick, self.shape.envs, self.horizon)

    def _keys(self, state: State, tick: Int[Array, ""]) -> _Keys:
        """Randomness depends on the tick alone, so results do not depend on where chunks end."""
        keys = keys_at(state.key, tick, 2 + 2 * self.copies)
        return _Keys(keys[0], keys[1], keys[2:].reshape(-1, 2))


def _first(recorded: Int[Array, ""], happened: Array, tick: Int[Array, ""]) -> Int[Array, ""]:
    return jnp.where((recorded == 0) & happened, tick, recorded)


def _firmly_typed(leaf: Any) -> Array:
    """A weakly typed leaf would come back firm from a chunk or a checkpoint, and compile a second time."""
    return jnp.asarray(leaf, jnp.result_type(leaf))
