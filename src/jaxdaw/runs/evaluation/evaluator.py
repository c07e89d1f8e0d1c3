"""Scores a trained policy on whole episodes, by the fastest route that its environment has."""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.compiled import CompiledEnv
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
from jaxdaw.runs.evaluation.totals import Totals, blank_totals, joined, with_step


class EvaluationStopped(Exception):
    """A host evaluation can take minutes, so it gives way to a request to stop."""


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
        limit = self._limits.setdefault(seed, EpisodeLimit(self.env.name, self.max_steps))

        def play_set(seed: int) -> Episodes:
            return limit.play(functools.partial(self._play, player, seed, stream, tick), self.episodes).episodes

        sets = [play_set(seed)]
        steps = int(sets[0].lengths.sum())
        while steps < least_steps:
            seed = host_seeds(seed, stream, tick, 1)[0]
            sets.append(play_set(seed))
            steps += int(sets[-1].lengths.sum())
        return joined(sets)

    def compile(self, player: Player, stream: Stream) -> None:
        if isinstance(self.env, CompiledEnv):
            self._play(player, 0, stream, 0, self.episodes, max_steps=0)

    def close(self) -> None:
        vector = self._vector
        self._vector = None
        if vector is not None:
            vector.close()

    def _open(self, env: HostEnv) -> VectorEnv:
        if self._vector is None:
            placement = self._placement or Placement(env)
            self._vector = placement.open(copies_for(env, self.episodes))
        return self._vector

    def _play(self, player: Player, seed: int, stream: Stream, tick: int, episodes: int, max_steps: int) -> Totals:
        player = jax.device_put(player, self.device)
        if isinstance(self.env, HostEnv):
            return self._play_on_host(self.env, player, seed, stream, tick, episodes, max_steps)
        with jax.default_device(self.device):
            totals = _play_seeded(
                player, np.uint32(seed), tick, max_steps, stream, env=self.env, episodes=episodes, greedy=self.greedy
            )
            return jax.device_get(totals)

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
        for batch in batches_for(player, copies):
            totals = blank_totals(batch.width, copies.score_dtype, np)
            self._give_way()
            tick: Any
            for tick in play_stepwise(player, copies, batch, max_steps):
                totals = with_step(totals, tick.running, tick.move.step, tick.move.scores, np)
                self._give_way()
            yield row_of(totals, batch.rows)

    def _give_way(self) -> None:
        if self.stop is not None and self.stop.is_set():
            raise EvaluationStopped


def _can_stay_open(env: HostEnv) -> bool:
    """Not if training needs the only copy back, or if the copies would carry state into the next score."""
    return not (env.alone or env.wrapper_effects.keeps_state or sequence_span(env) is not None)


@light_jit(static_argnames=("stream", "env", "episodes", "greedy"))
def _play_seeded(player: Player, seed: Array, tick: Array, max_steps: Array, stream: Stream, **static: Any) -> Totals:
    return compiled_totals(player, evaluation_key(seed, stream, tick), max_steps, **static)
