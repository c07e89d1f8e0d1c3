"""Distils a teacher into a tree, in three stages.

1. Teaching: PPO trains a teacher, unless the user gave one.
2. Imitation: in each round, CART fits a tree to the teacher's labels for the states visited so far, and that tree
   plays the next round (DAgger, Ross et al. 2011).
3. Refinement: PPO tunes the tree's thresholds and leaves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import is_among
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import Pace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.teacher import Teacher, TrainedTeacher
from jaxdaw.agents.common.tree_fitting import check_tree_fits_actions, tree_features, with_fitted_tree
from jaxdaw.agents.diagnostics.trees import tree_outputs
from jaxdaw.agents.ppo import accumulation
from jaxdaw.agents.ppo.agent import PPOAgent
from jaxdaw.agents.ppo.state import PPOState
from jaxdaw.core.clock import Clock, ticks_in, when
from jaxdaw.core.hyperparams import with_hyperparams
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, blank_percept
from jaxdaw.errors import InputError
from jaxdaw.networks.trees.cart import CartTrees, require_cart
from jaxdaw.policies.actor import hardened
from jaxdaw.policies.protocol import Policy
from jaxdaw.replay.table import Table
from jaxdaw.settings.distil import Distil

_compiled_tree_features = eqx.filter_jit(tree_features)


class Stages(NamedTuple):
    """The stages' bounds, in ticks. A tree is fitted at the end of each round of imitation."""

    teacher_end: Any
    round_ticks: Any
    imitation_end: Any


@dataclass(frozen=True)
class DistilPace:
    """The teacher's pace during teaching, no learning during imitation, and the student's pace during refinement."""

    settings: Distil
    teacher: Pace
    student: Pace
    trains_teacher: bool
    warmup_ticks = 0

    def stages(self, clock: Clock) -> Stages:
        if self.trains_teacher:
            teaching = self.teacher_clock(clock)
            teacher_horizon = teaching.horizon
            teacher_end, _ = self.teacher.budget(teaching._replace(tick=teacher_horizon))
        else:
            teacher_horizon = 0
            teacher_end = 0
        # Rounding the teacher up to whole rollouts must not eat into imitation, which may be far shorter.
        imitation_ticks = clock.horizon - teacher_horizon - clock.ticks_of(self.settings.refine_share)
        round_ticks = _at_least(1, ticks_in(imitation_ticks, self.settings.rounds))
        return Stages(teacher_end, round_ticks, imitation_end=teacher_end + self.settings.rounds * round_ticks)

    def teacher_clock(self, clock: Clock) -> Clock:
        return clock._replace(horizon=_at_least(1, clock.ticks_of(self.settings.teacher_share)))

    def student_clock(self, clock: Clock) -> Clock:
        """The student's clock starts with refinement, and stands at zero until then."""
        start = self.stages(clock).imitation_end + 1
        return Clock(
            tick=_at_least(0, clock.tick - start), envs=clock.envs, horizon=_at_least(1, clock.horizon - start)
        )

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        is_teaching = clock.tick <= self.stages(clock).teacher_end
        teacher_learns = is_teaching & self.teacher.learns_at(self.teacher_clock(clock))
        student_clock = self.student_clock(clock)
        student_learns = (student_clock.tick > 0) & self.student.learns_at(student_clock)
        return teacher_learns | student_learns

    def restarts_at(self, clock: Clock) -> Bool[Array, ""]:
        """Each round of imitation starts whole episodes, so that a tree meets the states that it leads to."""
        teacher_end, round_ticks, imitation_end = self.stages(clock)
        is_imitating = (teacher_end <= clock.tick) & (clock.tick <= imitation_end)
        return is_imitating & ((clock.tick - teacher_end) % round_ticks == 0)

    def budget(self, clock: Clock) -> tuple[int, int]:
        teacher_end, _, imitation_end = map(int, self.stages(clock))
        teacher_clock = self.teacher_clock(clock)._replace(tick=min(clock.tick, teacher_end))
        teacher_ticks, teacher_updates = self.teacher.budget(teacher_clock)
        if clock.tick <= imitation_end + 1:
            return int(max(teacher_ticks, clock.tick)), int(teacher_updates)
        student_ticks, student_updates = self.student.budget(self.student_clock(clock))
        return imitation_end + 1 + int(student_ticks), int(teacher_updates + student_updates)


def _at_least(floor: int, value: Any) -> Any:
    """This is `max` for traced integers too. On the host, a Python integer stays one."""
    return jnp.maximum(floor, value) if isinstance(value, jax.Array) else max(floor, value)


