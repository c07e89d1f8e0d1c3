"""Gathers all that a report shows, before it is written as a page, a table or figures."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxdaw.studies import charts
from jaxdaw.studies.charts import Chart
from jaxdaw.studies.comparison import Standing, standings
from jaxdaw.studies.effects import effects
from jaxdaw.studies.overall import Overall, across_tasks
from jaxdaw.studies.records import Record, read_records
from jaxdaw.studies.tables import comparison_rows

if TYPE_CHECKING:
    # It imports JAX, which a report of logs alone does not need.
    from jaxdaw.studies.decisions.results import Comparison


@dataclass(frozen=True, repr=False)
class Findings:
    """What a report found in some runs."""

    ranked: dict[str, list[Standing]]
    """Each task's runs, best first."""
    overall: Overall | None
    """The results across tasks, if methods ran on the same two or more."""
    damaged: dict[str, str]
    """What is wrong with each run that could not be read."""
    curves: dict[str, dict[str, Chart]]
    """The learning curves, by task and view."""
    effects: dict[str, list[Chart]]
    """For each task, a chart of the scores against each setting that was varied."""
    profiles: Chart | None
    """The performance profiles across tasks."""
    comparison: "Comparison | None" = None
    """What the runs did on the same episodes, if they were played."""

    @staticmethod
    def of(folders: Sequence[str | os.PathLike], ranges: Mapping[str, tuple[float, float]]) -> "Findings":
        records, damaged = read_records(folders)
        return Findings.of_records(records, damaged, ranges)

    @staticmethod
    def of_records(
        records: Sequence[Record], damaged: dict[str, str], ranges: Mapping[str, tuple[float, float]]
    ) -> "Findings":
        ranked = standings(records)
        overall = across_tasks(records, ranges)
        return Findings(
            ranked=ranked,
            overall=overall,
            damaged=damaged,
            curves={task: charts.learning_curves(task, rows) for task, rows in ranked.items()},
            effects={task: effects(rows) for task, rows in ranked.items()},
            profiles=None if overall is None else charts.profiles(overall),
        )

    @property
    def records(self) -> list[Record]:
        """Every run that could be read, by task and then by rank."""
        return [row.record for rows in self.ranked.values() for row in rows]

    def rows(self) -> list[dict[str, Any]]:
        """Returns the comparison table, with a row for each run."""
        return comparison_rows(self.ranked)
