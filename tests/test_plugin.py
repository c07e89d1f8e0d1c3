"""An agent, a memory model, a Q-loss and an environment from another package work with every command."""

import ast
import json
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, close
from toy_envs import Password

import jaxdaw
from jaxdaw.settings.fields import kinds_of

PLUGIN = ROOT / "examples" / "plugin"


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """What an editable install leaves, which needs no build tools from the network."""
    project, record = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"], Path("site/plugin-1.dist-info")
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (record / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
    monkeypatch.syspath_prepend(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    # A process lists the registered memory models only once.
    kinds_of.cache_clear()
    yield
    kinds_of.cache_clear()


def test_the_example_uses_only_public_names():
    nodes = [node for path in PLUGIN.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.partition(".")[0] == "jaxdaw"} == {"jaxdaw"}


def test_an_outside_agent_learns_an_outside_environment(installed, command):
    assert {"Ladder", "traces", "categorical"} <= set(command("list")[1].split())
    assert "--agent.step-size" in command("train", "q-table", "--help")[1]
    flags = "--env Ladder --env-option rungs=3 --agent.gamma 0.5 --steps 500 --seeds 2 --out run"
    assert command("train", "q-table", *flags.split())[0] == 0
    assert command("resume", "run", "--steps", 1000)[0] == 0
    close(jaxdaw.load("run").policy(1).scores([0, 1, 2]), [[0.125, 0.25], [0.125, 0.5], [0.125, 1]])
    assert json.loads(command("eval", "run", "--episodes", 1, "--json")[1])["lengths"] == [[3], [3]]
    session = onnxruntime.InferenceSession(jaxdaw.export("run", "onnx"))
    assert session.run(None, {"observation": np.arange(3)})[0].tolist() == [1, 1, 1]
    assert "Ladder (rungs=3)" in command("report", "run", "--table", "table.md")[1]
    assert "| q-table (own) | 8 | " in Path("table.md").read_text()
    status, _, errors = command("train", "q-table", "--env", "CartPole-v1")
    assert status == 2 and "needs a Discrete observation" in errors


def test_an_outside_memory_remembers_by_an_outside_loss(installed, command):
    assert "--agent.loss.atoms" in command("train", "r2d2", "--agent.loss", "categorical", "--help")[1]
    agent = {"memory": {"kind": "traces", "longest_span": 8}, "network.width": 16, "batch_steps": 64}
    agent |= {"envs": 4, "prefill_steps": 400, "update_ticks": 2, "gamma": 0.8}
    agent |= {"loss": {"kind": "categorical", "atoms": 7, "limit": 1.5}}
    jaxdaw.train(
        "recurrent-dqn", env=Password, agent=agent, steps=20_000, eval_steps=20_000, eval_episodes=100, out="run"
    )
    assert "| memory=traces (own), loss=categorical (own) |" in jaxdaw.report("run", out=None).table()
    run = jaxdaw.load("run", env=Password)
    assert run.evaluate(100).returns.mean() == 1 and 0 <= run.metrics()[-1]["loss.clipped"] < 0.5


def test_an_agent_that_is_not_registered_is_refused(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    from jaxdaw_plugin.settings import QTable

    with pytest.raises(jaxdaw.InputError, match="QTable is not a registered agent"):
        jaxdaw.train(QTable(), env="FrozenLake-v1")
    assert not Path("runs").exists()
