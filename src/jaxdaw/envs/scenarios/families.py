"""Sorts a JAX environment's scenarios into families, whose members differ only in numbers.

A family is compiled once, with those numbers as data. The constructor only ever meets plain options, so it may check
them, convert them and derive others from them.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.draws import TABLE_POINTS, Draws, shares_of
from jaxdaw.envs.scenarios.naming import in_scenario
from jaxdaw.envs.scenarios.parts import Parts
from jaxdaw.errors import InputError
from jaxdaw.settings.scenarios import Scenario

Make = Callable[[Mapping[str, Any]], Any]
Differences = dict[int, np.ndarray]

# Each copy carries its numbers in its state, so many would cost more than they save.
_MOST_NUMBERS = 512
_ROUNDING = 1e-6


class _Member(NamedTuple):
    name: str
    scenario: Scenario
    parts: Parts
    """Of the environment at the first of its `_table_shares`."""
    points: list[Differences]
    """How the environment differs from that at each of them."""


@dataclass(frozen=True, eq=False)
class Family:
    names: list[str]
    opened: CompiledEnv
    """Its first scenario, as an environment of its own."""
    parts: Parts
    varied: dict[int, jax.ShapeDtypeStruct]
    """The form of each leaf that differs, by place. A vector of numbers holds them all, one after another."""
    tables: dict[str, Float[np.ndarray, "_ numbers"]]
    """Each scenario's numbers. One whose ranges do not move them in proportion has a row for each point."""
    slopes: dict[str, Float[np.ndarray, "_ numbers"]]
    """For the other scenarios, what the whole of each range adds to the one row."""

    @property
    def tabled(self) -> list[str]:
        return [name for name, table in self.tables.items() if len(table) > 1]

    def env_with(self, numbers: Any) -> Any:
        leaves = {}
        start = 0
        for place, form in self.varied.items():
            leaves[place] = numbers[start : start + form.size].reshape(form.shape).astype(form.dtype)
            start += form.size
        return self.parts.with_leaves(leaves)

    def numbers_of(self, env: Any) -> Float[np.ndarray, " numbers"]:
        """The numbers of an environment that was made at any point of a member's ranges."""
        differences = self.parts.differences(Parts.of(env))
        if differences is None or differences.keys() - self.varied.keys():
            raise InputError("a small part of its ranges changes more than the rest does. Make that part a scenario.")
        return _vector(self.parts, differences, self.varied)

    def drawn(self, draws: Draws, seed: UInt32[Array, ""], scenario: Int[Array, ""]) -> Float[Array, " numbers"]:
        """An episode's numbers. If its scenario is another family's, they are any valid ones."""
        tables = [self.tables.get(name, self.tables[self.names[0]][:1]) for name in draws.scenarios]
        lengths = np.array([len(table) for table in tables], np.uint32)
        row = scenario
        if self.tabled:
            row = jnp.asarray(lengths.cumsum() - lengths)[scenario] + seed % jnp.asarray(lengths)[scenario]
        numbers = jnp.asarray(np.concatenate(tables), jnp.float32)[row]
        if not self.slopes:
            return numbers
        slopes = np.zeros((len(tables), draws.most_ranges, len(numbers)), np.float32)
        for index, name in enumerate(draws.scenarios):
            if name in self.slopes:
                slopes[index, : len(self.slopes[name])] = self.slopes[name]
        return numbers + (draws.shares_of(seed, jnp)[:, None] * jnp.asarray(slopes)[scenario]).sum(axis=0)


def families_of(
    scenarios: Mapping[str, Scenario], make: Make, open_plain: Callable[[Mapping[str, Any]], Any]
) -> list[Family]:
    """`make` only calls the constructor, and `open_plain` checks the environment too."""
    groups: list[list[_Member]] = []
    for name, scenario in scenarios.items():
        with in_scenario(name):
            member = _member(name, scenario, make)
        kin = next((group for group in groups if _are_kin(group[0].parts, member.parts)), None)
        if kin is None:
            groups.append([member])
        else:
            kin.append(member)
    return [family for group in groups for family in _traceable_families(group, open_plain)]


def _table_shares(scenario: Scenario) -> Float[np.ndarray, "points ranges"]:
    """The points that a table holds, and then the two far corners, where a constructor is likeliest to object."""
    count = len(scenario.ranges)
    if not count:
        return np.zeros((1, 0))
    return np.vstack([shares_of(np.arange(TABLE_POINTS, dtype=np.uint32), count), np.zeros(count), np.ones(count)])


