"""Copies of a Gymnasium environment for the stepwise loop."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.limits import told
from jaxdaw.core.outputs import Picture
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import part_at
from jaxdaw.core.steps import Percept
from jaxdaw.envs.host.sequence import Span, sequence_span
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.host.wrappers import tap
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.policies.player import Player, act, act_compiled, runs_on_host
from jaxdaw.runs.evaluation.keys import evaluation_key
from jaxdaw.runs.evaluation.stepwise_loop import Batch, Move

MAX_HOST_COPIES = 32


def copies_for(env: HostEnv, episodes: int) -> int:
    return 1 if env.alone or sequence_span(env) is not None else min(episodes, MAX_HOST_COPIES)


class RawResults:
    """What each of some environments in this process last returned, before it was converted to arrays."""

    def __init__(self, vector: SyncVectorEnv) -> None:
        envs = vector.envs
        self.envs = envs
        self.folders = vector.folders
        self._latest: list[Any] = [None] * len(envs)
        for row, env in enumerate(envs):
            self._watch(row, env)
        vector.on_new_env = self._watch

    def observation(self, row: int) -> Any:
        return self._latest[row][0]

    def info(self, row: int) -> Any:
        return self._latest[row][-1] or {}

    def _watch(self, row: int, env: Any) -> None:
        for method in ("reset", "step"):
            tap(env, method, functools.partial(self._keep, row))

    def _keep(self, row: int, _arguments: tuple, result: tuple) -> None:
        self._latest[row] = result


class HostCopies:
    """Plays the `episodes` of a seed, a stream and a tick in the `width` copies of `vector`.

    Drawing, and a player that runs on the host, need `raw`. `span` is the environment's `sequence_span`.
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
        span: Span | None = None,
    ) -> None:
        self.env = env
        self.vector = vector
        self.width = width
        self.episodes = episodes
        self.raw = raw
        self.span = span
        # The copies that the last batch has no episode for are reset too.
        self._seeds = host_seeds(seed, stream, tick, episodes + width)
        if env.starts is not None:
            self._seeds[:episodes] = env.starts.seeds[:episodes].tolist()
        self._key = None if greedy else evaluation_key(seed, stream, tick)
        self._player: Player | None = None

    def batches(self, *, one_at_a_time: bool) -> Iterator[Batch]:
        places = None if self.span is None else self.span.places(self.episodes, self._seeds[0])
        for first in range(0, self.episodes, self.width):
            if places is not None:
                yield from self._skip(places[first] - (places[first - 1] + 1 if first else 0))
            start = self._reset(self._seeds[first : first + self.width])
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
            if player is not self._player:
                self._player = player
                self._act = act_compiled.compiled(player, memory, percept, self._key, spaces)
            memory, actions, self._key = self._act(player, memory, percept, self._key)
            actions = np.asarray(actions)
        step = self.vector.move(actions, running)
        if spaces.limits:
            step = step._replace(reached=told(step.reached, step.info, spaces, np))
        # Asking for the scores costs a round trip to any workers.
        scores: Any = self.vector.scores() if self.env.wrapper_effects.scored_at else step.reached.reward
        return memory, Move(actions.astype(spaces.action.dtype, copy=False), step, scores)

    def draw(self) -> Picture | None:
        assert self.raw is not None
        env: Any = self.raw.envs[0]
        with self.raw.folders[0]:
            return env.render() if env.render_mode == "rgb_array" else None

    def _reset(self, seeds: Sequence[int]) -> Percept:
        return told(self.vector.reset(seeds), None, self.env.spaces, np)

    def _skip(self, episodes: int) -> Iterator[Batch]:
        for _ in range(episodes):
            start = self._reset(self._seeds[:1])
            if self.span is not None and self.span.needs_play:
                yield Batch(0, slice(0, 1), start, counts=False)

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
        return Percept(tuple(observation), mask, percept.reward[own], percept.first[own], row_of(percept.info, own))
