"""An agent. It follows `jaxdaw.Agent`, and its table follows `jaxdaw.Policy`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw import Clock, InputError, Percept, RegularPace, Spaces, Transition
from jaxdaw_plugin.settings import QTable


class Table(eqx.Module):
    values: Float[Array, "observations actions"]

    def blank_memory(self, batch: int) -> None:
        return None

    def scores(self, percept: Percept) -> Float[Array, "batch actions"]:
        return self.values[percept.observation[0]]

    def __call__(self, memory: None, percept: Percept, key: PRNGKeyArray | None) -> tuple[None, Int[Array, "batch 1"]]:
        scores = self.scores(percept)
        choices = scores.argmax(axis=1) if key is None else jax.random.categorical(key, scores)
        return None, choices[:, None]


class State(NamedTuple):
    table: Table
    errors: Float[Array, "observations actions"]
    """The temporal-difference errors of the latest tick."""
    updates: Int[Array, ""]


def is_discrete_from_zero(space: Any) -> bool:
    return space.shape == () and getattr(space, "starts", None) == (0,)


class QTableAgent:
    """Q-learning, with a value for each pair of an observation and an action."""

    metrics = ("loss",)
    pace = RegularPace()

    def __init__(self, settings: QTable, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        observation = spaces.observation[0]
        is_tabular = is_discrete_from_zero(observation) and is_discrete_from_zero(spaces.action)
        if len(spaces.observation) > 1 or not is_tabular or spaces.masked:
            raise InputError("q-table needs a Discrete observation and action that start at 0, with no masks.")
        self.settings = settings
        self.shape = (observation.sizes[0], spaces.action.sizes[0])

    def init(self, key: PRNGKeyArray) -> State:
        return State(Table(jnp.zeros(self.shape)), jnp.zeros(self.shape), jnp.int32(0))

    def act(self, state: State, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[State, Array]:
        _, actions = state.table(None, percept, key)
        return state, actions

    def observe(self, state: State, transitions: Transition, clock: Clock) -> State:
        later = jnp.where(transitions.terminated, 0, state.table.scores(transitions.after).max(axis=1))
        rows = transitions.before.observation[0]
        columns = transitions.action[:, 0]
        errors = transitions.after.reward + self.settings.gamma * later - state.table.values[rows, columns]
        return state._replace(errors=jnp.zeros(self.shape).at[rows, columns].add(errors / self.settings.envs))

    def learn(self, state: State, clock: Clock, key: PRNGKeyArray) -> tuple[State, dict[str, Float[Array, ""]]]:
        table = Table(state.table.values + self.settings.step_size * state.errors)
        return State(table, state.errors, state.updates + 1), {"loss": (state.errors**2).sum()}

    def updates(self, state: State) -> Int[Array, ""]:
        return state.updates

    def policies(self, state: State) -> dict[str, Table]:
        return {"main": state.table}
