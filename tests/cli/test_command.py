import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import JAXDAW

import jaxdaw
from jaxdaw.cli.flags import flag_of
from jaxdaw.settings.fields import walk
from jaxdaw.settings.sources import presets


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train dqn/mase", "Did you mean 'dqn/maze'"),
        ("train missing.yaml", "no config file missing.yaml"),
        ("train dqn", "No environment is named"),
        ("train dqn --env Mase", "Did you mean 'Maze'"),
        ("train dqn/maze --agent.gama 0.9", "Did you mean '--agent.gamma'"),
        ("train dqn/maze --gamma 0.9", "Did you mean '--agent.gamma'"),
        ("train dqn/maze --agent.gamma 1.5", "agent.gamma is '1.5', but must be at most 1"),
        ("train dqn/maze --seeds 0", "seeds is '0', but must be at least 1"),
        ("train dqn/maze --steps lots", "steps is 'lots', but must be a whole number"),
        ("train dqn/maze --env-option layout", "must be KEY=VALUE"),
        ("train dqn/maze --device gpu:0,1", "finds no GPU"),
        ("train dqn/maze --device cpu:9", "numbers here end at 0"),
        ("train dqn --env Pendulum-v1", "needs discrete actions"),
        ("train dqn/maze --seeds 100000000", "Lower seeds (now 100,000,000) or agent.replay.capacity"),
        ("train dqn/maze --steps 1e15", "Lower steps"),
        ("train ppo/cartpole --agent.actor.kind tree --agent.actor.depth 0", "agent.actor.depth is '0'"),
        ("train ppo/cartpole --agent.actor.kind trea", "Did you mean 'tree'"),
        ("resume nowhere", "no run folder nowhere"),
        ("eval nowhere", "no run folder nowhere"),
        ("watch .", "not a run folder"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(arguments, message, command, tmp_path):
    status, printed, errors = command(*arguments.split())
    assert (status, printed) == (2, "") and message in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "flags", "extra"),
    [("tensorboardX", "--env Maze --tensorboard", "tensorboard"), ("gymnax", "--env gymnax/Catch-bsuite", "gymnax")],
)
def test_a_missing_extra_gets_its_install_command(module, flags, extra, command, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    status, _, errors = command("train", "dqn", *flags.split())
    assert status == 2 and f"pip install 'jaxdaw[{extra}]'" in errors


def test_list_and_help_cover_everything(command):
    listed = command("list")[1]
    assert all(name in listed for name in [*presets(), "Maze", "Pendulum-v1"])
    for name, settings in (("dqn", jaxdaw.DQN()), ("ppo", jaxdaw.PPO())):
        shown = command("train", name, "--help")[1]
        assert all(flag_of(f"agent.{setting}") in shown for setting, _, _ in walk(settings))


@pytest.mark.parametrize("arguments", ["list", "train dqn --help", "train dqn/maze --agent.gamma 2", "train dqm"])
def test_help_and_typos_do_not_import_jax(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *JAXDAW[1:], *arguments.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jaxdaw.cli.main" in imported and not {"jax", "numpy"} & imported


def test_debug_is_tiny_and_uncompiled(command):
    Path("talkative.py").write_text(
        "from toy_envs import Counting\n"
        "class Task(Counting):\n"
        "    def __init__(self, label): assert label == 'a b'\n"
        "    def step(self, *arguments):\n"
        "        print('stepped')\n"
        "        return super().step(*arguments)\n"
    )
    flags = ["--env", "talkative:Task", "--env-option", "label=a b", "--agent.gae_lambda=0.5"]
    # Without jit, each operation is compiled once for each shape, so the agent has few of either.
    for role in ("actor", "critic"):
        flags += [f"--agent.{role}.hidden=", f"--agent.{role}.initialiser=uniform"]
        flags += [f"--agent.{role}-optimiser.kind=sgd", f"--agent.{role}-optimiser.max-gradient-norm=none"]
    flags += ["--agent.minibatches=1", "--agent.normalise-observations=false", "--agent.normalise-rewards=false"]
    flags += ["--eval-episodes=2"]
    status, printed, errors = command("train", "--seed", 7, "ppo", "--debug", *flags)
    (folder,) = Path("runs").iterdir()
    assert status == 0 and printed.count("stepped") > 16 and str(folder) in printed and "32/32 steps" in errors
    assert json.loads((folder / "summary.json").read_text())["seeds"] == [7]
    assert jaxdaw.load(folder).config.agent.gae_lambda == 0.5


def test_another_package_adds_an_agent_and_an_environment(command, monkeypatch, tmp_path):
    Path("plugin.py").write_text(
        "from typing import ClassVar\nfrom jaxdaw import DQN\nclass Mine(DQN):\n    name: ClassVar[str] = 'mine'\n"
    )
    Path("plugin-1.dist-info").mkdir()
    Path("plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("plugin-1.dist-info/entry_points.txt").write_text(
        "[jaxdaw.agents]\nmine = plugin:Mine\n[jaxdaw.envs]\nTally = toy_envs:Counting\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "Tally" in command("list")[1]
    assert command("train", "mine", "--env", "Tally", "--agent.prefill-steps", 2, "--steps", 16, "--out", "run")[0] == 0
    assert type(jaxdaw.load("run").config.agent).__name__ == "Mine"
