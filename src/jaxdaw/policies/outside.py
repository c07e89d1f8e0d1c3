"""A policy that jaxdaw did not train: a function, an ONNX model or random play. Each of its actions is checked."""

import contextlib
import copy
import functools
import inspect
import math
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.envs.host.sync import random_action
from jaxdaw.envs.registry import import_from_here
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.onnx_player import OnnxPlayer
from jaxdaw.policies.validity import refuse_invalid

RANDOM = "random"
_OPTIONAL = ("reward", "action_mask")


def open_outside(
    source: str | os.PathLike | Callable[..., Any], spaces: Spaces, seed: int = 0, *, model: bytes | None = None
) -> "OutsidePolicy":
    """From `module:function`, `FILE.onnx`, `random` or a callable. Each that is opened has a state of its own.

    `seed` is for `random`, and `model` is a stored copy of the ONNX file.
    """
    name = source_name(source)
    with _blaming(f"Cannot use the policy {name}:"):
        if not isinstance(source, str | os.PathLike):
            player = _own_copy(source)
        elif name == RANDOM:
            player = functools.partial(_random, spaces, np.random.default_rng(seed))
        elif is_onnx(name):
            player = OnnxPlayer(model or Path(name).expanduser(), spaces)
        else:
            player = _own_copy(_imported(name))
        return OutsidePolicy(name, player, spaces)


def source_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return getattr(source, "__name__", type(source).__name__)


def is_onnx(source: str) -> bool:
    return source.lower().endswith(".onnx")


class OutsidePolicy:
    """Call `reset` at each episode's start, then call the policy on each observation.

    The player is also given `reward` and `action_mask` if it has parameters of those names.
    """

    def __init__(self, name: str, player: Any, spaces: Spaces) -> None:
        self.name, self._spaces = name, spaces
        act = player if callable(player) else getattr(player, "act", None)
        if not callable(act):
            raise InputError(f"it is a {type(player).__name__}, which cannot be called and has no method `act`")
        self._act, self._takes = act, _optional_parameters(act)
        self._reset = _reset_of(player)
        self.stateful = self._reset is not None and getattr(player, "stateful", True)
        """Whether an action may depend on the episode so far, so that episodes must be played one at a time."""
        self.reset()

    def reset(self) -> None:
        self._first = True
        if self._reset is not None:
            with _blaming(f"The policy {self.name} failed to reset:"):
                self._reset()

    def __call__(self, observation: Any, reward: float | None = None, *, action_mask: Any = None) -> Any:
        """An `int` for a Discrete space, and otherwise an array of the space's shape and type."""
        refuse_invalid(self._spaces, observation)
        return self.answer(observation, reward, action_mask)

    def answer(self, observation: Any, reward: float | None, action_mask: Any) -> Any:
        """The same, for an observation that has been checked."""
        spaces = self._spaces
        if action_mask is None and spaces.masked and spaces.mask_in_observation:
            action_mask = observation[MASK_KEY]
        mask = None if action_mask is None else _usable(spaces, np.asarray(spaces.flatten_mask(action_mask, np)))
        offered = {"reward": 0.0 if self._first else reward, "action_mask": None if mask is None else mask.copy()}
        if offered["reward"] is None and self._takes.get("reward"):
            raise InputError(f"The policy {self.name} reads the reward. Call it as policy(observation, reward=reward).")
        given = {key: offered[key] for key, needed in self._takes.items() if needed or offered[key] is not None}
        with _blaming(f"The policy {self.name} failed:"):
            action = _valid(spaces, self._act(_as_declared(spaces, observation), **given), mask)
        self._first = False
        return action


def _imported(name: str) -> Any:
    module_name, _, attributes = name.rpartition(":")
    if not module_name or not attributes:
        raise InputError(f"give module:function, FILE.onnx or {RANDOM}")
    if module_name.endswith(".py") or "/" in module_name:
        wanted = f"{Path(module_name).stem}:{attributes}"
        raise InputError(f"{module_name} is a file, not a module. Write {wanted}, and work in that file's folder")
    found = import_from_here(module_name)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            public = [key for key in dir(found) if key[0] != "_" and callable(getattr(found, key, None))]
            raise unknown("function", attribute, public)
        found = getattr(found, attribute)
    return found


def _own_copy(player: Any) -> Any:
    if isinstance(player, type):
        return player()
    if _reset_of(player) is not None:
        # One that holds a file or a connection cannot be copied, and is shared.
        with contextlib.suppress(Exception):
            return copy.deepcopy(player)
    return player


def _reset_of(player: Any) -> Callable[[], Any] | None:
    reset = getattr(player.__self__ if inspect.ismethod(player) else player, "reset", None)
    return reset if callable(reset) else None


