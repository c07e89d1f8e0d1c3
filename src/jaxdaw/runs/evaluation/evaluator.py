"""Plays whole episodes with a policy, and changes nothing.

Every episode has a copy of the environment to itself. Keeping the first to finish would favour short ones.
"""

import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.keys import Stream, host_seeds, stream_key
from jaxdaw.core.steps import Episodes, Step
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.placement import Placement, WorkerFailures
from jaxdaw.envs.host.shares import WorkerLost
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.policies.loaded import act
from jaxdaw.policies.protocol import Policy

MAX_HOST_COPIES = 32


def play_compiled(
    policy: Policy, key: PRNGKeyArray, max_steps: Array | int, *, env: CompiledEnv, episodes: int, greedy: bool
) -> Episodes:
    """A pure function, for `jit` and `vmap`."""
    reset_key, play_key = jax.random.split(key)

    def unfinished(carry: tuple) -> Array:
        count, running = carry[:2]
        return running.any() & (count < max_steps)

    def tick(carry: tuple) -> tuple:
        count, running, results, states, percept, memory = carry
        act_key, move_key = jax.random.split(jax.random.fold_in(play_key, count))
        memory, action = policy(memory, percept, None if greedy else act_key)
        states, step = jax.vmap(env.move)(jax.random.split(move_key, episodes), states, action)
        return count + 1, *add_step(results, running, step, step.reached.reward, jnp), states, step.reached, memory

    states, percept = jax.vmap(env.reset)(jax.random.split(reset_key, episodes))
    results = Episodes(jnp.zeros(episodes), jnp.zeros(episodes, jnp.int32), jnp.zeros(episodes, bool))
    start = (0, jnp.ones(episodes, bool), results, states, percept, policy.blank_memory(episodes))
    return jax.lax.while_loop(unfinished, tick, start)[2]


def add_step(results: Episodes, running: Any, step: Step, scores: Any, xp: Any) -> tuple[Any, Episodes]:
    returns, terminated = results.returns + xp.where(running, scores, 0), running & step.terminated
    results = Episodes(returns, results.lengths + running, results.terminated | terminated)
    return running & ~(step.terminated | step.truncated), results


@light_jit(static_argnames=("stream", "env", "episodes", "greedy"))
def _play_seeded(policy: Policy, seed: Array, tick: Array, max_steps: Array, stream: Stream, **static: Any) -> Episodes:
    return play_compiled(policy, jax.random.fold_in(stream_key(seed, stream), tick), max_steps, **static)


class EvaluationStopped(Exception):
    """A host evaluation can take minutes, so it gives way to a request to stop."""


class Evaluator:
    """Plays `episodes` episodes that depend only on a seed, a stream and a tick."""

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
        self.env, self.episodes, self.max_steps, self.greedy = env, episodes, max_steps, greedy
        self.stop, self.device, host = stop, device, env if isinstance(env, HostEnv) else None
        self.placement = host and (placement or Placement(host))
        self.width = 1 if host and host.alone else min(episodes, MAX_HOST_COPIES)
        # Copies are kept, unless training needs the only one back, or they would carry state into the next score.
        self.keeps = host is not None and not (host.alone or host.wrapper_effects.keeps_state)
        self.copies = self.placement.open(self.width) if self.placement and self.keeps else None

    def __call__(self, policy: Policy, seed: int, stream: Stream, tick: int = 0, least_steps: int = 0) -> Episodes:
        """Plays as many episodes again, until they add up to `least_steps`."""
        sets = [self._play(policy, seed, stream, tick)]
        steps = int(sets[0].lengths.sum())
        while steps < least_steps:
            seed = host_seeds(seed, stream, tick, 1)[0]
            sets.append(self._play(policy, seed, stream, tick))
            steps += int(sets[-1].lengths.sum())
        return jax.tree.map(lambda *parts: np.concatenate(parts), *sets)

    def compile(self, policy: Policy, stream: Stream) -> None:
        if isinstance(self.env, CompiledEnv):
            self._play_compiled(policy, 0, stream, 0, max_steps=0)

    def close(self) -> None:
        copies, self.copies = self.copies, None
        if copies is not None:
            copies.close()

    def _play(self, policy: Policy, seed: int, stream: Stream, tick: int) -> Episodes:
        if self.placement is None:
            return self._play_compiled(policy, seed, stream, tick, self.max_steps)
        losses, policy = WorkerFailures(self.env.name), jax.device_put(policy, self.device)
        while True:
            self.copies = self.copies or self.placement.open(self.width)
            try:
                with jax.default_device(self.device):
                    rounds = list(self._play_host(self.copies, policy, seed, stream, tick))
                return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.episodes], *rounds)
            except WorkerLost as loss:
                self.close()
                losses.record(loss, tick, "in an evaluation", "The same episodes are played again.")
            finally:
                if not self.keeps:
                    self.close()

    def _play_compiled(self, policy: Policy, seed: int, stream: Stream, tick: int, max_steps: int) -> Episodes:
        static = {"env": self.env, "episodes": self.episodes, "greedy": self.greedy}
        with jax.default_device(self.device):
            policy = jax.device_put(policy, self.device)
            return jax.device_get(_play_seeded(policy, np.uint32(seed), tick, max_steps, stream, **static))

    def _play_host(self, copies: VectorEnv, policy: Policy, seed: int, stream: Stream, tick: int) -> Iterator[Episodes]:
        width, beneath = self.width, isinstance(self.env, HostEnv) and self.env.wrapper_effects.scored_at
        seeds = host_seeds(seed, stream, tick, self.episodes + width)
        key = None if self.greedy else jax.random.fold_in(stream_key(seed, stream), tick)
        for start in range(0, self.episodes, width):
            percept, memory = copies.reset(seeds[start : start + width]), policy.blank_memory(width)
            running = start + np.arange(width) < self.episodes
            results = Episodes._make(np.zeros(width, kind) for kind in (float, int, bool))
            while running.any() and results.lengths.max() < self.max_steps:
                if self.stop and self.stop.is_set():
                    raise EvaluationStopped
                memory, action, key = act(policy, memory, percept, key, self.env.spaces)
                step = copies.move(np.asarray(action), running)
                scores = copies.scores() if beneath else step.reached.reward
                (running, results), percept = add_step(results, running, step, scores, np), step.reached
            yield results
