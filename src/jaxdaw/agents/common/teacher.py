"""A teacher labels observations with the actions that a tree should imitate."""

from dataclasses import dataclass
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
    """The part `teacher` that a user gives follows this protocol, and so does `TrainedTeacher`."""

    def labels(self, percepts: Percept) -> Float[np.ndarray, "time envs outputs"]:
        """Labels stretches of play, on the host. The percepts have the axes time and environment.

        A discrete action's label has a chance for each choice. A continuous one's is the action as an agent gives it.
        """
        ...


@dataclass(frozen=True)
class TrainedTeacher:
    """A teacher that the run trained itself, by PPO. It has no memory, so the order of percepts does not matter."""

    policy: ActorPolicy
    greedy: bool
    """Whether a discrete label gives all of its chance to the likeliest choice."""

    def labels(self, percepts: Percept) -> Float[np.ndarray, "time envs outputs"]:
        ticks, envs = percepts.first.shape
        rows = jax.tree.map(lambda leaf: leaf.reshape(ticks * envs, *leaf.shape[2:]), percepts)
        labels = np.asarray(_labels(self.policy, rows, greedy=self.greedy))
        return labels.reshape(ticks, envs, -1)


@eqx.filter_jit
def _labels(policy: ActorPolicy, percept: Percept, *, greedy: bool) -> Float[Array, "rows outputs"]:
    distribution = policy.actor.distribution(policy.scores(percept), percept.action_mask)
    if isinstance(distribution, Categorical):
        if greedy:
            chances = [jax.nn.one_hot(logits.argmax(-1), logits.shape[-1]) for logits in distribution.logits]
        else:
            chances = [jax.nn.softmax(logits) for logits in distribution.logits]
        return jnp.concatenate(chances, axis=1)
    space = policy.actor.space
    assert isinstance(space, Box)
    centre, half_width, low, high = space.scaling()
    return jnp.clip(distribution.mean, (low - centre) / half_width, (high - centre) / half_width)
