"""What an environment shows and accepts, in a form that is hashable and can be stored as JSON.

Inside jaxdaw an observation is a tuple with one array for each Box or discrete space in it, however they
were nested. A discrete action is a vector of indices from 0, and a continuous one is a vector in which -1
and 1 stand for the bounds. `Spaces` converts both to and from the environment's own form.
"""

import dataclasses
import functools
import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxdaw.errors import InputError, RunWarning

Observation = tuple[Array, ...]
Path = tuple[str | int, ...]
Bounds = tuple[tuple[float, ...], tuple[float, ...]]
"""The lowest and the highest value of each element."""

MASK_KEY = "action_mask"
RULES = 3
"""The version of the rules by which spaces are checked, and become networks and scales.

A stored run keeps the version that it was trained under.
"""
# Some environments write "unbounded" as the largest float, and some as a million or more either way.
_HUGE = 1e6
_ENDLESS = 1e30
_GENEROUS = 1000
MOST_SLACK = 20
"""A range of actions that is at most this many times too wide is learned well enough as it is."""
# A grid whose cells are kinds of object, or depths in metres, has bounds of about this size at most.
_LARGEST_CELL = 16
_BOUND_FIELDS = {"low", "high", "inner_bounds", "span"}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RawAction:
    """A continuous action that is already in the environment's units. Scaling it there and back would round it."""

    values: Float[Array, "*batch size"]

    def __getitem__(self, row: Any) -> "RawAction":
        return RawAction(self.values[row])


