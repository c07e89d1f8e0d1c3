"""An export that is right passes its check, and one with a planted fault does not."""

import json
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT

import jaxdaw
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.exports import exporting, verifying
from jaxdaw.exports.c.tree import as_c
from jaxdaw.exports.cases import drawn
from jaxdaw.exports.onnx_model import as_onnx
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.runners import Answer
from jaxdaw.exports.tree_cases import at_tests
from jaxdaw.exports.verifying import compare
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Split, forest_of
from jaxdaw.policies.actor import Actor, ActorPolicy

PARTS = {
    "level": Box((2,), "float32", (-1.0,), (1.0,)),
    "gear": Choices((), "int64", (3,), (5,)),
    "count": Box((1,), "uint8", (0.0,), (9.0,)),
    "side": Box((2,), "float32", (0.0,), (1.0,)),
}
THREE = Choices((), "int64", (3,), (-1,))


@pytest.fixture(autouse=True)
def few_cases(monkeypatch):
    monkeypatch.setattr("jaxdaw.exports.cases._EPISODES", 2)
    monkeypatch.setattr("jaxdaw.exports.cases._MOST_DRAWN", 20)


def stored(name):
    return jaxdaw.load(shutil.copytree(ROOT / "tests/promises/stored_runs/format-1" / name, name))


def trees(action=THREE, count=1, leaves=None, **fields):
    """They test a number against 0.25 and 0, a choice, a byte and both flags of a group."""
    spaces = Spaces(tuple(PARTS.values()), tuple((key,) for key in PARTS), action, one_hot_groups=((4, 5),), **fields)
    tested, thresholds = [[0, 3, 5, 1, 6, 7, 2]] * count, [[0.25, 0.5, 4.5, 0, 0.5, 0.5, 0.5]] * count
    if leaves is None:
        leaves = np.random.default_rng(1).normal(size=(count, 8, flat_width(action) + 1))
    hard = HardTrees.complete(np.int32(tested), np.float32(thresholds), np.float32(leaves), spaces.observation)
    return ActorPolicy(Actor(hard, action, 1.0), Normaliser((None,) * len(PARTS))), spaces


def forms(policy, spaces):
    forest = policy.forest(spaces)
    return {"c": as_c(forest), "python": as_python(forest), "onnx": as_onnx(policy, spaces, "")}


@pytest.mark.parametrize(
    ("action", "count", "masked"),
    [
        (Choices((2,), "int64", (2, 3), (0, -1)), 2, True),
        (Box((2,), "float32", (-4.0,), (4.0,)), 2, False),
        (Choices((), "int64", (3,), (0,), levels=((0, 50, 100),)), 2, False),
    ],
)
def test_each_form_of_a_tree_agrees(action, count, masked):
    policy, spaces = trees(action, count, masked=masked)
    for format, content in forms(policy, spaces).items():
        assert re.search(
            r"on (\d+) of \1 observations.* tests, 4 invalid", compare(policy, spaces, [], format, content)
        )


@pytest.mark.parametrize(
    ("format", "right", "wrong", "said"),
    [
        ("c", "x[0] < 0.25f", "x[0] <= 0.25f", r"beside a test of observation\['level'\]\[0\] \(.* = 0.25,"),
        ("python", "x[0] < 0.25", "x[0] < 0.24999998", r"beside a test .* = 0.249999985,"),
        ("c", "if (!valid)", "if (0)", "an invalid observation .* the policy gives no action"),
        ("python", "raise ValueError(", "print(", "answers to|failed with status"),
        ("c", "int act(", "int act(,", "Compiling the exported C failed"),
    ],
)
def test_a_planted_fault_is_found(format, right, wrong, said):
    policy, spaces = trees(leaves=[np.eye(3, 4)[[0, 1, 0, 1, 2, 2, 2, 2]]])
    source = {"c": as_c, "python": as_python}[format](policy.forest(spaces))
    assert right in source
    with pytest.raises(jaxdaw.RunError, match=said):
        compare(policy, spaces, [], format, source.replace(right, wrong))


