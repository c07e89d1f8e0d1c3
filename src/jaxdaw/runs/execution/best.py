"""Each seed's best policy so far. It is kept on the host, so that training can never depend on it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.core.limits import Breach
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
CONFIRMATION_TICKS = range(INT32_MAX - 10, INT32_MAX - 5)
"""These lie below the ticks of a play-off."""
_TERMS = ("eval_episodes", "eval_episode_steps", "eval_greedy")


class Record(NamedTuple):
    step: int
    validation_return: float
    """The policy was chosen for this return, so it tends to be higher than the true one."""
    eval_return: float | None
    """The return on that step's evaluation episodes, which played no part in the choice."""
    confirmed_return: float | None = None
    """The `least_mean` on further episodes, which are played if validation reaches `stop_at_return`."""
    breach: Sequence[float] = Breach()
    """How badly it kept the limits in validation."""
    worst_margin: float | None = None
    """Its margin over the baseline in its worst scenario, if the run has one. It counts in place of the return."""


class Scores(NamedTuple):
    validation_return: float
    confirmed_return: float | None
    breach: Breach = Breach()
    worst_margin: float | None = None


class Validation(NamedTuple):
    current: Scores
    kept: Scores | None = None
    """The kept policy's scores, if the validation episodes have changed since it was chosen."""


class Candidate(NamedTuple):
    policy: Policy
    validation: Validation
    eval_return: float
    state: Arrays | None
    """The agent's state, if another run may come to be fine-tuned from this policy."""


class BestPolicies:
    def __init__(self, config: Config, checkpoint: Checkpoint | None) -> None:
        self.config = config
        self.wanted_terms = [getattr(config, name) for name in _TERMS]
        stored = {"step": -1, "terms": self.wanted_terms, "seeds": {}}
        if checkpoint is not None:
            # A run that was stored without best policies owes no validation for the steps that it has made.
            stored = checkpoint.manifest.get("best", stored | {"step": checkpoint.step})
        self.step: int = stored["step"]
        """The step of the latest validation."""
        self.terms = stored["terms"]
        """The settings of evaluation under which the kept policies were scored."""
        self.unsaved = False
        self.records = {int(seed): Record(**record) for seed, record in stored["seeds"].items()}
        self.arrays: dict[int, Arrays] = {}
        if checkpoint is not None and self.records:
            arrays = inside(checkpoint.policies(), BEST_POLICY)
            self.arrays = {seed: rows(arrays, seed - config.seed) for seed in self.records}
        self.states: dict[int, Arrays] = {}
        """The critics and statistics that go with the best policies."""
        for seed in self.records:
            if checkpoint is not None and (state := checkpoint.best_state(seed)):
                self.states[seed] = state

    def is_stale(self, seed: int) -> bool:
        return seed in self.records and self.terms != self.wanted_terms

    def have_reached(self, seeds: list[int]) -> bool:
        """Whether each of `seeds` has had a policy as good as `stop_at_return`."""
        records = [self.records.get(seed) for seed in seeds]
        if not records or self.terms != self.wanted_terms:
            return False
        return all(record is not None and self._reaches(record) for record in records)

    def consider(self, step: int, candidates: Mapping[int, Candidate]) -> None:
        """Keeps each candidate that ranks at least as high as its seed's best. Of equals, it has trained more."""
        for seed, (policy, validation, eval_return, state) in candidates.items():
            if validation.kept is not None and math.isfinite(validation.kept.validation_return):
                self.records[seed] = self.records[seed]._replace(**validation.kept._asdict())
            score = eval_return if math.isfinite(eval_return) else None
            record = Record(step=step, eval_return=score, **validation.current._asdict())
            to_beat = self.records.get(seed, record)
            if math.isfinite(record.validation_return + (record.worst_margin or 0)) and self._rank(
                record
            ) >= self._rank(to_beat):
                self.records[seed] = record
                self.arrays[seed] = to_arrays(policy)
                self.states.pop(seed, None)
                if state is not None:
                    self.states[seed] = state
        self.step = step
        self.terms = self.wanted_terms
        self.unsaved = True

    def stored_arrays(self, seed: int, main: Policy) -> Arrays:
        """Every seed needs a row, so one that diverged before its first validation has its last good policy."""
        if not self.records:
            return {}
        arrays = self.arrays.get(seed) or to_arrays(main)
        return {f"{BEST_POLICY}.{name}": array for name, array in arrays.items()}

    def manifest(self) -> dict[str, Any]:
        seeds = {str(seed): record._asdict() for seed, record in sorted(self.records.items())}
        return {"step": self.step, "terms": self.terms, "seeds": seeds}

    def summary(self) -> dict[str, list]:
        records = [self.records.get(seed) for seed in self.config.seed_values]
        keys = {"eval_return_best": "eval_return", "best_step": "step", "best_validation_return": "validation_return"}
        return {key: [getattr(record, field, None) for record in records] for key, field in keys.items()}

    def _reaches(self, record: Record) -> bool:
        target = self.config.stop_at_return
        shown = record.confirmed_return if self.config.plays_off else record.validation_return
        return target is not None and shown is not None and shown >= target and not Breach(*record.breach).share

    def _rank(self, record: Record) -> tuple[list[float], bool, float, float]:
        """Limits come first. A policy that was only lucky must not displace one that has reached the return."""
        breach = Breach(*record.breach)
        price = breach.price(record.validation_return)
        margin = 0.0 if record.worst_margin is None else record.worst_margin - price
        return [-part for part in breach.observed], self._reaches(record), margin, record.validation_return - price


def has_reached(config: Config, checkpoint: Checkpoint) -> bool:
    """Whether the run that `checkpoint` is of has nothing left to do under `config`, for its `stop_at_return`."""
    if config.stop_at_return is None:
        return False
    best = BestPolicies(config, checkpoint)
    healthy = [seed for seed in config.seed_values if seed not in checkpoint.failed]
    return best.step == checkpoint.step and best.have_reached(healthy)


def least_mean(sets: Sequence[Episodes]) -> float:
    """The mean return less two standard errors."""
    returns = np.concatenate([np.asarray(episodes.returns, float) for episodes in sets])
    return float(f"{returns.mean() - 2 * returns.std(ddof=1) / math.sqrt(len(returns)):.7g}")


def mean_return(episodes: Episodes) -> float:
    """The mean, to the digits that the logs keep."""
    return float(f"{np.asarray(episodes.returns, float).mean():.7g}")
