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
    """The tables of results. They gather training rows, and each seed's gains a row when an iteration ends."""

    def __init__(
        self, folder: Folder, agent: Tabulated, metrics: Sequence[str], evaluated: Mapping[int, set[int]]
    ) -> None:
        """Takes up from the run's logs, which are already cut back. `evaluated` has each seed's steps so far."""
        self.folder = folder
        self.agent = agent
        self.metrics = metrics
        self.evaluated = evaluated
        self.logs: dict[int, Log] = {}
        for seed, steps in evaluated.items():
            self._reopen_log(seed, iterations=len(steps))

        self.start_step = max((max(steps) for steps in evaluated.values() if steps), default=0)
        self.start_seconds = _training_seconds_at(folder, self.start_step)
        self.start_updates: dict[Any, Any] = defaultdict(int)
        self.rows: dict[Any, list[Any]] = defaultdict(list)
        for row in read_log(folder / METRICS):
            if (row["step"] or 0) > self.start_step:
                self.rows[row["seed"]].append(row)
            else:
                self.start_updates[row["seed"]] = row["updates"]

    def include(self, rows: Iterable[Row]) -> None:
        """Adds rows of the training log to the open iteration."""
        for row in rows:
            self.rows[row["seed"]].append(row)

    def close(self, step: int, seconds: float, trials: Mapping[int, Mapping[str, Trial]]) -> None:
        """Ends an iteration, before its evaluation is logged. `seconds` is the run's training time so far."""
        steps_per_second = None
        if step > self.start_step:
            steps_per_second = (step - self.start_step) / max(seconds - self.start_seconds, 1e-9)
        for seed, by_policy in trials.items():
            iteration = Iteration(
                number=len(self.evaluated[seed]),
                step=step,
                training=self._take_means(seed),
                steps_per_second=steps_per_second,
                trials=by_policy,
            )
            row = self.agent.results(iteration)
            if seed not in self.logs:
                self.logs[seed] = Log(self._path(seed), list(row), keep_until=-1, key="iteration")
            self.logs[seed].append([row])
        self.start_step = step
        self.start_seconds = seconds

    def _reopen_log(self, seed: int, *, iterations: int) -> None:
        """Cuts a seed's table back to its first `iterations` rows, and warns if it lacks any of them."""
        path = self._path(seed)
        rows = list(read_log(path, "iteration"))
        if rows:
            self.logs[seed] = Log(path, list(rows[0]), keep_until=iterations - 1, key="iteration")
        lost = set(range(iterations)) - {row["iteration"] for row in rows}
        if lost:
            message = f"{path} is cut short or has holes: it lacks {len(lost):,} rows, from iteration {min(lost)}."
            warnings.warn(message, RunWarning, stacklevel=3)

    def _take_means(self, seed: int) -> dict[str, float | None]:
        """Removes the seed's rows of this iteration, and returns their means, weighted by episodes or updates."""
        rows = self.rows.pop(seed, [])
        if not rows:
            return {}
        totals = [self.start_updates[seed], *(row["updates"] for row in rows)]
        self.start_updates[seed] = totals[-1]
        updates = [later - earlier for earlier, later in itertools.pairwise(totals)]
        episodes = [row["episodes"] for row in rows]
        means = {name: _weighted_mean(rows, name, updates) for name in self.metrics}
        return means | {"episodes": sum(episodes), "episode_return": _weighted_mean(rows, "episode_return", episodes)}

    def _path(self, seed: int) -> Path:
        return self.folder / results_name(seed, len(self.evaluated))


def _training_seconds_at(folder: Folder, step: int) -> Any:
    for row in read_log(folder / TIMING):
        if row["step"] == step:
            return row["train"]
    return 0


def _weighted_mean(rows: Sequence[Any], column: str, weights: Sequence[int]) -> float | None:
    """Returns the mean of a column over the rows that have both a value and a weight, or `None` if none has."""
    known = [
        (row[column], weight)
        for row, weight in zip(rows, weights, strict=True)
        if weight and row.get(column) is not None
    ]
    if not known:
        return None
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known)
