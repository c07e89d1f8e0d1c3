"""Lets a policy from outside play where a trained one does: on raw observations, and with its actions unscaled."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Shaped

from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.host.wrappers import tap
from jaxdaw.errors import EnvError
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.policies.protocol import Policy

Player = Policy | OutsidePolicy


class Chosen(NamedTuple):
    """Stands in a compiled program for a policy that has already acted on the host."""

    action: Shaped[Array, "1 size"]

    def __call__(self, memory: Any, _percept: Percept, _key: Any) -> tuple[Any, Shaped[Array, "1 size"]]:
        return memory, self.action


def blank_memory(player: Player, batch: int) -> Any:
    """Starts an episode."""
    return player.reset() if isinstance(player, OutsidePolicy) else player.blank_memory(batch)


def taking_own_actions(env: CompiledEnv) -> CompiledEnv:
    """Scaling an action to an agent's form and back would round it."""
    space = env.spaces.action
    if isinstance(space, Choices):
        plain = dataclasses.replace(space, starts=(0,) * len(space.sizes))
    else:
        plain = Box(space.shape, "float32", (-math.inf,), (math.inf,))
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, action=plain))


def chosen(policy: OutsidePolicy, spaces: Spaces, percept: Percept) -> Any:
    """Its answer to one percept of a JAX environment, for `taking_own_actions`."""
    if not all(np.isfinite(array).all() for array in (*percept.observation, percept.reward)):
        raise EnvError("a reward or an observation is NaN, infinite or outside its space")
    action = policy(spaces.nest(percept.observation), float(percept.reward), action_mask=percept.action_mask)
    array: Any = np.asarray(action, np.int32 if isinstance(spaces.action, Choices) else np.float32)
    return Chosen(array.reshape(1, -1))


class Heard:
    """What each copy of a Gymnasium environment last returned. In float32, a price of 0.3 would be above 0.3."""

    def __init__(self, copies: SyncVectorEnv) -> None:
        self.results: list[Any] = [None] * len(copies.envs)
        for row, env in enumerate(copies.envs):
            for method in ("reset", "step"):
                tap(env, method, functools.partial(self._hear, row))

    def info(self, row: int) -> Any:
        return self.results[row][-1] or {}

    def ask(self, policy: OutsidePolicy, percept: Percept, row: int) -> Any:
        mask = None if percept.action_mask is None else percept.action_mask[row]
        return policy(self.results[row][0], float(percept.reward[row]), action_mask=mask)

    def _hear(self, row: int, _arguments: tuple, result: tuple) -> None:
        self.results[row] = result
