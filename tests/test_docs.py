"""The manual's examples run, and its tables and links are true.

JAXDAW_TEST_MANUAL names another checkout, whose README, docs and examples are then run against this one's code.
"""

import ctypes
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from exported import compiled_c
from gymnasium import spaces
from helpers import ROOT

import jaxdaw
from jaxdaw import InputError
from jaxdaw.cli.flags import normalised, respelt_flags
from jaxdaw.cli.main import _named_config, _parser
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request

MANUAL = Path(os.environ.get("JAXDAW_TEST_MANUAL", ROOT)).resolve()
PAGES = [MANUAL / "README.md", *MANUAL.glob("CHANGELOG.md"), *sorted((MANUAL / "docs").glob("*.md"))]

# What the pages write, and the smaller budget that runs in its place. Of a sweep, one point will do.
SMALLER = {
    "[gru, lru, mingru]": "[mingru]",
    "seeds: 5\n": "seeds: 2\neval_steps: 1000\n",
    "steps=100_000": "steps=2_000, eval_steps=10_000",
    "steps=20_000": "steps=4_000, eval_steps=2_048",
    "--steps 30000": "--steps 30000 --eval-steps 30000",
}
BRIEF = "--eval-steps 9999 --eval-episodes 5 --keep-best false --seeds 1"
SEARCH = "--agent.population 4 --agent.rounds 1 --agent.heats 1 --agent.stage-ticks 32 --agent.samples 256"
# Flags that are added to a command, by how it starts.
SMALL_FLAGS = {
    "train tree-search": f"{BRIEF} --steps 2000 --agent.max-nodes 15 {SEARCH}",
    "train pid": f"{BRIEF} --steps 100000 --agent.envs 32 --agent.population 8 --agent.stage-ticks 101",
    "tune": "--generations 1 --episodes 5 --episode-steps 10",
    "train recurrent-dqn": f"{BRIEF} --steps 64 --agent.memory none --agent.diagnostics.gradients-through-time false",
    "train iql": "--steps 10 --held-out-share 0",
    "train": f"{BRIEF} --steps 1000",
} | dict.fromkeys(("baseline", "eval", "report"), "--episodes 5")
ACTIONS = {
    "Discrete": spaces.Discrete(2),
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(2),
    "Box": spaces.Box(-1, 1, (2,)),
    "Dict": spaces.Dict({"a": spaces.Discrete(2)}),
    "Tuple": spaces.Tuple([spaces.Discrete(2)]),
}


def blocks(page, kinds):
    return [block for block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M) if block[0] in kinds]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, ("python", "sh"))], ids=lambda page: page.name)
