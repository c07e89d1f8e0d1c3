"""The form that every trained tree takes in a policy: one test at each node, in the units of raw observations."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdaw.core.spaces import Observation, Space
from jaxdaw.networks.trees.features import features_of
from jaxdaw.networks.trees.routing import depth_of


class HardTrees(eqx.Module):
    tested: Int[Array, "trees nodes"]
    thresholds: Float[Array, "trees nodes"]
    children: Int[Array, "trees nodes 2"]
    """Where samples below the threshold go, then the others. A leaf's are both itself."""
    values: Float[Array, "trees nodes outputs+1"]
    """Each leaf's outputs, then its tree's vote."""
    spaces: tuple[Space, ...] = eqx.field(static=True)
    depth: int = eqx.field(static=True)
    per_action: bool = eqx.field(static=True, default=False)
    """Whether each tree gives one output of its own, in place of voting."""

    @staticmethod
    def complete(
        tested: Int[Array, "trees splits"],
        thresholds: Float[Array, "trees splits"],
        leaves: Float[Array, "trees splits+1 payload"],
        spaces: tuple[Space, ...],
    ) -> "HardTrees":
        """Builds them from complete trees, whose nodes are numbered breadth first."""
        trees, splits = tested.shape
        nodes = jnp.arange(2 * splits + 1)[:, None]
        children = jnp.where(nodes < splits, 2 * nodes + jnp.array([1, 2]), nodes)
        room_for_leaves = ((0, 0), (0, splits + 1))
        return HardTrees(
            tested=jnp.pad(tested, room_for_leaves),
            thresholds=jnp.pad(thresholds, room_for_leaves),
            children=jnp.stack([children] * trees),
            values=jnp.pad(leaves, ((0, 0), (splits, 0), (0, 0))),
            spaces=spaces,
            depth=depth_of(splits),
        )

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        samples = features_of(self.spaces, observation)

        def reach(tested: Array, thresholds: Array, children: Array, values: Array) -> Array:
            roots = jnp.zeros((len(samples), 1), jnp.int32)
            leaves, _ = descend(tested, thresholds, children, samples, starts=roots, depth=self.depth)
            return values[leaves[:, 0]]

        reached = jax.vmap(reach)(self.tested, self.thresholds, self.children, self.values)
        return reached[..., 0].T if self.per_action else vote(reached)


def descend(
    tested: Int[Array, " nodes"],
    thresholds: Float[Array, " nodes"],
    children: Int[Array, "nodes 2"],
    samples: Float[Array, "batch features"],
    starts: Int[Array, "batch walks"],
    depth: int,
) -> tuple[Int[Array, "batch walks"], Int[Array, "depth batch walks"]]:
    """Sends each sample down from each of its `starts`. Gives the leaves reached, and the nodes on the way."""

    def step(nodes: Array, _: None) -> tuple[Array, Array]:
        below = jnp.take_along_axis(samples, tested[nodes], axis=1, mode="clip") < thresholds[nodes]
        return children[nodes, 1 - below], nodes

    return jax.lax.scan(step, starts, length=depth)


def vote(reached: Float[Array, "trees batch payload"]) -> Float[Array, "batch payload-1"]:
    """Averages the trees' outputs, weighted by the softmax of their votes, which come last in each payload."""
    return (jax.nn.softmax(reached[..., -1:], axis=0) * reached[..., :-1]).sum(axis=0)
