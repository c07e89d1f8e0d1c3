"""An environment's limits, bound to its names. `xp` is NumPy or `jax.numpy`.

A step has the observation that it reached, the action that was applied, and the `info` that came with it. An episode's
first observation does not count, since no policy can change it.
"""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.limits.names import Place, declared_places, place_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Step
from jaxdaw.settings.expressions import Expression, Operation, value_of
from jaxdaw.settings.limits import Limit, parse_limit

ENDLESS = 1e30
"""The excess of a formula with no value, such as 0 / 0. An episode with no step to judge has its negative."""

Values = Mapping[str, Any]
"""An array for each name, with a row for each step or each copy."""


class Tally(NamedTuple):
    """What the limits need to know of the steps so far."""

    worst: Float[Array, "*batch limits"]
    """The largest excess of each limit that is for every step."""
    sums: Float[Array, "*batch sums"]
    rounded_away: Float[Array, "*batch sums"]
    """What `sums` has lost to rounding."""


@dataclass(frozen=True, eq=False)
class Limits:
    each: tuple[Limit, ...]
    places: Mapping[str, Place]
    spaces: Spaces

    @staticmethod
    def of(spaces: Spaces) -> "Limits | None":
        return _bound(spaces.own) if spaces.limits else None

    @functools.cached_property
    def sums(self) -> tuple[Operation, ...]:
        return tuple(dict.fromkeys(total for limit in self.each for total in limit.sums))

    @property
    def are_totals(self) -> list[bool]:
        return [bool(limit.sums) for limit in self.each]

    @property
    def info_keys(self) -> tuple[str, ...]:
        return self.keys_among([*self.places])

    @functools.cached_property
    def summed_info_keys(self) -> tuple[str, ...]:
        """The entries of `info` that a policy must be given, to keep its totals."""
        return self.keys_among([name for total in self.sums for name in _names_in(total)])

    def values(self, observation: Sequence[Any], action: Any, info: Mapping[str, Any], xp: Any) -> Values:
        """The action is in the environment's units. An entry that `info` lacks has no value here either."""
        values = {}
        for name, (source, key) in self.places.items():
            if isinstance(key, int):
                values[name] = _column(observation if source == "observation" else [action], key)
            elif key in info:
                values[name] = info[key]
        return {name: xp.asarray(value).astype(xp.float32) for name, value in values.items()}

    def values_of(self, step: Step, action: Any, xp: Any) -> Values:
        return self.values(step.reached.observation, action, self.info_of(step), xp)

    def info_of(self, step: Step) -> dict[str, Any]:
        return {} if step.info is None else {key: step.info[:, at] for at, key in enumerate(self.spaces.info_names)}

    def step_excess(self, values: Values, rows: int, xp: Any) -> Float[Array, "rows limits"]:
        """A limit on a total has no excess at a step."""
        columns = []
        for limit in self.each:
            excess = -ENDLESS if limit.sums else _excess(limit, values, xp)
            columns.append(self._where_given(limit.names, values, excess, -ENDLESS, xp))
        return _table(columns, rows, xp)

    def summands(self, values: Values, rows: int, xp: Any) -> Float[Array, "rows sums"]:
        with np.errstate(all="ignore"):
            columns = [value_of(total.operands[0], values, xp) for total in self.sums]
        pairs = zip(self.sums, columns, strict=True)
        return _table([self._where_given(_names_in(total), values, column, 0, xp) for total, column in pairs], rows, xp)

    def blank_tally(self, rows: int, xp: Any) -> Tally:
        zeros = xp.zeros((rows, len(self.sums)), xp.float32)
        return Tally(xp.full((rows, len(self.each)), -ENDLESS, xp.float32), zeros, zeros)

    def with_step(self, tally: Tally, values: Values, xp: Any) -> Tally:
        rows = len(tally.worst)
        added = self.summands(values, rows, xp)
        sums = tally.sums + added
        worst = xp.maximum(tally.worst, self.step_excess(values, rows, xp))
        return Tally(worst, sums, tally.rounded_away + (added - (sums - tally.sums)))

    def excess(self, tally: Tally, xp: Any) -> Float[Array, "rows limits"]:
        """That of each episode, if it ended now. Above 0 the limit is broken, and below it is minus the room left."""
        totals = dict(zip(self.sums, (tally.sums + tally.rounded_away).T, strict=True))
        columns = [_excess(each, totals, xp) if each.sums else tally.worst[:, at] for at, each in enumerate(self.each)]
        return _table(columns, len(tally.worst), xp)

    def of_episode(self, observation: Sequence[Any], action: Any, info: Mapping[str, Any]) -> np.ndarray:
        """The excess of one episode, from NumPy arrays that have a row for each of its steps."""
        values = self.values(observation, action, info, np)
        worst = self.step_excess(values, len(action), np).max(axis=0, keepdims=True)
        sums = self.summands(values, len(action), np).sum(axis=0, dtype=float, keepdims=True).astype(np.float32)
        return np.asarray(self.excess(Tally._make((worst, sums, np.zeros_like(sums))), np)[0])

    def keys_among(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for name in names if isinstance(key := self.places[name].key, str)))

    def _where_given(self, names: Sequence[str], values: Values, value: Any, otherwise: float, xp: Any) -> Any:
        """A step does not count if it lacks an entry of `info`, which NaN marks. NaN alone differs from itself."""
        given = [values[name] == values[name] for name in names if self.places[name].source == "info"]
        return xp.where(functools.reduce(operator.and_, given), value, otherwise) if given else value


def told(percept: Percept, info: Float[Array, "*batch names"] | None, spaces: Spaces, xp: Any) -> Percept:
    """The percept with what a policy must be given of a step's `info`. An entry is 0 if it is missing."""
    limits = Limits.of(spaces)
    if limits is None or not limits.summed_info_keys:
        return percept
    if info is None:
        info = xp.zeros((*percept.first.shape, len(spaces.info_names)), xp.float32)
    given = xp.where(xp.isnan(info), 0, info)
    return percept._replace(info={key: given[..., spaces.info_names.index(key)] for key in limits.summed_info_keys})


@functools.lru_cache(maxsize=64)
def _bound(spaces: Spaces) -> Limits:
    each = tuple(map(parse_limit, spaces.limits))
    declared = declared_places(spaces)
    places = {name: place_of(name, spaces, declared) for limit in each for name in limit.names}
    return Limits(each, places, spaces)


def _names_in(total: Operation) -> tuple[str, ...]:
    return Expression(total.text, total).names


def _excess(limit: Limit, values: Mapping[Any, Any], xp: Any) -> Any:
    with np.errstate(all="ignore"):
        excess = limit.excess(values, xp)
    return xp.where(xp.isnan(excess), ENDLESS, excess.clip(-ENDLESS, ENDLESS))


def _column(arrays: Sequence[Any], place: int) -> Any:
    """One place of the arrays, were they flattened and joined."""
    for array in arrays:
        size = math.prod(array.shape[1:])
        if place < size:
            return array.reshape(len(array), size)[:, place]
        place -= size
    raise IndexError(place)


def _table(columns: Sequence[Any], rows: int, xp: Any) -> Float[Array, "rows columns"]:
    if not columns:
        return xp.zeros((rows, 0), xp.float32)
    return xp.stack([xp.broadcast_to(xp.asarray(column, xp.float32), (rows,)) for column in columns], axis=1)
