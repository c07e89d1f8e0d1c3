"""Plays a policy or the inferred rule through the held-out rows, once under each judge.

Every play meets the same disturbances and the same residuals, so plays differ only by their actions.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.limits import Limits
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.simulator.caution import Quirks
from jaxdaw.envs.simulator.environment import Simulator, State
from jaxdaw.policies.player import Player, act, act_traced, runs_on_host
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.rule import Rule, lately, logged_corrections, logged_memories

# A play has settled after this share of an episode.
_SETTLING = 1 / 5
_LONG_GAP = 16
_LONGEST_WAIT = 32


class Timeline(NamedTuple):
    """The held-out rows that are played, in their order."""

    rows: Int[np.ndarray, " steps"]
    ages: Int[np.ndarray, " steps"]
    """The steps since the plant was last put back in its logged state."""
    is_settled: Bool[np.ndarray, " steps"]
    is_calm: Bool[np.ndarray, " steps"]
    """The half of the settled steps that come longest after an operator's move, or after a cut that is played over."""

    def beginnings(self, spaces: Spaces, episode_steps: int) -> Bool[np.ndarray, " steps"]:
        """Where a policy starts afresh. Limits on an episode's totals need episodes of the usual length."""
        limits = Limits.of(spaces)
        return self.ages % episode_steps == 0 if limits and limits.sums else self.ages == 0


class Play(NamedTuple):
    observations: Float[Any, "*steps features"]
    actions: Float[Any, "*steps actions"]
    outcomes: Float[Any, "*steps outcomes"]
    rewards: Float[Any, "*steps"]


class _Course(NamedTuple):
    timeline: Timeline
    begins: Bool[Any, " steps"]
    gain: Float[Any, ""]


class _Moment(NamedTuple):
    state: State
    observation: Float[Array, " features"]
    reward: Float[Array, ""]


