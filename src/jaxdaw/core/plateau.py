"""Lowers a learning rate when training returns have stopped rising."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.returns import returns_so_far
from jaxdaw.core.steps import Transition, select

TOLERANCE = 1e-4


class Plateau(NamedTuple):
    """The state of the rule, which compares the mean return since its last check with the best such mean."""

    rate_scale: Float[Array, ""]
    """The factor that the learning rate is multiplied by."""
    best: Float[Array, ""]
    stale_checks: Int[Array, ""]
    """The checks in a row that found no improvement, since the rate was last lowered."""
    total: Float[Array, ""]
    """The sum of the returns of the `episodes` that have ended since the last check."""
    episodes: Int[Array, ""]
    in_flight: Float[Array, " envs"]
    """The return so far of each copy's episode."""

    @staticmethod
    def start(envs: int) -> "Plateau":
        zero = jnp.int32(0)
        return Plateau(
            rate_scale=jnp.float32(1),
            best=jnp.float32(-1e30),
            stale_checks=zero,
            total=jnp.float32(0),
            episodes=zero,
            in_flight=jnp.zeros(envs),
        )

    def including(self, steps: Transition) -> "Plateau":
        """Takes in `steps`, whose axes are time and copy. A lost life that is taught as an end counts as one here."""
        ended = steps.terminated | steps.truncated
        first = steps.before.first | jnp.roll(ended, 1, axis=0).at[0].set(False)
        returns = returns_so_far(carried=self.in_flight, rewards=steps.after.reward, first=first, gamma=1)
        total = self.total + jnp.where(ended, returns, 0).sum()
        episodes = self.episodes + ended.sum()
        return self._replace(total=total, episodes=episodes, in_flight=jnp.where(ended[-1], 0, returns[-1]))

    def checked(self, due: Bool[Array, ""], *, patience: int, factor: float) -> "Plateau":
        """Makes a check if one is `due`, and scales the rate by `factor` after `patience` checks with no improvement.

        Higher is better, for negative returns too. A check with no finished episode does not count.
        """
        mean = self.total / jnp.maximum(self.episodes, 1)
        improved = mean > self.best + TOLERANCE * jnp.abs(self.best)
        stale = jnp.where(improved, 0, self.stale_checks + 1)
        rate_scale = self.rate_scale * jnp.where(stale >= patience, factor, 1)
        best = jnp.where(improved, mean, self.best)
        after = self._replace(
            rate_scale=rate_scale, best=best, stale_checks=stale % patience, total=jnp.float32(0), episodes=jnp.int32(0)
        )
        return select(due & (self.episodes > 0), after, self)
