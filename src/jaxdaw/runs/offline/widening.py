"""Adds to a dataset the features that a policy's state would have had, given the logged actions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.policy_state import PolicyState
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.datasets.dataset import Dataset


def widened_dataset(dataset: Dataset, spaces: Spaces) -> Dataset:
    """The dataset as an agent with `spaces` sees it."""
    if spaces.added is None:
        return dataset
    percepts = dataset.percepts(np.arange(len(dataset.first)))
    added = _added_arrays(percepts, np.roll(dataset.action, 1, axis=0), spaces=spaces)
    observation = (*dataset.observation, *map(np.asarray, added))
    wide = dataclasses.replace(spaces, masked=dataset.spaces.masked)
    return dataclasses.replace(dataset, spaces=wide, observation=observation)


@light_jit(static_argnames="spaces")
def _added_arrays(percepts: Percept, previous_actions: Shaped[Array, "rows size"], *, spaces: Spaces) -> Observation:
    state = PolicyState.of(spaces)
    assert state is not None

    def advance(memory: Any, row: tuple[Percept, Array]) -> tuple[Any, Observation]:
        percept, action = row
        memory = state.restarted(state.after(memory, state.applied(memory, action), percept), percept, percept.first)
        return memory, row_of(state.widened(memory, percept).observation[len(percept.observation) :], 0)

    rows = jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 1), (percepts, previous_actions))
    _, added = jax.lax.scan(advance, state.start(row_of(rows[0], 0)), rows)
    return added
