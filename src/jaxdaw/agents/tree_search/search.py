"""The search decides, on the host and at the end of each stage, which trees play next.

It goes through these phases, and each is a race among its candidates.

| Phase        | The candidates                                    | Next                                            |
|--------------|---------------------------------------------------|-------------------------------------------------|
| INITIALISING | The latest imitation of a teacher, if any         | SELECTING among all imitations, or EVOLVING     |
| EVOLVING     | A generation of every island                      | Another generation, and in the end SELECTING    |
| SELECTING    | The islands' best, and the elite of this size     | EVOLVING in another epoch, or ROUNDING          |
| ROUNDING     | Every elite, rounded in several degrees           | CONFIRMING                                      |
| CONFIRMING   | Each elite's chosen rounding, on new starts       | FINISHED                                        |
| FINISHED     | None                                              | EVOLVING, if the run is extended                |

An epoch is a spell of evolving and then selecting under one limit on nodes, and its winner becomes the elite of that
size. The first epochs have the full limit, and each later one a smaller. Rounding and confirming are the validation.

If a given teacher is a rule that a tree can state, that tree plays in the finals, and stands unless clearly beaten.
"""

import random
from collections.abc import Sequence

import numpy as np

from jaxdaw.agents.tree_search.breeding import Breeder
from jaxdaw.agents.tree_search.grammar import Grammar, tidied
from jaxdaw.agents.tree_search.imitation import ClippedImitator, Imitator
from jaxdaw.agents.tree_search.race import LEAST_EPISODES, Race, is_clear
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.agents.tree_search.rounding import SLACKS, rounded
from jaxdaw.agents.tree_search.rules import rule_of
from jaxdaw.agents.tree_search.schedule import LONG_EPISODE, Schedule
from jaxdaw.agents.tree_search.selection import Scored, best_of_each_size, roundest_of_each_group
from jaxdaw.agents.tree_search.state import SAMPLE_ROWS, Phase, Rule, SearchState, finalists_per_island
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Choices
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.networks.trees.plain import Node, size_of

_FULL_SIZE_EPOCHS = 5
# An epoch of long episodes has a multiple of this many generations, if there is time.
_LONG_EPOCH_GENERATIONS = 4
# The most of a search that validation takes.
_VALIDATION_SHARE = 0.15
# The share of an epoch that selecting takes.
_SELECTING_SHARE = 0.2
# The share of validation that rounding takes.
_ROUNDING_SHARE = 0.6
# A branch that none of this many episodes took is not worth reading.
_EPISODES_TO_PRUNE = 32


