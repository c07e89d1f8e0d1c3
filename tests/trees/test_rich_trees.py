"""Trees with sums, ranges and linear leaves: one meaning in every form."""

import random

import jax
import numpy as np
import onnxruntime
import pytest
from exported import compiled_c, python_act

from jaxdaw.agents.tree_search.breeding import Breeder
from jaxdaw.agents.tree_search.grammar import Grammar, depth_of
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.exports.c.tree import as_c
from jaxdaw.exports.onnx_model import as_onnx
from jaxdaw.exports.python_source import as_python
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.interpreter import nodes_reached
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Split, size_of, walk
from jaxdaw.networks.trees.sparse import SparseTrees, output_count
from jaxdaw.networks.trees.text import as_text
from jaxdaw.policies.tree import TreePolicy

OBSERVED = (Box((3,), "float32", (-np.inf,), (np.inf,)), Choices((), "int64", (24,), (1,)))
NAMES = ("price", "charge", "*/ load", "hour")
DISCRETE, MULTI = Choices((), "int64", (3,), (10,)), Choices((2,), "int64", (2, 3), (0, -1))
POWER = Box((2,), "float32", (0.1, -np.inf), (4.3, np.inf))


def spaces_of(action, masked=False, action_names=()):
    return Spaces(OBSERVED, (("x",), ("hour",)), action, masked, NAMES, action_names)


def policy_of(root, spaces):
    arrays = SparseTrees.blank(1, 31, 3, output_count(spaces), 2).holding([root])
    return TreePolicy(arrays, spaces.action, 8, spaces.masked)


def bred(spaces, x):
    """A large random tree. All the trees on the way keep to the grammar."""
    grammar = Grammar(tuple(columns_of(spaces)), spaces.action, spaces.masked, 3, 2, 8)
    breeder = Breeder(grammar, x, 31, random.Random(0))
    tree = breeder.random_tree()
    for _ in range(400):
        child = breeder.mutated(tree, tree)
        tests = [node.test for node in walk(child) if isinstance(node, Split)]
        assert size_of(child) <= 31 and depth_of(child) <= 8
        assert all(len(test.terms) <= 3 and test.terms[0][1] == 1 for test in tests)
        if size_of(child) >= size_of(tree) and all(len(place.rows) for place in nodes_reached(child, x)):
            tree = child
    return tree


@pytest.mark.versions
@pytest.mark.parametrize(
    ("action", "masked"), [(DISCRETE, False), (MULTI, True), (POWER, False), (Box((), "int64", (-9,), (9,)), False)]
)
def test_every_form_gives_the_same_bits(action, masked):
    rng, spaces, count = np.random.default_rng(0), spaces_of(action, masked), 3000
    x = np.column_stack([rng.normal([0, 300, 0], [1, 20, 1e-3], (count, 3)), rng.integers(1, 25, count)])
    policy = policy_of(bred(spaces, x[:500]), spaces)
    forest = policy.forest(spaces)
    # Each row is moved to within a few bits of a test that it meets, where a fused or wider sum would differ.
    for _, node, rows in list(nodes_reached(forest.trees[0], x)):
        if isinstance(node, Split) and isinstance(node.test, Below) and len(node.test.terms) > 1:
            rows, ((first, _), *others) = rows[rng.random(len(rows)) < 0.3], node.test.terms
            x[rows, first] = node.test.limit - sum(weight * x[rows, column] for column, weight in others)
    x, masks = np.float32(x), rng.random((count, spaces.mask_size)) < 0.6 if masked else None
    percept = Percept((x[:, :3], np.int32(x[:, 3])), masks, None, None)
    expected = np.asarray(jax.jit(lambda policy: action.from_agent(policy(None, percept, None)[1]))(policy))
    assert forest.nodes > 15 and forest.has_sums and len(np.unique(expected, axis=0)) > 2

    act = python_act(as_python(forest))
    found = [act({"x": row[:3], "hour": row[3]}, *([masks[i]] if masked else [])) for i, row in enumerate(x)]
    np.testing.assert_array_equal(found, expected)

    feed = {"observation.x": x[:, :3], "observation.hour": np.int64(x[:, 3])} | (
        {"action_mask": masks} if masked else {}
    )
    session = onnxruntime.InferenceSession(as_onnx(policy, spaces, ""))
    np.testing.assert_array_equal(session.run(["action"], feed)[0], expected)

    act, found = compiled_c(as_c(forest), "-O3", "-march=native", "-ffp-contract=fast"), np.zeros_like(expected)
    for index, row in enumerate(x):
        arguments = [row.ctypes, *([masks[index].ctypes] if masked else [])]
        if action is DISCRETE:
            found[index] = act(*arguments)
        else:
            act(*arguments, found[index : index + 1].ctypes)
    np.testing.assert_array_equal(found, expected)


