"""Runs stored by every release still open, play as they did, export, and train on.

Each is opened. The dearer checks take one run of each kind, and `benchmarks/same_results.py` makes them on all.
"""

import json

import numpy as np
import onnxruntime
import pytest
from helpers import close
from promises.store_runs import BASELINES, HOME, RUNS, behaviour, copy_of, observations_of, returns_of

import jaxdaw
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.settings.agents import agent_names
from jaxdaw.settings.sources import build_config

STORED = sorted(f"{path.parent.name}/{path.name}" for path in HOME.glob("format-*/*"))
EXPORTED = (
    "format-1/dqn",
    "format-1/distil",
    "format-2/iql-log-no-env",
    "format-2/distil-log",
    "format-2/tree-search-given-teacher",
    "format-2/tree-search-linear",
)
TRAINED_ON = (
    "format-1/dqn",
    "format-1/ppo",
    "format-1/distil",
    "format-1/recurrent-dqn-mingru",
    "format-1/r2d2",
    "format-1/tandem",
    "format-2/pqn",
    "format-2/cql-log-no-env",
    "format-2/tree-search",
    "format-3/pid",
)


def expected_of(stored):
    return json.loads((HOME / stored / "behaviour.json").read_text())


def test_each_agent_has_a_stored_run():
    assert {(HOME / stored).name for stored in STORED} == RUNS.keys() | BASELINES.keys()
    agents = {build_config(HOME / stored / "config.yaml").agent.name for stored in STORED if "baseline" not in stored}
    assert agents == set(agent_names())


@pytest.mark.parametrize("stored", STORED)
def test_a_stored_run_opens_whole_and_plays_as_it_did(stored):
    run = jaxdaw.load(HOME / stored)
    assert build_config(run.path / "config.yaml") == run.config and run.summary["finished"]
    assert latest_checkpoint(run.path / "checkpoint", with_states=True).step == run.steps
    found, expected = behaviour(run), expected_of(stored)
    assert found.keys() == expected.keys()
    for name, policy in expected.items():
        close(found[name]["actions"], policy["actions"], 2e-3)
        if not run.is_baseline:
            close(found[name]["scores"], policy["scores"], 1e-4)
    if "returns" in expected["main"]:
        np.testing.assert_allclose(returns_of(run), expected["main"]["returns"], rtol=1e-3)


@pytest.mark.parametrize("stored", EXPORTED)
def test_a_stored_run_exports_the_policy_that_it_had(stored):
    run = jaxdaw.load(HOME / stored)
    session = onnxruntime.InferenceSession(jaxdaw.export(run, "onnx"))
    (actions,) = session.run(["action"], {"observation": np.float32(observations_of(run))})
    close(actions, expected_of(stored)["main"]["actions"], 2e-3)


@pytest.mark.filterwarnings("ignore:Seed 0. At")
@pytest.mark.parametrize("stored", TRAINED_ON)
def test_a_stored_run_trains_on(stored):
    before = jaxdaw.load(copy_of(HOME / stored, "run"))
    rows, after = before.metrics(), jaxdaw.resume("run", steps=2 * before.steps)
    assert after.steps >= 2 * before.steps and after.summary["updates"] > before.summary["updates"] > 0
    later = after.metrics()
    # A metric that an agent has gained is blank in the earlier rows.
    assert later[: len(rows)] == [dict.fromkeys(later[-1]) | row for row in rows] and after.failed_seeds == []


@pytest.mark.filterwarnings("ignore:Seed 0. At")
def test_a_stored_tree_of_a_log_resumes_with_nothing_left_to_do():
    before = jaxdaw.export(copy_of(HOME / "format-2/distil-log", "run"))
    assert jaxdaw.export(jaxdaw.resume("run")) == before


@pytest.mark.parametrize("name", BASELINES)
def test_a_stored_baseline_refuses_to_export_or_resume(name):
    folder = copy_of(HOME / "format-2" / name, "run")
    source, _ = BASELINES[name]
    with pytest.raises(jaxdaw.InputError, match=f"is a baseline.*{source}"):
        jaxdaw.export(folder, "onnx")
    with pytest.raises(jaxdaw.InputError, match=f"{source}.* is a baseline"):
        jaxdaw.resume(folder)


def test_stored_runs_make_a_report():
    assert len(jaxdaw.report(HOME).rows()) == len(STORED)
