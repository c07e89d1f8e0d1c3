"""The table of an agent that reports by iteration: all that happens from one evaluation to the next."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdaw.agents.common.hooks import Tabulated
from jaxdaw.core.outputs import Iteration, Trial
from jaxdaw.errors import RunWarning
from jaxdaw.runs.logs.csv_log import Log, Row, read_log
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import METRICS, TIMING, results_name


class Iterations:
    def __init__(
        self, folder: Folder, agent: Tabulated, metrics: Sequence[str], evaluated: Mapping[int, set[int]]
    ) -> None:
        """Takes up from the run's logs, which are already cut back. `evaluated` has each seed's steps so far."""
        self.folder, self.agent, self.metrics, self.evaluated = folder, agent, metrics, evaluated
        self.logs: dict[int, Log] = {}
        for seed, steps in evaluated.items():
            rows = list(read_log(path := self._path(seed), "iteration"))
            if rows:
                self.logs[seed] = Log(path, list(rows[0]), len(steps) - 1, "iteration")
            if lost := set(range(len(steps))) - {row["iteration"] for row in rows}:
                message = f"{path} is cut short or has holes: it lacks {len(lost):,} rows, from iteration {min(lost)}."
                warnings.warn(message, RunWarning, stacklevel=2)
        self.step: Any = max((max(steps) for steps in evaluated.values() if steps), default=0)
        self.seconds: Any = next((row["train"] for row in read_log(folder / TIMING) if row["step"] == self.step), 0)
        self.rows: dict[Any, list[Any]] = defaultdict(list)
        self.updates: dict[Any, Any] = defaultdict(int)
        for row in read_log(folder / METRICS):
            if (row["step"] or 0) > self.step:
                self.rows[row["seed"]].append(row)
            else:
                self.updates[row["seed"]] = row["updates"]

    def include(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.rows[row["seed"]].append(row)

    def close(self, step: int, seconds: float, trials: Mapping[int, Mapping[str, Trial]]) -> None:
        """Ends an iteration, before its evaluation is logged. `seconds` is the run's training time so far."""
        rate = (step - self.step) / max(seconds - self.seconds, 1e-9) if step > self.step else None
        for seed, by_policy in trials.items():
            row = self.agent.results(Iteration(len(self.evaluated[seed]), step, self._means(seed), rate, by_policy))
            if seed not in self.logs:
                self.logs[seed] = Log(self._path(seed), list(row), -1, "iteration")
            self.logs[seed].append([row])
        self.step, self.seconds = step, seconds

    def _means(self, seed: int) -> dict[str, float | None]:
        """Joins the iteration's log rows, each weighted by its episodes or updates."""
        rows = self.rows.pop(seed, [])
        if not rows:
            return {}
        totals = [self.updates[seed], *(row["updates"] for row in rows)]
        updates, self.updates[seed] = [b - a for a, b in itertools.pairwise(totals)], totals[-1]
        episodes = [row["episodes"] for row in rows]

        def mean(name: str, weights: list[int]) -> float | None:
            known = [(x, n) for row, n in zip(rows, weights, strict=True) if n and (x := row.get(name)) is not None]
            return sum(x * n for x, n in known) / sum(n for _, n in known) if known else None

        means = {name: mean(name, updates) for name in self.metrics}
        return means | {"episodes": sum(episodes), "episode_return": mean("episode_return", episodes)}

    def _path(self, seed: int) -> Path:
        return self.folder / results_name(seed, len(self.evaluated))
