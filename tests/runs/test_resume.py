import json
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from helpers import SMALL_DQN, SMALL_PPO, arrays, checkpoints, contents, same, start, wait_for

import jaxdaw
from jaxdaw.runs.folder import Folder


def train(out, **options):
    return jaxdaw.train("dqn", **{"env": "CartPole-v1", "steps": 600} | options, agent=SMALL_DQN, out=out)


def assert_same_run(first, second):
    assert same(arrays(first), arrays(second))
    for log in ("metrics.csv", "evaluations.csv"):
        assert Path(first, log).read_text() == Path(second, log).read_text()


@pytest.mark.parametrize(
    ("preset", "agent", "signals"),
    [("dqn", SMALL_DQN, [signal.SIGKILL, signal.SIGINT, signal.SIGTERM]), ("ppo", SMALL_PPO, [signal.SIGKILL])],
)
def test_a_killed_run_ends_bit_identical(preset, agent, signals):
    config = {"base": preset, "env": "CartPole-v1", "agent": agent, "steps": 20_000, "seeds": 2, "log_steps": 50}
    Path("config.yaml").write_text(yaml.dump(config))
    jaxdaw.train("config.yaml", out="unbroken")

    arguments = ["train", "config.yaml", "--out", "broken", "--checkpoint-seconds", 0.05]
    for number in signals:
        earlier, process = checkpoints("broken"), start(*arguments)
        wait_for(lambda earlier=earlier: set(checkpoints("broken")) - set(earlier), process)
        process.send_signal(number)
        _, errors = process.communicate()
        summary = json.loads(Path("broken/summary.json").read_text())
        assert not summary["finished"]
        if number != signal.SIGKILL:
            assert process.returncode == 130 and "jaxdaw resume broken" in errors
            assert summary["steps"] == int(checkpoints("broken")[-1].name)
        arguments = ["resume", "broken"]
    with Path("broken/metrics.csv").open("a") as log:
        log.write("19")
    Path("broken").rename("moved")
    assert jaxdaw.resume("moved").summary["finished"]
    assert_same_run("moved", "unbroken")


def test_an_extended_run_holds_its_schedules_and_its_config_repeats_it():
    train("run", log_steps=100, eval_steps=300)
    run = jaxdaw.resume("run", steps=900)
    assert (run.config.steps, run.config.schedule_steps) == (900, 600)
    assert [row["epsilon"] for row in run.metrics()[3:]] == pytest.approx([0.05] * 6)
    jaxdaw.train("run/config.yaml", out="again")
    assert_same_run("run", "again")
    with pytest.raises(jaxdaw.InputError, match="already made 900"):
        jaxdaw.resume("run", steps=300)


def test_extending_past_a_zero_rate_warns():
    jaxdaw.train("ppo", env="CartPole-v1", agent=SMALL_PPO, steps=64, out="run")
    with pytest.warns(jaxdaw.RunWarning, match="learning rate of zero"):
        assert jaxdaw.resume("run", steps=100).steps == 128


def test_resuming_a_finished_run_changes_nothing_and_neither_does_training_the_callers_dict():
    agent = json.loads(json.dumps(SMALL_DQN))
    first = jaxdaw.train("dqn", env="CartPole-v1", steps=600, agent=agent, out="run")
    before = contents("run")
    for _ in range(3):
        again = jaxdaw.resume("run")
    assert agent == SMALL_DQN and again.config == first.config
    assert again.summary["eval_return"] == first.summary["eval_return"]
    assert {path.name for path, data in contents("run").items() if before[path] != data} == {"summary.json"}


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    train("whole")
    shutil.copytree("whole", "early", ignore=shutil.ignore_patterns("checkpoint", "summary.json"))
    with pytest.raises(jaxdaw.InputError, match="no checkpoint yet"):
        jaxdaw.load("early")
    jaxdaw.resume("early")
    assert_same_run("early", "whole")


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
def test_a_damaged_checkpoint_falls_back_or_is_refused(damage, command):
    train("whole", checkpoint_seconds=0, log_steps=100)
    for name, damaged in (("one", slice(1, 2)), ("both", slice(2))):
        shutil.copytree("whole", name)
        for folder in checkpoints(name)[damaged]:
            damage(folder)

    status, _, errors = command("resume", "one")
    assert status == 0 and "600 is damaged" in errors and "Falling back" in errors
    assert_same_run("one", "whole")
    assert list(Path("one").glob("damaged-*/600"))

    before = contents("both")
    status, _, errors = command("resume", "both")
    assert status == 2 and "No checkpoint is whole" in errors and contents("both") == before


def test_an_edited_config_is_refused():
    train("run")
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("gamma: 0.99", "gamma: 0.5"))
    with pytest.raises(jaxdaw.InputError, match=r"agent.gamma = 0.5, but the checkpoint was trained with 0.99"):
        jaxdaw.resume("run")


def test_a_run_is_never_overwritten_nor_written_twice_at_once(command):
    train("run")
    before = contents("run")
    status, _, errors = command("train", "dqn/maze", "--out", "run")
    assert status == 2 and "jaxdaw resume run" in errors
    with Folder(Path("run")).locked():
        process = start("resume", "run", "--steps", 700)
        assert "Another process" in process.communicate()[1] and process.returncode == 2
    assert contents("run") == before
