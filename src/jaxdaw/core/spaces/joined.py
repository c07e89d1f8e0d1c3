"""All the spaces of an environment together, and the conversions to and from its own form."""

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
from jaxtyping import Array, Bool

from jaxdaw.core.spaces.added import Added, Tracked
from jaxdaw.core.spaces.box import RULES, Box
from jaxdaw.core.spaces.choices import Choices
from jaxdaw.errors import InputError, RunWarning

Observation = tuple[Array, ...]
Path = tuple[str | int, ...]
MASK_KEY = "action_mask"
_BOUND_FIELDS = {"low", "high", "inner_bounds", "span"}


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
    """The entries of `info` that a step carries: those that were asked for, and then any more that `limits` read."""
    limits: tuple[str, ...] = ()
    """What every episode must keep to, as it was written. `Limits.of` binds it to these names."""
    frame_stack: int = 1
    """Above 1, the observation is that many images in the layout of `FrameStack`."""
    frames_per_step: int = 1
    lives: bool = False
    """Whether steps say when a life is lost."""
    random_and_human: tuple[float, float] | None = None
    """The published scores that returns are normalised by."""
    rules: int = RULES
    added: Added | None = None
    """Only an agent's spaces have this, if `track`, `lags`, `rate_limit` or a limit's total has widened them."""

    @property
    def tracked(self) -> tuple[Tracked, ...]:
        return () if self.added is None else self.added.tracked

    @property
    def own(self) -> "Spaces":
        """The environment's own spaces, without any added features."""
        if self.added is None:
            return self
        observation = self.observation[: self.added.own_arrays]
        paths = tuple(path[1:] for path in self.paths[: self.added.own_arrays])
        names = self.added.own_names
        return dataclasses.replace(self, observation=observation, paths=paths, feature_names=names, added=None)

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
        # What is added follows from a run's config.
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "added"} | spaces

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
