"""An ONNX model's output is read as it was meant, features go by name, and masks hold wherever a policy is asked."""

import json
from pathlib import Path

import equinox as eqx
import gymnasium
import jax.numpy as jnp
import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import ROOT, close
from onnx import helper, numpy_helper

import jaxdaw
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.outside import open_outside
from jaxdaw.policies.q_policy import JointActions, QPolicy
from jaxdaw.settings.onnx_reading import OnnxReading

STORED = ROOT / "tests/promises/stored_runs/format-2"
PAIR = Box((2,), "float32", (-9.0,), (9.0,))
TWO = Choices((), "int64", (2,), (0,))
FLAGS = Choices((2,), "int8", (2, 2), (0, 0))
SETPOINT = Box((1,), "float32", (16.0,), (26.0,))
FIRST = [[1], [0]]


def model(weights, last="Identity", names=("y",), **metadata):
    """Each output is `last` of the observation times `weights`."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["sum"])]
    options = {"axis": 1} if last == "ArgMax" else {}
    nodes += [helper.make_node(last, ["sum"], [name], **options) for name in names]
    outputs = [helper.make_tensor_value_info(name, 7 if last == "ArgMax" else 1, None) for name in names]
    inputs = [helper.make_tensor_value_info("x", 1, [1, len(weights)])]
    graph = helper.make_graph(nodes, "g", inputs, outputs, [numpy_helper.from_array(np.float32(weights), "w")])
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(made, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(made, "model.onnx")
    return "model.onnx"


def spaces_of(action, **rest):
    return Spaces((PAIR,), ((),), action, **rest)


@pytest.mark.parametrize(
    ("action", "weights", "last", "by_meaning"),
    [
        (TWO, FIRST, "Identity", {"logits": 1, "probabilities": 0, "clipped": 0}),
        (FLAGS, np.eye(2), "Identity", {"logits": [1, 1], "probabilities": [0, 1]}),
        (FLAGS, [[0, 0, 0, 1], [0, 1, 0, 0]], "Identity", {"scores": [1, 1], "joint_scores": [0, 1]}),
        (Choices((), "int64", (3,), (-1,)), np.eye(2, 3), "ArgMax", {"action": 1, "index": 0}),
        (Choices((), "int64", (5,), (0,)), [[0], [2]], "Identity", {"clipped": 2}),
        (SETPOINT, FIRST, "Identity", {"clipped": [16], "scaled": [22.25]}),
        (Box((1,), "float32", (0.0,), (100.0,)), [[0], [0]], "Sigmoid", {"action": [0.5], "fraction": [50]}),
        (
            Box((1,), "float32", (-2.0,), (2.0,)),
            FIRST,
            "Tanh",
            {"action": np.tanh([0.25]), "scaled": 2 * np.tanh([0.25])},
        ),
    ],
)
def test_an_ambiguous_output_is_refused_until_a_flag_settles_it(action, weights, last, by_meaning):
    path = model(weights, last)
    with pytest.raises(jaxdaw.InputError, match=r"--onnx\.gives") as refusal:
        open_outside(path, spaces_of(action))([0.25, 0.8])
    for meaning, expected in by_meaning.items():
        assert f"{meaning} for" in str(refusal.value)
        close(open_outside(path, spaces_of(action), onnx=OnnxReading(gives=meaning))([0.25, 0.8]), expected)


def test_one_of_several_outputs_must_be_named_and_a_mask_overrules_it():
    path = model(FIRST, names=("value", "logit"))
    with pytest.raises(jaxdaw.InputError, match=r"value, logit.*--onnx\.output"):
        open_outside(path, spaces_of(TWO))
    policy = open_outside(path, spaces_of(TWO, masked=True), onnx=OnnxReading(output="logit", gives="logits"))
    assert [policy([1, 0], action_mask=mask) for mask in ([1, 1], [1, 0])] == [1, 0]
    with pytest.raises(jaxdaw.InputError, match="action_mask="):
        policy([1, 0])


@pytest.mark.parametrize("names", [("noise", "hot"), ("noise", "cold"), ("a", "b")])
def test_a_model_with_other_names_is_refused(names):
    path = model(np.eye(2), feature_names=["Hot", "noise"])
    assert open_outside(path, spaces_of(TWO, feature_names=("hot", "noise")))({"noise": 1, "hot": 0}) == 1
    with pytest.raises(jaxdaw.InputError, match="its feature_names are"):
        open_outside(path, spaces_of(TWO, feature_names=names))


class Sign(gymnasium.Env):
    """The action should say whether the first feature is above zero."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, room=""):
        self.room = room

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.float32(self.np_random.uniform(-1, 1, 2))
        return self.x, {}

    def step(self, action):
        return self.x, float(action == (self.x[0] > 0)), True, False, {"Room temp [0, 1]": len(self.room)}


