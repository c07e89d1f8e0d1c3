"""Keeps the best tree of each size, and chooses the policies from among them."""

from collections.abc import Sequence

from jaxdaw.agents.tree_search.race import LEAST_EPISODES, is_clear
from jaxdaw.agents.tree_search.rounding import SLACKS, rounded
from jaxdaw.agents.tree_search.search import Search
from jaxdaw.agents.tree_search.selection import Scored, best_of_each_size, roundest_of_each_group
from jaxdaw.agents.tree_search.state import Phase
from jaxdaw.agents.tree_search.teaching import imitation, look_for_rule
from jaxdaw.networks.trees.plain import Node, size_of


def make_leader_the_elite(search: Search) -> Node:
    leader = search.race.ranking()[0]
    elite = search.tidied_tree(leader)
    if search.is_full_size:
        _compare_with_rule(search, leader)
    if search.has_long_episodes and search.epoch == -1:
        # Only now has the teacher labelled whole episodes.
        look_for_rule(search)
        search.is_rule_beaten = False
        is_inherited = search.race.group[leader] == search.settings.islands
        elite = elite if is_inherited else search.rule or imitation(search, search.sizes[-1])
    elites = [search.elites.root(index) for index in range(len(search.sizes))]
    elites[search.size_index] = elite
    search.elites = search.elites.holding(elites)
    search.has_elite[search.size_index] = True
    if search.finished_searches == 0:
        # Elites of different sizes have not been compared, so the larger is taken to be the better.
        _choose_policies(search, [Scored(elites[index], score=index) for index in search.elite_indices()], tolerance=0)
    return elite


def show_until_there_is_an_elite(search: Search, tree: Node) -> None:
    if not search.has_elite[-1]:
        _choose_policies(search, [Scored(tree, score=0)], tolerance=0)


def finish(search: Search) -> None:
    """Ends the search, in whichever phase it is, and chooses its policies."""
    if search.phase == Phase.FINISHED:
        return
    if search.phase == Phase.CONFIRMING:
        _choose_validated_policies(search, search.race.ranking())
    elif search.phase == Phase.ROUNDING:
        _choose_validated_policies(search, roundest(search))
    else:
        _choose_unvalidated_policies(search)
    if search.rule is not None:
        _keep_rule_unless_beaten(search, search.rule)
    search.finished_searches += 1
    search.start_race(Phase.FINISHED, [search.policies.root(-1)], groups=[])


def _keep_rule_unless_beaten(search: Search, rule: Node) -> None:
    """A tree that only seems as good may have been lucky, or may lack a branch that no episode took."""
    if search.phase == Phase.CONFIRMING:
        main = search.policies.root(-1)
        _compare_with_rule(search, next(each for each in search.race.ranking() if search.tidied_tree(each) == main))
    if not search.is_rule_beaten:
        smaller = [search.policies.root(index) for index, size in enumerate(search.sizes) if size < size_of(rule)]
        search.policies = search.policies.holding([*smaller, *[rule] * (len(search.sizes) + 1 - len(smaller))])


def _compare_with_rule(search: Search, candidate: int) -> None:
    """A tolerance counts in favour of a candidate that is smaller than the rule."""
    rule = next((each for each in search.race.ranking() if search.rollouts.trees.root(each) == search.rule), None)
    if search.rule is None or rule is None:
        return
    if not search.race.racing[rule]:
        search.is_rule_beaten = True
    elif search.has_played(LEAST_EPISODES):
        is_smaller = size_of(search.rollouts.trees.root(candidate)) < size_of(search.rule)
        slack = is_smaller * search.settings.tolerance * abs(search.race.score[rule])
        search.is_rule_beaten = bool(is_clear(search.results[[candidate]] - search.results[[rule]] + slack)[0])


def _choose_validated_policies(search: Search, candidates: list[int]) -> None:
    # If no start has been played yet, the later group is taken to be the better, since its tree is the larger.
    scores = search.race.score if search.has_played(1) else search.race.group
    scored = [Scored(search.tidied_tree(candidate), scores[candidate]) for candidate in candidates]
    if search.has_third_rules:
        scored = [
            each._replace(returns=returns) for each, returns in zip(scored, search.results[candidates], strict=True)
        ]
    _choose_policies(search, scored, search.settings.tolerance)


def _choose_unvalidated_policies(search: Search) -> None:
    """A search that had too few steps to reach its validation rounds its elites by the least slack."""
    if search.phase == Phase.SELECTING or not search.has_elite.any():
        make_leader_the_elite(search)
    scored = [
        Scored(rounded(search.elites.root(index), search.grammar, search.sample, SLACKS[-1]), score=index)
        for index in search.elite_indices()
    ]
    _choose_policies(search, scored, tolerance=0)


def _choose_policies(search: Search, candidates: Sequence[Scored], tolerance: float) -> None:
    trees = best_of_each_size(candidates, search.sizes, tolerance)
    main = trees[-1]
    search.policies = search.policies.holding([*trees, main])


def roundest(search: Search) -> list[int]:
    return roundest_of_each_group(search.race, search.settings.tolerance, has_scores=search.has_played(1))