def _member(name: str, scenario: Scenario, make: Make) -> _Member:
    made = (Parts.of(make(scenario.at(scenario.values_at(shares)))) for shares in _table_shares(scenario))
    first = next(made)
    points: list[Differences] = [{}]
    for parts in made:
        differences = first.differences(parts)
        if differences is None or _count(differences) > _MOST_NUMBERS:
            raise InputError(
                f"a range may change up to {_MOST_NUMBERS} numbers of a JAX environment, but that of "
                f"{' or '.join(scenario.ranges)} changes more, or its spaces, sizes or code. "
                "Write a scenario for each of a few values instead."
            )
        points.append(differences)
    if scenario.ranges and not any(points):
        raise InputError(
            f"the range of {' and '.join(scenario.ranges)} changes nothing in the environment, so every episode would "
            "be alike. Keep the option in an attribute of the instance, and not in its class or module."
        )
    return _Member(name, scenario, first, points)


def _are_kin(first: Parts, second: Parts) -> bool:
    differences = first.differences(second)
    return differences is not None and _count(differences) <= _MOST_NUMBERS


def _count(differences: Differences) -> int:
    return sum(leaf.size for leaf in differences.values())


def _traceable_families(members: list[_Member], open_plain: Callable[[Mapping[str, Any]], Any]) -> Iterator[Family]:
    """Members that use a number where JAX needs a constant, such as in a shape or an `if`, are compiled apart."""
    name, scenario, *_ = members[0]
    with in_scenario(name):
        family = _family(members, open_plain(scenario.at(scenario.values_at(_table_shares(scenario)[0]))))
        error = _tracing_error(family)
        if error is not None and len(members) == 1:
            raise InputError(
                f"the range of {' or '.join(scenario.ranges)} reaches reset and step as a JAX array, and they cannot "
                f"be compiled so. Use jax.numpy and jnp.where on it there, or write a scenario for each value: {error}"
            ) from error
    if error is None:
        yield family
    else:
        for member in members:
            yield from _traceable_families([member], open_plain)


def _family(members: Sequence[_Member], opened: CompiledEnv) -> Family:
    first = members[0].parts
    points = {}
    dtypes: dict[int, set[np.dtype]] = {}
    for member in members:
        own = first.differences(member.parts) or {}
        points[member.name] = [own | point for point in member.points]
        for point in points[member.name]:
            for place, leaf in point.items():
                dtypes.setdefault(place, {np.asarray(first.leaves[place]).dtype}).add(leaf.dtype)
    varied = {}
    for place, kinds in sorted(dtypes.items()):
        dtype = jax.dtypes.canonicalize_dtype(np.result_type(*kinds))
        varied[place] = jax.ShapeDtypeStruct(np.shape(first.leaves[place]), dtype)

    tables = {}
    slopes = {}
    for name, scenario, *_ in members:
        table = np.array([_vector(first, point, varied) for point in points[name]])
        line = _line_through(table, _table_shares(scenario)) if scenario.ranges else None
        tables[name] = table[:TABLE_POINTS] if line is None else line[:1]
        if line is not None:
            slopes[name] = line[1:]
    return Family(list(tables), opened, first, varied, tables, slopes)


def _vector(first: Parts, differences: Differences, varied: Mapping[int, Any]) -> Float[np.ndarray, " numbers"]:
    leaves: Any = [differences.get(place, first.leaves[place]) for place in varied]
    return np.concatenate([[], *map(np.ravel, leaves)])


def _line_through(
    table: Float[np.ndarray, "points numbers"], shares: Float[np.ndarray, "points ranges"]
) -> Float[np.ndarray, "1+ranges numbers"] | None:
    """The numbers at the lower ends and their slopes, if that gives the whole table."""
    design = np.column_stack([np.ones(len(shares)), shares])
    # A number that no range moves must stay exact, since it may be a whole one.
    line, *_ = np.linalg.lstsq(design, table - table[0])
    line[0] += table[0]
    return line if (np.abs(design @ line - table) <= _ROUNDING * np.abs(table).max(axis=0)).all() else None


def _tracing_error(family: Family) -> Exception | None:
    def first_step(numbers: Array) -> Any:
        env = dataclasses.replace(family.opened, env=family.env_with(numbers))
        key = jax.random.key(0)
        state, _ = env.reset(key)
        return env.move(key, state, env.spaces.blank_action())

    try:
        if family.varied:
            jax.eval_shape(first_step, family.tables[family.names[0]][0].astype(np.float32))
    except Exception as error:
        return error
    return None
