"""Finds the size of action that a task calls for, where bounds of a million or more do not tell.

Such a bound may be a heater's real power in watts, or a way of writing "no limit".
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.spaces import Box, RawAction
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import EnvError

_TRIAL_STEPS = 48
# Each size that is tried is this many times the last.
_GROWTH = 3
# A range that is at most this many times too wide is learned well enough as it is.
_MOST_SLACK = 20

Rewards = Callable[[Float[np.ndarray, " size"]], Float[np.ndarray, " steps"]]
"""The rewards of one action that is held for a trial. Every trial starts from the same seeds."""


def with_action_span(env: Env) -> Env:
    """The environment with the range that its actions are learned in, if it has generous bounds and trials show one."""
    space = env.spaces.action
    if not isinstance(space, Box) or not space.generous.any():
        return env
    centre, half_width, low, high = space.scaling().astype(float)
    span = np.array([centre - half_width, centre + half_width])
    resting = np.where(space.generous, np.clip(0, low, high), centre)
    rewards = _rewards_in(env)
    sizes = {index: _best_size(rewards, resting, index, low, high) for index in np.flatnonzero(space.generous).tolist()}
    if not any(sizes.values()):
        return env
    for index, size in sizes.items():
        if size is None:
            continue
        bounds = np.array([low[index], high[index]])
        needed = np.clip(resting[index] + np.array([-size, size]), *bounds)
        span[:, index] = needed if np.ptp(bounds) > _MOST_SLACK * np.ptp(needed) else bounds
    lowest, highest = span.tolist()
    action = dataclasses.replace(space, span=(tuple(lowest), tuple(highest)))
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, action=action))


def _best_size(rewards: Rewards, resting: np.ndarray, index: int, low: np.ndarray, high: np.ndarray) -> float | None:
    """How far one element should range from its resting value, or `None` if no step gains by moving it.

    Only gains over resting count, step by step, so the unit of the rewards and any fixed cost drop out.
    """
    at_rest = rewards(resting)

    def gain_of(size: float) -> float:
        best = at_rest
        for sign in (-1, 1):
            action = resting.copy()
            action[index] = np.clip(resting[index] + sign * size, low[index], high[index])
            best = np.fmax(best, rewards(action))
        return float(np.nansum(best - at_rest))

    sizes = (float(_GROWTH) ** power for power in itertools.count(-2))
    gains = {}
    for size in itertools.takewhile(lambda size: size < _GROWTH * (high[index] - low[index]), sizes):
        gains[size] = gain_of(size)
        if gains[size] < max(gains.values()) / 2:
            break
    most = max(gains.values())
    if not 0 < most < np.inf:
        return None
    # Of sizes that the environment clips to the same action, the smallest is the one that matters.
    smallest = min(size for size, gain in gains.items() if gain >= 0.9 * most)
    return max(2 * smallest, 1)


def _rewards_in(env: Env) -> Rewards:
    if isinstance(env, HostEnv):
        return functools.partial(_host_rewards, env)
    compiled = jax.jit(functools.partial(_compiled_rewards, env))
    return lambda action: np.asarray(compiled(action.astype(np.float32)), float)


def _host_rewards(env: HostEnv, action: Float[np.ndarray, " size"]) -> Float[np.ndarray, " steps"]:
    """A copy may carry state over a reset, so each trial has a new one. NaN marks the steps after a failure."""
    rewards = np.full(_TRIAL_STEPS, np.nan)
    actions = action.reshape(1, *env.spaces.action.shape)
    with contextlib.suppress(EnvError), contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        copy.reset([0])
        for tick in range(_TRIAL_STEPS):
            copy.step(actions, cut=False)
            rewards[tick] = copy.scores()[0]
    return rewards


def _compiled_rewards(env: CompiledEnv, action: Float[Array, " size"]) -> Float[Array, " steps"]:
    raw = RawAction(action.astype(jax.dtypes.canonicalize_dtype(env.spaces.action.dtype)))

    def tick(state: Any, keys: Array) -> tuple[Any, Array]:
        state, step = env.step(keys, state, raw, cut=False)
        return state, step.reached.reward

    reset_key, play_key = jax.random.split(jax.random.key(0))
    start, _ = env.reset(reset_key)
    _, rewards = jax.lax.scan(tick, start, jax.random.split(play_key, (_TRIAL_STEPS, 2)))
    return rewards
