"""The test on the plant that would tell what the log cannot: which action to move, how far and how often."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Choices
from jaxdaw.datasets.plants.durations import as_duration
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.playing import Play

_MOVES = 100
# A move is held for longer than any dead time that the judges can see, and the rule then has this much longer.
_LAGS_HELD = 2
_REST = 10
# A move is between these shares of the action's logged range.
_SIZES = (0.1, 0.3)


def step_test(panel: Panel, actions: Sequence[str]) -> str:
    """Moves at random times are what tell an action's effect from that of what the rule was answering."""
    moves = [_move(panel, panel.signals.actions.index(name)) for name in actions]
    separately = ", one action at a time" if len(moves) > 1 else ""
    return _test(panel, "; ".join(moves) + separately)


def visit_test(panel: Panel, policy: Play, is_far: Bool[np.ndarray, "judges steps"]) -> str:
    """Takes the plant to where the policy goes, by the action which is then furthest from its usual values."""
    logged = panel.seen.actions
    deviations = np.where(np.ptp(logged, axis=0), logged.std(axis=0), 1)
    unusual = np.abs(policy.actions[is_far] - logged.mean(axis=0)) / deviations
    place = int(unusual.mean(axis=0).argmax())
    ends = np.unique(np.quantile(policy.actions[is_far][:, place], [0.1, 0.9], method="nearest"))
    values = " or ".join(dict.fromkeys(panel.signals.written(place, value) for value in ends))
    return _test(panel, f"set {panel.signals.actions[place]} to {values}, as the policy does where it leaves the log")


def _test(panel: Panel, what: str) -> str:
    held = _LAGS_HELD * panel.judges.lags * panel.signals.step_seconds
    days = math.ceil(_MOVES * _REST * held / 86_400)
    return (
        f"To tell, {what}. Hold each move for {as_duration(held)}, at random times about {as_duration(_REST * held)} "
        f"apart, {_MOVES} times ({days:,} {'day' if days == 1 else 'days'}). Hand back to the rule near any limit, "
        "mark those rows as manual, and fit again."
    )


def _move(panel: Panel, place: int) -> str:
    name = panel.signals.actions[place]
    space = panel.signals.action_space
    if isinstance(space, Choices) and space.sizes[place] == 1:
        return f"set {name} to anything but {panel.signals.written(place, space.values[place][0])}"
    if isinstance(space, Choices):
        choices = ", ".join(panel.signals.written(place, value) for value in space.values[place])
        return f"set {name} to one of {choices} at random, whatever the rule asks"
    logged: Float[np.ndarray, " rows"] = panel.seen.actions[:, place]
    if not np.ptp(logged):
        return f"move {name} up or down from {logged[0]:g} by a tenth of its travel"
    size = np.clip(logged.std(), *np.multiply(_SIZES, np.ptp(logged)))
    return f"move {name} up or down by {float(f'{size:.2g}'):g} from where the rule has it"
