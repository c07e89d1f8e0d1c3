"""`tune` finds a rule's best numbers, and stores the rule with them."""

import sys
from pathlib import Path

import pytest

import jaxdaw
from jaxdaw.settings.ranges import ranges_of

MODULE = '''
import gymnasium
import numpy as np


class Aim(gymnasium.Env):
    """The best action is 3 times the observation, less 2."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1e5, 1e5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, 10 - float(abs(action[0] - 3 * self.seen[0] + 2)), True, False, {}


def line(observation, slope=1.0, offset=0.0):
    return slope * observation + offset


class Line:
    def __init__(self, slope: int, offset=-2.0):
        self.slope, self.offset = slope, offset

    def __call__(self, observation):
        assert isinstance(self.slope, int)
        return self.slope * observation + self.offset


def best(observation, slope=3.0, offset=-2.0):
    return slope * observation + offset


def fragile(observation, slope=1.0):
    return observation * (slope if slope < 1.5 else None)
'''


@pytest.fixture(autouse=True)
def module():
    Path("aiming.py").write_text(MODULE)
    yield
    sys.modules.pop("aiming", None)


def test_the_command_prints_round_numbers_and_the_run_plays_with_them(command):
    flags = "--env aiming:Aim --range slope=0.01,100 --range offset=-5,5 --generations 20 --out run"
    status, printed, _ = command("tune", "aiming:line", *flags.split())
    assert status == 0 and printed.startswith("slope = 3.0\noffset = -2.0\n")
    run = jaxdaw.load("run")
    assert run.is_baseline and run.policy()([1.0]) == [1] and run.summary["eval_return"] == [pytest.approx(10)]


def test_a_class_gets_its_numbers_in_its_constructor_and_an_int_stays_whole():
    run = jaxdaw.tune("aiming:Line", "aiming:Aim", ranges={"slope": (-20, 20)}, generations=10)
    assert run.config.agent.keywords == {"slope": 3} and run.evaluate(2).returns.mean() == pytest.approx(10)


def test_the_defaults_stand_unless_they_are_beaten():
    assert jaxdaw.tune("aiming:best", "aiming:Aim", generations=1).config.agent.keywords == {"slope": 3, "offset": -2}


def test_a_wide_range_is_searched_by_ratios():
    ranges = ranges_of(lambda _, a=2.0, b=1.0, c=1.0: 0, "rule", {"a": (0.1, 1000), "b": (-100, -1), "c": (0, 10)})
    assert [each.value_at(0.5) for each in ranges.values()] == pytest.approx([10, -10, 5])
    assert ranges["a"].share_of(100) == pytest.approx(0.75) and ranges["b"].default is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("aiming:line --range slope=2,2", "The range of slope, 2 to 2, is empty"),
        ("aiming:line --range slope=3,1", "The range of slope, 3 to 1, is empty"),
        ("aiming:line --range slope=0,inf", "must be finite"),
        ("aiming:line --range slope=1", "must be two numbers"),
        ("aiming:line --range slope", "takes NAME=LOW,HIGH"),
        ("aiming:line --range slop=0,1", "slope"),
        ("aiming:line --range slope=0,1 --range slope=0,2", "names slope twice"),
        ("aiming:line", "Add --range offset=LOW,HIGH"),
        ("aiming:Line", "needs slope, which has no default"),
        ("aiming:Line --range slope=0.2,0.8", "no two whole numbers"),
        ("aiming:best --generations 0", "must be at least 1"),
        ("aiming:fragile", "It had slope="),
        ("random", "no keyword arguments"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message, command):
    status, _, errors = command("tune", *arguments.split(), "--env", "aiming:Aim")
    assert status == 2 and message in errors and not Path("runs").exists()
