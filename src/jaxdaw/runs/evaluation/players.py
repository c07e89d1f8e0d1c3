"""Lets a policy from outside play where a trained one does: on raw observations, and with its actions unscaled."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int

from jaxdaw.core.spaces import Choices, RawAction, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.host.wrappers import tap
from jaxdaw.errors import EnvError
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.policies.protocol import Policy

Player = Policy | OutsidePolicy


class Chosen(NamedTuple):
    """Stands in a compiled program for a policy that has already acted on the host."""

    action: Int[Array, "1 size"] | RawAction

    def __call__(self, memory: Any, _percept: Percept | None, _key: Any) -> tuple[Any, Any]:
        return memory, self.action


def blank_memory(player: Player, batch: int) -> Any:
    """Starts an episode."""
    return player.reset() if isinstance(player, OutsidePolicy) else player.blank_memory(batch)


def chosen(policy: OutsidePolicy, spaces: Spaces, percept: Percept) -> Any:
    """Its answer to one percept of a JAX environment."""
    if not all(np.isfinite(array).all() for array in (*percept.observation, percept.reward)):
        raise EnvError("a reward or an observation is NaN, infinite or outside its space")
    action = policy.answer(spaces.nest(percept.observation), float(percept.reward), percept.action_mask)
    row: Any = np.reshape(action, (1, -1))
    if isinstance(spaces.action, Choices):
        return Chosen((row - spaces.action.starts).astype(np.int32))
    return Chosen(RawAction(row.astype(np.float32)))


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
        return policy.answer(self.results[row][0], float(percept.reward[row]), mask)

    def _hear(self, row: int, _arguments: tuple, result: tuple) -> None:
        self.results[row] = result
