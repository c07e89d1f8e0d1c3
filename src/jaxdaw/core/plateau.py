"""Lowers a learning rate when training returns have stopped rising."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.returns import returns_so_far
from jaxdaw.core.steps import Transition, select

TOLERANCE = 1e-4


class Plateau(NamedTuple):
    rate_scale: Float[Array, ""]
    best: Float[Array, ""]
    stale_checks: Int[Array, ""]
    total: Float[Array, ""]
    """The sum of the returns of the `episodes` that have ended since the last check."""
    episodes: Int[Array, ""]
    in_flight: Float[Array, " envs"]

    @staticmethod
    def start(envs: int) -> "Plateau":
        zero = jnp.int32(0)
        return Plateau(jnp.float32(1), jnp.float32(-1e30), zero, jnp.float32(0), zero, jnp.zeros(envs))

    def including(self, steps: Transition) -> "Plateau":
        """`steps` has the axes time and copy. A lost life that is taught as an end counts as one here too."""
        ended = steps.terminated | steps.truncated
        first = steps.before.first | jnp.roll(ended, 1, axis=0).at[0].set(False)
        returns = returns_so_far(carried=self.in_flight, rewards=steps.after.reward, first=first, gamma=1)
        total, episodes = self.total + jnp.where(ended, returns, 0).sum(), self.episodes + ended.sum()
        return self._replace(total=total, episodes=episodes, in_flight=jnp.where(ended[-1], 0, returns[-1]))

    def checked(self, due: Bool[Array, ""], *, patience: int, factor: float) -> "Plateau":
        """Higher is better, for negative returns too. A check with no finished episode does not count."""
        mean = self.total / jnp.maximum(self.episodes, 1)
        improved = mean > self.best + TOLERANCE * jnp.abs(self.best)
        stale = jnp.where(improved, 0, self.stale_checks + 1)
        scale, best = self.rate_scale * jnp.where(stale >= patience, factor, 1), jnp.where(improved, mean, self.best)
        after = Plateau(scale, best, stale % patience, jnp.float32(0), jnp.int32(0), self.in_flight)
        return select(due & (self.episodes > 0), after, self)
