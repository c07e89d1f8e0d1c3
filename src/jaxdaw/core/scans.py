"""The one resettable scan: h[t] = inputs[t] + decay[t] * h[t - 1], where h[t - 1] is dropped at a reset.

A CPU runs it in sequence and an accelerator as an associative scan. Its gradient is the same scan the other way.
Resets select, where a product with zero would let an infinity leak from one episode into the next.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Inexact

Steps = Inexact[Array, "time *shape"]


def linear_scan(
    *,
    decay: ArrayLike,
    inputs: Steps,
    resets: Bool[Array, "time *batch"],
    start: Inexact[Array, "*shape"],
    reverse: bool = False,
) -> Steps:
    """Returns the state after each step, where `start` is the state before the first.

    `decay` broadcasts against `inputs`, and `resets` covers their first axes. With `reverse`, time runs from the end.
    """
    decay = jnp.asarray(decay, inputs.dtype)
    decay = decay.reshape((1,) * (inputs.ndim - decay.ndim) + decay.shape)
    resets = resets.reshape(resets.shape + (1,) * (inputs.ndim - resets.ndim))
    if len(inputs) == 1:
        return inputs + decay * jnp.where(resets, 0, start)
    return _scan(decay, inputs, resets, start, reverse)


def in_sequence(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    """Scans one step after another."""

    def step(state: Array, row: tuple) -> tuple[Array, Array]:
        step_decay, step_input, reset = row
        if step_decay is None:
            step_decay = decay[0]
        state = step_input + step_decay * jnp.where(reset, 0, state)
        return state, state

    varying_decay = decay if len(decay) > 1 else None
    _, states = jax.lax.scan(step, start, (varying_decay, inputs, resets), reverse=reverse)
    return states


def in_parallel(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    """Scans by joining neighbouring stretches of steps, in a depth that grows with the logarithm of their number."""

    def join(earlier: tuple, later: tuple) -> tuple:
        earlier_decay, earlier_state, earlier_reset = earlier
        later_decay, later_state, later_reset = later
        joined_decay = earlier_decay * later_decay
        joined_state = later_state + later_decay * jnp.where(later_reset, 0, earlier_state)
        return joined_decay, joined_state, earlier_reset | later_reset

    decay = jnp.broadcast_to(decay, (len(inputs), *decay.shape[1:]))
    first = -1 if reverse else 0
    inputs = inputs.at[first].add(decay[first] * jnp.where(resets[first], 0, start))
    _, states, _ = jax.lax.associative_scan(join, (decay, inputs, resets), reverse=reverse)
    return states


@functools.partial(jax.jit, static_argnums=4)
def _by_platform(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    on_cpu = functools.partial(in_sequence, reverse=reverse)
    elsewhere = functools.partial(in_parallel, reverse=reverse)
    return jax.lax.platform_dependent(decay, inputs, resets, start, cpu=on_cpu, default=elsewhere)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _scan(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    return _by_platform(decay, inputs, resets, start, reverse)


def _scan_and_remember(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> tuple[Steps, tuple]:
    states = _by_platform(decay, inputs, resets, start, reverse)
    return states, (decay, resets, start, states)


def _scan_backward(reverse: bool, saved: tuple, gradient: Steps) -> tuple:
    decay, resets, start, states = saved
    first = -1 if reverse else 0
    # A state's gradient comes back through the next step, and so under that step's decay and reset.
    shift = 1 if reverse else -1
    next_decay = jnp.roll(decay, shift, axis=0)
    next_resets = jnp.roll(resets, shift, axis=0)
    input_gradient = _by_platform(next_decay, gradient, next_resets, jnp.zeros_like(start), not reverse)

    previous = jnp.concatenate([states[1:], start[None]] if reverse else [start[None], states[:-1]])
    shared_axes = tuple(axis for axis, size in enumerate(decay.shape) if size == 1)
    decay_gradient = jnp.where(resets, 0, input_gradient * previous).sum(axis=shared_axes, keepdims=True)
    start_gradient = jnp.where(resets[first], 0, decay[first] * input_gradient[first])
    return decay_gradient, input_gradient, None, start_gradient


_scan.defvjp(_scan_and_remember, _scan_backward)
