"""Outside the range that it was trained on, a run's policy hands over to a rule, and the two count as one."""

import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT, same, trained
from tracked_tank import HostTank, Keeper, Tank

import jaxdaw
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import blank_percept, repeated
from jaxdaw.policies.takeover import Takeover, overruled
from jaxdaw.policies.trained_range import TrainedRange, distinct_values
from jaxdaw.settings import agents

RULES = '''
class Counting:
    """The valve is the number of times that it has been asked in this episode."""

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return [float(self.calls)]


def too_wide(observation):
    return [99.0]
'''
TANK = {"env": "tracked_tank:HostTank", "steps": 8, "eval_steps": 8, "keep_best": False}
INSIDE = [2.0, 2.0, 2.0]
OUTSIDE = [2.0, 30.0, 2.0]


class FarTank(HostTank):
    """At the third and fourth steps, its target is far above any that `HostTank` has."""

    def step(self, action):
        state, *rest = super().step(action)
        return state + np.float32([0, 100 * (self.steps in (2, 3)), 0]), *rest


class OffsetTank(Tank):
    def __init__(self, offset=0.0):
        self.offset = offset

    def reset(self, key):
        state, _ = super().reset(key)
        return (state.at[1].add(self.offset),) * 2


@pytest.fixture(autouse=True)
def rules(monkeypatch):
    monkeypatch.setitem(agents._BUILT_IN, "keeper", Keeper)
    Path("spare_rules.py").write_text(RULES)
    yield
    sys.modules.pop("spare_rules", None)


def test_a_range_has_a_margin_on_numbers_and_lists_the_choices_that_never_occurred():
    parts = (Box((2,), "float32", (-99.0,), (99.0,)), Box((20, 20), "uint8", (0.0,), (255.0,)))
    spaces = Spaces((*parts, Choices((), "int64", (9,), (0,))), (("x",), ("view",), ("gear",)), parts[0])
    found = TrainedRange.around(distinct_values(np.array([[10, 30, 20], [0, 0, 0], [1, 4, 2]])), spaces)
    assert found.describe(spaces) == ["8.0 <= x[0] <= 32.0", "0.0 <= x[1] <= 0.0", "1 <= gear <= 4, but not 3"]
    x = np.array([[8, 0], [32.01, 0], [20, 0.001], [np.nan, 0], [20, 0], [20, 0]])
    observation = (x, np.full((6, 20, 20), 255), np.array([4, 1, 1, 1, 3, 5]))
    assert found.is_outside(observation, np).tolist() == [False, True, True, True, True, True]


def test_the_policy_and_its_rule_are_scored_loaded_and_exported_as_one():
    run = jaxdaw.train(Keeper(), **TANK, lags=1, fallback="spare_rules:Counting", out="run")
    assert run.summary["handed_over"] == [0]
    assert run.summary["eval_return"] == pytest.approx(run.summary["eval_return_alone"])

    policy = run.policy()
    steps = [(float(policy(each)[0]), policy.handed_over) for each in (INSIDE, OUTSIDE, OUTSIDE, INSIDE, OUTSIDE)]
    assert [flag for _, flag in steps] == [False, True, True, False, True]
    assert [valve for valve, flag in steps if flag] == [1, 2, 3]
    # `Wavy` reads the present observation, the one before, and the valve that the rule applied.
    asked = 5 + 6 * np.tanh(np.linspace(0.005, 0.02, 7) @ [*INSIDE, *OUTSIDE, 2])
    assert steps[3][0] == pytest.approx(asked, rel=1e-5)
    assert asked < 9
    policy.reset()
    assert policy(OUTSIDE) == 1
    with pytest.raises(jaxdaw.InputError, match="NaN"):
        policy([5.0, np.nan, 5.0])

    far = run.evaluate(8, env=FarTank)
    assert (far.handed_over == (far.lengths - 2).clip(0, 2)).all()
    assert (far.returns != run.evaluate(8, env=FarTank, name="alone").returns).any()

    moved = shutil.move("run", "moved")
    Path("spare_rules.py").write_text("raise SystemExit")
    del sys.modules["spare_rules"]
    assert "policy_outside(const float *x)" in jaxdaw.export(moved, "c", verify=True)
    assert "outside" not in jaxdaw.export(moved, "c", name="alone")
    assert "spare_rules" not in sys.modules


def test_a_fallback_changes_no_weight_and_a_resumed_run_keeps_its_copy():
    rule = jaxdaw.baseline("spare_rules:Counting", TANK["env"], episodes=1, out="rule")
    plain = jaxdaw.train(Keeper(), **TANK, lags=1, out="plain")
    jaxdaw.train(Keeper(), **TANK, lags=1, fallback=rule, out="run", callback=lambda progress: True)
    shutil.rmtree("rule")
    run = jaxdaw.resume("run")
    assert same(trained(run.path), trained(plain.path))
    assert run.policy()(OUTSIDE) == 1
    added = plain.with_fallback(lambda observation: [7.0])
    assert added.contents.trained_range(0, "main") == run.contents.trained_range(0, "main")
    assert added.policy()([OUTSIDE, INSIDE])[0] == 7


def test_the_range_covers_a_rare_scenario_and_the_summary_scores_the_rule_in_one_held_out():
    scenarios = {
        "usual": {"offset": 0},
        "rare": {"env_options": {"offset": 50}, "weight": 1e-4},
        "far": {"offset": 900, "held_out": True},
    }
    settings = TANK | {"env": OffsetTank, "scenarios": scenarios, "eval_least_steps": 200}
    run = jaxdaw.train(Keeper(), **settings, fallback="spare_rules:Counting", out="run")
    found = run.summary["scenarios"]
    assert [found[name]["handed_over"] for name in scenarios] == [[0], [0], [1]]
    assert found["far"]["return"] != found["far"]["return_alone"]
    assert run.summary["eval_return"] == pytest.approx(run.summary["eval_return_alone"])


def test_a_run_from_a_log_has_the_range_of_its_log_and_needs_it_no_more():
    rows = [f"{step // 10},{step % 10},{step % 2},1,{int(step % 10 == 9)}" for step in range(100)]
    Path("log.csv").write_text("\n".join(["episode,level,action,reward,terminated", *rows]))
    jaxdaw.train("tree-search", data="log.csv", estimate_updates=0, fallback="random", out="run")
    Path("log.csv").unlink()
    assert jaxdaw.export("run", "text").endswith("hold:\n-0.9 <= level <= 9.9\n")


def test_a_memory_is_told_the_rules_action():
    run = jaxdaw.load(ROOT / "tests/promises/stored_runs/format-2/recurrent-ppo")
    policy = run.contents.weights(run.seeds[0], "main")
    percept = repeated(blank_percept(run.contents.spaces), 4)
    takeover = Takeover(np.array([True, True, False, False]), np.float32([[0], [1], [0], [1]]))
    step = overruled(policy, run.contents.spaces.action, takeover)
    memory, action = jax.jit(lambda: step(policy.blank_memory(4), percept, None))()
    assert action[:2, 0].tolist() == [0, 1] and action[2] == action[3]
    assert (memory.action == action).all()


@pytest.mark.parametrize(
    ("rule", "problem"),
    [("spare_rules:absent", "absent"), ("spare_rules:too_wide", "must be from 1 to 9"), ("runs/gone", "is no run")],
)
def test_a_rule_that_cannot_act_is_refused_before_training(rule, problem):
    with pytest.raises(jaxdaw.InputError, match=f"Cannot use the fallback.*{problem}"):
        jaxdaw.train(Keeper(), **TANK, fallback=rule, out="run")
    assert not Path("run").exists()
