"""A search by Optuna. A trial trains a quarter at a time, so that pruning needs no line to a running worker."""

import contextlib
import dataclasses
import itertools
import random
import sqlite3
import warnings
from collections import deque
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, import_extra
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.runs.storage.names import BEST, STUDY
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import own_spelling, walk
from jaxdaw.settings.sweeps import Range, Sweep, Values, shown
from jaxdaw.settings.yaml_files import dump_yaml
from jaxdaw.studies.sweeps.points import Point

_RUNGS, _CONTEXTS = 4, 6
# Optuna's defaults differ by version. With the constant liar, workers avoid the trials that others are training.
_SAMPLER = {"n_startup_trials": 10, "n_ei_candidates": 24, "multivariate": True, "group": False, "constant_liar": True}


class Search:
    def __init__(self, sweep: Sweep, out: Path) -> None:
        self.optuna, self.sweep, self.out = import_extra("optuna", "optuna", "A search"), sweep, out
        self.total, self.trials, self.waiting, self.winner = sweep.budget.trials + 1, {}, deque(), None
        self.whole: dict[str, bool] = {}

    def examples(self) -> list[list[tuple[Values, Config]]]:
        """Each choice and each end of a range, among several draws of the rest, since not all need go together."""
        ends = {k: [x.low, x.high] if isinstance(x, Range) else x for k, x in self.sweep.search.items()}
        rng, groups = random.Random(0), []
        for key, value in [(key, value) for key, values in ends.items() for value in values]:
            group, problem = [], None
            for _ in range(_CONTEXTS):
                values = {other: rng.choice(options) for other, options in ends.items()} | {key: value}
                try:
                    group.append((values, self.sweep.config(values)))
                except InputError as error:
                    problem = error
            if not group:
                raise InputError(f"{self.sweep.path}, at {key} = {shown(value)}: {problem}")
            if group[0][1].data is not None and not group[0][1].has_env:
                raise InputError(f"{self.sweep.path} has a log and no env, so no return for a search. Use a grid.")
            # The setting decides whether a range is of whole numbers, unless it is an environment's option.
            held = {name: each for name, _, each in walk(group[0][1])}
            self.whole[key] = isinstance(held.get(own_spelling(group[0][1], key.partition(",")[0]), value), int)
            # Checking a new shape takes a second, so a draw that is already to be checked is tried first.
            groups.append([*[each[0] for each in groups if each[0][0][key] is value][:1], *group])
        return groups

    def begin(self) -> int:
        optuna = self.optuna
        if not (self.out / STUDY).exists() and any(self.out.glob("trial-*")):
            raise InputError(f"{self.out} has trials, but no {STUDY} to say what they were. Choose another folder.")
        with self._quietly(), self._naming_storage():
            # A path does not always survive being written as a URL.
            connect = {"creator": lambda: sqlite3.connect(self.out / STUDY, check_same_thread=False)}
            self.storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=connect)
            # Older searches told a diverged trial as failed, and Optuna has no call that changes a finished trial.
            with contextlib.closing(sqlite3.connect(self.out / STUDY)) as database, database:
                database.execute("UPDATE trials SET state = 'PRUNED' WHERE state = 'FAIL'")
            pruner = optuna.pruners.MedianPruner(n_startup_trials=4)
            self.study = optuna.create_study(
                storage=self.storage, pruner=pruner, study_name="jaxdaw", direction="maximize", load_if_exists=True
            )
        study, running = self.storage.get_study_id_from_name("jaxdaw"), optuna.trial.TrialState.RUNNING
        for frozen in self.study.get_trials(states=[running]):
            trial = optuna.Trial(self.study, self.storage.get_trial_id_from_study_id_trial_number(study, frozen.number))
            self.waiting.append(self._point(trial, len(frozen.intermediate_values) + 1))
        self.asked = len(self.study.trials)
        self.total = max(self.total, self.asked + 1)
        return self.asked - len(self.waiting)

    def next(self) -> Point | None:
        if self.waiting:
            return self.waiting.popleft()
        if self.asked < self.sweep.budget.trials:
            # A sampler seeded for each trial proposes the same whether or not the sweep was stopped before it.
            experimental = self.optuna.exceptions.ExperimentalWarning
            with self._quietly(), warnings.catch_warnings(action="ignore", category=experimental):
                self.study.sampler = self.optuna.samplers.TPESampler(seed=self.asked, **_SAMPLER)
            self.asked += 1
            return self._point(self.study.ask(), 1)
        return None if self.trials or self.winner else self._crown()

    def ended(self, point: Point, *, failed: bool) -> bool:
        if point is self.winner:
            return True
        trial, row, states = self.trials[point.folder], point.row(), self.optuna.trial.TrialState
        if failed:
            # To Optuna it is still running, so the next command tries it again.
            del self.trials[point.folder]
            return True
        if row["status"] == "diverged" or row["score"] is None:
            # TPE ignores a failed trial, and would try there again. It ranks a pruned one below all that finished.
            outcome = {"state": states.PRUNED}
        elif row["status"] == "finished":
            outcome = {"values": row["score"]}
        else:
            trial.report(row["score"], rung := round(point.until * _RUNGS))
            if not trial.should_prune():
                self.waiting.append(dataclasses.replace(point, until=(rung + 1) / _RUNGS))
                return False
            outcome = {"state": states.PRUNED}
        with self._quietly():
            self.study.tell(self.trials.pop(point.folder), **outcome)
        return True

    def rows(self) -> list[dict[str, Any]]:
        words = {"PRUNED": "pruned"}
        trials = [trial for trial in self.study.trials if trial.params.keys() == self.sweep.search.keys()]
        rows = [Point(self._folder(x), self._values(x)).row(words.get(x.state.name, "unfinished")) for x in trials]
        return rows + ([self.winner.row()] if self.winner else [])

    def _point(self, trial: Any, rung: int) -> Point:
        for key, options in self.sweep.search.items():
            if isinstance(options, Range):
                kind, suggest = (int, trial.suggest_int) if self.whole[key] else (float, trial.suggest_float)
                suggest(key, kind(options.low), kind(options.high), log=options.log)
            else:
                trial.suggest_categorical(key, list(map(shown, options)))
        self.trials[self._folder(trial)] = trial
        if not self.sweep.budget.prune:
            return Point(self._folder(trial), self._values(trial))
        return Point(self._folder(trial), self._values(trial), rung / _RUNGS, (("checkpoint_replay", True),))

    def _crown(self) -> Point | None:
        """The best trial's score was picked for being high, so only fresh seeds give a fair one."""
        if not self.study.get_trials(states=[self.optuna.trial.TrialState.COMPLETE]):
            return None
        best = self.study.best_trial
        values = self._values(best)
        config = self.sweep.config(values)
        seeds = {"seed": config.seed + config.seeds, "seeds": self.sweep.budget.final_seeds or config.seeds}
        write_atomically(self.out / BEST, dump_yaml(config.as_dict() | seeds))
        self.winner = Point(self.out / f"winner-{best.number:03}", values, changes=tuple(seeds.items()))
        return self.winner

    def _folder(self, trial: Any) -> Path:
        return self.out / f"trial-{trial.number:03}"

    def _values(self, trial: Any) -> Values:
        def value(key: str, options: list | Range) -> Any:
            drawn = trial.params[key]
            return drawn if isinstance(options, Range) else next(x for x in options if shown(x) == drawn)

        return dict(zip(self.sweep.search, itertools.starmap(value, self.sweep.search.items()), strict=True))

    @contextlib.contextmanager
    def _naming_storage(self) -> Any:
        try:
            yield
        except Exception as error:
            raise InputError(
                f"{self.out / STUDY} cannot be opened ({type(error).__name__}). Restore a copy."
            ) from error

    @contextlib.contextmanager
    def _quietly(self) -> Any:
        before = self.optuna.logging.get_verbosity()
        self.optuna.logging.set_verbosity(self.optuna.logging.ERROR)
        try:
            yield
        finally:
            self.optuna.logging.set_verbosity(before)
