"""A run notices when what it was made from changes, is misnamed, or moves the working folder."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import ROOT, SMALL_DQN

import jaxdaw
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.code_checksum import code_checksum
from jaxdaw.runs.teacher import GivenTeacher

STORED = ROOT / "tests/promises/stored_runs"
RULE = """
LIMIT = 0.0
OTHER = 1

def leans(x):
    return x[2] > LIMIT

def rule(x):
    return int(leans(x))
"""


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.recorder.learning_curve", lambda *_, **__: b"")


class Room(gymnasium.Env):
    """Its info has `cost` at each step, `bill` at an episode's end, and `alarm` only once it has run for long."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)
    feature_names = ("hot", "noise")
    action_names = ("off", "on")
    age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.age += 1
        info = {"cost": 1.0}
        if self.steps == 5:
            info["bill"] = 5.0
        if self.age > 15:
            info["alarm"] = 2.0
        return np.zeros(2, np.float32), 1.0, self.steps == 5, False, info


def train(env=Room, **options):
    return jaxdaw.train("dqn", env, steps=60, log_steps=60, eval_steps=60, eval_episodes=2, agent=SMALL_DQN, **options)


@pytest.fixture
def rule_file(monkeypatch):
    Path("lesson.py").write_text(RULE)
    monkeypatch.syspath_prepend(".")
    importlib.import_module("lesson")
    yield Path("lesson.py")
    del sys.modules["lesson"]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [("0.0", "0.1", True), ("x[2]", "x[3]", True), ("OTHER = 1", "OTHER = 2", False), ("(x):", "(x):  # Why.", False)],
)
def test_a_rules_checksum_covers_what_it_uses_and_no_more(rule_file, old, new, changes):
    before = code_checksum("lesson:rule")
    rule_file.write_text(RULE.replace(old, new))
    assert (code_checksum("lesson:rule") != before) == changes


@pytest.mark.parametrize("teacher", ["lesson:rule", "source:last", "source.onnx"])
def test_a_run_whose_teacher_changed_is_refused(rule_file, teacher):
    def make_source(stored):
        shutil.rmtree("source", ignore_errors=True)
        shutil.copytree(STORED / stored, "source")
        if teacher.endswith(".onnx"):
            Path(teacher).write_bytes(jaxdaw.export("source", "onnx"))

    make_source("format-2/dqn")
    jaxdaw.train("distil", "CartPole-v1", debug=True, teacher=teacher, out="run", callback=lambda _: True)
    jaxdaw.resume("run", callback=lambda _: True)
    make_source("format-2/pqn")
    rule_file.write_text(RULE.replace("0.0", "0.1"))
    with pytest.raises(jaxdaw.InputError, match=f"The teacher .*{teacher} has changed"):
        jaxdaw.resume("run")


@pytest.mark.parametrize("env", ["CartPole-v1", "gymnasium/CartPole-v1"])
def test_a_rule_whose_actions_changed_is_refused_though_its_code_is_the_same(env):
    def leaning(limit):
        return lambda x: int(x[2] > limit)

    jaxdaw.train("distil", env, debug=True, teacher=leaning(0.0), out="run", callback=lambda _: True)
    jaxdaw.resume("run", teacher=leaning(0.0), callback=lambda _: True)
    with pytest.raises(jaxdaw.InputError, match=r"The teacher .* has changed"):
        jaxdaw.resume("run", teacher=leaning(0.01))


def test_a_rule_that_draws_random_numbers_has_not_changed():
    env = open_env(Room)
    rng = np.random.default_rng(0)
    teachers = [GivenTeacher(lambda _: rng.integers(2), env.spaces, env.name) for _ in range(2)]
    for teacher in teachers:
        teacher.try_in(env)
    assert not teachers[0].differs_from(teachers[1].fingerprint)


def test_a_run_whose_environment_has_other_names_is_refused(monkeypatch):
    train(out="run")
    changes = [("feature_names", ("noise", "hot")), ("feature_names", ("hot", "wind")), ("action_names", ("on", "up"))]
    for kind, names in changes:
        with monkeypatch.context() as patch:
            patch.setattr(Room, kind, names)
            with pytest.raises(jaxdaw.InputError, match=names[1]):
                jaxdaw.resume("run", steps=120, env=Room)


def test_an_info_name_is_refused_if_it_is_misspelt_but_not_if_it_is_rare():
    for wrong, right in (("cots", "cost"), ("Bill", "bill")):
        with pytest.raises(jaxdaw.InputError, match=f"Did you mean '{right}'"):
            train(env_info=[wrong], out="run")
    row = train(env_info=["bill", "alarm"], out="run").metrics()[-1]
    assert (row["info.bill"], row["info.alarm"]) == (5, 2)
    with pytest.raises(jaxdaw.InputError, match="'alram', but no step"):
        train(env_info=["alram"])


@pytest.mark.parametrize("method", ["__init__", "step"])
def test_an_environment_may_change_the_working_folder(monkeypatch, tmp_path, method):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    plain = getattr(Room, method)
    monkeypatch.setattr(Room, method, lambda *arguments: os.chdir(elsewhere) or plain(*arguments))
    commands = [
        lambda: train(out="run").evaluations(),
        lambda: train(init_from="run"),
        lambda: jaxdaw.resume("run", steps=120, env=Room),
        lambda: jaxdaw.load("run", env=Room).evaluate(1, trace="steps.csv"),
        lambda: jaxdaw.baseline("random", Room, episodes=1, out="random"),
    ]
    for command in commands:
        os.chdir(tmp_path)
        command()
    os.chdir(tmp_path)
    assert not any(elsewhere.iterdir()) and Path("steps.csv").exists()
    assert jaxdaw.load("run").steps == 120 and len(jaxdaw.report("runs", "random").rows()) == 2