def test_the_reading_is_stored_with_a_baseline_and_given_to_a_teacher(command):
    place = ("--env", f"{__name__}:Sign", "--out", "rule")
    assert command("baseline", model(FIRST), *place)[0] == 2
    assert command("baseline", "model.onnx", *place, "--onnx.gives", "logits")[0] == 0
    names = ("--env-option", "room=[north] wing", "--env-info", "Room temp [0, 1]")
    played = json.loads(command("eval", "rule", "--json", "--episodes", 9, *names)[1])
    assert played["returns"] == [[1] * 9] and played["info"] == {"Room temp [0, 1]": [[12] * 9]}
    with pytest.raises(jaxdaw.InputError, match=r"teacher.*--onnx\.gives"):
        jaxdaw.train("distil", Sign, teacher="model.onnx")
    run = jaxdaw.train("distil", Sign, teacher="model.onnx", onnx={"gives": "logits"}, steps=2000)
    assert [run.policy()([x, 0]) for x in (-0.3, 0.3)] == [0, 1]


def test_a_repeated_flag_for_names_keeps_them_all(command):
    Path("log.csv").write_text("episode,a,b,c,action,reward\n" + "0,1,2,3,0,1\n0,3,1,2,1,0\n")
    flags = ("--columns.features", "a", "--columns.features", "b,c", "--wandb-tags=x", "--wandb-tags=y")
    assert command("train", "distil", "--data=log.csv", "--out=run", *flags)[0] == 0
    config = jaxdaw.load("run").config
    assert config.columns.features == ("a", "b", "c") and config.wandb_tags == ("x", "y")


def test_a_loaded_policy_takes_its_features_by_name():
    run = jaxdaw.load(STORED / "dqn")
    policy, names = run.policy(), list(run.contents.spaces.feature_names)
    points = np.random.default_rng(0).normal(size=(20, 4))
    table = pd.DataFrame(points, columns=names)[names[::-1]].assign(note="text")
    expected = [policy(point) for point in points]
    assert expected != [policy(point[::-1]) for point in points]
    for rows in (table.iloc, table.to_dict("records"), list(table.itertuples())):
        assert [policy(rows[index]) for index in range(20)] == expected
    assert policy(table[:1]).tolist() == expected[:1] and (policy.scores(table) == policy.scores(points)).all()
    with pytest.raises(jaxdaw.InputError, match=f"lacks the features {names[1]}"):
        policy(table.drop(columns=names[1]).iloc[0])


def test_a_policy_that_learned_with_masks_needs_one_and_its_scores_honour_it():
    class Rising(eqx.Module):
        def __call__(self, observation):
            return jnp.zeros((len(observation[0]), 1)) + jnp.arange(4)

    weights = QPolicy(Rising(), Normaliser((None,)), JointActions(FLAGS), jnp.zeros(()))
    policy = LoadedPolicy(weights, spaces_of(FLAGS, masked=True))
    for request in (lambda: policy([0, 0]), lambda: policy.scores([[0, 0]])):
        with pytest.raises(jaxdaw.InputError, match="action_mask="):
            request()
    assert policy([0, 0], action_mask=[1, 0, 1, 1]).tolist() == [0, 1]
    assert policy.scores([[0, 0]], action_mask=[[1, 0, 1, 1]]).tolist() == [[0, 1, -np.inf, -np.inf]]


def test_a_tree_that_learned_without_masks_honours_one():
    policy = jaxdaw.load(STORED / "tree-search").policy()
    own = policy([0, 0, 0, 0])
    assert policy([0, 0, 0, 0], action_mask=[1, 1]) == own
    assert policy([0, 0, 0, 0], action_mask=np.arange(2) != own) == 1 - own
