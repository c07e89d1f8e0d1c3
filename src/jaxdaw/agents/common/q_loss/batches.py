"""Lays out what replay holds as the batch of a Q-loss: single transitions, or sequences."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.q_loss.protocol import Columns, Outputs, QBatch, States
from jaxdaw.core.clock import Clock
from jaxdaw.core.keys import standard_key
from jaxdaw.core.sequence_targets import NStepReturns, inverse_value_rescale, value_rescale
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.replay.buffer import NStepTransition


def batch_of(steps: NStepTransition, actions: JointActions, clock: Clock, key: PRNGKeyArray) -> QBatch:
    """Returns the batch of transitions whose observations are already normalised."""
    return QBatch(
        before=_states_of(steps.before, actions),
        action=actions.index(steps.action),
        reward=steps.reward,
        discount=steps.discount,
        after=_states_of(steps.after, actions),
        real=jnp.ones(len(steps.reward), bool),
        steps=clock.steps,
        key=_own_stream(key),
    )


class FlatSequences:
    """Sequences as a flat batch, in which each head of an ensemble has its own copy of every step."""

    def __init__(
        self,
        percepts: Percept,
        real: Bool[Array, "steps batch"],
        returns: NStepReturns,
        actions: JointActions,
        heads: int,
    ) -> None:
        """`percepts` have the axes rows and batch, and a step leads from each row to the next."""
        steps, sequences = real.shape
        self._shape = (steps, sequences, heads)
        self._returns = returns
        self._real = self.flat(real)
        self._row_pickers: dict[States, Callable[[Array], Array]] = {}

        def states_at(pick_rows: Callable[[Array], Array]) -> States:
            states = _states_of(jax.tree.map(lambda leaf: self.flat(pick_rows(leaf)), percepts), actions)
            self._row_pickers[states] = pick_rows
            return states

        last_rows = jnp.arange(steps)[:, None] + returns.lengths
        self.before = states_at(lambda rows: rows[:-1])
        self.following = states_at(lambda rows: rows[1:])
        self.after = states_at(lambda rows: rows.at[last_rows, jnp.arange(sequences)].get(mode="promise_in_bounds"))

    def batch(self, action: Int[Array, "steps batch"], clock: Clock, key: PRNGKeyArray, *, rescale: bool) -> QBatch:
        """With `rescale`, values and targets are squashed as R2D2's are."""

        def backup(columns: Columns) -> Columns:
            next_values = columns.reshape(*action.shape, -1)
            if rescale:
                return value_rescale(self._returns(inverse_value_rescale(next_values))).reshape(columns.shape)
            return self._returns(next_values).reshape(columns.shape)

        return QBatch(
            before=self.before,
            action=self.flat(action),
            reward=self.flat(self._returns.reward),
            discount=self.flat(self._returns.discount),
            after=self.after,
            real=self._real,
            steps=clock.steps,
            key=_own_stream(key),
            _backup=backup,
        )

    def reading(self, outputs: Float[Array, "rows batch heads_by_outputs actions"]) -> Callable[[States], Outputs]:
        """Returns what looks states up in the `outputs` of a network that has passed over all the rows."""

        def read(states: States) -> Outputs:
            if states not in self._row_pickers:
                raise InputError(
                    "Your loss gave a network states of its own making. A network with a memory values a state by all "
                    "that led up to it, so it takes only batch.before and batch.after."
                )
            picked = self._row_pickers[states](outputs).reshape(len(self._real), -1, outputs.shape[-1])
            # Padding may have an infinite loss, as for a forbidden action, and zero times that is not zero.
            return jnp.where(self._real[:, None, None], picked, jax.lax.stop_gradient(picked))

        return read

    def flat(self, by_step: Array) -> Array:
        """Turns the axes steps and batch into the one axis of the flat batch."""
        each = by_step.shape[2:]
        return jnp.broadcast_to(by_step[:, :, None], (*self._shape, *each)).reshape(-1, *each)

    def by_head(self, flat: Any) -> Any:
        """Turns the first axis of each array into the axes steps, batch and heads."""
        return jax.tree.map(lambda leaf: leaf.reshape(*self._shape, *leaf.shape[1:]), flat)


def _states_of(percepts: Percept, actions: JointActions) -> States:
    allowed = actions.allowed(percepts.action_mask)
    if allowed is None:
        allowed = jnp.ones((len(percepts.first), actions.count), bool)
    return States(percepts.observation, allowed)


def _own_stream(key: PRNGKeyArray) -> PRNGKeyArray:
    """The agent may have used `key` too, and no split of it is this long."""
    return standard_key(jax.random.fold_in(key, 2**31))
