"""A baseline's folder is a run like any other, and opening it runs none of its code."""

import json
import shutil
import sys
from pathlib import Path

import decision_tasks
import numpy as np
import pytest
from helpers import ROOT, close, contents

import jaxdaw

STALL = "decision_tasks:Stall"
STORED = ROOT / "tests/promises/stored_runs/format-1"


def test_a_rule_is_scored_stored_and_played_again(command):
    status, printed, _ = command("baseline", "decision_tasks:if_cheap", "--env", STALL, "--out", "rule")
    run = jaxdaw.load(shutil.move("rule", "moved"))
    assert status == 0 and "Saved in rule" in printed and run.is_baseline and run.steps == 0
    played = json.loads(command("eval", "moved", "--json")[1])
    assert list(played) == ["seeds", "returns", "lengths", "terminated"] and np.shape(played["returns"]) == (1, 20)
    close(run.summary["eval_return"], np.mean(played["returns"], axis=1))
    assert played["returns"] == jaxdaw.baseline(decision_tasks.always, STALL).evaluate().returns.tolist()
    assert not run.evaluate(env_options={"rent": 0.31}).returns.any()
    assert run.policy()({"demand": [1], "rent": 0.1}) == 2


def test_a_rule_with_a_state_starts_each_episode_afresh():
    run = jaxdaw.baseline("decision_tasks:FirstDay", STALL, episodes=1)
    assert (run.evaluate(40, env_info="paid").info["paid"] == 0.3).all()


def test_a_jax_environment_gets_the_rules_very_action(command):
    run = jaxdaw.baseline("decision_tasks:steady", "decision_tasks:Tap", out="tap")
    played = run.evaluate(env_info=["noise"])
    close(played.returns + played.info["noise"], 10.1 * played.lengths, 2e-6)
    assert len(set(played.lengths[0].tolist())) > 1
    assert command("watch", "tap")[0] == 0 and Path("tap/watch-0.gif").read_bytes()[:3] == b"GIF"


def test_an_exported_model_meets_the_episodes_of_its_run_and_is_kept_in_the_folder():
    source = jaxdaw.load(STORED / "dqn")
    jaxdaw.export(source, out="model.onnx")
    run = jaxdaw.baseline("model.onnx", "CartPole-v1", episodes=1)
    Path("model.onnx").unlink()
    expected = source.evaluate(6, seed=3, episode_steps=500).returns[0]
    assert run.evaluate(6, seed=3).returns[0].tolist() == expected.tolist() and len(set(expected)) > 1


def test_a_function_that_cannot_be_imported_is_asked_for_again():
    path = jaxdaw.baseline(lambda _: 2, decision_tasks.Stall, episodes=1).path
    with pytest.raises(jaxdaw.InputError, match=r"policy=\.\.\."):
        jaxdaw.load(path).policy()
    assert jaxdaw.load(path, policy=lambda _: 2, env=decision_tasks.Stall).evaluate(2).returns.all()


def test_only_playing_imports_the_rule_and_an_edit_is_noticed(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("marking_rule.py").write_text("open('imported', 'w').close()\ndef act(_): return 2\n")
    jaxdaw.baseline("marking_rule:act", STALL, out="rule")
    Path("imported").unlink(), sys.modules.pop("marking_rule")
    before = contents("rule")
    assert jaxdaw.load("rule").policy_names == ["main"] and jaxdaw.report("rule").rows()[0]["agent"] == "baseline"
    refusals = {
        "export rule --out x.onnx": "is a baseline",
        "export rule --out x.c --verify": "is a baseline",
        "resume rule": "nothing to train or resume",
        "train rule/config.yaml": "nothing to train or resume",
        f"baseline random --env {STALL} --out rule": "already holds a run",
        "eval rule --trace rule/evaluations.csv": "a run's own log",
    }
    for line, message in refusals.items():
        status, _, said = command(*line.split())
        assert status == 2 and message in said, line
    assert not Path("imported").exists() and contents("rule") == before
    Path("marking_rule.py").write_text("open('imported', 'w').close()\ndef act(_): return 1  # Edited.\n")
    status, _, said = command("eval", "rule")
    assert status == 0 and "has changed since" in said and Path("imported").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("decision_tasks:steady", "steady failed: it returned 10.1"),
        ("decision_tasks:alway", "Did you mean 'always'"),
        ("nowhere:act", "No module named 'nowhere'"),
        ("decision_tasks.py:always", "Write decision_tasks:always"),
        ("always", "module:function, FILE.onnx or random"),
        ("random --env-option rnet=1", "Did you mean 'rent'"),
        ("random --env-info piad", "Did you mean 'paid'"),
        ("random --episodes 0", "episodes is"),
    ],
)
def test_a_refused_baseline_leaves_no_folder(command, flags, message):
    status, _, said = command("baseline", *flags.split(), "--env", STALL, "--out", "rule")
    assert status == 2 and message in said and not Path("rule").exists()


def test_a_baseline_stored_by_an_earlier_release_plays_as_it_did():
    run = jaxdaw.load(ROOT / "tests/decisions/stored_baseline")
    close(run.evaluate().returns.mean(axis=1), run.summary["eval_return"])
    assert run.summary["eval_return"] != [0]
