"""The search for a law as the host works on it: its state, its budget, and the race that it holds."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt32

from jaxdaw.agents.common.choosing import FINAL_EPISODES
from jaxdaw.agents.common.worst_margin import Fitness
from jaxdaw.agents.pid import hard_starts
from jaxdaw.agents.pid.frame import Frame
from jaxdaw.agents.pid.state import Phase, SearchState
from jaxdaw.agents.tree_search.limits_first import limits_first
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.agents.tree_search.schedule import search_at
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.policies.law import Law
from jaxdaw.settings.pid import PID

_GENERATIONS = (Phase.EXPLORING, Phase.REFITTING, Phase.POLISHING)
# Polishing mends a law that breaks a limit this rarely, whereas nothing brings back a term that was dropped for it.
_MENDABLE_SHARE = 0.2
_FINALISTS = 4
_MOST_CLOSING_SHARE = 0.3
# The share of the return that a large gain must win to grow by a factor of e.
_SIZE_COST = 0.0005


def search_stages(settings: PID, clock: Clock, stage: int) -> range:
    return search_at(stage, first=range(ticks_in(clock.horizon, settings.stage_ticks)))


class Search:
    """The search at the end of one stage. Its `state` and `rollouts` are replaced as it goes."""

    def __init__(
        self, state: SearchState, rollouts: Rollouts, settings: PID, spaces: Spaces, clock: Clock, fitness: Fitness
    ) -> None:
        self.fitness = fitness
        self.state = state
        self.rollouts = rollouts
        self.settings = settings
        self.spaces = spaces
        self.stage: int = ticks_in(clock.tick, settings.stage_ticks)
        self.stages = search_stages(settings, clock, self.stage - 1)
        self.rng = np.random.default_rng([int(state.seed), clock.tick])
        self.returns = fitness.of(rollouts.results(state.race.racing), int(state.seed), rollouts.seeds)
        excess = rollouts.excess_of(self.returns.shape[1])
        breeds = self.phase in _GENERATIONS
        mendable = _MENDABLE_SHARE if self.phase < Phase.ROUNDING else 0.0
        judged = hard_starts.counted_if_broken(excess) if breeds and excess is not None else excess
        self.results = limits_first(self.returns, judged, state.race.racing, breeds=breeds, mendable_share=mendable)
        self.change(race=state.race.scored(self.results))
        self.hard_starts = self._hard_starts(excess)

    def _hard_starts(self, excess: hard_starts.Excess | None) -> UInt32[np.ndarray, " limits"]:
        seeds = np.asarray(self.rollouts.seeds)
        if excess is None or self.phase == Phase.STARTING:
            return seeds[:0]
        if self.phase in _GENERATIONS and excess.size:
            return hard_starts.hardest(seeds, excess[self.state.race.ranking()[0]])
        return seeds[-excess.shape[-1] :]

    def change(self, **fields: Any) -> None:
        self.state = self.state._replace(**fields)

    @property
    def phase(self) -> Phase:
        return Phase(int(self.state.phase))

    @property
    def x(self) -> Rows:
        return np.asarray(self.state.sample, float)

    @property
    def episode_steps(self) -> int:
        return max(self.rollouts.longest, 1)

    @property
    def is_last_stage(self) -> bool:
        return self.stage >= self.stages.stop

    @property
    def generation_episodes(self) -> int:
        return self.settings.population * self.settings.episodes

    @property
    def progress(self) -> float:
        """It reaches 1 when only enough stages are left for rounding and the final."""
        episodes = 4 * self.generation_episodes + _FINALISTS * FINAL_EPISODES
        ticks = (ticks_in(episodes, self.settings.envs) + 1) * self.episode_steps
        closing = min(ticks_in(ticks, self.settings.stage_ticks) + 3, _MOST_CLOSING_SHARE * len(self.stages))
        return (self.stage - self.stages.start) / (len(self.stages) - closing)

    @property
    def scores(self) -> Float[np.ndarray, " candidates"]:
        race = self.state.race
        return np.asarray(race.score[race.group >= 0], float)

    def allowance(self, score: float) -> float:
        """How much of a return may be given up for a simpler law."""
        return self.settings.tolerance * abs(score)

    def frame(self, like: Law | None = None) -> Frame:
        """A frame for the latest observations, which can state the law `like` if there is one."""
        like = like or Law.blank(self.spaces, self.settings.max_tests)
        frame = Frame.of(self.x, self.spaces, self.episode_steps, like.branches)
        return frame._replace(used=frame.used | like.gains.any(axis=(0, 1)))

    def candidate(self, index: int) -> Law:
        return row_of(self.rollouts.trees, index)

    def start_race(self, phase: Phase, laws: Sequence[Law], episodes: int | None = None) -> None:
        """The laws get new starts. By default they share the episodes of a generation."""
        slots = len(self.state.race.group)
        candidates = jax.tree.map(lambda *leaves: np.array(leaves, np.float32), *laws, *[laws[0]] * (slots - len(laws)))
        seeds = self.fitness.starts(int(self.state.seed), self.rng, STARTS)
        if phase in _GENERATIONS:
            seeds = hard_starts.replaying(seeds, self.hard_starts)
        elif phase != Phase.FINAL:
            seeds = hard_starts.keeping(seeds, self.hard_starts)
        self.rollouts = self.rollouts.restarted(candidates, seeds)
        episodes = episodes or max(self.generation_episodes // len(laws), self.settings.episodes)
        race = self.state.race.restarted([0] * len(laws))
        self.change(phase=phase.value, race=race, race_start=self.stage, episodes=episodes)

    def has_played(self, episodes: int) -> bool:
        return self.results.shape[1] >= min(episodes, STARTS)

    def start_generation(self, phase: Phase) -> None:
        cma, frame = self.state.current
        points = cma.drawn(self.settings.population, self.rng)
        self.change(points=points)
        self.start_race(phase, [frame.law(point) for point in points], self.settings.episodes * int(self.state.repeats))

    def end_heat(self) -> bool:
        """Halves the race or, after its last heat, lets the descent learn from it. Says if the generation is over."""
        state = self.state
        if state.race.cuts + 1 < self.settings.heats:
            self.change(race=state.race.halved(), episodes=2 * state.episodes)
            return False
        ranking = state.race._replace(score=state.race.score - self._size_costs()).ranking()
        self.change(
            current=state.current._replace(cma=state.current.cma.updated(state.points[ranking])),
            generations=state.generations + 1,
            leader_return=np.float32(self.returns[ranking[0]].mean()),
        )
        return True

    def _size_costs(self) -> Float[np.ndarray, " slots"]:
        """Without a cost, gains that only drive an action further past its bound would grow without end."""
        points = self.state.points
        sizes = np.log1p(np.abs(points)).sum(axis=1)
        return np.pad(_SIZE_COST * abs(self.scores.max()) * sizes, (0, len(self.state.race.score) - len(points)))

    def publish(self, law: Law) -> None:
        """Until the first search has finished, the run's policy is the best law so far."""
        if not self.state.finished_searches:
            self.change(policy=law)
