"""Fast and Forgetful Memory (Morad et al. 2023): traces that fade at several rates and turn at several periods."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.networks.blocks import Block, affine, as_rate, split_key, uniform_matrix
from jaxdaw.networks.layers import Dense, LayerNorm, standardise
from jaxdaw.networks.memory.complex_state import complex_scan
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.products import product
from jaxdaw.settings import memory as settings_of


class Traces(eqx.Module):
    """A complex state for each pair of a rate of fading and a period of turning."""

    fading: Float[Array, " traces"]
    turning: Float[Array, " contexts"]

    def blank(self, batch: int) -> Array:
        return jnp.zeros((batch, 2 * self.fading.size * self.turning.size))

    def __call__(self, state: Array, written: Float[Array, "time batch contexts traces"], first: Firsts) -> Array:
        decay = jnp.exp(-jnp.abs(self.fading) + 1j * self.turning[:, None]).ravel()
        real = written.reshape(*first.shape, -1)
        return complex_scan(decay, jnp.concatenate([real, jnp.zeros_like(real)], axis=-1), first, state)


class FFM(eqx.Module):
    """The published form, which writes a gated value to its traces and mixes what it reads with its input."""

    traces: Traces
    write: Dense
    """This gives a value and its gate."""
    read: Dense
    bypass: Dense
    """This gives a skip connection, and the gate between it and the memory."""

    def __init__(self, settings: settings_of.FFM, width: int, key: PRNGKeyArray) -> None:
        traces = settings.traces
        contexts = settings.contexts
        outputs = width if settings.outputs is None else settings.outputs
        keys = jax.random.split(key, 3)
        self.traces = Traces(
            fading=jnp.linspace(1e-6, 0.5, traces), turning=2 * math.pi / jnp.linspace(1, 1000, contexts)
        )
        self.write = affine(width, 2 * traces, keys[0])
        self.read = affine(2 * traces * contexts, outputs, keys[1])
        self.bypass = affine(width, 2 * outputs, keys[2])

    def blank(self, batch: int) -> Array:
        return self.traces.blank(batch)

    def __call__(self, state: Array, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Array, Outputs]:
        written = jax.nn.glu(self.write(inputs))[..., None, :].repeat(self.traces.turning.size, axis=-2)
        states = self.traces(state, written, first)
        skip, gate = jnp.split(self.bypass(inputs), 2, axis=-1)
        gate = jax.nn.sigmoid(gate)
        return states[-1], standardise(self.read(states) * gate) + skip * (1 - gate)


class SFFM(eqx.Module):
    """The simplified form: it writes an outer product, and reads through two blocks with no skip."""

    traces: Traces
    write: Float[Array, "width traces+contexts"]
    read: list[Block]

    def __init__(self, settings: settings_of.SFFM | settings_of.NSFFM, width: int, key: PRNGKeyArray) -> None:
        traces = settings.traces
        contexts = settings.contexts
        keys = jax.random.split(key, 5)
        periods = 10_000 ** jax.random.uniform(keys[0], (contexts,))
        self.traces = Traces(fading=jax.random.uniform(keys[1], (traces,), maxval=0.1), turning=2 * math.pi / periods)
        self.write = uniform_matrix(width, traces + contexts, keys[2])
        layers = [affine(2 * traces * contexts, width, keys[3], gain=0.1), affine(width, width, keys[4])]
        self.read = [Block(dense, LayerNorm(width), as_rate(settings.dropout)) for dense in layers]

    def blank(self, batch: int) -> Array:
        return self.traces.blank(batch)

    def __call__(self, state: Array, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Array, Outputs]:
        by_trace, by_context = jnp.split(product(inputs, self.write), [self.traces.fading.size], axis=-1)
        states = self.traces(state, by_context[..., None] * by_trace[..., None, :], first)
        outputs = states
        for block, block_key in zip(self.read, split_key(key, 2), strict=True):
            outputs = block(outputs, block_key)
        return states[-1], outputs


class NSFFM(eqx.Module):
    """Layers of SFFM. Each reads the input plus the outputs of those before it, and the last gives the output."""

    layers: list[SFFM]

    def __init__(self, settings: settings_of.NSFFM, width: int, key: PRNGKeyArray) -> None:
        self.layers = [SFFM(settings, width, layer_key) for layer_key in jax.random.split(key, settings.layers)]

    def blank(self, batch: int) -> list[Array]:
        return [layer.blank(batch) for layer in self.layers]

    def __call__(self, state: list, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[list, Outputs]:
        states = []
        stream = inputs
        outputs = inputs
        for layer, layer_state, layer_key in zip(self.layers, state, split_key(key, len(state)), strict=True):
            layer_state, outputs = layer(layer_state, stream, first, layer_key)
            states.append(layer_state)
            stream = stream + outputs
        return states, outputs
