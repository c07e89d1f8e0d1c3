"""Batches of seeds to and from the arrays of a checkpoint."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.core.packing import Arrays, named_leaves
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.execution.seed_batch import SeedBatch, state_shapes
from jaxdaw.runs.storage.arrays import from_arrays, inside, rows, to_arrays
from jaxdaw.runs.storage.checkpoint import Checkpoint


class Restored(NamedTuple):
    batch: SeedBatch
    refills: bool
    """Whether the checkpoint lacked the agent's optional state, which the batch must first fill again."""


def restored_batch(program: Program, seeds: Sequence[int], device: Any, checkpoint: Checkpoint) -> Restored:
    shapes = state_shapes(program, len(seeds), device)
    arrays = checkpoint.states(seeds, shapes)
    left_out = checkpoint.manifest["left_out"]
    if not left_out or named_leaves(shapes).keys() <= arrays.keys():
        return Restored(SeedBatch(program, seeds, device, from_arrays(shapes, arrays)), refills=False)
    batch = SeedBatch(program, seeds, device)
    batch.refill(from_arrays(batch.states, arrays, left_out))
    return Restored(batch, refills=True)


def stored_policies(checkpoint: Checkpoint, seed: int, current: dict[str, Policy]) -> dict[str, Policy]:
    """A seed's policies as they were saved. One that the agent has gained since stays as it is in `current`."""
    saved = rows(checkpoint.policies(), seed - checkpoint.config.seed)
    policies = {}
    for name, policy in current.items():
        arrays = inside(saved, name)
        policies[name] = from_arrays(policy, arrays) if arrays else policy
    return policies


def agent_states(batches: Sequence[SeedBatch], optional: list[str]) -> dict[int, Arrays]:
    """Copies of the agents' states without their optional parts, which outlive further training."""
    states = {}
    for batch in batches:
        arrays = to_arrays({"agent": batch.states.agent}, optional)
        for row, seed in enumerate(batch.seeds):
            states[seed] = {name: np.array(array) for name, array in rows(arrays, row).items()}
    return states


def states_by_seed(batches: Sequence[SeedBatch], left_out: list[str]) -> Iterator[tuple[int, Arrays]]:
    """One batch at a time is copied to the host."""
    for batch in batches:
        arrays = to_arrays(batch.states, left_out)
        for row, seed in enumerate(batch.seeds):
            yield seed, rows(arrays, row)
