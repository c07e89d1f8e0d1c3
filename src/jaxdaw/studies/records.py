"""What a report knows of a run: its logs and settings, read as data. Of a checkpoint, only the manifest is."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.errors import InputError
from jaxdaw.runs.logs.csv_log import Row
from jaxdaw.runs.logs.holes import LOGS, check_log, final_scores, is_played
from jaxdaw.runs.storage.edits import FIXED, edits, listed
from jaxdaw.runs.storage.folder import newest_first
from jaxdaw.runs.storage.names import CHECKPOINTS, CONFIG, EVALUATIONS, LOCK, MANIFEST, METRICS, SUMMARY, TIMING
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.fields import dotted
from jaxdaw.settings.migrations import SUMMARIES, upgraded_config
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.settings.yaml_files import read_mapping

_OTHER_POLICY = "return_mean_"
_SCORED = (*FIXED, "eval_episodes", "eval_episode_steps", "eval_greedy", "eval_least_steps")


class History(NamedTuple):
    steps: Float[np.ndarray, " points"]
    values: Float[np.ndarray, "points seeds"]
    """NaN where a seed has none."""


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    path: Path
    settings: dict[str, Any]
    """By dotted name."""
    env: str
    seeds: list[int]
    failed: int
    steps: int
    finished: bool
    seconds: float
    training: History
    evaluations: dict[str, History]
    """The main policy's under the empty name, and then any others."""
    human_normalised: History | None
    latest: dict[str, float]
    """The last row of each seed in `metrics.csv`, averaged."""
    timing: History
    problems: list[str]
    """What is wrong with its files, short of making them unreadable."""

    @property
    def task(self) -> str:
        """Returns compare only within one of these."""
        options = [f"{name}={value}" for name, value in self.env_options.items()]
        # Nothing says that two nameless functions make the same environment.
        env = f"{self.env} of {self.name}" if self.env in ("<lambda>", "partial") else self.env
        return env + (f" ({', '.join(options)})" if options else "")

    @property
    def env_options(self) -> dict[str, Any]:
        prefix = "env_options."
        return {k.removeprefix(prefix): v for k, v in sorted(self.settings.items()) if k.startswith(prefix)}

    @property
    def agent(self) -> str:
        return str(self.settings["agent.name"])

    @property
    def is_baseline(self) -> bool:
        return self.agent == Baseline.name

    def scores(self, history: History | None = None) -> dict[int, float]:
        """By seed, at the latest evaluation. A seed that failed has none."""
        values = (history or self.evaluations[""]).values
        return {seed: x for seed, x in zip(self.seeds, values[-1:].ravel().tolist(), strict=False) if np.isfinite(x)}


def find_runs(folders: Sequence[str | os.PathLike]) -> list[Path]:
    found: dict[Path, Path] = {}
    for folder in (Path(each).expanduser() for each in folders):
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        if not (inside := list(_runs_under(folder))):
            raise InputError(f"There is no run in {folder}.")
        found |= {path.resolve(): Path(os.path.normpath(path.absolute())) for path in inside}
    return list(found.values())


def read_records(folders: Sequence[str | os.PathLike]) -> tuple[list[Record], dict[str, str]]:
    """The runs in and under `folders`, and by name what is wrong with those that cannot be read."""
    records, damaged = [], {}
    for path, name in run_names(find_runs(folders)).items():
        try:
            records.append(_read(name, path))
        except InputError as error:
            damaged[name] = str(error).replace(f"{path}{os.sep}", "")
        except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
            damaged[name] = f"Its files are not those of a run ({type(error).__name__})."
    if not records:
        raise InputError("No run can be read. " + " ".join(f"{name}: {problem}" for name, problem in damaged.items()))
    return records, damaged


def with_policy(given: Any) -> tuple[Any, str | None]:
    """A run, and the one of its policies that `DIR:NAME` or a pair names."""
    if isinstance(given, tuple):
        return given
    with contextlib.suppress(OSError, RuntimeError):
        if isinstance(given, str) and not Path(given).expanduser().exists():
            folder, _, policy = given.rpartition(":")
            if folder and Path(folder).expanduser().is_dir():
                return folder, policy
    return given, None


def _runs_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        logged, real = {SUMMARY, METRICS, CHECKPOINTS} & {*files, *children}, os.path.realpath(parent)
        is_run = len(logged) + (CONFIG in files) > 1 or {CONFIG, LOCK} <= set(files)
        if is_run:
            yield Path(parent)
        children[:] = [] if is_run or real in seen else sorted(name for name in children if not name.startswith("."))
        seen.add(real)


def run_names(paths: list[Path]) -> dict[Path, str]:
    """Each folder's name, with as many of its parents' as tell it from the others."""
    depths = dict.fromkeys(paths, 1)
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        counts = Counter(names.values())
        if len(counts) == len(paths):
            return {path: name.encode(errors="replace").decode() for path, name in names.items()}
        depths = {path: depth + (counts[names[path]] > 1) for path, depth in depths.items()}


