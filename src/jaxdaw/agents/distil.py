"""A tree from a teacher, given or trained by PPO: CART imitates it by DAgger (Ross et al. 2011), and PPO refines."""

import dataclasses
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
from jaxdaw.agents.common.teacher import Teacher, labels_of
from jaxdaw.agents.diagnostics.trees import tree_outputs
from jaxdaw.agents.ppo import PPOAgent, PPOState
from jaxdaw.core.clock import Clock, ticks_in, when
from jaxdaw.core.hyperparams import with_hyperparams
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, Transition, blank_percept
from jaxdaw.errors import InputError
from jaxdaw.networks.trees.cart import CartTrees, require_cart
from jaxdaw.networks.trees.features import signed_features
from jaxdaw.policies.actor import ActorPolicy, hardened
from jaxdaw.policies.protocol import Policy
from jaxdaw.replay.table import Table
from jaxdaw.settings.distil import Distil

# Keeps an action that no sample in a leaf took within reach of refinement.
_LEAST_CHANCE = 1e-2


class Stages(NamedTuple):
    """In ticks. The tree is fitted at the end of each round of imitation."""

    teacher_end: Any
    round_ticks: Any
    imitation_end: Any


@dataclass(frozen=True)
class DistilPace:
    settings: Distil
    teacher: Pace
    student: Pace
    trains_teacher: bool
    warmup_ticks = 0

    def stages(self, clock: Clock) -> Stages:
        settings, teaching = self.settings, self.teacher_clock(clock)
        teacher_end = self.teacher.budget(teaching._replace(tick=teaching.horizon))[0] * self.trains_teacher
        # Rounding the teacher up to whole rollouts must not eat into imitation, which may be far shorter.
        spare = clock.horizon - teaching.horizon * self.trains_teacher - clock.ticks_of(settings.refine_share)
        round_ticks = _at_least(1, ticks_in(spare, settings.rounds))
        return Stages(teacher_end, round_ticks, teacher_end + settings.rounds * round_ticks)

    def teacher_clock(self, clock: Clock) -> Clock:
        return clock._replace(horizon=_at_least(1, clock.ticks_of(self.settings.teacher_share)))

    def student_clock(self, clock: Clock) -> Clock:
        start = self.stages(clock).imitation_end + 1
        return Clock(_at_least(0, clock.tick - start), clock.envs, _at_least(1, clock.horizon - start))

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        teaching = (clock.tick <= self.stages(clock).teacher_end) & self.teacher.learns_at(self.teacher_clock(clock))
        refining = self.student_clock(clock)
        return teaching | ((refining.tick > 0) & self.student.learns_at(refining))

    def restarts_at(self, clock: Clock) -> Bool[Array, ""]:
        """Each round of imitation starts whole episodes, so that a tree meets the states that it leads to."""
        teacher_end, round_ticks, imitation_end = self.stages(clock)
        imitating = (teacher_end <= clock.tick) & (clock.tick <= imitation_end)
        return imitating & ((clock.tick - teacher_end) % round_ticks == 0)

    def budget(self, clock: Clock) -> tuple[int, int]:
        teacher_end, _, imitation_end = map(int, self.stages(clock))
        ticks, updates = self.teacher.budget(self.teacher_clock(clock)._replace(tick=min(clock.tick, teacher_end)))
        if clock.tick <= imitation_end + 1:
            return int(max(ticks, clock.tick)), int(updates)
        ticks, more = self.student.budget(self.student_clock(clock))
        return imitation_end + 1 + int(ticks), int(updates + more)


def _at_least(floor: int, value: Any) -> Any:
    """`max` for Python's ints and traced ones alike."""
    return floor + (value - floor) * (value > floor)


class DistilState(NamedTuple):
    teacher: PPOState
    visited: Table
    student: PPOState


