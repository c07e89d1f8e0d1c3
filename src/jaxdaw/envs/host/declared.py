"""Finds an environment's names beneath its wrappers, which do not pass attributes on, and may make them untrue."""

import copy
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym
from gymnasium.wrappers import FlattenObservation
from jaxtyping import Float

from jaxdaw.core.spaces import Spaces
from jaxdaw.envs.gymnasium_spaces import leaves_of
from jaxdaw.envs.host.wrappers import is_foreign, tap
from jaxdaw.envs.known_names import known_names
from jaxdaw.envs.names import KINDS, Layout, paths_in, with_names
from jaxdaw.envs.problems import EnvProblem


class LayerRecord(NamedTuple):
    """The observations that one layer has returned, and the actions that it has been given."""

    observations: list[Any]
    actions: list[Any]


def record_layer(layer: Any) -> LayerRecord:
    """Returns a record that grows with each later call of the layer's `reset` and `step`."""
    record = LayerRecord([], [])

    def on_reset(_arguments: tuple, result: Any) -> None:
        if isinstance(result, tuple | list) and result:
            record.observations.append(copy.deepcopy(result[0]))

    def on_step(arguments: tuple, result: Any) -> None:
        on_reset(arguments, result)
        if arguments:
            record.actions.append(copy.deepcopy(arguments[0]))

    tap(layer, "reset", on_reset)
    tap(layer, "step", on_step)
    return record


class DeclaredNames:
    """The names that an environment's layers declare. It records the layers, so that play shows what wrappers do."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        self._depths: dict[str, int] = {}
        """For each kind of name, the outermost layer that declares it."""
        for kind in KINDS:
            depth = self._depth_declaring(kind)
            if depth is not None:
                self._depths[kind] = depth
        self._unverified = [kind for kind, depth in self._depths.items() if any(map(is_foreign, layers[:depth]))]
        """The kinds that lie beneath a user's wrapper."""
        # A flattened Dict is still in the order of its keys.
        self._layout_depth = 0
        while self._shares_inner_space(self._layout_depth, "feature_names"):
            self._layout_depth += 1
        recorded = {0, self._layout_depth, *self._depths.values()}
        self._records = {depth: record_layer(layers[depth]) for depth in recorded}

    @property
    def needs_play(self) -> bool:
        """Whether the environment must be played before `read`, to show that a wrapper leaves the names true."""
        return bool(self._unverified)

    def read(self, spaces: Spaces) -> tuple[Spaces, Layout, list[EnvProblem]]:
        """Returns `spaces` with the names that still hold, the observation's layout, and any problems with them."""
        layout = self._layout()
        found = {}
        problems = []
        for kind, depth in self._depths.items():
            if self._still_holds(kind, depth):
                found[kind] = _declared_by(self._layers[depth], kind)
            else:
                text = f"a wrapper changes what its {kind} describe, so they are not used. Give the wrapper its own"
                problems.append(EnvProblem(text))
        spaces, name_problems = with_names(spaces, found, layout)
        # The names of a Dict beneath the flattening make no claim about the flat array.
        above_names = self._layers[: self._depths.get("feature_names", 0)]
        if any(isinstance(layer, FlattenObservation) for layer in above_names):
            name_problems = [problem._replace(fatal=False) for problem in name_problems]
        return spaces, layout, problems + name_problems

    def _depth_declaring(self, kind: str) -> int | None:
        """The first layer that declares `kind`, among those that share the outermost one's space."""
        for depth, layer in enumerate(self._layers):
            if _declared_by(layer, kind) is not None:
                return depth
            if not self._shares_inner_space(depth, kind):
                break
        return None

    def _shares_inner_space(self, depth: int, kind: str) -> bool:
        """Whether names of this kind may pass up to the layer at `depth` from the one beneath it."""
        if depth + 1 == len(self._layers):
            return False
        layer = self._layers[depth]
        inner = self._layers[depth + 1]
        if kind == "action_names":
            return layer.action_space is inner.action_space
        if kind == "feature_names" and isinstance(layer, FlattenObservation):
            return True
        return layer.observation_space is inner.observation_space

    def _layout(self) -> Layout:
        outer = self._layers[0].observation_space
        inner = self._layers[self._layout_depth].observation_space
        if inner is not outer and isinstance(inner, gym.Dict | gym.Tuple):
            shapes = [(path, (gym.flatdim(leaf),)) for path, leaf in leaves_of(inner)]
            record = self._records[self._layout_depth]
        else:
            shapes = [(path, leaf.shape) for path, leaf in leaves_of(outer)]
            record = self._records[0]
        return Layout(shapes, paths_in(record.observations[0]))

    def _still_holds(self, kind: str, depth: int) -> bool:
        if kind not in self._unverified:
            return True
        try:
            if kind == "action_names":
                return self._keeps_actions(depth)
            return self._keeps_observations(depth, exactly=kind == "one_hot_groups")
        except (LookupError, TypeError, ValueError):  # What passes beneath may fit no space.
            return False

    def _keeps_observations(self, depth: int, *, exactly: bool) -> bool:
        given = _as_rows(self._layers[depth].observation_space, self._records[depth].observations)
        passed_on = _as_rows(self._layers[0].observation_space, self._records[0].observations)
        if len(given) != len(passed_on):  # The wrapper skips steps, so only the first observations pair up.
            given = given[:1]
            passed_on = passed_on[:1]
        return np.array_equal(given, passed_on) if exactly else _columns_stay_in_place(given, passed_on)

    def _keeps_actions(self, depth: int) -> bool:
        outer = self._records[0].actions
        inner = self._records[depth].actions
        if not inner:
            return True
        if not outer:
            return False
        if len(outer) != len(inner):  # The wrapper repeats actions, so only the first ones pair up.
            return str(inner[0]) == str(outer[0])
        given = np.array(outer, float).reshape(len(outer), -1)
        passed_on = np.array(inner, float).reshape(len(inner), -1)
        if isinstance(self._layers[0].action_space, gym.Box):
            return _columns_stay_in_place(given, passed_on)
        # Sticky actions change some, but leave each value to itself at times.
        for value in np.unique(given):
            was_given = (given == value).any(axis=0)
            was_kept = ((given == value) & (passed_on == given)).any(axis=0)
            if not was_kept[was_given].all():
                return False
        return True