class Search:
    """The search at the end of one stage. It is built from the stored state, and `step` gives the state to store."""

    def __init__(
        self, state: SearchState, rollouts: Rollouts, schedule: Schedule, grammar: Grammar, clock: Clock, recent: Rows
    ) -> None:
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
        self._score(state.race)

    def step(self) -> tuple[SearchState, Rollouts]:
        """Acts on the stage's results, and queues the episodes of the next stage."""
        if self.phase == Phase.INITIALISING:
            self._initialise()
        elif self.stage == self.search_stages.start:
            self._start_another_search()
        elif self.phase == Phase.EVOLVING:
            self._evolve()
        elif self.phase == Phase.SELECTING:
            self._select()
        elif self.phase == Phase.ROUNDING:
            self._compare_roundings()
        elif self.phase == Phase.CONFIRMING:
            self._confirm()
        # With nothing queued, every copy plays the first tree, which imitation needs.
        racing = np.zeros_like(self.race.racing) if self.phase == Phase.INITIALISING else self.race.racing
        return self._state(), self.rollouts.queueing(racing)

    def _state(self) -> SearchState:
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

    # Races.

    def _start_race(
        self, phase: Phase, trees: Sequence[Node], groups: Sequence[int], replayed_seeds: Sequence[int] = ()
    ) -> None:
        """The trees get new starts. Every other one of the first starts is taken from `replayed_seeds`."""
        seeds = self.rng.integers(2**32, size=STARTS, dtype=np.uint32)
        seeds[: 2 * len(replayed_seeds) : 2] = replayed_seeds
        self.rollouts = self.rollouts.with_candidates(trees, seeds)
        self.race = self.race.restarted(groups)
        self.phase = phase

    def _score(self, race: Race) -> None:
        self.results = self.rollouts.results(race.racing)
        self.race = race.scored(self.results)

    def _has_played(self, episodes: int) -> bool:
        """Whether every candidate that is still racing has played so many episodes, or else all the starts."""
        return self.results.shape[1] >= min(episodes, STARTS)

    def _trees(self, candidates: Sequence[int]) -> list[Node]:
        return [self.rollouts.trees.root(candidate) for candidate in candidates]

    def _tidied_tree(self, candidate: int) -> Node:
        return tidied(self.rollouts.trees.root(candidate), unvisited=self._has_played(_EPISODES_TO_PRUNE))

    # Initialising.

    def _initialise(self) -> None:
        if self.schedule.imitates:
            self._imitate()
            return
        self.sample = self.x
        # Only a run that fine-tunes has an elite yet. It may be a dead end here, so a lone island starts afresh.
        has_spare_island = self.settings.islands > 1
        self._start_epoch([[self.policies.root(-1)]] if self.has_elite[-1] and has_spare_island else [])

    def _imitate(self) -> None:
        """At the end of each round, a new imitation plays. After the last round, all of them are compared."""
        stages = self.schedule.stages_since_teaching(self.clock)
        rounds, stages_into_round = divmod(stages, self.schedule.round_stages)
        if stages_into_round:
            return
        rows = stages * self.schedule.stage_rows
        # Looking for a rule is slow. It is done twice, so that the second time sees where the first rule leads.
        if rounds in (self.settings.rounds // 2, self.settings.rounds):
            self._look_for_rule(rows)
        newest = self.rule or self._imitation(self.sizes[-1], rows)
        imitations = [newest, *self._trees(range(rounds - 1))]
        groups = [0] * len(imitations)
        self._show_until_there_is_an_elite(newest)
        if rounds < self.settings.rounds:
            self._start_race(Phase.INITIALISING, imitations, groups)
        else:
            self.epoch = -1
            self._start_selecting(imitations, groups, end=self.stage + len(self.search_stages) // 40)

    def _imitation(self, max_nodes: int, rows: int | None = None) -> Node:
        """Fits a tree to the first `rows` that the teacher labelled, or to all."""
        x, labels = self._labelled(rows)
        if isinstance(self.grammar.action, Choices):
            labels = np.maximum(labels, 0)
        imitator = Imitator if self.stored.rule is None else ClippedImitator
        return imitator(self.grammar, x, labels, self.rng).fitted(max_nodes)

    def _look_for_rule(self, rows: int | None = None) -> None:
        """It has its own randomness, so that a teacher which is no rule is imitated as if nobody had looked."""
        if self.stored.rule is None:
            return
        rng = np.random.default_rng(int(self.stored.seed))
        rule = rule_of(self.grammar, *self._labelled(rows), self.sizes[-1], rng)
        # It is known among the candidates by its numbers, which they hold in float32.
        self.rule = None if rule is None else self.stored.rule.tree.holding([rule]).root(0)

    def _labelled(self, rows: int | None) -> tuple[Rows, np.ndarray]:
        labelled = self.stored.labelled
        assert labelled is not None
        return np.asarray(labelled.x[:rows], float), np.asarray(labelled.labels[:rows], float)

    # Evolving.

    @property
    def _is_full_size(self) -> bool:
        return self.size_index == len(self.sizes) - 1

    def _start_another_search(self) -> None:
        self._finish()
        self.epoch = 0
        self.size_index = len(self.sizes) - 1
        self._start_epoch([[self.elites.root(-1)]])

    def _start_epoch(self, parents: list[list[Node]]) -> None:
        """`parents` has an entry for each island that does not start afresh. If time is up, validation starts."""
        validation_start = self.search_stages.stop - self._validation_stages()
        length = self._epoch_stages(validation_start)
        end = self.stage + max(2, round(length))
        if (end > validation_start or not self._has_time_for_long_generation()) and self.has_elite.any():
            self._start_rounding()
            return
        self.phase_end = end - max(1, int(_SELECTING_SHARE * length))
        self.next_phase_end = end
        fresh_islands = self.settings.islands - len(parents)
        self._start_generation(parents + [[]] * fresh_islands)

    def _has_time_for_long_generation(self) -> bool:
        """Whether a generation and a selection can end before validation. Short episodes always have the time."""
        if not self.has_long_episodes:
            return True
        longest = self.rollouts.longest
        finalists = self.settings.islands * finalists_per_island(self.settings) + 1
        needed = self.schedule.generation_stages(longest) + self.schedule.race_stages(finalists, longest)
        return self.stage + needed <= self.search_stages.stop - self._validation_stages()

    def _epoch_stages(self, validation_start: int) -> float:
        """Shares out the stages that are left among the epochs that are left."""
        if self._is_full_size:
            shrink_share = self.settings.shrink_share if len(self.sizes) > 1 else 0
            shrinking_start = validation_start - (validation_start - self.search_stages.start) * shrink_share
            return (shrinking_start - self.stage) / (_FULL_SIZE_EPOCHS - self.epoch)
        even_share = (validation_start - self.stage) / (self.size_index + 1)
        # An elite may be small enough to skip some sizes, so all but the last size get more than an even share.
        return even_share * 1.5 if self.size_index > 0 else even_share

    def _start_generation(self, parents: Sequence[Sequence[Node]]) -> None:
        """`parents` has an entry for each island."""
        breeder = Breeder(self.grammar, self.x, self.sizes[self.size_index], random.Random(self.rng.bytes(8)))
        population = self.settings.population
        trees = [tree for own_parents in parents for tree in breeder.generation(own_parents, population)]
        islands = [candidate // population for candidate in range(len(trees))]
        self._start_race(Phase.EVOLVING, trees, islands, replayed_seeds=self._hard_starts())

    def _hard_starts(self) -> list[int]:
        """Gives the seeds of the starts on which the leader did worst.

        A rare failure would otherwise be in few races, and the tree that mends it would gain nothing by it.
        """
        if not self.results.size or not self.race.racing.any():
            return []
        worst_first = self.results[self.race.ranking()[0]].argsort(kind="stable")
        return self.rollouts.seeds[worst_first[: self.settings.hard_starts]].tolist()

    def _evolve(self) -> None:
        # The survivors of a cut may already have played the next heat.
        while self._has_played_heat() and self.race.cuts + 1 < self.settings.heats:
            self._score(self.race.halved())
        is_generation_over = self._has_played_heat()
        if is_generation_over:
            leader = self.race.ranking()[0]
            self.generations += 1
            self.leader_return = float(self.race.score[leader])
            self._show_until_there_is_an_elite(self.rollouts.trees.root(leader))
        islands = range(self.settings.islands)
        if self._is_time_to_select(is_generation_over):
            finalists = [candidate for island in islands for candidate in self._finalists(island)]
            self._start_selecting(self._trees(finalists), self.race.group[finalists].tolist(), end=self.next_phase_end)
        elif is_generation_over:
            self._start_generation([self._parents(island) for island in islands])

    def _is_time_to_select(self, is_generation_over: bool) -> bool:
        is_time_up = self.stage >= self.phase_end
        if self.has_long_episodes:
            has_bred_enough = is_time_up and self.generations % _LONG_EPOCH_GENERATIONS == 0
            return is_generation_over and (has_bred_enough or not self._has_time_for_long_generation())
        # Finalists that have not played would be chosen blindly, so a small budget gets fewer epochs.
        is_blind = self.has_third_rules and self._is_full_size and self.generations <= self.epoch
        return is_time_up and not is_blind

    def _has_played_heat(self) -> bool:
        """Each cut doubles the episodes that the survivors must play."""
        return self._has_played(self.settings.episodes * 2**self.race.cuts)

    def _parents(self, island: int) -> list[Node]:
        """Gives the island's best quarter."""
        ranking = self.race.ranking(island)
        all_did_alike = np.ptp(self.race.score[ranking]) == 0
        has_inherited = self.has_third_rules and self.finished_searches == 0 and self.has_elite.all()
        if all_did_alike and self.epoch == 0 and (has_inherited or not self.has_elite[self.size_index]):
            # The island has never done better and has nothing to climb, so it starts afresh.
            return []
        return self._trees(ranking[: max(2, len(ranking) // 4)])

    def _finalists(self, island: int) -> list[int]:
        count = finalists_per_island(self.settings)
        # An island's first slots hold the last generation's best, which had a whole race.
        first_slot = island * self.settings.population
        proven = range(first_slot, first_slot + count // 2 + 1)
        without_repeats = dict.fromkeys([*proven, *self.race.ranking(island)])
        return list(without_repeats)[:count]

    # Selecting.

    def _start_selecting(self, trees: list[Node], islands: list[int], end: int) -> None:
        if self.has_elite[self.size_index]:
            # The elite comes first, so that it wins a tie. It is a group of its own.
            trees = [self.elites.root(self.size_index), *trees]
            islands = [self.settings.islands, *islands]
        if self.rule is not None and self._is_full_size and self.rule not in trees:
            last_slot = len(self.race.group) - 1
            trees = [*trees[:last_slot], self.rule]
            islands = [*islands[:last_slot], self.settings.islands + 1]
        self.phase_end = self.next_phase_end = end
        self._start_race(Phase.SELECTING, trees, islands)

    def _select(self) -> None:
        is_time_up = self.stage >= self.phase_end and self._has_played(1)
        # The teacher labels a long episode while its imitations play one.
        is_labelling = self.has_long_episodes and self.epoch == -1 and not self._has_played(1)
        if is_time_up or self._has_played(STARTS) or (self.race.racing.sum() <= 1 and not is_labelling):
            self._end_epoch()
        else:
            self.race = self.race.thinned(self.results, by_group=False)

    def _end_epoch(self) -> None:
        elite = self._make_leader_the_elite()
        if self._is_full_size:
            self.epoch += 1
            self.sample = self.x
            if self.epoch < _FULL_SIZE_EPOCHS:
                self._start_epoch(self._surviving_islands(elite))
                return
        smaller = [index for index, size in enumerate(self.sizes) if size < size_of(elite)]
        if not smaller:
            self._start_rounding()
            return
        self.size_index = smaller[-1]
        parents = [elite]
        if self.schedule.imitates:
            parents.append(self._imitation(self.sizes[self.size_index]))
        half_of_the_islands = (self.settings.islands + 1) // 2
        self._start_epoch([parents] * half_of_the_islands)

    def _surviving_islands(self, elite: Node) -> list[list[Node]]:
        """Gives the parents of the next epoch at the full size, which are the better half of the islands.

        The other islands start afresh, except in the first and the last epoch, when they start from the elite.
        """
        islands = self.settings.islands
        ranking = self.race.ranking()
        if islands == 1:
            return [[elite, *self._trees(ranking[1:3])]]
        best_first = [group for group in dict.fromkeys(self.race.group[ranking].tolist()) if group < islands]
        parents = [self._trees(self.race.ranking(island)) for island in best_first[: islands // 2]]
        if self.epoch in (0, _FULL_SIZE_EPOCHS - 1):
            parents += [[elite]] * (islands - len(parents))
        return parents

    def _make_leader_the_elite(self) -> Node:
        leader = self.race.ranking()[0]
        elite = self._tidied_tree(leader)
        if self._is_full_size:
            self._compare_with_rule(leader)
        if self.has_long_episodes and self.epoch == -1:
            # Only now has the teacher labelled whole episodes.
            self._look_for_rule()
            self.is_rule_beaten = False
            is_inherited = self.race.group[leader] == self.settings.islands
            elite = elite if is_inherited else self.rule or self._imitation(self.sizes[-1])
        elites = [self.elites.root(index) for index in range(len(self.sizes))]
        elites[self.size_index] = elite
        self.elites = self.elites.holding(elites)
        self.has_elite[self.size_index] = True
        if self.finished_searches == 0:
            # Elites of different sizes have not been compared, so the larger is taken to be the better.
            self._choose_policies([Scored(elites[index], score=index) for index in self._elite_indices()], tolerance=0)
        return elite

    def _elite_indices(self) -> list[int]:
        return np.flatnonzero(self.has_elite).tolist()

    # Validation.

    def _validation_stages(self) -> int:
        """Short episodes finish every start long before validation's share of the search has passed."""
        episodes = max(np.isfinite(self.rollouts.returns).sum(), 1)
        episode_steps = self.rollouts.trees.visits.sum() / episodes
        if episode_steps == 0:
            episode_steps = np.inf
        steps = (len(SLACKS) + 1) * len(self.sizes) * STARTS * episode_steps
        needed = 2 + steps / self.settings.envs / self.settings.stage_ticks
        least = 2 * self.schedule.stages(self.rollouts.longest) if self.has_long_episodes else 2
        return max(least, round(min(_VALIDATION_SHARE * len(self.search_stages), needed)))

    def _start_rounding(self) -> None:
        distinct_elites = dict.fromkeys(self.elites.root(index) for index in self._elite_indices())
        groups: dict[Node, int] = {}
        for group, elite in enumerate(distinct_elites):
            for slack in SLACKS:
                groups.setdefault(rounded(elite, self.grammar, self.sample, slack), group)
        self.next_phase_end = self.search_stages.stop
        self.phase_end = self.stage + int(_ROUNDING_SHARE * (self.next_phase_end - self.stage))
        if self.has_long_episodes:
            self.phase_end = min(self.phase_end, self.next_phase_end - self.schedule.stages(self.rollouts.longest))
        self._start_race(Phase.ROUNDING, list(groups), list(groups.values()))

    def _compare_roundings(self) -> None:
        is_time_up = self.stage >= self.phase_end and (self._has_played(1) or not self.has_long_episodes)
        if self._has_played(STARTS) or is_time_up:
            trees = self._trees(self._roundest())
            if self.rule is not None:
                trees.append(self.rule)
            self._start_race(Phase.CONFIRMING, trees, groups=range(len(trees)))
        else:
            self.race = self.race.thinned(self.results, by_group=True)

    def _roundest(self) -> list[int]:
        return roundest_of_each_group(self.race, self.settings.tolerance, has_scores=self._has_played(1))

    def _confirm(self) -> None:
        if self._has_played(STARTS):
            self._finish()

    # The policies.

    def _finish(self) -> None:
        """Ends the search, in whichever phase it is, and chooses its policies."""
        if self.phase == Phase.FINISHED:
            return
        if self.phase == Phase.CONFIRMING:
            self._choose_validated_policies(self.race.ranking())
        elif self.phase == Phase.ROUNDING:
            self._choose_validated_policies(self._roundest())
        else:
            self._choose_unvalidated_policies()
        if self.rule is not None:
            self._keep_rule_unless_beaten(self.rule)
        self.finished_searches += 1
        self._start_race(Phase.FINISHED, [self.policies.root(-1)], groups=[])

    def _keep_rule_unless_beaten(self, rule: Node) -> None:
        """A tree that only seems as good may have been lucky, or may lack a branch that no episode took."""
        if self.phase == Phase.CONFIRMING:
            main = self.policies.root(-1)
            self._compare_with_rule(next(each for each in self.race.ranking() if self._tidied_tree(each) == main))
        if not self.is_rule_beaten:
            smaller = [self.policies.root(index) for index, size in enumerate(self.sizes) if size < size_of(rule)]
            self.policies = self.policies.holding([*smaller, *[rule] * (len(self.sizes) + 1 - len(smaller))])

    def _compare_with_rule(self, candidate: int) -> None:
        """A tolerance counts in favour of a candidate that is smaller than the rule."""
        rule = next((each for each in self.race.ranking() if self.rollouts.trees.root(each) == self.rule), None)
        if self.rule is None or rule is None:
            return
        if not self.race.racing[rule]:
            self.is_rule_beaten = True
        elif self._has_played(LEAST_EPISODES):
            is_smaller = size_of(self.rollouts.trees.root(candidate)) < size_of(self.rule)
            slack = is_smaller * self.settings.tolerance * abs(self.race.score[rule])
            self.is_rule_beaten = bool(is_clear(self.results[[candidate]] - self.results[[rule]] + slack)[0])

    def _choose_validated_policies(self, candidates: Sequence[int]) -> None:
        # If no start has been played yet, the later group is taken to be the better, since its tree is the larger.
        scores = self.race.score if self._has_played(1) else self.race.group
        scored = [Scored(self._tidied_tree(candidate), scores[candidate]) for candidate in candidates]
        self._choose_policies(scored, self.settings.tolerance)

    def _choose_unvalidated_policies(self) -> None:
        """A search that had too few steps to reach its validation rounds its elites by the least slack."""
        if self.phase == Phase.SELECTING or not self.has_elite.any():
            self._make_leader_the_elite()
        scored = [
            Scored(rounded(self.elites.root(index), self.grammar, self.sample, SLACKS[-1]), score=index)
            for index in self._elite_indices()
        ]
        self._choose_policies(scored, tolerance=0)

    def _show_until_there_is_an_elite(self, tree: Node) -> None:
        if not self.has_elite[-1]:
            self._choose_policies([Scored(tree, score=0)], tolerance=0)

    def _choose_policies(self, candidates: Sequence[Scored], tolerance: float) -> None:
        trees = best_of_each_size(candidates, self.sizes, tolerance)
        main = trees[-1]
        self.policies = self.policies.holding([*trees, main])
