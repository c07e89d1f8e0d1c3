"""Each seed's best policy so far. It is kept on the host, so that training can never depend on it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.core.outputs import BEST_POLICY
from jaxdaw.core.packing import Arrays
from jaxdaw.core.steps import Episodes
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.storage.arrays import inside, rows, to_arrays
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import INT32_MAX

VALIDATION_TICK = INT32_MAX
"""Validation plays the evaluation episodes of a tick that no run reaches. A stream of its own would compile again."""
_TERMS = ("eval_episodes", "eval_episode_steps", "eval_greedy")


class Record(NamedTuple):
    step: int
    validation_return: float
    """It won, so it flatters the policy."""
    eval_return: float | None
    """On that step's evaluation episodes, which had no say."""


class Validation(NamedTuple):
    current: float
    kept: float | None = None
    """The kept policy's return, if the validation episodes have changed since it was chosen."""


class BestPolicies:
    def __init__(self, config: Config, checkpoint: Checkpoint | None) -> None:
        self.config, self.wanted_terms = config, [getattr(config, name) for name in _TERMS]
        # A run that was stored without them owes no validation for steps that it has made.
        blank = {"step": checkpoint.step if checkpoint else -1, "terms": self.wanted_terms, "seeds": {}}
        stored = checkpoint.manifest.get("best", blank) if checkpoint else blank
        self.step: int = stored["step"]
        """That of the latest validation."""
        self.terms, self.unsaved = stored["terms"], False
        self.records = {int(seed): Record(**record) for seed, record in stored["seeds"].items()}
        arrays = inside(checkpoint.policies(), BEST_POLICY) if checkpoint and self.records else {}
        self.arrays: dict[int, Arrays] = {seed: rows(arrays, seed - config.seed) for seed in self.records}

    def is_stale(self, seed: int) -> bool:
        return seed in self.records and self.terms != self.wanted_terms

    def have_reached(self, seeds: list[int]) -> bool:
        """Whether each of `seeds` has had a policy as good as `stop_at_return`."""
        target, records = self.config.stop_at_return, [self.records.get(seed) for seed in seeds]
        if target is None or not records or self.terms != self.wanted_terms:
            return False
        return all(record is not None and record.validation_return >= target for record in records)

    def consider(self, step: int, candidates: Mapping[int, tuple[Policy, Validation, float]]) -> None:
        """Each candidate comes with its evaluation's mean return. Of equals, the later has trained more, and wins."""
        for seed, (policy, validation, eval_return) in candidates.items():
            if validation.kept is not None and math.isfinite(validation.kept):
                self.records[seed] = self.records[seed]._replace(validation_return=validation.kept)
            record = self.records.get(seed)
            if math.isfinite(validation.current) and (not record or validation.current >= record.validation_return):
                self.records[seed] = Record(
                    step, validation.current, eval_return if math.isfinite(eval_return) else None
                )
                self.arrays[seed] = to_arrays(policy)
        self.step, self.terms, self.unsaved = step, self.wanted_terms, True

    def stored_arrays(self, seed: int, main: Policy) -> Arrays:
        """Every seed needs a row, so one that diverged before its first validation has its last good policy."""
        arrays = (self.arrays.get(seed) or to_arrays(main)) if self.records else {}
        return {f"{BEST_POLICY}.{name}": array for name, array in arrays.items()}

    def manifest(self) -> dict[str, Any]:
        seeds = {str(seed): record._asdict() for seed, record in sorted(self.records.items())}
        return {"step": self.step, "terms": self.terms, "seeds": seeds}

    def summary(self) -> dict[str, list]:
        records = [self.records.get(seed) for seed in self.config.seed_values]
        keys = {"eval_return_best": "eval_return", "best_step": "step", "best_validation_return": "validation_return"}
        return {key: [record and getattr(record, field) for record in records] for key, field in keys.items()}


def has_reached(config: Config, checkpoint: Checkpoint) -> bool:
    """Whether the run that `checkpoint` is of has nothing left to do under `config`, for its `stop_at_return`."""
    if config.stop_at_return is None:
        return False
    best = BestPolicies(config, checkpoint)
    healthy = [seed for seed in config.seed_values if seed not in checkpoint.failed]
    return best.step == checkpoint.step and best.have_reached(healthy)


def mean_return(episodes: Episodes) -> float:
    """To the digits that the logs keep."""
    return float(f"{np.asarray(episodes.returns, float).mean():.7g}")
