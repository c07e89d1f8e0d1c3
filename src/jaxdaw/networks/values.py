"""Networks that value each action: as one number, or as the quantiles of its return (Dabney et al. 2018)."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.networks.models import Model, ModelFactory, build_model


class ActionValues(eqx.Module):
    model: Model
    count: int = eqx.field(static=True)
    """Of quantiles. One stands for a plain value."""
    duelling: bool = eqx.field(static=True)
    """The first output of each quantile is the state's value, and the rest are advantages (Wang et al. 2016)."""

    def quantiles(self, observation: Observation) -> Float[Array, "batch quantiles actions"]:
        outputs = self.model(observation)
        rows = outputs.reshape(len(outputs) * self.count, -1)
        if self.duelling:
            rows = rows[:, :1] + rows[:, 1:] - rows[:, 1:].mean(axis=1, keepdims=True)
        return rows.reshape(len(outputs), self.count, -1)

    def __call__(self, observation: Observation) -> Float[Array, "batch actions"]:
        return self.quantiles(observation).mean(axis=1)


def build_values(
    factory: ModelFactory | None, spaces: Spaces, settings: Any, key: PRNGKeyArray, actions: int, duelling: bool = False
) -> ActionValues:
    """`settings` has a `network` and its `quantiles`."""
    count = settings.quantiles or 1
    model = build_model(factory, spaces, count * (actions + duelling), settings.network, key)
    return ActionValues(model, count, duelling)
