"""A plant's choices are shown and shipped as its log has them."""

import jax
import numpy as np
import pytest

from jaxdaw.core.policy_state import PolicyState
from jaxdaw.core.spaces import Added, Box, Spaces
from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.exports.c.tree import as_c
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.verifying import compare
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Split, forest_of
from jaxdaw.networks.trees.sparse import SparseTrees
from jaxdaw.networks.trees.text import as_text
from jaxdaw.policies.tree import TreePolicy
from jaxdaw.runs.offline.records import record_of, signals_of


def signals_with(words=None, **actions):
    plant = Plant(actions={name: name for name in actions}, states={"temp": "T"}, reward="temp")
    values = {name: np.resize(each, 60) for name, each in actions.items()} | {"temp": np.arange(60)}
    log = PlantLog.from_arrays(plant, values, words=words)
    return signals_of(log, record_of(log))


def spaces_of(signals):
    temp = Box((1,), "float32", (-np.inf,), (np.inf,))
    return Spaces((temp,), ((),), signals.action_space, feature_names=("temp",), action_names=signals.action_names)


@pytest.mark.parametrize(
    ("actions", "words", "written"),
    [
        ({"fan": [0, 50, 100]}, None, [["0", "50", "100"]]),
        ({"fan": [0, 2, 4]}, None, [["0", "2", "4"]]),
        ({"fan": [0.5, 1450.5]}, None, [["0.5", "1450.5"]]),
        ({"fan": [1, 2], "pump": [0, 12345]}, None, [["1", "2"], ["0", "12345"]]),
        ({"fan": [0, 1], "pump": [0, 0.25]}, {"fan": ("OFF", "ON")}, [["OFF", "ON"], ["0", "0.25"]]),
        ({"fan": [0]}, {"fan": ("ON",)}, [["ON"]]),
    ],
)
def test_the_choices_are_the_logged_ones_as_they_were_written(actions, words, written):
    signals = signals_with(words, **actions)
    choices = enumerate(signals.action_space.values)
    assert [[signals.written(place, value) for value in values] for place, values in choices] == written


@pytest.mark.parametrize(
    ("levels", "leaves"), [([0, 50, 100], ["50", "100"]), ([0, 0.5, 2], ["fan = 0.5", "fan = 2.0"])]
)
def test_a_searched_tree_gives_the_logs_numbers_and_not_their_places(levels, leaves):
    spaces = spaces_of(signals_with(fan=levels))
    root = Split(Below(((0, 1.0),), 0.25), Leaf((1,)), Leaf((2,)))
    tree = jax.device_put(SparseTrees.blank(1, 3, 1, 1, 0).holding([root]))
    policy = TreePolicy(tree, spaces.action, depth=1, masked=False)
    forest = policy.forest(spaces)
    assert as_text(forest) == "if temp < 0.25:\n    {}\nelse:\n    {}\n".format(*leaves)
    for format, write in {"c": as_c, "python": as_python}.items():
        assert "agrees" in compare(policy, spaces, [], format, write(forest))


def test_a_tree_asks_about_an_earlier_action_by_its_word():
    own = spaces_of(signals_with({"fan": ("OFF", "LOW", "HIGH"), "door": ("SHUT", "OPEN")}, fan=[0, 1, 2], door=[0, 1]))
    spaces = PolicyState(own, Added(1, ("temp",), (), 1.0, lags=2, rate_limit=())).spaces
    fan, door = map(spaces.feature_names.index, ["previous(action[0], 2)", "previous(action[1])"])
    inner = Split(Among(door, 1, 1), Leaf((0, 0)), Leaf((1, 1)))
    text = as_text(forest_of(Split(Among(fan, 1, 2), inner, Leaf((2, 0))), spaces))
    assert text.startswith(
        "if previous(action[0], 2) is LOW or HIGH:\n    if previous(action[1]) is OPEN:\n        OFF, SHUT"
    )
