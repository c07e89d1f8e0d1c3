"""Pong presets on the real emulator and their real networks, with less data."""

import csv
import json
import warnings
from pathlib import Path

import pytest
from helpers import arrays, close

import jaxdaw

BRIEFLY = {"steps": 48, "eval_steps": 48, "eval_episodes": 1, "eval_least_steps": 0, "env_options": {"max_steps": 9}}
SEQUENCES = {"sequence_steps": 3, "overlap_steps": 1, "burn_in_steps": 1, "update_ticks": 8}
SMALLER = {
    "tandem/pong-paper": {"prefill_steps": 40, "batch_size": 2, "capacity": 30, "episode_steps": 9},
    "ppo/pong": {"envs": 2, "rollout_ticks": 8, "epochs": 1},
    "r2d2/pong-paper": {"envs": 2, "prefill_steps": 32, "batch_size": 2, "capacity": 64, **SEQUENCES},
}


@pytest.mark.parametrize("preset", SMALLER)
def test_it_trains_resumes_and_reports_normalised_scores(preset, command):
    first = jaxdaw.train(preset, out="run", agent=SMALLER[preset], **BRIEFLY)
    before = arrays("run", "policies")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        run = jaxdaw.resume("run", steps=96)
    assert any("empty replay" in str(warning.message) for warning in said) == (preset != "ppo/pong")
    assert run.summary["updates"] > first.summary["updates"] > 0 and run.summary["finished"]
    assert any((array != before[name]).any() for name, array in arrays("run", "policies").items())
    close(run.summary["human_normalised"], [(0 + 20.7) / (14.6 + 20.7)])

    if preset.startswith("tandem"):
        with Path("run/results.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert [row["frame"] for row in rows] == ["0", "192", "384"]
        close(float(rows[0]["human_gap_passive"]), 14.6 / 35.3)
        assert json.loads(command("eval", "run", "--policy", "passive", "--json")[1])["terminated"] == [[False]]
