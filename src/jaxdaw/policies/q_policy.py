"""Acting on Q-values. Actions with several components get one value for each combination."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.distributions import components, usable
from jaxdaw.core.losses import best_action
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Choices, Space
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.networks.models import Model

MAX_COMBINATIONS = 4096


class JointActions(eqx.Module):
    """Numbers every combination of an action's components."""

    sizes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, space: Space) -> None:
        if not isinstance(space, Choices):
            raise InputError(
                f"Q-learning needs discrete actions, but this environment's are a Box of shape {space.shape}. "
                "Use PPO for continuous actions."
            )
        self.sizes = space.sizes
        if len(self.sizes) > 1 and self.count > MAX_COMBINATIONS:
            raise InputError(
                f"Q-learning values each combination of a MultiDiscrete or MultiBinary action, and this one has "
                f"{self.count:,}, over the limit of {MAX_COMBINATIONS:,}. Use PPO."
            )

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def index(self, action: Int[Array, "*batch size"]) -> Int[Array, "*batch"]:
        return (action * self._strides()).sum(axis=-1)

    def action(self, index: Int[Array, "*batch"]) -> Int[Array, "*batch size"]:
        return index[..., None] // self._strides() % np.array(self.sizes)

    def allowed(self, mask: Bool[Array, "*batch choices"] | None) -> Bool[Array, "*batch count"] | None:
        if mask is None:
            return None
        choices = np.unravel_index(np.arange(self.count), self.sizes)
        pieces = zip(components(mask, self.sizes), choices, strict=True)
        return jnp.stack([usable(piece)[..., choice] for piece, choice in pieces]).all(axis=0)

    def choose(
        self, values: Float[Array, "batch count"], mask: Array | None, epsilon: Array, key: PRNGKeyArray | None
    ) -> Int[Array, "batch size"]:
        """The best allowed action, or with a key and the chance `epsilon`, any allowed one. A key also breaks ties."""
        allowed = self.allowed(mask)
        if key is not None:
            noise = jax.random.uniform(key, (len(values), self.count + 1))
            best = values == values.max(axis=1, keepdims=True, where=allowed, initial=-jnp.inf)
            explores = noise[:, :1] < epsilon[..., None]
            # The candidate with the highest noise is a uniform choice among the candidates.
            values = jnp.where(best | explores, noise[:, 1:], -1)
        return self.action(best_action(values, allowed))

    def _strides(self) -> Int[np.ndarray, " size"]:
        return np.array([math.prod(self.sizes[index + 1 :]) for index in range(len(self.sizes))])


class QPolicy(eqx.Module):
    network: Model
    normaliser: Normaliser
    actions: JointActions
    epsilon: Float[Array, ""]
    """The chance of a uniform allowed action, when the policy is given a key."""

    def blank_memory(self, batch: int) -> None:
        return None

    def scores(self, percept: Percept) -> Float[Array, "batch actions"]:
        return self.network(self.normaliser(percept.observation))

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Array]:
        return memory, self.actions.choose(self.scores(percept), percept.action_mask, self.epsilon, key)
