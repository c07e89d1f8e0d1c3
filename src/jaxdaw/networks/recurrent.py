"""Whole networks with a memory: what they read, then an embedding, the memory and a head."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.keys import standard_key
from jaxdaw.core.spaces import Choices, Space, Spaces
from jaxdaw.core.steps import RecurrentInput
from jaxdaw.errors import InputError
from jaxdaw.networks.blocks import Block, Features, affine, as_rate, split_key
from jaxdaw.networks.encoder import Encoder, flat_features, flat_width
from jaxdaw.networks.foreign import Foreign
from jaxdaw.networks.layers import ACTIVATIONS, HIDDEN_GAIN, MLP, Dense, LayerNorm
from jaxdaw.networks.memory.protocol import Firsts, Memory, build_memory
from jaxdaw.networks.models import Model, UserModel
from jaxdaw.networks.precision import in_precision, precision_field
from jaxdaw.settings.groups import Network
from jaxdaw.settings.recurrent import Inputs, QNetwork

Stage = Callable[[Features, PRNGKeyArray | None], Features]


class Reader(eqx.Module):
    """One vector for each step: the observation, then the previous action, the reward and the first-step marker."""

    encoder: Model
    inputs: Inputs = eqx.field(static=True)
    action: Space = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, encoder: Model, encoded: int, inputs: Inputs, action: Space) -> None:
        if isinstance(action, Choices):
            action = Choices(action.shape, action.dtype, action.sizes, (0,) * len(action.sizes))
        self.encoder, self.inputs, self.action = encoder, inputs, action
        extras = inputs.previous_action * flat_width(action) + inputs.previous_reward + 2 * inputs.first_marker
        self.size = encoded + extras

    def __call__(self, inputs: RecurrentInput) -> Float[Array, "time batch size"]:
        rows = math.prod(inputs.percept.first.shape)
        percept, previous = jax.tree.map(lambda leaf: leaf.reshape(rows, *leaf.shape[2:]), inputs)
        first, pieces = percept.first[:, None], [self.encoder(percept.observation)]
        if self.inputs.previous_action:
            pieces.append(jnp.where(first, 0, flat_features(self.action, previous)))
        if self.inputs.previous_reward:
            pieces.append(jnp.where(first, 0, percept.reward[:, None]))
        if self.inputs.first_marker:
            pieces += [~first, first]
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32).reshape(*inputs.percept.first.shape, -1)


class Activations(NamedTuple):
    embedded: Features
    remembered: Features
    outputs: Array


class Recurrent(eqx.Module):
    reader: Reader
    embed: Stage
    memory: Memory
    head: Stage
    precision: str = precision_field()

    def __call__(self, state: Any, inputs: RecurrentInput, key: PRNGKeyArray | None = None) -> tuple[Any, Array]:
        """`inputs` and the outputs have the axes time and batch. A key turns dropout on."""
        state, activations = self.activations(state, self.reader(inputs), inputs.percept.first, key)
        return state, activations.outputs

    def step(self, state: Any, inputs: RecurrentInput) -> tuple[Any, Array]:
        state, outputs = self(state, jax.tree.map(lambda leaf: leaf[None], inputs))
        return state, outputs[0]

    def activations(
        self, state: Any, features: Features, first: Firsts, key: PRNGKeyArray | None = None
    ) -> tuple[Any, Activations]:
        (memory_key, head_key), embedded = split_key(key, 2), self.embed(features, None)
        state, remembered = in_precision(self.memory, self.precision)(state, embedded, first, memory_key)
        return state, Activations(embedded, remembered, self.head(remembered, head_key))


class Plain(eqx.Module):
    """Makes a stage of a layer that needs no key."""

    layer: Dense | MLP
    activation: str | None = eqx.field(static=True, default=None)
    norm: LayerNorm | None = None

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Features:
        features = self.norm(self.layer(features)) if self.norm else self.layer(features)
        return ACTIVATIONS[self.activation](features) if self.activation else features


def recurrent_mlp(
    spaces: Spaces, outputs: int, network: Network, agent: Any, parts: Mapping[str, Any], key: PRNGKeyArray, gain: float
) -> Recurrent:
    """`network` with the agent's memory after its first hidden layer."""
    (width, *hidden), keys = network.hidden, jax.random.split(key, 4)
    encoder = Encoder(spaces.observation, network, keys[0])
    reader = Reader(encoder, encoder.size, agent.inputs, spaces.action)
    dense = Dense(reader.size, width, network.initialiser, HIDDEN_GAIN, keys[1])
    embed = Plain(dense, network.activation, LayerNorm(width) if network.layer_norm else None)
    memory, remembered = build_memory(parts.get("memory"), agent.memory, width, keys[2])
    head = MLP(
        (remembered, *hidden, outputs), network.activation, network.initialiser, gain, keys[3], network.layer_norm
    )
    return Recurrent(reader, embed, memory, Plain(head), network.precision)


