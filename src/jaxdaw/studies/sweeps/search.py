"""A schedule that searches with Optuna.

A trial trains a quarter of its steps at a time, so that pruning needs no connection to a running worker.
"""

import contextlib
import dataclasses
import random
import sqlite3
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, import_extra
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import BEST, STUDY
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk
from jaxdaw.settings.sweeps import Range, Sweep, Values, shown
from jaxdaw.settings.yaml_files import dump_yaml
from jaxdaw.studies.sweeps.points import BREAKS_LIMITS, Example, Point, describe

_STUDY_NAME = "jaxdaw"
_RUNGS = 4
_DRAWS_TO_CHECK = 6
# Optuna's defaults differ by version. With the constant liar, workers avoid the trials that others are training.
_SAMPLER = {"n_startup_trials": 10, "n_ei_candidates": 24, "multivariate": True, "group": False, "constant_liar": True}


class Search:
    """The `Schedule` of a sweep file's `search`. After the trials, it trains the best settings on fresh seeds."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self.optuna = import_extra("optuna", "optuna", "A search")
        self.sweep = sweep
        self.out = out
        self.total = sweep.budget.trials + 1
        self.asked = 0
        self.study: Any = None
        self.open_trials: dict[Path, Any] = {}
        self.waiting: deque[Point] = deque()
        self.winner: Point | None = None
        self.is_integer: dict[str, bool] = {}

    def examples(self) -> list[list[Example]]:
        """Returns a group for each choice and each end of a range, and learns which ranges are of integers.

        A group has several draws of the other settings, since not all values need go together.
        """
        extremes = {}
        for key, options in self.sweep.search.items():
            extremes[key] = [options.low, options.high] if isinstance(options, Range) else options
        rng = random.Random(0)
        groups: list[list[Example]] = []
        for key, values in extremes.items():
            for value in values:
                group = self._draws_with(key, value, extremes, rng)
                config = group[0].config
                if config.data is not None and not config.has_env:
                    raise InputError(f"{self.sweep.path} has a log and no env, so no return for a search. Use a grid.")
                self.is_integer[key] = self._takes_integers(config, key, value)
                # Checking a new shape takes a second, so a draw that is already to be checked is tried first.
                reusable = [other[0] for other in groups if other[0].values[key] is value]
                groups.append(reusable[:1] + group)
        return groups

    def all_configs(self) -> Iterable[Config]:
        return [example.config for group in self.examples() for example in group]

    def begin(self) -> int:
        if not (self.out / STUDY).exists() and any(self.out.glob("trial-*")):
            raise InputError(f"{self.out} has trials, but no {STUDY} to say what they were. Choose another folder.")
        storage = self._open_study()
        study_id = storage.get_study_id_from_name(_STUDY_NAME)
        for unfinished in self.study.get_trials(states=[self.optuna.trial.TrialState.RUNNING]):
            trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, unfinished.number)
            trial = self.optuna.Trial(self.study, trial_id)
            self.waiting.append(self._open_trial(trial, rung=len(unfinished.intermediate_values) + 1))
        self.asked = len(self.study.trials)
        self.total = max(self.total, self.asked + 1)
        return self.asked - len(self.waiting)

    def next(self) -> Point | None:
        if self.waiting:
            return self.waiting.popleft()
        if self.asked < self.sweep.budget.trials:
            return self._open_trial(self._ask(), rung=1)
        if self.open_trials or self.winner is not None:
            return None
        self.winner = self._retrain_best()
        return self.winner

    def ended(self, point: Point, *, failed: bool) -> bool:
        if point is self.winner:
            return True
        if failed:
            # To Optuna the trial is still running, so the next command tries it again.
            del self.open_trials[point.folder]
            return True
        pruned = self.optuna.trial.TrialState.PRUNED
        row = point.row()
        if row["status"] in ("diverged", BREAKS_LIMITS) or row["score"] is None:
            # TPE ignores a failed trial, and would try there again. It ranks a pruned one below all that finished.
            self._close_trial(point, state=pruned)
            return True
        if row["status"] == "finished":
            self._close_trial(point, values=row["score"])
            return True
        trial = self.open_trials[point.folder]
        rung = round(point.until * _RUNGS)
        trial.report(row["score"], rung)
        if trial.should_prune():
            self._close_trial(point, state=pruned)
            return True
        self.waiting.append(dataclasses.replace(point, until=(rung + 1) / _RUNGS))
        return False

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for trial in self.study.trials:
            # A command that was killed may have left a trial with only some of its values.
            if trial.params.keys() == self.sweep.search.keys():
                point = Point(self._folder(trial), self._values(trial))
                rows.append(point.row(stopped="pruned" if trial.state.name == "PRUNED" else "unfinished"))
        if self.winner is not None:
            rows.append(self.winner.row())
        return rows

    def _draws_with(self, key: str, value: Any, extremes: dict[str, list], rng: random.Random) -> list[Example]:
        """Draws the other settings several times, and returns the draws that are valid with `key` at `value`."""
        valid = []
        problem = None
        for _ in range(_DRAWS_TO_CHECK):
            values = {other: rng.choice(options) for other, options in extremes.items()}
            values[key] = value
            try:
                valid.append(Example(values, self.sweep.config(values)))
            except InputError as error:
                problem = error
        if not valid:
            raise InputError(f"{self.sweep.path}, at {describe({key: value})}: {problem}")
        return valid

    def _takes_integers(self, config: Config, key: str, value: Any) -> bool:
        """Goes by the setting's type, or for an environment's option by how `value` was written."""
        settings = {name: held for name, _, held in walk(config)}
        name = self.sweep.setting_of(key, config)
        return isinstance(settings.get(name, value), int)

    def _open_study(self) -> Any:
        """Opens or creates the study, and returns its storage."""
        optuna = self.optuna
        path = self.out / STUDY
        try:
            with self._quietly():
                # A path does not always survive being written as a URL.
                engine = {"creator": lambda: sqlite3.connect(path, check_same_thread=False)}
                storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=engine)
                # A stored study may hold diverged trials as failed, and Optuna has no call that changes such a trial.
                with contextlib.closing(sqlite3.connect(path)) as database, database:
                    database.execute("UPDATE trials SET state = 'PRUNED' WHERE state = 'FAIL'")
                self.study = optuna.create_study(
                    storage=storage,
                    pruner=optuna.pruners.MedianPruner(n_startup_trials=4),
                    study_name=_STUDY_NAME,
                    direction="maximize",
                    load_if_exists=True,
                )
        except Exception as error:
            raise InputError(f"{path} cannot be opened ({type(error).__name__}). Restore a copy.") from error
        return storage

    def _ask(self) -> Any:
        # A sampler seeded for each trial proposes the same whether or not the sweep was stopped before it.
        experimental = self.optuna.exceptions.ExperimentalWarning
        with self._quietly(), warnings.catch_warnings(action="ignore", category=experimental):
            self.study.sampler = self.optuna.samplers.TPESampler(seed=self.asked, **_SAMPLER)
        self.asked += 1
        return self.study.ask()

    def _open_trial(self, trial: Any, *, rung: int) -> Point:
        """Draws the values that a trial lacks, and returns the point that trains it up to `rung`."""
        for key, options in self.sweep.search.items():
            if not isinstance(options, Range):
                trial.suggest_categorical(key, [shown(option) for option in options])
            elif self.is_integer[key]:
                trial.suggest_int(key, int(options.low), int(options.high), log=options.log)
            else:
                trial.suggest_float(key, float(options.low), float(options.high), log=options.log)
        folder = self._folder(trial)
        self.open_trials[folder] = trial
        if not self.sweep.budget.prune:
            return Point(folder, self._values(trial))
        # A trial that pauses needs its replay in the checkpoint, to go on as an unbroken one would.
        return Point(folder, self._values(trial), until=rung / _RUNGS, changes=(("checkpoint_replay", True),))

    def _close_trial(self, point: Point, **outcome: Any) -> None:
        with self._quietly():
            self.study.tell(self.open_trials.pop(point.folder), **outcome)

    def _retrain_best(self) -> Point | None:
        """Writes the best trial's config, and returns the point that trains it again, if any trial finished.

        That trial's score was picked for being high, so only fresh seeds give a fair one.
        """
        finished = self.study.get_trials(states=[self.optuna.trial.TrialState.COMPLETE])
        if not finished:
            return None
        # A plant's log may veto a trial. It does not choose one, since its held-out days must still judge the winner.
        allowed = [trial for trial in finished if Point(self._folder(trial), {}).row().get("verdict") != "worse"]
        best = max(allowed or finished, key=lambda trial: trial.value)
        values = self._values(best)
        config = self.sweep.config(values)
        final_seeds = self.sweep.budget.final_seeds
        seeds = {"seed": config.seed + config.seeds, "seeds": config.seeds if final_seeds is None else final_seeds}
        if not _can_start(config, range(seeds["seed"], seeds["seed"] + seeds["seeds"])):
            seeds["init_seed"] = config.seed
        write_atomically(self.out / BEST, dump_yaml(config.as_dict() | seeds))
        return Point(self.out / f"winner-{best.number:03}", values, changes=tuple(seeds.items()))

    def _folder(self, trial: Any) -> Path:
        return self.out / f"trial-{trial.number:03}"

    def _values(self, trial: Any) -> Values:
        values = {}
        for key, options in self.sweep.search.items():
            drawn = trial.params[key]
            if isinstance(options, Range):
                values[key] = drawn
            else:
                # Optuna holds each choice as text.
                values[key] = next(option for option in options if shown(option) == drawn)
        return values

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        verbosity = self.optuna.logging.get_verbosity()
        self.optuna.logging.set_verbosity(self.optuna.logging.ERROR)
        try:
            yield
        finally:
            self.optuna.logging.set_verbosity(verbosity)


def _can_start(config: Config, seeds: range) -> bool:
    """Says whether each of the fresh `seeds` has weights to start from, if the config fine-tunes a run."""
    if config.init_from is None or config.init_seed is not None:
        return True
    source = Folder(Path(with_policy(config.init_from)[0]).expanduser()).read_summary()
    trained = source.get("seeds", ())
    return len(trained) == 1 or set(seeds) <= set(trained) - set(source.get("failed_seeds", ()))
