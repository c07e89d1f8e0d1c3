"""Runs stored by every release still open, act as they did, and train on."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import close
from promises.store_runs import FORMAT, HOME, RUNS, behaviour

import jaxdaw
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.settings.agents import agent_names
from jaxdaw.settings.sources import build_config

STORED = sorted(HOME.glob("format-*/*"))
TRAINED_ON = ("dqn", "pqn", "ppo", "distil", "recurrent-dqn-mingru", "r2d2", "tandem", "tree-search")


def test_the_current_format_has_a_run_of_each_agent():
    folders = list((HOME / f"format-{FORMAT}").iterdir())
    assert {folder.name for folder in folders} == RUNS.keys()
    assert {build_config(folder / "config.yaml").agent.name for folder in folders} == set(agent_names())


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_opens_whole(stored):
    shutil.copytree(stored, "run")
    run, expected = jaxdaw.load("run"), json.loads(Path("run/behaviour.json").read_text())
    assert build_config("run/config.yaml") == run.config and run.summary["finished"]
    assert latest_checkpoint(Path("run/checkpoint"), with_states=True).step == run.steps
    found = behaviour(run)
    assert found.keys() == expected.keys()
    for name, policy in expected.items():
        close(found[name]["scores"], policy["scores"], 1e-4)
        close(found[name]["actions"], policy["actions"], 2e-3)


@pytest.mark.filterwarnings("ignore:Past schedule_steps")
@pytest.mark.parametrize("stored", [min(HOME.glob(f"*/{name}")) for name in TRAINED_ON], ids=lambda path: path.name)
def test_a_stored_run_trains_on(stored):
    shutil.copytree(stored, "run")
    before = jaxdaw.load("run")
    rows, after = before.metrics(), jaxdaw.resume("run", steps=2 * before.steps)
    assert after.steps >= 2 * before.steps and after.summary["updates"] > before.summary["updates"] > 0
    later = after.metrics()
    # A metric that an agent has gained is blank in the earlier rows.
    assert later[: len(rows)] == [dict.fromkeys(later[-1]) | row for row in rows] and after.failed_seeds == []


def test_stored_runs_make_a_report():
    assert len(jaxdaw.report(HOME).rows()) == len(STORED)
