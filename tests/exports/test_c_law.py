"""A control law's C reads as the law does, and acts as it does."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from exported import STRICT

from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.errors import RunError
from jaxdaw.exports.c.files import as_c_files
from jaxdaw.exports.onnx_model import as_onnx
from jaxdaw.exports.verifying import compare
from jaxdaw.policies.law import Law, LawPolicy, error_columns
from jaxdaw.policies.stateful import with_state
from jaxdaw.settings.config import Config

PLANT = Spaces(
    observation=(Box((3,), "float32", (0.0,), (2.0,)),),
    paths=((),),
    action=Box((2,), "float32", (1.0, -2.0), (9.0, 2.0)),
    feature_names=("level", "target", "heat */"),
    action_names=("valve", "fan"),
)
TRACK = "level=target,2=0.75"


def policy_of(law, spaces):
    return with_state(LawPolicy(jax.tree.map(np.float32, law), spaces.action, error_columns(spaces)), spaces)


def assert_agrees(policy, format, content):
    assert re.search(r"agrees with the policy on (\d+) of \1 ", compare(policy, PLANT, [], format, content))


@pytest.fixture(autouse=True)
def strictly(monkeypatch):
    monkeypatch.setenv("CC", " ".join(["cc", *STRICT]))


def test_a_pid_reads_as_one():
    spaces = agent_spaces(PLANT, Config(track=TRACK))
    law = Law.blank(spaces, 3)
    level = spaces.tracked[0]
    law.gains[0, 0, [0, 1 + level.error, 1 + level.change, -2]] = [5, 2.1, -0.3, 1.5]
    policy = policy_of(law, spaces)
    files = as_c_files(policy, PLANT, "")
    assert "u_valve = 5.0f + 2.1f * error_level - 0.3f * change_level;" in files.definitions
    assert "heat" not in files.definitions
    assert_agrees(policy, "c", files)
    winding = files.definitions.replace("1.0f - u_valve, 9.0f - u_valve", "-INFINITY, INFINITY")
    with pytest.raises(RunError, match="disagrees"):
        assert_agrees(policy, "c", dataclasses.replace(files, definitions=winding))


@pytest.mark.parametrize(
    ("settings", "is_written"),
    [({}, True), ({"track": TRACK, "rate_limit": (2, 1)}, True), ({"track": TRACK, "lags": 2}, False)],
)
def test_a_scheduled_law_with_every_term_agrees(settings, is_written):
    spaces = agent_spaces(PLANT, Config(**settings))
    law = Law.blank(spaces, 3)
    level, target, heat = np.eye(spaces.size)[:3]
    branches = law.branches.with_branch(-target, -0.8).with_branch(heat, 0.5).with_branch(level, 1.2, parent=0)
    law = law._replace(branches=branches)
    law.gains[:] = 0.2 * np.random.default_rng(0).normal(size=law.gains.shape)
    law.gains[0, 0, 0] = 5
    law.gains[..., [1 + pair.sum for pair in spaces.tracked]] = 0
    policy = policy_of(law, spaces)
    files = as_c_files(policy, PLANT, "")
    assert ("in_branch_3 = in_branch_1 && x_level < 1.2f" in files.definitions) == is_written
    assert_agrees(policy, "c", files)
    assert_agrees(policy, "onnx", as_onnx(policy, PLANT, ""))
