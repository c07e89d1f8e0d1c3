"""Says what is wrong with a Gymnasium environment, and whether its seed is all that it depends on."""

import contextlib
import itertools
import pickle
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdaw.core.steps import Percept
from jaxdaw.envs.check import check_percepts
from jaxdaw.envs.host.random_play import play_copy
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.errors import InputError


class _Rollout(NamedTuple):
    """The record of random play, with a row for each step."""

    before: Percept
    reached: Percept
    terminated: Any
    truncated: Any


def check_host_env(env: HostEnv, steps: int) -> None:
    """Plays the same actions from the same seed three times: twice on one copy, and then on a new one."""
    with no_global_draws("self.np_random, after calling super().reset(seed=seed) in reset"):
        with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
            first = _rollout(copy, steps)
            on_same_copy = _rollout(copy, steps)
        with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
            on_new_copy = _rollout(copy, steps)

    if step := _first_difference(first, on_new_copy):
        raise InputError(
            f"two copies differ between equal seeds at step {step}. Draw only from self.np_random, after calling "
            "super().reset(seed=seed) in reset"
        )
    if step := _first_difference(first, on_same_copy):
        raise InputError(
            f"a copy differs between equal seeds at step {step}, so it or a wrapper keeps state that reset does not "
            "clear"
        )
    check_percepts(env.spaces, first.reached)
    check_percepts(env.spaces, first.before)


@contextlib.contextmanager
def no_global_draws(remedy: str) -> Iterator[None]:
    """Raises an `InputError` if the block draws from a global generator. `remedy` says what to draw from."""
    # An environment that seeds a generator could otherwise leave it just as an earlier check did.
    np.random.random()
    random.random()
    before = _global_generator_states()
    yield
    for name, state in _global_generator_states().items():
        if state != before[name]:
            raise InputError(
                f"it uses the global generator `{name}`, which all copies share and a run's seed does not set, so "
                f"results may differ between equal seeds. Draw from {remedy}"
            )


def _global_generator_states() -> dict[str, bytes]:
    return {"np.random": pickle.dumps(np.random.get_state()), "random": pickle.dumps(random.getstate())}


def _rollout(copy: SyncVectorEnv, steps: int) -> _Rollout:
    rows = [
        _Rollout(
            before=played.before._replace(reward=played.score),
            reached=played.step.reached._replace(reward=played.score),
            terminated=played.step.terminated,
            truncated=played.step.truncated,
        )
        for played in itertools.islice(play_copy(copy), steps)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *rows)


def _first_difference(one: _Rollout, other: _Rollout) -> int | None:
    """The first step, counted from 1, at which two rollouts differ."""
    steps = len(one.terminated)
    differs = np.zeros(steps, bool)
    for ours, theirs in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        differs |= (ours != theirs).reshape(steps, -1).any(axis=1)
    return int(differs.argmax()) + 1 if differs.any() else None
