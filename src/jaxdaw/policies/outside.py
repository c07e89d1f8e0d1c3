"""A policy that jaxdaw did not train: a function, an ONNX model or random play."""

import contextlib
import copy
import functools
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jaxdaw.core.spaces import MASK_KEY, Choices, RawAction, Space, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.host.sync import random_action
from jaxdaw.envs.importing import import_from_here
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.checked_action import checked_action
from jaxdaw.policies.given import Observations, read_flags, read_masks, read_observations, read_rewards
from jaxdaw.policies.onnx_rule import OnnxRule
from jaxdaw.policies.validity import require_mask
from jaxdaw.settings.onnx_reading import OnnxReading

RANDOM = "random"
_OPTIONAL_PARAMETERS = ("reward", "action_mask")


def open_outside(
    source: str | os.PathLike | Callable[..., Any],
    spaces: Spaces,
    seed: int = 0,
    *,
    model: bytes | None = None,
    onnx: OnnxReading | None = None,
    keywords: Mapping[str, Any] | None = None,
) -> "OutsidePolicy":
    """Opens `module:function`, `FILE.onnx`, `random` or a callable. Each policy that is opened has its own state.

    `seed` is for `random`, and `model` is a stored copy of the ONNX file, and `onnx` says how its output is read.
    `keywords` go to a class's constructor, or else with each observation.
    """
    name = source_name(source)
    onnx = onnx or OnnxReading()
    try:
        if onnx != OnnxReading() and not is_onnx(name):
            raise InputError("it is no ONNX file, so leave out --onnx.output and --onnx.gives")
        if not isinstance(source, str | os.PathLike):
            rule = source
        elif name == RANDOM:
            rule = functools.partial(_random, spaces, np.random.default_rng(seed))
        elif is_onnx(name):
            rule = OnnxRule(model or Path(name).expanduser(), spaces, onnx)
        else:
            rule = _imported(name)
        if isinstance(rule, type):
            return OutsidePolicy(name, rule(**keywords or {}), spaces)
        return OutsidePolicy(name, rule if isinstance(rule, OnnxRule) else _own_copy(rule), spaces, keywords)
    except (Exception, SystemExit) as error:
        _blame(f"Cannot use the policy {name}:", error)


def rule_named(source: Any) -> Any:
    """The user's own function, class or object."""
    if not isinstance(source, str | os.PathLike):
        return source
    name = source_name(source)
    try:
        if name == RANDOM or is_onnx(name):
            raise InputError("it has no keyword arguments. Give module:function")
        return _imported(name)
    except (Exception, SystemExit) as error:
        _blame(f"Cannot use the policy {name}:", error)


def source_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return getattr(source, "__name__", type(source).__name__)


def by_name(source: Any) -> Any:
    """A function that can be imported is stored by its name, so that the command can play it too."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    with contextlib.suppress(AttributeError, ImportError, ValueError):
        name = f"{source.__module__}:{source.__qualname__}"
        if source.__module__ != "__main__" and pkgutil.resolve_name(name) is source:
            return name
    return source


def is_onnx(source: str) -> bool:
    return source.lower().endswith(".onnx")


class OutsidePolicy:
    """Call `reset` at each episode's start, then call the policy on each observation.

    The rule is also given `reward` and `action_mask` if it has parameters of those names. Each action is checked.
    """

    def __init__(self, name: str, rule: Any, spaces: Spaces, keywords: Mapping[str, Any] | None = None) -> None:
        self.name = name
        self.spaces = spaces
        act = rule if callable(rule) else getattr(rule, "act", None)
        if not callable(act):
            raise InputError(f"it is a {type(rule).__name__}, which cannot be called and has no method `act`")
        self._act = functools.partial(act, **keywords) if keywords else act
        self._is_required = _optional_parameters(act)
        self._reset = _reset_of(rule)
        self.stateful = self._reset is not None and getattr(rule, "stateful", True)
        """Whether an action may depend on the episode so far."""
        self.reset()

    @property
    def reads_reward(self) -> bool:
        return self._is_required.get("reward", False)

    def reset(self, rows: Any = None) -> None:
        """`rows` has a flag for each row of a batch, and starts a new episode only in those that are flagged."""
        if rows is not None and not read_flags(rows).all():
            self._first_rows.update(np.flatnonzero(rows).tolist())
            return
        self._first = True
        self._first_rows: set[int] = set()
        if self._reset is not None:
            try:
                self._reset()
            except (Exception, SystemExit) as error:
                _blame(f"The policy {self.name} failed to reset:", error)

    def __call__(self, observation: Any, reward: Any = None, *, action_mask: Any = None) -> Any:
        """An `int` for a Discrete space, and otherwise an array of the space's shape and type. A batch gives rows."""
        if MASK_KEY in self._is_required:
            require_mask(self.spaces, action_mask)
        observations = read_observations(self.spaces, observation)
        if observations.is_batch:
            return self._answer_each(observations, reward, action_mask)
        return self.answer([part[0] for part in observations.parts], reward, action_mask)

    def answer(self, parts: list[Any], reward: float | None, action_mask: Any) -> Any:
        """The action for a valid observation, which is given as its arrays."""
        spaces = self.spaces
        if action_mask is None and spaces.masked and spaces.mask_in_observation:
            action_mask = parts[spaces.paths.index((MASK_KEY,))]
        mask = None if action_mask is None else _usable_mask(spaces, action_mask)
        keywords = self._keywords(0.0 if self._first else reward, mask)
        try:
            given = self._act(_as_declared(spaces, parts), **keywords)
            action = checked_action(spaces.action, given, mask)
        except (Exception, SystemExit) as error:
            _blame(f"The policy {self.name} failed:", error)
        self._first = False
        return action

    def _answer_each(self, observations: Observations, reward: Any, action_mask: Any) -> np.ndarray:
        if self.stateful:
            raise InputError(
                f"The policy {self.name} keeps the state of one episode, so it takes no batch. "
                "Load a policy for each episode."
            )
        rows = observations.rows
        rewards = [None] * rows if reward is None else read_rewards(reward, rows).tolist()
        masks = [None] * rows if action_mask is None else read_masks(self.spaces, action_mask, observations)
        is_first = self._first
        actions = []
        for row in range(rows):
            self._first = is_first or row in self._first_rows
            actions.append(self.answer([part[row] for part in observations.parts], rewards[row], masks[row]))
        self._first_rows = set()
        return np.array(actions, self.spaces.action.dtype).reshape(rows, *self.spaces.action.shape)

    def _keywords(self, reward: float | None, mask: Bool[np.ndarray, " choices"] | None) -> dict[str, Any]:
        """The optional arguments that the rule takes. One that is unknown keeps the rule's default, if it has one."""
        if not self._is_required:
            return {}
        if reward is None and self.reads_reward:
            raise InputError(f"The policy {self.name} reads the reward. Call it as policy(observation, reward=reward).")
        values = {"reward": reward, "action_mask": None if mask is None else mask.copy()}
        return {
            name: values[name] for name, required in self._is_required.items() if required or values[name] is not None
        }


