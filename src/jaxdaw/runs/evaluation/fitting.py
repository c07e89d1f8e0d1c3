"""Whether a stored policy can play in an environment, and whether several can be given the same episodes."""

import warnings
from typing import Any

from jaxdaw.core.naming import are_reordered
from jaxdaw.core.spaces import Box, Space, Spaces, name_of
from jaxdaw.errors import InputError, RunWarning


def require_fit(env: Any, trained: Spaces, run_name: str) -> None:
    """Names the first way in which the spaces differ. `env` has a `name` and `spaces`."""
    found = env.spaces.under_rules(trained.rules)
    opening = f"The spaces of {env.name} are not those that this run was trained on ({run_name}):"
    if found.paths != trained.paths:
        ours, theirs = (", ".join(map(name_of, each.paths)) for each in (found, trained))
        raise InputError(f"{opening} it gives {ours}, and the run takes {theirs}.")
    for path, ours, theirs in zip(found.paths, found.observation, trained.observation, strict=True):
        boxes = isinstance(ours, Box) and isinstance(theirs, Box)
        if (ours.shape, ours.stored_dtype) != (theirs.shape, theirs.stored_dtype) if boxes else ours != theirs:
            raise InputError(f"{opening} its {name_of(path)} is {_described(ours)}, not {_described(theirs)}.")
    if found.action != trained.action:
        raise InputError(f"{opening} its action is {_described(found.action)}, not {_described(trained.action)}.")
    if trained.masked and not found.masked:
        raise InputError(f"{opening} it has no action masks.")
    for kind in ("feature_names", "action_names"):
        ours, theirs = getattr(found, kind), getattr(trained, kind)
        if are_reordered(ours, theirs):
            message = f"{env.name} has its {kind} in the order {ours}, but {run_name} takes them to be {theirs}."
            warnings.warn(message, RunWarning, stacklevel=4)


def _described(space: Space) -> str:
    if isinstance(space, Box):
        low, high = (
            f"{bound[0]:g}" if len(bound) == 1 else f"{list(bound)!s:.60}" for bound in (space.low, space.high)
        )
        return f"Box({low}, {high}, {space.shape}, {space.dtype})"
    start = f", start={list(space.starts) if space.shape else space.starts[0]}" * any(space.starts)
    kind = f", dtype={space.dtype}" * (space.dtype != "int64")
    sizes = f"MultiDiscrete({list(space.sizes)!s:.60}" if space.shape else f"Discrete({space.sizes[0]}"
    return f"{sizes}{start}{kind})"
