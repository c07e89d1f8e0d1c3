"""A loaded policy and its Python, C and ONNX forms take the same observations, under the same names."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
from exported import compiled_c, python_act
from helpers import ROOT, close
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import jaxdaw
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.exports.c.tree import as_c
from jaxdaw.exports.onnx_model import as_onnx
from jaxdaw.exports.python_source import as_python
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.policies.actor import Actor, ActorPolicy
from jaxdaw.policies.loaded import LoadedPolicy

NO_ACTION, LARGEST = -(2**31), float(np.finfo(np.float32).max)
PARTS = {
    "speed": Box((2, 3), "float32", (-1.0,), (1.0,)),
    "gear": Choices((), "int64", (3,), (0,)),
    "dials": Choices((3,), "int64", (2, 2, 4), (-1, -1, 5)),
    "bytes": Box((2,), "uint8", (0.0,), (9.0,)),
    "signed": Box((1,), "int8", (-1.0,), (1.0,)),
    "on": Box((1,), "bool", (0.0,), (1.0,)),
}
GOOD = {"speed": np.zeros((2, 3)), "gear": 1, "dials": [0, -1, 8], "bytes": [0, 9], "signed": [0], "on": [True]}
DISCRETE = Choices((), "int64", (3,), (-1,))
ACTIONS = {
    "discrete": (DISCRETE, 1),
    "voted": (Choices((2,), "int64", (2, 3), (0, -1)), 2),
    "floats": (Box((2,), "float32", (-4.0,), (4.0,)), 1),
    "whole": (Box((1,), "int32", (-9.0,), (9.0,)), 2),
}
VALID = [
    {"speed": np.full((2, 3), 50.0)},
    {"speed": np.full((2, 3), -LARGEST)},
    {"gear": 0},
    {"gear": 2.0},
    {"dials": [-1, 0, 5]},
    {"bytes": [255.0, 0]},
    {"signed": [-128]},
    {"on": [0]},
]
INVALID = [
    *({"speed": [[0, 0, 0], [0, 0, bad]]} for bad in (np.nan, np.inf, -np.inf, 1e39)),
    *({"gear": bad} for bad in (7, 3, -1, 2**32 + 1, -(2**40), 1.5, np.nan, np.inf)),
    *({"dials": bad} for bad in ([1, 0, 5], [0, 1, 5], [0, 0, 4], [0, 0, 9], [0, -0.5, 5])),
    *({"bytes": [0, bad]} for bad in (0.9, 256, -1, np.nan)),
    {"signed": [128]},
    {"on": [2]},
]


def spaces_of(parts, action, **fields):
    return Spaces(tuple(parts.values()), tuple((key,) for key in parts), action, **fields)


def tree_policy(spaces, tested, thresholds, leaves):
    """Complete trees, from a list for each tree."""
    trees = HardTrees.complete(np.int32(tested), np.float32(thresholds), np.float32(leaves), spaces.observation)
    return ActorPolicy(Actor(trees, spaces.action, 1.0), Normaliser((None,) * len(spaces.observation)))


def in_c(act, action, x, *mask):
    found = np.zeros(action.shape, np.int32 if isinstance(action, Choices) else np.float32)
    if not action.shape:
        return act(x.ctypes, *mask)
    act(x.ctypes, *mask, found.ctypes)
    return found


def feed(session, observation):
    """A part that is not whole stays a float, which ONNX's types then refuse."""

    def typed(value, kind):
        array = np.float64(value)[None]
        return (
            np.int64(array) if "int" in kind and np.isfinite(array).all() and not (array % 1).any() else single(array)
        )

    return {x.name: typed(observation[x.name.removeprefix("observation.")], x.type) for x in session.get_inputs()}


def single(numbers):
    with np.errstate(over="ignore"):
        return np.float32(numbers)