@dataclass(frozen=True)
class Box:
    """Numbers between bounds. Each bound has one entry per element, or one for all."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    rules: int = RULES
    inner_bounds: Bounds | None = None
    """The bounds that a wrapper clips an action to, which stand in for the declared ones."""
    span: Bounds | None = None
    """What -1 and 1 stand for, if trials showed that for an action with generous bounds."""

    @property
    def is_image(self) -> bool:
        """Whether the Box is read by convolutions. A stack of images counts, with its frames as further channels."""
        sides = sorted(self.shape[-3:])
        has_channels = len(sides) == 3 and sides[1] >= 5
        is_large_grid = len(sides) == 2 and sides[0] >= 20
        if not (has_channels or is_large_grid) or max(map(abs, self.low + self.high)) >= _HUGE:
            return False
        if self.rules == 1:
            return len(self.shape) <= 3
        if self.rules > 2 and not self._has_bounds_of_pixels:
            return False
        return min(self.shape[axis] for axis in self.image_axes) >= 3

    @property
    def _has_bounds_of_pixels(self) -> bool:
        """Images are divided by their bound, which would flatten a table of readings whose bounds are generous."""
        dtype = np.dtype(self.dtype)
        largest = max(map(abs, self.low + self.high))
        if dtype.itemsize == 1 or dtype == np.uint16 or largest <= 1 or largest in (255, 256, 2**16 - 1):
            return True
        if dtype.kind != "f":
            return largest <= 255
        is_grid = len(self.shape) > 2 or len(set(self.shape)) == 1
        return is_grid and largest <= _LARGEST_CELL

    @property
    def image_axes(self) -> tuple[int, int]:
        """The axes of height and width. The layout is the one with equal sides, or else with fewer channels."""
        first, middle, last = (0, *self.shape)[-3:]
        channels_first = len(self.shape) == 2 or (first != middle and (middle == last or first < last))
        return (-2, -1) if channels_first else (-3, -2)

    @property
    def has_nominal_bounds(self) -> bool:
        """Whether an element has finite bounds that `scaling` takes to mean "unbounded"."""
        low, high = self._bounds()
        return self.span is None and bool(((low == -high) & (high >= _HUGE) & (high < _ENDLESS)).any())

    @property
    def generous(self) -> Bool[np.ndarray, " size"]:
        """Which elements have bounds that reach from near zero to far away, and so may say nothing of a good size."""
        low, high = self._bounds()
        largest = np.maximum(np.abs(low), np.abs(high))
        smallest = np.abs(np.clip(0, low, high))
        return (high / 2 - low / 2 >= _GENEROUS / 2) & (smallest < largest / MOST_SLACK)

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        """Bytes stay bytes, so that replay of images stays small."""
        return np.dtype(self.dtype if np.dtype(self.dtype).itemsize == 1 else np.float32)

    def scaling(self) -> Float[np.ndarray, "4 size"]:
        """For each element of an action: the centre and half-width that scale it, and the bounds that clip it."""
        return self._scaling.copy()

    @functools.cached_property
    def _scaling(self) -> Float[np.ndarray, "4 size"]:
        low, high = self._bounds()
        bounded = (np.abs(low) < _HUGE) & (np.abs(high) < _HUGE)
        lowest = np.where(bounded, low, -1)
        highest = np.where(bounded, high, 1)
        if self.rules > 1:
            endless = _ENDLESS if np.dtype(self.dtype).kind == "f" else 2**31 - 1
            bounded |= (np.abs(low) < endless) & (np.abs(high) < endless) & (low != -high)
            # With one bound that rules zero out, -1 is that bound, and the step to 0 is its size.
            near = np.clip(0, low, high)
            far = near + 2 * np.sign(near) * np.maximum(np.abs(near), 1)
            cases = [bounded, near > 0, near < 0]
            lowest = np.select(cases, [low, near, far], -1)
            highest = np.select(cases, [high, far, near], 1)
        if self.span is not None:
            lowest, highest = np.array(self.span)
        centre = (highest + lowest) / 2
        half_width = (highest - lowest) / 2
        return np.array([centre, half_width, _inward(low, high), _inward(high, low)], np.float32)

    def from_agent(self, action: Shaped[Array, "*batch size"] | RawAction) -> Array:
        if isinstance(action, RawAction):
            return action.values.reshape((*action.values.shape[:-1], *self.shape))
        centre, half_width, low, high = self.scaling()
        scaled = centre + half_width * jnp.nan_to_num(action)
        if not np.issubdtype(self.dtype, np.floating):
            scaled = jnp.round(scaled)
        return jnp.clip(scaled, low, high).reshape((*action.shape[:-1], *self.shape))

    def to_agent(self, action: Shaped[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        centre, half_width, _, _ = self.scaling()
        return (action - centre) / np.where(half_width > 0, half_width, 1)

    def _bounds(self) -> tuple[Float[np.ndarray, " size"], Float[np.ndarray, " size"]]:
        low, high = self.inner_bounds if self.inner_bounds and self.rules > 2 else (self.low, self.high)
        size = math.prod(self.shape)
        return np.broadcast_to(np.array(low, float), size), np.broadcast_to(np.array(high, float), size)


@dataclass(frozen=True)
class Choices:
    """Whole numbers, each from its own range: Discrete, MultiDiscrete or MultiBinary. Or the few values in a log."""

    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    levels: tuple[tuple[float, ...], ...] = ()
    """If a log's action takes a few values such as 0, 50 and 100, these are each component's, and `starts` are 0."""

    @property
    def values(self) -> Sequence[Sequence[float]]:
        """The values that each component can take, from the lowest."""
        return self.levels or [range(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)]

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    @functools.cached_property
    def _starts(self) -> Int[np.ndarray, " size"]:
        return np.array(self.starts, np.int32)

    @functools.cached_property
    def _levels(self) -> Shaped[np.ndarray, "size choices"]:
        """A component with fewer choices than another repeats its last."""
        padded = [np.pad(own, (0, max(self.sizes) - len(own)), mode="edge") for own in self.levels]
        return np.array(padded, np.float32 if np.dtype(self.dtype).kind == "f" else np.int32)

    def from_agent(self, action: Shaped[Array, "*batch size"] | RawAction) -> Array:
        assert not isinstance(action, RawAction)
        if self.levels:
            is_chosen = action[..., None] == np.arange(max(self.sizes), dtype=np.int32)
            values = (is_chosen * self._levels).sum(axis=-1, dtype=self._levels.dtype)
        else:
            values = action + self._starts
        return values.reshape((*action.shape[:-1], *self.shape))

    def to_agent(self, action: Shaped[Array, "*batch size"]) -> Int[Array, "*batch size"]:
        if self.levels:
            return abs(action[..., None] - self._levels).argmin(axis=-1).astype(np.int32)
        return (action - self._starts).astype(np.int32)

    def one_hot(self, action: Int[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch choices"]:
        """An agent's action as a flag for each choice of each component, end to end."""
        flags = [action[..., [component]] == np.arange(size) for component, size in enumerate(self.sizes)]
        return np.concatenate(flags, axis=-1, dtype=np.float32)


Space = Box | Choices


