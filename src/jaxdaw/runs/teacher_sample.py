"""Some percepts with a rule's labels for them. Asking again shows a change wherever it lies, in code or in data."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import Float

from jaxdaw.core.steps import Percept

_MOST_STEPS = 500
# A sample is stored in every checkpoint's manifest.
_MOST_BYTES = 64_000
# Another machine may round a continuous action differently.
_TOLERANCE = 1e-4


class Sample(NamedTuple):
    percepts: Percept
    """With axes of time and of one environment."""
    labels: Float[np.ndarray, "time 1 outputs"]

    def agrees_with(self, labels: Float[np.ndarray, "time 1 outputs"]) -> bool:
        return np.allclose(self.labels, labels, rtol=_TOLERANCE, atol=_TOLERANCE)

    def as_text(self) -> str:
        arrays = {str(place): np.ascontiguousarray(leaf) for place, leaf in enumerate(jax.tree.leaves(self))}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @staticmethod
    def from_text(text: str, like: "Sample") -> "Sample":
        arrays = safetensors.numpy.load(base64.b64decode(text))
        return jax.tree.unflatten(jax.tree.structure(like), [arrays[str(place)] for place in range(len(arrays))])


def has_room(percepts: Sequence[Percept]) -> bool:
    """Whether a sample takes another step. It takes the first, however large that is."""
    if not percepts:
        return True
    step_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(percepts[0]))
    return len(percepts) < min(_MOST_STEPS, _MOST_BYTES // step_bytes)