class OutsidePlayer:
    """An outside policy as a `Player`. The rule keeps its own state, so the memory is always `None`."""

    runs_on_host = True

    def __init__(self, policy: OutsidePolicy) -> None:
        self.policy = policy

    def blank_memory(self, batch: int) -> None:
        self.policy.reset()

    def __call__(self, memory: None, percept: Percept, key: PRNGKeyArray | None) -> tuple[None, Any]:
        parts = [part[0] for part in percept.observation]
        mask = None if percept.action_mask is None else percept.action_mask[0]
        given = self.policy.answer(parts, percept.reward.item(0), mask)
        space = self.policy.spaces.action
        if isinstance(space, Choices) and not (space.shape or space.levels):
            return None, np.array([[given - space.starts[0]]], np.int32)
        action: Any = np.asarray(given).reshape(1, -1)
        if isinstance(space, Choices):
            return None, space.to_agent(action)
        return None, RawAction(action)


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
            public = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key, None))]
            raise unknown("function", attribute, public)
        found = getattr(found, attribute)
    return found


def _own_copy(rule: Any) -> Any:
    if _reset_of(rule) is not None:
        # One that holds a file or a connection cannot be copied, and is shared.
        with contextlib.suppress(Exception):
            return copy.deepcopy(rule)
    return rule


def _reset_of(rule: Any) -> Callable[[], Any] | None:
    owner = rule.__self__ if inspect.ismethod(rule) else rule
    reset = getattr(owner, "reset", None)
    return reset if callable(reset) else None


def _optional_parameters(act: Callable[..., Any]) -> dict[str, bool]:
    """Which of `reward` and `action_mask` the function takes after the observation, and whether it requires each."""
    try:
        parameters = list(inspect.signature(act).parameters.values())[1:]
    except (TypeError, ValueError):
        return {}
    return {each.name: each.default is each.empty for each in parameters if each.name in _OPTIONAL_PARAMETERS}


def _random(spaces: Spaces, rng: np.random.Generator, _observation: Any, action_mask: Any = None) -> Any:
    space = spaces.action
    if isinstance(space, Choices) and not space.shape:
        return int(random_action(spaces, action_mask, rng))
    if isinstance(space, Choices) or np.dtype(space.dtype).kind == "f":
        return random_action(spaces, action_mask, rng)
    centre, half_width, low, high = space.scaling()
    drawn = np.round(centre + (half_width + 0.5) * rng.uniform(-1, 1, len(centre)))
    return drawn.clip(low, high).reshape(space.shape)


def _as_declared(spaces: Spaces, parts: list[Any]) -> Any:
    """A copy of the observation in the environment's own types, so that a Discrete part can be a key or an index."""
    return spaces.nest(list(map(_declared_part, spaces.observation, parts)))


def _declared_part(space: Space, part: Any) -> Any:
    is_single_choice = not space.shape and isinstance(space, Choices)
    return int(part) if is_single_choice else np.array(part, space.dtype)


def _usable_mask(spaces: Spaces, action_mask: Any) -> Bool[np.ndarray, " choices"]:
    """The mask as one vector. As for trained policies, one that forbids every choice forbids none."""
    is_flat = (
        isinstance(action_mask, np.ndarray) and action_mask.dtype == bool and action_mask.shape == (spaces.mask_size,)
    )
    mask = action_mask if is_flat else np.asarray(spaces.flatten_mask(action_mask, np))
    sizes = getattr(spaces.action, "sizes", ())
    if len(sizes) == 1:
        return mask if mask.any() else ~mask
    boundaries = np.cumsum(sizes, dtype=int)[:-1]
    return np.concatenate([component | ~component.any() for component in np.split(mask, boundaries)])


def _blame(opening: str, error: BaseException) -> NoReturn:
    """Raises what went wrong in the user's code as an `InputError`, after `opening`."""
    if not isinstance(error, InputError):
        raise InputError(f"{opening} it raised {type(error).__name__}: {error}{_place_of(error)}.") from error
    problem = str(error).rstrip(".")
    if not problem.endswith("?"):
        problem += "."
    raise InputError(f"{opening} {problem}") from error.__cause__


def _place_of(error: BaseException) -> str:
    """The innermost line of the user's own code."""
    not_the_users = (str(Path(__file__).parent.parent), "<", sys.prefix, sys.base_prefix)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(not_the_users):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""
