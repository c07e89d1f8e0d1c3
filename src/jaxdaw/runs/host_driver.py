"""Drives host environments, with one compiled call for all seeds between their steps."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.workers import open_copies
from jaxdaw.runs.groups import Group, over_seeds
from jaxdaw.runs.program import Program, State


def _by_seed(rows: Any, states: State) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(len(states.tick), -1, *leaf.shape[1:]), rows)


def _orders(program: Program, states: State) -> tuple[Array, Array]:
    """Each copy's next action, and whether that step must cut the episodes short."""
    actions = program.spaces.action.from_agent(states.action.reshape(-1, states.action.shape[-1]))
    return actions, jnp.asarray(program.agent.restarts_at(states.tick[0] + 1))


@functools.partial(jax.jit, donate_argnames="states")
def _begin(program: Program, states: State, percept: Percept) -> tuple[State, tuple[Array, Array]]:
    states = over_seeds(program.begin, states, _by_seed(percept, states))
    return states, _orders(program, states)


@functools.partial(jax.jit, static_argnames="structure", donate_argnames="leaves")
def _digest(structure: Any, knobs: list[Array], leaves: list[Array], step: Step) -> tuple[list[Array], tuple]:
    program, states = jax.tree.unflatten(structure, knobs + leaves)
    states = over_seeds(program.digest, states, _by_seed(step, states))
    return jax.tree.leaves(states), _orders(program, states)


class HostDriver:
    """Advances a group. It starts new episodes, since those in flight cannot be checkpointed."""

    def __init__(self, group: Group, env: HostEnv, workers: int) -> None:
        self.group, self.tick = group, int(group.states.tick[0])
        envs = group.program.shape.envs
        seeds = [value for seed in group.seeds for value in host_seeds(seed, Stream.TRAINING, self.tick, envs)]
        self.copies = open_copies(env, len(seeds), workers)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            percept = self.copies.reset(seeds)
            group.states, self.orders = _begin(group.program, group.states, percept)
            knobs, leaves, structure = self._flat()
            _digest.lower(structure, knobs, leaves, Step(percept, percept.first, percept.first, percept)).compile()
            on_failure.pop_all()

    def advance(self, ticks: int) -> None:
        """If an environment fails, the group is left whole, at the last tick that was completed."""
        # Flattening the state takes as long as a small network's update, so it is done once a chunk.
        knobs, leaves, structure = self._flat()
        try:
            for _ in range(ticks):
                actions, cut = self.orders
                step = self.copies.step(np.asarray(actions), bool(cut))
                leaves, self.orders = _digest(structure, knobs, leaves, step)
                self.tick += 1
        finally:
            self.group.states = jax.tree.unflatten(structure, knobs + leaves)[1]

    def close(self) -> None:
        self.copies.close()

    def _flat(self) -> tuple[list[Array], list[Array], Any]:
        program, states = self.group.program, self.group.states
        return jax.tree.leaves(program), jax.tree.leaves(states), jax.tree.structure((program, states))