@dataclass(frozen=True)
class Spaces:
    observation: tuple[Space, ...]
    paths: tuple[Path, ...]
    """Where each array sits in the environment's own observation."""
    action: Space
    masked: bool = False
    feature_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    one_hot_groups: tuple[tuple[int, ...], ...] = ()
    """Places in the flattened observation that are always at a bound, at most one in a group at the upper one."""
    info_names: tuple[str, ...] = ()
    frame_stack: int = 1
    """Above 1, the observation is that many images in the layout of `FrameStack`."""
    frames_per_step: int = 1
    lives: bool = False
    """Whether steps say when a life is lost."""
    random_and_human: tuple[float, float] | None = None
    """The published scores that returns are normalised by."""
    rules: int = RULES

    @property
    def strict(self) -> bool:
        """Whether values that do not fit their space are refused, and wrappers dealt with. Rules 1 did neither."""
        return self.rules > 1

    def under_rules(self, rules: int) -> "Spaces":
        def converted(space: Space) -> Space:
            return dataclasses.replace(space, rules=rules) if isinstance(space, Box) else space

        observation = tuple(converted(space) for space in self.observation)
        return dataclasses.replace(self, observation=observation, action=converted(self.action), rules=rules)

    def scaled_as(self, trained: "Spaces") -> "Spaces":
        """These spaces as a policy that was trained on others reads them: under its rules, and with its span."""
        spaces = self.under_rules(trained.rules)
        if not isinstance(spaces.action, Box):
            return spaces
        span = getattr(trained.action, "span", None) if trained.action.shape == self.action.shape else None
        if span is not None and self.action_names and sorted(self.action_names) == sorted(trained.action_names):
            order = [trained.action_names.index(name) for name in self.action_names]
            span = (tuple(span[0][place] for place in order), tuple(span[1][place] for place in order))
        return dataclasses.replace(spaces, action=dataclasses.replace(spaces.action, span=span))

    @property
    def size(self) -> int:
        return sum(math.prod(space.shape) for space in self.observation)

    @property
    def mask_size(self) -> int:
        """A mask has a flag for each choice of each action component, end to end."""
        return sum(self.action.sizes) if isinstance(self.action, Choices) else 0

    @property
    def mask_in_observation(self) -> bool:
        return (MASK_KEY,) in self.paths

    def human_normalised(self, score: float) -> float | None:
        """0 for random play and 1 for a human's."""
        if self.random_and_human is None:
            return None
        random, human = self.random_and_human
        return (score - random) / (human - random)

    def blank_action(self) -> Array:
        return blank_action(self.action)

    def flatten(self, observation: Any, xp: Any = jnp) -> Observation:
        """One observation of the environment as its arrays. `xp` is `numpy` on the host."""
        arrays = []
        for space, path in zip(self.observation, self.paths, strict=True):
            try:
                array = part_at(observation, path)
                if xp is np and space.stored_dtype.kind != "f":
                    array = _whole(np.asarray(array), space, path, self.strict)
                array = xp.asarray(array, space.stored_dtype)
            except InputError:
                raise
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"{name_of(path)} does not fit its space: {error!r}") from None
            if array.shape != space.shape:
                raise InputError(f"{name_of(path)} has shape {array.shape}, but its space has {space.shape}")
            arrays.append(array)
        return tuple(arrays)

    def flatten_mask(self, mask: Any, xp: Any = jnp) -> Bool[Array, " choices"]:
        """A mask that is one array, or a list or tuple of one per action component, as one vector."""
        remedy = "Give a flag of 0 or 1 for each choice"
        if isinstance(mask, set | frozenset | dict | str):
            raise InputError(f"the action mask is a {type(mask).__name__}. {remedy}, in an array or a list")
        pieces = [xp.ravel(xp.asarray(piece)) for piece in _mask_pieces(mask)]
        flat = xp.concatenate(pieces)
        sizes = getattr(self.action, "sizes", ())
        if flat.shape != (self.mask_size,):
            if set(sizes[1:]) == {2}:
                remedy += ", which is two for each MultiBinary element (may be 0, may be 1)"
            raise InputError(
                f"the action mask has {flat.size} flags, but there are {self.mask_size} choices. "
                f"{remedy}, not a list of the allowed actions"
            )
        found = tuple(piece.size for piece in pieces)
        if len(found) == len(sizes) and found != sizes:
            raise InputError(f"the action mask's parts have {found} flags, but the components have {sizes}. {remedy}")
        if xp is np and flat.dtype != bool and (flat.dtype.kind not in "iufO" or not (flat >= 0).all()):
            raise InputError(f"the action mask holds {flat!s:.60}. {remedy}, with 1 where it is allowed")
        return flat.astype(bool)

    def nest(self, observation: Sequence[Any]) -> Any:
        """The inverse of `flatten`."""
        if self.paths == ((),):
            return observation[0]
        return _nest(list(zip(self.paths, observation, strict=True)))

    def as_dict(self) -> dict[str, Any]:
        def entry(space: Space) -> dict[str, Any]:
            fields = dataclasses.asdict(space)
            # JSON has no infinity, so bounds are stored as text.
            for key in _BOUND_FIELDS & fields.keys():
                fields[key] = jax.tree.map(repr, fields[key])
            return {key: value for key, value in fields.items() if value is not None}

        spaces = {"observation": [entry(space) for space in self.observation], "action": entry(self.action)}
        return dataclasses.asdict(self) | spaces

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Spaces":
        def space(entry: dict[str, Any]) -> Space:
            shape = tuple(entry["shape"])
            dtype = entry["dtype"]
            if "sizes" in entry:
                levels = tuple(map(tuple, entry.get("levels", ())))
                return Choices(shape, dtype, tuple(entry["sizes"]), tuple(entry["starts"]), levels)
            keys = _BOUND_FIELDS & entry.keys()
            bounds = {key: jax.tree.map(float, frozen(entry[key])) for key in keys}
            return Box(shape, dtype, **bounds)

        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

        # A run stored before a field existed takes its default.
        given = {field.name: frozen(stored[field.name]) for field in dataclasses.fields(Spaces) if field.name in stored}
        given["observation"] = tuple(map(space, stored["observation"]))
        given["action"] = space(stored["action"])
        return Spaces(**given).under_rules(stored.get("rules", RULES))


