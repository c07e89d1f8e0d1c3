"""Tree search as an agent: the compiled program plays trees on a track, and the host chooses them between stages."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.hooks import Restarts, Status
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.teacher import Teacher, TrainedTeacher
from jaxdaw.agents.diagnostics.trees import forest_outputs
from jaxdaw.agents.ppo import PPOAgent, PPOState
from jaxdaw.agents.tree_search.grammar import Grammar
from jaxdaw.agents.tree_search.race import Race
from jaxdaw.agents.tree_search.schedule import Schedule
from jaxdaw.agents.tree_search.search import SAMPLE_ROWS, Search, SearchState, track_size
from jaxdaw.agents.tree_search.track import STARTS, Track
from jaxdaw.agents.tree_search.trade_off import trade_off
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.distributions import Categorical
from jaxdaw.core.hyperparams import with_hyperparams
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, Transition, blank_percept
from jaxdaw.errors import InputError
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.sparse import SparseTrees, output_count, raw_columns
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.tree import TreePolicy, leaf_action
from jaxdaw.replay.table import Table
from jaxdaw.settings.tree_search import EPISODE_STEPS, TreeSearch

MAX_COLUMNS = 4096
_RECENT_TICKS, _FEW_GENERATIONS = 512, 10


class TreeSearchState(NamedTuple):
    track: Track
    recent: Table
    """What a few copies saw lately. It gives mutations their scale, and a teacher something to label."""
    search: SearchState
    teacher: PPOState | None
    outlasted: Int[Array, ""]
    """How many episodes reached `episode_steps`."""


class TreeSearchAgent:
    def __init__(
        self, settings: TreeSearch, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        _check_spaces(settings, spaces)
        self.settings, self.spaces, self.fine_tunes = settings, spaces, mode.fine_tuning
        self.given: Teacher | None = parts.get("teacher")
        self.ppo = None
        if settings.teacher_share is not None and self.given is None:
            self.ppo = PPOAgent(with_hyperparams(settings.teacher, {"envs": settings.envs}), spaces, {})
        self.metrics = PPOAgent.metrics if self.ppo else ("loss",)
        self.pace = Schedule(settings, self.ppo and self.ppo.pace, imitates=bool(self.ppo or self.given))
        self.recent_ticks = ticks_in(_RECENT_TICKS, settings.stage_ticks) * settings.stage_ticks
        self.leaf_terms = settings.leaf_terms * (settings.leaves == "linear")

    def act(
        self, state: TreeSearchState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[TreeSearchState, Array]:
        space, pace = self.spaces.action, self.pace
        track, outputs = state.track.play(raw_columns(percept.observation), percept.first, self.settings.depth)
        action = leaf_action(outputs, space, self.spaces.masked, percept.action_mask)
        choices = [lambda: self._explore(percept, key), lambda: _as_agent(space, action)]
        starts = [(pace.opening(clock) + pace.round_stages) * self.settings.stage_ticks]
        if (ppo := self.ppo) and (teacher := state.teacher):
            choices[0] = lambda: ppo.final_policy(teacher)(None, percept, None)[1]
            choices, starts = (
                [lambda: ppo.act(teacher, percept, clock, key)[1], *choices],
                [pace.teacher_end(clock), *starts],
            )
        return state._replace(track=track), jax.lax.switch((clock.tick >= jnp.array(starts)).sum(), choices)

    def _explore(self, percept: Percept, key: PRNGKeyArray) -> Array:
        space, shape = self.spaces.action, (self.settings.envs, flat_width(self.spaces.action))
        if isinstance(space, Choices):
            return Categorical.over(space.sizes, jnp.zeros(shape), percept.action_mask).sample(key)
        return jax.random.uniform(key, shape, minval=-1)

    def next_episodes(self, state: TreeSearchState, clock: Clock) -> Restarts:
        return state.track.restarts(clock.tick, self.settings.episode_steps)

    def observe(self, state: TreeSearchState, transitions: Transition, clock: Clock) -> TreeSearchState:
        watched, teacher = self.pace.watched, state.teacher
        seen = jax.tree.map(lambda leaf: leaf[:watched], transitions.before)
        if self.ppo and teacher:
            teacher = self.ppo.observe(teacher, transitions, self.pace.teacher_clock(clock))
        outlasted = state.outlasted + (state.track.elapsed + 1 >= self.settings.episode_steps).any()
        recent = state.recent.write_block(clock.tick % self.recent_ticks, seen)
        return TreeSearchState(state.track.after(transitions), recent, state.search, teacher, outlasted)

    def learn(self, state: TreeSearchState, clock: Clock, key: PRNGKeyArray) -> tuple[TreeSearchState, Metrics]:
        if not (self.ppo and state.teacher):
            return state, {"loss": jnp.zeros(())}
        teacher, metrics = self.ppo.learn(state.teacher, self.pace.teacher_clock(clock), key)
        return state._replace(teacher=teacher), metrics

    def stage_ends(self, clock: Clock) -> list[int]:
        last = self.pace.search(clock, self.pace.stages(clock.tick) - 1).stop
        return [stage * self.settings.stage_ticks for stage in range(int(self.pace.opening(clock)) + 1, last + 1)]

    def on_stage_end(self, state: TreeSearchState, clock: Clock) -> TreeSearchState:
        ticks = np.arange(max(clock.tick - self.recent_ticks, 0), clock.tick) % self.recent_ticks
        seen = jax.tree.map(lambda x: x.reshape(self.recent_ticks, -1, *x.shape[1:])[ticks], state.recent.read())
        x: Any = raw_columns(tuple(array.reshape(-1, *array.shape[2:]) for array in seen.observation), np)
        search, done = state.search, self.pace.stages(clock.tick) - int(self.pace.opening(clock))
        if search.lessons is not None and done <= self.pace.opening_stages:
            labels = self._labels(state, jax.tree.map(lambda leaf: leaf[-self.settings.stage_ticks :], seen))
            rows, lessons = slice((done - 1) * len(labels), done * len(labels)), jax.tree.map(np.array, search.lessons)
            lessons[0][rows], lessons[1][rows] = x[-len(labels) :], labels
            search = search._replace(lessons=lessons)
        search, track = Search(search, state.track, self.pace, self._grammar, clock, x).step()
        return state._replace(search=search, track=track)

    def _labels(self, state: TreeSearchState, percepts: Percept) -> Float[np.ndarray, "rows outputs"]:
        teacher = self.given
        if teacher is None:
            assert self.ppo and state.teacher
            teacher = TrainedTeacher(self.ppo.final_policy(state.teacher), greedy=False)
        labels = teacher.labels(percepts)
        return labels.reshape(-1, labels.shape[-1])

    @functools.cached_property
    def _grammar(self) -> Grammar:
        spaces, settings = self.spaces, self.settings
        columns = tuple(columns_of(spaces))
        return Grammar(columns, spaces.action, spaces.masked, settings.terms, self.leaf_terms, settings.depth)

    def init(self, key: PRNGKeyArray) -> TreeSearchState:
        settings, spaces, pace, zero = self.settings, self.spaces, self.pace, jnp.int32(0)
        teacher_key, salt_key = jax.random.split(key)
        seeds = jax.random.bits(salt_key, (STARTS,))
        count, sizes = track_size(settings), len(settings.sizes)

        def trees(count: int) -> SparseTrees:
            shape = settings.sizes[-1], settings.terms, output_count(spaces), max(self.leaf_terms, 1)
            return SparseTrees.blank(count, *shape)

        rows = pace.opening_stages * settings.stage_ticks * pace.watched
        lessons = jnp.zeros((rows, spaces.size)), jnp.zeros((rows, flat_width(spaces.action)))
        empty: Any = jnp.full(count, -1), jnp.full(count, -1), jnp.zeros(count)
        search = SearchState(
            salt=seeds[0],
            phase=zero,
            until=jnp.zeros(2, jnp.int32),
            season=zero,
            size=jnp.int32(sizes - 1),
            generations=zero,
            reviews=zero,
            race=Race(*empty),
            champions=trees(sizes),
            crowned=jnp.zeros(sizes, bool),
            kept=trees(sizes + 1),
            leader=jnp.float32(jnp.nan),
            sample=jnp.zeros((SAMPLE_ROWS, spaces.size)),
            lessons=lessons if pace.imitates else None,
        )
        recent = Table.empty(blank_percept(spaces), self.recent_ticks * pace.watched)
        track = Track.empty(trees(count), settings.envs, seeds)
        return TreeSearchState(track, recent, search, self.ppo and self.ppo.init(teacher_key), zero)

    def start_from(self, state: TreeSearchState, source: TreeSearchState) -> TreeSearchState:
        """The source's trees become the champions, which stand until others beat them."""
        kept = source.search.kept
        # The main tree stands for the full size.
        champions = jax.tree.map(lambda array: array[1:].at[:-1].set(array[:-2]), kept)
        crowned = jnp.ones_like(state.search.crowned)
        return state._replace(search=state.search._replace(kept=kept, champions=champions, crowned=crowned))

    def inherits(self, setting: str) -> bool:
        return setting in ("max_nodes", "max_depth", "terms", "leaves", "leaf_terms")

    def check(self, clock: Clock) -> None:
        if self.ppo:
            # The teacher's own checks depend on the number of copies.
            dataclasses.replace(self.settings.teacher, envs=self.settings.envs)

    def untrained_until(self, clock: Clock) -> dict[str, int]:
        first = int(self.pace.opening(clock)) + self.pace.round_stages + (not self.pace.imitates)
        names = () if self.fine_tunes else (MAIN_POLICY, *self.settings.spare_policies)
        return dict.fromkeys(names, first * self.settings.stage_ticks)

    def working_bytes(self) -> int:
        return self.ppo.working_bytes() if self.ppo else 0

    def updates(self, state: TreeSearchState) -> Int[Array, ""]:
        """A generation counts as one."""
        return state.search.generations + (self.ppo.updates(state.teacher) if self.ppo and state.teacher else 0)

    def status(self, state: TreeSearchState, clock: Clock) -> Status:
        search, settings = state.search, self.settings
        gauges = {"generations": search.generations, "node_limit": jnp.array(settings.sizes)[search.size]}
        few = (
            f"The search had under {_FEW_GENERATIONS} generations, so its tree may be poor. Raise steps, or lower "
            "agent.population or agent.episodes."
        )
        long = f"Trees are judged on an episode's first {settings.episode_steps:,} steps. Raise agent.episode_steps."
        is_alone = not (self.pace.imitates or self.fine_tunes) and settings.stage_ticks > TreeSearch.tiny["stage_ticks"]
        warnings = {few: (search.reviews > 0) & (search.generations < _FEW_GENERATIONS) & is_alone}
        # Whoever lowers the limit means episodes to be cut.
        warnings[long] = (state.outlasted > 0) & (settings.episode_steps >= EPISODE_STEPS)
        return Status(gauges | {"leader_return": search.leader}, warnings)

    def policies(self, state: TreeSearchState) -> dict[str, Policy]:
        def tree(place: int) -> TreePolicy:
            arrays = jax.tree.map(lambda array: array[place : place + 1], state.search.kept)
            return TreePolicy(arrays, self.spaces.action, self.settings.depth, self.spaces.masked)

        names = (*self.settings.spare_policies, MAIN_POLICY)
        policies: dict[str, Policy] = {name: tree(place) for place, name in enumerate(names)}
        return policies | ({"teacher": self.ppo.final_policy(state.teacher)} if self.ppo and state.teacher else {})

    def outputs(self, context: EvalContext) -> Outputs:
        outputs = forest_outputs(context.policies[MAIN_POLICY].forest(context.spaces))
        if self.ppo:
            outputs["teacher_steps"] = (
                min(int(self.pace.teacher_end(context.clock)), context.clock.tick) * self.settings.envs
            )
        return outputs | (trade_off(context, self.settings.spare_policies) if context.final else {})


def _as_agent(space: Box | Choices, action: Array) -> Array:
    return space.to_agent(action) if isinstance(space, Box) else action


def _check_spaces(settings: TreeSearch, spaces: Spaces) -> None:
    if spaces.size > MAX_COLUMNS:
        raise InputError(
            f"tree-search tests single numbers, and this observation has {spaces.size:,}, over the limit of "
            f"{MAX_COLUMNS:,}. Give it a few features that mean something."
        )
    if settings.leaves == "linear" and isinstance(spaces.action, Choices):
        raise InputError("agent.leaves is linear, which needs continuous actions. Set it to constant.")
    for space in (space for space in (*spaces.observation, spaces.action) if isinstance(space, Choices)):
        if max(max(-start, start + size) for start, size in zip(space.starts, space.sizes, strict=True)) > 2**24:
            raise InputError("tree-search holds choices in float32, so their values must lie within 16,777,216 of 0.")