def timeline_of(panel: Panel) -> Timeline:
    """A play starts after a long gap, once the judges have their lags and no operator is at work.

    In a log of short pieces it runs on over the gaps, since a policy would gain by using up a store in each.
    """
    record = panel.held_out
    settling = _SETTLING * panel.episode_steps
    follows_gap = np.diff(record.time, prepend=-np.inf) > _LONG_GAP * panel.signals.step_seconds
    pieces = follows_gap.cumsum()
    has_long_pieces = np.median(np.bincount(pieces)[pieces]) >= 2 * settling
    pieces = pieces if has_long_pieces else np.ones_like(pieces)
    has_lags = record.age >= panel.judges.lags
    is_unattended = has_lags & (~lately(record.manual) | (record.age >= _LONGEST_WAIT))
    can_start = is_unattended if is_unattended.mean() > has_lags.mean() / 4 else has_lags
    starts = np.full(pieces.max() + 1, record.rows)
    np.minimum.at(starts, pieces[can_start], np.flatnonzero(can_start))
    ages = np.arange(record.rows) - starts[pieces]
    rows = np.flatnonzero(ages >= 0)
    ages = ages[rows]
    is_settled = ages >= min(settling, ages.max() // 2)
    is_upset = record.manual[rows] | (record.first[rows] & (ages > 0))
    places = np.arange(len(rows))
    calm_steps = places - np.maximum.accumulate(np.where(is_upset, places, -np.inf))
    is_calm = is_settled & (calm_steps >= np.quantile(calm_steps[is_settled], 1 / 2, method="higher"))
    return Timeline(rows.astype(np.int32), ages.astype(np.int32), is_settled, is_calm)


def play_inferred(panel: Panel, timeline: Timeline) -> Play:
    """The rule takes over from itself, with the memory that it had in the log. Plays have axes of judges and steps."""
    rule = panel.inferred.rule
    memories = logged_memories(rule, panel.held_out)[timeline.rows]
    corrections = logged_corrections(rule, panel.held_out)[timeline.rows]
    return jax.device_get(_play_inferred(rule, memories, corrections, timeline, plant=panel.plant))


def play(panel: Panel, timeline: Timeline, player: Player, spaces: Spaces, gain: float = 1.0) -> Play:
    """The player must fit the plant's `spaces`. The plant feels quick changes of the action `gain` times as much."""
    course = _Course(timeline, timeline.beginnings(spaces, panel.episode_steps), np.float32(gain))
    if not runs_on_host(player):
        return jax.device_get(_play_traced(player, course, plant=panel.plant, spaces=spaces))
    plays = [_play_on_host(player, course, judge, panel.plant, spaces) for judge in range(panel.judges.members)]
    return jax.tree.map(lambda *parts: np.stack(parts), *plays)


@light_jit(static_argnames="plant")
def _play_inferred(
    rule: Rule,
    memories: Float[Array, "steps lags row"],
    corrections: Float[Array, "steps actions"],
    timeline: Timeline,
    *,
    plant: Simulator,
) -> Play:
    course = _Course(timeline, timeline.ages == 0, jnp.float32(1))

    def decide(memory: Array, step: Array, moment: _Moment) -> tuple[Array, Array]:
        return rule(jnp.where(course.begins[step], memories[step], memory), moment.observation, corrections[step])

    return _under_each_judge(decide, memories[0], course, plant)


@light_jit(static_argnames=("plant", "spaces"))
def _play_traced(player: Any, course: _Course, *, plant: Simulator, spaces: Spaces) -> Play:
    blank = player.blank_memory(1)

    def decide(memory: Any, step: Array, moment: _Moment) -> tuple[Any, Array]:
        first = course.begins[step]
        memory = jax.tree.map(functools.partial(jnp.where, first), blank, memory)
        percept = _percept(moment.observation, moment.reward, plant.info(moment.state), first, spaces)
        memory, action, _ = act_traced(player, memory, percept, None, spaces)
        return memory, action

    return _under_each_judge(decide, blank, course, plant)


def _under_each_judge(decide: Callable[..., tuple], memory: Any, course: _Course, plant: Simulator) -> Play:
    rows, ages, *_ = course.timeline

    def under(judge: Array) -> Play:
        def take_step(carried: tuple[_Moment, Any], step: Array) -> tuple[tuple, Play]:
            moment, memory = carried
            restart = functools.partial(_start, rows[step], judge, course.gain, plant)
            moment = jax.lax.cond(ages[step] == 0, restart, lambda: moment)
            memory, action = decide(memory, step, moment)
            moment, played = _step(moment, action, plant)
            return (moment, memory), played

        start = (_start(rows[0], judge, course.gain, plant), memory)
        return jax.lax.scan(take_step, start, jnp.arange(len(rows)))[1]

    return jax.vmap(under)(jnp.arange(plant.ensemble.members))


def _play_on_host(player: Player, course: _Course, judge: int, plant: Simulator, spaces: Spaces) -> Play:
    """A rule may keep a state of its own, so the judges take turns."""
    steps = []
    moment: Any = None
    memory = None
    for row, age, first in zip(course.timeline.rows, course.timeline.ages, course.begins, strict=True):
        if age == 0:
            moment = _compiled_start(row, np.int32(judge), course.gain, plant=plant)
        if first:
            memory = player.blank_memory(1)
        state = moment.state._replace(
            action=np.asarray(moment.state.action), outcomes=np.asarray(moment.state.outcomes)
        )
        percept = _percept(np.asarray(moment.observation), np.asarray(moment.reward), plant.info(state), first, spaces)
        memory, action, _ = act(player, memory, percept, None, spaces)
        moment, played = _compiled_step(moment, np.asarray(action, np.float32), plant=plant)
        steps.append(played)
    return Play(*map(np.array, zip(*steps, strict=True)))


def _start(row: Any, judge: Any, gain: Any, plant: Simulator) -> _Moment:
    state, observation = plant.start(row, judge)
    quirks = Quirks(gain, jnp.asarray(plant.record.actions)[row], hours=jnp.float32(0))
    return _Moment(state._replace(quirks=quirks), observation, jnp.float32(0))


def _step(moment: _Moment, action: Any, plant: Simulator) -> tuple[_Moment, Play]:
    state, observation, reward, _ = plant.step(None, moment.state, action)
    # The judges clip an action to the logged range. The plant would not, so a play keeps what was asked.
    asked = jnp.asarray(action, jnp.float32).reshape(-1)
    return _Moment(state, observation, reward), Play(moment.observation, asked, state.outcomes, reward)


def _percept(observation: Any, reward: Any, info: Mapping[str, Any], first: Any, spaces: Spaces) -> Percept:
    """A batch of one. Nothing came with an episode's first observation."""
    limits = Limits.of(spaces)
    summed = {key: (info[key] * ~first)[None] for key in (limits.summed_info_keys if limits else ())}
    return Percept((observation[None],), None, (reward * ~first)[None], first[None], summed or None)


_compiled_start = light_jit(static_argnames="plant")(_start)
_compiled_step = light_jit(static_argnames="plant")(_step)
