"""Decisions on made-up episodes, and on rules whose limits can be worked out by hand."""

import csv
import dataclasses
import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
from fake_runs import fake_run
from helpers import close
from scipy import stats

import jaxdaw
from jaxdaw.cli.decisions import print_paired
from jaxdaw.cli.main import main
from jaxdaw.cli.results import comparison_json
from jaxdaw.core.limits import LimitedEpisodes
from jaxdaw.core.steps import Episodes
from jaxdaw.runs.evaluation.results import EpisodesWithInfo
from jaxdaw.studies.decisions.verdict import sentences

NOISE = stats.norm.ppf((np.arange(100) + 0.5) / 100)
LUCK = 100 + 10 * np.random.default_rng(0).permutation(NOISE)
LIMIT = "heat <= 80"


def played(gains, broken=0):
    """`gains` has a row for each seed. The first `broken` episodes break the limit by 2."""
    returns = np.atleast_2d(LUCK + np.asarray(gains))
    episodes = Episodes(returns, np.ones(returns.shape, int), np.ones(returns.shape, bool))
    excess = np.broadcast_to(np.where(np.arange(100) < broken, 2.0, -1.0), returns.shape)
    return EpisodesWithInfo.named(LimitedEpisodes.of(episodes, excess[..., None]), [LIMIT])


def comparison_of(**scenarios):
    seeds = {run: list(range(len(each.returns))) for run, each in next(iter(scenarios.values())).items()}
    options = {name: {} for name in scenarios}
    return jaxdaw.Comparison("Task", 100, options, seeds, scenarios, ["return", "worst_tenth"], {}, {}, [])


def with_second_scenario(new, rule=None):
    seeds = np.ones((len(new.returns), 1))
    usual = {"rule": played(0), "new": played(seeds * (5 + NOISE))}
    return comparison_of(Usual=usual, Cold={"rule": rule or played(0), "new": new})


@pytest.mark.parametrize(
    ("new", "rule", "answer", "reason"),
    [
        (played(3 + NOISE), None, "ship", "It is better than rule in every scenario."),
        (played(NOISE), None, "ship", "It is better than rule in “Usual”."),
        (played(-3 + NOISE), None, "do not ship", "It is worse than rule in “Cold”."),
        (played(1 + 20 * NOISE), None, "cannot tell", "100 episodes cannot tell it from rule in “Cold”. Try"),
        (played(3, broken=1), None, "do not ship", f"It breaks “{LIMIT}” in “Cold”, which rule keeps."),
        (played(3, broken=50), played(0, broken=1), "do not ship", f"It breaks “{LIMIT}” in “Cold” more than rule"),
        (played(3, broken=1), played(0, broken=50), "do not ship", f"It breaks “{LIMIT}” in “Cold”."),
        (played(-3), played(0, broken=50), "cannot tell", "It keeps a limit that rule breaks, at a lower return"),
        (played(-3), played(0, broken=1), "do not ship", "It is worse"),
        (played(LUCK - 95), None, "cannot tell", "It gains on the whole, but loses in its worst episodes in “Cold”"),
        (played([9 + NOISE, -3 + NOISE]), None, "do not ship", "It is worse than rule with seed 1."),
        (played([9 + NOISE, 1 + 9 * NOISE]), None, "cannot tell", "Its seeds are ahead on the whole, but that is not"),
    ],
)
def test_what_is_decided(new, rule, answer, reason):
    decision = jaxdaw.decide(with_second_scenario(new, rule))
    assert decision.answer == answer and decision.reasons[0].startswith(reason)


def test_a_lead_must_be_more_than_luck_and_more_than_nothing():
    def answer(gains):
        return jaxdaw.decide(comparison_of(Usual={"rule": played(0), "new": played(gains)})).answer

    # The standard error is 0.1, so the first lead is outside the 95% interval and inside the 99%.
    assert [answer(0.22 + NOISE), answer(0.3 + NOISE), answer(0)] == ["cannot tell", "ship", "do not ship"]


def test_doubts_take_the_place_of_the_verdict(capsys):
    comparison = dataclasses.replace(with_second_scenario(played(3)), doubts={"new": ["This log cannot tell."]})
    assert jaxdaw.decide(comparison)[:3] == ("new", "cannot tell", ["This log cannot tell."])
    print_paired(comparison)
    assert "better" not in capsys.readouterr().out + comparison_json(comparison)


def test_one_that_breaks_a_limit_does_not_lead():
    comparison = comparison_of(Usual={"rule": played(0), "safe": played(1), "hot": played(9, 3), "warm": played(5, 3)})
    assert sentences(comparison)[0] == "safe is the best. That leaves out hot and warm, for breaking a limit."
    assert comparison.outcome("hot", against="warm") == "breaks_limit" and jaxdaw.decide(comparison).run == "safe"
    close(comparison.limit("hot", LIMIT), (0.03, stats.binomtest(3, 100, alternative="less").proportion_ci().high, 2))