def _read(name: str, path: Path) -> Record:
    summary = _summary(path)
    settings, problems = _settings(path, summary)
    if not {"agent.name", "seed", "seeds", "steps"} <= settings.keys() or min(settings["steps"], settings["seeds"]) < 1:
        raise InputError(f"{CONFIG} is incomplete.")
    seeds, steps = list(range(settings["seed"], settings["seed"] + settings["seeds"])), int(summary.get("steps", 0))
    logs = {log: check_log(path / log, summary, settings) for log in LOGS}
    problems += [problem for log in logs.values() for problem in log.problems]
    for log in (METRICS, EVALUATIONS):
        if any(row["seed"] not in seeds for row in logs[log].rows):
            raise InputError(f"{log} has rows that are not of this run's seeds.")
    if steps and not logs[METRICS].rows and logs[METRICS].missing:
        raise InputError(f"{METRICS} is missing or has no rows.")
    training = _histories(logs[METRICS].rows, seeds, "episode_return")
    evaluations = _histories(_with_final_scores(logs[EVALUATIONS].rows, summary), seeds, "return_mean")
    timed = [(row["step"], row["total"]) for row in logs[TIMING].rows if row["total"] is not None]
    timing = np.array(timed, float).reshape(-1, 2)
    policies = {k.removeprefix(_OTHER_POLICY): v for k, v in evaluations.items() if k.startswith(_OTHER_POLICY)}
    failed = list(summary.get("failed_seeds", ()))
    for history in evaluations.values():
        history.values[-1:, np.isin(seeds, failed)] = np.nan
    scored, latest = evaluations["return_mean"], evaluations["return_mean"].values[-1:, ~np.isin(seeds, failed)]
    owed = summary.get("finished") and len(failed) < len(seeds) and is_played(settings)
    if owed and (steps not in scored.steps or np.isnan(latest).any()):
        raise InputError(f"{EVALUATIONS} lacks the last evaluation. `jaxdaw resume` makes it again.")
    if lacking := int(np.isnan(latest).sum()):
        problems.append(f"{lacking} of its seeds have no row in {EVALUATIONS} at the latest step, and so no score.")
    return Record(
        name=name,
        path=path,
        settings=settings,
        env=str(summary.get("env") or settings.get("env")),
        seeds=seeds,
        failed=len(failed),
        steps=int(max([steps, *training["episode_return"].steps[-1:]])),
        finished=bool(summary.get("finished")),
        seconds=float(max([summary.get("seconds", {"total": 0})["total"], *timing[-1:, 1]])),
        training=training["episode_return"],
        evaluations={"": evaluations["return_mean"], **policies},
        human_normalised=evaluations.get("human_normalised"),
        latest=_means({row["seed"]: row for row in logs[METRICS].rows if row["seed"] not in failed}.values()),
        timing=History(timing[:, 0], timing[:, 1:]),
        problems=problems,
    )


def _means(rows: Collection[Row]) -> dict[str, float]:
    columns = {name: [x for row in rows if (x := row.get(name)) is not None] for name in next(iter(rows), ())}
    return {name: sum(values) / len(values) for name, values in columns.items() if values}


def _settings(path: Path, summary: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that were trained, which an edited file no longer gives."""
    values = read_mapping(path / CONFIG)
    settings = dict(dotted(upgraded_config(values)))
    for checkpoint in newest_first(path / CHECKPOINTS):
        try:
            stored = json.loads((checkpoint / MANIFEST).read_bytes())["config"]
        except (OSError, ValueError, LookupError, TypeError):
            continue
        trained, problems = dict(dotted(upgraded_config(stored))), []
        if trained != settings:
            # The values may differ only in how they are written. An outside agent need not be installed.
            with contextlib.suppress(InputError):
                if found := edits(config_from_dict(values), config_from_dict(stored), _SCORED):
                    problems = [f"{listed(found)} The report shows what was trained."]
        # An unfinished run's budget may have grown since.
        return trained | ({} if summary.get("finished") else {"steps": settings.get("steps", 0)}), problems
    return settings, []


def _with_final_scores(rows: list[Row], summary: dict[str, Any]) -> list[Row]:
    """The summary's scores stand, even if the log was cut short or rounded."""
    keys = {name: name.replace("return_mean", "eval_return") for name in ("return_mean", *(rows[0] if rows else ()))}
    summarised = ("eval_return", *summary.get("outputs", ()))
    scores = {name: final_scores(summary, key) for name, key in keys.items() if key in summarised}
    return rows + [
        {"step": summary["steps"], "seed": seed, **{name: by_seed.get(seed) for name, by_seed in scores.items()}}
        for seed in scores["return_mean"]
    ]


def _summary(path: Path) -> dict[str, Any]:
    """Empty for a run that has not begun."""
    if not (path / SUMMARY).exists() and not (path / CHECKPOINTS).exists():
        return {}
    try:
        summary = json.loads((path / SUMMARY).read_bytes())
        int(summary["format"])
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{SUMMARY} is missing or damaged. `jaxdaw resume` writes it again.") from None
    return SUMMARIES.upgraded(summary, "It")


def _histories(rows: list[Row], seeds: list[int], main: str) -> dict[str, History]:
    """Of two rows for one step and seed, the later counts, where it has a value."""
    others = [
        name for name in (rows[0] if rows else ()) if name.startswith(_OTHER_POLICY) or name == "human_normalised"
    ]
    table = np.array([[row.get(name) for name in ("step", "seed", main, *others)] for row in rows], float)
    table = table.reshape(-1, 3 + len(others))
    steps, points = np.unique(table[:, 0], return_inverse=True)
    histories = {}
    for name, column in zip((main, *others), table[:, 2:].T, strict=True):
        values, known = np.full((len(steps), len(seeds)), np.nan), np.isfinite(column)
        values[points[known], table[known, 1].astype(int) - seeds[0]] = column[known]
        histories[name] = History(steps, values)
    return histories
