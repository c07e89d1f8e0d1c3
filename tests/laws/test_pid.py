"""A law does what its text says, and the search finds, keeps and ships a good one."""

import importlib
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT
from tracked_tank import HostTank

import jaxdaw
from jaxdaw.agents.common.choosing import simplest_that_holds
from jaxdaw.agents.pid.frame import Frame
from jaxdaw.agents.pid.imitation import Lesson, imitation
from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.registry import open_env
from jaxdaw.policies.branches import ROOT as OUTERMOST
from jaxdaw.policies.branches import Branches
from jaxdaw.policies.law import Law, LawPolicy, error_columns, law_text
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request
from jaxdaw.settings.sources import build_config

pytestmark = pytest.mark.filterwarnings("ignore:The budget ended before")
SMALL = {"agent": {"envs": 32, "population": 16, "episodes": 2, "stage_ticks": 101}, "track": ["level=target"]}
SMALL |= {"steps": 400_000, "eval_steps": 10**6, "eval_episodes": 20}


@pytest.fixture(scope="module")
def tank():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/tank")
        yield importlib.import_module("tank")
    sys.modules.pop("tank")


@pytest.fixture(scope="module")
def spaces(tank):
    return agent_spaces(open_env(tank.Tank, {}).spaces, build_config("pid", {"track": ["level=target"]}))


@pytest.fixture(scope="module")
def trained(tank, tmp_path_factory):
    return jaxdaw.train("pid", "tank:Tank", out=tmp_path_factory.mktemp("pid") / "run", **SMALL)


def law_of(always, *scheduled):
    """A row is the constant, gains on level, target, error, change and sum, and the integral gain.

    Each branch is its row, its test, its limit and perhaps its parent.
    """
    branches = Branches.blank(len(scheduled), 5)
    for _, test, *place in scheduled:
        branches = branches.with_branch(np.array(test, float), *place)
    return jax.tree.map(np.float32, Law(np.array([always, *(row for row, *_ in scheduled)])[:, None], branches))


def valves(law, spaces, errors, firsts=(0,)):
    policy = LawPolicy(law, spaces.action, error_columns(spaces))
    memory, found = policy.blank_memory(1), []
    for step, error in enumerate(errors):
        observation = (np.float32([[2 - error, 2]]), np.float32([[error, 0, 0]]))
        percept = jax.tree.map(jax.numpy.asarray, Percept(observation, None, np.zeros(1), np.array([step in firsts])))
        memory, action = policy(memory, percept, None)
        found.append(float(action.values[0, 0]))
    return found


def test_an_integral_does_not_wind_up_or_outlive_its_episode(spaces):
    law = law_of([50, 0, 0, 10, 0, 0, 15])
    # It reaches 40 and holds there, so the valve leaves its bound as soon as the error turns.
    assert valves(law, spaces, [1, 1, 1, 1, 1, -1, 0], firsts=(0, 6)) == [75, 90, 100, 100, 100, 65, 50]


def test_the_text_states_the_law_with_its_tree(spaces):
    law = law_of(
        [50, 0, -0.5, 10, 0, 0, 2],
        ([0, 0, 0, -4, 0, 0, 0], [-1, 0, 0, 0, 0], -2.5),
        ([7, 0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0], 0.5, OUTERMOST),
        ([1, 0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0], 3.5, 0),
    )
    assert law_text(law, spaces).splitlines() == [
        "error(level) = target - level",
        "valve = 50 - 0.5 * target + 10 * error(level) + integral(2 * error(level))",
        "if level > 2.5:",
        "    valve += -4 * error(level)",
        "    if level < 3.5:",
        "        valve += 1",
        "if level < 0.5:",
        "    valve += 7",
        "valve = clip(valve, 0, 100)",
    ]
    assert valves(law, spaces, [1, -1, -2, 2]) == [61, 44, 33, 76] and law.numbers == 10


def test_a_branch_goes_with_its_last_gain_unless_another_lies_inside_it(spaces):
    nothing, one = [0] * 7, [1] + [0] * 6
    law = law_of(one, (nothing, [0, 1, 0, 0, 0], 1), (nothing, [1, 0, 0, 0, 0], 3), (one, [-1, 0, 0, 0, 0], -2, 1))
    law = law._replace(branches=law.branches.keeping(np.array([False, False, True])))
    assert law_text(law, spaces).splitlines()[2:-1] == ["if level < 3:", "    if level > 2:", "        valve += 1"]
    assert law_text(law.packed(), spaces) == law_text(law, spaces) and not law.packed().branches.used[2]


def test_a_frame_states_a_law_in_any_units_and_rounds_it(spaces):
    x = np.random.default_rng(0).normal([300, 300, 0, 0, 0], [2, 2, 0.1, 0.01, 1], (100, 5))
    law = law_of([-3000.4, 0, 10.01, 200.3, 0, 0, 0.0001], ([4, 0, 0, 30, 0, 0, 0], [0, 1, 0, 0, 0], 299.01))
    frame = Frame.of(x, spaces, 100, law.branches)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-6), frame.law(frame.point(law)), law)
    rounded = frame.law(frame.point(law), slack=0.01)
    # The constant makes up for the rounding of a gain on a large feature.
    assert rounded.gains[0, 0].tolist() == [-2997, 0, 10, 200, 0, 0, 0] and rounded.branches.limits == [299]


