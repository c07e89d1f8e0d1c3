"""Whole networks with a memory: what they read, then an embedding, the memory and a head."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.spaces import Choices, Space, Spaces
from jaxdaw.core.steps import RecurrentInput
from jaxdaw.networks.blocks import Features, split_key
from jaxdaw.networks.encoder import Encoder, flat_features, flat_width
from jaxdaw.networks.layers import ACTIVATIONS, HIDDEN_GAIN, MLP, Dense, LayerNorm
from jaxdaw.networks.memory.protocol import Firsts, Memory, build_memory
from jaxdaw.networks.models import Model
from jaxdaw.networks.precision import in_precision, precision_field
from jaxdaw.settings.groups import Network
from jaxdaw.settings.recurrent import Inputs

Stage = Callable[[Features, PRNGKeyArray | None], Features]
"""A part of a network before or after its memory. It is given a key only while learning, for dropout."""


class Reader(eqx.Module):
    """Makes one vector of each step: the observation, then the previous action, the reward and a first-step marker."""

    encoder: Model
    inputs: Inputs = eqx.field(static=True)
    action: Space = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, encoder: Model, encoded: int, inputs: Inputs, action: Space) -> None:
        if isinstance(action, Choices):
            # An agent counts its choices from 0, wherever the environment's start.
            action = Choices(action.shape, action.dtype, action.sizes, (0,) * len(action.sizes))
        size = encoded
        if inputs.previous_action:
            size += flat_width(action)
        if inputs.previous_reward:
            size += 1
        if inputs.first_marker:
            size += 2
        self.encoder = encoder
        self.inputs = inputs
        self.action = action
        self.size = size

    def __call__(self, inputs: RecurrentInput) -> Float[Array, "time batch size"]:
        time, batch = inputs.percept.first.shape
        percept, previous_action = jax.tree.map(lambda leaf: leaf.reshape(time * batch, *leaf.shape[2:]), inputs)
        first = percept.first[:, None]
        pieces = [self.encoder(percept.observation)]
        if self.inputs.previous_action:
            pieces.append(jnp.where(first, 0, flat_features(self.action, previous_action)))
        if self.inputs.previous_reward:
            pieces.append(jnp.where(first, 0, percept.reward[:, None]))
        if self.inputs.first_marker:
            pieces += [~first, first]
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32).reshape(time, batch, -1)


class Activations(NamedTuple):
    """What goes into the memory, what comes out of it, and what the head makes of that."""

    embedded: Features
    remembered: Features
    outputs: Array


class Recurrent(eqx.Module):
    """A network with a memory. It is given the memory's state, and returns the next one beside its outputs."""

    reader: Reader
    embed: Stage
    memory: Memory
    head: Stage
    precision: str = precision_field()

    def __call__(self, state: Any, inputs: RecurrentInput, key: PRNGKeyArray | None = None) -> tuple[Any, Array]:
        """Runs along sequences. `inputs` and the outputs have the axes time and batch. A key turns dropout on."""
        state, activations = self.activations(state, self.reader(inputs), inputs.percept.first, key)
        return state, activations.outputs

    def step(self, state: Any, inputs: RecurrentInput) -> tuple[Any, Array]:
        """Runs for one step, whose inputs and outputs have no axis of time."""
        state, outputs = self(state, jax.tree.map(lambda leaf: leaf[None], inputs))
        return state, outputs[0]

    def activations(
        self, state: Any, features: Features, first: Firsts, key: PRNGKeyArray | None = None
    ) -> tuple[Any, Activations]:
        """Runs along sequences of what the reader has made, and keeps the result of each stage."""
        memory_key, head_key = split_key(key, 2)
        embedded = self.embed(features, None)
        memory = in_precision(self.memory, self.precision)
        state, remembered = memory(state, embedded, first, memory_key)
        return state, Activations(embedded, remembered, self.head(remembered, head_key))


class Deterministic(eqx.Module):
    """Makes a `Stage` of a layer that needs no key, with any norm and activation after it."""

    layer: Dense | MLP
    activation: str | None = eqx.field(static=True, default=None)
    norm: LayerNorm | None = None

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Features:
        features = self.layer(features)
        if self.norm is not None:
            features = self.norm(features)
        if self.activation is not None:
            features = ACTIVATIONS[self.activation](features)
        return features


def recurrent_mlp(
    spaces: Spaces,
    outputs: int,
    network: Network,
    *,
    agent: Any,
    parts: Mapping[str, Any],
    key: PRNGKeyArray,
    output_gain: float,
) -> Recurrent:
    """Builds `network` with a memory after its first hidden layer. The `agent` settings say which, and its inputs."""
    width, *later_widths = network.hidden
    encoder_key, embed_key, memory_key, head_key = jax.random.split(key, 4)
    encoder = Encoder(spaces.observation, network, encoder_key)
    reader = Reader(encoder, encoder.size, agent.inputs, spaces.action)
    dense = Dense(reader.size, width, network.initialiser, gain=HIDDEN_GAIN, key=embed_key)
    embed = Deterministic(dense, network.activation, LayerNorm(width) if network.layer_norm else None)
    memory, memory_width = build_memory(parts.get("memory"), agent.memory, width, memory_key)
    head = MLP(
        widths=(memory_width, *later_widths, outputs),
        activation=network.activation,
        initialiser=network.initialiser,
        output_gain=output_gain,
        key=head_key,
        layer_norm=network.layer_norm,
    )
    return Recurrent(reader=reader, embed=embed, memory=memory, head=Deterministic(head), precision=network.precision)


def unroll(model: Model | Recurrent, state: Any, inputs: RecurrentInput) -> tuple[Any, Array]:
    """Calls a model that may have a memory. One without takes a flat batch, and has `None` for its state."""
    if isinstance(model, Recurrent):
        return model(state, inputs)
    return None, model(inputs.percept.observation)
