"""The search for a law as an agent. The compiled program plays candidates, and the host chooses them between stages."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxdaw.agents.common.choosing import FINAL_EPISODES
from jaxdaw.agents.common.hooks import Restarts, Status
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.teacher import Teacher
from jaxdaw.agents.common.worst_margin import Fitness, MeanReturn
from jaxdaw.agents.pid.imitation import Lesson, imitation
from jaxdaw.agents.pid.phases import end_stage
from jaxdaw.agents.pid.search import Search, search_stages
from jaxdaw.agents.pid.state import SAMPLE_ROWS, Phase, SearchState, in_32_bits, slots_of
from jaxdaw.agents.tree_search.agent import RandomPlayer
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.core.steps import Percept, Transition, blank_percept, repeated
from jaxdaw.errors import InputError
from jaxdaw.networks.trees.sparse import raw_columns
from jaxdaw.policies.law import Law, LawPolicy, error_columns, law_text
from jaxdaw.policies.player import Player
from jaxdaw.policies.protocol import Policy
from jaxdaw.replay.table import Table
from jaxdaw.settings.episodes import LONGEST_EPISODE
from jaxdaw.settings.pid import PID

_MOST_GAINS = 512
_MOST_RECORDED_ENVS = 16
_LEAST_GENERATIONS = 10
_ADVISED_GENERATIONS = 100
# The most of the sample that a stage renews, once the survey is over.
_MOST_RENEWED_SHARE = 0.2


class PIDState(NamedTuple):
    rollouts: Rollouts
    integrals: Float[Array, "envs actions"]
    recent: Table
    """What a few copies saw in this stage."""
    search: SearchState


@dataclass(frozen=True)
class StagePace:
    """Nothing is learned inside the compiled program. A stage holds at most one generation, which is an update."""

    stage_ticks: int
    warmup_ticks = 0

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        return jnp.array(False)

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[int, int]:
        stages = ticks_in(clock.tick, self.stage_ticks)
        return stages * self.stage_ticks, stages


class PIDAgent:
    metrics = ("loss",)
    sees_limits = True

    def __init__(self, settings: PID, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings = settings
        self.spaces = spaces
        self.space = _checked_action(spaces)
        self.teacher: Teacher | None = parts.get("teacher")
        self.fitness: Fitness = parts.get("fitness", MeanReturn())
        self.pace = StagePace(settings.stage_ticks)
        self.recorded_envs = min(settings.envs, _MOST_RECORDED_ENVS)

    def init(self, key: PRNGKeyArray) -> PIDState:
        settings = self.settings
        seeds = jax.random.bits(key, (STARTS,))
        search = jax.tree.map(jnp.asarray, SearchState.initial(settings, self.spaces, seed=seeds[0]))
        laws = repeated(search.policy, slots_of(settings))
        return PIDState(
            rollouts=Rollouts.empty(laws, settings.envs, seeds, limits=len(self.spaces.limits)),
            integrals=jnp.zeros((settings.envs, math.prod(self.space.shape))),
            recent=Table.empty(blank_percept(self.spaces), settings.stage_ticks * self.recorded_envs),
            search=search,
        )

    def act(self, state: PIDState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PIDState, Array]:
        rollouts, candidates = state.rollouts.playing(percept.first)
        laws: Law = jax.tree.map(lambda leaf: leaf[candidates], rollouts.trees)
        integrals, action = laws.step(state.integrals, percept, self.space, error_columns(self.spaces))
        return state._replace(rollouts=rollouts, integrals=integrals), self.space.to_agent(action)

    def next_episodes(self, state: PIDState, clock: Clock) -> Restarts:
        return state.rollouts.restarts(clock.tick, self.settings.episode_steps)

    def luck(self, state: PIDState) -> UInt32[Array, " copies"]:
        return state.rollouts.seeds[state.rollouts.jobs % STARTS]

    def observe(self, state: PIDState, transitions: Transition, clock: Clock) -> PIDState:
        recorded = row_of(transitions.before, slice(self.recorded_envs))
        recent = state.recent.write_block(clock.tick % self.settings.stage_ticks, recorded)
        return state._replace(recent=recent, rollouts=state.rollouts.after(transitions))

    def learn(self, state: PIDState, clock: Clock, key: PRNGKeyArray) -> tuple[PIDState, Metrics]:
        return state, {"loss": jnp.zeros(())}

    def stage_ends(self, clock: Clock) -> list[int]:
        ticks = self.settings.stage_ticks
        last = search_stages(self.settings, clock, ticks_in(clock.tick, ticks) - 1).stop
        return [stage * ticks for stage in range(1, last + 1)]

    def on_stage_end(self, state: PIDState, clock: Clock) -> PIDState:
        search = Search(state.search, state.rollouts, self.settings, self.spaces, clock, self.fitness)
        recent = jax.tree.map(np.asarray, state.recent.read())
        _renew_sample(search, np.asarray(raw_columns(recent.observation, np)))
        end_stage(search, None if self.teacher is None else functools.partial(self._imitation, self.teacher, recent))
        return state._replace(search=in_32_bits(search.state), rollouts=search.rollouts)

    def _imitation(self, teacher: Teacher, recent: Percept) -> Law:
        """A stage's first tick belongs to the race before."""
        ticks = self.settings.stage_ticks
        kept = slice(min(1, ticks - 1), None)
        percepts = jax.tree.map(lambda leaf: leaf.reshape(ticks, -1, *leaf.shape[1:])[kept], recent)
        x = np.asarray(raw_columns(recent.observation, np), float).reshape(ticks, self.recorded_envs, -1)[kept]
        lesson = Lesson(x, percepts.first, teacher.labels(percepts).astype(float), self.spaces)
        return imitation(lesson, self.settings.max_tests, self.settings.max_numbers)

    def start_from(self, state: PIDState, source: PIDState) -> PIDState:
        law = source.search.policy
        return state._replace(search=state.search._replace(policy=law, given=law, has_given=jnp.array(True)))

    def inherits(self, setting: str) -> bool:
        return False

    def check_episodes(self, clock: Clock, steps_played: Callable[[Player, int], int]) -> None:
        settings = self.settings
        if settings.stage_ticks <= PID.tiny["stage_ticks"]:
            return
        episode = steps_played(RandomPlayer(self.space), min(settings.episode_steps, clock.horizon))
        episodes = settings.population * settings.episodes * (settings.heats + 1) // 2
        generation, _ = self.pace.budget(clock._replace(tick=ticks_in(episodes, settings.envs) * episode + 1))
        if clock.horizon < _LEAST_GENERATIONS * generation:
            advised = _ADVISED_GENERATIONS * generation * settings.envs
            raise InputError(
                f"The budget is too small to search for a law on episodes of {episode:,} steps or more. Start it with "
                f"--steps {float(f'{advised:.2g}'):.0f}, or judge a law on fewer steps with --agent.episode-steps."
            )

    def updates(self, state: PIDState) -> Int[Array, ""]:
        return state.search.generations

    def status(self, state: PIDState, clock: Clock) -> Status:
        search = state.search
        settings = self.settings
        gauges = {"generations": search.generations, "restarts": search.restarts, "leader_return": search.leader_return}
        short_final = (
            f"The budget ended before the finalists had played {FINAL_EPISODES} episodes, so the law may be poor, or "
            "may fail rarely. Raise steps."
        )
        long_episodes = (
            f"Laws are judged on an episode's first {settings.episode_steps:,} steps. Raise agent.episode_steps."
        )
        is_tiny = settings.stage_ticks <= PID.tiny["stage_ticks"]
        assert state.rollouts.long is not None
        warnings = {
            short_final: (search.finished_searches == 1) & (search.final_episodes < FINAL_EPISODES) & (not is_tiny),
            # Whoever lowers the limit means episodes to be cut.
            long_episodes: state.rollouts.long.longest >= max(settings.episode_steps, LONGEST_EPISODE),
        }
        return Status(gauges, warnings)

    def policies(self, state: PIDState) -> dict[str, Policy]:
        return {MAIN_POLICY: LawPolicy(state.search.policy, self.space, error_columns(self.spaces))}

    def outputs(self, context: EvalContext) -> Outputs:
        law = jax.device_get(context.policies[MAIN_POLICY].law)
        return {"law_numbers": law.numbers, "law.txt": law_text(law, self.spaces)}


def _renew_sample(search: Search, rows: Float[np.ndarray, "rows columns"]) -> None:
    """The copies play in step, so a stage shows one part of a long episode, and renews only a share of the rows."""
    share = min(search.settings.stage_ticks / search.episode_steps / 2, _MOST_RENEWED_SHARE)
    if search.phase <= Phase.IMITATING:
        share = 1 / (search.stage - search.state.race_start)
    drawn = rows[search.rng.integers(len(rows), size=SAMPLE_ROWS)]
    search.change(sample=np.where(search.rng.random((SAMPLE_ROWS, 1)) < share, drawn, search.state.sample))


def _checked_action(spaces: Spaces) -> Box:
    space = spaces.action
    if not isinstance(space, Box):
        raise InputError(
            "pid needs continuous actions, not Discrete, MultiDiscrete or MultiBinary ones. Use tree-search."
        )
    gains = math.prod(space.shape) * spaces.size
    if gains > _MOST_GAINS:
        raise InputError(
            f"pid has a gain for each action and each feature, which makes {gains:,} here, over the limit of "
            f"{_MOST_GAINS}. Give it a few features that mean something."
        )
    return space
