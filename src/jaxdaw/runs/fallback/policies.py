"""The policies of a run that has a fallback. Each hands over outside its own range, except the one called `alone`."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdaw.core.outputs import ALONE_POLICY, MAIN_POLICY
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.fallback import Fallback, PlayerWithFallback
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.player import Player
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.trained_range import TrainedRange
from jaxdaw.runs.fallback.measuring import Source, measure_range, training_source
from jaxdaw.runs.fallback.rule import Rule, stored_rule
from jaxdaw.runs.objects import FALLBACK_OBJECT, require_objects
from jaxdaw.runs.play_off import winner_of
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.runs.storage.files import write_json
from jaxdaw.runs.storage.names import FALLBACK, RANGES
from jaxdaw.runs.stored_agent import AgentPolicies


class PoliciesWithFallback:
    def __init__(self, folder: Path, checkpoint: Checkpoint, objects: Mapping[str, Any], other: Rule | None) -> None:
        """`other` is a rule in place of the run's own."""
        self.folder = folder
        self.checkpoint = checkpoint
        self.objects = objects
        self.own = AgentPolicies(checkpoint, objects)
        self._other = other

    @property
    def names(self) -> list[str]:
        return [*self.own.names, ALONE_POLICY]

    @functools.cached_property
    def rule(self) -> Rule:
        if rule := self._other or stored_rule(self.folder):
            return rule
        raise InputError(f"{self.folder / FALLBACK} has lost the run's fallback. Name it again with --fallback.")

    def player(self, seed: int, name: str, playing_seed: int, *, greedy: bool = True) -> Player:
        policy = self.weights(seed, name)
        fallback = self._fallback(seed, name, playing_seed)
        if fallback is None:
            return policy
        return PlayerWithFallback(policy, self.checkpoint.spaces, None if greedy else playing_seed, fallback)

    def loaded(self, seed: int, name: str, *, greedy: bool) -> LoadedPolicy:
        policy = self.weights(seed, name)
        return LoadedPolicy(policy, self.checkpoint.spaces, None if greedy else seed, self._fallback(seed, name, seed))

    def weights(self, seed: int, name: str) -> Policy:
        if name not in self.names and name != winner_of(self.checkpoint, seed):
            raise unknown("policy", name, self.names)
        return self.own.weights(seed, MAIN_POLICY if name == ALONE_POLICY else name)

    def trained_range(self, seed: int, name: str) -> TrainedRange | None:
        """One that the run has not stored is measured now, which needs its environment or its log."""
        if name == ALONE_POLICY:
            return None
        key = self._key(seed, name)
        if key not in self._ranges:
            checkpoint = self.checkpoint
            policy = self.weights(seed, name)
            self._ranges[key] = measure_range(policy, self._source, checkpoint.config, checkpoint.spaces)
        return self._ranges[key]

    def store_ranges(self) -> None:
        """With these, the main policies load and export anywhere."""
        self._ranges = {}
        for seed in self.checkpoint.config.seed_values:
            self.trained_range(seed, MAIN_POLICY)
        write_json(self.folder / FALLBACK / RANGES, {key: each.bounds for key, each in self._ranges.items()})

    def _fallback(self, seed: int, name: str, playing_seed: int) -> Fallback | None:
        trained = self.trained_range(seed, name)
        if trained is None:
            return None
        if self._other is None:
            require_objects(self.checkpoint.config, self.objects, (FALLBACK_OBJECT,))
        return self.rule.fallback(trained, self.checkpoint.spaces, playing_seed)

    def _key(self, seed: int, name: str) -> str:
        own_name = winner_of(self.checkpoint, seed) if name == MAIN_POLICY else name
        return f"step {self.checkpoint.step}, seed {seed}, {own_name}"

    @functools.cached_property
    def _ranges(self) -> dict[str, TrainedRange]:
        path = self.folder / FALLBACK / RANGES
        try:
            stored = json.loads(path.read_bytes()) if path.exists() else {}
            return {key: TrainedRange.from_rows(rows) for key, rows in stored.items()}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete it, and the ranges are measured again.") from None

    @functools.cached_property
    def _source(self) -> Source:
        return training_source(self.checkpoint, self.objects)
