"""What a memory model provides, and how one is built and checked."""

import pkgutil
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdaw.core.keys import standard_key
from jaxdaw.errors import InputError
from jaxdaw.networks.foreign import Foreign

Inputs = Float[Array, "time batch width"]
Outputs = Float[Array, "time batch outputs"]
Firsts = Bool[Array, "time batch"]


class Memory(Protocol):
    """A pytree of weights, built as `Model(settings, width, key)`. Acting is a call with one step of time."""

    def blank(self, batch: int) -> Any:
        """Returns the state before an episode: a pytree of arrays whose first axis is the batch."""
        ...

    def __call__(self, state: Any, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Any, Outputs]:
        """Returns the last state, and an output for each step. Nothing may pass into a step that is `first`.

        There is a key only while learning, for noise such as dropout.
        """
        ...


class ForeignMemory(eqx.Module):
    """A memory model from outside the package, which is given JAX's standard kind of key."""

    inner: Foreign
    width: int = eqx.field(static=True)

    def blank(self, batch: int) -> Any:
        return self.inner.whole().blank(batch)

    def __call__(self, state: Any, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Any, Outputs]:
        if key is not None:
            key = standard_key(key)
        return self.inner.whole()(state, inputs, first, key)


def build_memory(
    factory: Callable[[int, PRNGKeyArray], Any] | None, settings: Any, width: int, key: PRNGKeyArray
) -> tuple[Memory, int]:
    """Returns the user's model if there is a `factory`, or else the one of `settings`, and the width of its outputs."""
    if factory is not None:
        memory = _foreign(factory(width, standard_key(key)), width)
    else:
        constructor = pkgutil.resolve_name(settings.implementation)
        if is_built_in(settings):
            memory = constructor(settings, width, key)
        else:
            memory = _foreign(constructor(settings, width, standard_key(key)), width)
    return memory, checked_output_width(memory, width, steps=1)


def is_built_in(settings: Any) -> bool:
    return settings.implementation.startswith("jaxdaw.")


def _foreign(model: Any, width: int) -> ForeignMemory:
    if not callable(model) or not hasattr(model, "blank"):
        raise InputError(f"A memory needs the methods `blank` and `__call__`, and a {type(model).__name__} lacks one.")
    return ForeignMemory(Foreign(model), width)


def checked_output_width(memory: Memory, width: int, steps: int) -> int:
    """Traces a call on a batch of two, refuses wrong shapes, and returns the width of the outputs."""

    def call(memory: Memory) -> tuple:
        blank = memory.blank(2)
        state, outputs = memory(memory.blank(2), jnp.zeros((steps, 2, width)), jnp.ones((steps, 2), bool), None)
        return blank, state, outputs

    def shapes_of(state: Any) -> Any:
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype.name), state)

    blank, state, outputs = jax.eval_shape(call, memory)
    leaves = jax.tree.leaves(blank)
    batched = all(leaf.shape[:1] == (2,) for leaf in leaves)
    real = all(leaf.dtype.kind != "c" for leaf in leaves)
    if not batched or not real or shapes_of(blank) != shapes_of(state):
        raise InputError(
            f"A memory's state must be real arrays that start with the batch axis and keep their shapes. For a batch "
            f"of 2, `blank` gave {shapes_of(blank)} and a call gave {shapes_of(state)}."
        )
    if outputs.shape[:-1] != (steps, 2):
        raise InputError(f"A memory's outputs must be (time, batch, any), here ({steps}, 2, any), not {outputs.shape}.")
    return outputs.shape[-1]
