"""Writes what a run has to show: its logs, its outputs and its summary."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdaw.agents.common.hooks import Tabulated
from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import LAST_POLICY, MAIN_POLICY, Outputs, Trial, column_of
from jaxdaw.envs.registry import fingerprint_of
from jaxdaw.envs.simulator.folder import is_simulator
from jaxdaw.policies.size import parameter_count
from jaxdaw.runs.execution.metrics import EPISODE_COLUMNS
from jaxdaw.runs.execution.seed_pool import SeedPool
from jaxdaw.runs.limits import limits_summary
from jaxdaw.runs.logs.csv_log import Log, read_log
from jaxdaw.runs.logs.curve import learning_curve
from jaxdaw.runs.logs.evaluation_rows import HUMAN_NORMALISED, figure_names, figures_of
from jaxdaw.runs.logs.holes import CheckedLog, Period, last_scores
from jaxdaw.runs.logs.iterations import Iterations
from jaxdaw.runs.logs.stopwatch import Stopwatch
from jaxdaw.runs.logs.trackers.tracking import Tracking
from jaxdaw.runs.logs.versions import package_versions
from jaxdaw.runs.own_classes import own_classes
from jaxdaw.runs.scenario_scores import scenarios_summary
from jaxdaw.runs.seed_outputs import SeedOutputs, write_files
from jaxdaw.runs.storage import names
from jaxdaw.runs.storage.files import write_atomically, write_json
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.settings.agents import traits
from jaxdaw.settings.migrations import SUMMARIES

Amend = Callable[[dict[str, Any]], dict[str, Any]]
"""Has the last word on a summary."""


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
        self.folder = folder
        self.pool = pool
        self.plan = pool.plan
        self.stopwatch = stopwatch
        self.last_summary = folder.read_summary()
        config = self.plan.config
        agent = self.plan.agent

        self.averaged = [*agent.metrics, *(f"info.{name}" for name in self.plan.task.spaces.info_names)]
        self.other_policies = sorted(pool.evaluated(config.seed).keys() - {MAIN_POLICY})
        self.figures = figure_names(self.plan.task.spaces)
        self._open_logs(keep_until=self.step if earlier else -1)
        self.periods = {name: self._period(name, earlier) for name in (names.METRICS, names.EVALUATIONS, names.TIMING)}

        self.history: dict[Any, list[Any]] = defaultdict(list)
        """Each seed's rows of `evaluations.csv`."""
        for row in read_log(self.evaluations.path):
            if row["return_mean"] is not None:
                self.history[row["seed"]].append(row)
        self.evaluated = {seed: self._steps_evaluated(seed, earlier) for seed in config.seed_values}
        self.iterations = None
        if implements(agent, Tabulated):
            self.iterations = Iterations(folder, agent, self.plan.agent.metrics, self.evaluated)
        self.outputs = SeedOutputs(folder / names.OUTPUTS, pool, self.history, self.evaluated)
        self.numbers: dict[str, dict[int, float | None]] = defaultdict(dict)
        """The final outputs that go in the summary, by name and seed."""
        self.by_scenario: dict[str, Any] = {}
        self.parameters: dict[int, int] = {}
        self.own = own_classes(config, self.plan.program.parts.by_name, pool.policies[config.seed][MAIN_POLICY])
        self.episode_return: float | None = None
        self.tracking = Tracking(folder.whole_path, config, self.step)
        cleanup.push(lambda error, *_: self.tracking.close(config.seed_values if error else pool.failed))

    @property
    def step(self) -> int:
        return self.plan.steps_at(self.pool.tick)

    @property
    def is_evaluated(self) -> bool:
        return all(map(self._has_row, self.pool.healthy))

    @property
    def has_reached_return(self) -> bool:
        best = self.pool.best
        return best.step == self.step and self.is_evaluated and best.have_reached(self.pool.healthy)

    def log_training(self) -> None:
        rows = []
        for seed in self.pool.healthy:
            report = self.pool.reports[seed]
            values = {"updates": int(report.updates), **report.metrics.means(self.averaged)}
            for name, gauge in report.status.gauges.items():
                values[name] = gauge.item() if np.isfinite(gauge) else None
            rows.append({"step": self.step, "seed": seed, **values})
            self.tracking.scalars(seed, self.step, "train/", values)
            self.tracking.samples(seed, self.step, report.metrics.samples())
        self.metrics.append(rows)
        if self.iterations:
            self.iterations.include(rows)
        self.timing.append([{"step": self.step, **self.stopwatch.read()}])
        returns = [row["episode_return"] for row in rows if row["episodes"]]
        if returns:
            self.episode_return = float(np.mean(returns))

    def log_evaluation(self, results: dict[int, dict[str, Trial]]) -> None:
        """If the log has lost rows of this step, only those are written again."""
        results = {seed: trials for seed, trials in results.items() if not self._has_row(seed)}
        try:
            self._record_evaluation(results)
        except BaseException:
            # The summary must not claim an evaluation that the log lacks.
            for seed in filter(self._has_row, results):
                self.history[seed].pop()
            raise

    def sync(self) -> None:
        """A checkpoint must never reach the disk before the rows that lead up to it."""
        logs = [self.metrics, self.evaluations, self.timing, *self.outputs.tables.values()]
        if self.iterations:
            logs += self.iterations.logs.values()
        for log in logs:
            log.sync()
        self.tracking.flush()

    def write_outputs(self) -> None:
        with self.stopwatch.timing("eval"):
            policies = {seed: self.pool.final_policies(seed)[MAIN_POLICY] for seed in self.pool.healthy}
            self.by_scenario = scenarios_summary(self.plan, policies)
        self.parameters = {seed: parameter_count(policy, self.plan.task.spaces) for seed, policy in policies.items()}
        for seed in self.pool.healthy:
            outputs: Outputs = {}
            if self.history[seed] or self.plan.task.env is None:
                outputs |= self.outputs.gather(seed, final=True)
            with self.stopwatch.timing("eval"):
                outputs |= self.outputs.against_teacher(seed)
            self.tracking.outputs(seed, self.step, outputs)
            if self.tracking and self.iterations and seed in self.iterations.logs:
                results = read_log(self.iterations.logs[seed].path, "iteration")
                self.tracking.table(seed, self.step, "results", list(results))
            write_files(self.folder / names.OUTPUTS, seed, outputs)
            for name, value in outputs.items():
                if not isinstance(value, np.ndarray | str):
                    self.numbers[name][seed] = value

    def write_curve(self) -> None:
        config = self.plan.config
        task = self.plan.task
        own_parts = [name for place, name in self.own.items() if name and place != "agent"]
        title = f"{' with '.join([config.agent.name, *own_parts])} on {task.name}"
        if config.seeds > 1:
            title += f", {config.seeds} seeds"
        picture = learning_curve(
            title,
            read_log(self.metrics.path),
            list(read_log(self.evaluations.path)),
            self.other_policies,
            traits(config.agent).main_policy,
            data=task.dataset is not None,
            played=task.env is not None,
        )
        write_atomically(self.folder / names.CURVE, picture)

    def write_summary(self, *, finished: bool, amend: Amend | None = None) -> None:
        pool = self.pool
        seeds = self.plan.config.seed_values
        summary = {
            **SUMMARIES.stamp,
            "agent": self.plan.config.agent.name,
            "own": self.own,
            "env": self.plan.task.name,
            "steps": self.step,
            "updates": max(int(report.updates) for report in pool.reports.values()),
            "finished": finished,
            "seeds": list(seeds),
            "failed_seeds": sorted(pool.failed),
            "eval_return": self._final_scores(MAIN_POLICY),
            "eval_length": self._final_scores(MAIN_POLICY, "length_mean"),
            "eval_return_last": self._scores(MAIN_POLICY),
            "parameters": [self.parameters.get(seed) for seed in seeds],
            "play_off": [self._play_off(seed) for seed in seeds],
            **pool.best.summary(),
            "reached_return": self.has_reached_return,
            "init_from": pool.origin_record,
            "seconds": self.stopwatch.read(),
            "periods": {name: period._asdict() for name, period in self.periods.items()},
            "last_lines": {log.path.name: log.last_line for log in (self.metrics, self.evaluations)},
            "observations": pool.encoders,
            "warnings": pool.warned,
            **self.by_scenario,
            "versions": package_versions(),
        }
        if limits := self.plan.task.spaces.limits:
            summary |= limits_summary(limits, seeds, functools.partial(self._final_scores, MAIN_POLICY))
        if is_simulator(self.plan.config.env):
            summary |= {"simulated": True, "simulator": fingerprint_of(self.plan.task.env)}
        outputs = {column_of("eval_return", policy): self._scores(policy) for policy in self.other_policies}
        if HUMAN_NORMALISED in self.figures:
            summary[column_of(HUMAN_NORMALISED, LAST_POLICY)] = self._scores(MAIN_POLICY, HUMAN_NORMALISED)
            for policy in (MAIN_POLICY, *self.other_policies):
                outputs[column_of(HUMAN_NORMALISED, policy)] = self._final_scores(policy, HUMAN_NORMALISED)
        for name, by_seed in self.numbers.items():
            if name not in summary:
                outputs[name] = [by_seed.get(seed) for seed in seeds]
        summary |= outputs | {"outputs": list(outputs)}
        write_json(self.folder / names.SUMMARY, amend(summary) if amend else summary)

    def _open_logs(self, keep_until: int) -> None:
        def opened(name: str, columns: Sequence[str]) -> Log:
            ending = self.last_summary.get("last_lines", {}).get(name, "")
            return Log(self.folder / name, columns, keep_until, ending=ending)

        gauges = self.pool.reports[self.plan.config.seed].status.gauges
        policies = (MAIN_POLICY, *self.other_policies)
        figures = [column_of(figure, policy) for policy in policies for figure in self.figures]
        self.metrics = opened(names.METRICS, ("step", "seed", "updates", *EPISODE_COLUMNS, *self.averaged, *gauges))
        self.evaluations = opened(names.EVALUATIONS, ("step", "seed", *figures, "best_return_mean"))
        self.timing = opened(names.TIMING, ("step", *self.stopwatch.read()))

    def _steps_evaluated(self, seed: int, earlier: Mapping[str, CheckedLog]) -> set[int]:
        """The steps at which a seed was evaluated, whether or not the log still has them."""
        steps = {row["step"] for row in self.history[seed]}
        if earlier:
            steps.update(earlier[names.EVALUATIONS].missing.get(seed, ()))
            if self.step > 0 and implements(self.plan.agent, Tabulated):
                steps.add(0)
        return steps

    def _period(self, name: str, earlier: Mapping[str, CheckedLog]) -> Period:
        """The steps between a log's rows, and since when they have been so."""
        budget = self.plan.budget
        steps = self.plan.steps_at(budget.eval_ticks if name == names.EVALUATIONS else budget.log_ticks)
        before = earlier[name].period if earlier else None
        if before and before.steps == steps:
            return Period(steps, min(before.since, self.step))
        return Period(steps, self.step)

    def _record_evaluation(self, results: dict[int, dict[str, Trial]]) -> None:
        new = {seed: trials for seed, trials in results.items() if self.step not in self.evaluated[seed]}
        if self.iterations:
            self.iterations.close(self.step, self.stopwatch.read()["train"], new)
        for seed, trials in results.items():
            values = {}
            for policy, trial in trials.items():
                for figure, value in figures_of(trial.episodes, self.plan.task.spaces).items():
                    values[column_of(figure, policy)] = value
            values["best_return_mean"] = max(row["return_mean"] for row in (values, *self.history[seed]))
            self.history[seed].append({"step": self.step, "seed": seed, **values})
            if seed in new:
                for name, rows in self.outputs.measure(seed).items():
                    self.tracking.table(seed, self.step, name, rows)
                self.evaluated[seed].add(self.step)
            self.tracking.scalars(seed, self.step, "eval/", values)
            self._show_interim_outputs(seed)
        self.evaluations.append(self.history[seed][-1] for seed in results)

    def _show_interim_outputs(self, seed: int) -> None:
        writes_files = self.plan.config.outputs_at_evaluations
        if self.pool.tick >= self.plan.ticks or not (self.tracking or writes_files):
            return
        outputs = self.outputs.gather(seed, final=False)
        self.tracking.outputs(seed, self.step, outputs)
        if writes_files:
            write_files(self.folder / names.OUTPUTS / str(self.step), seed, outputs)

    def _has_row(self, seed: int) -> bool:
        return bool(self.history[seed]) and self.history[seed][-1]["step"] == self.step

    def _play_off(self, seed: int) -> dict[str, Any] | None:
        result = self.pool.play_offs.get(seed)
        return None if result is None else {"winner": result.winner, **result._asdict()}

    def _final_scores(self, policy: str, figure: str = "return_mean") -> list[float | None]:
        """As `_scores`, but where a best policy has won its play-off, it is the main one."""
        scores = dict(zip(self.plan.config.seed_values, self._scores(policy, figure), strict=True))
        for seed, result in self.pool.play_offs.items():
            if policy == MAIN_POLICY and result.figures is not None:
                scores[seed] = result.figures[figure]
        return list(scores.values())

    def _scores(self, policy: str, figure: str = "return_mean") -> list[float | None]:
        return [self._score(seed, policy, figure) for seed in self.plan.config.seed_values]

    def _score(self, seed: int, policy: str, figure: str) -> float | None:
        """The evaluation of the policy as it stands. That of an earlier step does not count."""
        if self.last_summary.get("steps") == self.step:
            # The log may have been cut or rounded since that summary was written.
            name = column_of("eval_return" if figure == "return_mean" else figure, policy)
            score = last_scores(self.last_summary, name).get(seed)
            if score is not None:
                return score
        if seed in self.pool.failed or not self._has_row(seed):
            return None
        score = self.history[seed][-1][column_of(figure, policy)]
        return float(score) if score is not None and math.isfinite(score) else None
