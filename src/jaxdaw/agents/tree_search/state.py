"""What a tree search remembers from one stage to the next. It is all arrays, since it is part of the checkpoint."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxdaw.agents.tree_search.race import Race
from jaxdaw.agents.tree_search.rounding import SLACKS
from jaxdaw.agents.tree_search.schedule import Schedule
from jaxdaw.core.spaces import Spaces
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.sparse import SparseTrees, output_count
from jaxdaw.settings.tree_search import TreeSearch

SAMPLE_ROWS = 512


class Phase(IntEnum):
    """What the candidates are playing for. `phases.py` says how the phases follow one another."""

    INITIALISING = 0
    EVOLVING = 1
    SELECTING = 2
    ROUNDING = 3
    CONFIRMING = 4
    FINISHED = 5


class LabelledRows(NamedTuple):
    """The observations of the initial stages, with the teacher's labels.

    In a search for a `Rule`, a choice that a mask forbids has the label -1.
    """

    x: Float[Array, "samples columns"]
    labels: Float[Array, "samples outputs"]


class Rule(NamedTuple):
    """A given teacher as a tree, if imitation has found one that states it."""

    tree: SparseTrees
    is_found: Bool[Array, ""]
    is_beaten: Bool[Array, ""]
    """Whether the best tree was clearly ahead of it, when they were last compared on enough episodes."""


class SearchState(NamedTuple):
    seed: UInt32[Array, ""]
    """With the tick, it seeds the host's randomness."""
    phase: Int[Array, ""]
    deadlines: Int[Array, "2"]
    """The stage at which this phase ends, and the stage at which the next one does."""
    epoch: Int[Array, ""]
    """How many epochs this search has finished at the full size. It is -1 while imitation's trees are compared."""
    size_index: Int[Array, ""]
    """The limit on nodes, as an index into the settings' `sizes`."""
    generations: Int[Array, ""]
    finished_searches: Int[Array, ""]
    race: Race
    elites: SparseTrees
    """The best tree so far of each size that `has_elite`."""
    has_elite: Bool[Array, " sizes"]
    policies: SparseTrees
    """The trees that are evaluated and saved: one for each size, and then the main one."""
    leader_return: Float[Array, ""]
    """The best mean return in the latest generation."""
    sample: Float[Array, "rows columns"]
    """Observations from the latest selection at the full size, by which trees are rounded.

    If episodes are long, they are from all parts of one, and give mutations their scale too.
    """
    labelled: LabelledRows | None
    rule: Rule | None

    @staticmethod
    def initial(schedule: Schedule, spaces: Spaces, seed: UInt32[Array, ""]) -> "SearchState":
        settings = schedule.settings
        sizes = len(settings.sizes)
        slots = most_candidates(settings)
        labelled = None
        if schedule.imitates:
            rows = schedule.initial_stages * schedule.stage_rows
            labelled = LabelledRows(jnp.zeros((rows, spaces.size)), jnp.zeros((rows, flat_width(spaces.action))))
        rule = None
        if schedule.has_given_teacher and spaces.rules >= 3:
            rule = Rule(blank_trees(1, settings, spaces), is_found=jnp.array(False), is_beaten=jnp.array(False))
        return SearchState(
            seed=seed,
            phase=jnp.int32(Phase.INITIALISING),
            deadlines=jnp.zeros(2, jnp.int32),
            epoch=jnp.int32(0),
            size_index=jnp.int32(sizes - 1),
            generations=jnp.int32(0),
            finished_searches=jnp.int32(0),
            race=Race.empty(slots),
            elites=blank_trees(sizes, settings, spaces),
            has_elite=jnp.zeros(sizes, bool),
            policies=blank_trees(sizes + 1, settings, spaces),
            leader_return=jnp.float32(jnp.nan),
            sample=jnp.zeros((SAMPLE_ROWS, spaces.size)),
            labelled=labelled,
            rule=rule,
        )


def blank_trees(count: int, settings: TreeSearch, spaces: Spaces) -> SparseTrees:
    """Makes room for `count` trees of the largest size."""
    leaf_terms = settings.leaf_terms if settings.leaves == "linear" else 1
    return SparseTrees.blank(
        count, nodes=settings.sizes[-1], terms=settings.terms, outputs=output_count(spaces), leaf_terms=leaf_terms
    )


def most_candidates(settings: TreeSearch) -> int:
    """Counts the trees in the largest race of any phase."""
    evolving = settings.islands * settings.population
    selecting = settings.islands * finalists_per_island(settings) + 1
    rounding = len(SLACKS) * len(settings.sizes)
    imitating = settings.rounds
    return max(evolving, selecting, rounding, imitating)


def finalists_per_island(settings: TreeSearch) -> int:
    return min(max(3, 10 // settings.islands), settings.population)
