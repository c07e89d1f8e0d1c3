"""Gathers all that a report shows, before it is written as a page, a table or figures."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxdaw.settings.figures import Figures
from jaxdaw.studies import charts
from jaxdaw.studies.charts import Chart
from jaxdaw.studies.comparison import Standing, standings
from jaxdaw.studies.effects import effects
from jaxdaw.studies.figures import paper_figure
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.overall import Overall, Ranges, across_tasks
from jaxdaw.studies.paper.panels import Logged, grid_of
from jaxdaw.studies.paper.quantities import RETURN, quantities_of
from jaxdaw.studies.paper.table import method_table
from jaxdaw.studies.paper.tidy import tidy_rows
from jaxdaw.studies.records import Record, read_records
from jaxdaw.studies.tables import comparison_rows

if TYPE_CHECKING:
    # A report of logs alone needs neither matplotlib nor JAX.
    from matplotlib.figure import Figure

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
    legend: Legend
    """Each run's method, with its label and its colour."""
    comparison: "Comparison | None" = None
    """What the runs did on the same episodes, if they were played."""

    @staticmethod
    def of(folders: Sequence[str | os.PathLike], ranges: Ranges, wanted: Figures) -> "Findings":
        records, damaged = read_records(folders)
        return Findings.of_legend(Legend.of(records, wanted.labels, wanted.panels), damaged, ranges)

    @staticmethod
    def of_legend(legend: Legend, damaged: dict[str, str], ranges: Ranges) -> "Findings":
        records = list(legend.methods)
        ranked = standings(records)
        overall = across_tasks(records, ranges, legend)
        return Findings(
            ranked=ranked,
            overall=overall,
            damaged=damaged,
            curves={task: charts.learning_curves(task, rows, legend) for task, rows in ranked.items()},
            effects={task: effects(rows) for task, rows in ranked.items()},
            profiles=None if overall is None else charts.profiles(overall, legend),
            legend=legend,
        )

    @property
    def records(self) -> list[Record]:
        """Every run that could be read, by task and then by rank."""
        return [row.record for rows in self.ranked.values() for row in rows]

    def rows(self) -> list[dict[str, Any]]:
        """Returns the comparison table, with a row for each run."""
        return comparison_rows(self.ranked)

    def quantities(self) -> list[str]:
        """Names all that `figure` can draw."""
        return sorted({name for quantities in self._logged.values() for name in quantities})

    def figure(self, quantity: str = RETURN) -> "Figure":
        """Draws a logged quantity, with a panel for each task and a colour for each method."""
        return paper_figure(grid_of(quantity, self.legend, self._logged))

    def table(self, format: str = "markdown") -> str:
        """Returns the final returns of each method on each task, as `markdown` or `latex`."""
        return method_table(self.legend, format)

    def tidy(self) -> list[dict[str, Any]]:
        """Returns a row for each run, seed and step, with the settings that were varied and all that was logged."""
        return tidy_rows(self.legend, self._logged)

    @functools.cached_property
    def _logged(self) -> Logged:
        return {run: quantities_of(run) for run in self.records}
