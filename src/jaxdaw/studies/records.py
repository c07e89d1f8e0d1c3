"""Reads what a report needs of a run: its logs and its settings. Of a checkpoint, it reads only the manifest."""

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.errors import InputError
from jaxdaw.runs.logs.csv_log import Row
from jaxdaw.runs.logs.holes import LOGS, check_log, final_scores, is_played, last_scores
from jaxdaw.runs.storage.edits import FIXED, Edit, edits, listed
from jaxdaw.runs.storage.folder import newest_first
from jaxdaw.runs.storage.names import CHECKPOINTS, CONFIG, EVALUATIONS, MANIFEST, METRICS, STUDY, SUMMARY, TIMING
from jaxdaw.runs.verdicts.verdict import Verdict, stored_verdicts
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.fields import dotted
from jaxdaw.settings.migrations import SUMMARIES, upgraded_config
from jaxdaw.settings.redaction import redacted
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.settings.yaml_files import read_mapping
from jaxdaw.studies.folders import find_runs, run_names
from jaxdaw.studies.own_names import with_own_names
from jaxdaw.studies.wording import counted

MAIN = ""
"""The key of the main policy among a record's evaluations."""

_OTHER_POLICY = "return_mean_"
_SETTINGS_THAT_MOVE_SCORES = (*FIXED, "eval_episodes", "eval_episode_steps", "eval_greedy", "eval_least_steps")


class History(NamedTuple):
    """One column of a log, by step and seed."""

    steps: Float[np.ndarray, " points"]
    values: Float[np.ndarray, "points seeds"]
    """NaN marks a step at which a seed has no value."""


@dataclass(frozen=True, eq=False)
class Record:
    """What a report knows of one run."""

    name: str
    path: Path
    settings: dict[str, Any]
    """The settings that were trained, by dotted name, with their secrets hidden."""
    env: str
    seeds: list[int]
    failed: list[int]
    """The seeds that diverged."""
    steps: int
    finished: bool
    seconds: float
    training: History
    evaluations: dict[str, History]
    """The main policy's returns under `MAIN`, and then those of any other policies."""
    last: History
    """As those under `MAIN`, but to the end with the last policy, even where the best one won the play-off."""
    human_normalised: History | None
    latest: dict[str, float]
    """The mean over seeds of each seed's last row in `metrics.csv`."""
    timing: History
    problems: list[str]
    """What is wrong with the run's files, short of making them unreadable."""
    deviation: float | None
    """The standard deviation of the returns in the last row of evaluations."""
    verdicts: Sequence[Verdict] = ()
    """What a plant's log says of each seed, if the run learned from one and has finished."""
    is_simulated: bool = False
    """Whether its returns are those of a learned simulator, which cannot say which policy is better."""
    simulator: str | None = None
    """That simulator's fingerprint."""
    variant: int = 1
    """It tells apart the tasks that differ only in their secrets, in what their scenarios are, or in their fit."""
    keeps: Mapping[str, bool] = field(default_factory=dict)
    """Whether every seed kept each limit that is known to have been checked."""
    own: Mapping[str, str] = field(default_factory=dict)
    """The marked names of the user's own classes and objects, by their places, such as `agent.memory`."""

    @property
    def task(self) -> str:
        """The environment with its options and scenarios. Returns can be compared only within one task."""
        env = self.env
        if env in ("<lambda>", "partial"):
            # Nothing says that two nameless functions make the same environment.
            env = f"{env} of {self.name}"
        options = ", ".join(f"{name}={value}" for name, value in self.env_options.items())
        task = f"{env} ({options})" if options else env
        if self.scenarios:
            task += f" in {counted(sum(name.endswith('.held_out') for name in self.scenarios), 'scenario')}"
        return task if self.variant == 1 else f"{task} #{self.variant}"

    @property
    def env_options(self) -> dict[str, Any]:
        prefix = "env_options."
        names = sorted(name for name in self.settings if name.startswith(prefix))
        return {name.removeprefix(prefix): self.settings[name] for name in names}

    @property
    def scenarios(self) -> dict[str, Any]:
        """The settings of those that the run was scored in, by dotted name."""
        return {name: value for name, value in self.settings.items() if name.startswith("scenarios.")}

    @property
    def agent(self) -> str:
        return str(self.settings["agent.name"])

    @property
    def is_baseline(self) -> bool:
        return self.agent == Baseline.name

    @property
    def is_winner(self) -> bool:
        """Whether it is a search's best trial, trained again on fresh seeds."""
        return self.path.name.startswith("winner-") and (self.path.parent / STUDY).exists()

    @property
    def is_over(self) -> bool:
        """Whether the run will train no further, because it finished or all its seeds diverged."""
        return self.finished or len(self.failed) >= len(self.seeds)

    def scores(self, history: History | None = None) -> dict[int, float]:
        """Returns each seed's latest value, by default of the main policy's return. A seed that failed has none."""
        if history is None:
            history = self.evaluations[MAIN]
        latest = history.values[-1:].ravel().tolist()
        return {seed: score for seed, score in zip(self.seeds, latest, strict=False) if np.isfinite(score)}

    def counted_scores(self, lowest: float, history: History | None = None) -> dict[int, float]:
        """Returns the `scores`, with at most `lowest` for each seed that diverged. Leaving it out would flatter."""
        scores = self.scores(history)
        return scores | dict.fromkeys(self.failed, min([lowest, *scores.values()]))


