"""Gradient descent on an ensemble's weights, for single steps and for rollouts."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxdaw.core.compiling import tuned_jit
from jaxdaw.envs.simulator.ensemble import Networks, Numbers, rows_of
from jaxdaw.envs.simulator.examples import Examples, rollout_errors

WINDOW_STEPS = 24
_SINGLE_STEP_RATE = 0.01
_ROLLOUT_RATE = 0.005
# Hidden units must earn their weights, or they would bend a plant that is linear to fit its noise.
_WEIGHT_COST = 0.002
# An error beyond so many of the linear path's usual ones may be a sensor's spike, and counts only by its size.
_OUTLYING = 3.0
_LEAST_ERROR = 1e-4


class Frame(NamedTuple):
    """The units in which each member's weights move. Lagged inputs are so alike that descent would else crawl."""

    whitening: Float[Numbers, "members inputs inputs"]
    errors: Float[Numbers, "members targets"]
    """The size of what the linear path leaves unexplained."""
    has_unit: Float[Numbers, "members units"]

    def moved(self, start: Networks, moves: Networks) -> Networks:
        """Takes one member's frame and weights."""
        errors = self.errors[None]
        return Networks(
            linear=start.linear + self.whitening @ moves.linear * errors,
            bias=start.bias + moves.bias * self.errors,
            hidden=start.hidden + moves.hidden,
            hidden_bias=start.hidden_bias + moves.hidden_bias,
            output=start.output + moves.output * errors * self.has_unit[:, None],
            reach=start.reach,
        )


@tuned_jit()
def descend_on_steps(
    networks: Networks,
    frame: Frame,
    inputs: Float[Array, "rows inputs"],
    changes: Float[Array, "rows targets"],
    batches: Int[Array, "members updates batch"],
) -> Networks:
    def descend(start: Networks, frame: Frame, batches: Array) -> Networks:
        def loss(moves: Networks, rows: Array) -> Array:
            member = frame.moved(start, moves)
            errors = jax.vmap(member.change)(inputs[rows]) - changes[rows]
            size = jnp.abs(moves.output).sum(axis=0).mean() + jnp.square(member.hidden).sum()
            return _misfit(errors, frame) + _WEIGHT_COST * size

        return frame.moved(start, _best_moves(loss, start, batches, _SINGLE_STEP_RATE))

    return jax.lax.map(lambda member: descend(*member), (networks, frame, batches))


@tuned_jit()
def descend_on_rollouts(
    networks: Networks, frame: Frame, examples: Examples, starts: Int[Array, "members updates batch"]
) -> Networks:
    def descend(start: Networks, frame: Frame, starts: Array) -> Networks:
        def loss(moves: Networks, starts: Array) -> Array:
            rows = (starts[:, None] + jnp.arange(WINDOW_STEPS)[None]) % len(examples.counts)
            errors = jax.vmap(rollout_errors, in_axes=(None, 0))(frame.moved(start, moves), rows_of(examples, rows))
            return _misfit(errors.reshape(rows.size, -1), frame)

        return frame.moved(start, _best_moves(loss, start, starts, _ROLLOUT_RATE))

    return jax.vmap(descend)(networks, frame, starts)


def _misfit(errors: Float[Array, "rows targets"], frame: Frame) -> Float[Array, ""]:
    """The logarithm of each target's error, so that none outweighs the rest by its unit.

    Squares let the few large moves count, which show the action's effect best.
    """
    squares = optax.huber_loss(errors, delta=_OUTLYING * frame.errors[None] + _LEAST_ERROR)
    return jnp.log(squares.mean(axis=0) + _LEAST_ERROR**2).mean() / 2


def _best_moves(
    loss: Callable[[Networks, Array], Array], like: Networks, batches: Int[Array, "updates batch"], learning_rate: float
) -> Networks:
    adam = optax.adam(optax.cosine_decay_schedule(learning_rate, len(batches)), b2=0.99)
    optimiser = optax.chain(optax.clip_by_global_norm(0.5), adam)

    def update(carried: tuple[Networks, optax.OptState], batch: Array) -> tuple[tuple, None]:
        moves, state = carried
        gradient = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(moves, batch))
        changes, state = optimiser.update(gradient, state)
        return (optax.apply_updates(moves, changes), state), None

    unmoved = jax.tree.map(jnp.zeros_like, like)
    (moves, _), _ = jax.lax.scan(update, (unmoved, optimiser.init(unmoved)), batches)
    return moves
