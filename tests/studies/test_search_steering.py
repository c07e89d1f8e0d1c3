"""A search is driven by made-up summaries, so nothing trains."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from jaxdaw.runs.verdicts.verdict import Verdict
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.studies.sweeps.search import Search


def search(trials):
    """The score rises with gamma, and the top 30% of its range diverges."""
    Path("study.yaml").write_text(
        f"{{base: dqn, env: CartPole-v1, prune: false, trials: {trials}, search: {{agent.gamma: {{low: 0, high: 1}}}}}}"
    )
    schedule = Search(read_sweep(Path("study.yaml")), Path.cwd())
    schedule.examples()
    for _ in range(trials - schedule.begin()):
        point = schedule.next()
        gamma = point.values["agent.gamma"]
        outcome = {"failed_seeds": [0], "eval_return": [None]} if gamma > 0.7 else {"eval_return": [gamma]}
        point.folder.mkdir()
        (point.folder / "summary.json").write_text(json.dumps({"finished": gamma <= 0.7} | outcome))
        schedule.ended(point, failed=False)
    return schedule


@pytest.mark.versions
def test_diverged_trials_steer_the_search_away_even_those_that_an_older_one_told_as_failed():
    search(15)
    with contextlib.closing(sqlite3.connect("study.db")) as database, database:
        assert database.execute("UPDATE trials SET state = 'FAIL' WHERE state = 'PRUNED'").rowcount
    schedule = search(40)
    diverged = [row["status"] == "diverged" for row in schedule.rows()]
    assert len(diverged) == 40 and sum(diverged[15:]) <= 10
    assert 0.65 < schedule.next().values["agent.gamma"] <= 0.7
    assert {trial.state.name for trial in schedule.study.trials} == {"COMPLETE", "PRUNED"}


def test_a_trial_that_a_plants_log_calls_worse_cannot_win():
    schedule = search(6)
    first, second, *_ = sorted((row for row in schedule.rows() if row["score"]), key=lambda row: -row["score"])
    path = Path(first["point"], "summary.json")
    verdicts = [Verdict(answer, "the rule", 0, 0, 0, [], None, 0, 0).as_dict() for answer in ("better", "worse")]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"verdicts": verdicts}))
    assert schedule.next().values["agent.gamma"] == second["agent.gamma"]
    assert [row["point"] for row in schedule.rows() if row.get("verdict") == "worse"] == [first["point"]]
