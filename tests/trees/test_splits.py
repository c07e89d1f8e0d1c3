import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import close, quickly
from scipy.special import log_softmax

import jaxdaw
from jaxdaw.agents.ppo import splits
from jaxdaw.agents.ppo.state import Samples
from jaxdaw.core.normalisation import Normaliser, RunningMeanStd
from jaxdaw.core.spaces import Box, Choices
from jaxdaw.core.steps import Percept, RecurrentInput
from jaxdaw.networks.trees.sympol import SympolTrees
from jaxdaw.policies.actor import Actor, ActorPolicy
from jaxdaw.replay.table import Table

PLANE = Box((2,), "float32", (-9.0,), (9.0,))
THRUST = Box((1,), "float32", (-1.0,), (1.0,))
THREE = Choices((), "int32", (3,), (0,))


def actor_of(space, **weights):
    """An actor whose trees have these weights, and whose continuous actions have a deviation of 2."""
    trees, leaves, outputs = np.shape(weights["leaves"])
    settings = jaxdaw.Tree(depth=leaves.bit_length() - 1, trees=trees, branch_values="branches" in weights)
    shapes = jax.eval_shape(lambda: Actor(SympolTrees((PLANE,), outputs, settings, jax.random.key(0)), space, 2))
    actor = jax.tree.map(lambda shape: np.full(shape.shape, np.log(2), np.float32), shapes)
    arrays = [np.float32(each) for each in weights.values()]
    return eqx.tree_at(lambda actor: [getattr(actor.model, name) for name in weights], actor, arrays)


def samples_of(observations, actions, advantages, mask=None):
    zeros = np.zeros(len(actions), np.float32)
    percept = Percept((np.float32(observations),), mask, zeros, zeros > 0)
    return Samples(RecurrentInput(percept, actions), actions, zeros, zeros, np.float32(advantages))


def test_a_leaf_adds_up_the_branches_above_it_in_training_and_in_the_plain_tree():
    model = actor_of(
        THRUST,
        feature_logits=[[[1, 0], [0, 1], [0, 1]]],
        thresholds=np.zeros((1, 3, 2)),
        leaves=[[[1], [2], [3], [4]]],
        branches=[[[100], [10], [20]]],
    ).model
    corners = (np.float32([[-1, -1], [-1, 1], [1, -1], [1, 1]]),)
    unscaled = Normaliser((None,))
    both = quickly(lambda model: (model(corners), model.hardened(unscaled)(corners)))(model)
    close(both, 2 * [[[111], [112], [123], [124]]])


def behind(actor, mean, std):
    moments = RunningMeanStd(np.float32(9), np.float32([mean, 0]), np.float32([std**2, 1]))
    return ActorPolicy(actor, Normaliser((moments,)))


@quickly
def checked_in_two_blocks(old, new, samples, allowed):
    worth = splits.rollout_worth(old, new, Table.of(samples), blocks=2, block_rows=2)
    return worth, splits.checked(old, new, worth, allowed)


@pytest.mark.parametrize(("allowed", "feature", "is_moved"), [(0.9, 0, False), (1.1, 0, True), (2.1, 1, True)])
@pytest.mark.parametrize(("threshold", "mean", "std", "restored"), [(1.5, 0, 1, 0), (0.25, 1, 2, -0.5)])
def test_a_change_stands_only_if_it_loses_no_more_than_is_allowed(
    allowed, feature, is_moved, threshold, mean, std, restored
):
    """In raw units the threshold goes from 0 to 1.5, by learning alone or mostly because the statistics move."""
    leaves = [[[-2], [2]]]
    old = actor_of(THRUST, feature_logits=[[[1, 0]]], thresholds=[[[0, 0]]], leaves=leaves)
    new = actor_of(THRUST, feature_logits=[[[0, 1]]], thresholds=[[[threshold, 0]]], leaves=leaves)
    # Either leaf gives the action 0 the same density, so nothing is gained. Between them, the divergence is 2. The new
    # threshold turns both samples of the second block, and the new feature turns all four.
    samples = samples_of([[-1, 1], [-1, 1], [1, -1], [1, -1]], np.zeros((4, 1), np.float32), [1, -1, 1, -1])
    worth, actor = checked_in_two_blocks(behind(old, 0, 1), behind(new, mean, std), samples, allowed)
    close(worth, [[[-1]], [[-2]]])
    assert np.argmax(actor.model.feature_logits) == feature
    close(actor.model.thresholds, [[[threshold if is_moved else restored, 0]]])


def test_a_changes_worth_is_that_of_a_tree_with_that_change_alone():
    rng = np.random.default_rng(0)
    old, new = (
        {"feature_logits": rng.normal(size=(2, 7, 2)), "thresholds": rng.normal(size=(2, 7, 2)) / 2} for _ in range(2)
    )
    leaves = rng.normal(size=(2, 8, 3))
    observations, actions, advantages = rng.normal(size=(64, 2)), rng.integers(3, size=(64, 1)), rng.normal(5, 3, 64)
    mask = (rng.random((64, 3)) < 0.7) | (np.arange(3) == actions)
    actors = [actor_of(THREE, **weights, leaves=leaves) for weights in (old, new)]
    worth = quickly(splits.worth_of_changes)(*actors, samples_of(observations, actions, advantages, mask))

    def log_probs(tree, logits, thresholds):
        nodes = np.zeros(64, int)
        for _ in range(3):
            tested = logits[nodes].argmax(-1)
            nodes = 2 * nodes + 1 + (observations[np.arange(64), tested] >= thresholds[nodes, tested])
        return log_softmax(np.where(mask, leaves[tree, nodes - 7], -1e9), axis=-1)

    for tree, node in np.ndindex(2, 7):
        before = log_probs(tree, old["feature_logits"][tree], old["thresholds"][tree])
        for found, changed in [(worth.threshold, ["thresholds"]), (worth.feature, list(new))]:
            weights = {name: array[tree].copy() for name, array in old.items()}
            for name in changed:
                weights[name][node] = new[name][tree, node]
            log_ratios = log_probs(tree, *weights.values()) - before
            ratio = np.exp(np.take_along_axis(log_ratios, actions, 1))[:, 0]
            gain = (advantages - advantages.mean()) / advantages.std() * (np.minimum(ratio, 3) - 1)
            divergence = -(np.exp(before) * log_ratios).sum(-1)
            close(found[tree, node], (10 * gain - divergence).mean(), 1e-4)
    assert np.count_nonzero(worth.feature) > 7
