"""Networks that value each action: as one number, or as the quantiles of its return (Dabney et al. 2018)."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.networks.models import Model, ModelFactory, build_model


class ActionValues(eqx.Module):
    """Reads the outputs of `model` as the values of the actions."""

    model: Model
    count: int = eqx.field(static=True)
    """The number of quantiles. A plain value counts as one."""
    duelling: bool = eqx.field(static=True)
    """With this, each quantile's outputs are the state's value and then the advantages (Wang et al. 2016)."""

    def quantiles(self, observation: Observation) -> Float[Array, "batch quantiles actions"]:
        outputs = self.model(observation)
        rows = outputs.reshape(len(outputs) * self.count, -1)
        if self.duelling:
            rows = rows[:, :1] + rows[:, 1:] - rows[:, 1:].mean(axis=1, keepdims=True)
        return rows.reshape(len(outputs), self.count, -1)

    def __call__(self, observation: Observation) -> Float[Array, "batch actions"]:
        return self.quantiles(observation).mean(axis=1)


def head_width(actions: int, duelling: bool) -> int:
    """Returns the outputs that value this many actions. A duelling head has one more, for the state's value."""
    return actions + 1 if duelling else actions


def build_values(
    factory: ModelFactory | None, spaces: Spaces, settings: Any, key: PRNGKeyArray, actions: int, duelling: bool = False
) -> ActionValues:
    """Builds a Q-network from any `settings` that have a `network` and its `quantiles`."""
    count = 1 if settings.quantiles is None else settings.quantiles
    model = build_model(factory, spaces, count * head_width(actions, duelling), settings.network, key)
    return ActionValues(model, count, duelling)
