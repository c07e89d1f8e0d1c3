"""The clock that all seeds share, and control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float

T = TypeVar("T")


class Clock(NamedTuple):
    """A clock says how far a run has come. Its counts are arrays in the compiled program, and ints on the host."""

    tick: Any
    """Ticks completed. A tick is one step of every parallel copy."""
    envs: int
    horizon: Any
    """The ticks that schedules span."""

    @property
    def steps(self) -> Float[Array, ""]:
        """The steps completed, as schedules see them: the count holds still past the horizon."""
        return jnp.minimum(self.tick, self.horizon).astype(jnp.float32) * self.envs

    @property
    def horizon_steps(self) -> Float[Array, ""]:
        return jnp.float32(self.horizon) * self.envs

    def ramp(self, start: Any, end: Any, steps: Any = None) -> Float[Array, ""]:
        """Returns the current point on a line that goes from `start` to `end` over `steps`, or over the horizon."""
        done = self.steps
        length = self.horizon_steps if steps is None else steps
        share = jnp.minimum(done / length, 1)
        return (1 - share) * start + share * end

    def ticks_of(self, share: Any) -> Any:
        """Returns the ticks in a share of the horizon."""
        # Both forms take one float32 product, so that the host and the compiled program agree on it.
        if isinstance(self.horizon, int):
            return int(np.float32(share) * np.float32(self.horizon))
        return (jnp.float32(share) * jnp.float32(self.horizon)).astype(jnp.int32)

    def back(self, ticks: Any) -> "Clock":
        """Returns the clock as it stood `ticks` ticks ago."""
        return self._replace(tick=self.tick - ticks)


@custom_vmap
def shared(value: Array) -> Array:
    """Declares a value equal for all seeds, so that `vmap` keeps a single copy of it.

    A loop bound or write position that `vmap` takes to differ by seed makes XLA copy the whole carried
    state, replay included, on every step. If the values do differ, the largest is used.
    """
    return value


@shared.def_vmap
def _share(_size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    if batched[0]:
        value = value.max(axis=0)
    return shared(value), False


def when(due: Bool[Array, ""] | bool, change: Callable[[T], T], state: T) -> T:
    """Returns `change(state)` if `due`, else `state`. It is a loop of zero or one turns, since `cond` may copy."""
    if isinstance(due, bool):
        return change(state) if due else state

    def is_due(carry: tuple[Array, T]) -> Array:
        still_due, _ = carry
        return still_due

    def turn(carry: tuple[Array, T]) -> tuple[Array, T]:
        _, current = carry
        return jnp.array(False), change(current)

    _, state = jax.lax.while_loop(is_due, turn, (due, state))
    return state


def when_cheap(due: Bool[Array, ""], change: Callable[[T], T], state: T) -> T:
    """`when`, for a small change. An accelerator always makes it and masks it, as a branch would wait for the host."""

    def masked() -> T:
        return jax.tree.map(lambda new, old: jnp.where(due, new, old), change(state), state)

    return jax.lax.platform_dependent(cpu=lambda: when(due, change, state), default=masked)


def ticks_in(steps: Any, envs: int) -> Any:
    """Returns the fewest ticks that hold `steps`."""
    return -(-steps // envs)
