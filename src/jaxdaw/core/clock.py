"""The clock that all seeds share, and control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int

T = TypeVar("T")


class Clock(NamedTuple):
    tick: Int[Array, ""]
    """Ticks completed. A tick is one step of every parallel copy."""
    envs: int
    horizon: Float[Array, ""]
    """The steps that schedules span."""

    @property
    def steps(self) -> Float[Array, ""]:
        """Steps completed, as schedules see them: they hold still past the horizon."""
        return jnp.minimum(self.tick.astype(jnp.float32) * self.envs, self.horizon)

    def ramp(self, start: Any, end: Any, steps: Any = None) -> Float[Array, ""]:
        """A line from `start` to `end` over `steps`, or else over the horizon."""
        share = jnp.minimum(self.steps / (self.horizon if steps is None else steps), 1)
        return (1 - share) * start + share * end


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
    return jax.lax.while_loop(lambda carry: carry[0], lambda carry: (jnp.array(False), change(carry[1])), (due, state))[
        1
    ]


def ticks_in(steps: Any, envs: int) -> Any:
    """The fewest ticks that hold `steps`."""
    return -(-steps // envs)
