"""Describes a Gymnasium environment to a run, and words what goes wrong in one."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from jaxdaw.core.spaces import Spaces
from jaxdaw.envs.draws import Draws, Starts
from jaxdaw.envs.host.wrappers import WrapperEffects
from jaxdaw.envs.names import Layout
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.errors import InputError

LOST_LIFE = "lost_life"


@dataclass(frozen=True)
class HostEnv:
    """A Gymnasium environment as a run sees it: its name, its spaces and a way to make copies."""

    name: str
    make: Callable[..., gymnasium.Env]
    spaces: Spaces
    layout: Layout
    draws: bool
    """Whether it has the render mode `rgb_array`."""
    problems: tuple[EnvProblem, ...] = ()
    mask_member: str | None = None
    """The name of the method or attribute that gives its action mask."""
    refuses_masks: bool = False
    """Whether a mask that turns up later is an error, since the run would ignore it."""
    wrapper_effects: WrapperEffects = field(default_factory=WrapperEffects)
    alone: str | None = None
    """Why only one copy may be open at a time, if that is so."""
    is_known: bool = False
    """Whether it runs no code of the user's."""
    folder: str | None = None
    """The working folder that its copies start in, if its module chose one."""
    mask_at_reset: bool = True
    """Whether `reset` sets the `mask_member`. If only `step` does, what is there is left from the last episode."""
    may_be_tried: bool = True
    """Whether a spare copy may be stepped, to see what it does."""
    vectorised: Callable[[int, tuple[str, ...]], VectorEnv] | None = None
    """Given a count and the names of `env_info`, it makes copies that step as those of `make` do, but faster."""
    scenario_draws: Draws | None = None
    """If it is set, `make` takes the options of the scenario that each episode draws."""
    starts: Starts | None = None


def reset_of(env: gymnasium.Env, **seed: Any) -> tuple[Any, Any]:
    """Resets `env`, and returns the first observation and its info."""
    result: Any = env.reset(**seed)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not _may_be_info(result[1]):
        raise InputError(
            f"reset must return (observation, info), but returned {result!r:.80}. "
            "If that is the observation, as in the old Gym, return `observation, {}`"
        )
    observation, info = result
    return observation, info or {}


def describe(error: BaseException) -> str:
    """Words what an environment raised, with a hint if it looks written for the old Gym."""
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        return f"SystemExit, by calling sys.exit({error.code!r})"
    if "values to unpack (expected 5" in text:
        return f"{text}. step must return (observation, reward, terminated, truncated, info), not the old Gym's `done`"
    if "reset() got an unexpected keyword argument" in text:
        return f"{text}. Declare it as reset(self, *, seed=None, options=None), and return (observation, info)"
    return text


def _may_be_info(value: Any) -> bool:
    return value is None or (isinstance(value, Container) and not isinstance(value, np.ndarray))
