"""Decides at the end of each stage which trees play next. It runs on the host.

After the opening, a search is a series of seasons. In each, the islands evolve under a limit on nodes, and their best
meet the champion of that size in a final. The first seasons have the full limit, and each later one a smaller.
A review then rounds every champion, and plays the rounded trees on new starts to choose among them.
"""

import random
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxdaw.agents.tree_search.breeding import Breeder
from jaxdaw.agents.tree_search.grammar import Grammar, Rows, share_of, tidied
from jaxdaw.agents.tree_search.imitation import Imitator
from jaxdaw.agents.tree_search.race import Race
from jaxdaw.agents.tree_search.rounding import SLACKS, rounded
from jaxdaw.agents.tree_search.schedule import Schedule
from jaxdaw.agents.tree_search.track import STARTS, Track
from jaxdaw.core.clock import Clock
from jaxdaw.networks.trees.plain import Leaf, Node, walk
from jaxdaw.networks.trees.sparse import SparseTrees, size_of
from jaxdaw.settings.tree_search import TreeSearch

SAMPLE_ROWS = 512
_FULL_SEASONS = 5
# Shares of a search, of a season, and of the review.
_REVIEW, _FINAL, _ROUNDING = 0.15, 0.2, 0.6


class Phase(IntEnum):
    OPENING = 0
    EVOLVING = 1
    FINAL = 2
    ROUNDING = 3
    CONFIRMING = 4
    RESTING = 5


class SearchState(NamedTuple):
    salt: UInt32[Array, ""]
    phase: Int[Array, ""]
    until: Int[Array, "2"]
    """The stages at which the phase ends, and the season."""
    season: Int[Array, ""]
    size: Int[Array, ""]
    """The limit on nodes, as a place in the settings' `sizes`."""
    generations: Int[Array, ""]
    reviews: Int[Array, ""]
    race: Race
    champions: SparseTrees
    """For each limit, if it is `crowned`."""
    crowned: Bool[Array, " sizes"]
    kept: SparseTrees
    """The policies: one for each size, and then the main one."""
    leader: Float[Array, ""]
    """The best mean return in the latest generation."""
    sample: Float[Array, "rows columns"]
    """Observations from the latest final at the full size."""
    lessons: tuple[Float[Array, "samples columns"], Float[Array, "samples outputs"]] | None


def track_size(settings: TreeSearch) -> int:
    finalists = settings.islands * _finalists(settings) + 1
    return max(settings.islands * settings.population, finalists, len(SLACKS) * len(settings.sizes), settings.rounds)


