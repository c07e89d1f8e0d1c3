"""The charts on a simulator's page, as plain data."""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Float

from jaxdaw.core.spaces import Choices
from jaxdaw.envs.simulator.ensemble import Ensemble, encoded, free_rollouts, rows_of
from jaxdaw.envs.simulator.folder import Stored
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.runs.verdicts.log_checks import long_stretches
from jaxdaw.studies.charts import Chart, Series, rounded

_STRETCHES = 4
_STRETCH_STEPS = 96
_RESPONSE_STARTS = 32
_RESPONSE_STEPS = (24, 400)
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def predictions(ensemble: Ensemble, held_out: Record, errors: Mapping[str, float]) -> Iterator[Chart]:
    """A chart for each state and outcome, with stretches from all through the held-out rows side by side."""
    signals = ensemble.signals
    starts, steps = long_stretches(held_out, ensemble.lags, _STRETCH_STEPS, count=2 * _STRETCHES + 1)
    starts = starts[1::2]
    predicted = _with_breaks(ensemble.rolled_out(held_out, starts, steps))
    logged = _with_breaks(held_out.targets[starts[:, None] + np.arange(steps)])
    times, unit = _times(len(logged), signals)
    for place, name in enumerate((*signals.states, *signals.outcomes)):
        title = f"{name}: an error of {errors[name]:.0%}" if name in errors else name
        lines = [
            Series("logged", rounded(times), rounded(logged[:, place])),
            _band("predicted", times, predicted[..., place], rank=1),
        ]
        yield Chart(title, f"{unit}, in {_STRETCHES} separate stretches", name, lines)


def step_responses(stored: Stored) -> Iterator[Chart]:
    """A chart for each action and each state and outcome. Responses are medians over starts all through the log."""
    signals = stored.signals
    ensemble = stored.ensemble
    record = stored.record.part(~stored.record.held_out)
    starts, _ = long_stretches(record, ensemble.lags, steps=1, count=_RESPONSE_STARTS)
    steps = int(np.clip(2 * stored.fit["slowest_steps"], *_RESPONSE_STEPS))
    times, unit = _times(steps, signals)
    usual = np.sort(record.actions, axis=0)[record.rows // 2]
    past, drive = ensemble.logged(record)
    pasts, drives = rows_of(past, starts), rows_of(drive, (starts[:, None] + np.arange(steps)) % record.rows)

    def path(place: int, value: float) -> Float[np.ndarray, "starts steps members targets"]:
        held = np.where(np.arange(len(usual)) == place, np.float32(value), usual)
        actions = ensemble.scales.actions.standard(encoded(signals.action_space, held, np))
        stepped = drives._replace(actions=np.broadcast_to(actions, drives.actions.shape))
        predicted = np.asarray(free_rollouts(ensemble.networks, pasts, stepped))
        return np.asarray(ensemble.scales.targets.raw(predicted))

    for place, action in enumerate(signals.actions):
        base = path(place, usual[place])
        responses = {
            signals.written(place, value): np.median(path(place, value) - base, axis=0)
            for value in _stepped_values(signals, record, place)
            if value != usual[place]
        }
        for column, name in enumerate((*signals.states, *signals.outcomes)):
            lines = [
                _band(f"to {value}", times, response[..., column], rank)
                for rank, (value, response) in enumerate(responses.items())
            ]
            title = f"{name}, after a step in {action} from {signals.written(place, usual[place])}"
            yield Chart(title, f"{unit} after the step", f"change in {name}", lines)


def _stepped_values(signals: Signals, record: Record, place: int) -> list[float]:
    space = signals.action_space
    if isinstance(space, Choices):
        return list(space.values[place])
    return np.quantile(record.actions[:, place], [0.1, 0.9]).tolist()


def _band(
    name: str, times: Float[np.ndarray, " steps"], paths: Float[np.ndarray, "steps members"], rank: int
) -> Series:
    mean, low, high = (rounded(of(paths, axis=1)) for of in (np.mean, np.min, np.max))
    return Series(name, rounded(times), mean, low, high, rank)


def _with_breaks(stretches: Float[np.ndarray, "stretches steps *rest"]) -> Float[np.ndarray, "joined *rest"]:
    breaks = np.full_like(stretches[:, :3], np.nan)
    return np.concatenate(np.concatenate([stretches, breaks], axis=1))


def _times(steps: int, signals: Signals) -> tuple[Float[np.ndarray, " steps"], str]:
    """The end of each step, in the largest unit of which there are several."""
    seconds = np.arange(1, steps + 1) * signals.step_seconds
    unit = next((name for name, size in _UNITS.items() if seconds[-1] >= 3 * size), "seconds")
    return seconds / _UNITS[unit], unit
