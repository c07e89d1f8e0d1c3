"""A new kind of policy, with a state that no built-in one has. This file is all that jaxdaw needs of it."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp

import jaxdaw


class Metronome(eqx.Module):
    """It takes action 1 on every `period`-th step of an episode."""

    period: jnp.ndarray

    def blank_memory(self, batch):
        return jnp.zeros((batch, 1))

    def __call__(self, steps, percept, key):
        steps = jnp.where(steps >= self.period, 1, steps + 1)
        return steps, (steps == self.period).astype(jnp.int32)


@jaxdaw.settings_class
class Beat:
    """Keeps time, and learns nothing."""

    name: ClassVar[str] = "beat"
    implementation: ClassVar[str] = "counting_policy:BeatAgent"

    envs: int = jaxdaw.setting(1, "Parallel copies.")


class BeatAgent:
    metrics = ("loss",)
    pace = jaxdaw.RegularPace()

    def __init__(self, settings, spaces, parts):
        self.envs = settings.envs

    def init(self, key):
        return Metronome(jnp.float32(3))

    def act(self, state, percept, clock, key):
        return state, jnp.zeros((self.envs, 1), jnp.int32)

    def observe(self, state, transitions, clock):
        return state

    def learn(self, state, clock, key):
        return state, {"loss": jnp.float32(0)}

    def updates(self, state):
        return jnp.int32(0)

    def policies(self, state):
        return {"main": state}
