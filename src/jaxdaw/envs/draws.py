"""What an episode's seed draws: a scenario, and a value in each of its ranges. NumPy and JAX draw alike."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt32

from jaxdaw.settings.scenarios import Scenario

TABLE_POINTS = 1024
"""A tabled scenario has only the points of so many seeds."""
# However small its weight, a scenario has this many different episodes.
_LEAST_SEEDS = 2**16
_BLOCK_EPISODES = 32


class Starts(NamedTuple):
    """Chosen episodes, which are played in place of those that a stream would give."""

    seeds: Any
    numbers: Any = None
    """For a JAX environment, what each episode has in place of its seed's draw."""


@dataclass(frozen=True, eq=False)
class Draws:
    """Each scenario has a stretch of the 32-bit seeds, whose length follows its weight.

    Whoever chooses an episode's seed therefore chooses its scenario, and the environment needs no other channel.
    """

    scenarios: Mapping[str, Scenario]
    tabled: frozenset[str] = frozenset()
    """The scenarios whose ranges are drawn from a table of points."""
    chosen: Mapping[int, list[float]] = field(default_factory=dict)
    """By seed, values that take the place of its draw."""

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, " scenarios"]:
        """They add up to 1."""
        weights = np.array([each.weight for each in self.scenarios.values()])
        return weights / weights.sum()

    def scenario_of(self, seeds: Any) -> Any:
        """The index of each seed's scenario."""
        return (seeds[..., None] >= self._first_seeds[1:]).sum(axis=-1)

    def steered(self, seeds: Any, scenarios: Any, xp: Any) -> Any:
        """Moves each seed into the stretch of the scenario with that index."""
        return xp.asarray(self._first_seeds)[scenarios] + seeds % xp.asarray(self._lengths)[scenarios]

    def in_turn(self, entropy: Sequence[int], rounds: int) -> UInt32[np.ndarray, "rounds scenarios"]:
        """Seeds that give every scenario as many episodes."""
        count = len(self.scenarios)
        seeds = np.random.SeedSequence(entropy, spawn_key=(len(entropy),)).generate_state(rounds * count)
        return self.steered(seeds.reshape(rounds, count), np.arange(count), np)

    @property
    def block_rounds(self) -> int:
        """The rounds in the smallest set of episodes that training asks a baseline about."""
        return max(math.ceil(_BLOCK_EPISODES / len(self.scenarios)), 2)

    def shares_of(self, seeds: Any, xp: Any) -> Any:
        """How far through each of its scenario's ranges a seed lies, along a new last axis."""
        if self.tabled:
            is_tabled = xp.asarray([name in self.tabled for name in self.scenarios])
            seeds = xp.where(is_tabled[self.scenario_of(seeds)], seeds % TABLE_POINTS, seeds)
        return shares_of(seeds, self.most_ranges)

    def drawn(self, seed: int) -> tuple[str, list[float]]:
        """The name of a seed's scenario, and the values of its ranges."""
        seeds = np.array([seed], np.uint32)
        name = list(self.scenarios)[self.scenario_of(seeds)[0]]
        if seed in self.chosen or not self.most_ranges:
            return name, self.chosen.get(seed, [])
        return name, self.scenarios[name].values_at(self.shares_of(seeds, np)[0])

    @functools.cached_property
    def most_ranges(self) -> int:
        return max(len(each.ranges) for each in self.scenarios.values())

    @functools.cached_property
    def _lengths(self) -> UInt32[np.ndarray, " scenarios"]:
        spare = 2**32 - 1 - _LEAST_SEEDS * len(self.scenarios)
        return (_LEAST_SEEDS + spare * self.weights).astype(np.uint32)

    @functools.cached_property
    def _first_seeds(self) -> UInt32[np.ndarray, " scenarios"]:
        return self._lengths.cumsum(dtype=np.uint32) - self._lengths


def shares_of(seeds: Any, count: int) -> Any:
    """Gives each seed `count` even draws from 0 to 1. A JAX environment makes them at every step, so they are cheap."""
    words = _scrambled(_scrambled(seeds[..., None]) + _scrambled(np.arange(1, count + 1, dtype=np.uint32)))
    return (words >> 8).astype(np.float32) / 2**24


def _scrambled(words: Any) -> Any:
    """MurmurHash3's finaliser."""
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)
