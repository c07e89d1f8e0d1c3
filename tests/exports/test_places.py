"""No command loses a file that it did not write, and a file's suffix says what it holds."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, contents

import jaxdaw
from jaxdaw.runs.storage.files import write_requested

STORED = ROOT / "tests/promises/stored_runs/format-2"
TREE = STORED / "tree-search"
PLAY = "--episodes 1 --episode-steps 3"


@pytest.fixture(scope="module")
def rule(tmp_path_factory):
    return jaxdaw.baseline("decision_tasks:steady", "decision_tasks:Tap", out=tmp_path_factory.mktemp("rule")).path


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("export {tree} --out", "house.py"),
        ("eval {rule} {play} --trace", "week.csv"),
        ("eval {rule} {rule}:main {play} --trace", "week.csv"),
        ("watch {rule} --out", "film.gif"),
        ("report {rule} --out", "index.html"),
        ("report {rule} --csv", "week.csv"),
    ],
)
def test_a_users_file_is_replaced_only_when_asked(command, rule, line, name):
    arguments = [*line.format(tree=TREE, rule=rule, play=PLAY).split(), name]
    Path(name).write_text("Mine")
    status, _, said = command(*arguments)
    assert status == 2 and "--overwrite" in said and contents(".") == {Path(name): b"Mine"}
    assert command(*arguments, "--overwrite")[0] == 0 and Path(name).read_bytes() != b"Mine"
    assert command(*arguments)[0] == 0


@pytest.mark.parametrize("has_attributes", [True, False])
def test_an_output_is_jaxdaws_until_it_is_edited_renamed_or_named_for_another_kind(monkeypatch, has_attributes):
    if not has_attributes:
        # As on macOS.
        monkeypatch.delattr(os, "setxattr", raising=False), monkeypatch.delattr(os, "getxattr", raising=False)
    for name in ("edited.csv", "renamed.csv", "trace.csv"):
        write_requested(Path(name), "first", "trace"), write_requested(Path(name), "second", "trace")
    Path("edited.csv").write_text("second, and mine")
    Path("renamed.csv").rename("kept.csv")
    for name, kind in (("edited.csv", "trace"), ("kept.csv", "trace"), ("trace.csv", "report")):
        with pytest.raises(jaxdaw.InputError, match="overwrite=True"):
            write_requested(Path(name), "third", kind)
        assert Path(name).read_text().startswith("second")


def test_a_runs_own_log_is_kept_although_it_was_a_trace(command):
    jaxdaw.load(STORED / "baseline-random").evaluate(5, trace="week.csv")
    jaxdaw.train("distil", data="week.csv", estimate_updates=0, out="run")
    before = contents(".")
    for line in (
        "eval run --env CartPole-v1 --trace",
        "eval run run:main --overwrite --trace",
        "report run --overwrite --csv",
    ):
        status, _, said = command(*line.split(), "week.csv")
        assert status == 2 and "is an input" in said, line
    assert contents(".") == before


def test_outputs_may_not_share_a_file_or_hide_their_format(command, rule):
    for flags, message in [("--out a.html --csv ./a.html", "two outputs"), ("--csv a.xlsx", "must end in .csv")]:
        status, _, said = command("report", rule, *flags.split())
        assert status == 2 and message in said
    for flags in ("tree.png", "tree.cpp --format c", "tree.h --format text", "tree.c --format onnx"):
        status, _, said = command("export", TREE, "--out", *flags.split())
        assert status == 2 and "Choose another name" in said
    assert not contents(".")
    assert command("export", TREE, "--out", "tree.h")[0] == 0 and Path("tree.h").read_text() == jaxdaw.export(TREE, "c")


def test_a_link_stays_and_its_target_is_written_with_its_mode():
    target = Path("firmware/policy.c")
    jaxdaw.export(STORED / "sympol", out=target)
    target.chmod(0o640), Path("link.c").symlink_to(target)
    assert target.read_text() != jaxdaw.export(TREE, "c")
    assert jaxdaw.export(TREE, out="link.c") == target.read_text()
    assert Path("link.c").is_symlink() and target.stat().st_mode & 0o777 == 0o640
    Path("record.c").symlink_to(shutil.copytree(TREE, Path("run")) / "metrics.csv")
    with pytest.raises(jaxdaw.InputError, match="a run's own log"):
        jaxdaw.export(TREE, out="record.c", overwrite=True)


@pytest.mark.parametrize("unwritten", [["summary.json"], ["summary.json", "timing.csv", "checkpoint/0"]])
def test_an_interrupted_baseline_can_be_run_again(command, rule, unwritten):
    shutil.copytree(rule, "rule")
    for path in (Path("rule", name) for name in unwritten):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    place = ("--env", "decision_tasks:Tap", "--out", "rule")
    assert command("baseline", "random", *place)[0] == 2
    assert command("baseline", "decision_tasks:steady", *place)[0] == 0
    assert jaxdaw.load("rule").evaluations() == jaxdaw.load(rule).evaluations()
    status, _, said = command("baseline", "decision_tasks:steady", *place)
    assert status == 2 and "resume" not in said
