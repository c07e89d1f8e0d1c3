"""A Gymnasium environment as a run sees it: its name, its spaces and a way to make copies."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

from jaxdaw.core.spaces import MASK_KEY, Spaces
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.errors import InputError

MASK_METHOD, LOST_LIFE = "action_masks", "lost_life"


@dataclass(frozen=True)
class HostEnv:
    name: str
    make: Callable[..., gymnasium.Env]
    spaces: Spaces
    can_ask_to_draw: bool
    """Whether `make` accepts `render_mode="rgb_array"`."""


def probe_host_env(name: str, env: gymnasium.Env, make: Callable[..., Any], *, use_masks: bool) -> HostEnv:
    """Reads the spaces from one copy, and closes it. Only a reset shows whether `info` holds a mask or lives."""
    try:
        read_spaces(env, offers_mask=False, use_masks=False)
        with contextlib.closing(make()) as second:
            if second.unwrapped is env.unwrapped:
                raise InputError("a run needs many copies, but its factory returns the same one each time")
        info, stack = env.reset(seed=0)[1], getattr(env, "frame_stack", None)
        offers_mask = env.has_wrapper_attr(MASK_METHOD) or MASK_KEY in info
        takes_mode = any(
            parameter.name == "render_mode" or parameter.kind is parameter.VAR_KEYWORD
            for parameter in inspect.signature(make).parameters.values()
        )
        # Only the outermost environment is asked, since a wrapper may change observations and rewards.
        spaces = dataclasses.replace(
            read_spaces(env, offers_mask=offers_mask, use_masks=use_masks),
            frame_stack=stack.count if isinstance(stack, FrameStack) else 1,
            frames_per_step=getattr(env, "frames_per_step", 1),
            lives=LOST_LIFE in info,
            random_and_human=getattr(env, "random_and_human", None),
        )
        return HostEnv(name, make, spaces, takes_mode and "rgb_array" in env.metadata.get("render_modes", ()))
    finally:
        env.close()