class DistilState(NamedTuple):
    teacher: PPOState
    """Beside a given teacher, this PPO stays untrained. It plays the first round, and holds the statistics."""
    visited: Table
    """The latest percepts of imitation. It is a ring of ticks, each with a row for each environment."""
    student: PPOState


class DistilAgent:
    metrics = PPOAgent.metrics

    def __init__(
        self, settings: Distil, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        check_tree_fits_actions(settings.tree, spaces)
        self.settings = settings
        self.spaces = spaces
        self.fine_tunes = mode.fine_tuning
        self.given_teacher: Teacher | None = parts.get("teacher")
        self.trains_teacher = self.given_teacher is None
        self.teacher = PPOAgent(settings.teacher, spaces, parts, mode)
        student_settings = with_hyperparams(settings.teacher, settings.refinement())
        student_parts = {"critic": parts["critic"]} if "critic" in parts else {}
        self.student = PPOAgent(student_settings, spaces, student_parts)
        self.pace = DistilPace(settings, self.teacher.pace, self.student.pace, self.trains_teacher)
        self.kept_ticks = ticks_in(settings.samples, settings.envs)

    def init(self, key: PRNGKeyArray) -> DistilState:
        visited = Table.empty(blank_percept(self.spaces), self.kept_ticks * self.settings.envs)
        return DistilState(self.teacher.init(key), visited, self.student.init(key))

    def act(self, state: DistilState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[DistilState, Array]:
        def exploring_teacher() -> Array:
            return self.teacher.act(state.teacher, percept, clock, key)[1]

        def greedy_teacher() -> Array:
            return self.teacher.final_policy(state.teacher)(None, percept, None)[1]

        def greedy_tree() -> Array:
            return self.student.final_policy(state.student)(None, percept, None)[1]

        def exploring_tree() -> Array:
            return self.student.act(state.student, percept, clock, key)[1]

        teacher_end, round_ticks, imitation_end = self.pace.stages(clock)
        # An action is chosen before the fit at its tick, so each new tree takes over one tick later.
        tree_start = teacher_end + round_ticks + 1
        # A PPO that was never trained explores through the whole first round.
        greedy_start = teacher_end if self.trains_teacher else tree_start
        starts = jnp.array([greedy_start, tree_start, imitation_end + 1])
        players = [exploring_teacher, greedy_teacher, greedy_tree, exploring_tree]
        return state, jax.lax.switch((clock.tick >= starts).sum(), players)

    def observe(self, state: DistilState, transitions: Transition, clock: Clock) -> DistilState:
        """The two rollouts are written in every stage, which is cheaper than asking, and read only in their own."""
        teacher_end, _, imitation_end = self.pace.stages(clock)
        rows = (clock.tick - teacher_end) % self.kept_ticks * clock.envs + jnp.arange(clock.envs)
        is_imitating = (teacher_end <= clock.tick) & (clock.tick < imitation_end)
        return DistilState(
            teacher=self.teacher.observe(state.teacher, transitions, self.pace.teacher_clock(clock)),
            visited=when(is_imitating, lambda visited: visited.write(rows, transitions.before), state.visited),
            student=self.student.observe(state.student, transitions, self.pace.student_clock(clock)),
        )

    def learn(self, state: DistilState, clock: Clock, key: PRNGKeyArray) -> tuple[DistilState, Metrics]:
        def teach(carry: tuple[PPOState, Metrics]) -> tuple[PPOState, Metrics]:
            return self.teacher.learn(carry[0], self.pace.teacher_clock(clock), key)

        def refine(carry: tuple[PPOState, Metrics]) -> tuple[PPOState, Metrics]:
            return self.student.learn(carry[0], self.pace.student_clock(clock), key)

        is_teaching = clock.tick <= self.pace.stages(clock).teacher_end
        metrics: Metrics = dict.fromkeys(self.metrics, jnp.zeros(()))
        teacher, metrics = when(is_teaching, teach, (state.teacher, metrics))
        student, metrics = when(~is_teaching, refine, (state.student, metrics))
        # The thresholds are in the units of the teacher's statistics, so those stay as they are.
        student = student._replace(normaliser=teacher.normaliser)
        return DistilState(teacher, state.visited, student), metrics

    def stage_ends(self, clock: Clock) -> list[int]:
        teacher_end, round_ticks, imitation_end = map(int, self.pace.stages(clock))
        return list(range(teacher_end + round_ticks, imitation_end + 1, round_ticks))

    def on_stage_end(self, state: DistilState, clock: Clock) -> DistilState:
        """Fits the tree to the teacher's labels for the states visited so far."""
        played_ticks = clock.tick - int(self.pace.stages(clock).teacher_end)
        visited = state.visited.read()
        if self.given_teacher is None:
            teacher = TrainedTeacher(self.teacher.final_policy(state.teacher), greedy=self.settings.labels == "greedy")
            # The whole ring has one shape in every round, so its labelling is compiled once.
            ticks = np.arange(self.kept_ticks)
        else:
            teacher = self.given_teacher
            # This teacher may have a memory, so it sees the ticks in the order in which they were played.
            ticks = np.arange(max(played_ticks - self.kept_ticks, 0), played_ticks) % self.kept_ticks
        stretch = jax.tree.map(lambda leaf: np.reshape(leaf, (self.kept_ticks, -1, *leaf.shape[1:]))[ticks], visited)
        labels = teacher.labels(stretch)[ticks.argsort()]
        if not self.trains_teacher:
            state = self._with_statistics_of(stretch, state)
        filled_rows = min(played_ticks, self.kept_ticks) * clock.envs
        return self._with_new_student(state, visited, labels.reshape(-1, labels.shape[-1])[:filled_rows])

    def _with_statistics_of(self, stretch: Percept, state: DistilState) -> DistilState:
        """An untrained PPO has no statistics of observations, so they are taken from those that were labelled."""
        settings = self.settings.teacher
        normaliser = Normaliser.of_settings(self.spaces, settings)
        if not settings.scales_observations:
            rows = tuple(array.reshape(-1, *array.shape[2:]) for array in stretch.observation)
            normaliser = normaliser.including(rows)
        return state._replace(
            teacher=state.teacher._replace(normaliser=normaliser), student=state.student._replace(normaliser=normaliser)
        )

    def _with_new_student(
        self, state: DistilState, visited: Percept, labels: Float[np.ndarray, "rows outputs"]
    ) -> DistilState:
        """The student gets a tree that is fitted to the first rows of `visited`, and the teacher's critic."""
        teacher = self.teacher.final_policy(state.teacher)
        features = np.asarray(_compiled_tree_features(self.spaces, teacher.normaliser, visited.observation))
        shape = state.student.learner.actor.model
        assert isinstance(shape, CartTrees)
        actor = with_fitted_tree(teacher.actor, shape, features[: len(labels)], labels)
        learner = state.student.learner._replace(actor=actor, critic=state.teacher.learner.critic)
        # The student's episodes are others than the teacher's.
        centre = state.teacher.reward_scale.centre
        if centre is not None:
            centre = centre.in_other_episodes(self.settings.envs)
        reward_scale = state.teacher.reward_scale._replace(centre=centre)
        return state._replace(student=state.student._replace(learner=learner, reward_scale=reward_scale))

    def start_from(self, state: DistilState, source: DistilState) -> DistilState:
        """The source's tree plays until the first fit to the teacher, which trains on."""
        student = self.student.start_from(state.student, source.student)
        teacher = self.teacher.start_from(state.teacher, source.teacher)
        return state._replace(teacher=teacher, student=student)

    def inherits(self, setting: str) -> bool:
        if setting.startswith("teacher."):
            return self.teacher.inherits(setting.removeprefix("teacher."))
        return is_among(setting, "tree")

    def check(self, clock: Clock) -> None:
        require_cart()
        if self.trains_teacher:
            teaching = self.pace.teacher_clock(clock)
            accumulation.require_a_step(
                self.settings.teacher, teaching._replace(tick=teaching.horizon), "agent.teacher"
            )
        imitation_end = int(self.pace.stages(clock).imitation_end)
        if clock.tick > max(clock.horizon, imitation_end) and not self.settings.refine_share:
            raise InputError("refine_share is 0, so this tree is not refined and more steps would do nothing.")

    def untrained_until(self, clock: Clock) -> dict[str, int]:
        return {} if self.fine_tunes else {MAIN_POLICY: self.stage_ends(clock)[0]}

    def reward_warning(self, largest: float, final: bool) -> str | None:
        return self.teacher.reward_warning(largest, final)

    def working_bytes(self) -> int:
        return self.teacher.working_bytes()

    def updates(self, state: DistilState) -> Int[Array, ""]:
        return self.teacher.updates(state.teacher) + self.student.updates(state.student)

    def policies(self, state: DistilState) -> dict[str, Policy]:
        policies: dict[str, Policy] = {MAIN_POLICY: hardened(self.student.final_policy(state.student))}
        if self.trains_teacher:
            policies["teacher"] = self.teacher.final_policy(state.teacher)
        return policies

    def outputs(self, context: EvalContext) -> Outputs:
        teacher_ticks = min(int(self.pace.stages(context.clock).teacher_end), context.clock.tick)
        return tree_outputs(context) | {"teacher_steps": teacher_ticks * self.settings.envs}
