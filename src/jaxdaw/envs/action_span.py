"""Finds the size of action that a task calls for, where bounds that lie far apart do not tell.

Such a bound may be a heater's real power in watts, or a way of writing "no limit".
"""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.spaces import MOST_SLACK, Box, RawAction
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import EnvError

_SHORT_STEPS = 48
# A long trial covers a year of hours, or enough episodes to meet several kinds of day.
_LONG_STEPS = 10_000
_MOST_EPISODES = 30
_MOST_SECONDS = 0.5
# Each size that is tried is this many times the last.
_GROWTH = 3
# Without a bound, no larger action is tried.
_LARGEST_SIZE = 1e9
# Larger actions matter if they add this share to what smaller ones gain.
_LEAST_EXTRA_GAIN = 0.1

Rewards = Callable[[Float[np.ndarray, " size"], int | None], Float[np.ndarray, " played"]]
"""The rewards of one action that is held for so many steps, or for a long trial. All start from the same seeds."""


def with_action_span(env: Env) -> Env:
    """The environment with the range that its actions are learned in, if it has generous bounds and trials show one."""
    space = env.spaces.action
    if not isinstance(space, Box) or not space.generous.any():
        return env
    centre, half_width, low, high = space.scaling().astype(float)
    span = np.array([centre - half_width, centre + half_width])
    resting = np.where(space.generous, np.clip(0, low, high), centre)
    rewards = _rewards_in(env)
    is_found = False
    for index in np.flatnonzero(space.generous).tolist():
        found = _Trials(rewards, resting, index, low[index], high[index]).span()
        if found is not None:
            span[:, index] = found
            is_found = True
    if not is_found:
        return env
    lowest, highest = span.tolist()
    action = dataclasses.replace(space, span=(tuple(lowest), tuple(highest)))
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, action=action))


class _Trials(NamedTuple):
    """Moves one element of an action away from rest.

    Only gains over resting count, step by step, so the unit of the rewards and any fixed cost drop out.
    """

    rewards: Rewards
    resting: Float[np.ndarray, " size"]
    element: int
    low: float
    high: float

    def span(self) -> Float[np.ndarray, "2"] | None:
        """The range that the element needs, or `None` if no step gains by moving it."""
        # A reward may come only at the end of a long episode.
        size = self._best_size(_SHORT_STEPS) or self._best_size(None)
        if size is None:
            return None
        bounds = np.array([self.low, self.high])
        needed = np.clip(self.resting[self.element] + np.array([-size, size]), *bounds)
        width = self.high - self.low
        if width > 2 * _LARGEST_SIZE:
            return needed
        is_meant = width <= MOST_SLACK * np.ptp(needed) or self._pays_to_exceed(size, width)
        return bounds if is_meant else needed

    def _best_size(self, steps: int | None) -> float | None:
        at_rest = self.rewards(self.resting, steps)
        sizes = (float(_GROWTH) ** power for power in itertools.count(-2))
        largest = _GROWTH * min(self.high - self.low, _LARGEST_SIZE)
        gains = {}
        for size in itertools.takewhile(lambda size: size < largest, sizes):
            gains[size] = float(np.nansum(self._best_of(at_rest, [size]) - at_rest))
            if gains[size] < max(gains.values()) / 2:
                break
        most = max(gains.values())
        if not 0 < most < np.inf:
            return None
        # Of sizes that the environment clips to the same action, the smallest is the one that matters.
        smallest = min(size for size, gain in gains.items() if gain >= 0.9 * most)
        return max(2 * smallest, 1)

    def _pays_to_exceed(self, size: float, width: float) -> bool:
        """Whether a good part of the bounds pays in the long run, as a heater's full power does once winter comes."""
        at_rest = self.rewards(self.resting, None)
        within = self._best_of(at_rest, [size / 2, size])
        beyond = self._best_of(within, [width / MOST_SLACK, width])
        return bool(np.nansum(beyond - within) > _LEAST_EXTRA_GAIN * np.nansum(within - at_rest))

    def _best_of(self, known: Float[np.ndarray, " steps"], sizes: Sequence[float]) -> Float[np.ndarray, " steps"]:
        """The best reward of each step, among those `known` and those of each size either way."""
        rest = self.resting[self.element]
        values = np.clip(rest + np.outer(sizes, [-1, 1]), self.low, self.high)
        best = known
        for value in np.unique(values[values != rest]):
            action = self.resting.copy()
            action[self.element] = value
            best = np.fmax(best, self.rewards(action, len(known)))
        return best


def _rewards_in(env: Env) -> Rewards:
    if isinstance(env, HostEnv):
        return functools.partial(_host_rewards, env)
    compiled = jax.jit(functools.partial(_compiled_rewards, env), static_argnames="steps")
    return lambda action, steps: np.asarray(compiled(action.astype(np.float32), steps=steps or _LONG_STEPS), float)


def _host_rewards(env: HostEnv, action: Float[np.ndarray, " size"], steps: int | None) -> Float[np.ndarray, " played"]:
    """A copy may carry state over a reset, so each trial has a new one. NaN marks the steps after a failure."""
    rewards = np.full(steps or _LONG_STEPS, np.nan)
    actions = action.reshape(1, *env.spaces.action.shape)
    episodes = 0
    with contextlib.suppress(EnvError), contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        copy.reset([0])
        deadline = time.monotonic() + _MOST_SECONDS
        for tick in range(len(rewards)):
            is_enough = episodes >= _MOST_EPISODES or time.monotonic() > deadline
            if steps is None and tick >= _SHORT_STEPS and is_enough:
                return rewards[:tick]
            episodes += bool(copy.step(actions, cut=False).following.first[0])
            rewards[tick] = copy.scores()[0]
    return rewards


def _compiled_rewards(env: CompiledEnv, action: Float[Array, " size"], steps: int) -> Float[Array, " steps"]:
    raw = RawAction(action.astype(jax.dtypes.canonicalize_dtype(env.spaces.action.dtype)))

    def tick(state: Any, keys: Array) -> tuple[Any, Array]:
        state, step = env.step(keys, state, raw, cut=False)
        return state, step.reached.reward

    reset_key, play_key = jax.random.split(jax.random.key(0))
    start, _ = env.reset(reset_key)
    _, rewards = jax.lax.scan(tick, start, jax.random.split(play_key, (steps, 2)))
    return rewards