def blank_action(space: Space) -> Array:
    return jnp.zeros(math.prod(space.shape), jnp.int32 if isinstance(space, Choices) else jnp.float32)


def name_of(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def part_at(observation: Any, path: Path) -> Any:
    """One array of an observation that is nested as the environment gives it."""
    return functools.reduce(operator.getitem, path, observation)


def _mask_pieces(mask: Any) -> Any:
    """A mask's own list of a piece for each action component, or else a list of the whole mask."""
    is_list = isinstance(mask, tuple | list) or getattr(mask, "dtype", None) == np.dtype(object)
    if is_list and len(mask) > 0 and (isinstance(mask[0], tuple | list) or np.ndim(mask[0]) > 0):
        return mask
    return [mask]


def _inward(bound: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`bound` in float32, rounded toward `other`, so that a clipped action is inside a float64 space too."""
    limit = np.finfo(np.float32).max
    rounded = np.clip(bound, -limit, limit).astype(np.float32)
    toward = np.clip(other, -limit, limit).astype(np.float32)
    moved_outward = np.sign(rounded - bound) * np.sign(other / 2 - rounded / 2) < 0
    return np.where(moved_outward, np.nextafter(rounded, toward), rounded)


def _whole(given: np.ndarray, space: Space, path: Path, strict: bool) -> np.ndarray:
    """`given` in a space of whole numbers, which must not cut it in silence."""
    if given.dtype == space.stored_dtype or (isinstance(space, Choices) and given.dtype.kind in "iub"):
        return given
    with np.errstate(invalid="ignore"):
        array = given.astype(space.stored_dtype)
    cut = given != array
    if cut.any():
        # An image loses nothing that matters with its fractions, unless fractions are all that it has.
        rounded = isinstance(space, Box) and space.is_image and array.max() > 1 and abs(given - array).max() < 1
        remedy = "Declare it as a Box of float32, or return whole numbers that fit"
        if strict and not rounded:
            raise InputError(f"{name_of(path)} holds {given[cut][0]!s}, but its space is {space.dtype}. {remedy}")
        message = f"The {name_of(path)} is cut to {space.dtype}, the type of its space. {remedy}."
        warnings.warn(message, RunWarning, stacklevel=1)
    return array


def _nest(entries: list[tuple[Path, Array]]) -> Any:
    if entries[0][0] == ():
        return entries[0][1]
    keys = dict.fromkeys(path[0] for path, _ in entries)
    children = {key: _nest([(path[1:], array) for path, array in entries if path[0] == key]) for key in keys}
    return tuple(children.values()) if isinstance(entries[0][0][0], int) else children
