"""What Q-learners share: a learner's state, and the replay that suits an environment."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from jaxdaw.core.descent import Descent
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import blank_transition
from jaxdaw.replay.buffer import Buffer
from jaxdaw.replay.frames import Frames


class Learner(NamedTuple):
    online: Any
    target: Any
    optimiser: optax.OptState
    updates: Int[Array, ""]

    @staticmethod
    def of(network: Any, descent: Descent) -> "Learner":
        return Learner(network, network, descent.init(network), jnp.int32(0))


def empty_buffer(spaces: Spaces, *, capacity: int, envs: int, prioritised: bool = False) -> Buffer:
    frames, example = Frames.empty(spaces, capacity=capacity, envs=envs), blank_transition(spaces)
    return Buffer.empty(example, capacity=capacity, envs=envs, prioritised=prioritised, frames=frames)


def working_bytes(spaces: Spaces, batch_size: int, quantiles: int | None) -> int:
    """The largest parts of an update are an image's patches, and the quantile loss of every pair of quantiles."""
    return 4 * batch_size * (16 * spaces.size + 4 * (quantiles or 1) ** 2)
