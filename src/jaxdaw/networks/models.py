"""Whole networks from observations to numbers: jaxdaw's own, or one that a user built."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.keys import standard_key
from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.core.steps import blank_percept
from jaxdaw.errors import InputError
from jaxdaw.networks.encoder import Encoder
from jaxdaw.networks.foreign import Foreign
from jaxdaw.networks.layers import MLP
from jaxdaw.networks.trees.cart import CartTrees
from jaxdaw.networks.trees.features import feature_count
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.networks.trees.sympol import SympolTrees
from jaxdaw.settings.groups import Network
from jaxdaw.settings.trees import Cart, SoftTree, Tree

ModelSettings = Network | Tree | SoftTree | Cart

Model = Callable[[Observation], Float[Array, "batch outputs"]]
"""A pytree of weights that can be called on a batch."""

ModelFactory = Callable[[Spaces, int, PRNGKeyArray], Any]
"""A user's function from the spaces, the number of outputs and a key to a network for one observation."""


class Feedforward(eqx.Module):
    """An encoder followed by a multi-layer perceptron."""

    encoder: Encoder
    mlp: MLP

    def __init__(
        self, spaces: Spaces, outputs: int, settings: Network, key: PRNGKeyArray, output_gain: float = 1.0
    ) -> None:
        encoder_key, mlp_key = jax.random.split(key)
        self.encoder = Encoder(spaces.observation, settings, encoder_key)
        widths = (self.encoder.size, *settings.hidden, outputs)
        self.mlp = MLP(
            widths,
            settings.activation,
            settings.initialiser,
            output_gain=output_gain,
            key=mlp_key,
            layer_norm=settings.layer_norm,
        )
        if settings.shared_bias:
            self.mlp = eqx.tree_at(lambda mlp: mlp.layers[-1].bias, self.mlp, replace_fn=lambda bias: bias[:1])

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        return self.mlp(self.encoder(observation))

    def trunk(self, observation: Observation) -> Float[Array, "batch width"]:
        """Returns what the last layer reads."""
        return self.mlp.hidden(self.encoder(observation))


class UserModel(eqx.Module):
    """Applies a user's network, which takes one observation, to a batch."""

    inner: Foreign
    spaces: Spaces = eqx.field(static=True)

    def __init__(self, factory: ModelFactory, spaces: Spaces, outputs: int, key: PRNGKeyArray) -> None:
        network = factory(spaces, outputs, standard_key(key))
        result = eqx.filter_eval_shape(network, spaces.nest(blank_percept(spaces).observation))
        if getattr(result, "shape", None) != (outputs,):
            raise InputError(f"Your network must return shape ({outputs},) for one observation, not {result}.")
        self.inner = Foreign(network)
        self.spaces = spaces

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        return jax.vmap(self.inner.whole())(self.spaces.nest(observation))


def build_model(
    factory: ModelFactory | None, spaces: Spaces, outputs: int, settings: Any, key: PRNGKeyArray, output_gain: float = 1
) -> Model:
    """Builds the user's network if there is a `factory`, and otherwise the one of `settings`."""
    if factory is not None:
        return UserModel(factory, spaces, outputs, key)
    if isinstance(settings, Tree):
        return SympolTrees(spaces.observation, outputs, settings, key)
    if isinstance(settings, SoftTree):
        return SoftTrees(spaces.observation, outputs, settings, key)
    if isinstance(settings, Cart):
        return CartTrees.blank(spaces.observation, outputs, settings)
    return Feedforward(spaces, outputs, settings, key, output_gain)


def working_bytes(settings: ModelSettings, spaces: Spaces, batch: int) -> int:
    """Estimates what an update of a tree needs beyond its weights, which doubles with each level."""
    if not isinstance(settings, Tree | SoftTree):
        return 0
    features = feature_count(spaces.observation)
    floats_per_leaf = features * (features + 12)
    if isinstance(settings, Tree):
        floats_per_leaf *= settings.trees
    else:
        floats_per_leaf += 8 * batch
    return 4 * floats_per_leaf * 2**settings.depth
