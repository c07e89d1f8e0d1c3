"""Several runs on the same episodes: the intervals, the words, the trace and the scenarios file."""

import csv
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, close
from scipy import stats

import jaxdaw
from jaxdaw.settings.scenarios import Scenario, read_scenarios
from jaxdaw.studies.decisions.verdict import sentences
from jaxdaw.studies.statistics import worst_tenth

STALL = "decision_tasks:Stall"
STORED = ROOT / "tests/promises/stored_runs/format-1"
RENTS = {"Cheap": {}, "Dear": {"rent": 2}}


@pytest.fixture
def rules():
    names = ("never", "always", "if_cheap")
    return [jaxdaw.baseline(f"decision_tasks:{name}", STALL, out=name, episodes=1) for name in names]


DIFFERENCES = {
    "normal": (lambda rng, n: rng.normal(1, 1, n), 1),
    "skewed": (lambda rng, n: rng.exponential(1, n), 1),
    "rare losses": (lambda rng, n: rng.normal(0, 1, n) - 20 * (rng.random(n) < 0.05), -1),
}


@pytest.mark.parametrize("kind", DIFFERENCES)
def test_intervals_cover_a_known_difference_at_their_rate(kind):
    (draw, truth), rng, covered = DIFFERENCES[kind], np.random.default_rng(0), []
    for _ in range(2000):
        luck = rng.normal(0, 50, 100)
        _, low, high = jaxdaw.paired_difference(luck + draw(rng, 100), luck)
        covered.append(low <= truth <= high)
    assert 0.935 < np.mean(covered) < 0.97


def test_without_skew_the_interval_is_students():
    ours, theirs = np.array([1, 2, 3, 4, 5, 9.0]), np.array([0, 0, 0, 0, 0, 3.0])
    close(jaxdaw.paired_difference(ours, theirs), (3.5, *stats.ttest_rel(ours, theirs).confidence_interval()))
    assert jaxdaw.paired_difference([1, 2], [0, 0]) == (1.5, None, None)
    with pytest.raises(jaxdaw.InputError, match="one each an episode"):
        jaxdaw.paired_difference([1, 2], [0])


def test_the_worst_tenth_is_the_mean_of_the_lowest():
    returns = np.random.default_rng(0).normal(size=(2, 25))
    close(worst_tenth(returns).mean(axis=1), np.sort(returns)[:, :3].mean(axis=1))


def test_the_verdict_says_where_a_policy_is_better_and_where_worse(rules):
    comparison = jaxdaw.compare(*rules, scenarios=RENTS, env_info="paid,day:last,closing:max")
    cheap, dear = (comparison.difference("always", scenario) for scenario in RENTS)
    close(cheap.value - dear.value, 3 * (2 - 0.3))
    assert comparison.difference("always", "Dear", "info.paid") == (6, 6, 6)
    assert comparison.score("never", measure="info.day:last").value == 3
    assert comparison.score("never", measure="info.closing:max") is None
    leaders, always, if_cheap = sentences(comparison)
    assert leaders.startswith("No policy clearly beats if_cheap in any scenario")
    assert always.startswith(f"always is better than never in “Cheap” by {cheap.value:.2f} an episode (95% interval")
    assert f"but worse in “Dear” by {-dear.value:.2f} ({-dear.high:.2f} to {-dear.low:.2f})." in always
    assert if_cheap.endswith("They score the same in every episode in “Dear”.")
    level = sentences(jaxdaw.compare("never", "always", env_options={"rent": 1}))[0]
    assert level.startswith("100 episodes cannot tell always and never apart")
    assert "Its worst tenth of episodes is worse by" in level


def test_the_command_prints_the_same_numbers(rules, command):
    flags = ["eval", "always", "never", "--against", "never", "--env-option", "rent=2", "--episodes", 30, "--seed", 4]
    printed = json.loads(command(*flags, "--json")[1])
    alone = rules[1].evaluate(30, seed=4, env_options={"rent": 2}).returns
    assert printed["against"] == "never" and printed["runs"][1]["returns"] == alone.tolist()
    close(printed["rows"][1]["difference"], alone.mean())
    assert printed["verdict"].startswith("always is worse than never") and printed["verdict"] in command(*flags)[1]


@pytest.mark.parametrize(("name", "env"), [("ppo", None), ("r2d2", "gymnasium/CartPole-v1")])
def test_recorded_episodes_are_those_of_a_plain_evaluation(name, env):
    run = jaxdaw.load(STORED / name)
    options = {"env": env, "greedy": False, "seed": 2, "episode_steps": 15}
    plain, traced = run.evaluate(35, **options), run.evaluate(35, trace="steps.csv", **options)
    assert all(np.array_equal(*pair) for pair in zip(plain, traced, strict=True)) and len(np.unique(plain.returns)) > 1
    steps = pd.read_csv("steps.csv")
    episodes = steps.groupby([column for column in ("seed", "episode") if column in steps])
    assert episodes.reward.sum().tolist() == plain.returns.ravel().tolist()
    assert episodes.terminated.sum().tolist() == plain.terminated.ravel().tolist()
    assert episodes.truncated.last().tolist() == (~plain.terminated).ravel().tolist()


