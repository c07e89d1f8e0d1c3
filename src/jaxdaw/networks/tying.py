"""Giving one network the first layers of another."""

from typing import Any

import equinox as eqx

from jaxdaw.errors import InputError
from jaxdaw.networks.encoder import ImageEncoder
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.models import Feedforward
from jaxdaw.networks.values import ActionValues


def tied(network: ActionValues, source: ActionValues, count: int) -> ActionValues:
    """Returns `network` with the first `count` layers of `source`, and their norms."""
    if count == 0:
        return network

    def first_layers(each: ActionValues) -> list[Any]:
        norms = [norm for norm in _norms(each)[:count] if norm is not None]
        return [*_layers(each)[:count], *norms]

    return eqx.tree_at(first_layers, network, first_layers(source))


def check_ties(network: ActionValues, source: ActionValues, count: int) -> None:
    """Refuses to tie layers that the two networks do not both have, in the same shapes."""
    if count == 0:
        return
    if not isinstance(network.model, Feedforward):
        raise InputError(f"tied_layers is {count}, but the layers of your own network cannot be tied.")
    active_shapes = [layer.weight.shape for layer in _layers(source)[:-1]]
    passive_shapes = [layer.weight.shape for layer in _layers(network)[:-1]]
    most = min(len(active_shapes), len(passive_shapes))
    if count > most:
        raise InputError(f"tied_layers is {count}, but must be at most {most}: the output layer is never tied.")
    for index in range(count):
        if active_shapes[index] != passive_shapes[index]:
            raise InputError(
                f"tied_layers is {count}, but layer {index + 1} has the shape {active_shapes[index]} in the active "
                f"network and {passive_shapes[index]} in the passive one. Make them equal, or tie fewer."
            )


def _layers(network: Any) -> list[Dense]:
    """Returns the convolutions' weights and then the dense layers, in the order in which they are applied."""
    model: Feedforward = network.model
    convolutions = [layer.dense for image in _image_encoders(model) for layer in image.layers]
    return [*convolutions, *model.mlp.layers]


def _norms(network: Any) -> list[LayerNorm | None]:
    """Returns the norm that follows each hidden layer, or `None` for a layer without one."""
    model: Feedforward = network.model
    norms = []
    for part in (*_image_encoders(model), model.mlp):
        if part.norms is None:
            norms += [None] * len(part.layers)
        else:
            norms += part.norms
    return norms


def _image_encoders(model: Feedforward) -> list[ImageEncoder]:
    return [image for image in model.encoder.images if image is not None]
