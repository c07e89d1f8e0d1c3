"""Plays one greedy episode a step at a time, for pictures and films."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.keys import Stream, host_seeds, stream_key
from jaxdaw.core.outputs import Picture
from jaxdaw.core.steps import Percept, repeated
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.policies.loaded import act
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.players import Heard, Player, blank_memory, chosen
from jaxdaw.runs.execution.seed_batch import row_of


class Moment(NamedTuple):
    percept: Percept
    score: Any
    """The step's reward, as evaluation counts it."""
    draw: Callable[[], Picture | None]
    """Call it before asking for the next moment. It gives `None` if the environment cannot draw."""


def play_episode(env: Env, policy: Player, seed: int, device: Any = None) -> Generator[Moment, None, None]:
    """Every moment from the first observation to the final one."""
    start = jax.device_put(np.uint32(seed), device)
    policy = policy if isinstance(policy, OutsidePolicy) else jax.device_put(policy, device)
    return _on_host(env, policy, seed) if isinstance(env, HostEnv) else _compiled(env, policy, start)


@quick_jit(static_argnames="env")
def _start(env: CompiledEnv, seed: Any) -> tuple:
    key, reset_key = jax.random.split(stream_key(seed, Stream.PLAY))
    return key, *env.reset(reset_key)


@quick_jit(static_argnames="env")
def _move(env: CompiledEnv, policy: Policy, memory: Any, key: Any, state: Any, percept: Percept) -> tuple:
    key, move_key = jax.random.split(key)
    memory, action = policy(memory, repeated(percept, 1), None)
    state, step = env.move(move_key, state, action[0])
    return memory, key, state, step.reached, step.terminated | step.truncated


def _compiled(env: CompiledEnv, player: Player, seed: Any) -> Generator[Moment, None, None]:
    def draw() -> Picture | None:
        return env.env.draw(jax.device_get(state.inner)) if hasattr(env.env, "draw") else None

    (key, state, percept), memory, ended = _start(env, seed), blank_memory(player, 1), False
    yield Moment(percept, 0.0, draw)
    while not ended:
        policy = chosen(player, env.spaces, jax.device_get(percept)) if isinstance(player, OutsidePolicy) else player
        memory, key, state, percept, ended = _move(env, policy, memory, key, state, percept)
        yield Moment(percept, percept.reward, draw)


def _on_host(env: HostEnv, player: Player, seed: int) -> Generator[Moment, None, None]:
    drawable = dataclasses.replace(env, make=functools.partial(_make_drawable, env))
    with contextlib.closing(SyncVectorEnv(drawable, 1)) as copies:
        heard = Heard(copies)

        def draw() -> Picture | None:
            return copies.envs[0].render() if copies.envs[0].render_mode == "rgb_array" else None

        percept, memory, ended = copies.reset(host_seeds(seed, Stream.PLAY, 0, 1)), blank_memory(player, 1), False
        yield Moment(row_of(percept, 0), 0.0, draw)
        while not ended:
            if isinstance(player, OutsidePolicy):
                action = [heard.ask(player, percept, 0)]
            else:
                memory, action, _ = act(player, memory, percept, None, env.spaces)
            step = copies.move(np.asarray(action), np.ones(1, bool))
            percept, ended = step.reached, step.terminated[0] or step.truncated[0]
            yield Moment(row_of(percept, 0), copies.scores()[0], draw)


def _make_drawable(env: HostEnv) -> gymnasium.Env:
    """Many environments inherit `rgb_array` from a class that takes `render_mode`, but do not take it themselves."""
    if not env.draws:
        return env.make()
    try:
        return env.make(render_mode="rgb_array")
    except TypeError:
        made = env.make()
        made.unwrapped.render_mode = "rgb_array"
        return made
