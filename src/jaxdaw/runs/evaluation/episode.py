"""Plays a seed's one greedy episode to be looked at: in a GIF, a picture, a measurement or the check of an export."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import gymnasium
import jax

from jaxdaw.core.outputs import Picture
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.steps import Percept
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.policies.player import Player, runs_on_host
from jaxdaw.runs.evaluation.host_copies import HostCopies, RawResults
from jaxdaw.runs.evaluation.jax_copies import JaxCopies
from jaxdaw.runs.evaluation.keys import ShowcaseKeys
from jaxdaw.runs.evaluation.stepwise_loop import Copies, batches_for, play_stepwise


class Moment(NamedTuple):
    percept: Percept
    score: Any
    """The step's reward, as evaluation counts it."""
    draw: Callable[[], Picture | None]
    """Call it before asking for the next moment. It gives `None` if the environment cannot draw."""
    ends: bool = False


def play_episode(env: Env, player: Player, seed: int) -> Generator[Moment, None, None]:
    """Every moment from the first observation to the final one."""
    if not runs_on_host(player):
        player = jax.device_put(player)
    with _one_copy(env, seed) as copy:
        batch = next(batches_for(player, copy))
        yield Moment(row_of(batch.start, 0), 0.0, copy.draw)
        for tick in play_stepwise(player, copy, batch, max_steps=sys.maxsize):
            step = tick.move.step
            ends = bool(step.terminated[0] or step.truncated[0])
            yield Moment(row_of(step.reached, 0), tick.move.scores[0], copy.draw, ends)


@contextlib.contextmanager
def _one_copy(env: Env, seed: int) -> Iterator[Copies]:
    if not isinstance(env, HostEnv):
        yield JaxCopies(env, ShowcaseKeys.of(seed), greedy=True)
        return
    drawable = dataclasses.replace(env, make=functools.partial(_make_drawable, env))
    with contextlib.closing(SyncVectorEnv(drawable, 1)) as vector:
        yield HostCopies(env, vector, width=1, episodes=1, seed=seed, raw=RawResults(vector))


def _make_drawable(env: HostEnv, /, **options: Any) -> gymnasium.Env:
    """Many environments inherit `rgb_array` from a class that takes `render_mode`, but do not take it themselves."""
    if not env.draws:
        return env.make(**options)
    try:
        return env.make(**options | {"render_mode": "rgb_array"})
    except TypeError:
        made = env.make(**options)
        made.unwrapped.render_mode = "rgb_array"
        return made
