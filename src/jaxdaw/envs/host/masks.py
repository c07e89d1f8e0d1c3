"""Finds where an environment offers its action mask, and says what is wrong with one."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.errors import InputError

MASK_NAMES = (MASK_KEY, "action_masks")
TURN_OFF = "or turn masks off with --action-masks false"
_ALLOWED = "(valid|legal|allowed|avail|available)"
_LOOKALIKE = re.compile(rf"(get_)?(({_ALLOWED}_|invalid_)?(action|move)s?_masks?|{_ALLOWED}_(actions|moves))")


def is_flags(member: Any) -> bool:
    """Whether an attribute with a mask's name holds a mask. It may instead be an option, or not yet set."""
    return isinstance(member, list | tuple | set) or np.ndim(member) > 0


def mask_member(env: Any) -> str | None:
    """The name of the method that gives the mask with no arguments, or else of the attribute that may hold it."""
    members = {name: env.get_wrapper_attr(name) for name in reversed(MASK_NAMES) if env.has_wrapper_attr(name)}
    for name, member in members.items():
        if _needs_no_arguments(member):
            return name
    for name, member in members.items():
        if member is None or is_flags(member):
            return name
    return None


def declares_no_mask(env: Any) -> bool:
    """Whether an environment has `action_masks = False`, which spares it the trial that looks for a mask."""
    return env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks") is False


def find_mask(env: Any, member: str | None, observation: Any, info: Any) -> Any:
    """The mask that goes with `observation`, or `None`. `member` is what `mask_member` found."""
    for name in MASK_NAMES:
        if name in info:
            return info[name]
    if isinstance(observation, Mapping):
        for name in MASK_NAMES:
            if name in observation:
                return observation[name]
    if member is None or not env.has_wrapper_attr(member):
        return None
    mask = env.get_wrapper_attr(member)
    return mask() if callable(mask) else mask


def mask_problems(spaces: Spaces, mask: Any) -> list[EnvProblem]:
    """The problems of an environment that offers a mask. `mask` is a sample of it, or `None`."""
    if not isinstance(spaces.action, Choices):
        text = f"it has an action mask, but a Box of actions cannot be masked. Remove it, {TURN_OFF}"
        return [EnvProblem(text, fatal=True)]
    if mask is None:
        return []
    try:
        spaces.flatten_mask(mask, np)
    except InputError as error:
        return [EnvProblem(f"{error}, {TURN_OFF}", fatal=True)]
    # A list of every action has the length of a mask.
    sizes = spaces.action.sizes
    if len(sizes) == 1 and sizes[0] > 2 and np.array_equal(mask, spaces.action.starts[0] + np.arange(sizes[0])):
        text = f"its action mask lists actions. Give a flag of 0 or 1 for each choice, {TURN_OFF}"
        return [EnvProblem(text, fatal=True)]
    return []


def lookalike_problems(owners: Iterable[Any], keys: Iterable[Any]) -> list[EnvProblem]:
    """Names the first thing that looks like a mask in an environment that offers none.

    It looks at the members of `owners`, and at `keys`, which are those of the info and the observation.
    """
    names = list(keys)
    for owner in owners:
        for name in dir(owner):
            is_option = name in MASK_NAMES and not callable(getattr(owner, name, None))
            if not is_option:
                names.append(name)
    for name in names:
        if _LOOKALIKE.fullmatch(str(name)):
            remedy = f"To mask actions, give flags as info['{MASK_KEY}'] or from action_masks(), {TURN_OFF}"
            return [EnvProblem(f"it has `{name}`, which is not read as an action mask. {remedy}")]
    return []


def _needs_no_arguments(member: Any) -> bool:
    try:
        inspect.signature(member).bind()
    except TypeError:
        return False
    return True
