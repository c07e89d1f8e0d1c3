"""Reads every number that a run has logged."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdaw.core.outputs import column_of
from jaxdaw.errors import InputError
from jaxdaw.runs.logs.csv_log import Row, read_log
from jaxdaw.runs.logs.holes import check_log, final_scores
from jaxdaw.runs.storage.names import EVALUATIONS, METRICS, OUTPUTS
from jaxdaw.studies.records import MAIN, History, Record, histories_of, read_summary

STEP = "step"
FINAL = "final"
RETURN = "return_mean"
SCORE = "score"
PARAMETERS = "parameters"
GRADIENTS = "gradients_through_time"
GRADIENT_SHARE = f"{GRADIENTS}.share"


class Quantity(NamedTuple):
    axis: str
    """It is `STEP`, `FINAL` for one number a seed, or the column that an agent's table runs along, such as `age`."""
    history: History


def quantities_of(run: Record) -> dict[str, Quantity]:
    """Returns a run's quantities by name. If a training metric's name is taken, it gets `train.` in front."""
    summary = read_summary(run.path)
    training, evaluations = (check_log(run.path / log, summary, run.settings).rows for log in (METRICS, EVALUATIONS))
    found = _along(STEP, evaluations, run.seeds)
    for policy, history in (run.evaluations | {MAIN: run.last}).items():
        found[column_for(RETURN, policy)] = Quantity(STEP, history)
    found |= final_numbers(run) | _tables(run)
    for name, quantity in _along(STEP, training, run.seeds).items():
        found[f"train.{name}" if name in found else name] = quantity
    return {name: quantity for name, quantity in found.items() if np.isfinite(quantity.history.values).any()}


def final_numbers(run: Record) -> dict[str, Quantity]:
    summary = read_summary(run.path)
    by_name = {name: final_scores(summary, name) for name in (PARAMETERS, *summary.get("outputs", ()))}
    numbers = {}
    for name, by_seed in (by_name | {SCORE: run.scores()}).items():
        # This one repeats a column of the evaluations, which has its whole history.
        if not name.startswith("human_normalised"):
            values = np.array([[by_seed.get(seed) for seed in run.seeds]], float)
            numbers[name] = Quantity(FINAL, History(np.array([run.steps], float), values))
    return numbers


def column_for(name: str, policy: str) -> str:
    return name if policy == MAIN else column_of(name, policy)


def _along(axis: str, rows: Sequence[Row], seeds: list[int]) -> dict[str, Quantity]:
    columns = [name for name in (rows[0] if rows else ()) if name not in (STEP, "seed", axis)]
    return {name: Quantity(axis, each) for name, each in histories_of(rows, seeds, columns, axis).items()}


def _tables(run: Record) -> dict[str, Quantity]:
    """Reads the agent's own tables. One with several rows an evaluation runs along its first column, at the last."""
    found = {}
    for table, rows in _rows_by_table(run).items():
        axis, *others = [name for name in rows[0] if name not in (STEP, "seed")] or [STEP]
        if others and (table == GRADIENTS or len({(row[STEP], row["seed"]) for row in rows}) < len(rows)):
            latest = max(row[STEP] or 0 for row in rows)
            columns = _along(axis, [row for row in rows if row[STEP] == latest], run.seeds)
        else:
            columns = _along(STEP, rows, run.seeds)
        found |= {table if len(columns) == 1 else f"{table}.{name}": each for name, each in columns.items()}
    if GRADIENTS in found:
        found[GRADIENT_SHARE] = _cumulative_share(found[GRADIENTS])
    return found


def _rows_by_table(run: Record) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = defaultdict(list)
    for path in sorted((run.path / OUTPUTS).glob("*.csv")):
        match = re.fullmatch(r"(?P<table>.+)-(?P<seed>[0-9]+)", path.stem)
        if match and (seed := int(match["seed"])) in run.seeds:
            # The user's own files may lie among the tables.
            with contextlib.suppress(InputError, OSError):
                tables[match["table"]] += [row | {"seed": seed} for row in read_log(path)]
    return {table: rows for table, rows in tables.items() if rows}


def _cumulative_share(gradients: Quantity) -> Quantity:
    ages, sizes = gradients.history
    totals = np.nancumsum(sizes, axis=0)
    shares = totals / np.where(totals[-1] > 0, totals[-1], np.nan)
    return Quantity(gradients.axis, History(ages, shares))