def lowest_return(records: Sequence[Record]) -> float:
    """Returns the lowest return that any of the runs logged, in training or in an evaluation."""
    logged = [history.values.ravel() for run in records for history in (run.training, run.evaluations[MAIN])]
    return float(np.nanmin(np.concatenate(logged), initial=np.inf))


def read_records(folders: Sequence[str | os.PathLike]) -> tuple[list[Record], dict[str, str]]:
    """Returns the runs in and under `folders`, and by name what is wrong with those that cannot be read."""
    records = []
    damaged = {}
    variants: dict[str, list[Any]] = defaultdict(list)
    for path, name in run_names(find_runs(folders)).items():
        try:
            records.append(_without_secrets(_read_record(name, path), variants))
        except InputError as error:
            damaged[name] = redacted(str(error).replace(f"{path}{os.sep}", ""))
        except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
            damaged[name] = f"Its files are not those of a run ({type(error).__name__})."
    if not records:
        problems = " ".join(f"{name}: {problem}" for name, problem in damaged.items())
        raise InputError(f"No run can be read. {problems}")
    return records, damaged


def _without_secrets(record: Record, variants: dict[str, list[Any]]) -> Record:
    """Hides a run's secrets. `variants` gathers the tasks in full, by how they are shown, so that none are merged."""
    hidden = dataclasses.replace(record, settings=redacted(record.settings), env=redacted(record.env))
    tasks = variants[hidden.task]
    whole = (record.task, record.scenarios, record.simulator)
    if whole not in tasks:
        tasks.append(whole)
    return dataclasses.replace(hidden, variant=tasks.index(whole) + 1)


def _read_record(name: str, path: Path) -> Record:
    summary = read_summary(path)
    settings, problems = _trained_settings(path, summary)
    if not _is_complete(settings):
        raise InputError(f"{CONFIG} is incomplete.")
    seeds = list(range(settings["seed"], settings["seed"] + settings["seeds"]))
    steps = int(summary.get("steps", 0))
    failed = list(summary.get("failed_seeds", ()))
    finished = bool(summary.get("finished"))

    logs = {log: check_log(path / log, summary, settings) for log in LOGS}
    for log in logs.values():
        problems += log.problems
    for log in (METRICS, EVALUATIONS):
        if any(row["seed"] not in seeds for row in logs[log].rows):
            raise InputError(f"{log} has rows that are not of this run's seeds.")
    if steps and not logs[METRICS].rows and logs[METRICS].missing:
        raise InputError(f"{METRICS} is missing or has no rows.")

    training = _histories(logs[METRICS].rows, seeds, "episode_return")["episode_return"]
    timing = _timing(logs[TIMING].rows)
    columns = _histories(_with_final_scores(logs[EVALUATIONS].rows, summary), seeds, "return_mean")
    has_failed = np.isin(seeds, failed)
    last = _histories(logs[EVALUATIONS].rows + _last_rows(summary), seeds, "return_mean")["return_mean"]
    for history in (*columns.values(), last):
        history.values[-1:, has_failed] = np.nan
    evaluations = _by_policy(columns)

    unscored = int(np.isnan(evaluations[MAIN].values[-1:, ~has_failed]).sum())
    needs_final_scores = finished and len(failed) < len(seeds) and is_played(settings)
    if needs_final_scores and (steps not in evaluations[MAIN].steps or unscored):
        raise InputError(f"{EVALUATIONS} lacks the last evaluation. `jaxdaw resume` makes it again.")
    if unscored:
        problems.append(f"{unscored} of its seeds have no row in {EVALUATIONS} at the latest step, and so no score.")

    settings, own = with_own_names(settings, summary.get("own", {}))
    # The logs of a run in progress are ahead of its summary.
    summary_seconds = summary.get("seconds", {"total": 0})["total"]
    return Record(
        name=name,
        path=path,
        settings=settings,
        own=own,
        env=str(summary.get("env") or settings.get("env")),
        seeds=seeds,
        failed=sorted(failed),
        steps=int(max([steps, *training.steps[-1:]])),
        finished=finished,
        seconds=float(max([summary_seconds, *timing.values[-1:, 0]])),
        training=training,
        evaluations=evaluations,
        last=last,
        human_normalised=columns.get("human_normalised"),
        latest=_latest_means(logs[METRICS].rows, failed),
        timing=timing,
        problems=problems,
        verdicts=stored_verdicts(summary),
        is_simulated=bool(summary.get("simulated")),
        simulator=summary.get("simulator"),
        deviation=logs[EVALUATIONS].rows[-1].get("return_std") if logs[EVALUATIONS].rows else None,
        keeps={limit: not any(figures["broken_share"]) for limit, figures in summary.get("limits", {}).items()},
    )


