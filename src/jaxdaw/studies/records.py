"""What a report knows of a run: its logs and settings, read as data. No checkpoint is opened."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.errors import InputError
from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.runs.storage.folder import CHECKPOINTS, CONFIG, EVALUATIONS, METRICS, SUMMARY, TIMING
from jaxdaw.settings.fields import dotted
from jaxdaw.settings.migrations import SUMMARIES, upgraded_config
from jaxdaw.settings.yaml_files import read_mapping

_OTHER_POLICY = "return_mean_"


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
    timing: History

    @property
    def task(self) -> str:
        """Returns compare only within one of these."""
        prefix = "env_options."
        options = [f"{k.removeprefix(prefix)}={v}" for k, v in sorted(self.settings.items()) if k.startswith(prefix)]
        # Nothing says that two nameless functions make the same environment.
        env = f"{self.env} of {self.name}" if self.env in ("<lambda>", "partial") else self.env
        return env + (f" ({', '.join(options)})" if options else "")

    @property
    def agent(self) -> str:
        return str(self.settings["agent.name"])

    def scores(self, history: History | None = None) -> dict[int, float]:
        """By seed, at the latest evaluation. A seed that failed has none."""
        values = (history or self.evaluations[""]).values
        return {seed: x for seed, x in zip(self.seeds, values[-1:].ravel().tolist(), strict=False) if np.isfinite(x)}


def read_records(folders: Sequence[str | os.PathLike]) -> tuple[list[Record], dict[str, str]]:
    """The runs in and under `folders`, and by name what is wrong with those that cannot be read."""
    found: dict[Path, Path] = {}
    for folder in (Path(each).expanduser() for each in folders):
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        if not (inside := list(_runs_under(folder))):
            raise InputError(f"There is no run in {folder}.")
        found |= {path.resolve(): Path(os.path.normpath(path.absolute())) for path in inside}
    records, damaged = [], {}
    for path, name in _names(list(found.values())).items():
        try:
            records.append(_read(name, path))
        except InputError as error:
            damaged[name] = str(error).replace(f"{path}{os.sep}", "")
        except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
            damaged[name] = f"Its files are not those of a run ({type(error).__name__})."
    if not records:
        raise InputError("No run can be read. " + " ".join(f"{name}: {problem}" for name, problem in damaged.items()))
    return records, damaged


def _runs_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        logged, real = {SUMMARY, METRICS, CHECKPOINTS} & {*files, *children}, os.path.realpath(parent)
        is_run = len(logged) + (CONFIG in files) > 1 or {CONFIG, ".lock"} <= set(files)
        if is_run:
            yield Path(parent)
        children[:] = [] if is_run or real in seen else sorted(name for name in children if not name.startswith("."))
        seen.add(real)


def _names(paths: list[Path]) -> dict[Path, str]:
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
    settings = dict(dotted(upgraded_config(read_mapping(path / CONFIG))))
    if not {"agent.name", "seed", "seeds", "steps"} <= settings.keys() or min(settings["steps"], settings["seeds"]) < 1:
        raise InputError(f"{CONFIG} is incomplete.")
    seeds, steps = list(range(settings["seed"], settings["seed"] + settings["seeds"])), int(summary.get("steps", 0))
    training = _histories(path / METRICS, seeds, ["episode_return"], required=bool(summary))
    evaluations = _histories(path / EVALUATIONS, seeds, ["return_mean"], required=bool(summary))
    timing = np.array([(row["step"], row["total"]) for row in read_log(path / TIMING)], float).reshape(-1, 2)
    policies = {k.removeprefix(_OTHER_POLICY): v for k, v in evaluations.items() if k.startswith(_OTHER_POLICY)}
    failed = list(summary.get("failed_seeds", ()))
    for history in evaluations.values():
        history.values[-1:, np.isin(seeds, failed)] = np.nan
    if summary.get("finished") and steps not in evaluations["return_mean"].steps and len(failed) < len(seeds):
        raise InputError(f"{EVALUATIONS} lacks the last evaluation.")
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
        timing=History(timing[:, 0], timing[:, 1:]),
    )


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


def _histories(path: Path, seeds: list[int], wanted: list[str], *, required: bool) -> dict[str, History]:
    header = []
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline().strip().split(",")
    if required and not {"step", "seed", *wanted} <= set(header):
        raise InputError(f"{path.name} is missing or damaged.")
    columns = [*wanted, *(name for name in header if name.startswith(_OTHER_POLICY) or name == "human_normalised")]
    rows = [[row[name] for name in ("step", "seed", *columns)] for row in read_log(path)]
    table = np.array(rows, float).reshape(-1, 2 + len(columns))
    if not np.isin(table[:, 1], seeds).all() or not np.isfinite(table[:, 0]).all():
        raise InputError(f"{path.name} has rows that are not of this run's seeds.")
    steps, points = np.unique(table[:, 0], return_inverse=True)
    values = np.full((len(columns), len(steps), len(seeds)), np.nan)
    values[:, points, table[:, 1].astype(int) - seeds[0]] = np.where(np.isfinite(table), table, np.nan)[:, 2:].T
    return {name: History(steps, each) for name, each in zip(columns, values, strict=True)}
