"""Learns what a run must know of a Gymnasium environment from one copy, which is then closed."""

import contextlib
import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.envs.host import masks
from jaxdaw.envs.host.declared import Declared, listen
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv, describe, reset_of
from jaxdaw.envs.host.sync import close_quietly, random_action
from jaxdaw.envs.host.wrappers import bypass, is_foreign, layers_of, wrapper_effects_of
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.errors import InputError, RunWarning

_TRIAL_STEPS = 32


def probe_host_env(name: str, env: gymnasium.Env, make: Callable[..., Any], *, use_masks: bool) -> HostEnv:
    try:
        spaces, layers = read_spaces(env, offers_mask=False, use_masks=False), layers_of(env)
        wrapper_effects, problems = wrapper_effects_of(env)
        bypass(env, wrapper_effects)
        declared = Declared(layers)
        observation, info = _first_reset(env)
        problems += _value_problems(spaces, observation)

        member = masks.mask_member(env) if use_masks else None
        mask = copy.deepcopy(masks.find_mask(env, member, observation, info))
        if declared.tried or (use_masks and mask is None and masks.speaks_of_masks(layers)):
            later = [found for found in _trial(env, spaces, mask) if found is not None]
            member = masks.mask_member(env)
            mask = later[0] if mask is None and later else mask
        offers_mask = use_masks and (
            mask is not None or (member is not None and callable(env.get_wrapper_attr(member)))
        )

        # Only the outermost environment is asked, since a wrapper may change observations and rewards.
        stack = getattr(env, "frame_stack", None)
        spaces = dataclasses.replace(
            spaces,
            masked=offers_mask and isinstance(spaces.action, Choices),
            frame_stack=stack.count if isinstance(stack, FrameStack) else 1,
            frames_per_step=getattr(env, "frames_per_step", 1),
            lives=LOST_LIFE in info,
            random_and_human=getattr(env, "random_and_human", None),
        )
        spaces, layout, more = declared.read(spaces)
        if offers_mask:
            problems += masks.mask_problems(spaces, mask)
        elif use_masks and isinstance(spaces.action, Choices):
            problems += masks.lookalike_problems(layers, [*info, *(key for path, _ in layout.shapes for key in path)])
        if culprit := _keeper_of_state(layers):
            wrapper_effects = wrapper_effects._replace(keeps_state=True)
            text = (
                f"its wrapper {culprit} changes an observation differently each time. If it keeps statistics, they are "
                "not saved with the policy, and each evaluation starts without them. Use agent.normalise_observations"
            )
            problems.append(EnvProblem(text))
        refuses_masks, alone = use_masks and not offers_mask, _why_alone(env, make)
        draws = "rgb_array" in env.metadata.get("render_modes", ())
        return HostEnv(
            name, make, spaces, layout, draws, (*problems, *more), member, refuses_masks, wrapper_effects, alone
        )
    finally:
        close_quietly(env)


def _first_reset(env: gymnasium.Env) -> tuple[Any, Any]:
    try:
        return reset_of(env, seed=0)
    except (TypeError, ValueError):
        # A wrapper may have tripped over what the environment returned.
        if env.unwrapped is not env:
            reset_of(env.unwrapped, seed=0)
        raise


def _value_problems(spaces: Spaces, observation: Any) -> list[EnvProblem]:
    try:
        with warnings.catch_warnings(action="ignore", category=RunWarning):
            spaces.flatten(observation, np)
    except InputError as error:
        return [EnvProblem(str(error), fatal=True)]
    return []


def _trial(env: gymnasium.Env, spaces: Spaces, mask: Any) -> Iterator[Any]:
    """Plays at random, and yields each step's mask. A failure is left for the run to meet and report."""
    rng = np.random.default_rng(0)
    with contextlib.suppress(Exception, SystemExit):
        for _ in range(_TRIAL_STEPS):
            allowed: Any = None if mask is None else spaces.flatten_mask(mask, np)
            action = random_action(spaces, allowed, rng)
            discrete = isinstance(spaces.action, Choices) and not spaces.action.shape
            observation, _, terminated, truncated, info = env.step(action.item() if discrete else action)
            member = masks.mask_member(env)
            yield copy.deepcopy(mask := masks.find_mask(env, member, observation, info or {}))
            if terminated or truncated:
                mask = masks.find_mask(env, member, *reset_of(env))


def _keeper_of_state(layers: list[Any]) -> str | None:
    """The user's wrapper that makes two things of one observation, if there is one."""
    depths = [depth for depth, layer in enumerate(layers[:-1]) if is_foreign(layer)]
    heard = {depth: listen(layers[depth]).observations for depth in {*depths, *(depth + 1 for depth in depths)}}
    with contextlib.suppress(Exception):  # Some wrappers allow no reset in mid-episode.
        for seed in (0, 1, 2, 0) if depths else ():
            reset_of(layers[0], seed=seed)
        same = {depth: not seen or data_equivalence(seen[0], seen[-1], exact=True) for depth, seen in heard.items()}
        return next((type(layers[depth]).__name__ for depth in depths if same[depth + 1] and not same[depth]), None)
    return None


def _why_alone(env: gymnasium.Env, make: Callable[..., Any]) -> str | None:
    if env.has_wrapper_attr("one_copy") and env.get_wrapper_attr("one_copy"):
        return "it declares one_copy"
    second = None
    try:
        if (second := make()).unwrapped is not env.unwrapped:
            second.reset(seed=0)
            return None
    except (Exception, SystemExit) as error:
        return f"a second raised {describe(error)}"
    finally:
        if second is not None:
            close_quietly(second)
    raise InputError("a run needs many copies, but its factory returns the same one each time")
