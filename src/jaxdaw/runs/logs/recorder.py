"""Writes what a run has to show: logs, pictures and the summary."""

import contextlib
import functools
import itertools
import math
import platform
from collections import defaultdict
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdaw.agents.common.hooks import Measures, Tabulated
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, HasOutputs, Outputs, Trial, column_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes, Percept
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.errors import InputError
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.episode import play_episode
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.execution.metrics import EPISODE_COLUMNS
from jaxdaw.runs.execution.seed_pool import SeedPool
from jaxdaw.runs.logs.csv_log import Log, Row, in_order, read_log
from jaxdaw.runs.logs.curve import learning_curve
from jaxdaw.runs.logs.holes import CheckedLog, Period, final_scores
from jaxdaw.runs.logs.iterations import Iterations
from jaxdaw.runs.logs.stopwatch import Stopwatch
from jaxdaw.runs.logs.trackers.tracking import Tracking
from jaxdaw.runs.offline.estimating import discount_of, estimate
from jaxdaw.runs.storage import names
from jaxdaw.runs.storage.files import write_atomically, write_json, write_picture
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.settings.agents import traits
from jaxdaw.settings.migrations import SUMMARIES

_EVALUATION_COLUMNS = ("return_mean", "return_std", "return_min", "return_max", "length_mean", "terminated")
_PACKAGES = "jaxdaw jax jaxlib equinox optax numpy gymnasium gymnax minigrid popgym ale-py"


