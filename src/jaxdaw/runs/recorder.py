"""Writes what a run has to show: logs, pictures and the summary."""

import contextlib
import functools
import itertools
import math
import platform
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdaw.agents.protocol import MAIN_POLICY
from jaxdaw.core.outputs import Evidence, Outputs
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.runs import folder as names
from jaxdaw.runs.acting import LoadedPolicy
from jaxdaw.runs.curve import learning_curve
from jaxdaw.runs.episode import play_episode
from jaxdaw.runs.files import write_atomically, write_json, write_picture
from jaxdaw.runs.fleet import Fleet
from jaxdaw.runs.folder import FORMAT, Folder
from jaxdaw.runs.logs import Log, read_log
from jaxdaw.runs.stopwatch import Stopwatch
from jaxdaw.runs.tally import EPISODE_COLUMNS
from jaxdaw.runs.tensorboard import TensorBoard

_EVALUATION_COLUMNS = ("return_mean", "return_std", "return_min", "return_max", "length_mean", "terminated")
_PACKAGES = ("jaxdaw", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium", "gymnax")


class Recorder:
    def __init__(self, folder: Folder, fleet: Fleet, stopwatch: Stopwatch, cleanup: contextlib.ExitStack) -> None:
        """Cuts the logs back to where `fleet` stands."""
        self.folder, self.fleet, self.plan, self.stopwatch = folder, fleet, fleet.plan, stopwatch
        metrics = ("step", "seed", "updates", *EPISODE_COLUMNS, *self.plan.agent.metrics)
        self.metrics = Log(folder / names.METRICS, metrics, self.step)
        self.evaluations = Log(folder / names.EVALUATIONS, ("step", "seed", *_EVALUATION_COLUMNS), self.step)
        self.timing = Log(folder / names.TIMING, ("step", *stopwatch.read()), self.step)
        self.history: dict[Any, list[Any]] = defaultdict(list)
        for row in read_log(self.evaluations.path):
            self.history[row["seed"]].append(row)
        self.numbers: dict[str, dict[int, float]] = defaultdict(dict)
        self.episode_return: float | None = None
        self.board = None
        if self.plan.config.tensorboard:
            board = TensorBoard(folder / names.TENSORBOARD, self.plan.config, self.step)
            self.board = cleanup.enter_context(contextlib.closing(board))

    @property
    def step(self) -> int:
        return self.plan.steps_at(self.fleet.tick)

    @property
    def is_evaluated(self) -> bool:
        return all(self.history[s] and self.history[s][-1]["step"] == self.step for s in self.fleet.healthy)

    def log_training(self) -> None:
        rows = []
        for seed in self.fleet.healthy:
            report = self.fleet.reports[seed]
            values = {"updates": int(report.updates), **report.tally.means(self.plan.agent.metrics)}
            rows.append({"step": self.step, "seed": seed, **values})
            if self.board:
                self.board.scalars(seed, self.step, "train/", values)
                self.board.samples(seed, self.step, report.tally.samples())
        self.metrics.append(rows)
        self.timing.append([{"step": self.step, **self.stopwatch.read()}])
        if returns := [row["episode_return"] for row in rows if row["episodes"]]:
            self.episode_return = float(np.mean(returns))

    def log_evaluation(self, results: dict[int, Episodes]) -> None:
        for seed, episodes in results.items():
            returns, lengths, terminated = (np.asarray(column, float) for column in episodes)
            statistics = (
                returns.mean(),
                returns.std(),
                returns.min(),
                returns.max(),
                lengths.mean(),
                terminated.mean(),
            )
            values: dict[str, float] = dict(zip(_EVALUATION_COLUMNS, map(float, statistics), strict=True))
            self.history[seed].append({"step": self.step, "seed": seed, **values})
            if self.board:
                self.board.scalars(seed, self.step, "eval/", values)
                if self.fleet.tick < self.plan.ticks:
                    self.board.outputs(seed, self.step, self._outputs(seed, final=False))
        self.evaluations.append(self.history[seed][-1] for seed in results)

    def sync(self) -> None:
        """A checkpoint must never reach the disk before the rows that lead up to it."""
        for log in (self.metrics, self.evaluations, self.timing):
            log.sync()
        if self.board:
            self.board.flush()

    def write_outputs(self) -> None:
        for seed in self.fleet.healthy:
            outputs = self._outputs(seed, final=True) if self.history[seed] else {}
            if self.board:
                self.board.outputs(seed, self.step, outputs)
            for name, value in outputs.items():
                if isinstance(value, np.ndarray | str):
                    self._write_output(Path(name), seed, value)
                else:
                    self.numbers[name][seed] = value

    def write_curve(self) -> None:
        config = self.plan.config
        title = f"{config.agent.name} on {self.plan.env.name}" + (f", {config.seeds} seeds" if config.seeds > 1 else "")
        picture = learning_curve(title, read_log(self.metrics.path), read_log(self.evaluations.path))
        write_atomically(self.folder / names.CURVE, picture)

    def write_summary(self, *, finished: bool) -> None:
        seeds, fleet = self.plan.config.seed_values, self.fleet
        summary = {
            "format": FORMAT,
            "agent": self.plan.config.agent.name,
            "env": self.plan.env.name,
            "steps": self.step,
            "updates": max(int(report.updates) for report in fleet.reports.values()),
            "finished": finished,
            "seeds": list(seeds),
            "failed_seeds": sorted(fleet.failed),
            "eval_return": [self._score(seed) for seed in seeds],
            "seconds": self.stopwatch.read(),
            "versions": _versions(),
        }
        outputs = {n: [by_seed.get(seed) for seed in seeds] for n, by_seed in self.numbers.items() if n not in summary}
        write_json(self.folder / names.SUMMARY, summary | outputs | {"outputs": list(outputs)})

    def _score(self, seed: int) -> float | None:
        """The current policy's evaluation, to the digits that the log keeps. An older one does not count."""
        rows = self.history[seed]
        if seed in self.fleet.failed or not rows or rows[-1]["step"] != self.step:
            return None
        return float(f"{rows[-1]['return_mean']:.7g}") if math.isfinite(rows[-1]["return_mean"]) else None

    def _outputs(self, seed: int, *, final: bool) -> Outputs:
        env, policy = self.plan.env, self.fleet.policies[seed][MAIN_POLICY]

        def play() -> list[Any]:
            moments = itertools.islice(play_episode(env, policy, seed), self.plan.config.eval_episode_steps + 1)
            return [env.spaces.nest(jax.device_get(moment.percept.observation)) for moment in moments]

        def score_actions(observations: Any) -> np.ndarray:
            return LoadedPolicy(policy, env.spaces).scores(observations)

        evidence = Evidence(policy, self.history[seed], play, score_actions, final)
        own = env.env.outputs(evidence) if isinstance(env, CompiledEnv) and hasattr(env.env, "outputs") else {}
        return self.plan.agent.outputs(evidence) | own

    def _write_output(self, name: Path, seed: int, value: np.ndarray | str) -> None:
        (self.folder / names.OUTPUTS).mkdir(exist_ok=True)
        if isinstance(value, str):
            write_atomically(self.folder / names.OUTPUTS / f"{name.stem}-{seed}{name.suffix or '.txt'}", value)
        else:
            write_picture(self.folder / names.OUTPUTS / f"{name.stem}-{seed}.png", value)


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
