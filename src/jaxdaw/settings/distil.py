"""Settings of distilling a tree from a teacher."""

from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Optimiser
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.trees import Cart


@settings_class
class Distil:
    """Trains a teacher, fits a tree to it in rounds, and refines the tree. The three share the run's steps."""

    name: ClassVar[str] = "distil"
    implementation: ClassVar[str] = "jaxdaw.agents.distil:DistilAgent"
    offline_implementation: ClassVar[str] = "jaxdaw.agents.logged_tree:LoggedTreeAgent"
    learns_from_data: ClassVar[bool] = True
    parts: ClassVar[tuple[str, ...]] = ("actor", "critic", "optimiser", "learning_rate", "teacher")
    policy_parts: ClassVar[tuple[str, ...]] = ("actor",)
    often_changed: ClassVar[str] = "rounds teacher_share refine_share tree.max_nodes tree.max_depth"
    envs_setting: ClassVar[str] = "agent.teacher.envs"
    tiny: ClassVar[dict[str, Any]] = {
        "teacher": PPO.tiny,
        "teacher_share": 0.25,
        "refine_share": 0.6,
        "rounds": 2,
        "samples": 16,
        "tree.max_depth": 2,
    }

    teacher_share: float = setting(0.6, "The share of the steps that train the teacher.", above=0, below=1)
    refine_share: float = setting(0.25, "The share that refine the tree. Imitation gets the rest.", at_least=0, below=1)
    rounds: int = setting(8, "Rounds of imitation. The teacher plays the first.", at_least=1, at_most=10_000)
    samples: int = setting(150_000, "The tree is fitted to at most this many, the latest.", at_least=1, at_most=2**30)
    labels: Literal["chances", "greedy"] = setting(
        "greedy", "Fit the teacher's chances of discrete actions, or only its greedy choice: chances or greedy."
    )
    tree: Cart = setting(Cart(), "The tree.")
    teacher: PPO = setting(PPO(), "The teacher. Refinement takes over its critic, rollouts and losses.")

    def check(self) -> None:
        if not isinstance(self.teacher.memory, NoMemory):
            raise InputError("teacher.memory is set, but a tree cannot imitate a memory. Set it to none.")
        if self.teacher.shared_trunk:
            raise InputError("teacher.shared_trunk is on, but the tree takes over the critic alone. Turn it off.")
        if self.teacher_share + self.refine_share >= 1:
            raise InputError(
                f"teacher_share is {self.teacher_share} and refine_share is {self.refine_share}, which leaves "
                "no steps for imitation. Lower either."
            )

    @property
    def envs(self) -> int:
        return self.teacher.envs

    @property
    def memory_hints(self) -> dict[str, str]:
        own = {"visited": "agent.samples", "student.learner.actor": "agent.tree.max_nodes"}
        return own | {k: hint.replace("agent.", "agent.teacher.") for k, hint in self.teacher.memory_hints.items()}

    def refinement(self) -> dict[str, Any]:
        """How the PPO that refines the tree differs from the teacher's."""
        return {
            "actor": self.tree,
            "actor_optimiser": Optimiser(learning_rate=1e-3, final_rate_share=0.02),
            "rollout_doublings": 0,
            "accumulate": 1,
            "batch_doublings": 0,
            "plateau_share": None,
            "averaged_share": None,
        }
