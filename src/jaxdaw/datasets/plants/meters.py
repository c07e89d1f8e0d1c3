"""Gives each step its outcome, from a meter that shows a rate, an amount for each row, or a running total."""

import re

import numpy as np

from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.grid import Grid, Stepped, Values
from jaxdaw.datasets.plants.record import Record

_UNIT_OF_AN_AMOUNT = re.compile(r"(?<![a-z/])([kmg]?wh|[kmg]j|m3|m³|kg|litres?|liters?)(?![a-z/]|_h|_per| per)", re.I)
_LEAST_RISES = 20
# A total may be set back to zero, as at each midnight.
_MOST_FALLS_A_RISE = 0.05


def outcome_of_steps(name: str, values: Values, grid: Grid, plant: Plant, record: Record) -> Stepped:
    meter = plant.meters.get(name) or _meter(f"{name} {plant.outcomes[name]}", values)
    if meter == "total":
        record.notes.append(f"{name} is a running total, so a step has its rise. `meters` changes that.")
        rises = grid.at(values, share=1) - grid.at(values)
        record.drop(rises < 0, grid.times, "the total fell", "steps", plant.outcomes[name])
        return np.where(rises < 0, np.nan, rises)
    rows_a_step = grid.step / grid.spans.beat.interval
    # A meter that is written on change may change more seldom than it is read.
    is_summed = meter == "amount" and grid.spans.keeps_beat and (rows_a_step >= 1 or plant.step is not None)
    if rows_a_step != 1 or not grid.spans.keeps_beat:
        record.notes.append(f"A step has the {'sum' if is_summed else 'mean'} of {name}. `meters` changes that.")
    return grid.mean(values) * rows_a_step if is_summed else grid.mean(values)


def _meter(words: str, values: Values) -> str:
    changes = np.diff(values[np.isfinite(values)])
    rises = changes[changes > 0]
    if len(rises) >= _LEAST_RISES and (changes < 0).sum() <= _MOST_FALLS_A_RISE * len(rises) and np.ptp(rises) > 0:
        return "total"
    return "amount" if _UNIT_OF_AN_AMOUNT.search(words) else "rate"
