"""Settings of choosing a small tree by its return."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, field_names, inert, inert_inside
from jaxdaw.settings.episodes import LONGEST_EPISODE
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.shared import FITTED_ONCE, GIVEN_TEACHER, TEACHER_STAYS_SOFT

# Each size is a policy, and takes a share of the search.
_SIZES = (1, 3, 5, 7, 9, 11, 13, 15, 19, 23, 31, 47, 63, 95, 127, 191)


@settings_class
class TreeSearch:
    """Tree search evolves small trees by their return, prunes the best to each smaller size, and rounds its numbers."""

    name: ClassVar[str] = "tree-search"
    implementation: ClassVar[str] = "jaxdaw.agents.tree_search.agent:TreeSearchAgent"
    offline_implementation: ClassVar[str] = "jaxdaw.agents.logged_tree:LoggedTreeAgent"
    learns_from_data: ClassVar[bool] = True
    fits_dataset_once: ClassVar[bool] = True
    learns_in_raw_units: ClassVar[bool] = True
    races: ClassVar[bool] = True
    has_replay: ClassVar[bool] = False
    parts: ClassVar[tuple[str, ...]] = ("teacher",)
    often_changed: ClassVar[str] = "max_nodes terms leaves episodes teacher_share"
    tiny: ClassVar[dict[str, Any]] = {
        "max_nodes": 3,
        "max_depth": 1,
        "envs": 4,
        "islands": 1,
        "population": 4,
        "episodes": 1,
        "heats": 1,
        "stage_ticks": 2,
        "episode_steps": 1,
        "teacher_share": None,
        "rounds": 1,
        "samples": 8,
    }

    max_nodes: int = setting(31, "The most nodes in a tree, counting tests and leaves.", at_least=1, at_most=255)
    max_depth: int = setting(10, "The most tests from the root to a leaf.", at_least=1, at_most=30)
    terms: int = setting(1, "The most features that one test weighs and sums.", at_least=1, at_most=16)
    leaves: Literal["constant", "linear"] = setting(
        "constant", "Whether a leaf's continuous action is constant, or linear in the observation."
    )
    leaf_terms: int = setting(
        2, "The most features that a linear leaf sums for each number of the action.", at_least=1, at_most=16
    )
    tolerance: float = setting(
        0.0, "The share of the return that may be given up for fewer nodes or rounder numbers.", at_least=0, at_most=1
    )
    shrink_share: float = setting(
        0.35,
        "The share of the search that goes to the phases that prune the best tree to smaller sizes.",
        at_least=0,
        below=1,
    )
    envs: int = setting(256, "Parallel copies of the environment for each seed.", at_least=1, at_most=2**16)
    islands: int = setting(
        8,
        "Populations of trees that evolve apart. After each phase, the worse half start afresh.",
        at_least=1,
        at_most=256,
    )
    population: int = setting(32, "Trees on each island.", at_least=4, at_most=1024)
    episodes: int = setting(1, "The fewest episodes that each tree plays in a generation.", at_least=1, at_most=256)
    heats: int = setting(
        1,
        "Rounds of play in a generation. In each after the first, the better half of the trees plays twice as many "
        "episodes.",
        at_least=1,
        at_most=8,
    )
    hard_starts: int = setting(
        0,
        "Each generation also plays this many of the starts on which the last generation's best tree did worst.",
        at_least=0,
        at_most=64,
    )
    stage_ticks: int = setting(
        1024, "Ticks that the trees play before the search reads the results.", at_least=1, at_most=2**16
    )
    episode_steps: int = setting(
        LONGEST_EPISODE, "A tree is judged on at most this many steps of an episode.", at_least=1, at_most=2**30
    )
    teacher_share: float | None = setting(
        None, "The share of the steps in which PPO trains a teacher, if the run is given none.", above=0, at_most=0.9
    )
    rounds: int = setting(8, "Rounds of imitating a teacher, before the search.", at_least=1, at_most=32)
    samples: int = setting(40_000, "About how many steps the teacher labels, in all.", at_least=1, at_most=2**24)
    teacher: PPO = setting(PPO(), "The PPO that trains the teacher.")

    def check(self) -> None:
        if not isinstance(self.teacher.memory, NoMemory):
            raise InputError("teacher.memory is set, but a tree cannot imitate a memory. Set it to none.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        if situation.has_dataset:
            yield from inert(*field_names(self, without=("max_nodes", "max_depth", "samples")), because=FITTED_ONCE)
            return
        if situation.has_teacher:
            yield from inert("teacher_share", "teacher", because=GIVEN_TEACHER)
        elif self.teacher_share is None:
            yield Inert("teacher", "teacher_share is not set")
            yield from inert("rounds", "samples", because="there is no teacher to imitate")
        yield Inert("teacher.envs", "the teacher has the search's own envs")
        yield Inert("teacher.shrink_and_perturb", "the teacher always starts afresh")
        yield from inert("teacher.actor.harden", "teacher.critic.harden", because=TEACHER_STAYS_SOFT)
        yield from inert_inside(self, "teacher", situation)
        if self.leaves == "constant":
            yield Inert("leaf_terms", "leaves is constant")
        if self.max_nodes < 3:
            yield from inert("terms", "max_depth", "shrink_share", because="a tree of one node has no test")
        if not situation.task.boxes and not situation.task.images:
            yield Inert("terms", "only the numbers of a Box are summed, and there are none")

    @property
    def sizes(self) -> tuple[int, ...]:
        """The numbers of nodes for which a tree is kept. They are odd, since a tree with n tests has 2n + 1 nodes."""
        largest = self.max_nodes if self.max_nodes % 2 else self.max_nodes - 1
        smaller = [size for size in _SIZES if size < largest]
        return (*smaller, largest)

    @property
    def depth(self) -> int:
        return max(1, min(self.max_depth, self.sizes[-1] // 2))

    @property
    def spare_policies(self) -> tuple[str, ...]:
        return tuple(f"nodes-{size}" for size in self.sizes)

    @property
    def memory_hints(self) -> dict[str, str]:
        return {"labelled": "agent.samples", "recent": "agent.stage_ticks", "rollouts": "agent.population"}
