"""Learns what a run must know of a Gymnasium environment from one copy, which is then closed."""

import contextlib
import copy
import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.envs.host import masks
from jaxdaw.envs.host.action_bounds import with_inner_bounds
from jaxdaw.envs.host.declared import DeclaredNames, record_layer
from jaxdaw.envs.host.large_values import large_value_problems
from jaxdaw.envs.host.random_play import Mask, play_randomly
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv, describe, reset_of
from jaxdaw.envs.host.sync import close_quietly
from jaxdaw.envs.host.wrappers import bypass, is_foreign, is_known, layers_of, wrapper_effects_of
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.envs.working_folder import WorkingFolder
from jaxdaw.errors import InputError, RunWarning

_TRIAL_STEPS = 32
# Looking for a mask that nothing points to must not make a slow simulator wait. One that is missed stops the run.
_MOST_SECONDS_ON_A_GUESS = 0.5


def probe_host_env(
    name: str,
    env: gymnasium.Env,
    make: Callable[..., Any],
    *,
    use_masks: bool,
    start: str | None,
    folder: WorkingFolder,
) -> HostEnv:
    """Examines `env`, which is a copy from `make` that works in `folder`, and closes it. Copies begin in `start`."""
    try:
        with folder:
            host = _probe(name, env, make, use_masks=use_masks)
        with WorkingFolder(start):
            return dataclasses.replace(host, folder=start, alone=_why_alone(env, make))
    finally:
        with folder:
            close_quietly(env)


def _probe(name: str, env: gymnasium.Env, make: Callable[..., Any], *, use_masks: bool) -> HostEnv:
    spaces = read_spaces(env, offers_mask=False, use_masks=False)
    layers = layers_of(env)
    wrapper_effects, problems = wrapper_effects_of(env)
    bypass(env, wrapper_effects)
    names = DeclaredNames(layers)
    observation, info = _first_reset(env)
    problems += _value_problems(spaces, observation)

    member = masks.mask_member(env) if use_masks else None
    mask = copy.deepcopy(masks.find_mask(env, member, observation, info))
    mask_at_reset = member is not None
    seeks_mask = use_masks and mask is None and _may_give_mask_later(env, spaces, member)
    if names.needs_play or seeks_mask:
        is_guess = member is None and not names.needs_play
        later_masks = _play_trial(env, spaces, mask, _MOST_SECONDS_ON_A_GUESS if is_guess else math.inf)
        member = masks.mask_member(env)
        if mask is None and later_masks:
            mask = later_masks[0]
    has_mask_method = member is not None and callable(env.get_wrapper_attr(member))
    offers_mask = use_masks and (mask is not None or has_mask_method)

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
    spaces, layout, name_problems = names.read(spaces)
    if offers_mask:
        problems += masks.mask_problems(spaces, mask)
    elif use_masks and isinstance(spaces.action, Choices):
        observation_keys = [key for path, _ in layout.shapes for key in path]
        problems += masks.lookalike_problems(layers, [*info, *observation_keys])

    def play() -> None:
        if not masks.declares_no_mask(env):
            restarted = masks.find_mask(env, member, *reset_of(env, seed=0))
            _play_trial(env, spaces, restarted if spaces.masked else None, _MOST_SECONDS_ON_A_GUESS)

    problems += large_value_problems(env, spaces, observation, play)

    stateful = _stateful_wrapper(layers)
    if stateful is not None:
        wrapper_effects = wrapper_effects._replace(keeps_state=True)
        text = (
            f"its wrapper {stateful} changes an observation differently each time. If it keeps statistics, they are "
            "not saved with the policy, and each evaluation starts without them. Use agent.normalise_observations"
        )
        problems.append(EnvProblem(text))

    spaces = dataclasses.replace(spaces, action=with_inner_bounds(spaces.action, layers))
    return HostEnv(
        name=name,
        make=make,
        spaces=spaces,
        layout=layout,
        draws="rgb_array" in env.metadata.get("render_modes", ()),
        problems=(*problems, *name_problems),
        mask_member=member,
        refuses_masks=use_masks and not offers_mask,
        wrapper_effects=wrapper_effects,
        is_known=is_known(env),
        mask_at_reset=mask_at_reset,
        may_be_tried=not masks.declares_no_mask(env),
    )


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


def _may_give_mask_later(env: gymnasium.Env, spaces: Spaces, member: str | None) -> bool:
    """Whether an environment whose `reset` gave no mask may give one from `step`. Gymnasium's and ours do not."""
    if member is not None:
        return True
    if not isinstance(spaces.action, Choices) or masks.declares_no_mask(env):
        return False
    return any(map(is_foreign, layers_of(env)))


def _play_trial(env: gymnasium.Env, spaces: Spaces, first_mask: Any, most_seconds: float) -> list[Any]:
    """Plays a few random steps, and returns the masks that they gave. A failure is left for the run to report."""
    found = []
    is_discrete = isinstance(spaces.action, Choices) and not spaces.action.shape

    def flattened(mask: Any) -> Any:
        return None if mask is None else spaces.flatten_mask(mask, np)

    def take(action: np.ndarray) -> tuple[None, Mask]:
        observation, _, terminated, truncated, info = env.step(action.item() if is_discrete else action)
        member = masks.mask_member(env)
        mask = masks.find_mask(env, member, observation, info or {})
        if mask is not None:
            found.append(copy.deepcopy(mask))
        if terminated or truncated:
            observation, info = reset_of(env)
            mask = masks.find_mask(env, member, observation, info)
        return None, flattened(mask)

    with contextlib.suppress(Exception, SystemExit):
        play = play_randomly(spaces, flattened(first_mask), take)
        deadline = time.monotonic() + most_seconds
        for _ in range(_TRIAL_STEPS):
            next(play)
            if time.monotonic() > deadline:
                break
    return found


def _stateful_wrapper(layers: list[Any]) -> str | None:
    """The name of a user's wrapper that turns one observation into different ones at different times."""
    depths = [depth for depth, layer in enumerate(layers[:-1]) if is_foreign(layer)]
    if not depths:
        return None
    recorded = {*depths, *(depth + 1 for depth in depths)}
    observations = {depth: record_layer(layers[depth]).observations for depth in recorded}

    def repeats(depth: int) -> bool:
        seen = observations[depth]
        return not seen or data_equivalence(seen[0], seen[-1], exact=True)

    with contextlib.suppress(Exception):  # Some wrappers allow no reset in mid-episode.
        for seed in (0, 1, 2, 0):
            reset_of(layers[0], seed=seed)
        for depth in depths:
            if repeats(depth + 1) and not repeats(depth):
                return type(layers[depth]).__name__
    return None


def _why_alone(env: gymnasium.Env, make: Callable[..., Any]) -> str | None:
    """The reason why no second copy can be open beside `env`, or `None` if one can."""
    if env.has_wrapper_attr("one_copy") and env.get_wrapper_attr("one_copy"):
        return "it declares one_copy"
    second = None
    try:
        second = make()
        if second.unwrapped is not env.unwrapped:
            second.reset(seed=0)
            return None
    except (Exception, SystemExit) as error:
        return f"a second raised {describe(error)}"
    finally:
        if second is not None:
            close_quietly(second)
    raise InputError("a run needs many copies, but its factory returns the same one each time")