def _declared_by(layer: Any, kind: str) -> Any:
    return getattr(layer, kind, known_names(layer).get(kind))


def _as_rows(space: Any, observations: Sequence[Any]) -> np.ndarray:
    """The observations, each flattened to a row of floats."""
    paths = [path for path, _ in leaves_of(space)]
    rows = []
    for observation in observations:
        arrays = [np.ravel(functools.reduce(operator.getitem, path, observation)) for path in paths]
        rows.append(np.concatenate(arrays))
    return np.array(rows, float)


def _columns_stay_in_place(given: np.ndarray, passed_on: np.ndarray) -> bool:
    """Whether each column still follows the one in its place. Scaling, noise and blanking all keep that so."""
    if given.shape != passed_on.shape:
        return False
    given_units = _unit_columns(given)
    passed_units = _unit_columns(passed_on)
    changed = (given != passed_on).any(axis=0) & passed_on.any(axis=0)
    for column in np.flatnonzero(changed):
        is_copy_of = np.all(np.isclose(given, passed_on[:, [column]], rtol=1e-6, atol=0), axis=0)
        if is_copy_of.any() and not is_copy_of[column]:
            return False
        correlations = np.abs(passed_units[:, column] @ given_units)
        if correlations.max() > max(0.95, correlations[column] + 0.02):
            return False
    return True


def _unit_columns(rows: Float[np.ndarray, "*table"]) -> Float[np.ndarray, "*table"]:
    """Each column, centred and scaled to length 1."""
    centred = rows - rows.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-30)