class QHead(eqx.Module):
    blocks: list[Block]
    last: Dense
    duelling: bool = eqx.field(static=True)

    def __init__(self, inputs: int, actions: int, settings: QNetwork, key: PRNGKeyArray) -> None:
        widths = [inputs] + [settings.width] * settings.head_layers
        keys = jax.random.split(key, len(widths))
        maps = map(affine, widths, widths[1:], keys)
        self.blocks = [Block(dense, dropout_rate=as_rate(settings.dropout)) for dense in maps]
        last = affine(widths[-1], actions + settings.duelling, keys[-1], gain=0.1)
        self.last, self.duelling = eqx.tree_at(lambda dense: dense.bias, last, 0 * last.bias), settings.duelling

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "*batch actions"]:
        for block, block_key in zip(self.blocks, split_key(key, len(self.blocks)), strict=True):
            features = block(features, block_key)
        outputs = self.last(features)
        if not self.duelling:
            return outputs
        return outputs[..., :1] + outputs[..., 1:] - outputs[..., 1:].mean(axis=-1, keepdims=True)


class UserHead(eqx.Module):
    inner: Foreign

    def __init__(self, factory: Callable[..., Any], inputs: int, actions: int, key: PRNGKeyArray) -> None:
        head = factory(inputs, actions, standard_key(key))
        if getattr(result := eqx.filter_eval_shape(head, jnp.zeros(inputs)), "shape", None) != (actions,):
            raise InputError(f"Your head must return shape ({actions},) for one vector of {inputs}, not {result}.")
        self.inner = Foreign(head)

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "time batch actions"]:
        return jax.vmap(jax.vmap(self.inner.whole()))(features)


class Ensemble(eqx.Module):
    heads: list[Stage]

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "*batch heads actions"]:
        pairs = zip(self.heads, split_key(key, len(self.heads)), strict=True)
        return jnp.stack([head(features, head_key) for head, head_key in pairs], axis=-2)


def recurrent_q_network(
    spaces: Spaces, actions: int, agent: Any, parts: Mapping[str, Any], key: PRNGKeyArray
) -> Recurrent:
    """The network of Morad et al. (2024). A user's `network`, `memory` or `head` replaces that part of it."""
    settings: QNetwork = agent.network
    keys = jax.random.split(key, 3 + settings.ensemble)
    if "network" in parts:
        encoder, encoded = UserModel(parts["network"], spaces, settings.width, keys[0]), settings.width
    else:
        images = Network(convolutions=settings.convolutions, cnn=settings.cnn, precision=settings.precision)
        encoder = Encoder(spaces.observation, images, keys[0])
        encoded = encoder.size
    reader = Reader(encoder, encoded, agent.inputs, spaces.action)
    memory, remembered = build_memory(parts.get("memory"), agent.memory, settings.width, keys[1])

    def head(key: PRNGKeyArray) -> Stage:
        if "head" in parts:
            return UserHead(parts["head"], remembered, actions, key)
        return QHead(remembered, actions, settings, key)

    embed = Block(affine(reader.size, settings.width, keys[2]))
    return Recurrent(reader, embed, memory, Ensemble([*map(head, keys[3:])]), settings.precision)


def unroll(model: Model | Recurrent, state: Any, inputs: RecurrentInput) -> tuple[Any, Array]:
    """Calls a model that may have a memory. One without takes a flat batch."""
    return model(state, inputs) if isinstance(model, Recurrent) else (None, model(inputs.percept.observation))
