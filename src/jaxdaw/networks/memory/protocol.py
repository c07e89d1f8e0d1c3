"""What a memory model provides, and building one."""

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
        """The state before an episode: a pytree of arrays whose first axis is the batch."""
        ...

    def __call__(self, state: Any, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Any, Outputs]:
        """The last state, and an output for each step. Nothing may pass into a step that is `first`.

        There is a key only while learning, for noise such as dropout.
        """
        ...


class _ForeignMemory(eqx.Module):
    inner: Foreign

    def blank(self, batch: int) -> Any:
        return self.inner.whole().blank(batch)

    def __call__(self, state: Any, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Any, Outputs]:
        return self.inner.whole()(state, inputs, first, None if key is None else standard_key(key))


def build_memory(
    factory: Callable[[int, PRNGKeyArray], Any] | None, settings: Any, width: int, key: PRNGKeyArray
) -> tuple[Memory, int]:
    """The user's model if there is a `factory`, or else the one of `settings`, and the width of its outputs."""
    if factory is not None:
        memory = _ForeignMemory(Foreign(factory(width, standard_key(key))))
    else:
        kind, ours = pkgutil.resolve_name(settings.implementation), settings.implementation.startswith("jaxdaw.")
        made = kind(settings, width, key if ours else standard_key(key))
        memory = made if ours else _ForeignMemory(Foreign(made))

    def one_step(memory: Memory) -> tuple:
        return memory.blank(2), *memory(memory.blank(2), jnp.zeros((1, 2, width)), jnp.ones((1, 2), bool), None)

    blank, state, outputs = jax.eval_shape(one_step, memory)
    shapes = [jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype.name), each) for each in (blank, state)]
    if shapes[0] != shapes[1] or any(x.shape[:1] != (2,) or x.dtype.kind == "c" for x in jax.tree.leaves(blank)):
        raise InputError(
            f"A memory's state must be real arrays that start with the batch axis and keep their shapes. For a batch "
            f"of 2, `blank` gave {shapes[0]} and a step gave {shapes[1]}."
        )
    if outputs.shape[:-1] != (1, 2):
        raise InputError(f"A memory's outputs must be (time, batch, any), here (1, 2, any), not {outputs.shape}.")
    return memory, outputs.shape[-1]
