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
from jaxdaw.agents.tree_search.elites import finish, make_leader_the_elite, show_until_there_is_an_elite
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.agents.tree_search.search import Search
from jaxdaw.agents.tree_search.state import Phase, SearchState, finalists_per_island
from jaxdaw.agents.tree_search.teaching import imitation, look_for_rule
from jaxdaw.agents.tree_search.validation import compare_roundings, confirm, start_rounding, validation_stages
from jaxdaw.networks.trees.plain import Node, size_of

_FULL_SIZE_EPOCHS = 5
# An epoch of long episodes has a multiple of this many generations, if there is time.
_LONG_EPOCH_GENERATIONS = 4
# The share of an epoch that selecting takes.
_SELECTING_SHARE = 0.2


def end_stage(search: Search) -> tuple[SearchState, Rollouts]:
    """Acts on the stage's results, and queues the episodes of the next stage."""
    if search.phase == Phase.INITIALISING:
        _initialise(search)
    elif search.stage == search.search_stages.start:
        _start_another_search(search)
    elif search.phase == Phase.EVOLVING:
        _evolve(search)
    elif search.phase == Phase.SELECTING:
        _select(search)
    elif search.phase == Phase.ROUNDING:
        compare_roundings(search)
    elif search.phase == Phase.CONFIRMING:
        confirm(search)
    # With nothing queued, every copy plays the first tree, which imitation needs.
    racing = np.zeros_like(search.race.racing) if search.phase == Phase.INITIALISING else search.race.racing
    return search.to_store(), search.rollouts.queueing(racing)


# Initialising.


def _initialise(search: Search) -> None:
    if search.schedule.imitates:
        _imitate(search)
        return
    search.sample = search.x
    # Only a run that fine-tunes has an elite yet. It may be a dead end here, so a lone island starts afresh.
    has_spare_island = search.settings.islands > 1
    _start_epoch(search, [[search.policies.root(-1)]] if search.has_elite[-1] and has_spare_island else [])


