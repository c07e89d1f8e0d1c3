import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, SMALL_DQN, arrays, same

import jaxdaw
from jaxdaw.envs.host.modules import pack_module
from jaxdaw.studies.sweeps.node_actor import NodeActor
from jaxdaw.studies.sweeps.shipping import unpack

# Ray contacts outside addresses as it starts, so it gets a network namespace that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net"]


def can_isolate():
    return shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


def run_isolated(*arguments):
    # Its sockets need a short path, and this file keeps it from asking which cloud it is on.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # Ray would take many seconds to notice that a node has gone.
        prompt = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "200"}
        environment = os.environ | quiet | prompt | {"HOME": home, "RAY_TMPDIR": home}
        subprocess.run([*ISOLATED, sys.executable, *arguments], env=environment, check=True, timeout=400)


@pytest.mark.skipif(not can_isolate(), reason="needs network namespaces")
def test_a_cluster_that_loses_a_node_gives_the_local_results(monkeypatch):
    Path("project").mkdir()
    Path("project/shipped.py").write_text("from helper import Task\n")
    Path("project/helper.py").write_text("from toy_envs import Gated as Task\n")
    Path("project/slow.py").write_text("import toy_envs\nclass Slow(toy_envs.Dawdling): pass\n")
    values = {"base": "dqn", "env": "shipped:Task", "steps": 1000, "agent": SMALL_DQN, "checkpoint_seconds": 0}
    values |= {"log_steps": 100, "eval_steps": 200, "outputs_at_evaluations": True}
    monkeypatch.setenv("GATE", str(Path("gate").resolve()))
    Path("project/study.yaml").write_text(yaml.safe_dump(values | {"grid": {"agent.gamma": [0.5, 0.6, 0.7]}}))
    with monkeypatch.context() as inside:
        inside.chdir("project")
        local = jaxdaw.sweep("study.yaml", out="../local", cpus=1)

    run_isolated(ROOT / "tests/two_nodes.py", "said.json")
    said = json.loads(Path("said.json").read_text())
    for case in ("silent", "closed"):
        assert "Cannot reach a Ray cluster" in said[case][0] and said[case][1] == 2
    assert said["sweep"][1] == 0 and re.search(r"node was lost.*goes on from step [1-9]", said["sweep"][0]), said
    words, status = said["train"]
    assert status == 0 and "on 2 of Ray's nodes" in words and re.search("node was lost.*the run goes on", words), words
    assert "stays on this machine" not in words, words
    assert {row["episode_length"] for row in jaxdaw.load("spread").metrics()} == {None, 4}
    for row in local.rows:
        ours, theirs = (Path(side, row["point"]) for side in ("local", "remote"))
        assert same(arrays(ours), arrays(theirs)) and (theirs / "learning_curve.png").exists()
        assert all((ours / log).read_text() == (theirs / log).read_text() for log in ("metrics.csv", "evaluations.csv"))


@pytest.mark.skipif(not can_isolate(), reason="needs network namespaces")
def test_a_callers_own_connection_is_used_and_left_open_and_its_nodes_see_the_scripts_variables():
    run_isolated(ROOT / "tests/studies/joined_cluster.py")


@pytest.mark.parametrize(("gpus", "platforms"), [(0, "cpu"), (0.5, "")])
def test_a_point_that_asks_for_no_gpu_takes_none(monkeypatch, gpus, platforms):
    monkeypatch.setenv("JAX_PLATFORMS", "")
    actor = NodeActor(1, gpus)
    actor.close()
    assert actor.workers.environment["JAX_PLATFORMS"] == platforms


@pytest.mark.parametrize("gpus", [1.5, 1e-5])
def test_a_share_of_gpus_that_ray_cannot_give_is_refused(gpus):
    Path("study.yaml").write_text("base: dqn\nenv: Maze\nsteps: 100\ngrid: {agent.gamma: [0.5]}\n")
    with pytest.raises(jaxdaw.InputError, match="Ray needs a whole number"):
        jaxdaw.sweep("study.yaml", ray="no address", gpus=gpus)


def test_a_module_travels_with_what_it_imports_and_nothing_else():
    files = {"tasks/__init__.py": b"", "tasks/grid.py": b"import os, shapes\n", "tasks/map.txt": b"#", "shapes.py": b""}
    unpack(files | {"secrets.py": b"", "tasks/.env": b""}, Path())
    assert pack_module("gymnasium/tasks.grid:Grid-v0") == files
    assert pack_module("minigrid:MiniGrid-Empty-5x5-v0") == pack_module("CartPole-v1") == {}
    with pytest.raises(jaxdaw.RunError, match="outside"):
        unpack({"../escaped": b""}, Path("run"))
