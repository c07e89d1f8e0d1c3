"""Turns a plant's log into what a simulator keeps of it."""

import numpy as np

from jaxdaw.core.spaces import Box
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.envs.simulator.caution import logged_rewards
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.errors import InputError
from jaxdaw.settings.expressions import Operation, Term, parse_expression, terms_in

MOST_ROWS = 100_000
_SPANS = 100
_LEAST_STEPS = 200
_LEAST_CHOOSING_STEPS = 20


def fittable(log: PlantLog, lags: int | None) -> tuple[Signals, Record]:
    """Refuses a log to which no simulator can be fitted."""
    record = record_of(thinned(log))
    _require_enough_rows(record, lags or 1)
    seen = record.part(~record.held_out)
    signals = signals_of(log, seen)
    _require_something_to_fit(signals, seen)
    return signals, record


def thinned(log: PlantLog) -> PlantLog:
    """A simulator keeps its rows in memory. Of a longer log, it takes unbroken spans that are evenly spread."""
    if len(log) <= MOST_ROWS:
        return log
    span = MOST_ROWS // _SPANS
    starts = np.linspace(0, len(log) - span, _SPANS).astype(int)
    return log.only((starts[:, None] + np.arange(span)).ravel())


def record_of(log: PlantLog) -> Record:
    return Record(
        states=log.states,
        actions=log.actions,
        outcomes=log.outcomes,
        disturbances=log.disturbances,
        hour=log.hour,
        time=log.times.astype(np.int64) / 1000,
        known=np.asarray(log.measured([*log.plant.states, *log.plant.outcomes]).all(axis=1)),
        manual=np.zeros(len(log), bool) if log.manual is None else log.manual,
        first=log.first,
    )


def signals_of(log: PlantLog, seen: Record) -> Signals:
    """A continuous action has the bounds that it had in the rows that are `seen`."""
    plant = log.plant
    space = log.action_space
    if isinstance(space, Box):
        low, high = (tuple(ends.tolist()) for ends in (seen.actions.min(axis=0), seen.actions.max(axis=0)))
        space = Box(space.shape, space.dtype, low, high)
    return Signals(
        states=tuple(plant.states),
        actions=tuple(plant.actions),
        outcomes=tuple(plant.outcomes),
        disturbances=tuple(plant.disturbances),
        action_space=space,
        action_names=log.action_names,
        reward=plant.reward,
        limits=tuple(plant.limits),
        step_seconds=log.step,
        set_points=set_points(plant.reward, tuple(plant.states), tuple(plant.disturbances)),
    )


def set_points(reward: str, states: tuple[str, ...], disturbances: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Finds terms such as `abs(level - target)`, `(temp - 4) ** 2` and `abs(level)`."""
    pairs = {}
    for term in terms_in(parse_expression(reward, "reward").term):
        sides = _sides_of_distance(term)
        for measured, wanted in (sides, sides[::-1]):
            if measured in states and (wanted in disturbances or isinstance(wanted, float)):
                pairs.setdefault(measured, str(wanted))
    return tuple(pairs.items())


def _sides_of_distance(term: Term) -> tuple[Term | None, ...]:
    match term:
        case Operation("abs", (inner,)) | Operation("power", (inner, 2.0)):
            return inner.operands if isinstance(inner, Operation) and inner.name == "subtract" else (inner, 0.0)
    return None, None


def _require_enough_rows(record: Record, lags: int) -> None:
    """Each use of the rows must have steps that follow `lags` others."""
    parts = [record.part(rows) for rows in (record.choosing, record.held_out, ~record.held_out)]
    *small, seen = (len(part.starts(lags, steps=1)) for part in parts)
    if seen < _LEAST_STEPS or min(small) < _LEAST_CHOOSING_STEPS:
        remedy = "Give a longer log, or one with fewer gaps" + (", or lower the lags." if lags > 1 else ".")
        raise InputError(
            f"The log is too short to fit a simulator to. Of its {record.rows:,} rows, {seen:,} can be learned from "
            f"with lags of {lags}, and {min(small):,} checked on, where {_LEAST_STEPS} and {_LEAST_CHOOSING_STEPS} "
            f"are needed. {remedy}"
        )


def _require_something_to_fit(signals: Signals, seen: Record) -> None:
    if not len(logged_rewards(signals, seen)):
        raise InputError(f"The reward {signals.reward!r} is not a finite number at any row of the log. Mend it.")
    if not np.ptp(seen.states, axis=0).any():
        raise InputError(f"No state ever changes in this log. Check the tags of {', '.join(signals.states)}.")
