"""Says what is wrong with a Gymnasium environment, and whether its seed is all that it depends on."""

import contextlib
import pickle
import random
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxdaw.envs.check import check_percepts
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv, random_action
from jaxdaw.errors import InputError


def check_host_env(env: HostEnv, steps: int) -> None:
    """Plays the same actions from the same seed three times: twice on one copy, and then on a new one."""
    with no_global_draws("self.np_random, after calling super().reset(seed=seed) in reset"):
        with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
            first, again = _play(env, copy, steps), _play(env, copy, steps)
        with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
            fresh = _play(env, copy, steps)
    causes = (
        "two copies differ between equal seeds at step {}. Draw only from self.np_random, after calling "
        "super().reset(seed=seed) in reset",
        "a copy differs between equal seeds at step {}, so it or a wrapper keeps state that reset does not clear",
    )
    for other, cause in zip((fresh, again), causes, strict=True):
        pairs = zip(jax.tree.leaves(first), jax.tree.leaves(other), strict=True)
        if (differs := np.any([(a != b).reshape(steps, -1).any(1) for a, b in pairs], axis=0)).any():
            raise InputError(cause.format(differs.argmax() + 1))
    for percepts in (first[1], first[0]):
        check_percepts(env.spaces, percepts)


@contextlib.contextmanager
def no_global_draws(remedy: str) -> Iterator[None]:
    def states() -> dict[str, bytes]:
        return {"np.random": pickle.dumps(np.random.get_state()), "random": pickle.dumps(random.getstate())}

    # An environment that seeds a generator could otherwise leave it just as an earlier check did.
    np.random.random(), random.random()  # pyright: ignore[reportUnusedExpression]
    before = states()
    yield
    for name in [name for name, state in states().items() if state != before[name]]:
        raise InputError(
            f"it uses the global generator `{name}`, which all copies share and a run's seed does not set, so results "
            f"may differ between equal seeds. Draw from {remedy}"
        )


def _play(env: HostEnv, copy: SyncVectorEnv, steps: int) -> tuple:
    """What was acted on, what was reached, and whether it ended, with a row for each step."""
    rng, rows = np.random.default_rng(0), []
    percept: Any = copy.reset([0])
    for _ in range(steps):
        mask = None if percept.action_mask is None else percept.action_mask[0]
        step = copy.step(random_action(env.spaces, mask, rng)[None], False)
        scored = [each._replace(reward=copy.scores()) for each in (percept, step.reached)]
        rows.append((*scored, step.terminated, step.truncated))
        percept = step.following
    return jax.tree.map(lambda *parts: np.concatenate(parts), *rows)
