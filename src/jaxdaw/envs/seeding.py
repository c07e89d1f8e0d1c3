"""Finds whether an environment gives the same episode again from the same seed."""

import contextlib
import itertools

import jax

from jaxdaw.envs.host.random_play import play_copy
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import EnvError

_TRIAL_STEPS = 20


def follows_seed(env: Env) -> bool:
    """Whether `env` repeats an episode. One that counts through its days or draws from a global generator does not."""
    if not isinstance(env, HostEnv):
        return True
    # A failure is left for the real episodes to meet and report.
    with contextlib.suppress(EnvError), contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        return _start_of_episode(copy) == _start_of_episode(copy)
    return True


def _start_of_episode(copy: SyncVectorEnv) -> list[bytes]:
    steps = list(itertools.islice(play_copy(copy, restart=False), _TRIAL_STEPS))
    # A wrapper may scale the reward by statistics, so the score beneath it is what must repeat.
    reached = [played.step.reached._replace(reward=played.score) for played in steps]
    return [leaf.tobytes() for leaf in jax.tree.leaves([steps[0].before, *reached])]
