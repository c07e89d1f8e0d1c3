"""Charges a step for going where the simulator cannot be trusted, since a search would find its errors there."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.settings.expressions import parse_expression
from jaxdaw.settings.limits import Limit, parse_limit

# Limits are drawn in by this many of a state's standard deviations.
_MARGIN = 0.25
_USUAL_QUANTILE = 0.99
_LEAST_DISAGREEMENT = 1e-4
_TINY = 1e-30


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

    @staticmethod
    def of(signals: Signals, record: Record, predicted: Float[np.ndarray, "rows members targets"]) -> "Caution":
        """`predicted` is standardised."""
        usual = np.quantile(predicted.std(axis=1), _USUAL_QUANTILE, axis=0)
        return Caution(
            states=signals.states,
            limits=tuple(limit for limit in map(parse_limit, signals.limits) if not limit.sums),
            low=record.states.min(axis=0),
            high=record.states.max(axis=0),
            std=record.states.std(axis=0),
            usual_disagreement=np.maximum(usual, _LEAST_DISAGREEMENT, dtype=np.float32),
            unit=float(logged_rewards(signals, record).std()) or 1.0,
        )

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


def logged_rewards(signals: Signals, record: Record) -> Float[np.ndarray, " rows"]:
    """Those that are finite."""
    with np.errstate(all="ignore"):
        rewards = np.atleast_1d(parse_expression(signals.reward, "reward").value(record.columns(signals), np))
    return rewards[np.isfinite(rewards)]
