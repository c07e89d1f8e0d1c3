"""One seed's training as pure functions: what every driver compiles."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from jaxdaw.agents.common.hooks import ChoosesEpisodes, Restarts, SeesLimits
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Agent, Metrics, build_agent, policies_of
from jaxdaw.core.clock import Clock, shared, when
from jaxdaw.core.hooks import implements
from jaxdaw.core.hyperparams import split_hyperparams, with_hyperparams
from jaxdaw.core.keys import Stream, keys_at, stream_key
from jaxdaw.core.limits import Limits
from jaxdaw.core.limits.keeping import Keeping
from jaxdaw.core.policy_state import PolicyState, own_percept
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Judged, Percept, Step, Transition, all_finite, blank_percept, repeated
from jaxdaw.envs.draws import Draws
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.stateful import with_state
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
    """The return and the length so far of each episode in flight."""
    metrics: MetricAccumulator
    diverged_at: Int[Array, ""]
    """The tick of the first loss that was not finite, or 0."""
    env_broke_at: Int[Array, ""]
    """The tick of the first observation or reward that was not finite, or 0."""
    refilled_at: Int[Array, ""]
    """Nothing is learned up to this tick, after a resume that lacked the agent's optional state."""
    policy_state: Any = None
    """The memory behind the features that were added to `percept`, if any were."""
    keeping: Keeping | None = None
    """What the limits remember, if there are any."""
    shares: Float[Array, " scenarios"] | None = None
    """How often each scenario is drawn, if that follows the margins."""


class TickKeys(NamedTuple):
    learn: PRNGKeyArray
    act: PRNGKeyArray
    envs: Key[Array, "copies 2"]


class Learned(NamedTuple):
    """The parts of a state that an update changes."""

    agent: Any
    metrics: MetricAccumulator
    diverged_at: Int[Array, ""]

    def after_update(self, agent: Any, metrics: Metrics, tick: Int[Array, ""]) -> "Learned":
        figures: list[Any] = [metrics[name] for name in self.metrics.names]
        figures.append(metrics.get("ready", 1.0))
        logged = self.metrics.with_update(jnp.stack(figures), metrics["loss"])
        return Learned(agent, logged, first_tick(self.diverged_at, ~jnp.isfinite(metrics["loss"]), tick))


class Source(Protocol):
    """Where a compiled program gets its experience. It is a pytree."""

    def reset(self, key: PRNGKeyArray, copies: int) -> tuple[Any, Percept] | None:
        """The environments' states and first percepts, or `None` from a source that plays no episodes."""
        ...

    def run_tick(self, program: "Program", state: State, tick: Int[Array, ""], learn: bool | None = None) -> State:
        """The state after the tick that follows `tick`. `learn` is what the pace says of it, if that is known."""
        ...


@dataclass(frozen=True, eq=False)
class Parts:
    """A user's Python objects. They need not be hashable, so two sets are equal only if they are one."""

    by_name: dict[str, Any]


# Runs with no objects must be equal in this, to share a compilation.
_NO_PARTS = Parts({})