def test_a_tree_reads_in_raw_units_and_counts_its_constants():
    spaces = spaces_of(Box((1,), "float32", (-3.0,), (3.0,)), action_names=("power",))
    linear = Leaf((0.5,), (((0, -2.0), (1, 1.0)),), 0.695)
    evening = Split(Among(3, 17, 21), Leaf((-3.0,), share=0.3), linear)
    policy = policy_of(Split(Below(((0, 1.0), (1, -0.4)), 0.2), Leaf((0.3,), share=0.005), evening), spaces)
    forest = policy.forest(spaces)
    assert as_text(forest).splitlines() == [
        "if price - 0.4 * charge < 0.2:",
        "    power = 0.3  [under 1% of steps]",
        "else:",
        "    if hour is 17 to 21:",
        "        power = -3.0  [30% of steps]",
        "    else:",
        "        power = 0.5 - 2.0 * price + charge  [69% of steps]",
        "Actions are clipped to their bounds.",
    ]
    assert (forest.nodes, forest.numbers) == (5, 2 + 1 + 2 + 1 + 3)
    rows = [(0, 0, 1), (1, 1, 17), (1, 1, 21), (1, 1, 22), (9, 0, 16)]
    act = python_act(as_python(forest))
    assert [act({"x": [a, b, 0], "hour": hour}) for a, b, hour in rows] == [[np.float32(0.3)], [-3], [-3], [-0.5], [-3]]


def test_a_masked_leaf_reads_as_an_order():
    spaces = spaces_of(DISCRETE, True, ("buy", "hold", "sell"))
    forest = policy_of(Leaf((1.0, 0.0, 2.0)), spaces).forest(spaces)
    assert (as_text(forest), forest.numbers) == ("first allowed of sell, buy, hold\n", 3)


def test_a_test_that_an_earlier_answer_decides_is_not_shown():
    def shown(first, second, answer):
        inner = Split(second, Leaf((10.0,)), Leaf((11.0,)))
        root = Split(first, *[inner, Leaf((12.0,))][:: 1 if answer else -1])
        forest = policy_of(root, spaces_of(DISCRETE)).forest(spaces_of(DISCRETE))
        return [node.values[0] for node in walk(forest.trees[0]) if isinstance(node, Leaf) and node.values != (12,)]

    low, high, wide = Below(((0, 1.0),), 1.0), Below(((0, 1.0),), 2.0), Below(((0, 1.0), (1, 2.0)), 2.0)
    assert [shown(low, x, True) for x in (low, high, wide)] == [[10], [10], [10, 11]]
    assert [shown(high, low, True), shown(high, low, False), shown(low, high, False)] == [[10, 11], [11], [10, 11]]
    hours = [Among(3, 5, 9), Among(3, 6, 9), Among(3, 4, 9), Among(3, 10, 12), Among(3, 9, 12)]
    assert [shown(hours[0], x, True) for x in hours] == [[10], [10, 11], [10], [11], [10, 11]]
    assert [shown(hours[0], x, False) for x in hours] == [[11], [11], [10, 11], [10, 11], [10, 11]]
