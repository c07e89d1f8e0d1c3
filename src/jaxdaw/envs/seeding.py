"""Whether an environment gives the same episode again from the same seed."""

import contextlib

import jax
import numpy as np

from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv, random_action
from jaxdaw.envs.registry import Env
from jaxdaw.errors import EnvError

_TRIAL_STEPS = 20


def follows_seed(env: Env) -> bool:
    """One that counts through its days, or draws from a global generator, gives another episode each time."""
    if not isinstance(env, HostEnv):
        return True
    # A failure is left for the real episodes to meet and report.
    with contextlib.suppress(EnvError), contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        return _trial(copy) == _trial(copy)
    return True


def _trial(copy: SyncVectorEnv) -> list[bytes]:
    rng, percepts = np.random.default_rng(0), [copy.reset([0])]
    # A wrapper may scale the reward by statistics, so the score beneath it is what must repeat.
    for _ in range(_TRIAL_STEPS):
        mask = None if percepts[-1].action_mask is None else np.asarray(percepts[-1].action_mask[0])
        step = copy.move(random_action(copy.spaces, mask, rng)[None], np.ones(1, bool))
        percepts.append(step.reached._replace(reward=copy.scores().copy()))
        if step.terminated[0] or step.truncated[0]:
            break
    return [leaf.tobytes() for leaf in jax.tree.leaves(percepts)]