class Program(eqx.Module):
    """A pytree whose leaves are the floats, the periods and any dataset, so that changing those compiles nothing."""

    hyperparams: dict[str, Any]
    horizon: Any
    source: Source | None
    """Unset if a driver on the host supplies the experience."""
    shape: AgentSettings = eqx.field(static=True)
    """The agent's settings without their hyperparams."""
    spaces: Spaces = eqx.field(static=True)
    """The agent's, which may be wider than the environment's."""
    parts: Parts = eqx.field(static=True)
    mode: RunMode = eqx.field(static=True)
    draws: Draws | None = eqx.field(static=True)
    """The scenarios, if the program draws them by a state's `shares`. Otherwise the environment does, by weight."""

    def __init__(
        self,
        settings: AgentSettings,
        horizon: int,
        spaces: Spaces,
        source: Source | None,
        parts: dict[str, Any],
        mode: RunMode = FROM_SCRATCH,
        draws: Draws | None = None,
    ) -> None:
        self.shape, self.hyperparams = split_hyperparams(settings)
        self.horizon = np.int32(horizon)
        self.source = source
        self.spaces = spaces
        self.parts = Parts(parts) if parts else _NO_PARTS
        self.mode = mode
        self.draws = draws

    @property
    def agent(self) -> Agent:
        settings = with_hyperparams(self.shape, self.hyperparams)
        return build_agent(settings, self.spaces, self.parts.by_name, self.mode)

    @property
    def copies(self) -> int:
        return traits(self.shape).copies or self.shape.envs

    def policies(self, state: State) -> dict[str, Policy]:
        """The policies as they play in the environment."""
        return {name: with_state(each, self.spaces) for name, each in policies_of(self.agent, state.agent).items()}

    def init(self, seed: Any) -> State:
        """A fresh state. With a host environment, `begin` must follow."""
        agent_key, env_key, run_key = jax.random.split(stream_key(seed, Stream.TRAINING), 3)
        agent = self.agent
        zero = jnp.int32(0)
        start = None if self.source is None else self.source.reset(env_key, self.copies)
        envs, percept = start or (None, repeated(blank_percept(self.spaces), self.copies))
        state = State(
            tick=zero,
            key=run_key,
            agent=agent.init(agent_key),
            envs=envs,
            percept=percept,
            action=repeated(self.spaces.blank_action(), self.copies),
            episodes=jnp.zeros((self.shape.envs, 2)),
            metrics=MetricAccumulator.empty(self.shape.envs, agent.metrics, len(self.spaces.info_names)),
            diverged_at=zero,
            env_broke_at=first_tick(zero, ~all_finite(percept), zero + 1),
            refilled_at=zero,
            shares=None if self.draws is None else jnp.asarray(self.draws.weights, jnp.float32),
        )
        if limits := Limits.of(self.spaces):
            state = state._replace(keeping=Keeping.initial(limits, self.copies))
        if start is None:
            state = self._starting_at(state, percept)
        return jax.tree.map(_firmly_typed, self.begin_own_episodes(state))

    def begin(self, state: State, percept: Percept) -> State:
        """Drops the episodes in flight, and acts on the start of new ones."""
        tick = shared(state.tick)
        state = self._starting_at(state, percept)
        learner, action = self.agent.act(state.agent, state.percept, self.clock(tick), self.keys(state, tick).act)
        return state._replace(agent=learner, action=action, episodes=jnp.zeros_like(state.episodes))

    def begin_own_episodes(self, state: State) -> State:
        """Acts on the starts that the state holds, if the program plays its own episodes."""
        return state if state.envs is None else self.begin(state, state.percept)

    def refill(self, state: State) -> State:
        """Lets a state whose optional part and environments are new collect for as long as it did at first."""
        return self.begin_own_episodes(state._replace(refilled_at=state.tick + self.agent.pace.warmup_ticks))

    def advance(self, state: State, ticks: Int[Array, ""]) -> State:
        source = self.source
        assert source is not None

        def run_tick(tick: Array, state: State) -> State:
            # An uncompiled loop counts in Python's ints.
            return source.run_tick(self, state, jnp.asarray(tick))

        start = shared(state.tick)
        return jax.lax.fori_loop(start, start + shared(ticks), run_tick, state)

    def applied_action(self, state: State) -> Any:
        """What the environments are given. An agent learns from the action that it asked for."""
        kept = PolicyState.of(self.spaces)
        return state.action if kept is None else kept.for_env(state.policy_state, state.action)

    def agent_step(self, state: State, step: Step, *, learn: Bool[Array, ""] | bool) -> State:
        """The agent's side of a tick: observe the step, perhaps learn, and choose the next action."""
        agent = self.agent
        tick = shared(state.tick) + 1
        clock = self.clock(tick)
        keys = self.keys(state, tick)
        applied = self.applied_action(state)
        if kept := PolicyState.of(self.spaces):
            memory, step = kept.widened_step(state.policy_state, state.action, step)
            state = state._replace(policy_state=memory)
        transitions = Transition(
            before=state.percept,
            action=state.action,
            after=step.reached,
            terminated=step.terminated,
            truncated=step.truncated,
            lost_life=step.lost_life,
        )
        state, transitions = self._under_limits(state, transitions, step, applied, clock)
        observed = agent.observe(state.agent, transitions, self.clock(tick - 1))
        metrics, episodes = self._with_step_logged(state, step)

        def update(before: Learned) -> Learned:
            learner, metrics = agent.learn(before.agent, clock, keys.learn)
            return before.after_update(learner, metrics, tick)

        learned = when(learn, update, Learned(observed, metrics, state.diverged_at))
        learner, action = agent.act(learned.agent, step.following, clock, keys.act)
        return state._replace(
            tick=tick,
            agent=learner,
            percept=step.following,
            action=action,
            episodes=episodes,
            metrics=learned.metrics,
            diverged_at=learned.diverged_at,
        )

    def learns_next(self, state: State) -> Bool[Array, ""]:
        return self.learns_after(state, shared(state.tick))

    def learns_after(self, state: State, tick: Int[Array, ""]) -> Bool[Array, ""]:
        """Whether the tick that follows `tick` learns."""
        following = tick + 1
        return self.agent.pace.learns_at(self.clock(following)) & (following > shared(state.refilled_at))

    def restarts(self, state: State) -> Restarts | None:
        """The episodes to abandon on the next tick and the seeds of new ones, if the agent chooses those."""
        agent = self.agent
        if not implements(agent, ChoosesEpisodes):
            return None
        return agent.next_episodes(state.agent, self.clock(shared(state.tick)))

    def next_starts(self, state: State) -> Restarts | None:
        """As `restarts`, unless the seeds are drawn here, so that their scenarios follow the state's `shares`."""
        if self.draws is None or state.shares is None:
            return self.restarts(state)
        tick = shared(state.tick) + 1
        picks, seeds = jax.random.key_data(self.keys(state, tick).envs[:, 1]).T
        scenarios = (picks[:, None].astype(jnp.float32) / 2.0**32 >= state.shares.cumsum()[None, :-1]).sum(axis=1)
        cut = jnp.broadcast_to(self.agent.pace.restarts_at(self.clock(tick)), seeds.shape)
        return Restarts(abandoned=cut, seeds=self.draws.steered(seeds, scenarios, jnp))

    def clock(self, tick: Int[Array, ""]) -> Clock:
        return Clock(tick, self.shape.envs, self.horizon)

    def keys(self, state: State, tick: Int[Array, ""]) -> TickKeys:
        """Randomness depends on the tick alone, so results do not depend on where chunks end."""
        keys = keys_at(state.key, tick, 2 + 2 * self.copies)
        return TickKeys(learn=keys[0], act=keys[1], envs=keys[2:].reshape(-1, 2))

    def _under_limits(
        self, state: State, transitions: Transition, step: Step, applied: Any, clock: Clock
    ) -> tuple[State, Transition]:
        """Only what the agent learns from has the cost. Logs and scores keep the environment's own reward."""
        limits = Limits.of(self.spaces)
        if limits is None or state.keeping is None:
            return state, transitions
        keeping, cost, excess = state.keeping.after(limits, step, self.spaces.action.from_agent(applied), clock)
        reward = step.reached.reward
        judged = Judged(reward, excess) if implements(self.agent, SeesLimits) else None
        after = transitions.after._replace(reward=reward - cost)
        if limits.sums:
            # To bootstrap past an episode's end would be to learn that what is left of a total must last for ever.
            transitions = transitions._replace(terminated=step.terminated | step.truncated)
        return state._replace(keeping=keeping), transitions._replace(after=after, judged=judged)

    def _starting_at(self, state: State, percept: Percept) -> State:
        if (limits := Limits.of(self.spaces)) and state.keeping is not None:
            state = state._replace(keeping=state.keeping.restarted(limits))
        kept = PolicyState.of(self.spaces)
        if kept is None:
            return state._replace(percept=percept)
        percept = own_percept(percept, self.spaces)
        memory = kept.start(percept)
        return state._replace(percept=kept.widened(memory, percept), policy_state=memory)

    def _with_step_logged(self, state: State, step: Step) -> tuple[MetricAccumulator, Float[Array, "envs 2"]]:
        """Only the first `envs` copies are logged, and no episode that the agent abandoned."""
        logged = slice(self.shape.envs)
        restarts = self.restarts(state)
        step = row_of(step, logged)
        if restarts is None:
            return state.metrics.with_step(step, state.episodes)
        abandoned = restarts.abandoned[logged]
        step = step._replace(truncated=step.truncated & ~abandoned)
        metrics, episodes = state.metrics.with_step(step, state.episodes)
        return metrics, jnp.where(abandoned[:, None], 0, episodes)


def first_tick(recorded: Int[Array, ""], happened: Array, tick: Int[Array, ""]) -> Int[Array, ""]:
    """The first tick at which something has happened, where 0 means never."""
    return jnp.where((recorded == 0) & happened, tick, recorded)


def _firmly_typed(leaf: Any) -> Array:
    """A weakly typed leaf would come back firm from a chunk or a checkpoint, and compile a second time."""
    return jnp.asarray(leaf, jnp.result_type(leaf))
