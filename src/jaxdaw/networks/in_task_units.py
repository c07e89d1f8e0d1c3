"""Makes a network that learned from normalised rewards read rewards and give values in the task's own unit."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from jaxdaw.core.reward_units import RewardNormaliser, RewardUnits
from jaxdaw.core.spaces import Space
from jaxdaw.core.steps import RecurrentInput
from jaxdaw.networks.models import Model
from jaxdaw.networks.recurrent import Reader, Recurrent
from jaxdaw.settings.recurrent import Inputs


class ScaledValues(eqx.Module):
    inner: Callable[..., Array]
    unit: Float[Array, ""] | float

    def __call__(self, *inputs: Any) -> Array:
        return self.unit * self.inner(*inputs)


class ScalingReader(eqx.Module):
    inner: Reader
    units: RewardUnits

    @property
    def inputs(self) -> Inputs:
        return self.inner.inputs

    @property
    def action(self) -> Space:
        return self.inner.action

    def __call__(self, inputs: RecurrentInput) -> Float[Array, "time batch size"]:
        return self.inner(with_reward_in(self.units, inputs))


def with_reward_in(units: RewardUnits, inputs: RecurrentInput) -> RecurrentInput:
    return inputs._replace(percept=inputs.percept._replace(reward=units(inputs.percept.reward)))


def values_in_task_units(network: Model, rewards: RewardNormaliser) -> Model:
    if rewards.settled is None:
        return network
    return ScaledValues(network, rewards.settled.unit)


def recurrent_in_task_units(network: Recurrent, rewards: RewardNormaliser) -> Recurrent:
    if rewards.settled is None:
        return network
    reader = ScalingReader(network.reader, rewards.settled)
    return dataclasses.replace(network, reader=reader, head=ScaledValues(network.head, rewards.settled.unit))