def test_the_examples_run(page, command, monkeypatch):
    """In order. A block whose first line is a file's name is saved as that file."""
    names = {}
    monkeypatch.setattr(sys, "path", list(sys.path))
    for kind, text in blocks(page, ("python", "sh", "yaml")):
        for written, smaller in SMALLER.items():
            text = text.replace(written, smaller)
        if file := re.match(r"# (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text)
        elif kind == "python":
            exec(text, names)
        elif kind == "sh":
            for program, *arguments in map(shlex.split, text.splitlines()):
                if program == "jaxdaw":
                    status, _, errors = command(*arguments)
                    assert status == 0, errors
                else:
                    subprocess.run([program, *arguments], check=True)


def run_small(command, lines):
    """Returns what each kind of command last said."""
    said = {}
    for line in (line.partition("jaxdaw ")[2] for line in lines):
        flags = next((flags for start, flags in SMALL_FLAGS.items() if line.startswith(start)), "")
        status, *said[line.split()[0]] = command(*shlex.split(line, comments=True), *flags.split())
        assert status == 0, said[line.split()[0]][1]
    return said


def test_the_worked_example_goes_from_a_rule_to_a_verified_tree_in_c(command, monkeypatch):
    """The page's own commands, with smaller budgets."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(MANUAL / "examples/heating", ".", dirs_exist_ok=True)
    block = re.search(r"^cd examples/heating\n(.*?)^```", (MANUAL / "docs/getting-started.md").read_text(), re.S | re.M)
    said = run_small(command, block[1].splitlines())
    assert len(block[1].splitlines()) < 8 and "vs thermostat" in said["eval"][0]
    assert all(text in Path("report.html").read_text() for text in ("Cold snap", "discomfort", "The tree of tree"))
    assert "The compiled C agrees" in said["export"][1]
    act, policy = compiled_c(Path("controller.c").read_text()), jaxdaw.load("runs/tree").policy()
    for indoors in range(10, 30):
        seen = {"hour": 12, "indoors": indoors, "outdoors": 5, "price": 0.15}
        assert act((ctypes.c_float * 4)(*seen.values())) == policy(seen)


@pytest.mark.skipif(not (MANUAL / "examples/tank").exists(), reason="This manual has no such example.")
def test_the_worked_example_goes_from_a_pid_to_a_verified_law_in_c(command, monkeypatch):
    monkeypatch.delitem(sys.modules, "tank", raising=False)
    shutil.copytree(MANUAL / "examples/tank", ".", dirs_exist_ok=True)
    block = re.search(r"^cd examples/tank\n(.*?)^```", (MANUAL / "docs/getting-started.md").read_text(), re.S | re.M)
    said = run_small(command, block[1].splitlines())
    assert "kp = " in said["tune"][0] and "error(level) = target - level" in said["train"][0]
    assert "vs pid" in said["eval"][0] and "The compiled C agrees" in said["export"][1]


def test_the_readmes_commands_run(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    house = (MANUAL / "examples/heating/house.py").read_text()
    Path("my_module.py").write_text(f"{house}\nrule = thermostat\ngymnasium.register('MyTask-v0', House)\n")
    rows = (f"{row // 4},{row % 5},{row % 2},{row % 3},{int(row % 4 == 3)}\n" for row in range(40))
    Path("week.csv").write_text("episode,level,action,reward,terminated\n" + "".join(rows))
    lines = re.findall(r"(?:`|\./run )(jaxdaw [^`\n]*)", (MANUAL / "README.md").read_text())
    assert len(lines) == 10
    run_small(command, lines)
    assert all(Path(name).stat().st_size for name in ("report.html", "policy.c", "policy.onnx"))
    assert len(list(Path("runs").glob("*/summary.json"))) == 6


def test_the_changelogs_file_stands_in_for_the_deleted_preset():
    ((_, text),) = blocks(ROOT / "CHANGELOG.md", ["yaml"])
    Path("pong-paper.yaml").write_text(text)
    config, _ = read_request("pong-paper.yaml", {})
    assert (config.env, config.steps, config.agent.critic.hidden) == ("atari/Pong", 10_000_000, (512,))


def test_commands_too_long_to_run_have_real_presets_and_flags(monkeypatch):
    monkeypatch.chdir(MANUAL)
    lines = [
        line
        for page in PAGES
        if page.stem != "extending"
        for _, text in blocks(page, [""])
        for line in text.splitlines()
    ]
    commands = [shlex.split(line.partition("jaxdaw ")[2], comments=True) for line in lines if "jaxdaw " in line]
    assert len(commands) > 20
    for arguments in commands:
        if "--help" not in arguments:
            config = _named_config(arguments := normalised(arguments))
            _parser(config).parse_args(respelt_flags(config, arguments) if config.agent else arguments)


class Acting(gymnasium.Env):
    observation_space = spaces.Discrete(2)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}


def test_the_table_of_actions_is_true():
    def is_accepted(preset, space):
        try:
            make_plan(*read_request(preset, {"env": functools.partial(Acting, space)}))
        except InputError as error:
            assert type(space).__name__ in str(error)
            return "no"
        return "yes"

    text = (MANUAL / "docs" / "compatibility.md").read_text()
    assert f"| Preset | {' | '.join(ACTIONS)} |" in text
    rows = re.findall(r"^\| (`.*?`) \| ((?:yes|no) .*) \|$", text, re.M)
    assert len(rows) == 3
    for presets, cells in rows:
        for preset in re.findall(r"`(.*?)`", presets):
            assert [is_accepted(preset, space) for space in ACTIONS.values()] == cells.split(" | "), preset


def test_links_lead_somewhere():
    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text())]
    assert len(links) > 50
    for page, target, anchor in links:
        path = page.parent / target if target else page
        assert path.exists(), f"{page.name}: {target}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], page.name


def test_the_site_builds_and_its_reference_is_whole(tmp_path):
    """The build is strict, so a broken link or a page that the menu lacks fails it."""
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path], cwd=ROOT, check=True)
    api, settings = ((tmp_path / f"{name}.html").read_text() for name in ("api", "settings"))
    assert [name for name in jaxdaw.__all__ if f'.{name}"' not in api and f"<code>{name}</code></a>" not in api] == []
    text = " ".join(re.sub("<.*?>", "", settings).split())
    assert "burn_in_steps 10 Earlier steps that only refresh the memory's state. At least 0, at most 65,536." in text
    assert "critic Network, activation: tanh, initialiser: orthogonal" in text
