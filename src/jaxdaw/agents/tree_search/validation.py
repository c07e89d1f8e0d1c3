"""The last two phases of a search, which round the elites and then compare them on new starts."""

import numpy as np

from jaxdaw.agents.tree_search.elites import finish, roundest
from jaxdaw.agents.tree_search.rollouts import STARTS
from jaxdaw.agents.tree_search.rounding import SLACKS, rounded
from jaxdaw.agents.tree_search.search import Search
from jaxdaw.agents.tree_search.state import Phase
from jaxdaw.networks.trees.plain import Node

# The most of a search that validation takes.
_VALIDATION_SHARE = 0.15
# The share of validation that rounding takes.
_ROUNDING_SHARE = 0.6


def validation_stages(search: Search) -> int:
    """Short episodes finish every start long before validation's share of the search has passed."""
    episodes = max(np.isfinite(search.rollouts.returns).sum(), 1)
    episode_steps = search.rollouts.trees.visits.sum() / episodes
    if episode_steps == 0:
        episode_steps = np.inf
    steps = (len(SLACKS) + 1) * len(search.sizes) * STARTS * episode_steps
    needed = 2 + steps / search.settings.envs / search.settings.stage_ticks
    least = 2 * search.schedule.stages(search.rollouts.longest) if search.has_long_episodes else 2
    return max(least, round(min(_VALIDATION_SHARE * len(search.search_stages), needed)))


def start_rounding(search: Search) -> None:
    distinct_elites = dict.fromkeys(search.elites.root(index) for index in search.elite_indices())
    groups: dict[Node, int] = {}
    for group, elite in enumerate(distinct_elites):
        for slack in SLACKS:
            groups.setdefault(rounded(elite, search.grammar, search.sample, slack), group)
    search.next_phase_end = search.search_stages.stop
    search.phase_end = search.stage + int(_ROUNDING_SHARE * (search.next_phase_end - search.stage))
    if search.has_long_episodes:
        search.phase_end = min(
            search.phase_end, search.next_phase_end - search.schedule.stages(search.rollouts.longest)
        )
    search.start_race(Phase.ROUNDING, list(groups), list(groups.values()))


def compare_roundings(search: Search) -> None:
    is_time_up = search.stage >= search.phase_end and (search.has_played(1) or not search.has_long_episodes)
    if search.has_played(STARTS) or is_time_up:
        trees = search.trees(roundest(search))
        if search.rule is not None:
            trees.append(search.rule)
        search.start_race(Phase.CONFIRMING, trees, groups=range(len(trees)))
    else:
        search.race = search.race.thinned(search.results, by_group=True)


def confirm(search: Search) -> None:
    if search.has_played(STARTS):
        finish(search)