def imitated(make_rule, spaces, max_numbers=30):
    levels, targets = np.random.default_rng(0).uniform(1, 3, (2, 40, 6))
    errors = targets - levels
    x = np.stack([levels, targets, errors, np.diff(errors, axis=0, prepend=errors[:1]), errors.cumsum(axis=0)], axis=2)
    labels = np.zeros((40, 6, 1))
    for copy in range(6):
        rule = make_rule()
        labels[:, copy] = [rule(row[:2]) for row in x[:, copy]]
    assert (labels == 100).any()
    return imitation(Lesson(x, np.arange(40)[:, None] == np.zeros(6), labels / 50 - 1, spaces), 3, max_numbers)


def test_imitation_states_a_pid_exactly_though_it_clips(tank, spaces):
    def make_rule():
        rule = tank.PID()
        rule.reset()
        return rule

    law = imitated(make_rule, spaces)
    np.testing.assert_allclose(law.gains[0, 0], [50, 0, 0, 40, 20, 0, 2], atol=0.01)
    assert law.branches.size == 0


def test_imitation_states_a_teacher_that_switches(spaces):
    def thermostat(observation):
        level = observation[0]
        return [100 if level < 1.4 else 60 if level < 2.3 else 10]

    law = imitated(lambda: thermostat, spaces)
    assert (law.branches.size, law.numbers) == (2, 5)
    assert imitated(lambda: thermostat, spaces, max_numbers=4).branches.size == 0
    levels = np.array([1.1, 1.35, 1.45, 2.25, 2.35, 2.9])
    np.testing.assert_allclose(valves(law, spaces, 2 - levels), [100, 100, 60, 60, 10, 10], atol=0.1)


def test_the_simplest_finalist_must_hold_and_reach_the_floor():
    scores = np.array([-100.4, -100.2, -100.0, -101.0])
    assert simplest_that_holds(scores, [2, 3, 4, 1], 0.005) == 0
    assert simplest_that_holds(scores, [2, 3, 4, 1], 0.005, floor=-100.3) == 1


def test_a_law_from_nothing_beats_the_pid_and_has_round_numbers(trained):
    rule = jaxdaw.baseline("tank:PID", "tank:Tank", out="rule", episodes=1)
    assert jaxdaw.compare(rule, trained, episodes=30).difference("run").low > 0
    text = jaxdaw.export(trained, "text")
    assert text == (trained.path / "outputs/law-0.txt").read_text() and "error(level)" in text
    assert not re.search(r"\d{6}", text.replace(".", ""))


def test_a_stopped_search_ends_as_an_unbroken_one_and_an_extended_one_goes_on(trained):
    jaxdaw.train("pid", "tank:Tank", out="run", callback=lambda progress: progress.steps > 150_000, **SMALL)
    assert jaxdaw.load("run").steps < trained.steps
    assert jaxdaw.export(jaxdaw.resume("run"), "text") == jaxdaw.export(trained, "text")
    assert jaxdaw.resume("run", steps=500_000).summary["updates"] > trained.summary["updates"] + 10


def test_fine_tuning_starts_at_the_law_and_a_limit_on_numbers_holds(trained):
    agent = SMALL["agent"] | {"max_numbers": 2}
    run = jaxdaw.train("pid", "tank:Tank", out="run", init_from=trained.path, **SMALL | {"agent": agent})
    assert run.evaluations()[0]["return_mean"] > 1.5 * trained.summary["eval_return"][0]
    assert run.summary["law_numbers"][0] <= 2


def test_episodes_from_one_seed_meet_the_same_noise(tank):
    """Without a law yet, every copy opens the valve alike."""
    program = make_plan(*read_request("pid", {"env": "tank:Tank", **SMALL})).program
    state = program.init(0)
    rollouts = state.agent.rollouts.queueing(np.arange(32) < 2)
    state = state._replace(agent=state.agent._replace(rollouts=jax.tree.map(jax.numpy.asarray, rollouts)))
    demands = np.asarray(jax.jit(type(program).advance)(program, state, np.int32(9)).envs.inner.demand)
    assert (demands[::2] == demands[1::2]).all() and len(set(demands)) > 8


def test_a_taught_law_on_the_host_is_no_worse_than_its_teacher():
    def teacher(observation):
        return np.clip([5 + 3 * (observation[1] - observation[0])], 1, 9)

    agent = {"envs": 8, "population": 8, "stage_ticks": 16, "rounds": 2}
    run = jaxdaw.train(
        "pid", HostTank, teacher=teacher, track="level=target", agent=agent, steps=6000, eval_steps=10**6
    )
    rule = jaxdaw.baseline(teacher, HostTank, out="rule", episodes=1)
    assert jaxdaw.paired_difference(run.evaluate(50).returns[0], rule.evaluate(50).returns[0]).high >= 0
    assert run.summary["behind_teacher"] == [False]


def test_a_law_that_cannot_match_its_teacher_fails_the_command(tank, command):
    flags = "--env tank:Tank --track level=target --teacher tank:PID --agent.max-numbers 1 --steps 400000 --out run"
    sizes = [f"--agent.{name}={value}" for name, value in SMALL["agent"].items()]
    status, _, errors = command("train", "pid", *flags.split(), *sizes)
    assert status == 1 and "Seed 0 is behind its teacher by" in errors
    assert jaxdaw.load("run").summary["lead_over_teacher"][0] < 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env CartPole-v1", "pid needs continuous actions, not Discrete"),
        ("--env Pendulum-v1 --track levle=1.0", "levle"),
        ("--env Pendulum-v1 --steps 1000", "Start it with --steps 2600000"),
    ],
)
def test_bad_input_is_refused_before_any_work(flags, message, command):
    status, _, errors = command("train", "pid", *flags.split())
    assert status == 2 and message in errors and not Path("runs").exists()
