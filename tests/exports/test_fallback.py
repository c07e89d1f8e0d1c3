"""Each export of a policy with a fallback has the range test, and takes the rule's action as the loaded policy does."""

import dataclasses
import re

import numpy as np
import pytest
from exported import STRICT
from exports.test_c_law import PLANT, TRACK, policy_of
from exports.test_verify import trees

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.errors import RunError
from jaxdaw.exports.c.files import as_c_files
from jaxdaw.exports.cases import Case
from jaxdaw.exports.onnx_model import as_onnx
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.runners import run_c, run_onnx
from jaxdaw.exports.verifying import compare
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.policies.actor import Actor, ActorPolicy
from jaxdaw.policies.law import Law
from jaxdaw.policies.trained_range import Bounds, TrainedRange
from jaxdaw.settings.config import Config

TRAINED = TrainedRange((Bounds(0, 0.0, 1.5), Bounds(1, 0.1, 1.9), Bounds(2, 0.0, 2.0)))


@pytest.fixture(autouse=True)
def strictly(monkeypatch):
    monkeypatch.setenv("CC", " ".join(["cc", *STRICT, "-Wshadow"]))
    monkeypatch.setattr("jaxdaw.exports.cases._MOST_DRAWN", 60)


def integrating(**settings):
    """The valve is 2 plus the integral of the level's error, and the fan is off."""
    spaces = agent_spaces(PLANT, Config(track=TRACK, **settings))
    law = Law.blank(spaces, 3)
    law.gains[0, 0, [0, -2]] = [2, 1]
    return policy_of(law, spaces)


def test_a_law_holds_its_integral_and_keeps_its_rate_limit_across_a_hand_over():
    policy = integrating(rate_limit=(2,))
    levels = [0.5, 1.75, 1.75, np.nan, 0.5, 0.5, 0.5]
    cases = [
        Case("", np.array([level, 1.0, 1.0]), None, first=step == 0, fallback=np.float32([8, -1]))
        for step, level in enumerate(levels)
    ]
    files = as_c_files(policy, PLANT, "", trained=TRAINED)
    assert "if (outside) u_valve = ruled[0];" in files.definitions
    for answers in (run_c(files, PLANT, cases), run_onnx(as_onnx(policy, PLANT, "", TRAINED), PLANT, cases)):
        assert answers.pop(3).action is None
        assert [each.outside for each in answers] == [False, True, True, False, False, False]
        # Coming back, the law asks for 2 + 1, which the rate limit takes a step to allow.
        assert [each.action[0] for each in answers] == [2.5, 4.5, 6.5, 4.5, 3.5, 4.0]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("value <= policy", "value < policy"), ("return outside;", "return 0;"), ("if (!outside) ", "")],
)
def test_verifying_finds_a_fault_in_the_hand_over(right, wrong):
    policy = integrating(rate_limit=(2,))
    files = as_c_files(policy, PLANT, "", trained=TRAINED)
    assert right in files.definitions
    faulty = dataclasses.replace(files, definitions=files.definitions.replace(right, wrong))
    with pytest.raises(RunError, match="disagrees"):
        compare(policy, PLANT, [], "c", faulty, TRAINED)


def test_a_tree_reads_every_feature_of_an_observation_that_has_names():
    hard = HardTrees.complete(np.int32([[2]]), np.float32([[1]]), np.float32([np.eye(2, 3)]), PLANT.observation)
    policy = ActorPolicy(Actor(hard, PLANT.action, 1.0), Normaliser((None,)))
    compare(policy, PLANT, [], "c", as_c_files(policy, PLANT, "", trained=TRAINED), TRAINED)


def test_a_tree_hands_over_on_numbers_bytes_and_choices():
    policy, spaces = trees()
    ranges = [(-1.0, 0.5), (0.0, 0.0), (5, 7, (6,)), (0.5, 8.5), (-0.1, 1.1), (-0.1, 1.1)]
    trained = TrainedRange(tuple(Bounds(place, *each) for place, each in enumerate(ranges)))
    forms = {
        "c": as_c_files(policy, spaces, "", trained=trained),
        "python": as_python(policy.forest(spaces), trained),
        "onnx": as_onnx(policy, spaces, "", trained),
    }
    for format, content in forms.items():
        report = compare(policy, spaces, [], format, content, trained)
        assert re.search(r"on (\d+) of \1 .* leave the range .* handed over on [1-9]", report)
    with pytest.raises(RunError, match="handed over"):
        compare(policy, spaces, [], "python", forms["python"].replace("(6,)", "()"), trained)