class Recorder:
    def __init__(
        self,
        folder: Folder,
        pool: SeedPool,
        stopwatch: Stopwatch,
        cleanup: contextlib.ExitStack,
        earlier: Mapping[str, CheckedLog],
    ) -> None:
        """Cuts the logs back to where `pool` stands. `earlier` is what a resumed run found in them."""
        self.folder, self.pool, self.plan, self.stopwatch = folder, pool, pool.plan, stopwatch
        self.last_summary, keep = folder.read_summary(), self.step if earlier else -1

        def log(name: str, *columns: str) -> Log:
            return Log(folder / name, columns, keep, ending=self.last_summary.get("last_lines", {}).get(name, ""))

        self.averaged = [*self.plan.agent.metrics, *(f"info.{name}" for name in self.plan.config.env_info)]
        gauges = pool.reports[self.plan.config.seed].status.gauges
        metrics = ("step", "seed", "updates", *EPISODE_COLUMNS, *self.averaged, *gauges)
        self.metrics = log(names.METRICS, *metrics)
        self.others = sorted(pool.evaluated(self.plan.config.seed).keys() - {MAIN_POLICY})
        self.figures = (*_EVALUATION_COLUMNS, *["human_normalised"] * bool(self.plan.env.spaces.random_and_human))
        columns = [column_of(column, name) for name in (MAIN_POLICY, *self.others) for column in self.figures]
        self.evaluations = log(names.EVALUATIONS, "step", "seed", *columns, "best_return_mean")
        self.timing = log(names.TIMING, "step", *stopwatch.read())
        self.periods = {name: self._period(name, earlier) for name in (names.METRICS, names.EVALUATIONS, names.TIMING)}
        self.tables: dict[Path, Log] = {}
        self.history: dict[Any, list[Any]] = defaultdict(list)
        for row in read_log(self.evaluations.path):
            if row["return_mean"] is not None:
                self.history[row["seed"]].append(row)
        agent, lost = self.plan.agent, earlier[names.EVALUATIONS].missing if earlier else {}
        tabulated = implements(agent, Tabulated)
        self.evaluated = {
            seed: {*(row["step"] for row in self.history[seed]), *lost.get(seed, ()), *[0] * (tabulated and keep > 0)}
            for seed in self.plan.config.seed_values
        }
        """The steps at which each seed was evaluated, whether or not the log still has them."""
        self.iterations = Iterations(folder, agent, self.plan.agent.metrics, self.evaluated) if tabulated else None
        self.numbers: dict[str, dict[int, float | None]] = defaultdict(dict)
        self.episode_return: float | None = None
        self.tracking = Tracking(folder.path, self.plan.config, self.step)
        cleanup.push(lambda error, *_: self.tracking.close(self.plan.config.seed_values if error else pool.failed))

    @property
    def step(self) -> int:
        return self.plan.steps_at(self.pool.tick)

    @property
    def is_evaluated(self) -> bool:
        return all(map(self._has_row, self.pool.healthy))

    @property
    def has_reached_return(self) -> bool:
        return self.pool.best.step == self.step and self.is_evaluated and self.pool.best.have_reached(self.pool.healthy)

    def log_training(self) -> None:
        rows = []
        for seed in self.pool.healthy:
            report = self.pool.reports[seed]
            values = {"updates": int(report.updates), **report.metrics.means(self.averaged)}
            values |= {name: x.item() if np.isfinite(x) else None for name, x in report.status.gauges.items()}
            rows.append({"step": self.step, "seed": seed, **values})
            self.tracking.scalars(seed, self.step, "train/", values)
            self.tracking.samples(seed, self.step, report.metrics.samples())
        self.metrics.append(rows)
        if self.iterations:
            self.iterations.include(rows)
        self.timing.append([{"step": self.step, **self.stopwatch.read()}])
        if returns := [row["episode_return"] for row in rows if row["episodes"]]:
            self.episode_return = float(np.mean(returns))

    def log_evaluation(self, results: dict[int, dict[str, Trial]]) -> None:
        """If the log has lost rows of this step, only those are written again."""
        results = {seed: trials for seed, trials in results.items() if not self._has_row(seed)}
        try:
            self._record(results)
        except BaseException:
            # The summary must not claim an evaluation that the log lacks.
            for seed in filter(self._has_row, results):
                self.history[seed].pop()
            raise

    def _record(self, results: dict[int, dict[str, Trial]]) -> None:
        new = {seed: trials for seed, trials in results.items() if self.step not in self.evaluated[seed]}
        if self.iterations:
            self.iterations.close(self.step, self.stopwatch.read()["train"], new)
        for seed, by_policy in results.items():
            values = {
                column_of(column, name): value
                for name, (episodes, _) in by_policy.items()
                for column, value in zip(self.figures, _statistics(episodes, self.plan.env.spaces), strict=True)
            }
            values["best_return_mean"] = max(row["return_mean"] for row in (values, *self.history[seed]))
            self.history[seed].append({"step": self.step, "seed": seed, **values})
            if seed in new:
                self._measure(seed)
                self.evaluated[seed].add(self.step)
            self.tracking.scalars(seed, self.step, "eval/", values)
            keep = self.plan.config.outputs_at_evaluations
            if (self.tracking or keep) and self.pool.tick < self.plan.ticks:
                outputs = self._outputs(seed, final=False)
                self.tracking.outputs(seed, self.step, outputs)
                if keep:
                    _write_files(self.folder / names.OUTPUTS / str(self.step), seed, outputs)
        self.evaluations.append(self.history[seed][-1] for seed in results)

    def sync(self) -> None:
        """A checkpoint must never reach the disk before the rows that lead up to it."""
        results = self.iterations.logs.values() if self.iterations else ()
        for log in (self.metrics, self.evaluations, self.timing, *self.tables.values(), *results):
            log.sync()
        self.tracking.flush()

    def write_outputs(self) -> None:
        for seed in self.pool.healthy:
            outputs = self._outputs(seed, final=True) if self.history[seed] or not self.plan.config.has_env else {}
            outputs |= self._estimates(seed)
            self.tracking.outputs(seed, self.step, outputs)
            if self.tracking and self.iterations and (log := self.iterations.logs.get(seed)):
                self.tracking.table(seed, self.step, "results", list(read_log(log.path, "iteration")))
            _write_files(self.folder / names.OUTPUTS, seed, outputs)
            for name, value in outputs.items():
                if not isinstance(value, np.ndarray | str):
                    self.numbers[name][seed] = value

    def _estimates(self, seed: int) -> Outputs:
        config, dataset = self.plan.config, self.plan.dataset
        if dataset is None or not (config.estimate_updates and config.held_out_share):
            return {}
        policy, gamma = self.pool.policies[seed][MAIN_POLICY], discount_of(config)
        try:
            with self.stopwatch.timing("eval"):
                found = estimate(policy, dataset, dataset.held_out, gamma, config.estimate_updates)
        except InputError as error:
            self.pool.warn([f"The policy's value is not estimated. {error}"])
            return {}
        self.pool.warn(f"Seed {seed}: {doubt}" for doubt in found.warnings(config.estimate_updates))
        return dict(zip(found._fields[:4], found, strict=False))

    def write_curve(self) -> None:
        config = self.plan.config
        title = f"{config.agent.name} on {self.plan.env.name}" + (f", {config.seeds} seeds" if config.seeds > 1 else "")
        logs = read_log(self.metrics.path), list(read_log(self.evaluations.path))
        picture = learning_curve(
            title, *logs, self.others, traits(config.agent).main_policy, data=bool(config.data), played=config.has_env
        )
        write_atomically(self.folder / names.CURVE, picture)

    def write_summary(self, *, finished: bool) -> None:
        seeds, pool = self.plan.config.seed_values, self.pool
        summary = {
            **SUMMARIES.stamp,
            "agent": self.plan.config.agent.name,
            "env": self.plan.env.name,
            "steps": self.step,
            "updates": max(int(report.updates) for report in pool.reports.values()),
            "finished": finished,
            "seeds": list(seeds),
            "failed_seeds": sorted(pool.failed),
            "eval_return": [self._score(seed, MAIN_POLICY) for seed in seeds],
            **pool.best.summary(),
            "reached_return": self.has_reached_return,
            "init_from": pool.origin_record,
            "seconds": self.stopwatch.read(),
            "periods": {name: period._asdict() for name, period in self.periods.items()},
            "last_lines": {log.path.name: log.last_line for log in (self.metrics, self.evaluations)},
            "observations": pool.encoders,
            "warnings": pool.warned,
            "versions": _versions(),
        }
        outputs = {column_of("eval_return", name): [self._score(seed, name) for seed in seeds] for name in self.others}
        for name in (MAIN_POLICY, *self.others) if "human_normalised" in self.figures else ():
            outputs[column_of("human_normalised", name)] = [self._score(s, name, "human_normalised") for s in seeds]
        outputs |= {n: [by_seed.get(seed) for seed in seeds] for n, by_seed in self.numbers.items() if n not in summary}
        write_json(self.folder / names.SUMMARY, summary | outputs | {"outputs": list(outputs)})

    def _period(self, name: str, earlier: Mapping[str, CheckedLog]) -> Period:
        steps = self.plan.steps_at(self.plan.eval_ticks if name == names.EVALUATIONS else self.plan.log_ticks)
        before = earlier[name].period if earlier else None
        return Period(steps, min(before.since, self.step) if before and before.steps == steps else self.step)

    def _has_row(self, seed: int) -> bool:
        return bool(self.history[seed]) and self.history[seed][-1]["step"] == self.step

    def _score(self, seed: int, policy: str, figure: str = "return_mean") -> float | None:
        """The current policy's evaluation. An older one does not count."""
        if self.last_summary.get("steps") == self.step:
            # The log may have been cut or rounded since.
            name = column_of("eval_return" if figure == "return_mean" else figure, policy)
            if (score := final_scores(self.last_summary, name).get(seed)) is not None:
                return score
        if seed in self.pool.failed or not self._has_row(seed):
            return None
        score = self.history[seed][-1][column_of(figure, policy)]
        return float(score) if score is not None and math.isfinite(score) else None

    def _context(self, seed: int, *, final: bool) -> EvalContext:
        env, policies = self.plan.env, self.pool.policies[seed]

        def percepts(steps: int) -> list[Percept]:
            moments, most = (
                play_episode(self.plan.playable, policies[MAIN_POLICY], seed),
                self.plan.config.eval_episode_steps,
            )
            return jax.device_get([moment.percept for moment in itertools.islice(moments, min(steps, most) + 1)])

        def evaluate(policy: Policy, episodes: int) -> Episodes:
            with contextlib.closing(
                Evaluator(self.plan.playable, episodes, self.plan.config.eval_episode_steps)
            ) as evaluator:
                return evaluator(policy, seed, Stream.EVALUATION, self.pool.tick)

        return EvalContext(
            policies=policies,
            clock=self.plan.clock(self.pool.tick),
            episodes=self.plan.config.eval_episodes,
            evaluations=self.history[seed],
            spaces=env.spaces,
            percepts=percepts,
            table=lambda name: self._table(name, seed),
            score_actions=lambda seen: LoadedPolicy(policies[MAIN_POLICY], env.spaces).scores(seen),
            final=final,
            evaluate=evaluate,
        )

    def _outputs(self, seed: int, *, final: bool) -> Outputs:
        env, context = self.plan.env, self._context(seed, final=final)
        owners = self.plan.agent, env.env if isinstance(env, CompiledEnv) else None
        found = [owner.outputs(context) or {} for owner in owners if implements(owner, HasOutputs)]
        return {name: value for outputs in found for name, value in outputs.items()}

    def _measure(self, seed: int) -> None:
        agent, context = self.plan.agent, self._context(seed, final=False)
        for name, rows in (agent.measurements(context) or {}).items() if implements(agent, Measures) else ():
            if (path := self._table_path(name, seed)) not in self.tables:
                path.parent.mkdir(exist_ok=True)
                # Only a table that the agent names is cut back, since the user's own files may lie beside it.
                self.tables[path] = Log(path, ("step", *rows[0]), max(self.evaluated[seed], default=-1))
            self.tables[path].append({"step": self.step, **row} for row in rows)
            self.tracking.table(seed, self.step, name, rows)

    def _table(self, name: str, seed: int) -> list[Row]:
        last = max(self.evaluated[seed], default=-1)
        return [row for row in in_order(read_log(self._table_path(name, seed))) if (row["step"] or 0) <= last]

    def _table_path(self, name: str, seed: int) -> Path:
        return self.folder / names.OUTPUTS / f"{name}-{seed}.csv"


def _statistics(episodes: Episodes, spaces: Spaces) -> list[float]:
    """In the order of the columns, and to the digits that the log keeps, so that a resumed run sees the same."""
    returns, lengths, terminated = (np.asarray(column, float) for column in episodes)
    values = returns.mean(), returns.std(), returns.min(), returns.max(), lengths.mean(), terminated.mean()
    return [float(f"{x:.7g}") for x in (*values, spaces.human_normalised(returns.mean())) if x is not None]


def _write_files(folder: Path, seed: int, outputs: Outputs) -> None:
    for name, value in zip(map(Path, outputs), outputs.values(), strict=True):
        if isinstance(value, np.ndarray | str):
            folder.mkdir(parents=True, exist_ok=True)
        if isinstance(value, str):
            write_atomically(folder / f"{name.stem}-{seed}{name.suffix or '.txt'}", value)
        elif isinstance(value, np.ndarray):
            write_picture(folder / f"{name.stem}-{seed}.png", value)


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
