"""Keeps a search from living on a simulator's errors.

A step is charged for going where the simulator cannot be trusted, and episodes differ in what the log leaves unsure.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.spaces import Box
from jaxdaw.envs.simulator.ensemble import Ensemble
from jaxdaw.envs.simulator.gain import high_gain
from jaxdaw.envs.simulator.record import HOUR, Record, Signals
from jaxdaw.settings.expressions import parse_expression
from jaxdaw.settings.limits import Limit, parse_limit

# Limits are drawn in by this many of a state's standard deviations.
_MARGIN = 0.25
# A loop's gain margin grows with the share of a step's change that the networks cannot explain.
_MARGIN_FOR_A_SHARE = 6.0
_MOST_GAIN = 3.0
# A search gives up the top of a range of gains, so the range goes this many times as far as the log's own.
_BEYOND_LOGGED_GAIN = 2.0
_GAIN_QUANTILE = 0.95
_QUICK_STEPS = 16
_USUAL_QUANTILE = 0.99
# Disagreement is harmless below this share of a usual step's change.
_HARMLESS_SHARE = 0.1
_LEAST_DISAGREEMENT = 1e-4
_TINY = 1e-30


class Quirks(NamedTuple):
    """How one episode departs from the log."""

    gain: Float[Array, ""]
    """It multiplies the quick changes of the action, so that a loop is not tuned to the edge of stability."""
    slow_action: Float[Array, " actions"]
    hours: Float[Array, ""]
    """The clock is wrong by this much."""

    def felt(self, action: Float[Array, " actions"]) -> tuple["Quirks", Float[Array, " actions"]]:
        """The quirks after a step, and the action as the plant feels it."""
        change = action - self.slow_action
        following = self._replace(slow_action=self.slow_action + change / _QUICK_STEPS)
        return following, action + (self.gain - 1) * change


class Caution(NamedTuple):
    """A step that is like those of the log, and not near a limit, is charged nothing."""

    states: tuple[str, ...]
    limits: tuple[Limit, ...]
    low: Float[np.ndarray, " states"]
    high: Float[np.ndarray, " states"]
    std: Float[np.ndarray, " states"]
    usual_disagreement: Float[np.ndarray, " targets"]
    unit: float
    """The spread of the logged rewards."""
    most_gain: float
    has_clock: bool
    """Whether the hour means anything. In a log of a few hours, a policy could only learn the log by it."""

    @staticmethod
    def of(ensemble: Ensemble, record: Record, predicted: Float[np.ndarray, "rows members targets"]) -> "Caution":
        """`predicted` is standardised."""
        signals = ensemble.signals
        formulas = [parse_expression(signals.reward, "reward"), *map(parse_limit, signals.limits)]
        rows = record.starts(ensemble.lags, steps=1)
        targets = np.asarray(ensemble.scales.targets.standard(record.targets))
        changes = np.maximum((targets[rows] - targets[rows - 1]).std(axis=0), _TINY)
        unexplained = (targets[rows, None] - predicted[rows]).std(axis=(0, 1)) / changes
        usual = np.maximum(np.quantile(predicted.std(axis=1), _USUAL_QUANTILE, axis=0), _HARMLESS_SHARE * changes)
        return Caution(
            states=signals.states,
            limits=tuple(limit for limit in map(parse_limit, signals.limits) if not limit.sums),
            low=record.states.min(axis=0),
            high=record.states.max(axis=0),
            std=record.states.std(axis=0),
            usual_disagreement=np.maximum(usual, _LEAST_DISAGREEMENT, dtype=np.float32),
            unit=float(logged_rewards(signals, record).std()) or 1.0,
            most_gain=_most_gain(ensemble, record, unexplained),
            has_clock=bool(ensemble.scales.clock.gain.any()) or any(HOUR in each.names for each in formulas),
        )

    def quirks(self, shares: Float[Array, "2"], logged_action: Float[Array, " actions"]) -> Quirks:
        """`shares` are uniform from 0 to 1."""
        # A gain that is too high does harm, and one that is too low does little.
        gain = self.most_gain ** (1.25 * shares[0] - 0.25)
        return Quirks(gain, logged_action, shares[1] * (0 if self.has_clock else 24))

    def charge(self, row: Mapping[str, Array], predicted: Float[Array, "members targets"]) -> Float[Array, ""]:
        """`row` has the states that the step reached."""
        states = jnp.array([row[name] for name in self.states])
        outside = jnp.maximum(self.low - states, states - self.high) / np.maximum(self.std, _TINY)
        disagreement = predicted.std(axis=0) / self.usual_disagreement
        doubt = jnp.maximum(outside.max(), 0) + jnp.maximum(disagreement.max() - 1, 0)
        return self.unit * jnp.log1p(doubt + sum(self._depths_in_margins(row)))

    def _depths_in_margins(self, row: Mapping[str, Array]) -> list[Array]:
        """Each is 0 while a state is a whole margin inside a limit, and 1 at the limit."""
        depths = []
        for limit in self.limits:
            excess = limit.excess(row, jnp)
            for name, margin in zip(self.states, _MARGIN * self.std, strict=True):
                if name in limit.names:
                    shifted = [limit.excess({**row, name: row[name] + shift}, jnp) for shift in (-margin, margin)]
                    worst = jnp.maximum(*shifted)
                    depths.append(jnp.where((worst > 0) & (worst > excess), worst / (worst - excess), 0))
        return depths


def _most_gain(ensemble: Ensemble, record: Record, unexplained: Float[np.ndarray, " targets"]) -> float:
    signals = ensemble.signals
    loops = [signals.states.index(name) for name, _ in signals.set_points]
    if not loops or not isinstance(signals.action_space, Box):
        return 1.0
    for_errors = min(1 + _MARGIN_FOR_A_SHARE * float(unexplained[loops].max()), _MOST_GAIN)
    return max(for_errors, 1 + _BEYOND_LOGGED_GAIN * (high_gain(ensemble, record, _GAIN_QUANTILE) - 1))


def logged_rewards(signals: Signals, record: Record) -> Float[np.ndarray, " rows"]:
    """Those that are finite."""
    with np.errstate(all="ignore"):
        rewards = np.atleast_1d(parse_expression(signals.reward, "reward").value(record.columns(signals), np))
    return rewards[np.isfinite(rewards)]
