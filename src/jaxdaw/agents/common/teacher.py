"""The labels that a tree imitates, from a network that the agent trained or from the part `teacher`."""

from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.distributions import Categorical
from jaxdaw.core.spaces import Box
from jaxdaw.core.steps import Percept
from jaxdaw.policies.actor import ActorPolicy


class Teacher(Protocol):
    def labels(self, percepts: Percept) -> Float[np.ndarray, "time envs outputs"]:
        """On the host, for stretches of play: a flag for each choice, or a continuous action as an agent gives it."""
        ...


@eqx.filter_jit
def labels_of(teacher: ActorPolicy, percept: Percept, *, greedy: bool) -> Float[Array, "rows outputs"]:
    """The teacher's chance of each choice, or with `greedy` a flag for its best, or its continuous action."""
    answer, space = teacher.actor.distribution(teacher.scores(percept), percept.action_mask), teacher.actor.space
    if isinstance(answer, Categorical):
        soften = (lambda x: jax.nn.one_hot(x.argmax(-1), x.shape[-1])) if greedy else jax.nn.softmax
        return jnp.concatenate([soften(logits) for logits in answer.logits], axis=1)
    assert isinstance(space, Box)
    centre, half_width, low, high = space.scaling()
    return jnp.clip(answer.mean, (low - centre) / half_width, (high - centre) / half_width)
