"""Where a Gymnasium environment offers its action mask."""

import contextlib
import inspect
import marshal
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
    """An attribute of a mask's name may also be an option, or not yet set."""
    return isinstance(member, list | tuple | set) or np.ndim(member) > 0


def mask_member(env: Any) -> str | None:
    """The name of the method that gives the mask unprompted, or of the attribute that may hold it."""
    members = {name: env.get_wrapper_attr(name) for name in reversed(MASK_NAMES) if env.has_wrapper_attr(name)}
    for name, member in members.items():
        with contextlib.suppress(TypeError):
            inspect.signature(member).bind()
            return name
    return next((name for name, member in members.items() if member is None or is_flags(member)), None)


def find_mask(env: Any, member: str | None, observation: Any, info: Any) -> Any:
    """The mask that goes with `observation`, or `None`."""
    for holder in (info, observation if isinstance(observation, Mapping) else {}):
        for name in MASK_NAMES:
            if name in holder:
                return holder[name]
    mask = env.get_wrapper_attr(member) if member else None
    return mask() if callable(mask) else mask


def speaks_of_masks(layers: list[Any]) -> bool:
    """Whether their code has the words. A simulator is not stepped ahead of the run without cause."""
    members = (member for layer in layers for cls in type(layer).__mro__ for member in vars(cls).values())
    return any(MASK_KEY.encode() in marshal.dumps(x.__code__) for x in members if inspect.isfunction(x))


def mask_problems(spaces: Spaces, mask: Any) -> list[EnvProblem]:
    """Of an environment that offers a mask, of which `mask` is a sample."""
    if not isinstance(spaces.action, Choices):
        return [
            EnvProblem(f"it has an action mask, but a Box of actions cannot be masked. Remove it, {TURN_OFF}", True)
        ]
    if mask is not None:
        try:
            spaces.flatten_mask(mask, np)
        except InputError as error:
            return [EnvProblem(f"{error}, {TURN_OFF}", fatal=True)]
        sizes = spaces.action.sizes
        # A list of every action has the length of a mask.
        if len(sizes) == 1 and sizes[0] > 2 and np.array_equal(mask, spaces.action.starts[0] + np.arange(sizes[0])):
            return [
                EnvProblem(f"its action mask lists actions. Give a flag of 0 or 1 for each choice, {TURN_OFF}", True)
            ]
    return []


def lookalike_problems(owners: Iterable[Any], keys: Iterable[Any]) -> list[EnvProblem]:
    """Of an environment that offers no mask. `keys` are those of its info and its observation."""
    members = [x for owner in owners for x in dir(owner) if x not in MASK_NAMES or callable(getattr(owner, x, None))]
    found = [name for name in (*keys, *members) if _LOOKALIKE.fullmatch(str(name))]
    remedy = f"To mask actions, give flags as info['{MASK_KEY}'] or from action_masks(), {TURN_OFF}"
    return [EnvProblem(f"it has `{name}`, which is not read as an action mask. {remedy}") for name in found[:1]]
