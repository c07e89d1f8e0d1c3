import ctypes
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from exported import compiled_c
from helpers import ROOT

import jaxdaw


def result_of(example):
    done = subprocess.run([sys.executable, ROOT / "examples" / example], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.partition(":")[2])


def test_the_jax_environment_learns_to_dock():
    assert result_of("jax_environment.py") > 0.8


def test_the_gymnasium_environment_finds_the_door():
    assert result_of("gymnasium_environment.py") == [1, 0, -1]


def test_a_users_own_loop_learns():
    returns = result_of("own_loop.py")
    assert len(set(returns)) > 1 and min(returns) > 50


def test_a_users_own_r2d2_learns():
    returns = result_of("own_r2d2.py")
    assert len(returns) == 2 and min(returns) > 0.3


def test_the_worked_example_goes_from_a_rule_to_a_verified_tree_in_c(command, monkeypatch):
    """The page's own commands, with smaller budgets."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "examples/heating", ".", dirs_exist_ok=True)
    block = re.search(r"^cd examples/heating\n(.*?)^```", (ROOT / "docs/getting-started.md").read_text(), re.S | re.M)
    brief = "--eval-steps 9999 --eval-episodes 5 --keep-best false"
    search = "--agent.population 4 --agent.rounds 1 --agent.heats 1 --agent.stage-ticks 32 --agent.samples 256"
    small = {"train ppo": f"{brief} --steps 1000", "train tree-search": f"{brief} --steps 2000 {search}"}
    small |= dict.fromkeys(("baseline", "eval", "report"), "--episodes 5")
    said = {}
    for line in block[1].splitlines():
        line = line.removeprefix("jaxdaw ")
        flags = next((flags for start, flags in small.items() if line.startswith(start)), "")
        status, *said[line.split()[0]] = command(*shlex.split(line, comments=True), *flags.split())
        assert status == 0, said[line.split()[0]][1]
    assert len(block[1].splitlines()) < 8 and "vs thermostat" in said["eval"][0]
    assert all(text in Path("report.html").read_text() for text in ("Cold snap", "discomfort", "The tree of tree"))
    assert "The compiled C agrees" in said["export"][1]
    act, policy = compiled_c(Path("controller.c").read_text()), jaxdaw.load("runs/tree").policy()
    for indoors in range(10, 30):
        seen = {"hour": 12, "indoors": indoors, "outdoors": 5, "price": 0.15}
        assert act((ctypes.c_float * 4)(*seen.values())) == policy(seen)