def _optional_parameters(act: Callable[..., Any]) -> dict[str, bool]:
    """Those that it has after the observation, and whether each must be given."""
    try:
        parameters = list(inspect.signature(act).parameters.values())[1:]
    except (TypeError, ValueError):
        return {}
    return {each.name: each.default is each.empty for each in parameters if each.name in _OPTIONAL}


def _random(spaces: Spaces, rng: np.random.Generator, _observation: Any, action_mask: Any = None) -> np.ndarray:
    space = spaces.action
    if isinstance(space, Choices) or np.dtype(space.dtype).kind == "f":
        return random_action(spaces, action_mask, rng)
    centre, half_width, low, high = space.scaling()
    drawn = np.round(centre + (half_width + 0.5) * rng.uniform(-1, 1, len(centre)))
    return drawn.clip(low, high).reshape(space.shape)


def _as_declared(spaces: Spaces, observation: Any) -> Any:
    """A copy in the types of the environment's own spaces, so that a Discrete part can be a key or an index."""
    parts = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        array = np.array(functools.reduce(operator.getitem, path, observation), space.dtype)
        parts.append((path, int(array) if isinstance(space, Choices) and not space.shape else array))
    return _nested(parts)


def _nested(parts: list[tuple[tuple, Any]]) -> Any:
    if parts[0][0] == ():
        return parts[0][1]
    keys = dict.fromkeys(path[0] for path, _ in parts)
    children = {key: _nested([(path[1:], part) for path, part in parts if path[0] == key]) for key in keys}
    return tuple(children.values()) if isinstance(parts[0][0][0], int) else children


def _usable(spaces: Spaces, mask: Bool[np.ndarray, " choices"]) -> Bool[np.ndarray, " choices"]:
    """As for trained policies, a mask that forbids every choice forbids none."""
    parts = np.split(mask, np.cumsum(getattr(spaces.action, "sizes", ()), dtype=int)[:-1])
    return np.concatenate([part | ~part.any() for part in parts])


def _valid(spaces: Spaces, given: Any, mask: Bool[np.ndarray, " choices"] | None) -> Any:
    space, size = spaces.action, math.prod(spaces.action.shape)
    # The checks below cost more than a step of most environments, and the usual answer needs none of them.
    if isinstance(given, int | np.integer) and isinstance(space, Choices) and not space.shape:
        place = int(given) - space.starts[0]
        if 0 <= place < space.sizes[0] and (mask is None or mask[place]):
            return int(given)
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.asarray(None)

    def refuse(problem: str) -> InputError:
        return InputError(f"it returned {array.tolist() if array.dtype != object else given!r:.80}, {problem}")

    if array.dtype.kind not in "biuf":
        raise refuse("but an action is a number or an array of numbers")
    if array.shape != space.shape and not array.size == size == 1:
        raise refuse(f"which has shape {array.shape}, but the action space has {space.shape}")
    numbers = array.astype(np.float64).ravel()
    if not np.isfinite(numbers).all():
        raise refuse("but an action cannot be NaN or infinite")
    if np.dtype(space.dtype).kind != "f" and (numbers != np.floor(numbers)).any():
        raise refuse("but this environment's actions are whole numbers")
    if isinstance(space, Choices):
        low, high = np.array(space.starts), np.add(space.starts, space.sizes) - 1
    else:
        low, high = np.broadcast_to(space.low, size), np.broadcast_to(space.high, size)
    nearest = numbers.clip(low, high)
    # A bound such as 0.1 is a different number in float32 and in float64.
    slack = np.abs(nearest) * 2.0**-23 * (np.dtype(space.dtype).kind == "f")
    if (outside := np.abs(numbers - nearest) > slack).any():
        place = int(outside.argmax())
        raise refuse(f"but action{f'[{place}]' * (size > 1)} must be from {low[place]:g} to {high[place]:g}")
    if isinstance(space, Choices):
        places = np.cumsum((0, *space.sizes[:-1])) + (numbers - low).astype(int)
        if mask is not None and not mask[places].all():
            raise refuse(f"which the action mask {mask.astype(int).tolist()!s:.80} forbids")
        if not space.shape:
            return int(numbers[0])
    return nearest.astype(space.dtype).reshape(space.shape)


@contextlib.contextmanager
def _blaming(opening: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{opening} {str(error).rstrip('.')}{'.' * (str(error)[-1:] != '?')}") from error.__cause__
    except (Exception, SystemExit) as error:
        raise InputError(f"{opening} it raised {type(error).__name__}: {error}{_place_of(error)}.") from error


def _place_of(error: BaseException) -> str:
    """The innermost line of the user's own code."""
    ours = str(Path(__file__).parent.parent)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith((ours, "<"))]
    frames = [each for each in frames if not each.filename.startswith((sys.prefix, sys.base_prefix))]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