def test_a_trace_has_what_was_seen_beside_what_followed(rules, command):
    Path("never").rename("=1+1")
    flags = ["--episodes", 40, "--env-info", "paid,=note", "--env-info", "closing", "--trace", "steps.csv"]
    assert command("eval", "=1+1", "always", *flags)[0] == 0
    steps = pd.read_csv("steps.csv")
    assert " ".join(steps) == "run episode step demand rent action reward terminated truncated paid '=note closing"
    shut, opened = (rows.reset_index() for _, rows in steps.groupby("run"))
    assert set(shut.run) == {"'=1+1"} and set(shut.action) == {1} and shut.demand.equals(opened.demand)
    close(opened.reward, opened.demand - 0.3)
    assert opened.closing.notna().tolist() == (opened.terminated == 1).tolist() == [False, False, True] * 40

    jaxdaw.baseline("random", "decision_tasks:Tap", episodes=1).evaluate(trace="tap.csv")
    with Path("tap.csv").open() as file:
        assert next(csv.reader(file))[2:5] == ["observation.reward", "action", "reward"]


def test_one_runs_low_limit_cuts_no_episode_of_a_comparison(rules):
    with warnings.catch_warnings(action="ignore", category=jaxdaw.RunWarning):
        short = jaxdaw.baseline("decision_tasks:always", STALL, out="short", episodes=1, episode_steps=2)
    comparison = jaxdaw.compare(short, "never", episodes=5)
    assert comparison.results["default"]["short"].lengths.tolist() == [[3] * 5]


def test_what_would_mislead_is_said(rules):
    with pytest.warns(jaxdaw.RunWarning, match="does not repeat an episode"):
        comparison = jaxdaw.compare("never", "always", env="decision_tasks:Diary", episodes=40)
    close(comparison.results["default"]["always"].returns[0], 3 * (np.arange(1, 41) - 0.3))
    with pytest.warns(jaxdaw.RunWarning, match="“Red” and “Blue” gave the very same results"):
        jaxdaw.compare("always", scenarios={"Red": None, "Blue": {"colour": "blue"}}, episodes=5)
    with pytest.warns(jaxdaw.RunWarning, match="5 episodes of always were cut off at 2 steps"):
        jaxdaw.compare("always", episodes=5, episode_steps=2)
    with pytest.warns(jaxdaw.RunWarning, match="Every episode was the same"):
        jaxdaw.compare("always", env="decision_tasks:Steady", episodes=5)
    other = jaxdaw.baseline("decision_tasks:always", STALL, env_options={"rent": 2}, out="dear", episodes=1)
    with pytest.warns(jaxdaw.RunWarning, match="options of dear differ from those of always"):
        assert jaxdaw.compare("always", other, episodes=5).outcome("dear") == "same"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("always --env-option choices=3", "its action is Discrete(3, start=1), not Discrete(2, start=1)"),
        ("always never --env CartPole-v1", "it gives observation, and the run takes observation['demand']"),
        ("always --env-option rnet=1", "Unknown option 'rnet'"),
        ("always never --scenarios slip.yaml", "In the scenario 'Second': Cannot use the environment"),
        ("always never --env-info piad", "Did you mean 'paid'"),
        ("always --env-info text", "is 'a', not a number"),
        ("always never --against other", "Unknown run to compare against"),
        ("always:best never", "Unknown policy 'best'"),
        ("always --trace slip.yaml", "must end in .csv"),
    ],
)
def test_refusals(rules, command, flags, message):
    Path("slip.yaml").write_text("First:\nSecond: {rnet: 1}\n")
    status, printed, said = command("eval", "--trace", "steps.csv", *flags.split())
    assert (status, printed) == (2, "") and message in said and not Path("steps.csv").exists()


@pytest.mark.parametrize(
    "text",
    [
        "Off: {}\n+10: {rent: 1.5}\n",
        "\ufeff# Tariffs\r\n---\r\nOff:\r\n+10:\r\n    rent: 1.50  # Dear.\r\n",
        '{"Off": null,\t"+10": {"rent": 15e-1}}',
        "scenarios:\n  Off: ~\n  +10:\n    env_options: {rent: 1.5}\n",
    ],
)
def test_a_scenarios_file_may_be_typed_in_many_ways(text):
    Path("file.yaml").write_bytes(text.encode())
    assert read_scenarios("file.yaml") == {"Off": Scenario({}), "+10": Scenario({"rent": 1.5})}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no scenarios"),
        ("- name: Dear\n  rent: 2\n", "is a list"),
        ("Dear:\nrent: 2\n", "indent the options"),
        ("Dear: rent=2\n", "'Dear' is 'rent=2'"),
        ("Dear: {rent:2}\n", "'rent:2' has no value"),
        ("Dear: {rent: 1,5}\n", "line 1: a comma in a number"),
        ("Dear:\n  rent: 1,5\n", "line 2: a comma in a number"),
        ("Dear: {}\nDear: {rent: 2}\n", "given twice"),
        ("yes: {}\non: {rent: 2}\n", "Put them in quotes"),
    ],
)
def test_a_scenarios_file_with_a_slip_is_refused(text, message):
    Path("file.yaml").write_text(text)
    with pytest.raises(jaxdaw.InputError, match=f"file.yaml.*{message}"):
        read_scenarios("file.yaml")


def test_a_number_in_quotes_stays_text_with_a_warning():
    Path("file.yaml").write_text('Dear: {rent: "2"}')
    with pytest.warns(jaxdaw.RunWarning, match="rent is in quotes"):
        assert read_scenarios("file.yaml") == {"Dear": Scenario({"rent": "2"})}


def test_a_report_plays_every_run_that_still_has_its_policy(rules):
    Path("never/evaluations.csv").write_text("spoilt\n")
    Path("if_cheap/summary.json").unlink(), next(Path("if_cheap").rglob("manifest.json")).unlink()
    with pytest.warns(jaxdaw.RunWarning, match="is left out"):
        comparison = jaxdaw.report("never", "always", "if_cheap", episodes=5, out=None).comparison
    assert comparison.runs == ["never", "always"] and comparison.notes == ["if_cheap is damaged, and was not played."]
    assert comparison.measures[2:] == ["info.paid", "info.day", "info.=note"]
