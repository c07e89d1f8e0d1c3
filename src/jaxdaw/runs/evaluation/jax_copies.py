"""Copies of a JAX environment for the stepwise loop. Acting and stepping are one compiled call."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.outputs import Picture
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import RawAction
from jaxdaw.core.steps import Percept
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.draws import Starts
from jaxdaw.errors import EnvError
from jaxdaw.policies.player import Player, runs_on_host
from jaxdaw.runs.evaluation.keys import KeySchedule
from jaxdaw.runs.evaluation.stepwise_loop import Batch, Move


class JaxCopies:
    # The compiled loop adds rewards up in float32, and both must give the same returns.
    score_dtype = np.float32

    def __init__(self, env: CompiledEnv, schedule: KeySchedule, *, greedy: bool) -> None:
        self.env = env
        self.schedule = schedule
        self.greedy = greedy

    def batches(self, *, one_at_a_time: bool) -> Iterator[Batch]:
        episodes = self.schedule.episodes
        width = 1 if one_at_a_time else episodes
        starts = starts_of(self.schedule, self.env)
        for first in range(0, episodes, width):
            self._states, percept = row_of(starts, slice(first, first + width))
            self._keys = self.schedule.starting_at(first)
            self._compiled: Callable[..., tuple] | None = None
            yield Batch(first, slice(0, width), percept)

    def advance(
        self, player: Player, memory: Any, percept: Percept, running: Bool[np.ndarray, " copies"]
    ) -> tuple[Any, Move]:
        if not runs_on_host(player):
            return self._advance(player, memory, percept, greedy=self.greedy)
        require_finite(percept)
        memory, action = player(memory, percept, None)
        if isinstance(action, RawAction):
            action = RawAction(action.values.astype(np.float32))
        _, move = self._advance(_Decided(action), None, None, greedy=True)
        return memory, move

    def draw(self) -> Picture | None:
        if not hasattr(self.env.env, "draw"):
            return None
        return self.env.env.draw(row_of(jax.device_get(self._states.inner), 0))

    def _advance(self, player: Any, memory: Any, percept: Percept | None, *, greedy: bool) -> tuple[Any, Move]:
        arguments = (player, memory, percept, self._keys, self._states)
        if self._compiled is None:
            self._compiled = _advance.compiled(*arguments, env=self.env, greedy=greedy)
        memory, self._keys, self._states, shown = self._compiled(*arguments)
        actions, step = jax.tree.map(np.asarray, shown)
        return memory, Move(actions, step, step.reached.reward)


class _Decided(NamedTuple):
    """Stands in the compiled call for a player that has already acted on the host."""

    action: Any

    def __call__(self, memory: None, percept: None, key: PRNGKeyArray | None) -> tuple[None, Any]:
        return memory, self.action


def starts_of(schedule: KeySchedule, env: CompiledEnv) -> tuple[Any, Percept]:
    """The first state and percept of each episode, on the host."""
    return jax.device_get(_start(schedule, env.first_starts(schedule.episodes), env=env))


def require_finite(percept: Percept) -> None:
    """A compiled environment cannot raise, and a user's rule must not be blamed for what it was shown."""
    if not all(np.isfinite(array).all() for array in (*percept.observation, percept.reward)):
        raise EnvError("a reward or an observation is NaN, infinite or outside its space")


@light_jit(static_argnames="env")
def _start(schedule: KeySchedule, starts: Starts | None, *, env: CompiledEnv) -> tuple:
    return jax.vmap(env.reset)(schedule.resets(), starts)


@light_jit(static_argnames=("env", "greedy"))
def _advance(
    player: Player, memory: Any, percept: Percept, schedule: KeySchedule, states: Any, *, env: CompiledEnv, greedy: bool
) -> tuple:
    schedule, keys = schedule.deal(len(states.elapsed))
    memory, action = player(memory, percept, None if greedy else keys.act)
    states, step = jax.vmap(env.move)(keys.move, states, action)
    # Nothing restarts, so `following` is only a second copy of `reached`.
    return memory, schedule, states, (env.spaces.action.from_agent(action), step._replace(following=None))
