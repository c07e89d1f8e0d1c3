"""GRU (Cho et al. 2014), LSTM (Hochreiter and Schmidhuber 1997) and minGRU (Feng et al. 2024)."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.nn import sigmoid
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.scans import linear_scan
from jaxdaw.networks.blocks import affine, uniform_matrix
from jaxdaw.networks.layers import Dense
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.products import product
from jaxdaw.settings import memory as settings_of

State = Float[Array, "batch state"]
States = Float[Array, "time batch state"]
Terms = Float[Array, "batch gates"]
Weight = Float[Array, "size gates"]

Cell = Callable[[Array, Array, Array], Array]
"""A cell makes the next state from the state, the gates' terms from the input, and those from the last output."""


def _gru_cell(state: State, from_input: Terms, from_output: Terms) -> State:
    size = state.shape[-1]
    reset, keep = jnp.split(sigmoid(from_input[:, size:] + from_output[:, size:]), 2, axis=-1)
    return keep * state + (1 - keep) * jnp.tanh(from_input[:, :size] + reset * from_output[:, :size])


def _lstm_cell(state: State, from_input: Terms, from_output: Terms) -> State:
    candidate, input_gate, forget_gate, output_gate = jnp.split(from_input + from_output, 4, axis=-1)
    # The forget gate starts open (Jozefowicz et al. 2015).
    kept = sigmoid(forget_gate + 1)
    _, cell = jnp.split(state, 2, axis=-1)
    cell = kept * cell + sigmoid(input_gate) * jnp.tanh(candidate)
    return jnp.concatenate([sigmoid(output_gate) * jnp.tanh(cell), cell], axis=-1)


class Gated(eqx.Module):
    """A GRU or an LSTM, by its `cell`. Its state is its output, which in an LSTM the cell's contents follow."""

    from_input: Dense
    from_output: Weight
    cell: Cell = eqx.field(static=True)
    state_size: int = eqx.field(static=True)

    def blank(self, batch: int) -> State:
        return jnp.zeros((batch, self.state_size))

    def __call__(self, state: State, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[State, Outputs]:
        states: Any = _unroll(self.cell, self.from_output, state, self.from_input(inputs), first[..., None])
        return states[-1], states[..., : len(self.from_output)]


def gru(settings: settings_of.GRU, width: int, key: PRNGKeyArray) -> Gated:
    size = settings.size
    input_key, output_key = jax.random.split(key)
    return Gated(
        from_input=affine(width, 3 * size, input_key),
        from_output=uniform_matrix(size, 3 * size, output_key),
        cell=_gru_cell,
        state_size=size,
    )


def lstm(settings: settings_of.LSTM, width: int, key: PRNGKeyArray) -> Gated:
    size = settings.size
    input_key, output_key = jax.random.split(key)
    return Gated(
        from_input=affine(width, 4 * size, input_key),
        from_output=uniform_matrix(size, 4 * size, output_key),
        cell=_lstm_cell,
        state_size=2 * size,
    )


class MinGRU(eqx.Module):
    """A GRU whose gate does not read the state, so that its recurrence is linear."""

    gates: Dense

    def __init__(self, settings: settings_of.MinGRU, width: int, key: PRNGKeyArray) -> None:
        self.gates = affine(width, 2 * settings.size, key)

    def blank(self, batch: int) -> State:
        return jnp.zeros((batch, self.gates.bias.size // 2))

    def __call__(self, state: State, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[State, Outputs]:
        candidate, update = jnp.split(self.gates(inputs), 2, axis=-1)
        candidate = jnp.where(candidate >= 0, candidate + 0.5, sigmoid(candidate))
        states = linear_scan(decay=sigmoid(-update), inputs=sigmoid(update) * candidate, resets=first, start=state)
        return states[-1], states


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(cell: Cell, weight: Weight, start: State, from_input: Array, first: Array) -> States:
    """Returns the state after each step.

    Its own backward rule finds the weight's gradient in one product, where autodiff would add one at each step.
    """
    states, _ = _unroll_forward(cell, weight, start, from_input, first)
    return states


def _unroll_forward(cell: Cell, weight: Weight, start: State, from_input: Array, first: Array) -> tuple[States, tuple]:
    def step(state: State, inputs: tuple[Array, Array]) -> tuple[State, tuple]:
        from_input, reset = inputs
        state = jnp.where(reset, 0, state)
        from_output = product(state[:, : len(weight)], weight)
        after = cell(state, from_input, from_output)
        return after, (after, from_output)

    _, (states, from_output) = jax.lax.scan(step, start, (from_input, first))
    return states, (weight, start, from_input, first, states, from_output)


def _unroll_backward(cell: Cell, saved: tuple, d_states: States) -> tuple:
    """Returns the gradients of `_unroll`'s arguments. A name that starts with `d_` is the gradient of the rest."""
    weight, start, from_input, first, states, from_output = saved
    size = len(weight)
    before = jnp.where(first, 0, jnp.concatenate([start[None], states[:-1]]))
    transposed = jax.lax.optimization_barrier(weight.T)

    def step(d_later: State, inputs: tuple) -> tuple[State, tuple]:
        state, from_input, from_output, d_after, reset = inputs
        _, pull_back = jax.vjp(cell, state, from_input, from_output)
        d_state, d_from_input, d_from_output = pull_back(d_later + d_after)
        d_output = product(d_from_output, transposed)
        d_state += jnp.pad(d_output, ((0, 0), (0, state.shape[1] - size)))
        return jnp.where(reset, 0, d_state), (d_from_input, d_from_output)

    by_step = (before, from_input, from_output, d_states, first)
    d_start, (d_from_input, d_from_output) = jax.lax.scan(step, jnp.zeros_like(start), by_step, reverse=True)
    outputs = jax.lax.optimization_barrier(before[..., :size].reshape(-1, size).T)
    d_weight = product(outputs, d_from_output.reshape(-1, weight.shape[1]).astype(weight.dtype))
    return d_weight.astype(weight.dtype), d_start, d_from_input, None


_unroll.defvjp(_unroll_forward, _unroll_backward)
