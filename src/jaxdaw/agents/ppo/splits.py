"""A trust region for the tests of a hard tree, which PPO's clip does not give them.

The smallest step can change the feature that a node tests, and send its samples to leaves that act quite differently.
Their ratios are then far from 1, where the clipped objective has no gradient to bring them back. So the nodes keep
their features during a round. When it ends, each node's change is tried on the whole rollout, and undone if it moves
the policy far for little gain.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdaw.agents.ppo.state import Samples
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.networks.trees.features import raw_units, signed_features
from jaxdaw.networks.trees.routing import depth_of, leaves_reached, path_to
from jaxdaw.policies.actor import ActorPolicy
from jaxdaw.replay.table import Table

Splits = tuple[Int[Array, "*trees nodes"], Float[Array, "*trees nodes"]]
"""The feature that each node tests, and its threshold."""
TreeActor = Any
"""An `Actor` whose model is `SympolTrees`."""

# A gain of one standard deviation of the advantages pays for this much KL divergence.
_KL_PER_GAIN = 10
# A larger ratio rests on too rare an action to count in full.
_MOST_RATIO = 3
# A node that keeps its feature has that feature's logit raised this far above the others.
_LEAD = 1e-3


class Worth(NamedTuple):
    """For each node, what one change would gain, less the KL divergence by which it would move the policy."""

    threshold: Float[Array, "trees nodes"]
    """The node takes the new threshold of its old feature."""
    feature: Float[Array, "trees nodes"]
    """The node takes its new feature."""


def allowance(split_kl: float, clock: Clock) -> Float[Array, ""]:
    """Returns the worth that a change may lose. A young tree must try shapes, and an old one has no time to recover."""
    return split_kl * clock.ramp(1.0, 0.0) ** 3


def with_features_of(source: TreeActor, actor: TreeActor) -> TreeActor:
    """Returns `actor`, with nodes that test the features which those of `source` do."""
    return eqx.tree_at(lambda each: each.model.feature_logits, actor, source.model.feature_logits)


def checked(old: ActorPolicy, new: ActorPolicy, worth: Worth, allowed: Float[Array, ""]) -> TreeActor:
    """Returns the actor of `new`, without the changes to the tests of `old` that lose more worth than is `allowed`."""
    before = _rescaled(old, new.normaliser).model
    after: Any = new.actor.model
    old_features, _ = before.splits()
    new_features, _ = after.splits()
    was_tested = jax.nn.one_hot(old_features, after.thresholds.shape[-1], dtype=bool)

    keeps_threshold = worth.threshold < -allowed
    thresholds = jnp.where(keeps_threshold[..., None] & was_tested, before.thresholds, after.thresholds)

    keeps_feature = (old_features != new_features) & (worth.feature < -allowed)
    # The other logits keep what they have learned, so that another feature may be tried next.
    leading = after.feature_logits.max(axis=-1, keepdims=True) + _LEAD
    logits = jnp.where(keeps_feature[..., None] & was_tested, leading, after.feature_logits)
    return eqx.tree_at(lambda each: (each.model.feature_logits, each.model.thresholds), new.actor, (logits, thresholds))


def rollout_worth(old: ActorPolicy, new: ActorPolicy, samples: Table, blocks: Any, block_rows: int) -> Worth:
    """Returns the mean worth of the changes that `new` makes to the tests of `old`, which collected the `samples`."""
    # Running statistics move every threshold in raw units, so that is part of the change.
    changed = _rescaled(new, old.normaliser)

    def add_block(block: Int[Array, ""], total: Worth) -> Worth:
        worth = worth_of_changes(old.actor, changed, samples.read_block(block, block_rows))
        return jax.tree.map(lambda so_far, added: so_far + added / blocks, total, worth)

    zeros = jnp.zeros(changed.model.thresholds.shape[:2])
    return jax.lax.fori_loop(0, blocks, add_block, Worth(zeros, zeros))


def worth_of_changes(old: TreeActor, new: TreeActor, samples: Samples) -> Worth:
    """Tries each change alone, between the new leaves. A tree of an ensemble is judged as if it acted by itself."""
    features = signed_features(old.model.spaces, samples.inputs.percept.observation)

    def worth_in_tree(tree: tuple[Float[Array, "leaves outputs"], Splits, tuple[Splits, Splits]]) -> Worth:
        outputs, (tested, thresholds), changes = tree
        depth = depth_of(len(tested))
        reached = leaves_reached(tested, thresholds, features, flips=depth)
        path = path_to(reached[:, -1], depth)
        turning = _worth_of_turning(new, samples, own=outputs[reached[:, -1]], others=outputs[reached[:, :-1]])
        went_left = _goes_left((tested, thresholds), features, path)

        def worth_of(change: Splits) -> Float[Array, " nodes"]:
            turns = _goes_left(change, features, path) != went_left
            return jnp.zeros(len(tested)).at[path].add(turns * turning) / len(features)

        return Worth(*map(worth_of, changes))

    changes = (with_features_of(old, new).model.splits(), new.model.splits())
    return jax.lax.map(worth_in_tree, (new.model.outputs(), old.model.splits(), changes))


def _goes_left(splits: Splits, features: Float[Array, "batch features"], path: Int[Array, "batch depth"]) -> Array:
    tested, thresholds = splits
    return jnp.take_along_axis(features, tested[path], axis=1) < thresholds[path]


def _worth_of_turning(
    actor: TreeActor, samples: Samples, own: Float[Array, "batch outputs"], others: Float[Array, "batch depth outputs"]
) -> Float[Array, "batch depth"]:
    """Returns the worth of sending each sample the other way at each level, where it would get one of `others`."""
    mask = samples.inputs.percept.action_mask
    policy = actor.distribution(own, mask)
    advantage = (samples.advantage - samples.advantage.mean()) / (samples.advantage.std() + 1e-8)

    def worth_of(other: Float[Array, "batch outputs"]) -> Float[Array, " batch"]:
        turned = actor.distribution(other, mask)
        ratio = jnp.exp(turned.log_prob(samples.action) - policy.log_prob(samples.action))
        gain = advantage * (jnp.minimum(ratio, _MOST_RATIO) - 1)
        return _KL_PER_GAIN * gain - policy.kl_divergence(turned)

    return jax.vmap(worth_of, in_axes=1, out_axes=1)(others)


def _rescaled(policy: ActorPolicy, normaliser: Normaliser) -> TreeActor:
    """Returns an actor that, behind `normaliser`, has the thresholds in raw units that `policy` has."""
    model: Any = policy.actor.model
    centre, width, _ = raw_units(model.spaces, policy.normaliser)
    new_centre, new_width, _ = raw_units(model.spaces, normaliser)
    thresholds = model.thresholds * (width / new_width) + (centre - new_centre) / new_width
    return eqx.tree_at(lambda each: each.model.thresholds, policy.actor, thresholds)
