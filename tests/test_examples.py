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

BRIEF = "--eval-steps 9999 --eval-episodes 5 --keep-best false --seeds 1"
SEARCH = "--agent.population 4 --agent.rounds 1 --agent.heats 1 --agent.stage-ticks 32 --agent.samples 256"
SMALL = {
    "train tree-search": f"{BRIEF} --steps 2000 --agent.max-nodes 15 {SEARCH}",
    "train recurrent-dqn": f"{BRIEF} --steps 64 --agent.memory none --agent.diagnostics.gradients-through-time false",
    "train iql": "--steps 10 --held-out-share 0",
    "train": f"{BRIEF} --steps 1000",
} | dict.fromkeys(("baseline", "eval", "report"), "--episodes 5")


def run_small(command, lines):
    """Returns what each kind of command last said."""
    said = {}
    for line in (line.partition("jaxdaw ")[2] for line in lines):
        flags = next((flags for start, flags in SMALL.items() if line.startswith(start)), "")
        status, *said[line.split()[0]] = command(*shlex.split(line, comments=True), *flags.split())
        assert status == 0, said[line.split()[0]][1]
    return said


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
    said = run_small(command, block[1].splitlines())
    assert len(block[1].splitlines()) < 8 and "vs thermostat" in said["eval"][0]
    assert all(text in Path("report.html").read_text() for text in ("Cold snap", "discomfort", "The tree of tree"))
    assert "The compiled C agrees" in said["export"][1]
    act, policy = compiled_c(Path("controller.c").read_text()), jaxdaw.load("runs/tree").policy()
    for indoors in range(10, 30):
        seen = {"hour": 12, "indoors": indoors, "outdoors": 5, "price": 0.15}
        assert act((ctypes.c_float * 4)(*seen.values())) == policy(seen)


def test_the_readmes_commands_run(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    house = (ROOT / "examples/heating/house.py").read_text()
    Path("my_module.py").write_text(f"{house}\nrule = thermostat\ngymnasium.register('MyTask-v0', House)\n")
    rows = (f"{row // 4},{row % 5},{row % 2},{row % 3},{int(row % 4 == 3)}\n" for row in range(40))
    Path("week.csv").write_text("episode,level,action,reward,terminated\n" + "".join(rows))
    lines = re.findall(r"(?:`|\./run )(jaxdaw [^`\n]*)", (ROOT / "README.md").read_text())
    assert len(lines) == 10
    run_small(command, lines)
    assert all(Path(name).stat().st_size for name in ("report.html", "policy.c", "policy.onnx"))
    assert len(list(Path("runs").glob("*/summary.json"))) == 6