def test_one_that_breaks_a_limit_is_called_better_in_no_form(capsys):
    for name in ("bold", "timid"):
        jaxdaw.baseline(f"decision_tasks:{name}", "decision_tasks:Trap", out=f"runs/{name}", episodes=5)
    Path("both.yaml").write_text("Usual: {}\nTrap: {x: 0.65, y: 0.25, held_out: true}")
    flags = ["--against", "timid", "--scenarios", "both.yaml", "--limit", LIMIT]
    assert main(["report", "runs", *flags, "--csv", "table.csv"]) == 0
    text = capsys.readouterr().out
    assert main(["eval", "runs/bold", "runs/timid", *flags, "--json"]) == 0
    printed = capsys.readouterr().out
    page = re.sub(r"<script.*?</script>|<style.*?</style>|<.*?>", " ", Path("report.html").read_text(), flags=re.S)
    page = html.unescape(page)
    table = Path("table.csv").read_text()
    assert all("better" not in form for form in (text, printed, page, table))

    reason = f"It breaks “{LIMIT}” in “Trap”, which timid keeps."
    assert all(reason in form and "Do not ship bold" in form and "Trap (held out)" in form for form in (text, page))
    (decision,) = json.loads(printed)["decisions"]
    assert decision["reasons"][0] == reason and "Other values of gain." in decision["unplayed"]
    *_, theirs, ours = csv.DictReader(table.splitlines())
    figures = [[float(row[name]) for name in ("broken_share", "upper_bound", "worst_excess")] for row in (theirs, ours)]
    close(figures, [[0, 1 - 0.05**0.01, 0], [1, 1, 20]])

    alone = jaxdaw.load("runs/bold").evaluate(4, limits=LIMIT, env_options={"x": 0.65, "y": 0.25})
    assert alone.limits == {LIMIT: {"broken_share": [1], "upper_bound": [1], "worst_excess": [20]}}


@pytest.mark.parametrize(
    ("against", "env", "options", "reason"),
    [
        ("decision_tasks:never", "Stall", {"episodes": 30}, "Try --episodes 100."),
        ("decision_tasks:never", "Stall", {"episode_steps": 1}, "cut short"),
        ("decision_tasks:never", "Steady", {}, "was the same one"),
        ("random", "Stall", {}, "only with random play"),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxdaw.RunWarning")
def test_a_clear_lead_on_weak_evidence_does_not_ship(against, env, options, reason):
    rule = jaxdaw.baseline(against, f"decision_tasks:{env}", out="rule", episodes=1)
    new = jaxdaw.baseline("decision_tasks:always", f"decision_tasks:{env}", out="new", episodes=1)
    comparison = jaxdaw.compare(rule, new, against=rule, **options)
    decision = jaxdaw.decide(comparison)
    assert comparison.outcome("new") == "better" and decision.answer == "cannot tell" and reason in decision.reasons[-1]


def test_two_policies_of_one_run_are_paired_by_seed():
    seeds = np.array([[0.0], [9.0]])
    comparison = comparison_of(Usual={"new:alone": played(seeds), "new": played(seeds + 1)})
    assert jaxdaw.decide(comparison).answer == "ship"


def test_runs_play_the_scenarios_that_they_were_trained_in(capsys):
    scenarios = {"Cheap": {"rent": {"between": [0.05, 0.1]}}, "Dear": {"rent": 0.2, "held_out": True}}
    always = jaxdaw.baseline("decision_tasks:always", "decision_tasks:Stall", scenarios=scenarios, out="always")
    jaxdaw.baseline("decision_tasks:never", "decision_tasks:Stall", out="never", episodes=1)
    assert main(["eval", "always", "--against", "never"]) == 0
    text = capsys.readouterr().out
    assert "Dear (held out)" in text and "Ship always." in text and "rent below 0.05 or above 0.2" in text
    elsewhere = jaxdaw.compare(always, env_options={"rent": 1}, episodes=5)
    assert jaxdaw.decide(elsewhere).unplayed[0] == "“Cheap” and “Dear”, of the runs' own scenarios."
    assert len(jaxdaw.report("always", "never", out=None).ranked) == 2


def test_a_report_of_logs_ranks_limits_before_return():
    for env in ("CartPole-v1", "Acrobot-v1"):
        for preset, score, share in (("dqn", 100, 0), ("ppo", 200, 0.5)):
            path = fake_run(f"runs/{preset}-{env}", score + np.arange(8), preset=preset, env=env) / "summary.json"
            limits = {"limits": {LIMIT: {"broken_share": [share] * 8}}}
            path.write_text(json.dumps(json.loads(path.read_text()) | limits))
    findings = jaxdaw.report("runs", out=None)
    assert [(row["agent"], row["outcome"]) for row in findings.rows()] == [("dqn", None), ("ppo", "breaks_limit")] * 2
    assert findings.overall.judgements == {"ppo": ("breaks_limit", None)}
