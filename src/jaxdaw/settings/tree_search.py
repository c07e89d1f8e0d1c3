"""Settings of choosing a small tree by its return."""

from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.ppo import PPO

EPISODE_STEPS = 5000
# Each size is a policy, and takes a share of the search.
_SIZES = (1, 3, 5, 7, 9, 11, 13, 15, 19, 23, 31, 47, 63, 95, 127, 191)


@settings_class
class TreeSearch:
    """Evolves trees on the same starts, shrinks the best to each smaller size, and rounds their constants."""

    name: ClassVar[str] = "tree-search"
    implementation: ClassVar[str] = "jaxdaw.agents.tree_search.agent:TreeSearchAgent"
    offline_implementation: ClassVar[str] = "jaxdaw.agents.logged_tree:LoggedTreeAgent"
    learns_from_data: ClassVar[bool] = True
    parts: ClassVar[tuple[str, ...]] = ("teacher",)
    searches_on: ClassVar[bool] = True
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

    max_nodes: int = setting(31, "The most tests plus leaves.", at_least=1, at_most=255)
    max_depth: int = setting(10, "The most tests from the root to a leaf.", at_least=1, at_most=30)
    terms: int = setting(1, "The most features in a test.", at_least=1, at_most=16)
    leaves: Literal["constant", "linear"] = setting("constant", "What a continuous action is: constant or linear.")
    leaf_terms: int = setting(2, "The most features in each number of a linear leaf.", at_least=1, at_most=16)
    tolerance: float = setting(
        0.002, "The share of the return that fewer nodes, or fewer digits, may cost.", at_least=0, at_most=1
    )
    shrink_share: float = setting(0.35, "The share of the seasons that goes to smaller sizes.", at_least=0, below=1)
    envs: int = setting(256, "Parallel copies of the environment for each seed.", at_least=1, at_most=2**16)
    islands: int = setting(8, "Populations that evolve apart. The worse half restarts.", at_least=1, at_most=256)
    population: int = setting(32, "Trees on each island.", at_least=4, at_most=1024)
    episodes: int = setting(1, "The fewest that each tree plays in a generation.", at_least=1, at_most=256)
    heats: int = setting(1, "In each further heat, the better half plays twice as many.", at_least=1, at_most=8)
    hard_starts: int = setting(
        0, "A generation replays this many starts on which the last one's leader did worst.", at_least=0, at_most=64
    )
    stage_ticks: int = setting(1024, "Ticks between looks at the results.", at_least=1, at_most=2**16)
    episode_steps: int = setting(
        EPISODE_STEPS, "The most of an episode that a tree is judged on.", at_least=1, at_most=2**30
    )
    teacher_share: float | None = setting(
        None, "The share of the steps in which PPO trains a teacher, if the run is given none.", above=0, at_most=0.9
    )
    rounds: int = setting(8, "Rounds of imitating a teacher, before the search.", at_least=1, at_most=32)
    samples: int = setting(40_000, "About how many steps the teacher labels, in all.", at_least=1, at_most=2**24)
    teacher: PPO = setting(PPO(), "That PPO.")

    def check(self) -> None:
        if not isinstance(self.teacher.memory, NoMemory):
            raise InputError("teacher.memory is set, but a tree cannot imitate a memory. Set it to none.")

    @property
    def sizes(self) -> tuple[int, ...]:
        """A tree with n tests has 2n + 1 nodes."""
        largest = self.max_nodes - 1 + self.max_nodes % 2
        return (*(size for size in _SIZES if size < largest), largest)

    @property
    def depth(self) -> int:
        return max(1, min(self.max_depth, self.sizes[-1] // 2))

    @property
    def spare_policies(self) -> tuple[str, ...]:
        return tuple(f"nodes-{size}" for size in self.sizes)

    @property
    def memory_hints(self) -> dict[str, str]:
        return {"lessons": "agent.samples", "recent": "agent.stage_ticks", "track": "agent.population"}
