"""The manual's examples run, and its tables and links are true."""

import functools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from gymnasium import spaces
from helpers import ROOT

import jaxdaw
from jaxdaw import InputError
from jaxdaw.cli.flags import normalised, respelt_flags
from jaxdaw.cli.main import _named_config, _parser
from jaxdaw.runs.execution.plan import make_plan, read_request

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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
    """In order. A block whose first line is a file's name is saved as that file. Of a sweep, one point will do."""
    names = {}
    monkeypatch.setattr(sys, "path", list(sys.path))
    for kind, text in blocks(page, ("python", "sh", "yaml")):
        text = text.replace("[gru, lru, mingru]", "[mingru]")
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


def test_commands_too_long_to_run_have_real_presets_and_flags(monkeypatch):
    monkeypatch.chdir(ROOT)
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


def test_the_table_of_actions_is_true():
    def is_accepted(preset, space):
        try:
            make_plan(*read_request(preset, {"env": functools.partial(Acting, space)}))
        except InputError as error:
            assert type(space).__name__ in str(error)
            return "no"
        return "yes"

    text = (ROOT / "docs" / "compatibility.md").read_text()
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
