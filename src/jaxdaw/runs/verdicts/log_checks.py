"""What a log shows before any policy is played: how freely it moved, and how well the judges predict it."""

import numpy as np
from jaxtyping import Int

from jaxdaw.core.spaces import Choices
from jaxdaw.envs.simulator.ensemble import Ensemble
from jaxdaw.envs.simulator.record import Record
from jaxdaw.envs.simulator.starts import spread
from jaxdaw.runs.verdicts.panel import Panel

_HORIZONS = (16, 64)
_STARTS = 256


def free_moves(panel: Panel) -> dict[str, float]:
    """How often each action did what neither the rule nor the other actions explain.

    A number's move counts in full if it is a standard deviation, and otherwise by its square.
    """
    departures = panel.inferred.departures.astype(float)
    if isinstance(panel.signals.action_space, Choices):
        departures = np.diff(departures, axis=0).clip(min=0)
    moves = {}
    for place, name in enumerate(panel.signals.actions):
        own = departures[:, place]
        others = np.delete(departures, place, axis=1)
        unexplained = own - others @ np.linalg.lstsq(others, own)[0]
        moves[name] = float(np.minimum(unexplained**2, 1).sum())
    return moves


def errors_over_no_change(ensemble: Ensemble, held_out: Record) -> dict[str, float]:
    """For each state and outcome that varies, the error of free rollouts as a share of that of "nothing changes".

    That is the better of two guesses: its last value, and its mean. A model may beat them at either horizon, since
    dead time hides an action at first, and what was not logged hides it in the end.
    """
    varies = np.ptp(held_out.targets, axis=0) > 0
    starts, steps = long_stretches(held_out, ensemble.lags, max(_HORIZONS))
    rows = starts[:, None] + np.arange(steps)
    last_values = np.column_stack([held_out.states[starts], held_out.outcomes[starts - 1]])
    guesses = [
        ensemble.rolled_out(held_out, starts, steps).mean(axis=2),
        last_values[:, None],
        held_out.targets.mean(axis=0)[None, None],
    ]
    squares = np.array([np.square(guess - held_out.targets[rows], dtype=float).mean(axis=0) for guess in guesses])
    errors = np.sqrt([squares[:, :horizon].mean(axis=1) for horizon in _HORIZONS])
    shares = (errors[:, 0] / np.maximum(errors[:, 1:].min(axis=1), np.finfo(np.float32).tiny)).min(axis=0)
    names = (*ensemble.signals.states, *ensemble.signals.outcomes)
    return {name: float(share) for name, share, kept in zip(names, shares, varies, strict=True) if kept}


def long_stretches(
    record: Record, lags: int, steps: int, count: int = _STARTS
) -> tuple[Int[np.ndarray, " starts"], int]:
    """Starts that are evenly spread, and the steps that follow each. Those are fewer in a log of short pieces."""
    while len(record.starts(lags, steps)) < record.rows / 4 and steps > 1:
        steps //= 2
    starts = record.starts(lags, steps)
    return spread(starts, count), steps
