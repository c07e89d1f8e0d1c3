import json
import shutil
from pathlib import Path

import pytest
from helpers import SMALL_DQN, SMALL_PPO, assert_same_run, checkpoints, contents

import jaxdaw
from jaxdaw.core.spaces import Box, Spaces


def train(out, **options):
    return jaxdaw.train("dqn", **{"env": "CartPole-v1", "steps": 600} | options, agent=SMALL_DQN, out=out)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain")).path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """It has two checkpoints."""
    return train(tmp_path_factory.mktemp("whole"), checkpoint_seconds=0, log_steps=100).path


def test_an_extended_run_holds_its_schedules_and_its_config_repeats_it():
    train("run", log_steps=100, eval_steps=300)
    run = jaxdaw.resume("run", steps=900)
    assert (run.config.steps, run.config.schedule_steps) == (900, 600)
    assert [row["epsilon"] for row in run.metrics()[3:]] == pytest.approx([0.05] * 6)
    jaxdaw.train("run/config.yaml", out="again")
    assert_same_run("run", "again")
    with pytest.raises(jaxdaw.InputError, match="already made 900"):
        jaxdaw.resume("run", steps=300)


def test_an_extended_run_keeps_its_unset_periods(plain):
    shutil.copytree(plain, "run")
    run = jaxdaw.resume("run", steps=900)
    assert [row["step"] for row in run.metrics()] == list(range(6, 901, 6))
    assert [row["step"] for row in run.evaluations()] == list(range(60, 901, 60))
    assert jaxdaw.resume("run").config.eval_steps == 60
    train("short", steps=40)
    with pytest.warns(jaxdaw.RunWarning, match="makes 25,000 evaluations"):
        jaxdaw.resume("short", steps=100_000, callback=lambda _: True)


def test_spaces_stored_without_their_optional_fields_take_the_defaults():
    box = Box((2,), "float32", (-1.0,), (float("inf"),))
    full = Spaces((box,), (("a", 0),), box, masked=True, one_hot_groups=((0, 1),), random_and_human=(0.0, 1.0))
    stored = json.loads(json.dumps(full.as_dict()))
    assert Spaces.from_dict(stored | {"of_a_later_version": 1}) == full
    required = {name: stored[name] for name in ("observation", "paths", "action")}
    assert Spaces.from_dict(required) == Spaces((box,), (("a", 0),), box)


def test_a_run_that_is_extended_past_a_zero_rate_goes_on_learning():
    first = jaxdaw.train("ppo", env="CartPole-v1", agent=SMALL_PPO, steps=64, out="run")
    assert first.metrics()[-1]["approx_kl"] > 0
    extended = jaxdaw.resume("run", steps=100)
    assert extended.steps == 128 and extended.metrics()[-1]["approx_kl"] > 1e-9


def test_resuming_a_finished_run_changes_nothing_and_neither_does_training_the_callers_dict():
    agent = json.loads(json.dumps(SMALL_DQN))
    first = jaxdaw.train("dqn", env="CartPole-v1", steps=600, agent=agent, out="run")
    before = contents("run")
    for _ in range(3):
        again = jaxdaw.resume("run")
    assert agent == SMALL_DQN and again.config == first.config
    assert again.summary["eval_return"] == first.summary["eval_return"]
    assert {path.name for path, data in contents("run").items() if before[path] != data} == {"summary.json"}


def test_a_run_killed_before_its_first_checkpoint_starts_again(plain):
    shutil.copytree(plain, "early", ignore=shutil.ignore_patterns("checkpoint", "summary.json"))
    with pytest.raises(jaxdaw.InputError, match="no checkpoint yet"):
        jaxdaw.load("early")
    jaxdaw.resume("early")
    assert_same_run("early", plain)


def flip(path):
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip(folder / "state-0.safetensors"),
        lambda folder: (folder / "policies.safetensors").write_bytes(b"junk"),
        lambda folder: (folder / "manifest.json").write_text("[]"),
        lambda folder: flip(folder / "manifest.json"),
        lambda folder: (folder / "state-0.safetensors").unlink(),
    ],
)
def test_a_damaged_checkpoint_falls_back_or_is_refused(whole, damage, command):
    for name, damaged in (("one", slice(1, 2)), ("both", slice(2))):
        shutil.copytree(whole, name)
        for folder in checkpoints(name)[damaged]:
            damage(folder)

    status, _, errors = command("resume", "one")
    assert status == 0 and "600 is damaged" in errors and "Falling back" in errors
    assert_same_run("one", whole)
    assert list(Path("one").glob("damaged-*/600"))

    before = contents("both")
    status, _, errors = command("resume", "both")
    assert status == 2 and "No checkpoint is whole" in errors and contents("both") == before


def test_an_edited_config_is_refused(plain):
    shutil.copytree(plain, "run")
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("gamma: 0.99", "gamma: 0.5"))
    with pytest.raises(jaxdaw.InputError, match=r"agent.gamma = 0.5, but the checkpoint was trained with 0.99"):
        jaxdaw.resume("run")