def test_sums_and_ranges_are_tried_at_their_edges():
    spaces = Spaces(tuple(PARTS.values()), tuple((key,) for key in PARTS), THREE)
    tree = Split(Among(2, 6, 6), Split(Below(((0, 1.0), (1, -0.3)), 0.7), Leaf((0,)), Leaf((1,))), Leaf((-1,)))
    cases = at_tests(forest_of(tree, spaces), drawn(spaces, []))
    assert sorted(case.x[2] for case in cases) == [5, 6, 6, 6, 7]
    for case, below in zip([case for case in cases if "level" in case.origin], (True, False), strict=True):
        first, rest = np.float32(case.x[0]), np.float32(-0.3) * np.float32(case.x[1])
        across = np.nextafter(first, np.float32(np.inf if below else -np.inf))
        assert (first + rest < np.float32(0.7)) == below != (across + rest < np.float32(0.7))


def test_only_an_allowed_action_of_the_same_score_is_a_tie(monkeypatch):
    def judged(action, count=2, **fields):
        def answer(_, spaces, cases):
            return [Answer(None if "invalid" in case.origin else np.array([action], float)) for case in cases]

        monkeypatch.setitem(verifying._RUNNERS, "c", ("It", answer))
        return compare(*trees(THREE, count, [[[1, 1, 0.99, 0]] * 8] * count, **fields), [], "c", "")

    assert "rounding chose another" in judged(0) and "rounding" not in judged(-1)
    for arguments in ({"action": 1}, {"action": 7}, {"action": 0, "count": 1}, {"action": 0, "masked": True}):
        with pytest.raises(jaxdaw.RunError, match="disagrees"):
            judged(**arguments)


def test_a_run_is_played_and_a_wrong_export_is_not_written(monkeypatch, caplog):
    run = stored("distil")
    with caplog.at_level(logging.INFO, "jaxdaw"):
        assert jaxdaw.export(run, out="tree.c", verify=True) == Path("tree.c").read_text()
    assert re.search(r"The compiled C agrees .* steps of \d+ episodes", caplog.text)
    monkeypatch.setattr(exporting, "as_c", lambda forest: re.sub(r"return (\d);", r"return 1 - \1;", as_c(forest)))
    with pytest.raises(jaxdaw.RunError, match="episode 0, step 0"):
        jaxdaw.export(run, out="wrong.c", verify=True)
    assert not Path("wrong.c").exists()

    monkeypatch.setenv("CC", "no-such-compiler")
    for format, said in {"c": "CC is 'no-such-compiler'", "svg": "svg is for reading"}.items():
        with pytest.raises(jaxdaw.InputError, match=said):
            jaxdaw.export(run, format, verify=True)


def test_a_memory_is_carried_through_episodes_and_shows_in_the_scores(monkeypatch):
    run = stored("r2d2")
    model = onnx.load_from_string(jaxdaw.export(run, "onnx", verify=True))
    about = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert about["input_names"] == [x.name for x in model.graph.input] == ["observation", "state", "reward"]
    assert about["output_names"] == [x.name for x in model.graph.output] == ["action", "next_state", "scores"]
    assert len(about["score_names"]) == 2

    next(node for node in model.graph.node if node.output == ["next_state"]).input[0] = "state"
    monkeypatch.setattr(exporting, "_onnx", lambda *_: model.SerializeToString())
    with pytest.raises(jaxdaw.RunError, match=r"episode 0, step 1 .*scores"):
        jaxdaw.export(run, "onnx", verify=True)


def test_scores_are_named_and_cost_no_second_pass():
    model = onnx.load_from_string(jaxdaw.export(stored("dqn"), "onnx"))
    weights = [x.name for x in model.graph.initializer if x.data_type == x.FLOAT and len(x.dims) == 2]
    assert weights and all(sum(name in node.input for node in model.graph.node) == 1 for name in weights)
    policy, spaces = trees(Choices((2,), "int64", (2, 2), (0, 5)), action_names=("pump", "fan"))
    about = {x.key: x.value for x in onnx.load_from_string(as_onnx(policy, spaces, "")).metadata_props}
    assert json.loads(about["score_names"]) == ["pump = 0", "pump = 1", "fan = 5", "fan = 6"]
