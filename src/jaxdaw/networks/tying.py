"""Giving one network the first layers of another."""

from typing import Any

import equinox as eqx

from jaxdaw.errors import InputError
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.models import Feedforward
from jaxdaw.networks.values import ActionValues


def tied(network: ActionValues, source: ActionValues, count: int) -> ActionValues:
    """`network` with the first `count` layers of `source`."""

    def first(each: ActionValues) -> list[Any]:
        return [*_layers(each)[:count], *filter(None, _norms(each)[:count])]

    return eqx.tree_at(first, network, first(source)) if count else network


def check_ties(network: ActionValues, source: ActionValues, count: int) -> None:
    if not count:
        return
    if not isinstance(network.model, Feedforward):
        raise InputError(f"tied_layers is {count}, but the layers of your own network cannot be tied.")
    shapes = [[layer.weight.shape for layer in _layers(each)[:-1]] for each in (source, network)]
    if count > (most := min(map(len, shapes))):
        raise InputError(f"tied_layers is {count}, but must be at most {most}: the output layer is never tied.")
    for index, (active, passive) in enumerate(zip(shapes[0][:count], shapes[1][:count], strict=True)):
        if active != passive:
            raise InputError(
                f"tied_layers is {count}, but layer {index + 1} has the shape {active} in the active network and "
                f"{passive} in the passive one. Make them equal, or tie fewer."
            )


def _layers(network: Any) -> list[Dense]:
    model: Feedforward = network.model
    convolutions = [layer.dense for image in model.encoder.images if image for layer in image.layers]
    return [*convolutions, *model.mlp.layers]


def _norms(network: Any) -> list[LayerNorm | None]:
    """What follows each hidden layer."""
    parts = filter(None, (*network.model.encoder.images, network.model.mlp))
    return [norm for part in parts for norm in part.norms or [None] * len(part.layers)]
