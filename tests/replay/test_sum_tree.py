import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from hypothesis import given
from hypothesis import strategies as st

from jaxdaw.replay.distinct import sample_distinct
from jaxdaw.replay.sum_tree import SumTree

KEY = jax.random.key(0, impl="philox4x32")
set_slots, draw = jax.jit(SumTree.set), jax.jit(SumTree.sample, static_argnums=2)


def tree_of(priorities):
    return set_slots(SumTree.empty(len(priorities)), jnp.arange(len(priorities)), jnp.array(priorities, jnp.float32))


@given(st.lists(st.lists(st.tuples(st.integers(0, 4999), st.integers(0, 99)), min_size=3, max_size=3), max_size=9))
def test_sums_and_maxima_follow_the_leaves_exactly(writes):
    tree, allowed = SumTree.empty(5000), {}
    for write in writes:
        write = [*write, (write[0][0], 7)]
        indices, priorities = zip(*write, strict=True)
        tree = set_slots(tree, np.array(indices), np.float32(priorities))
        allowed |= {index: {p for s, p in write if s == index} for index in indices}
    leaves = np.ravel(tree.leaves)
    assert all(leaves[index] in options for index, options in allowed.items())
    assert tree.total == leaves.sum() == sum(leaves[index] for index in allowed)
    assert tree.largest == leaves.max()


def test_a_million_updates_leave_no_drift():
    def update(tree, key):
        slot_key, priority_key = jax.random.split(key)
        indices = jax.random.randint(slot_key, (100,), 0, 3000)
        return tree.set(indices, 10 ** jax.random.uniform(priority_key, (100,), minval=-6, maxval=3)), None

    tree, _ = jax.lax.scan(update, SumTree.empty(5000), jax.random.split(KEY, 10_000))
    np.testing.assert_allclose(tree.total, np.asarray(tree.leaves, float).sum(), rtol=1e-6)
    tree = set_slots(tree, jnp.arange(3000), jnp.full(3000, 1e-6))
    np.testing.assert_allclose(tree.total, 3e-3, rtol=1e-5)
    assert draw(tree, KEY, 100_000).max() == 2999


def distinct(tree, key, count):
    return sample_distinct(tree, key, count, SumTree.sample, SumTree.set_aside)


@pytest.mark.parametrize("priorities", [[1, 2, 3, 4], [1, 2, 0, 30]])
def test_drawing_without_replacement_is_successive_sampling(priorities):
    tree, p = tree_of(priorities), np.array(priorities) / sum(priorities)
    pairs = np.asarray(jax.jit(jax.vmap(lambda key: distinct(tree, key, 2)[1]))(jax.random.split(KEY, 30_000)))
    for first, second in itertools.product(range(4), repeat=2):
        expected = 0 if first == second else p[first] * p[second] / (1 - p[first])
        close((pairs == (first, second)).all(axis=1).mean(), expected, 0.008)


def test_heavy_slots_cannot_crowd_out_a_whole_sample():
    priorities = 10.0 ** np.linspace(-15, 15, 40)
    tree, indices = jax.jit(distinct, static_argnums=2)(tree_of(priorities), KEY, 40)
    assert sorted(indices.tolist()) == list(range(40))
    np.testing.assert_allclose(tree.get(indices), priorities[indices], rtol=1e-6)
