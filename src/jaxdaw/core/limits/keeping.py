"""The limits in training, as they stand between an environment and an agent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.core.clock import Clock
from jaxdaw.core.limits.bound import Limits, Tally
from jaxdaw.core.limits.multiplier import Multipliers
from jaxdaw.core.steps import Step


class Keeping(NamedTuple):
    tally: Tally
    """That of each episode in flight."""
    multipliers: Multipliers

    @staticmethod
    def initial(limits: Limits, copies: int) -> "Keeping":
        return Keeping(limits.blank_tally(copies, jnp), Multipliers.initial(len(limits.each)))

    def restarted(self, limits: Limits) -> "Keeping":
        return self._replace(tally=limits.blank_tally(len(self.tally.worst), jnp))

    def after(
        self, limits: Limits, step: Step, action: Any, clock: Clock
    ) -> tuple["Keeping", Float[Array, " copies"], Float[Array, "copies limits"]]:
        """Also gives the step's cost, and the excess of each episode so far. The action is in the environment's units.

        A limit on a total costs what the step has added to its excess, or pays back what the step has taken off.
        """
        copies = len(step.terminated)
        are_totals = jnp.array(limits.are_totals)
        values = limits.values_of(step, action, jnp)
        tally = limits.with_step(self.tally, values, jnp)
        so_far = limits.excess(tally, jnp)
        now = jnp.where(are_totals, so_far, limits.step_excess(values, copies, jnp))
        paid = jnp.where(are_totals, limits.excess(self.tally, jnp), 0)
        added = self.multipliers.charged(now) - self.multipliers.charged(paid)
        breaks = (now > 0).astype(jnp.float32) - (paid > 0).astype(jnp.float32)

        multipliers = self.multipliers.with_rewards(step.reached.reward, clock.tick).with_steps(now, added)
        cost = multipliers.cost(added, breaks, are_totals)

        ended = step.terminated | step.truncated
        blank = limits.blank_tally(copies, jnp)
        tally = jax.tree.map(lambda fresh, kept: jnp.where(ended[:, None], fresh, kept), blank, tally)
        return Keeping(tally, multipliers.with_episodes(so_far, ended, jnp.asarray(clock.horizon))), cost, so_far
