"""Networks that value each action: as one number, or by several outputs such as the quantiles of its return."""

from collections.abc import Callable

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.networks.models import Model, ModelFactory, build_model
from jaxdaw.settings.groups import Network

Combine = Callable[[Float[Array, "batch outputs actions"]], Float[Array, "batch actions"]]
"""Makes each action's value of its outputs, in place of their mean."""


class ActionValues(eqx.Module):
    """Reads the outputs of `model` as the values of the actions."""

    model: Model
    count: int = eqx.field(static=True)
    """The outputs for each action. A plain value is one."""
    duelling: bool = eqx.field(static=True)
    """With this, each row of outputs is the state's value and then the advantages (Wang et al. 2016)."""

    def outputs(self, observation: Observation) -> Float[Array, "batch outputs actions"]:
        flat = self.model(observation)
        rows = flat.reshape(len(flat) * self.count, -1)
        if self.duelling:
            rows = rows[:, :1] + rows[:, 1:] - rows[:, 1:].mean(axis=1, keepdims=True)
        return rows.reshape(len(flat), self.count, -1)

    def __call__(self, observation: Observation) -> Float[Array, "batch actions"]:
        return self.outputs(observation).mean(axis=1)


class CombinedOutputs(eqx.Module):
    uncombined: ActionValues
    combine: Combine

    def __call__(self, observation: Observation) -> Float[Array, "batch actions"]:
        return self.combine(self.uncombined.outputs(observation))


def head_width(actions: int, duelling: bool) -> int:
    """Returns the outputs that value this many actions. A duelling head has one more, for the state's value."""
    return actions + 1 if duelling else actions


def build_values(
    factory: ModelFactory | None,
    spaces: Spaces,
    settings: Network,
    key: PRNGKeyArray,
    *,
    actions: int,
    outputs: int = 1,
    duelling: bool = False,
) -> ActionValues:
    model = build_model(factory, spaces, outputs * head_width(actions, duelling), settings, key)
    return ActionValues(model, outputs, duelling)
