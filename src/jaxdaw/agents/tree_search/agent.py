"""Tree search as an agent. The compiled program plays the candidates, and the host chooses them between stages."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdaw.agents.common.hooks import Restarts, Status
from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.teacher import Teacher, TrainedTeacher
from jaxdaw.agents.common.worst_margin import Fitness, MeanReturn
from jaxdaw.agents.diagnostics.trees import forest_outputs
from jaxdaw.agents.ppo import accumulation
from jaxdaw.agents.ppo.agent import PPOAgent
from jaxdaw.agents.ppo.state import PPOState
from jaxdaw.agents.tree_search.budget import require_enough_steps
from jaxdaw.agents.tree_search.grammar import Grammar
from jaxdaw.agents.tree_search.phases import end_stage
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.agents.tree_search.schedule import LONG_EPISODE, Schedule
from jaxdaw.agents.tree_search.search import Search
from jaxdaw.agents.tree_search.state import LabelledRows, SearchState, blank_trees, most_candidates
from jaxdaw.agents.tree_search.trade_off import trade_off
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hyperparams import with_hyperparams
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, Transition, blank_percept
from jaxdaw.errors import InputError
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.networks.trees.sparse import raw_columns
from jaxdaw.policies.player import Player
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.random_player import RandomPlayer
from jaxdaw.policies.tree import TreePolicy, leaf_action
from jaxdaw.replay.table import Table
from jaxdaw.settings.episodes import LONGEST_EPISODE
from jaxdaw.settings.tree_search import TreeSearch

MAX_COLUMNS = 4096
_LEAST_RECENT_TICKS = 512
_FEW_GENERATIONS = 10
# An episode's length is measured for no more steps than the search has, or else for this many.
_LEAST_MEASURED_STEPS = 10_000


class TreeSearchState(NamedTuple):
    rollouts: Rollouts
    recent: Table
    """What a few copies saw lately. It gives mutations their scale, and a teacher something to label."""
    search: SearchState
    teacher: PPOState | None
    cut_episodes: Int[Array, ""]
    """On how many ticks an episode was cut at `episode_steps`."""


class TreeSearchAgent:
    sees_limits = True

    def __init__(
        self, settings: TreeSearch, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
    ) -> None:
        _check_spaces(settings, spaces)
        self.settings = settings
        self.spaces = spaces
        self.fine_tunes = mode.fine_tuning
        self.given_teacher: Teacher | None = parts.get("teacher")
        self.fitness: Fitness = parts.get("fitness", MeanReturn())
        if settings.teacher_share is not None and self.given_teacher is None:
            self.ppo = PPOAgent(with_hyperparams(settings.teacher, {"envs": settings.envs}), spaces, {})
            self.metrics = PPOAgent.metrics
            self.pace = Schedule(settings, teacher=self.ppo.pace, imitates=True)
        else:
            self.ppo = None
            self.metrics = ("loss",)
            self.pace = Schedule(settings, teacher=None, imitates=self.given_teacher is not None)
        self.recent_ticks = ticks_in(_LEAST_RECENT_TICKS, settings.stage_ticks) * settings.stage_ticks

    @functools.cached_property
    def grammar(self) -> Grammar:
        settings = self.settings
        return Grammar(
            columns=tuple(columns_of(self.spaces)),
            action=self.spaces.action,
            masked=self.spaces.masked,
            terms=settings.terms,
            leaf_terms=settings.leaf_terms if settings.leaves == "linear" else 0,
            depth=settings.depth,
        )

    def init(self, key: PRNGKeyArray) -> TreeSearchState:
        teacher_key, seeds_key = jax.random.split(key)
        seeds = jax.random.bits(seeds_key, (STARTS,))
        candidates = blank_trees(most_candidates(self.settings), self.settings, self.spaces)
        return TreeSearchState(
            rollouts=Rollouts.empty(candidates, self.settings.envs, seeds, self.spaces.rules, len(self.spaces.limits)),
            recent=Table.empty(blank_percept(self.spaces), self.recent_ticks * self.pace.recorded_envs),
            search=SearchState.initial(self.pace, self.spaces, seed=seeds[0]),
            teacher=None if self.ppo is None else self.ppo.init(teacher_key),
            cut_episodes=jnp.int32(0),
        )

    def act(
        self, state: TreeSearchState, percept: Percept, clock: Clock, key: PRNGKeyArray
    ) -> tuple[TreeSearchState, Array]:
        """The candidates play, except in the first round after teaching, when the teacher or chance does."""
        space = self.spaces.action
        rollouts, outputs = state.rollouts.play(raw_columns(percept.observation), percept.first, self.settings.depth)
        tree_action = leaf_action(outputs, space, self.spaces.masked, percept.action_mask)

        def candidates() -> Array:
            return space.to_agent(tree_action) if isinstance(space, Box) else tree_action

        trees_start = (self.pace.teacher_stages(clock) + self.pace.round_stages) * self.settings.stage_ticks
        ppo = self.ppo
        teacher = state.teacher
        if ppo is None or teacher is None:
            players = [lambda: RandomPlayer(space)(None, percept, key)[1], candidates]
            starts = [trees_start]
        else:
            players = [
                lambda: ppo.act(teacher, percept, clock, key)[1],
                lambda: ppo.final_policy(teacher)(None, percept, None)[1],
                candidates,
            ]
            starts = [self.pace.teacher_end(clock), trees_start]
        action = jax.lax.switch((clock.tick >= jnp.array(starts)).sum(), players)
        return state._replace(rollouts=rollouts), action

    def next_episodes(self, state: TreeSearchState, clock: Clock) -> Restarts:
        return state.rollouts.restarts(clock.tick, self.settings.episode_steps)

    def observe(self, state: TreeSearchState, transitions: Transition, clock: Clock) -> TreeSearchState:
        recorded = jax.tree.map(lambda leaf: leaf[: self.pace.recorded_envs], transitions.before)
        teacher = state.teacher
        if self.ppo is not None and teacher is not None:
            teacher = self.ppo.observe(teacher, transitions, self.pace.teacher_clock(clock))
        is_cut = state.rollouts.elapsed + 1 >= self.settings.episode_steps
        return state._replace(
            cut_episodes=state.cut_episodes + is_cut.any(),
            recent=state.recent.write_block(clock.tick % self.recent_ticks, recorded),
            rollouts=state.rollouts.after(transitions),
            teacher=teacher,
        )

    def learn(self, state: TreeSearchState, clock: Clock, key: PRNGKeyArray) -> tuple[TreeSearchState, Metrics]:
        if self.ppo is None or state.teacher is None:
            return state, {"loss": jnp.zeros(())}
        teacher, metrics = self.ppo.learn(state.teacher, self.pace.teacher_clock(clock), key)
        return state._replace(teacher=teacher), metrics

    def stage_ends(self, clock: Clock) -> list[int]:
        first = int(self.pace.teacher_stages(clock)) + 1
        last = self.pace.search_stages(clock, self.pace.stages(clock.tick) - 1).stop
        return [stage * self.settings.stage_ticks for stage in range(first, last + 1)]

    def on_stage_end(self, state: TreeSearchState, clock: Clock) -> TreeSearchState:
        ticks = np.arange(max(clock.tick - self.recent_ticks, 0), clock.tick) % self.recent_ticks
        recent = jax.tree.map(
            lambda leaf: leaf.reshape(self.recent_ticks, -1, *leaf.shape[1:])[ticks], state.recent.read()
        )
        observation = tuple(array.reshape(-1, *array.shape[2:]) for array in recent.observation)
        x = np.asarray(raw_columns(observation, np))
        search = state.search
        stages = self.pace.stages_since_teaching(clock)
        has_long_episodes = state.rollouts.longest >= LONG_EPISODE
        if has_long_episodes:
            self._require_time_for_episodes(state, clock)
        # Long episodes are labelled until the imitations have been compared, which takes a whole one.
        if self.pace.imitates and (stages <= self.pace.initial_stages or (has_long_episodes and search.epoch == -1)):
            search = search._replace(labelled=self._with_stage_labelled(state, recent, x, stages - 1))
        search, rollouts = end_stage(Search(search, state.rollouts, self.pace, self.grammar, clock, x, self.fitness))
        return state._replace(search=search, rollouts=rollouts)

    def _require_time_for_episodes(self, state: TreeSearchState, clock: Clock) -> None:
        """A tree may keep an episode going for far longer than the random play that the budget was checked by."""
        search = state.search
        has_rule = search.rule is not None and search.rule.is_found
        longest = state.rollouts.longest
        is_going = state.rollouts.elapsed.max() == longest
        if is_going and not has_rule and search.finished_searches == 0:
            require_enough_steps(self.pace, clock, longest, has_ended=False)

    def _with_stage_labelled(self, state: TreeSearchState, recent: Percept, x: Rows, stage: int) -> LabelledRows:
        """Adds the stage of this number, which is the last in `recent`. `x` is `recent` as rows.

        After the initial stages, its rows replace earlier ones at random, so that every stage has an equal share.
        """
        percepts = jax.tree.map(lambda leaf: leaf[-self.settings.stage_ticks :], recent)
        count = self.pace.stage_rows
        labels = self._teacher(state).labels(percepts).reshape(count, -1)
        if state.search.rule is not None and percepts.action_mask is not None:
            labels = np.where(np.reshape(percepts.action_mask, labels.shape) | (labels > 0), labels, -1)
        rows = np.arange(stage * count, (stage + 1) * count)
        if stage >= self.pace.initial_stages:
            rows = np.random.default_rng([int(state.search.seed), stage]).integers((stage + 1) * count, size=count)
        labelled = jax.tree.map(np.array, state.search.labelled)
        is_kept = rows < len(labelled.x)
        labelled.x[rows[is_kept]] = x[-count:][is_kept]
        labelled.labels[rows[is_kept]] = labels[is_kept]
        return labelled

    def _teacher(self, state: TreeSearchState) -> Teacher:
        if self.given_teacher is not None:
            return self.given_teacher
        assert self.ppo is not None and state.teacher is not None
        return TrainedTeacher(self.ppo.final_policy(state.teacher), greedy=False)

    def start_from(self, state: TreeSearchState, source: TreeSearchState) -> TreeSearchState:
        """The source's trees become the elites, which stand until others beat them."""
        policies = source.search.policies
        # The main tree, which is the last, stands for the full size.
        elites = jax.tree.map(lambda array: jnp.concatenate([array[:-2], array[-1:]]), policies)
        has_elite = jnp.ones_like(state.search.has_elite)
        return state._replace(search=state.search._replace(policies=policies, elites=elites, has_elite=has_elite))

    def inherits(self, setting: str) -> bool:
        return setting in ("max_nodes", "max_depth", "terms", "leaves", "leaf_terms")

    def check(self, clock: Clock) -> None:
        if self.ppo is not None:
            # The teacher's own checks depend on the number of copies.
            teacher = dataclasses.replace(self.settings.teacher, envs=self.settings.envs)
            teaching = self.pace.teacher_clock(clock)
            accumulation.require_a_step(teacher, teaching._replace(tick=teaching.horizon), "agent.teacher")

    def check_episodes(self, clock: Clock, steps_played: Callable[[Player, int], int]) -> None:
        most = self.settings.episode_steps
        limit = min(most, max(clock.horizon * clock.envs, _LEAST_MEASURED_STEPS))
        episode = steps_played(RandomPlayer(self.spaces.action), limit)
        is_cut_on_purpose = limit == most < LONGEST_EPISODE
        require_enough_steps(self.pace, clock, episode, has_ended=episode < limit or is_cut_on_purpose)

    def untrained_until(self, clock: Clock) -> dict[str, int]:
        if self.fine_tunes:
            return {}
        # The first tree comes from a round of imitation, or else from a generation after the stage of random play.
        stages = self.pace.round_stages if self.pace.imitates else self.pace.initial_stages + 1
        tick = (int(self.pace.teacher_stages(clock)) + stages) * self.settings.stage_ticks
        return dict.fromkeys((MAIN_POLICY, *self.settings.spare_policies), tick)

    def working_bytes(self) -> int:
        return 0 if self.ppo is None else self.ppo.working_bytes()

    def updates(self, state: TreeSearchState) -> Int[Array, ""]:
        """A generation counts as one update."""
        if self.ppo is None or state.teacher is None:
            return state.search.generations
        return state.search.generations + self.ppo.updates(state.teacher)

    def status(self, state: TreeSearchState, clock: Clock) -> Status:
        search = state.search
        settings = self.settings
        gauges = {
            "generations": search.generations,
            "node_limit": jnp.array(settings.sizes)[search.size_index],
            "leader_return": search.leader_return,
        }
        few_generations = (
            f"The search had under {_FEW_GENERATIONS} generations, so its tree may be poor. Raise steps, or lower "
            "agent.population or agent.episodes."
        )
        long_episodes = (
            f"Trees are judged on an episode's first {settings.episode_steps:,} steps. Raise agent.episode_steps."
        )
        is_tiny = settings.stage_ticks <= TreeSearch.tiny["stage_ticks"]
        needs_generations = not (self.pace.imitates or self.fine_tunes or is_tiny)
        ended_early = (search.finished_searches > 0) & (search.generations < _FEW_GENERATIONS)
        warnings = {
            few_generations: ended_early & needs_generations,
            # Whoever lowers the limit means episodes to be cut.
            long_episodes: (state.cut_episodes > 0) & (settings.episode_steps >= LONGEST_EPISODE),
        }
        return Status(gauges, warnings)

    def policies(self, state: TreeSearchState) -> dict[str, Policy]:
        def tree_policy(index: int) -> TreePolicy:
            tree = jax.tree.map(lambda array: array[index : index + 1], state.search.policies)
            return TreePolicy(tree, self.spaces.action, self.settings.depth, self.spaces.masked)

        names = (*self.settings.spare_policies, MAIN_POLICY)
        policies: dict[str, Policy] = {name: tree_policy(index) for index, name in enumerate(names)}
        if self.ppo is not None and state.teacher is not None:
            policies["teacher"] = self.ppo.final_policy(state.teacher)
        return policies

    def outputs(self, context: EvalContext) -> Outputs:
        outputs = forest_outputs(context.policies[MAIN_POLICY].forest(context.spaces))
        if self.ppo is not None:
            teacher_ticks = min(int(self.pace.teacher_end(context.clock)), context.clock.tick)
            outputs["teacher_steps"] = teacher_ticks * self.settings.envs
        if context.final:
            outputs |= trade_off(context, self.settings.spare_policies)
        return outputs


def _check_spaces(settings: TreeSearch, spaces: Spaces) -> None:
    if spaces.size > MAX_COLUMNS:
        raise InputError(
            f"tree-search tests single numbers, and this observation has {spaces.size:,}, over the limit of "
            f"{MAX_COLUMNS:,}. Give it a few features that mean something."
        )
    if settings.leaves == "linear" and isinstance(spaces.action, Choices):
        raise InputError("agent.leaves is linear, which needs continuous actions. Set it to constant.")
    for space in (*spaces.observation, spaces.action):
        if isinstance(space, Choices) and not _fits_float32(space):
            raise InputError("tree-search holds choices in float32, so their values must lie within 16,777,216 of 0.")


def _fits_float32(space: Choices) -> bool:
    ranges = zip(space.starts, space.sizes, strict=True)
    return all(start >= -(2**24) and start + size <= 2**24 for start, size in ranges)
