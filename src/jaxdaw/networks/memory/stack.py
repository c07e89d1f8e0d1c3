"""Memories one after another, and the small layers that the deeper ones are made with."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.networks.blocks import affine, uniform_matrix
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs

_TAPS = 4

Recent = Float[Array, "batch taps channels"]


class Stack(eqx.Module):
    """A memory of several layers, each of which reads the outputs of the one before."""

    layers: list[Any]
    """Each is a `Memory` that takes no key."""

    def blank(self, batch: int) -> list[Any]:
        return [layer.blank(batch) for layer in self.layers]

    def __call__(self, state: list, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[list, Outputs]:
        states = []
        for layer, layer_state in zip(self.layers, state, strict=True):
            layer_state, inputs = layer(layer_state, inputs, first)
            states.append(layer_state)
        return states, inputs


class FeedForward(eqx.Module):
    """A transformer's residual block for one step, gated as in Shazeer (2020)."""

    norm: LayerNorm
    widen: Dense
    narrow: Dense

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        widen_key, narrow_key = jax.random.split(key)
        self.norm = LayerNorm(width)
        self.widen = affine(width, 2 * width, widen_key)
        self.narrow = affine(width, width, narrow_key)

    def __call__(self, inputs: Inputs) -> Inputs:
        value, gate = jnp.split(self.widen(self.norm(inputs)), 2, axis=-1)
        return inputs + self.narrow(value * jax.nn.silu(gate))


class ShortConvolution(eqx.Module):
    """Mixes each channel's last four values, the newest first, and reads nothing from before the episode."""

    taps: Float[Array, "taps channels"]

    def __init__(self, channels: int, key: PRNGKeyArray) -> None:
        self.taps = uniform_matrix(_TAPS, channels, key)

    def blank(self, batch: int) -> Recent:
        return jnp.zeros((batch, _TAPS - 1, self.taps.shape[1]))

    def __call__(
        self, recent: Recent, inputs: Float[Array, "time batch channels"], first: Firsts
    ) -> tuple[Recent, Float[Array, "time batch channels"]]:
        delayed = [inputs]
        for lag in range(_TAPS - 1):
            starts_episode = first[..., None]
            one_step_later = jnp.concatenate([recent[None, :, lag], delayed[-1][:-1]])
            delayed.append(jnp.where(starts_episode, 0, one_step_later))
        later_taps = zip(self.taps[1:], delayed[1:], strict=True)
        mixed = self.taps[0] * inputs
        for tap, values in later_taps:
            mixed = mixed + tap * values
        recent = jnp.stack([values[-1] for values in delayed[:-1]], axis=1)
        return recent, jax.nn.silu(mixed)