def _finalists(settings: TreeSearch) -> int:
    """From each island."""
    return min(max(3, 10 // settings.islands), settings.population)


class Search:
    """One stage's end. `step` gives the new state and track."""

    def __init__(
        self, state: SearchState, track: Track, schedule: Schedule, grammar: Grammar, clock: Clock, recent: Rows
    ) -> None:
        self.state: Any = state
        self.track, self.schedule, self.grammar, self.clock = track, schedule, grammar, clock
        self.settings, self.sizes = schedule.settings, schedule.settings.sizes
        self.now, self.rng = schedule.stages(clock.tick), np.random.default_rng([int(state.salt), clock.tick])
        self.x = recent[self.rng.integers(len(recent), size=SAMPLE_ROWS)].astype(float)

    def step(self) -> tuple[SearchState, Track]:
        state = self.state
        self._score(state.race)
        phases = self._open, self._evolve, self._race_final, self._race_roundings, self._confirm, lambda: None
        if state.phase != Phase.OPENING and self.schedule.search(self.clock, self.now).start == self.now:
            self._close()
            self._set(season=0, size=len(self.sizes) - 1)
            self._start_season([[self.state.champions.root(-1)]])
        else:
            phases[int(state.phase)]()
        racing = self.state.race.racing & (self.state.phase != Phase.OPENING)
        return self.state, self.track.queueing(racing)

    def _score(self, race: Race) -> None:
        self.results = self.track.results(race.racing)
        self._set(race=race.scored(self.results))

    def _has_played(self, episodes: int) -> bool:
        return self.results.shape[1] >= min(episodes, STARTS)

    # The opening.

    def _open(self) -> None:
        done, rounds = self.now - int(self.schedule.opening(self.clock)), self.settings.rounds
        if not self.schedule.imitates:
            self._set(sample=self.x)
            self._start_season([[self.state.kept.root(-1)]] if self.state.crowned[-1] else [])
        elif done % self.schedule.round_stages == 0:
            earlier = self._roots(range(done // self.schedule.round_stages - 1))
            students = [self._student(self.sizes[-1], done), *earlier]
            self._show(students[0])
            if len(students) < rounds:
                self._enter(Phase.OPENING, students, [0] * len(students))
            else:
                self._set(season=-1, until=[self.now + len(self.schedule.search(self.clock, self.now)) // 40] * 2)
                self._enter_final(students, [0] * rounds)

    def _student(self, max_nodes: int, stages: int | None = None) -> Node:
        rows = None if stages is None else stages * self.settings.stage_ticks * self.schedule.watched
        x, labels = (np.asarray(array[:rows], float) for array in self.state.lessons)
        return Imitator(self.grammar, x, labels, self.rng).fitted(max_nodes)

    # Seasons.

    def _start_season(self, parents: list[list[Node]]) -> None:
        """`parents` has an entry for each island that does not start afresh."""
        settings, state, search = self.settings, self.state, self.schedule.search(self.clock, self.now)
        review = search.stop - self._review_stages(search)
        if state.size == len(self.sizes) - 1:
            full_end = review - (review - search.start) * settings.shrink_share * bool(state.size)
            length = (full_end - self.now) / (_FULL_SEASONS - state.season)
        else:
            length = (review - self.now) / (state.size + 1) * (1.5 if state.size else 1)
        end = self.now + max(2, round(length))
        if end > review and state.crowned.any():
            self._start_review()
        else:
            self._set(until=[end - max(1, int(_FINAL * length)), end])
            self._breed(parents + [[]] * (settings.islands - len(parents)))

    def _breed(self, parents: Sequence[Sequence[Node]]) -> None:
        breeder = Breeder(self.grammar, self.x, self.sizes[self.state.size], random.Random(self.rng.bytes(8)))
        size = self.settings.population
        trees = [tree for own in parents for tree in breeder.generation(own, size)]
        self._enter(Phase.EVOLVING, trees, [place // size for place in range(len(trees))], self._hard_starts())

    def _hard_starts(self) -> Sequence[int]:
        """A rare failure would otherwise be in few races, and the tree that mends it would gain nothing by it."""
        if not (self.results.size and self.state.race.racing.any()):
            return []
        worst = self.results[self.state.race.ranking()[0]].argsort(kind="stable")
        return self.track.seeds[worst[: self.settings.hard_starts]].tolist()

    def _evolve(self) -> None:
        settings, race = self.settings, self.state.race
        while self._has_played(settings.episodes << race.heat.max()) and race.heat.max() + 1 < settings.heats:
            # The survivors may already have played the next heat.
            self._score(race.halved())
            race = self.state.race
        if is_run := self._has_played(settings.episodes << race.heat.max()):
            self._set(generations=self.state.generations + 1, leader=race.score[race.ranking()[0]])
            self._show(self.track.trees.root(race.ranking()[0]))
        if self.now >= self.state.until[0]:
            count, places = _finalists(settings), []
            for island in range(settings.islands):
                # The first places hold the last generation's best, which had a whole race.
                proven = island * settings.population + np.arange(count // 2 + 1)
                places += list(dict.fromkeys([*proven.tolist(), *race.ranking(island)]))[:count]
            self._set(until=[self.state.until[1]] * 2)
            self._enter_final(self._roots(places), race.group[places].tolist())
        elif is_run:
            self._breed([self._parents(island) for island in range(settings.islands)])

    def _parents(self, island: int) -> list[Node]:
        """None if all did alike and the island has never done better, since that gives nothing to climb."""
        race = self.state.race
        ranking = race.ranking(island)
        if np.ptp(race.score[ranking]) == 0 and not self.state.crowned[self.state.size] and self.state.season == 0:
            return []
        return self._roots(ranking[: max(2, len(ranking) // 4)])

    def _enter_final(self, trees: list[Node], islands: list[int]) -> None:
        state = self.state
        if state.crowned[state.size]:
            trees, islands = [state.champions.root(state.size), *trees], [self.settings.islands, *islands]
        self._enter(Phase.FINAL, trees, islands)

    def _race_final(self) -> None:
        state = self.state
        is_over = self._has_played(STARTS) or (self.now >= state.until[0] and self._has_played(1))
        if not is_over and state.race.racing.sum() > 1:
            self._set(race=state.race.thinned(self.results, by_group=False))
            return
        champion, is_full_size = self._crown(), state.size == len(self.sizes) - 1
        if is_full_size:
            self._set(season=state.season + 1, sample=self.x)
        if is_full_size and self.state.season < _FULL_SEASONS:
            self._start_season(self._going_on(champion))
        elif smaller := [place for place, size in enumerate(self.sizes) if size < size_of(champion)]:
            self._set(size=smaller[-1])
            students = [self._student(self.sizes[smaller[-1]])] if self.schedule.imitates else []
            self._start_season([[champion, *students]] * ((self.settings.islands + 1) // 2))
        else:
            self._start_review()

    def _going_on(self, champion: Node) -> list[list[Node]]:
        """The better half of the islands. The rest start afresh, but in the first and last season from `champion`."""
        race, islands = self.state.race, self.settings.islands
        if islands == 1:
            return [[champion, *self._roots(race.ranking()[1:3])]]
        order = [island for island in dict.fromkeys(race.group[race.ranking()].tolist()) if island < islands]
        better = [self._roots(race.ranking(island)) for island in order[: islands // 2]]
        return better + [[champion]] * (islands - len(better)) * (self.state.season in (0, _FULL_SEASONS - 1))

    def _crown(self) -> Node:
        state, winner = self.state, self.state.race.ranking()[0]
        champion = self._as_visited(winner)
        champions = [champion if size == state.size else state.champions.root(size) for size in range(len(self.sizes))]
        self._set(champions=state.champions.holding(champions), crowned=state.crowned | (self._places == state.size))
        if not state.reviews:
            self._keep([(tree, size) for size, tree in enumerate(champions) if self.state.crowned[size]], 0)
        return champion

    # The review.

    def _review_stages(self, search: range) -> int:
        """Short episodes finish every start long before a share of the search has passed."""
        length = self.track.trees.visits.sum() / max(np.isfinite(self.track.returns).sum(), 1) or np.inf
        steps = (len(SLACKS) + 1) * len(self.sizes) * STARTS * length
        return max(2, round(min(_REVIEW * len(search), 2 + steps / self.settings.envs / self.settings.stage_ticks)))

    def _start_review(self) -> None:
        state, end = self.state, self.schedule.search(self.clock, self.now).stop
        trees: dict[Node, int] = {}
        champions = dict.fromkeys(state.champions.root(size) for size in np.flatnonzero(state.crowned))
        for group, champion in enumerate(champions):
            for slack in SLACKS:
                trees.setdefault(rounded(champion, self.grammar, state.sample.astype(float), slack), group)
        self._set(until=[self.now + int(_ROUNDING * (end - self.now)), end])
        self._enter(Phase.ROUNDING, list(trees), list(trees.values()))

    def _race_roundings(self) -> None:
        if self._has_played(STARTS) or self.now >= self.state.until[0]:
            trees = self._roots(self._roundest())
            self._enter(Phase.CONFIRMING, trees, list(range(len(trees))))
        else:
            self._set(race=self.state.race.thinned(self.results, by_group=True))

    def _roundest(self) -> list[int]:
        """For each champion, the roundest version that does as well as the most exact one still racing."""
        race, chosen = self.state.race, []
        for group in sorted(set(race.group.tolist()) - {-1}):
            places = np.flatnonzero((race.group == group) & race.racing).tolist()
            least = race.score[places[-1]] - self.settings.tolerance * abs(race.score[places[-1]])
            chosen.append(next(x for x in places if race.score[x] >= least) if self.results.size else places[-1])
        return chosen

    def _confirm(self) -> None:
        if self._has_played(STARTS):
            self._close()

    def _close(self) -> None:
        """Chooses the policies. A search that had too few steps to reach its review is rounded all the same."""
        state, race = self.state, self.state.race
        if state.phase == Phase.RESTING:
            return
        if state.phase in (Phase.EVOLVING, Phase.FINAL):
            if state.phase == Phase.FINAL or not state.crowned.any():
                self._crown()
            x, crowned = state.sample.astype(float), np.flatnonzero(self.state.crowned)
            found = [(rounded(self.state.champions.root(size), self.grammar, x, SLACKS[-1]), size) for size in crowned]
            self._keep(found, 0)
        else:
            places = self._roundest() if state.phase == Phase.ROUNDING else race.ranking()
            scores = [race.score[x] if self.results.size else race.group[x] for x in places]
            self._keep(list(zip(map(self._as_visited, places), scores, strict=True)), self.settings.tolerance)
        self._set(reviews=state.reviews + 1)
        self._enter(Phase.RESTING, [self.state.kept.root(-1)], [])

    def _keep(self, scored: Sequence[tuple[Node, Any]], tolerance: float) -> None:
        """For each size, the smallest tree that is about as good as any within it."""
        scored = sorted(scored, key=lambda pair: (size_of(pair[0]), -pair[1]))
        leaf = max((node for node in walk(scored[0][0]) if isinstance(node, Leaf)), key=share_of)
        kept: list[Node] = []
        for size in self.sizes:
            within = [pair for pair in scored if size_of(pair[0]) <= size] or [(Leaf(leaf.values, leaf.slopes, 1), 0)]
            best = max(score for _, score in within)
            kept.append(next(tree for tree, score in within if score >= best - tolerance * abs(best)))
        self._set(kept=self.state.kept.holding([*kept, kept[-1]]))

    def _show(self, tree: Node) -> None:
        """Until there is a champion, the policies follow the best so far."""
        if not self.state.crowned[-1]:
            self._keep([(tree, 0)], 0)

    def _enter(self, phase: Phase, trees: Sequence[Node], groups: list[int], replayed: Sequence[int] = ()) -> None:
        seeds = self.rng.integers(2**32, size=STARTS, dtype=np.uint32)
        seeds[: 2 * len(replayed) : 2] = replayed
        self.track = self.track.entering(trees, seeds)
        self._set(phase=phase, race=self.state.race.of(groups))

    def _roots(self, places: Sequence[int]) -> list[Node]:
        return [self.track.trees.root(place) for place in places]

    def _as_visited(self, place: int) -> Node:
        """A branch that none of many episodes took is not worth reading."""
        return tidied(self.track.trees.root(place), unvisited=self._has_played(32))

    @property
    def _places(self) -> np.ndarray:
        return np.arange(len(self.sizes))

    def _set(self, **changes: Any) -> None:
        """Each array keeps its type, so that the program is not compiled again."""
        types = {name: getattr(getattr(self.state, name), "dtype", None) for name in changes}
        self.state = self.state._replace(**{k: np.asarray(x, types[k]) if types[k] else x for k, x in changes.items()})
