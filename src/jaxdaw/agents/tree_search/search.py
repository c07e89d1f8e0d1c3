"""The state of a search as the host works on it, and the race that it holds."""

from collections.abc import Sequence

import numpy as np

from jaxdaw.agents.common.worst_margin import Fitness
from jaxdaw.agents.tree_search.grammar import Grammar, tidied
from jaxdaw.agents.tree_search.limits_first import limits_first
from jaxdaw.agents.tree_search.race import Race
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.agents.tree_search.schedule import LONG_EPISODE, Schedule
from jaxdaw.agents.tree_search.state import SAMPLE_ROWS, Phase, Rule, SearchState
from jaxdaw.core.clock import Clock
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.networks.trees.plain import Node

# A branch that none of this many episodes took is not worth reading.
_EPISODES_TO_PRUNE = 32


class Search:
    """The search at the end of one stage. It is built from the stored state, and changed in place."""

    def __init__(
        self,
        state: SearchState,
        rollouts: Rollouts,
        schedule: Schedule,
        grammar: Grammar,
        clock: Clock,
        recent: Rows,
        fitness: Fitness,
    ) -> None:
        self.fitness = fitness
        self.schedule = schedule
        self.settings = schedule.settings
        self.sizes = schedule.settings.sizes
        self.grammar = grammar
        self.clock = clock
        self.stage: int = schedule.stages(clock.tick)
        self.search_stages = schedule.search_stages(clock, self.stage)
        self.rng = np.random.default_rng([int(state.seed), clock.tick])
        self.x = recent[self.rng.integers(len(recent), size=SAMPLE_ROWS)].astype(float)

        self.stored = state
        # These are the fields of the stored state that a step may change. `SearchState` says what they hold.
        self.phase = Phase(int(state.phase))
        self.phase_end = int(state.deadlines[0])
        self.next_phase_end = int(state.deadlines[1])
        self.epoch = int(state.epoch)
        self.size_index = int(state.size_index)
        self.generations = int(state.generations)
        self.finished_searches = int(state.finished_searches)
        self.elites = state.elites
        self.has_elite = np.array(state.has_elite)
        self.policies = state.policies
        self.leader_return = float(state.leader_return)
        self.sample = np.asarray(state.sample, float)
        self.rule = state.rule.tree.root(0) if state.rule is not None and state.rule.is_found else None
        self.is_rule_beaten = state.rule is not None and bool(state.rule.is_beaten)

        # A stored run from before the third rules goes on as it began, and its rollouts have no `long`.
        self.has_third_rules = rollouts.long is not None
        self.has_long_episodes = rollouts.longest >= LONG_EPISODE
        if self.has_long_episodes:
            self.x = self.sample = self._sample_renewed(share=self.settings.stage_ticks / rollouts.longest)

        self.rollouts = rollouts
        self.score(state.race)

    def to_store(self) -> SearchState:
        """Each array keeps its type, so that the program is not compiled again."""
        return self.stored._replace(
            phase=np.int32(self.phase),
            deadlines=np.array([self.phase_end, self.next_phase_end], np.int32),
            epoch=np.int32(self.epoch),
            size_index=np.int32(self.size_index),
            generations=np.int32(self.generations),
            finished_searches=np.int32(self.finished_searches),
            race=self.race,
            elites=self.elites,
            has_elite=self.has_elite,
            policies=self.policies,
            leader_return=np.float32(self.leader_return),
            sample=self.sample.astype(np.float32),
            rule=self._stored_rule(),
        )

    def _stored_rule(self) -> Rule | None:
        if self.stored.rule is None:
            return None
        found = [] if self.rule is None else [self.rule]
        return self.stored.rule._replace(
            tree=self.stored.rule.tree.holding(found),
            is_found=np.bool_(bool(found)),
            is_beaten=np.bool_(self.is_rule_beaten),
        )

    def _sample_renewed(self, share: float) -> Rows:
        """The copies play in step, so a stage shows one part of a long episode, and renews that share of the rows."""
        if not self.sample.any():
            return self.x
        return np.where(self.rng.random((SAMPLE_ROWS, 1)) < share, self.x, self.sample)

    @property
    def is_full_size(self) -> bool:
        return self.size_index == len(self.sizes) - 1

    def elite_indices(self) -> list[int]:
        return np.flatnonzero(self.has_elite).tolist()

    def start_race(
        self, phase: Phase, trees: Sequence[Node], groups: Sequence[int], replayed_seeds: Sequence[int] = ()
    ) -> None:
        """The trees get new starts. Every other one of the first starts is taken from `replayed_seeds`."""
        seeds = self.fitness.starts(int(self.stored.seed), self.rng, STARTS)
        seeds[: 2 * len(replayed_seeds) : 2] = replayed_seeds
        self.rollouts = self.rollouts.with_candidates(trees, seeds)
        self.race = self.race.restarted(groups)
        self.phase = phase

    def score(self, race: Race) -> None:
        self.returns = self.fitness.of(self.rollouts.results(race.racing), int(self.stored.seed), self.rollouts.seeds)
        excess = self.rollouts.excess_of(self.returns.shape[1])
        self.results = limits_first(self.returns, excess, race.racing, breeds=self.phase == Phase.EVOLVING)
        self.race = race.scored(self.results)

    def has_played(self, episodes: int) -> bool:
        """Whether every candidate that is still racing has played so many episodes, or else all the starts."""
        return self.results.shape[1] >= min(episodes, STARTS)

    def trees(self, candidates: Sequence[int]) -> list[Node]:
        return [self.rollouts.trees.root(candidate) for candidate in candidates]

    def tidied_tree(self, candidate: int) -> Node:
        return tidied(self.rollouts.trees.root(candidate), unvisited=self.has_played(_EPISODES_TO_PRUNE))