@pytest.mark.parametrize("kind", ACTIONS)
def test_an_invalid_observation_gets_no_action_in_any_form(kind):
    (action, trees), rng = ACTIONS[kind], np.random.default_rng(3)
    spaces = spaces_of(PARTS, action)
    leaves = rng.normal(size=(trees, 4, flat_width(action) + 1))
    policy = tree_policy(spaces, [[7, 0, 0]] * trees, [[0.5, -1, 1]] * trees, leaves)
    loaded, python = LoadedPolicy(policy, spaces), python_act(as_python(policy.forest(spaces)))
    session = onnxruntime.InferenceSession(as_onnx(policy, spaces, ""))
    builds = [compiled_c(as_c(policy.forest(spaces)), *options) for options in ([], ["-O2", "-ffast-math"])]

    def from_c(observation):
        x = single(np.concatenate([np.ravel(part) for part in observation.values()]))
        return [in_c(act, action, x) for act in builds]

    actions = [loaded(GOOD | change) for change in VALID]
    assert len(np.unique(actions, axis=0)) > 1
    for change, expected in zip(VALID, actions, strict=True):
        observation = GOOD | change
        close(
            [python(observation), *from_c(observation), session.run(None, feed(session, observation))[0][0]],
            [expected] * 4,
        )

    for change in INVALID:
        (key,), observation = change, GOOD | change
        for raising in (loaded, python, lambda each: loaded.scores([GOOD, each])):
            with pytest.raises(ValueError, match=rf"observation\['{key}'\].* must be"):
                raising(observation)
        np.testing.assert_equal(np.array(from_c(observation)), NO_ACTION if isinstance(action, Choices) else np.nan)
        good, bad = feed(session, GOOD), feed(session, observation)
        if any(good[name].dtype != bad[name].dtype for name in good):
            with pytest.raises(InvalidArgument, match="data type"):
                session.run(None, bad)
            continue
        found, scores = session.run(None, {name: np.concatenate([bad[name], good[name]]) for name in good})
        assert np.isnan(scores[0]).all() and np.isfinite(scores[1]).all()
        np.testing.assert_equal(found[0], np.nan if kind == "floats" else NO_ACTION)
        close(found[1], loaded(GOOD))


def test_a_part_of_the_wrong_size_is_refused_even_if_the_total_is_right():
    spaces = spaces_of(PARTS, DISCRETE)
    policy = tree_policy(spaces, [[1]], [[0.5]], [np.eye(2, 4)])
    loaded, python = LoadedPolicy(policy, spaces), python_act(as_python(policy.forest(spaces)))
    session = onnxruntime.InferenceSession(as_onnx(policy, spaces, ""))
    for change in ({"bytes": [0], "signed": [0, 0]}, {"speed": np.zeros((3, 2))}, {"gear": [1, 1]}, {"on": []}):
        for raising in (loaded, python):
            with pytest.raises(ValueError, match=rf"observation\['{next(iter(change))}'\] has"):
                raising(GOOD | change)
        with pytest.raises(InvalidArgument, match=r"dimensions|rank"):
            session.run(None, feed(session, GOOD | change))
    for observation in ({"speed": GOOD["speed"]}, GOOD | {"gear": "low"}, GOOD | {"gear": None}, np.zeros(14)):
        for raising in (loaded, python):
            with pytest.raises(ValueError, match=r"observation\["):
                raising(observation)
    assert python(GOOD | {"speed": [0, 1, 0, 0, 0, 0]}) == loaded(GOOD | {"speed": [[0, 1, 0], [0, 0, 0]]}) == 0


def test_a_refusal_leaves_the_memory_as_it_was():
    run = jaxdaw.load(shutil.copytree(ROOT / "tests/promises/stored_runs/format-1/r2d2", "run"))
    session, policy = onnxruntime.InferenceSession(jaxdaw.export(run, "onnx")), run.policy()
    shapes, rng = {x.name: x.shape[1:] for x in session.get_inputs()}, np.random.default_rng(0)
    state = np.zeros((1, *shapes["state"]), np.float32)

    def step(observation, reward):
        given = {"observation": observation[None], "state": state, "reward": np.float32([reward])}
        return session.run(None, given)[:2]

    for observation in np.float32(rng.normal(size=(12, *shapes["observation"]))):
        for bad in ((observation * np.nan, 0), (observation, np.inf)):
            with pytest.raises(jaxdaw.InputError, match="finite"):
                policy(*bad)
            action, after = step(*bad)
            assert action == NO_ACTION and np.array_equal(after, state)
        action, after = step(observation, 1)
        assert action == policy(observation, 1) and not np.array_equal(after, state)
        state = after


