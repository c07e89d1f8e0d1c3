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
from jaxdaw.networks.layers import Dense, product
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.settings import memory as settings_of

Cell = Callable[[Array, Array, Array], Array]
"""From the state, the gates' terms from the input and their terms from the last output, to the next state."""


def _gru_cell(state: Array, given: Array, recalled: Array) -> Array:
    size = state.shape[-1]
    reset, keep = jnp.split(sigmoid(given[:, size:] + recalled[:, size:]), 2, axis=-1)
    return keep * state + (1 - keep) * jnp.tanh(given[:, :size] + reset * recalled[:, :size])


def _lstm_cell(state: Array, given: Array, recalled: Array) -> Array:
    fresh, admit, keep, show = jnp.split(given + recalled, 4, axis=-1)
    # The forget gate starts open (Jozefowicz et al. 2015).
    cell = sigmoid(keep + 1) * jnp.split(state, 2, axis=-1)[1] + sigmoid(admit) * jnp.tanh(fresh)
    return jnp.concatenate([sigmoid(show) * jnp.tanh(cell), cell], axis=-1)


class Gated(eqx.Module):
    """The state starts with the output."""

    from_input: Dense
    from_output: Float[Array, "size gates"]
    cell: Cell = eqx.field(static=True)
    state_size: int = eqx.field(static=True)

    def blank(self, batch: int) -> Array:
        return jnp.zeros((batch, self.state_size))

    def __call__(self, state: Array, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Array, Outputs]:
        states: Any = _unroll(self.cell, self.from_output, state, self.from_input(inputs), first[..., None])
        return states[-1], states[..., : len(self.from_output)]


def gru(settings: settings_of.GRU, width: int, key: PRNGKeyArray) -> Gated:
    size, keys = settings.size, jax.random.split(key)
    return Gated(affine(width, 3 * size, keys[0]), uniform_matrix(size, 3 * size, keys[1]), _gru_cell, size)


def lstm(settings: settings_of.LSTM, width: int, key: PRNGKeyArray) -> Gated:
    size, keys = settings.size, jax.random.split(key)
    return Gated(affine(width, 4 * size, keys[0]), uniform_matrix(size, 4 * size, keys[1]), _lstm_cell, 2 * size)


class MinGRU(eqx.Module):
    gates: Dense

    def __init__(self, settings: settings_of.MinGRU, width: int, key: PRNGKeyArray) -> None:
        self.gates = affine(width, 2 * settings.size, key)

    def blank(self, batch: int) -> Array:
        return jnp.zeros((batch, self.gates.bias.size // 2))

    def __call__(self, state: Array, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Array, Outputs]:
        fresh, admit = jnp.split(self.gates(inputs), 2, axis=-1)
        fresh = jnp.where(fresh >= 0, fresh + 0.5, sigmoid(fresh))
        states = linear_scan(decay=sigmoid(-admit), inputs=sigmoid(admit) * fresh, resets=first, start=state)
        return states[-1], states


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(cell: Cell, weight: Array, start: Array, given: Array, first: Array) -> Array:
    """Its own backward rule finds the weight's gradient in one product, where autodiff would add one each step."""
    return _unroll_and_remember(cell, weight, start, given, first)[0]


def _unroll_and_remember(cell: Cell, weight: Array, start: Array, given: Array, first: Array) -> tuple[Array, tuple]:
    def step(state: Array, each: tuple[Array, Array]) -> tuple[Array, tuple]:
        state = jnp.where(each[1], 0, state)
        recalled = product(state[:, : len(weight)], weight)
        after = cell(state, each[0], recalled)
        return after, (after, recalled)

    states, recalled = jax.lax.scan(step, start, (given, first))[1]
    return states, (weight, start, given, first, states, recalled)


def _unroll_backward(cell: Cell, saved: tuple, gradient: Array) -> tuple:
    weight, start, given, first, states, recalled = saved
    before, size = jnp.where(first, 0, jnp.concatenate([start[None], states[:-1]])), len(weight)
    transposed = jax.lax.optimization_barrier(weight.T)

    def step(later: Array, each: tuple) -> tuple[Array, tuple]:
        *arguments, own, reset = each
        to_state, to_given, to_recalled = jax.vjp(cell, *arguments)[1](later + own)
        to_state += jnp.pad(product(to_recalled, transposed), ((0, 0), (0, later.shape[1] - size)))
        return jnp.where(reset, 0, to_state), (to_given, to_recalled)

    each = before, given, recalled, gradient, first
    to_start, (to_given, to_recalled) = jax.lax.scan(step, jnp.zeros_like(start), each, reverse=True)
    outputs = jax.lax.optimization_barrier(before[..., :size].reshape(-1, size).T)
    to_weight = product(outputs, to_recalled.reshape(-1, weight.shape[1]).astype(weight.dtype))
    return to_weight.astype(weight.dtype), to_start, to_given, None


_unroll.defvjp(_unroll_and_remember, _unroll_backward)