def _imitate(search: Search) -> None:
    """At the end of each round, a new imitation plays. After the last round, all of them are compared."""
    stages = search.schedule.stages_since_teaching(search.clock)
    rounds, stages_into_round = divmod(stages, search.schedule.round_stages)
    if stages_into_round:
        return
    rows = stages * search.schedule.stage_rows
    # Looking for a rule is slow. It is done twice, so that the second time sees where the first rule leads.
    if rounds in (search.settings.rounds // 2, search.settings.rounds):
        look_for_rule(search, rows)
    newest = search.rule or imitation(search, search.sizes[-1], rows)
    imitations = [newest, *search.trees(range(rounds - 1))]
    groups = [0] * len(imitations)
    show_until_there_is_an_elite(search, newest)
    if rounds < search.settings.rounds:
        search.start_race(Phase.INITIALISING, imitations, groups)
    else:
        search.epoch = -1
        _start_selecting(search, imitations, groups, end=search.stage + len(search.search_stages) // 40)


# Evolving.


def _start_another_search(search: Search) -> None:
    finish(search)
    search.epoch = 0
    search.size_index = len(search.sizes) - 1
    _start_epoch(search, [[search.elites.root(-1)]])


def _start_epoch(search: Search, parents: list[list[Node]]) -> None:
    """`parents` has an entry for each island that does not start afresh. If time is up, validation starts."""
    validation_start = search.search_stages.stop - validation_stages(search)
    length = _epoch_stages(search, validation_start)
    end = search.stage + max(2, round(length))
    if (end > validation_start or not _has_time_for_long_generation(search)) and search.has_elite.any():
        start_rounding(search)
        return
    search.phase_end = end - max(1, int(_SELECTING_SHARE * length))
    search.next_phase_end = end
    fresh_islands = search.settings.islands - len(parents)
    _start_generation(search, parents + [[]] * fresh_islands)


def _has_time_for_long_generation(search: Search) -> bool:
    """Whether a generation and a selection can end before validation. Short episodes always have the time."""
    if not search.has_long_episodes:
        return True
    longest = search.rollouts.longest
    finalists = search.settings.islands * finalists_per_island(search.settings) + 1
    needed = search.schedule.generation_stages(longest) + search.schedule.race_stages(finalists, longest)
    return search.stage + needed <= search.search_stages.stop - validation_stages(search)


def _epoch_stages(search: Search, validation_start: int) -> float:
    """Shares out the stages that are left among the epochs that are left."""
    if search.is_full_size:
        shrink_share = search.settings.shrink_share if len(search.sizes) > 1 else 0
        shrinking_start = validation_start - (validation_start - search.search_stages.start) * shrink_share
        return (shrinking_start - search.stage) / (_FULL_SIZE_EPOCHS - search.epoch)
    even_share = (validation_start - search.stage) / (search.size_index + 1)
    # An elite may be small enough to skip some sizes, so all but the last size get more than an even share.
    return even_share * 1.5 if search.size_index > 0 else even_share


def _start_generation(search: Search, parents: Sequence[Sequence[Node]]) -> None:
    """`parents` has an entry for each island."""
    breeder = Breeder(search.grammar, search.x, search.sizes[search.size_index], random.Random(search.rng.bytes(8)))
    population = search.settings.population
    trees = [tree for own_parents in parents for tree in breeder.generation(own_parents, population)]
    islands = [candidate // population for candidate in range(len(trees))]
    search.start_race(Phase.EVOLVING, trees, islands, replayed_seeds=_hard_starts(search))


def _hard_starts(search: Search) -> list[int]:
    """Gives the seeds of the starts on which the leader did worst.

    A rare failure would otherwise be in few races, and the tree that mends it would gain nothing by it.
    """
    if not search.results.size or not search.race.racing.any():
        return []
    worst_first = search.results[search.race.ranking()[0]].argsort(kind="stable")
    return search.rollouts.seeds[worst_first[: search.settings.hard_starts]].tolist()


def _evolve(search: Search) -> None:
    # The survivors of a cut may already have played the next heat.
    while _has_played_heat(search) and search.race.cuts + 1 < search.settings.heats:
        search.score(search.race.halved())
    is_generation_over = _has_played_heat(search)
    if is_generation_over:
        leader = search.race.ranking()[0]
        search.generations += 1
        search.leader_return = float(np.float32(search.returns[leader].mean()))
        show_until_there_is_an_elite(search, search.rollouts.trees.root(leader))
    islands = range(search.settings.islands)
    if _is_time_to_select(search, is_generation_over):
        finalists = [candidate for island in islands for candidate in _finalists(search, island)]
        _start_selecting(
            search, search.trees(finalists), search.race.group[finalists].tolist(), end=search.next_phase_end
        )
    elif is_generation_over:
        _start_generation(search, [_parents(search, island) for island in islands])


def _is_time_to_select(search: Search, is_generation_over: bool) -> bool:
    is_time_up = search.stage >= search.phase_end
    if search.has_long_episodes:
        has_bred_enough = is_time_up and search.generations % _LONG_EPOCH_GENERATIONS == 0
        return is_generation_over and (has_bred_enough or not _has_time_for_long_generation(search))
    # Finalists that have not played would be chosen blindly, so a small budget gets fewer epochs.
    is_blind = search.has_third_rules and search.is_full_size and search.generations <= search.epoch
    return is_time_up and not is_blind


def _has_played_heat(search: Search) -> bool:
    """Each cut doubles the episodes that the survivors must play."""
    return search.has_played(search.settings.episodes * 2**search.race.cuts)


def _parents(search: Search, island: int) -> list[Node]:
    """Gives the island's best quarter."""
    ranking = search.race.ranking(island)
    all_did_alike = np.ptp(search.race.score[ranking]) == 0
    has_inherited = search.has_third_rules and search.finished_searches == 0 and search.has_elite.all()
    if all_did_alike and search.epoch == 0 and (has_inherited or not search.has_elite[search.size_index]):
        # The island has never done better and has nothing to climb, so it starts afresh.
        return []
    return search.trees(ranking[: max(2, len(ranking) // 4)])


def _finalists(search: Search, island: int) -> list[int]:
    count = finalists_per_island(search.settings)
    # An island's first slots hold the last generation's best, which had a whole race.
    first_slot = island * search.settings.population
    proven = range(first_slot, first_slot + count // 2 + 1)
    without_repeats = dict.fromkeys([*proven, *search.race.ranking(island)])
    return list(without_repeats)[:count]


# Selecting.


def _start_selecting(search: Search, trees: list[Node], islands: list[int], end: int) -> None:
    if search.has_elite[search.size_index]:
        # The elite comes first, so that it wins a tie. It is a group of its own.
        trees = [search.elites.root(search.size_index), *trees]
        islands = [search.settings.islands, *islands]
    if search.rule is not None and search.is_full_size and search.rule not in trees:
        last_slot = len(search.race.group) - 1
        trees = [*trees[:last_slot], search.rule]
        islands = [*islands[:last_slot], search.settings.islands + 1]
    search.phase_end = search.next_phase_end = end
    search.start_race(Phase.SELECTING, trees, islands)


def _select(search: Search) -> None:
    is_time_up = search.stage >= search.phase_end and search.has_played(1)
    # The teacher labels a long episode while its imitations play one.
    is_labelling = search.has_long_episodes and search.epoch == -1 and not search.has_played(1)
    if is_time_up or search.has_played(STARTS) or (search.race.racing.sum() <= 1 and not is_labelling):
        _end_epoch(search)
    else:
        search.race = search.race.thinned(search.results, by_group=False)


def _end_epoch(search: Search) -> None:
    elite = make_leader_the_elite(search)
    if search.is_full_size:
        search.epoch += 1
        search.sample = search.x
        if search.epoch < _FULL_SIZE_EPOCHS:
            _start_epoch(search, _surviving_islands(search, elite))
            return
    smaller = [index for index, size in enumerate(search.sizes) if size < size_of(elite)]
    if not smaller:
        start_rounding(search)
        return
    search.size_index = smaller[-1]
    parents = [elite]
    if search.schedule.imitates:
        parents.append(imitation(search, search.sizes[search.size_index]))
    half_of_the_islands = (search.settings.islands + 1) // 2
    _start_epoch(search, [parents] * half_of_the_islands)


def _surviving_islands(search: Search, elite: Node) -> list[list[Node]]:
    """Gives the parents of the next epoch at the full size, which are the better half of the islands.

    The other islands start afresh, except in the first and the last epoch, when they start from the elite.
    """
    islands = search.settings.islands
    ranking = search.race.ranking()
    if islands == 1:
        return [[elite, *search.trees(ranking[1:3])]]
    best_first = [group for group in dict.fromkeys(search.race.group[ranking].tolist()) if group < islands]
    parents = [search.trees(search.race.ranking(island)) for island in best_first[: islands // 2]]
    if search.epoch in (0, _FULL_SIZE_EPOCHS - 1):
        parents += [[elite]] * (islands - len(parents))
    return parents
