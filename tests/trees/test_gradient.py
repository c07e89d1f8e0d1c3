import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dense_tree import dense_route, sorted_entmax
from helpers import close, quickly

import jaxdaw
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser, RunningMeanStd
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Box, Choices
from jaxdaw.networks.trees.entmax import entmax
from jaxdaw.networks.trees.routing import route
from jaxdaw.networks.trees.sympol import SympolTrees

KEY = jax.random.key(0)


def box(size):
    return Box((size,), "float32", (-np.inf,), (3.0,))


@quickly
def trained_and_raw_outputs(model, normaliser, observation):
    return model(normaliser(observation)), model.hardened(normaliser)(observation)


def sympol(spaces, settings):
    return jax.device_get(quickly(lambda: SympolTrees(spaces, 2, settings, KEY))())


@pytest.mark.parametrize("features", [48, 49, 30_000])
def test_entmax_of_many_features_is_right_and_needs_no_square_of_memory(features):
    logits = np.float32([[0], [0.01], [1], [100]]) * np.random.default_rng(0).normal(size=features).astype(np.float32)
    compiled = jax.jit(entmax).lower(logits).compile()
    close(compiled(logits), quickly(sorted_entmax)(logits), 1e-6)
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * logits.nbytes


def test_entmax_by_hand():
    close(quickly(entmax)(np.float32([[1, 0], [2, 0], [5, 5]])), [[0.8307, 0.1693], [1, 0], [0.5, 0.5]], 1e-4)
    close(quickly(entmax)(np.float32([1, 0.5, -1, -2, -1e9])), [0.6740, 0.3260, 0, 0, 0], 1e-4)


@pytest.mark.parametrize(("depth", "features"), [(1, 1), (3, 6), (7, 4)])
def test_the_path_gradient_equals_the_dense_one(depth, features):
    normal = np.random.default_rng(depth).normal
    shapes = [(2**depth - 1, features)] * 2 + [(2**depth, 3), (64, features), (64, 3)]
    *weights, samples, targets = (np.float32(normal(size=shape)) for shape in shapes)

    def gradient(forward):
        return jax.jit(jax.value_and_grad(lambda w: ((forward(*w, samples) - targets) ** 2).mean()))(weights)

    path, dense = gradient(route), gradient(dense_route)
    jax.tree.map(lambda a, b: close(a, b, 1e-6), path, dense)
    assert np.abs(path[1][1]).max() > 1e-3


def test_a_tie_goes_right():
    outputs = quickly(route)(*map(np.float32, [[[0]], [[1]], [[10], [20]], [[0.5], [1], [2]]]))
    assert np.ravel(outputs).tolist() == [10, 20, 20]


def test_an_ensemble_votes_and_each_tree_keeps_to_its_features():
    model = sympol((box(20),), jaxdaw.Tree(depth=3, trees=4))
    samples = np.float32(np.random.default_rng(0).normal(0, 0.1, (50, 20)))
    assert model.visible.sum(axis=-1).ravel().tolist() == [16] * 4

    def dense(model):
        reached = []
        for tree, seen in enumerate(subsets):
            payload = jnp.concatenate([model.leaves[tree], model.votes[tree]], axis=1)
            splits = model.feature_logits[tree][:, seen], model.thresholds[tree][:, seen]
            reached.append(dense_route(*splits, payload, samples[:, seen]))
        reached = jnp.stack(reached)
        return jnp.sin((jax.nn.softmax(reached[..., 2:], axis=0) * reached[..., :2]).sum(0)).sum()

    subsets = [np.flatnonzero(visible) for visible in model.visible]
    ours = jax.jit(jax.value_and_grad(lambda model: jnp.sin(model((samples,))).sum()))(model)
    jax.tree.map(close, ours, jax.jit(jax.value_and_grad(dense))(model))


def test_raw_units_change_no_output():
    """The wide spread puts some thresholds beyond the normaliser's clip."""
    spaces = (box(2), Choices((), "int64", (3,), (5,)))
    model = sympol(spaces, jaxdaw.Tree(depth=9))
    normaliser = Normaliser((RunningMeanStd(np.float32(9), np.float32([3, -1]), np.float32([0.25, 4])), None))
    observation = (np.float32(np.random.default_rng(0).normal(0, 10, (2000, 2))), np.int32(5 + np.arange(2000) % 3))
    for spread in (120, 5):
        spread_out = jax.tree.map(lambda weights, spread=spread: spread * weights, model)
        trained, raw = trained_and_raw_outputs(spread_out, normaliser, observation)
        close(raw, trained)
        assert len(np.unique(trained, axis=0)) > 3


def test_a_constant_feature_keeps_its_side_in_raw_units():
    model, observation = sympol((box(1),), jaxdaw.Tree(depth=4)), (np.float32([[5000]]),)
    normaliser = Normaliser((quickly(lambda rows: RunningMeanStd.empty((1,)).including(rows))(observation[0]),))
    trained, raw = jax.device_get(trained_and_raw_outputs(model, normaliser, observation))
    assert (raw == trained).all() and (trained != model.leaves[0, -1]).all()


def test_each_group_has_its_own_rate_and_only_some_decay():
    settings = jaxdaw.Tree(depth=2, threshold_rate=0.1, feature_rate=0.2, leaf_rate=0.3, vote_rate=0.4)
    model = sympol((box(2),), settings)
    optimiser = ScheduledOptimiser.of(jaxdaw.Optimiser(weight_decay=0.5), {}, settings)

    @quickly
    def step(model):
        return optimiser.step(model, optimiser.init(model), jax.tree.map(jnp.sin, model), Clock(jnp.int32(0), 1, 9))[0]

    @quickly
    def adamw_step(weights, rate, decay):
        reference = optax.adamw(rate, weight_decay=decay)
        return weights + reference.update(jnp.sin(weights), reference.init(weights), weights)[0]

    moved = step(model)
    for name, rate, decay in [
        ("thresholds", 0.1, 0),
        ("feature_logits", 0.2, 0.5),
        ("leaves", 0.3, 0.5),
        ("votes", 0.4, 0),
    ]:
        close(getattr(moved, name), adamw_step(getattr(model, name), rate, float(decay)))