def read_summary(path: Path) -> dict[str, Any]:
    """Reads a run's summary, which is empty for a run that has not begun."""
    if not (path / SUMMARY).exists() and not (path / CHECKPOINTS).exists():
        return {}
    try:
        summary = json.loads((path / SUMMARY).read_bytes())
        int(summary["format"])
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{SUMMARY} is missing or damaged. `jaxdaw resume` writes it again.") from None
    return SUMMARIES.upgraded(summary, "It")


def _is_complete(settings: dict[str, Any]) -> bool:
    if not {"agent.name", "seed", "seeds", "steps"} <= settings.keys():
        return False
    return min(settings["steps"], settings["seeds"]) >= 1


def _trained_settings(path: Path, summary: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns the settings of the newest checkpoint, and a problem if the config file has since been edited."""
    file_config = read_mapping(path / CONFIG)
    file_settings = dict(dotted(upgraded_config(file_config)))
    for checkpoint in newest_first(path / CHECKPOINTS):
        try:
            trained_config = json.loads((checkpoint / MANIFEST).read_bytes())["config"]
        except (OSError, ValueError, LookupError, TypeError):
            continue
        settings = dict(dotted(upgraded_config(trained_config)))
        problems = [] if settings == file_settings else _describe_edits(file_config, trained_config)
        if not summary.get("finished"):
            # An unfinished run's budget may have grown since the checkpoint.
            settings["steps"] = file_settings.get("steps", 0)
        return settings, problems
    return file_settings, []


def _describe_edits(file_config: dict[str, Any], trained_config: dict[str, Any]) -> list[str]:
    # The configs are parsed because their values may differ only in how they are written.
    try:
        found = edits(config_from_dict(file_config), config_from_dict(trained_config), _SETTINGS_THAT_MOVE_SCORES)
    except InputError:
        # An outside agent need not be installed.
        return []
    found = [Edit(name, redacted(now, name), redacted(trained, name)) for name, now, trained in found]
    return [f"{listed(found)} The report shows what was trained."] if found else []


def _with_final_scores(rows: list[Row], summary: dict[str, Any]) -> list[Row]:
    """Appends the summary's scores to the rows of evaluations, since the log may have been cut short or rounded."""
    summarised = ("eval_return", *summary.get("outputs", ()))
    scores = {}
    for column in ("return_mean", *_columns(rows)):
        key = column.replace("return_mean", "eval_return")
        if key in summarised:
            scores[column] = final_scores(summary, key)
    final_rows = []
    for seed in scores["return_mean"]:
        values = {column: by_seed.get(seed) for column, by_seed in scores.items()}
        final_rows.append({"step": summary["steps"], "seed": seed, **values})
    return rows + final_rows


def _last_rows(summary: dict[str, Any]) -> list[Row]:
    scores = last_scores(summary, "eval_return")
    return [{"step": summary["steps"], "seed": seed, "return_mean": score} for seed, score in scores.items()]


def _histories(rows: list[Row], seeds: list[int], main_column: str) -> dict[str, History]:
    """Returns the history of `main_column`, and of any columns for other policies or human-normalised scores."""
    other_columns = [name for name in _columns(rows) if name.startswith(_OTHER_POLICY) or name == "human_normalised"]
    return histories_of(rows, seeds, [main_column, *other_columns])


def histories_of(
    rows: Sequence[Row], seeds: list[int], columns: Sequence[str], axis: str = "step"
) -> dict[str, History]:
    """Of two rows for one step and seed, the later counts, where it has a value."""

    def read(column: str) -> Float[np.ndarray, " rows"]:
        return np.array([row.get(column) for row in rows], float)

    steps, step_indices = np.unique(read(axis), return_inverse=True)
    row_seeds = read("seed")
    histories = {}
    for column in columns:
        logged = read(column)
        known = np.isfinite(logged)
        seed_indices = row_seeds[known].astype(int) - seeds[0]
        values = np.full((len(steps), len(seeds)), np.nan)
        values[step_indices[known], seed_indices] = logged[known]
        histories[column] = History(steps, values)
    return histories


def _by_policy(columns: dict[str, History]) -> dict[str, History]:
    evaluations = {MAIN: columns["return_mean"]}
    for column, history in columns.items():
        if column.startswith(_OTHER_POLICY):
            evaluations[column.removeprefix(_OTHER_POLICY)] = history
    return evaluations


def _timing(rows: list[Row]) -> History:
    timed = [row for row in rows if row["total"] is not None]
    steps = np.array([row["step"] for row in timed], float)
    seconds = np.array([row["total"] for row in timed], float)
    return History(steps, seconds[:, None])


def _latest_means(rows: list[Row], failed: list[int]) -> dict[str, float]:
    last_by_seed = {row["seed"]: row for row in rows if row["seed"] not in failed}
    last_rows = list(last_by_seed.values())
    means = {}
    for column in _columns(last_rows):
        values = [value for row in last_rows if (value := row.get(column)) is not None]
        if values:
            means[column] = sum(values) / len(values)
    return means


def _columns(rows: list[Row]) -> list[str]:
    return list(rows[0]) if rows else []
