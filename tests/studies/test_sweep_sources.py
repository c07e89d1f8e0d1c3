"""What a sweep is made from: a log, a teacher, or a run to fine-tune."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, SMALL_DQN

import jaxdaw
from jaxdaw.settings.sources import build_config
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.studies.sweeps.grid import Grid
from jaxdaw.studies.sweeps.sources import sources_of

STORED = ROOT / "tests/promises/stored_runs/format-2"
TINY = {"env": "CartPole-v1", "steps": 400, "log_steps": 100, "eval_steps": 100, "agent": SMALL_DQN}


def write(**values):
    Path("study.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    return "study.yaml"


def test_a_log_that_changes_is_not_mixed_in():
    rows = [f"{episode},{step},{step / 4},{step % 2},1" for episode in range(6) for step in range(4)]
    log = "\n".join(["episode,step,x,action,reward", *rows]) + "\n"
    Path("log.csv").write_text(log)
    write(base="distil", data="log.csv", estimate_updates=0, grid={"seed": [0, 1, 2]})

    def change_the_log(progress):
        if progress.done == 1:
            Path("log.csv").write_text(log.replace(",1\n", ",2\n"))

    with pytest.warns(jaxdaw.RunWarning, match="has changed since the sweep began"):
        first, *_, last = jaxdaw.sweep("study.yaml", cpus=1, callback=change_the_log).rows
    assert first["status"] == "finished" and last["status"].startswith("failed: data = log.csv has changed")


def test_an_environment_whose_names_change_is_not_mixed_in():
    code = "from toy_envs import Counting\nclass Task(Counting):\n    action_names = ('off', 'on')\n"
    Path("named.py").write_text(code)
    write(base="dqn", **TINY | {"env": "named:Task"}, grid={"seed": [0, 1]})
    jaxdaw.sweep("study.yaml", cpus=1, callback=lambda progress: progress.done == 1)
    Path("named.py").write_text(code.replace("'off', 'on'", "'on',  'off'"))
    with pytest.raises(jaxdaw.InputError, match="action_names of named:Task has changed"):
        jaxdaw.sweep("study.yaml", cpus=1)


def test_a_teachers_fingerprint_covers_the_modules_beside_it_that_it_imports():
    Path("my_rule.py").write_text("from my_limits import act")
    fingerprints = []
    for code in ("act = abs", "act = len"):
        Path("my_limits.py").write_text(code)
        fingerprints.append(sources_of([build_config("distil", {"teacher": "my_rule:act"})]))
    assert fingerprints[0] != fingerprints[1]


def test_a_search_that_fine_tunes_trains_its_winner_and_does_not_continue_from_another_source():
    source = jaxdaw.train("dqn", seeds=2, out="source", **TINY)
    write(base="dqn", **TINY, init_from="source", seeds=2, trials=1, prune=False, search={"agent.gamma": [0.9]})
    winner = jaxdaw.sweep("study.yaml", cpus=1).rows[-1]
    assert (winner["point"], winner["status"]) == ("winner-000", "finished")
    run = jaxdaw.load("runs/study/winner-000")
    assert run.seeds == [2, 3] and run.summary["init_from"]["seeds"] == [0, 0]

    jaxdaw.resume(source.path, steps=600)
    with pytest.raises(jaxdaw.InputError, match="init_from = source has changed"):
        jaxdaw.sweep("study.yaml")


def test_each_kind_of_source_has_a_fingerprint_that_follows_its_content(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").absolute()))
    dataset = Path("store/days-v0/data/main_data.hdf5")
    dataset.parent.mkdir(parents=True)
    configs = [build_config("distil", {"teacher": name}) for name in ("rule.onnx", "my_rule:act", "run", "run:best")]
    configs.append(build_config("bc", {"data": "days-v0"}))

    def fingerprints(code, run):
        for path in (dataset, Path("rule.onnx"), Path("my_rule.py")):
            path.write_text(code)
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree(STORED / run, "run")
        return set(sources_of(configs).items())

    before = fingerprints("act = abs", "dqn")
    assert len(before) == 5 and fingerprints("act = abs", "dqn") == before
    assert not fingerprints("act = len", "ppo") & before
    assert "teacher = my_rule:act" in dict(fingerprints("act = abs  # A comment.", "dqn") & before)


def test_a_sweeps_folders_and_table_hide_secrets_and_name_diverged_seeds():
    grid = {"env_options.api_key": ["hunter2"], "env_options": [{"url": "https://me:hunter2@host"}]}
    (point,) = Grid(read_sweep(Path(write(base="dqn", grid=grid))), Path()).points
    point.folder.mkdir()
    (point.folder / "summary.json").write_text(json.dumps({"failed_seeds": [3], "eval_return": [1, None]}))
    assert "hunter2" not in str(point.row()) and point.row()["diverged_seeds"] == [3]
