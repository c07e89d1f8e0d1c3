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
    """Its counts are arrays in the compiled program, and ints on the host."""

    tick: Any
    """Ticks completed. A tick is one step of every parallel copy."""
    envs: int
    horizon: Any
    """The ticks that schedules span."""

    @property
    def steps(self) -> Float[Array, ""]:
        """Steps completed, as schedules see them: they hold still past the horizon."""
        return jnp.minimum(self.tick, self.horizon).astype(jnp.float32) * self.envs

    @property
    def horizon_steps(self) -> Float[Array, ""]:
        return jnp.float32(self.horizon) * self.envs

    def ramp(self, start: Any, end: Any, steps: Any = None) -> Float[Array, ""]:
        """A line from `start` to `end` over `steps`, or else over the horizon."""
        share = jnp.minimum(self.steps / (self.horizon_steps if steps is None else steps), 1)
        return (1 - share) * start + share * end

    def ticks_of(self, share: Any) -> Any:
        """A share of the horizon. One float32 product, so that the host and the compiled program agree on it."""
        if isinstance(self.horizon, int):
            return int(np.float32(share) * np.float32(self.horizon))
        return (jnp.float32(share) * jnp.float32(self.horizon)).astype(jnp.int32)

    def back(self, ticks: Any) -> "Clock":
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
    return shared(value.max(axis=0) if batched[0] else value), False


def when(due: Bool[Array, ""] | bool, change: Callable[[T], T], state: T) -> T:
    """`change(state)` if `due`, else `state`. A loop of zero or one turns, since `cond` may copy."""
    if isinstance(due, bool):
        return change(state) if due else state

    def turn(carry: tuple[Array, T]) -> tuple[Array, T]:
        return jnp.array(False), change(carry[1])

    return jax.lax.while_loop(lambda carry: carry[0], turn, (due, state))[1]


def ticks_in(steps: Any, envs: int) -> Any:
    """The fewest ticks that hold `steps`."""
    return -(-steps // envs)
