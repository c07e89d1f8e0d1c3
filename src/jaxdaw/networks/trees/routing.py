"""Sending samples down a complete tree, and SYMPOL's gradient along the paths that they take.

Nodes are numbered breadth-first: node i has the children 2i + 1 and 2i + 2. A sample goes left when its feature is
below the threshold. Gates are exactly 0 or 1, so only the nodes on a sample's own path get any gradient. That makes
the straight-through gradient of Marton et al. (2025) cost depth^2 a sample, where the dense form costs 2^depth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdaw.networks.trees.entmax import entmax, entmax_gradient


def depth_of(nodes: int) -> int:
    """Gives the depth of a complete tree that has this many tests."""
    return nodes.bit_length()


def path_to(leaves: Int[Array, " batch"], depth: int) -> Int[Array, "batch depth"]:
    """Gives the nodes from the root to each leaf. The bits of a leaf's number are the turns that lead to it."""
    levels = jnp.arange(depth)
    return 2**levels - 1 + (leaves[:, None] >> (depth - levels))


def leaves_reached(
    tested: Int[Array, " nodes"],
    thresholds: Float[Array, " nodes"],
    samples: Float[Array, "batch features"],
    flips: int,
) -> Int[Array, "batch walks"]:
    """Sends each sample down `flips + 1` times. Walk k takes the wrong turn at level k, and the last takes none."""
    flipped_level = jnp.append(jnp.arange(flips), -1)

    def descend(level: Array, nodes: Array) -> Array:
        values = jnp.take_along_axis(samples, _at(tested, nodes), axis=1, mode="promise_in_bounds")
        left_children = 2 * nodes + 1
        goes_right = (values < _at(thresholds, nodes)) == (level == flipped_level)
        return left_children + goes_right

    start = jnp.zeros((len(samples), flips + 1), jnp.int32)
    return jax.lax.fori_loop(0, depth_of(len(tested)), descend, start) - len(tested)


def chosen_splits(
    logits: Float[Array, "*trees nodes features"], thresholds: Float[Array, "*trees nodes features"]
) -> tuple[Int[Array, "*trees nodes"], Float[Array, "*trees nodes"]]:
    """Each node tests the feature with the largest logit, against that feature's own threshold."""
    tested = logits.argmax(axis=-1)
    return tested, jnp.take_along_axis(thresholds, tested[..., None], axis=-1)[..., 0]


@jax.custom_vjp
def route(
    logits: Float[Array, "nodes features"],
    thresholds: Float[Array, "nodes features"],
    leaves: Float[Array, "leaves outputs"],
    samples: Float[Array, "batch features"],
) -> Float[Array, "batch outputs"]:
    """Gives each sample's leaf. No gradient flows to the samples."""
    tested, chosen_thresholds = chosen_splits(logits, thresholds)
    return _at(leaves, leaves_reached(tested, chosen_thresholds, samples, flips=0)[:, 0])


class _Saved(NamedTuple):
    """What the forward pass keeps for the backward one."""

    logits: Float[Array, "nodes features"]
    thresholds: Float[Array, "nodes features"]
    leaves: Float[Array, "leaves outputs"]
    samples: Float[Array, "batch features"]
    tested: Int[Array, " nodes"]
    chosen_thresholds: Float[Array, " nodes"]
    reached: Int[Array, "batch depth+1"]


def _route_and_save(logits: Array, thresholds: Array, leaves: Array, samples: Array) -> tuple[Array, _Saved]:
    tested, chosen_thresholds = chosen_splits(logits, thresholds)
    reached = leaves_reached(tested, chosen_thresholds, samples, flips=depth_of(len(logits)))
    saved = _Saved(logits, thresholds, leaves, samples, tested, chosen_thresholds, reached)
    return _at(leaves, reached[:, -1]), saved


def _path_gradient(saved: _Saved, gradient: Float[Array, "batch outputs"]) -> tuple[Array, Array, Array, None]:
    logits, thresholds, leaves, samples, tested, chosen_thresholds, reached = saved
    depth = depth_of(len(logits))
    own = reached[:, -1:]
    path = path_to(own[:, 0], depth)
    went_right = (own >> (depth - 1 - jnp.arange(depth))) & 1

    worth = (gradient[:, None] * _at(leaves, reached)).sum(axis=-1)
    left_minus_right = (1 - 2 * went_right) * (worth[:, -1:] - worth[:, :-1])
    limits = _at(chosen_thresholds, path)
    margin = limits - jnp.take_along_axis(samples, _at(tested, path), axis=1, mode="promise_in_bounds")
    pull = left_minus_right / (2 * (1 + jnp.abs(margin)) ** 2)

    # One scatter gathers, for each node, both the sum of pulls and the sum of pulls times features.
    weighted = pull[..., None] * jnp.pad(samples, ((0, 0), (1, 0)), constant_values=1)[:, None]
    sums = jnp.zeros((len(logits), weighted.shape[-1])).at[path].add(weighted, mode="promise_in_bounds")
    logits_gradient = entmax_gradient(entmax(logits), sums[:, :1] * thresholds - sums[:, 1:])
    thresholds_gradient = sums[:, :1] * jax.nn.one_hot(tested, logits.shape[1])
    leaves_gradient = jnp.zeros_like(leaves).at[own[:, 0]].add(gradient, mode="promise_in_bounds")
    return logits_gradient, thresholds_gradient, leaves_gradient, None


route.defvjp(_route_and_save, _path_gradient)


def _at(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds")
