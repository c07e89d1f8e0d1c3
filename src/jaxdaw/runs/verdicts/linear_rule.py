"""Fits the linear path of an inferred rule, in the simplest form that the log allows.

A form with more freedom can mistake the plant's own equations for the rule's. It then fits the log as well, and goes
astray when it is played.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdaw.envs.simulator.record import Signals
from jaxdaw.runs.verdicts.rule import LAGS, Rule

# A simpler form may have this many times the least error. One that reads more must also win so many deviations.
_TOLERANCE = 1.2
_COSTS_OF_FORMS = np.array([0, 0, 0.005, 0.005, 0.01])
_REWEIGHTINGS = 12
_RIDGE = 1e-9
_LEAST_ERROR = 1e-4


def linear_rule(
    rule: Rule, signals: Signals, inputs: Float[np.ndarray, "rows inputs"], actions: Float[np.ndarray, "rows actions"]
) -> Float[np.ndarray, "weights actions"]:
    """The last weight is the bias.

    Each action is a sum of readings, or changes by one as a PID does. Those readings are the set points and their
    states, or else all. Failing that, it reads the last actions freely.
    """
    x = np.column_stack([inputs, np.ones(len(inputs))])
    readings = len(rule.readings.mean)
    row = readings + actions.shape[1]
    row_starts = np.append(0, inputs.shape[1] - row * np.arange(LAGS, 0, -1))
    earlier_actions = row_starts[1:, None] + np.arange(readings, row)[None]
    tracked = np.flatnonzero(np.isin(signals.feature_names, np.ravel(signals.set_points)))
    columns = np.arange(x.shape[1])
    is_tracked = np.isin(columns, row_starts[:, None] + tracked[None]) | (columns == columns[-1])
    is_reading = ~np.isin(columns, earlier_actions)
    to_errors = _to_errors(rule, signals, row_starts, x.shape[1])

    def fitted(is_read: Bool[np.ndarray, " weights"], y: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " weights"]:
        return to_errors[:, is_read] @ _least_deviations(x @ to_errors[:, is_read], y)

    weights = []
    for last, y in zip(earlier_actions[0], actions.T, strict=True):
        forms = []
        for is_read in (is_tracked, is_reading):
            forms.append(fitted(is_read, y))
            forms.append(fitted(is_read, y - x[:, last]) + (columns == last))
        forms.append(fitted(np.ones_like(is_reading), y))
        errors = np.abs(np.array(forms) @ x.T - y[None]).mean(axis=1) + _COSTS_OF_FORMS
        weights.append(forms[np.argmax(errors <= _TOLERANCE * errors.min() + _LEAST_ERROR)])
    return np.column_stack(weights)


def _to_errors(
    rule: Rule, signals: Signals, row_starts: Int[np.ndarray, " rows"], size: int
) -> Float[np.ndarray, "size size"]:
    """Turns each state that has a set point into its distance from that.

    A step in a set point often saturates the action, so that no row shows the rule's answer to it. Fitted to errors, a
    rule answers that step as it does any other change in the error.
    """
    names = signals.feature_names
    matrix = np.eye(size)
    for pair in signals.set_points:
        if set(pair) <= set(names):
            measured, wanted = map(names.index, pair)
            ratio = rule.readings.std[wanted] * rule.readings.gain[measured]
            matrix[row_starts + wanted, row_starts + measured] = -ratio
    return matrix


def _least_deviations(
    x: Float[np.ndarray, "rows columns"], y: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " columns"]:
    """The linear fit with the least absolute error, which a minority of other rows does not bend."""
    weights = np.ones(len(x))
    fit = np.zeros(x.shape[1])
    for _ in range(_REWEIGHTINGS):
        weighted = x.T * weights / weights.sum()
        fit = np.linalg.solve(weighted @ x + _RIDGE * np.eye(x.shape[1]), weighted @ y)
        weights = 1 / np.maximum(np.abs(x @ fit - y), _LEAST_ERROR)
    return fit
