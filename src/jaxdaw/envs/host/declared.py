"""Finds an environment's names beneath its wrappers, which do not pass attributes on, and may make them untrue."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym
from gymnasium.wrappers import FlattenObservation

from jaxdaw.core.spaces import Spaces
from jaxdaw.envs.gymnasium_spaces import leaves_of
from jaxdaw.envs.host.wrappers import is_foreign, tap
from jaxdaw.envs.known_names import known_names
from jaxdaw.envs.names import KINDS, Layout, paths_in, with_names
from jaxdaw.envs.problems import EnvProblem


class Traffic(NamedTuple):
    """What has passed through one layer."""

    observations: list[Any]
    actions: list[Any]


def listen(layer: Any) -> Traffic:
    traffic = Traffic([], [])

    def note(arguments: tuple, result: Any) -> None:
        traffic.observations.extend(copy.deepcopy(result[:1]) if isinstance(result, tuple | list) else ())
        traffic.actions.extend(copy.deepcopy(arguments[:1]))

    tap(layer, "reset", lambda _, result: note((), result))
    tap(layer, "step", note)
    return traffic


class Declared:
    """It listens to the layers from the start, so that playing them shows what the wrappers do."""

    def __init__(self, layers: list[Any]) -> None:
        self.layers = layers
        self.depths = {kind: depth for kind in KINDS if (depth := self._reach(kind, kind)) is not None}
        self.tried = [kind for kind, depth in self.depths.items() if any(map(is_foreign, layers[:depth]))]
        """The kinds that lie beneath a user's wrapper."""
        # A flattened Dict is still in the order of its keys.
        self.bottom = self._reach("feature_names", None) or 0
        self.traffic = {depth: listen(layers[depth]) for depth in {0, self.bottom, *self.depths.values()}}

    def read(self, spaces: Spaces) -> tuple[Spaces, Layout, list[EnvProblem]]:
        layout, found, problems = self._layout(), {}, []
        for kind, depth in self.depths.items():
            holds = kind not in self.tried
            with contextlib.suppress(LookupError, TypeError, ValueError):  # What passes beneath may fit no space.
                holds = holds or self._holds(kind, depth)
            if holds:
                found[kind] = self._member(self.layers[depth], kind)
            else:
                text = f"a wrapper changes what its {kind} describe, so they are not used. Give the wrapper its own"
                problems.append(EnvProblem(text))
        spaces, more = with_names(spaces, found, layout)
        # The names of a Dict beneath the flattening make no claim about the flat array.
        if any(isinstance(x, FlattenObservation) for x in self.layers[: self.depths.get("feature_names", 0)]):
            more = [problem._replace(fatal=False) for problem in more]
        return spaces, layout, problems + more

    def _reach(self, kind: str, member: str | None) -> int | None:
        """The first layer with `member`, or without one the last, of those that share the outermost one's space."""
        space = "action_space" if kind == "action_names" else "observation_space"
        for depth, (layer, inner) in enumerate(zip(self.layers, [*self.layers[1:], None], strict=True)):
            if member and self._member(layer, member) is not None:
                return depth
            flattens = kind == "feature_names" and isinstance(layer, FlattenObservation)
            if inner is None or not (flattens or getattr(layer, space) is getattr(inner, space)):
                return None if member else depth
        return None

    def _member(self, layer: Any, kind: str) -> Any:
        return getattr(layer, kind, known_names(layer).get(kind))

    def _layout(self) -> Layout:
        outer, inner = self.layers[0].observation_space, self.layers[self.bottom].observation_space
        flattened = inner is not outer and isinstance(inner, gym.Dict | gym.Tuple)
        leaves = leaves_of(inner if flattened else outer)
        shapes = [(path, (gym.flatdim(leaf),) if flattened else leaf.shape) for path, leaf in leaves]
        return Layout(shapes, paths_in(self.traffic[self.bottom if flattened else 0].observations[0]))

    def _holds(self, kind: str, depth: int) -> bool:
        outer, inner = self.traffic[0], self.traffic[depth]
        if kind != "action_names":
            given, got = (_rows(self.layers[n].observation_space, self.traffic[n].observations) for n in (depth, 0))
            if len(given) != len(got):  # The wrapper skips steps, so only the first observations pair up.
                given, got = given[:1], got[:1]
            return np.array_equal(given, got) if kind == "one_hot_groups" else _in_place(given, got)
        if len(outer.actions) != len(inner.actions) or not outer.actions:
            return {str(action) for action in inner.actions[:1]} <= {str(action) for action in outer.actions[:1]}
        given, got = (np.array(side.actions, float).reshape(len(side.actions), -1) for side in (outer, inner))
        if isinstance(self.layers[0].action_space, gym.Box):
            return _in_place(given, got)
        # Sticky actions change some, but leave each value to itself at times.
        return all(
            ((got == given) & (given == value)).any(0)[(given == value).any(0)].all() for value in np.unique(given)
        )


def _rows(space: Any, observations: Sequence[Any]) -> np.ndarray:
    def numbers(observation: Any, path: tuple) -> np.ndarray:
        return numbers(observation[path[0]], path[1:]) if path else np.ravel(observation)

    leaves = list(leaves_of(space))
    return np.array([np.concatenate([numbers(x, path) for path, _ in leaves]) for x in observations], float)


def _in_place(given: np.ndarray, got: np.ndarray) -> bool:
    """Whether each column still follows the one in its place. Scaling, noise and blanking all keep that so."""
    if given.shape != got.shape:
        return False
    centred = [rows - rows.mean(0) for rows in (given, got)]
    units = [rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-30) for rows in centred]
    for column in np.flatnonzero((given != got).any(0) & got.any(0)):
        likeness = np.abs(units[1][:, column] @ units[0])
        copied = np.all(np.isclose(given, got[:, [column]], 1e-6, 0), axis=0)
        if (copied.any() and not copied[column]) or likeness.max() > max(0.95, likeness[column] + 0.02):
            return False
    return True
