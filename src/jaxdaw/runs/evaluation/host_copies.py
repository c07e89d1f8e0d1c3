"""Copies of a Gymnasium environment for the stepwise loop."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Bool

from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.outputs import Picture
from jaxdaw.core.spaces import part_at
from jaxdaw.core.steps import Percept
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.wrappers import tap
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.policies.player import Player, act, runs_on_host
from jaxdaw.runs.evaluation.keys import evaluation_key
from jaxdaw.runs.evaluation.stepwise_loop import Batch, Move

MAX_HOST_COPIES = 32


def copies_for(env: HostEnv, episodes: int) -> int:
    return 1 if env.alone else min(episodes, MAX_HOST_COPIES)


class RawResults:
    """What each of some environments in this process last returned, before it was converted to arrays."""

    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        self.envs = envs
        self._latest: list[Any] = [None] * len(envs)
        for row, env in enumerate(envs):
            for method in ("reset", "step"):
                tap(env, method, functools.partial(self._keep, row))

    def observation(self, row: int) -> Any:
        return self._latest[row][0]

    def info(self, row: int) -> Any:
        return self._latest[row][-1] or {}

    def _keep(self, row: int, _arguments: tuple, result: tuple) -> None:
        self._latest[row] = result


class HostCopies:
    """Plays the `episodes` of a seed, a stream and a tick in the `width` copies of `vector`.

    Drawing, and a player that runs on the host, need `raw`.
    """

    score_dtype = np.float64

    def __init__(
        self,
        env: HostEnv,
        vector: VectorEnv,
        *,
        width: int,
        episodes: int,
        seed: int,
        stream: Stream = Stream.PLAY,
        tick: int = 0,
        greedy: bool = True,
        raw: RawResults | None = None,
    ) -> None:
        self.env = env
        self.vector = vector
        self.width = width
        self.episodes = episodes
        self.raw = raw
        # The copies that the last batch has no episode for are reset too.
        self._seeds = host_seeds(seed, stream, tick, episodes + width)
        self._key = None if greedy else evaluation_key(seed, stream, tick)

    def batches(self, *, one_at_a_time: bool) -> Iterator[Batch]:
        for first in range(0, self.episodes, self.width):
            start = self.vector.reset(self._seeds[first : first + self.width])
            count = min(self.width, self.episodes - first)
            if one_at_a_time:
                yield from (Batch(first + row, slice(row, row + 1), start) for row in range(count))
            else:
                yield Batch(first, slice(0, count), start)

    def advance(
        self, player: Player, memory: Any, percept: Percept, running: Bool[np.ndarray, " copies"]
    ) -> tuple[Any, Move]:
        spaces = self.env.spaces
        if runs_on_host(player):
            row = int(running.argmax())
            memory, action, _ = act(player, memory, self._exact(percept, row), None, spaces)
            actions = np.zeros((self.width, *spaces.action.shape), spaces.action.dtype)
            actions[row] = action[0]
        else:
            memory, actions, self._key = act(player, memory, percept, self._key, spaces)
            actions = np.asarray(actions)
        step = self.vector.move(actions, running)
        # Asking for the scores costs a round trip to any workers.
        scores: Any = self.vector.scores() if self.env.wrapper_effects.scored_at else step.reached.reward
        return memory, Move(actions.astype(spaces.action.dtype, copy=False), step, scores)

    def draw(self) -> Picture | None:
        assert self.raw is not None
        env: Any = self.raw.envs[0]
        return env.render() if env.render_mode == "rgb_array" else None

    def _exact(self, percept: Percept, row: int) -> Percept:
        """One copy's percept in the environment's own precision. In float32, a price of 0.3 would be above 0.3."""
        assert self.raw is not None
        spaces = self.env.spaces
        given = self.raw.observation(row)
        observation = []
        for space, path in zip(spaces.observation, spaces.paths, strict=True):
            observation.append(np.asarray(part_at(given, path), space.dtype)[None])
        own = slice(row, row + 1)
        mask = None if percept.action_mask is None else percept.action_mask[own]
        return Percept(tuple(observation), mask, percept.reward[own], percept.first[own])
