"""Settings of distilling a tree from a teacher."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, field_names, inert, inert_inside, prefixed
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Optimiser
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.shared import FITTED_ONCE, GIVEN_TEACHER, TEACHER_STAYS_SOFT
from jaxdaw.settings.trees import Cart

_ONLY_FOR_TRAINING_A_TEACHER = (
    "teacher_share",
    "labels",
    "teacher.actor_optimiser",
    "teacher.rollout_doublings",
    "teacher.accumulate",
    "teacher.batch_doublings",
    "teacher.plateau_share",
    "teacher.plateau_patience",
    "teacher.plateau_factor",
    "teacher.averaged_share",
    "teacher.shrink_and_perturb",
)


@settings_class
class Distil:
    """Distillation trains a teacher, fits a tree to imitate it, and refines the tree by PPO, all within the steps."""

    name: ClassVar[str] = "distil"
    implementation: ClassVar[str] = "jaxdaw.agents.distil:DistilAgent"
    offline_implementation: ClassVar[str] = "jaxdaw.agents.logged_tree:LoggedTreeAgent"
    learns_from_data: ClassVar[bool] = True
    fits_dataset_once: ClassVar[bool] = True
    has_replay: ClassVar[bool] = False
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
    refine_share: float = setting(
        0.25, "The share of the steps that refine the tree. Imitation gets what is left.", at_least=0, below=1
    )
    rounds: int = setting(
        8,
        "Rounds of imitation (DAgger). The teacher plays the first, and the tree the others.",
        at_least=1,
        at_most=10_000,
    )
    samples: int = setting(
        150_000, "The tree is fitted to at most this many of the latest observations.", at_least=1, at_most=2**30
    )
    labels: Literal["chances", "greedy"] = setting(
        "greedy",
        "What the tree imitates of discrete actions: chances (the teacher's probabilities) or greedy (its choice).",
    )
    tree: Cart = setting(Cart(), "The tree.")
    teacher: PPO = setting(
        PPO(), "The PPO that trains the teacher. Refinement takes over its critic, rollouts and losses."
    )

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

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        tree_rates = ("tree.threshold_rate", "tree.leaf_rate")
        if situation.has_dataset:
            yield from inert(*field_names(self, without=("samples", "tree")), *tree_rates, because=FITTED_ONCE)
            return
        yield from self._inert_in_teacher(situation)
        yield from inert("teacher.actor.harden", "teacher.critic.harden", because=TEACHER_STAYS_SOFT)
        if not self.refine_share:
            yield from inert(*tree_rates, because="refine_share is 0")
        if situation.task.continuous:
            yield Inert("labels", "the actions are continuous")
        if situation.task.continuous == 1:
            yield Inert("tree.per_action", "an action is one number")
        if situation.has_teacher:
            yield from inert(*_ONLY_FOR_TRAINING_A_TEACHER, because=GIVEN_TEACHER)

    def _inert_in_teacher(self, situation: Situation) -> Iterator[Inert]:
        in_teaching = inert_inside(self, "teacher", situation)
        if not self.refine_share:
            yield from in_teaching
            return
        # Refinement goes on training the critic. It takes none of the user's objects but the critic itself, so it
        # reads the settings that the others replace.
        yield from (each for each in in_teaching if not each.name.startswith("teacher.critic"))
        refining = situation._replace(parts=situation.parts & {"critic"})
        yield from prefixed("teacher", self.teacher.inert_in_model("critic", refining))

    @property
    def envs(self) -> int:
        return self.teacher.envs

    @property
    def memory_hints(self) -> dict[str, str]:
        hints = {"visited": "agent.samples", "student.learner.actor": "agent.tree.max_nodes"}
        for array, hint in self.teacher.memory_hints.items():
            hints[array] = hint.replace("agent.", "agent.teacher.")
        return hints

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
