"""Scores a trained policy on whole episodes, by the fastest route that its environment has."""

import dataclasses
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Array, UInt32

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.limits import Limits
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.draws import Starts
from jaxdaw.envs.host.placement import Placement, WorkerFailures
from jaxdaw.envs.host.sequence import sequence_span
from jaxdaw.envs.host.shares import WorkerLost
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.compiled_loop import compiled_totals
from jaxdaw.runs.evaluation.host_copies import HostCopies, copies_for
from jaxdaw.runs.evaluation.keys import evaluation_key
from jaxdaw.runs.evaluation.limit import EpisodeLimit
from jaxdaw.runs.evaluation.stepwise_loop import batches_for, play_stepwise
from jaxdaw.runs.evaluation.totals import Totals, blank_totals, joined, with_limits_judged, with_step


class EvaluationStopped(Exception):
    """A host evaluation can take minutes, so it gives way to a request to stop."""


class PlaysSeeds(Protocol):
    def __call__(self, seed: int, tick: int, least_steps: int = 0) -> Episodes: ...


class Evaluator:
    """Plays `episodes` episodes that depend only on a seed, a stream and a tick.

    The player must be one that JAX can trace. `record` plays the same episodes with any player.
    """

    def __init__(
        self,
        env: Env,
        episodes: int,
        max_steps: int,
        *,
        greedy: bool = True,
        placement: Placement | None = None,
        stop: threading.Event | None = None,
        device: Any = None,
    ) -> None:
        self.env = env
        self.episodes = episodes
        self.max_steps = max_steps
        self.greedy = greedy
        self.stop = stop
        self.device = device
        self._placement = placement
        self._vector: VectorEnv | None = None
        self._limits: dict[int, EpisodeLimit] = {}
        """By seed, so that no seed's scores depend on another's."""
        if isinstance(env, HostEnv) and _can_stay_open(env):
            self._open(env)

    def __call__(self, player: Player, seed: int, stream: Stream, tick: int = 0, least_steps: int = 0) -> Episodes:
        """Plays further sets of as many episodes, until they add up to `least_steps`."""
        return self.together({seed: player}, stream)(seed, tick, least_steps)

    def together(self, players: Mapping[int, Player], stream: Stream) -> PlaysSeeds:
        """Calling the result is calling the evaluator with one of the seeds and its player.

        Several players need a JAX environment. Whatever one seed asks for is then played for all, in one call.
        """
        rows = {seed: row for row, seed in enumerate(players)}

        @functools.cache
        def seeds_of_set(tick: int, number: int) -> list[int]:
            if number == 0:
                return list(players)
            return [host_seeds(seed, stream, tick, 1)[0] for seed in seeds_of_set(tick, number - 1)]

        @functools.cache
        def play_all(tick: int, number: int, episodes: int, max_steps: int) -> list[Totals]:
            return self._play_each([*players.values()], seeds_of_set(tick, number), stream, tick, episodes, max_steps)

        def play(seed: int, tick: int, least_steps: int = 0) -> Episodes:
            limit = self._limit_of(seed)
            sets: list[Episodes] = []
            steps = 0
            while not sets or steps < least_steps:
                played = limit.play(lambda *sizes: play_all(tick, len(sets), *sizes)[rows[seed]], self.episodes)
                sets.append(played.episodes)
                steps += int(sets[-1].lengths.sum())
            return joined(sets)

        return play

    def from_seeds(self, player: Player, seeds: UInt32[np.ndarray, " episodes"], max_steps: int) -> Totals:
        """Plays chosen episodes of an environment that draws its scenarios, and cuts them off without a word."""
        env = dataclasses.replace(self.env, starts=Starts(seeds))
        return self._play(env, player, int(seeds[0]), Stream.EVALUATION, 0, len(seeds), max_steps)

    def longest_for(self, seed: int) -> int:
        """The step at which a seed's episodes are cut off."""
        return self._limit_of(seed).steps

    def compile(self, player: Player, stream: Stream, seeds: int = 1) -> None:
        """`seeds` is how many will play `together`."""
        if isinstance(self.env, CompiledEnv):
            self._play_each([player] * seeds, [0] * seeds, stream, 0, self.episodes, max_steps=0)

    def close(self) -> None:
        vector = self._vector
        self._vector = None
        if vector is not None:
            vector.close()

    def _limit_of(self, seed: int) -> EpisodeLimit:
        return self._limits.setdefault(seed, EpisodeLimit(self.env.name, self.max_steps))

    def _open(self, env: HostEnv) -> VectorEnv:
        if self._vector is None:
            placement = self._placement or Placement(env)
            self._vector = placement.open(copies_for(env, self.episodes))
        return self._vector

    def _play_each(
        self, players: list[Player], seeds: list[int], stream: Stream, tick: int, episodes: int, max_steps: int
    ) -> list[Totals]:
        """A lone seed skips `vmap`, which is slower and rounds differently."""
        if len(players) == 1:
            return [self._play(self.env, players[0], seeds[0], stream, tick, episodes, max_steps)]
        stacked = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *players), self.device)
        static = {"env": self.env, "episodes": episodes, "greedy": self.greedy}
        with jax.default_device(self.device):
            totals = jax.device_get(_play_seeds(stacked, np.array(seeds, np.uint32), tick, max_steps, stream, **static))
        return [row_of(totals, row) for row in range(len(seeds))]

    def _play(
        self, env: Env, player: Player, seed: int, stream: Stream, tick: int, episodes: int, max_steps: int
    ) -> Totals:
        player = jax.device_put(player, self.device)
        if isinstance(env, HostEnv):
            return self._play_on_host(env, player, seed, stream, tick, episodes, max_steps)
        static = {"env": self.env, "episodes": episodes, "greedy": self.greedy}
        starts = env.first_starts(episodes)
        with jax.default_device(self.device):
            return jax.device_get(_play_seeded(player, np.uint32(seed), tick, max_steps, starts, stream, **static))

    def _play_on_host(
        self, env: HostEnv, player: Player, seed: int, stream: Stream, tick: int, episodes: int, max_steps: int
    ) -> Totals:
        failures = WorkerFailures(env.name)
        span = sequence_span(env)
        while True:
            vector = self._open(env)
            try:
                with jax.default_device(self.device):
                    copies = HostCopies(
                        env,
                        vector,
                        width=copies_for(env, self.episodes),
                        episodes=episodes,
                        seed=seed,
                        stream=stream,
                        tick=tick,
                        greedy=self.greedy,
                        span=span,
                    )
                    return joined(self._totals_of_batches(player, copies, max_steps))
            except WorkerLost as failure:
                self.close()
                failures.record(failure, tick, "in an evaluation", "The same episodes are played again.")
            finally:
                if not _can_stay_open(env):
                    self.close()

    def _totals_of_batches(self, player: Player, copies: HostCopies, max_steps: int) -> Iterator[Totals]:
        limits = Limits.of(self.env.spaces)
        for batch in batches_for(player, copies):
            totals = blank_totals(batch.width, copies.score_dtype, np, limits)
            self._give_way()
            tick: Any
            for tick in play_stepwise(player, copies, batch, max_steps):
                totals = with_step(totals, tick.running, tick.move.step, tick.move.scores, np)
                totals = with_limits_judged(totals, tick.running, tick.move.step, tick.move.actions, limits, np)
                self._give_way()
            yield row_of(totals, batch.rows)

    def _give_way(self) -> None:
        if self.stop is not None and self.stop.is_set():
            raise EvaluationStopped


def _can_stay_open(env: HostEnv) -> bool:
    """Not if training needs the only copy back, or if the copies would carry state into the next score."""
    return not (env.alone or env.wrapper_effects.keeps_state or sequence_span(env) is not None)


@light_jit(static_argnames=("stream", "env", "episodes", "greedy"))
def _play_seeded(
    player: Player, seed: Array, tick: Array, max_steps: Array, starts: Starts | None, stream: Stream, **static: Any
) -> Totals:
    return compiled_totals(player, evaluation_key(seed, stream, tick), max_steps, starts=starts, **static)


@light_jit(static_argnames=("stream", "env", "episodes", "greedy"))
def _play_seeds(players: Player, seeds: Array, tick: Array, max_steps: Array, stream: Stream, **static: Any) -> Totals:
    def play(player: Player, seed: Array) -> Totals:
        return compiled_totals(player, evaluation_key(seed, stream, tick), max_steps, **static)

    return jax.vmap(play)(players, seeds)