@pytest.mark.versions
def test_each_form_wired_by_its_own_names_acts_alike():
    parts = {"solar": Box((2,), "float32", (0.0,), (9.0,)), "hour": Choices((), "int64", (3,), (1,))}
    names = {"feature_names": ("east", "west", "hour"), "action_names": ("sell", "hold", "buy")}
    spaces = spaces_of(parts, DISCRETE, **names)
    # Sell unless west is at least 4. Then hold, or buy at hour 3.
    policy = tree_policy(spaces, [[1, 4, 4]], [[4, 0.5, 0.5]], [np.eye(3, 4)[[0, 0, 1, 2]]])
    c, python = as_c(policy.forest(spaces)), as_python(policy.forest(spaces))
    session, act = onnxruntime.InferenceSession(as_onnx(policy, spaces, "")), compiled_c(c)
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert "observation['solar'] fills entries 0 to 1 of x" in c and "observation['hour'] fills entry 2 of x" in c

    for west, hour, meant in [(1, 3, "sell"), (5, 2, "hold"), (5, 3, "buy")]:
        values = {"hour": hour, "west": west, "east": 6 - west}
        x = np.float32([values[name] for name in re.findall(r"x\[\d+\] is (\w+)", c)])
        assert f"/* action {act(x.ctypes)} is {meant} */" in c
        assert f"# action {python_act(python)({'hour': hour, 'solar': [6 - west, west]})} is {meant}\n" in python
        east_and_west, when = ([values[n] for n in about["features_by_input"][f"observation.{k}"]] for k in parts)
        (found,) = session.run(None, {"observation.solar": [east_and_west], "observation.hour": when})[0]
        assert about["action_labels"][f"action {found}"] == meant


def test_keys_that_read_alike_get_inputs_of_their_own():
    box = Box((1,), "float32", (0.0,), (1.0,))
    spaces = Spaces((box,) * 3, (("a", "b"), ("a.b",), ("c",)), DISCRETE)
    session = onnxruntime.InferenceSession(as_onnx(tree_policy(spaces, [[1]], [[0.5]], [np.eye(2, 4)]), spaces, ""))
    given = {"observation['a']['b']": [[1], [0]], "observation['a.b']": [[0], [1]], "observation.c": [[0], [0]]}
    assert session.run(None, given)[0].tolist() == [-1, 0]


def test_every_form_reads_a_mask_in_the_observation():
    parts = {"a": Box((1,), "float32", (0.0,), (1.0,)), "action_mask": Choices((3,), "int8", (2,) * 3, (0,) * 3)}
    spaces = spaces_of(parts, DISCRETE, masked=True)
    policy = tree_policy(spaces, [[0]], [[0.5]], [[[3, 2, 1, 0]] * 2])
    observation, x = {"a": [0], "action_mask": [0, 1, 1]}, np.float32([0, 0, 1, 1])
    act, python = compiled_c(as_c(policy.forest(spaces))), python_act(as_python(policy.forest(spaces)))
    assert act(x.ctypes, None) == python(observation) == LoadedPolicy(policy, spaces)(observation) == 0
    assert act(x.ctypes, np.uint8([0, 0, 1]).ctypes) == python(observation, [0, 0, 1]) == 1
    with pytest.raises(ValueError, match="4 flags, but there are 3"):
        python(observation, [0, 0, 1, 1])


def test_c_gives_no_action_without_the_mask_that_its_policy_learned_with():
    spaces = spaces_of({"a": Box((1,), "float32", (0.0,), (1.0,))}, DISCRETE, masked=True)
    act = compiled_c(as_c(tree_policy(spaces, [[0]], [[0.5]], [[[3, 2, 1, 0]] * 2]).forest(spaces)))
    x = np.float32([0])
    assert (act(x.ctypes, None), act(x.ctypes, np.uint8([0, 0, 1]).ctypes)) == (-(2**31), 1)


def test_values_that_float32_rounds_keep_their_meaning_or_are_refused():
    spaces = spaces_of({"id": Choices((), "int64", (3,), (2**30,))}, DISCRETE)
    forest = tree_policy(spaces, [[1]], [[0.5]], [np.eye(2, 4)]).forest(spaces)
    assert [python_act(as_python(forest))({"id": 2**30 + step}) for step in range(3)] == [-1, 0, -1]
    with pytest.raises(jaxdaw.InputError, match="cannot tell from its neighbours"):
        as_c(forest)
    spaces = spaces_of({"flags": Box((2,), "float64", (0.0,), (0.1,))}, DISCRETE, one_hot_groups=((0, 1),))
    python = python_act(as_python(tree_policy(spaces, [[0]], [[0.05]], [np.eye(2, 4)]).forest(spaces)))
    assert [python({"flags": flags}) for flags in ([0, 0.1], [0.1, 0])] == [-1, 0]
