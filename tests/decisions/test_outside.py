"""Functions, ONNX models and random play as policies."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT
from onnx import helper, numpy_helper

import jaxdaw
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.policies.outside import open_outside

PAIR = Box((2,), "float32", (-0.1,), (0.1,))
DISCRETE = Spaces((PAIR,), ((),), Choices((), "int64", (3,), (1,)))
CONTINUOUS = dataclasses.replace(DISCRETE, action=PAIR)
STORED = ROOT / "tests/promises/stored_runs/format-1"


def linear_model(weights, path="model.onnx"):
    """As Stable-Baselines3 exports: its own names, a batch of exactly 1, and values after the first output."""
    weights = np.float32(weights)
    tensors = [helper.make_tensor_value_info(name, 1, shape) for name, shape in [("input", [1, len(weights)])]]
    outputs = [helper.make_tensor_value_info(name, 1, None) for name in ("21", "values")]
    nodes = [helper.make_node("MatMul", ["input", "w"], ["21"]), helper.make_node("Neg", ["input"], ["values"])]
    graph = helper.make_graph(nodes, "g", tensors, outputs, [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def test_a_class_in_the_working_folder_keeps_a_state_for_each_policy():
    Path("counting_rule.py").write_text(
        "class Count:\n"
        "    def reset(self): self.n = 0\n"
        "    def __call__(self, observation):\n"
        "        self.n += 1\n"
        "        return self.n\n"
        "shared = Count()\n"
    )
    for name in ("Count", "shared"):
        first, second = (open_outside(f"counting_rule:{name}", DISCRETE) for _ in range(2))
        assert first.stateful
        assert [first([0, 0]), first([0, 0]), second([0, 0])] == [1, 2, 1]
        first.reset()
        assert first([0, 0]) == 1
    with pytest.raises(jaxdaw.InputError, match=r"counting_rule:Cuont.*Did you mean 'Count'"):
        open_outside("counting_rule:Cuont", DISCRETE)


def test_a_function_sees_the_environments_own_types():
    parts = (Choices((), "int64", (4,), (0,)), Box((), "float64", (0,), (1,)))
    spaces = Spaces(parts, (("day",), ("price", 0)), DISCRETE.action)
    policy = open_outside(
        lambda seen, reward: {(2, True, 0.0): 3}[seen["day"], seen["price"][0] == 0.3, reward], spaces
    )
    assert policy({"day": np.int32(2), "price": (0.3,)}) == 3
    assert not policy.stateful


@pytest.mark.parametrize(
    ("spaces", "action", "cause"),
    [
        (DISCRETE, 0, "from 1 to 3"),
        (DISCRETE, 1.5, "whole numbers"),
        (DISCRETE, 2, "mask"),
        (DISCRETE, None, "None"),
        (DISCRETE, "1", "a number"),
        (DISCRETE, [1, 1], r"shape \(2,\)"),
        (CONTINUOUS, [0, np.nan], "NaN"),
        (CONTINUOUS, [0, 0.11], r"action\[1\] must be from -0.1 to 0.1"),
    ],
)
def test_a_bad_action_is_refused_with_its_cause(spaces, action, cause):
    def rule(_):
        return action

    with pytest.raises(jaxdaw.InputError, match=f"policy rule failed.*{cause}"):
        open_outside(rule, spaces)([0, 0], action_mask=[1, 0, 1] if spaces is DISCRETE else None)


def test_an_exception_is_given_with_its_line():
    with pytest.raises(jaxdaw.InputError, match=r"IndexError.*test_outside.py, line"):
        open_outside(lambda seen: seen[5], DISCRETE)([0, 0])


def test_random_play_follows_its_seed_and_the_mask():
    def played(seed):
        policy = open_outside("random", DISCRETE, seed)
        return [policy([0, 0], action_mask=[1, 0, 1]) for _ in range(30)]

    assert played(0) == played(0) != played(1)
    assert set(played(0)) == {1, 3}


def test_another_librarys_model_gives_its_best_allowed_score():
    policy = open_outside(linear_model([[1, 3, 2], [0, 0, 0]]), DISCRETE)
    assert [policy([1, 0]), policy([-1, 0]), policy([1, 0], action_mask=[1, 0, 1])] == [2, 1, 3]


def test_a_run_under_earlier_rules_reads_the_first_output_and_clips_it():
    action = open_outside(linear_model(np.eye(2)), CONTINUOUS.under_rules(2))([0.05, -7])
    np.testing.assert_array_equal(action, np.float32([0.05, -0.1]))


def test_a_model_for_other_spaces_is_refused():
    Path("text.onnx").write_text("not a model")
    cases = {
        linear_model(np.ones((4, 3)), "wide.onnx"): r"input 'input' has shape \(1, 4\)",
        linear_model(np.ones((2, 5)), "many.onnx"): r"output '21' has shape \(1, 5\)",
        "absent.onnx": "no such file",
        "text.onnx": "Protobuf",
    }
    for path, cause in cases.items():
        with pytest.raises(jaxdaw.InputError, match=f"(?i){path}.*{cause}"):
            open_outside(path, DISCRETE)


def test_an_export_with_a_memory_acts_as_its_policy():
    run = jaxdaw.load(next(STORED.rglob("recurrent-ppo/config.yaml")).parent)
    jaxdaw.export(run, out="own.onnx")
    spaces, rng = run.contents.spaces, np.random.default_rng(0)
    own, exported = run.policy(), open_outside("own.onnx", spaces)
    assert exported.stateful
    actions = []
    for step in range(60):
        if step % 20 == 0:
            own.reset(), exported.reset()
        seen, reward = rng.normal(0, 3, spaces.observation[0].shape), rng.normal() * bool(step % 20)
        actions.append(own(seen, reward))
        assert exported(seen, reward) == actions[-1]
    assert len(set(actions)) > 1
