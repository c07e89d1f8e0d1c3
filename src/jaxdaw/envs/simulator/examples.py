"""A record's rows as fitting reads them, and a network's errors along them.

Under a feedback rule, a logged action tells what hidden disturbances have done to the state. A free rollout would use
that, and take it for the action's effect. So a rollout goes back to the logged past wherever the rule has just changed
the action, and runs free while the action is held or is set by hand.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdaw.envs.simulator.ensemble import Drive, Networks, Numbers, Past, Scales, logged, rows_of
from jaxdaw.envs.simulator.record import Record, Signals, changed


class Examples(NamedTuple):
    past: Past
    drive: Drive
    targets: Float[Numbers, "rows targets"]
    counts: Bool[Numbers, " rows"]
    """Whether the row's error is known, and is to be learned from."""
    is_free: Bool[Numbers, " rows"]
    """Whether a rollout goes on into this row from its own prediction."""

    @staticmethod
    def of(signals: Signals, scales: Scales, lags: int, record: Record) -> "Examples":
        is_held = ~changed(record.actions)
        has_past = record.age >= lags
        return Examples(
            *logged(signals, scales, lags, record),
            targets=np.asarray(scales.targets.standard(record.targets)),
            counts=record.has_targets & has_past,
            is_free=(record.manual | is_held) & (record.age > lags),
        )

    @property
    def changes(self) -> Float[np.ndarray, "rows targets"]:
        """What a network is to give."""
        outcomes = self.targets.shape[1] - self.past.states.shape[1]
        return np.asarray(self.targets) - np.pad(self.past.states, [(0, 0), (0, outcomes)])


def rollout_errors(member: Networks, window: Examples) -> Float[Array, "steps targets"]:
    """`window` has consecutive rows. The error of a row that does not count is 0."""

    def step(past: Past, row: Examples) -> tuple[Past, Array]:
        past = jax.tree.map(functools.partial(jnp.where, row.is_free), past, row.past)
        predicted = member.predict(past, row.drive)
        error = jnp.where(row.counts, predicted - row.targets, 0)
        return past.after(row.drive, predicted[: len(past.states)]), error

    _, errors = jax.lax.scan(step, rows_of(window.past, 0), window)
    return errors
