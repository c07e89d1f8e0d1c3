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
    """`decay` broadcasts against `inputs`, and `resets` covers its first axes. `reverse` starts from the end."""
    decay = jnp.asarray(decay, inputs.dtype)
    decay = decay.reshape((1,) * (inputs.ndim - decay.ndim) + decay.shape)
    resets = resets.reshape(resets.shape + (1,) * (inputs.ndim - resets.ndim))
    if len(inputs) == 1:
        return inputs + decay * jnp.where(resets, 0, start)
    return _scan(decay, inputs, resets, start, reverse)


def in_sequence(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    def step(state: Array, each: tuple) -> tuple[Array, Array]:
        own_decay, given, reset = each
        state = given + (decay[0] if own_decay is None else own_decay) * jnp.where(reset, 0, state)
        return state, state

    return jax.lax.scan(step, start, (decay if len(decay) > 1 else None, inputs, resets), reverse=reverse)[1]


def in_parallel(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    def join(earlier: tuple, later: tuple) -> tuple:
        return earlier[0] * later[0], later[1] + later[0] * jnp.where(later[2], 0, earlier[1]), earlier[2] | later[2]

    decay, opening = jnp.broadcast_to(decay, (len(inputs), *decay.shape[1:])), -1 if reverse else 0
    inputs = inputs.at[opening].add(decay[opening] * jnp.where(resets[opening], 0, start))
    return jax.lax.associative_scan(join, (decay, inputs, resets), reverse=reverse)[1]


@functools.partial(jax.jit, static_argnums=4)
def _by_platform(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    cpu, other = (functools.partial(form, reverse=reverse) for form in (in_sequence, in_parallel))
    return jax.lax.platform_dependent(decay, inputs, resets, start, cpu=cpu, default=other)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _scan(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> Steps:
    return _by_platform(decay, inputs, resets, start, reverse)


def _scan_and_remember(decay: Array, inputs: Steps, resets: Array, start: Array, reverse: bool) -> tuple[Steps, tuple]:
    states = _by_platform(decay, inputs, resets, start, reverse)
    return states, (decay, resets, start, states)


def _scan_backward(reverse: bool, saved: tuple, gradient: Steps) -> tuple:
    decay, resets, start, states = saved
    ahead, opening = (1, -1) if reverse else (-1, 0)
    later_decay, later_resets = (jnp.roll(array, ahead, axis=0) for array in (decay, resets))
    totals = _by_platform(later_decay, gradient, later_resets, jnp.zeros_like(start), not reverse)
    previous = jnp.concatenate([states[1:], start[None]] if reverse else [start[None], states[:-1]])
    shared_axes = tuple(axis for axis, size in enumerate(decay.shape) if size == 1)
    return (
        jnp.where(resets, 0, totals * previous).sum(axis=shared_axes, keepdims=True),
        totals,
        None,
        jnp.where(resets[opening], 0, decay[opening] * totals[opening]),
    )


_scan.defvjp(_scan_and_remember, _scan_backward)
