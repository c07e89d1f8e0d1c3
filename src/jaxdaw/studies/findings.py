"""All that a report shows, before it is given a form."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxdaw.studies import charts
from jaxdaw.studies.charts import Chart
from jaxdaw.studies.comparison import Overall, Standing, overall, standings
from jaxdaw.studies.records import read_records
from jaxdaw.studies.tables import comparison_rows

if TYPE_CHECKING:
    from jaxdaw.studies.decisions.results import Comparison


@dataclass(frozen=True, repr=False)
class Findings:
    ranked: dict[str, list[Standing]]
    overall: Overall | None
    damaged: dict[str, str]
    curves: dict[str, dict[str, Chart]]
    effects: dict[str, list[Chart]]
    profiles: Chart | None
    comparison: "Comparison | None" = None
    """What the runs did on the same episodes, if they were played."""

    @staticmethod
    def of(folders: Sequence[str | os.PathLike], ranges: Mapping[str, tuple[float, float]]) -> "Findings":
        records, damaged = read_records(folders)
        ranked, across = standings(records), overall(records, ranges)
        curves = {task: charts.learning_curves(task, rows) for task, rows in ranked.items()}
        effects = {task: charts.effects(rows) for task, rows in ranked.items()}
        return Findings(ranked, across, damaged, curves, effects, across and charts.profiles(across))

    def rows(self) -> list[dict[str, Any]]:
        """The comparison table, with a row for each run."""
        return comparison_rows(self.ranked)