class DistilAgent:
    metrics = PPOAgent.metrics

    def __init__(
        self, settings: Distil, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        if settings.tree.per_action and not isinstance(spaces.action, Box):
            raise InputError("agent.tree.per_action needs continuous actions. Turn it off.")
        self.settings, self.spaces, self.fine_tunes = settings, spaces, mode.fine_tuning
        # Beside a given teacher, the PPO stays untrained. It plays the first round, and holds the statistics.
        self.given: Teacher | None = parts.get("teacher")
        self.teacher = PPOAgent(settings.teacher, spaces, parts)
        refining = with_hyperparams(settings.teacher, settings.refinement())
        self.student = PPOAgent(refining, spaces, {name: part for name, part in parts.items() if name == "critic"})
        self.pace = DistilPace(settings, self.teacher.pace, self.student.pace, self.given is None)
        self.kept_ticks = ticks_in(settings.samples, settings.envs)

    def init(self, key: PRNGKeyArray) -> DistilState:
        visited = Table.empty(blank_percept(self.spaces), self.kept_ticks * self.settings.envs)
        return DistilState(self.teacher.init(key), visited, self.student.init(key))

    def act(self, state: DistilState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[DistilState, Array]:
        teacher_end, round_ticks, imitation_end = self.pace.stages(clock)
        # An action is chosen before the fit at its tick, so each new tree takes over one tick later.
        first_fit = teacher_end + round_ticks + 1
        starts = teacher_end if self.given is None else first_fit, first_fit, imitation_end + 1
        stage = (clock.tick >= jnp.array(starts)).sum()
        choices = [
            lambda: self.teacher.act(state.teacher, percept, clock, key)[1],
            lambda: self.teacher.final_policy(state.teacher)(None, percept, None)[1],
            lambda: self.student.final_policy(state.student)(None, percept, None)[1],
            lambda: self.student.act(state.student, percept, clock, key)[1],
        ]
        return state, jax.lax.switch(stage, choices)

    def observe(self, state: DistilState, transitions: Transition, clock: Clock) -> DistilState:
        """The two rollouts are written in every stage, which is cheaper than asking, and read only in their own."""
        teacher_end, _, imitation_end = self.pace.stages(clock)
        rows = (clock.tick - teacher_end) % self.kept_ticks * clock.envs + jnp.arange(clock.envs)
        imitating = (teacher_end <= clock.tick) & (clock.tick < imitation_end)
        return DistilState(
            self.teacher.observe(state.teacher, transitions, self.pace.teacher_clock(clock)),
            when(imitating, lambda visited: visited.write(rows, transitions.before), state.visited),
            self.student.observe(state.student, transitions, self.pace.student_clock(clock)),
        )

    def learn(self, state: DistilState, clock: Clock, key: PRNGKeyArray) -> tuple[DistilState, Metrics]:
        def teach(carry: tuple[PPOState, Metrics]) -> tuple[PPOState, Metrics]:
            return self.teacher.learn(carry[0], self.pace.teacher_clock(clock), key)

        def refine(carry: tuple[PPOState, Metrics]) -> tuple[PPOState, Metrics]:
            return self.student.learn(carry[0], self.pace.student_clock(clock), key)

        teaching = clock.tick <= self.pace.stages(clock).teacher_end
        teacher, metrics = when(teaching, teach, (state.teacher, dict.fromkeys(self.metrics, jnp.zeros(()))))
        student, metrics = when(~teaching, refine, (state.student, metrics))
        # The thresholds are in the units of the teacher's statistics, so those stay as they are.
        student = student._replace(normaliser=teacher.normaliser)
        return DistilState(teacher, state.visited, student), metrics

    def stage_ends(self, clock: Clock) -> list[int]:
        teacher_end, round_ticks, imitation_end = map(int, self.pace.stages(clock))
        return list(range(teacher_end + round_ticks, imitation_end + 1, round_ticks))

    def untrained_until(self, clock: Clock) -> dict[str, int]:
        return {} if self.fine_tunes else {MAIN_POLICY: self.stage_ends(clock)[0]}

    def on_stage_end(self, state: DistilState, clock: Clock) -> DistilState:
        """Fits the tree to the teacher's answers at all the states visited so far."""
        played, envs = clock.tick - int(self.pace.stages(clock).teacher_end), clock.envs
        count, visited = min(played, self.kept_ticks) * envs, state.visited.read()
        if self.given is None:
            labels = labels_of(
                self.teacher.final_policy(state.teacher), visited, greedy=self.settings.labels == "greedy"
            )
        else:
            state, labels = self._asking(self.given, state, played)
        teacher, learner = self.teacher.final_policy(state.teacher), state.student.learner
        features, labels = (np.asarray(x)[:count] for x in (_features(teacher, visited, self.spaces), labels))
        blank = learner.actor.model
        assert isinstance(blank, CartTrees)
        tree = blank.fitted(features, labels)
        if isinstance(self.spaces.action, Choices):
            tree = dataclasses.replace(tree, leaves=np.log(tree.leaves + _LEAST_CHANCE))
        actor = eqx.tree_at(lambda actor: actor.model, teacher.actor, tree)
        learner = learner._replace(actor=actor, critic=state.teacher.learner.critic)
        return state._replace(student=state.student._replace(learner=learner, reward_scale=state.teacher.reward_scale))

    def _asking(self, teacher: Teacher, state: DistilState, played: int) -> tuple[DistilState, np.ndarray]:
        """A given teacher's labels by row, and the state with statistics of the observations that it labelled."""
        ticks, visited = np.arange(max(played - self.kept_ticks, 0), played) % self.kept_ticks, state.visited.read()
        in_order = jax.tree.map(lambda x: np.reshape(x, (self.kept_ticks, -1, *x.shape[1:]))[ticks], visited)
        labels = teacher.labels(in_order)[ticks.argsort()]
        normaliser, settings = Normaliser.of_settings(self.spaces, self.settings.teacher), self.settings.teacher
        if settings.normalise_observations and not settings.scales_observations:
            normaliser = normaliser.including(tuple(x.reshape(-1, *x.shape[2:]) for x in in_order.observation))
        learners = (each._replace(normaliser=normaliser) for each in (state.teacher, state.student))
        return DistilState(next(learners), state.visited, next(learners)), labels.reshape(-1, labels.shape[-1])

    def start_from(self, state: DistilState, source: DistilState) -> DistilState:
        """The source's tree plays until the first fit to the teacher, which trains on."""
        student = self.student.start_from(state.student, source.student)
        return state._replace(teacher=self.teacher.start_from(state.teacher, source.teacher), student=student)

    def inherits(self, setting: str) -> bool:
        of_teacher = setting.startswith("teacher.") and self.teacher.inherits(setting.removeprefix("teacher."))
        return of_teacher or is_among(setting, "tree")

    def check(self, clock: Clock) -> None:
        require_cart()
        imitation_end = int(self.pace.stages(clock).imitation_end)
        if clock.tick > max(clock.horizon, imitation_end) and not self.settings.refine_share:
            raise InputError("refine_share is 0, so this tree is not refined and more steps would do nothing.")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        return self.teacher.reward_warning(largest, final)

    def working_bytes(self) -> int:
        return self.teacher.working_bytes()

    def updates(self, state: DistilState) -> Int[Array, ""]:
        return self.teacher.updates(state.teacher) + self.student.updates(state.student)

    def policies(self, state: DistilState) -> dict[str, Policy]:
        student, teacher = self.student.final_policy(state.student), self.teacher.final_policy(state.teacher)
        return {MAIN_POLICY: hardened(student), **({"teacher": teacher} if self.given is None else {})}

    def outputs(self, context: EvalContext) -> Outputs:
        teacher_end = min(int(self.pace.stages(context.clock).teacher_end), context.clock.tick)
        return tree_outputs(context) | {"teacher_steps": teacher_end * self.settings.envs}


@eqx.filter_jit
def _features(teacher: ActorPolicy, visited: Percept, spaces: Spaces) -> Float[Array, "rows features"]:
    return signed_features(spaces.observation, teacher.normaliser(visited.observation))
