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
        return None, (scores.argmax(axis=1) if key is None else jax.random.categorical(key, scores))[:, None]


class State(NamedTuple):
    table: Table
    errors: Float[Array, "observations actions"]
    """Those of the latest tick."""
    updates: Int[Array, ""]


class QTableAgent:
    metrics = ("loss",)
    pace = RegularPace()

    def __init__(self, settings: QTable, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        both = (*spaces.observation, spaces.action)
        if spaces.masked or [(space.shape, getattr(space, "starts", None)) for space in both] != [((), (0,))] * 2:
            raise InputError("q-table needs a Discrete observation and action that start at 0, with no masks.")
        self.settings, self.shape = settings, tuple(space.sizes[0] for space in both)

    def init(self, key: PRNGKeyArray) -> State:
        return State(Table(jnp.zeros(self.shape)), jnp.zeros(self.shape), jnp.int32(0))

    def act(self, state: State, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[State, Array]:
        return state, state.table(None, percept, key)[1]

    def observe(self, state: State, transitions: Transition, clock: Clock) -> State:
        later = jnp.where(transitions.terminated, 0, state.table.scores(transitions.after).max(axis=1))
        cells = transitions.before.observation[0], transitions.action[:, 0]
        errors = transitions.after.reward + self.settings.gamma * later - state.table.values[cells]
        return state._replace(errors=jnp.zeros(self.shape).at[cells].add(errors / self.settings.envs))

    def learn(self, state: State, clock: Clock, key: PRNGKeyArray) -> tuple[State, dict[str, Float[Array, ""]]]:
        table = Table(state.table.values + self.settings.step_size * state.errors)
        return State(table, state.errors, state.updates + 1), {"loss": (state.errors**2).sum()}

    def updates(self, state: State) -> Int[Array, ""]:
        return state.updates

    def policies(self, state: State) -> dict[str, Table]:
        return {"main": state.table}
