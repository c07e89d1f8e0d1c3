"""The recurrent Q-network of Morad et al. (2024), which recurrent DQN and R2D2 train."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.keys import standard_key
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.blocks import Block, Features, affine, as_rate, split_key
from jaxdaw.networks.encoder import Encoder
from jaxdaw.networks.foreign import Foreign
from jaxdaw.networks.layers import Dense
from jaxdaw.networks.memory.protocol import build_memory
from jaxdaw.networks.models import Model, ModelFactory, UserModel
from jaxdaw.networks.recurrent import Reader, Recurrent, Stage
from jaxdaw.networks.values import Combine, head_width
from jaxdaw.settings.groups import Network
from jaxdaw.settings.recurrent import QNetwork


class QHead(eqx.Module):
    """Turns the memory's outputs into `count` outputs for each action, through some blocks and a last layer."""

    blocks: list[Block]
    last: Dense
    count: int = eqx.field(static=True)
    duelling: bool = eqx.field(static=True)

    def __init__(self, inputs: int, actions: int, count: int, settings: QNetwork, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, settings.head_layers + 1)
        blocks = []
        width = inputs
        for index in range(settings.head_layers):
            blocks.append(Block(affine(width, settings.width, keys[index]), dropout_rate=as_rate(settings.dropout)))
            width = settings.width
        last = affine(width, count * head_width(actions, settings.duelling), keys[-1], gain=0.1)
        self.blocks = blocks
        self.last = eqx.tree_at(lambda dense: dense.bias, last, 0 * last.bias)
        self.count = count
        self.duelling = settings.duelling

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "time batch *outputs actions"]:
        for block, block_key in zip(self.blocks, split_key(key, len(self.blocks)), strict=True):
            features = block(features, block_key)
        outputs = _by_output(self.last(features), self.count)
        if not self.duelling:
            return outputs
        return outputs[..., :1] + outputs[..., 1:] - outputs[..., 1:].mean(axis=-1, keepdims=True)


class UserHead(eqx.Module):
    """Applies a user's head, which takes one vector, along time and batch."""

    inner: Foreign
    count: int = eqx.field(static=True)

    def __init__(self, factory: Callable[..., Any], inputs: int, actions: int, count: int, key: PRNGKeyArray) -> None:
        width = count * actions
        head = factory(inputs, width, standard_key(key))
        result = eqx.filter_eval_shape(head, jnp.zeros(inputs))
        if getattr(result, "shape", None) != (width,):
            raise InputError(f"Your head must return shape ({width},) for one vector of {inputs}, not {result}.")
        self.inner = Foreign(head)
        self.count = count

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "time batch *outputs actions"]:
        return _by_output(jax.vmap(jax.vmap(self.inner.whole()))(features), self.count)


class Ensemble(eqx.Module):
    """One or more heads, which all read the same memory. Their outputs follow one another on one axis."""

    heads: list[Stage]

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "time batch outputs actions"]:
        pairs = zip(self.heads, split_key(key, len(self.heads)), strict=True)
        by_head = jnp.stack([head(features, head_key) for head, head_key in pairs], axis=2)
        return by_head.reshape(*by_head.shape[:2], -1, by_head.shape[-1])


class CombinedHeads(eqx.Module):
    """Makes one value of the `count` outputs that each head has for an action."""

    uncombined: Stage
    count: int = eqx.field(static=True)
    combine: Combine

    def __call__(self, features: Features, key: PRNGKeyArray | None) -> Float[Array, "time batch heads actions"]:
        outputs = self.uncombined(features, key)
        time, batch, _, actions = outputs.shape
        return self.combine(outputs.reshape(-1, self.count, actions)).reshape(time, batch, -1, actions)


def recurrent_q_network(
    spaces: Spaces, actions: int, agent: Any, parts: Mapping[str, Any], key: PRNGKeyArray, outputs: int = 1
) -> Recurrent:
    """Builds the network of the `agent` settings. A user's `network`, `memory` or `head` replaces that part of it."""
    settings: QNetwork = agent.network
    keys = jax.random.split(key, 3 + settings.ensemble)
    encoder, encoder_width = _build_encoder(parts.get("network"), spaces, settings, keys[0])
    reader = Reader(encoder, encoder_width, agent.inputs, spaces.action)
    memory, memory_width = build_memory(parts.get("memory"), agent.memory, settings.width, keys[1])
    embed = Block(affine(reader.size, settings.width, keys[2]))

    def build_head(key: PRNGKeyArray) -> Stage:
        if "head" in parts:
            return UserHead(parts["head"], memory_width, actions, outputs, key)
        return QHead(memory_width, actions, outputs, settings, key)

    head = Ensemble([build_head(head_key) for head_key in keys[3:]])
    return Recurrent(reader=reader, embed=embed, memory=memory, head=head, precision=settings.precision)


def _by_output(flat: Features, count: int) -> Array:
    """Gives the outputs of an action an axis, if there are several."""
    return flat if count == 1 else flat.reshape(*flat.shape[:-1], count, -1)


def _build_encoder(
    factory: ModelFactory | None, spaces: Spaces, settings: QNetwork, key: PRNGKeyArray
) -> tuple[Model, int]:
    """Returns the user's encoder if there is a `factory`, or else jaxdaw's, and the width of its outputs."""
    if factory is not None:
        return UserModel(factory, spaces, settings.width, key), settings.width
    for_images = Network(convolutions=settings.convolutions, cnn=settings.cnn, precision=settings.precision)
    encoder = Encoder(spaces.observation, for_images, key)
    return encoder, encoder.size
