"""Stress tests of rules whose failures lie in a known place."""

import json
from pathlib import Path

import numpy as np
import pytest
from decision_tasks import HOSTILE, Trap

import jaxdaw
from jaxdaw.cli.main import main
from jaxdaw.settings.scenarios import read_scenarios
from jaxdaw.studies.stress.results import Search
from jaxdaw.studies.stress.search import Budget, worst_places
from jaxdaw.studies.stress.trials import Trials
from jaxdaw.studies.stress.wording import paragraphs

SQUARE = {"x": {"between": [0, 1]}, "y": {"between": [0, 1]}}


def rules(env):
    return [jaxdaw.baseline(f"decision_tasks:{name}", env, out=name, episodes=1) for name in ("bold", "timid")]


def is_in_trap(values):
    return Trap(**values).is_trap


def test_the_command_finds_a_trap_and_writes_it_down(capsys):
    rules("decision_tasks:Trap")
    Path("ranges.yaml").write_text(json.dumps({"Plain": {}, HOSTILE: SQUARE | {"held_out": True}}))
    command = ["stress", "bold", "--scenarios", "ranges.yaml", "--against", "timid", "--episodes", "500"]
    assert main([*command, "--json", "--limit", "heat <= 80"]) == 0
    result = json.loads(capsys.readouterr().out)
    (find,) = result["finds"]
    assert is_in_trap(find["values"]) and find["is_behind"] and result["episodes"] == 500
    assert find["margin"]["low"] < -10 < find["margin"]["high"] < -9.5
    assert find["limits"]["heat <= 80"] == {"broken_share": 1, "upper_bound": 1, "worst_excess": 20}
    assert find["baseline_limits"]["heat <= 80"]["broken_share"] == 0

    written = read_scenarios("stress.yaml")
    assert list(written) == ["Plain", HOSTILE, f"{HOSTILE}, find 1"] and b"PNG" in Path("stress.png").read_bytes()[:4]
    assert written[f"{HOSTILE}, find 1"].options == find["values"] and written[f"{HOSTILE}, find 1"].held_out
    assert main([*command, "--out", "ranges.yaml", "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err


def test_a_limit_alone_is_found_in_a_jax_environment():
    """Luck puts some episodes behind, and they must not crowd it out."""
    bold, timid = rules("decision_tasks:JaxTrap")
    stress = jaxdaw.stress(bold, {"All": SQUARE}, timid, episodes=500)
    (find,) = stress.finds
    assert is_in_trap(find.values) and find.broken == ["heat <= 80"] and not find.is_behind


def test_with_no_failure_it_says_what_is_ruled_out():
    bold, timid = rules("decision_tasks:Trap")
    stress = jaxdaw.stress(bold, {"Safe": {"x": {"between": [0, 0.5]}, "gain": 2}, "Plain": {}}, timid, episodes=240)
    text = " ".join(line for paragraph in paragraphs(stress) for line in paragraph)
    assert stress.finds == [] and text.startswith("240 episodes confirmed no place where bold fails.")
    assert "from 100 episodes" in text and "at most 3% of such episodes" in text and "range: “Plain”" in text

    for arguments, problem in [
        ({"scenarios": {"Plain": {}}}, "no range to search"),
        ({"scenarios": {"All": {"z": SQUARE["x"]}}}, "'z'"),
        ({"episodes": 99}, "at least 100"),
        ({"against": None}, "nothing to fail against"),
        ({"against": bold}, "its own baseline"),
        ({"limits": "haet <= 80"}, "'haet'"),
        ({"map": "map.gif"}, "must end in .png"),
    ]:
        with pytest.raises(jaxdaw.InputError, match=problem):
            jaxdaw.stress(bold, **{"scenarios": {"All": SQUARE}, "against": timid} | arguments)


def finds_of(margin, episodes, seed):
    """The search and its confirmation, where each episode's margin has a noise of 1 about a known mean."""
    rng = np.random.default_rng(seed)
    played = []

    def play(points):
        margins = (margin(points) + rng.normal(size=len(points)))[:, None]
        played.append(len(points))
        no_limits = np.zeros((len(points), 1, 0))
        return Trials(points, margins, no_limits, margins, no_limits)

    budget = Budget.of(episodes)
    places = worst_places(lambda points: play(points).faults, 4, budget, rng)
    fresh = [play(np.tile(place, (budget.confirmation // len(places), 1))) for place in places]
    assert sum(played) <= episodes
    search = Search(list("abcd"), (), fresh[0], fresh[0], fresh)
    stress = jaxdaw.Stress("run", [0], "rule", {}, {"All": search}, sum(played), [])
    return [margin(np.array([list(find.values.values())]))[0] for find in stress.finds]


def test_noise_is_no_find():
    """The worst of a search's episodes is three deviations behind."""
    assert sum(bool(finds_of(lambda points: 0 * points[:, 0], 400, seed)) for seed in range(60)) <= 1


@pytest.mark.parametrize(
    "margin",
    [lambda points: np.where((abs(points - 0.4) < 0.158).all(axis=1), -1.5, 1), lambda points: 3 - points.sum(axis=1)],
    ids=["1% with no slope", "a corner"],
)
def test_a_failure_no_larger_than_the_noise_is_found(margin):
    found = [finds_of(margin, 1000, seed) for seed in range(10)]
    assert sum(map(bool, found)) >= 9 and max(value for each in found for value in each) < 0
