"""A memory model. It follows `jaxdaw.Memory`."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

import jaxdaw
from jaxdaw_plugin.settings import Traces

State = Float[Array, "batch width"]
Steps = Float[Array, "time batch width"]


class TraceMemory(eqx.Module):
    decay_logits: Float[Array, " width"]

    def __init__(self, settings: Traces, width: int, key: PRNGKeyArray) -> None:
        self.decay_logits = jnp.log(jnp.geomspace(2, settings.longest_span, width) - 1)

    def blank(self, batch: int) -> State:
        return jnp.zeros((batch, len(self.decay_logits)))

    def __call__(
        self, state: State, inputs: Steps, first: Bool[Array, "time batch"], key: PRNGKeyArray | None
    ) -> tuple[State, Float[Array, "time batch 2*width"]]:
        decay = jax.nn.sigmoid(self.decay_logits)
        traces = jaxdaw.linear_scan(decay=decay, inputs=(1 - decay) * inputs, resets=first, start=state)
        return traces[-1], jnp.concatenate([inputs, traces], axis=-1)
