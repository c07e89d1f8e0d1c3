"""Verdicts on made-up returns, whose true differences are known."""

import json

import numpy as np
import pytest
from helpers import close
from scipy import stats

import jaxdaw
from jaxdaw.cli.decisions import print_paired
from jaxdaw.cli.results import comparison_json
from jaxdaw.runs.evaluation.results import EpisodesWithInfo
from jaxdaw.studies.decisions.scenario_table import scenario_table
from jaxdaw.studies.decisions.verdict import sentences
from jaxdaw.studies.outcomes import describe_unseen, judge_seeds

NOISE = stats.norm.ppf((np.arange(100) + 0.5) / 100)
LUCK = np.random.default_rng(0).permutation(NOISE)


def comparison_of(diverged=None, **returns):
    results = {}
    for run, values in returns.items():
        row = np.array([values], float)
        results[run] = EpisodesWithInfo(row, np.ones(row.shape, int), np.ones(row.shape, bool))
    seeds = {run: [0] for run in returns}
    return jaxdaw.Comparison(
        "Task",
        row.size,
        {"default": {}},
        seeds,
        {"default": results},
        ["return", "worst_tenth"],
        {},
        {},
        [],
        diverged or {},
    )


def every_form(comparison, capsys):
    print_paired(comparison)
    table = scenario_table(comparison, "return", dict.fromkeys(comparison.runs, 0))
    return capsys.readouterr().out, table, comparison_json(comparison)


@pytest.mark.parametrize(
    "losses",
    [
        [90] * 39 + [19_990],
        [-1] + [90] * 38 + [1e6],
        [0] * 80 + [90] * 19 + [1e9],
        10.0 ** np.arange(40),
        [1, 1, 2, 3, 5, 1000],
    ],
)
def test_a_great_loss_does_not_hide_the_small_ones(losses):
    rule = np.full(len(losses), -10.0)
    comparison = comparison_of(rule=rule, new=rule - losses, copy=rule)
    assert (comparison.outcome("new"), comparison.outcome("rule", against="new")) == ("worse", "better")
    value, low, high = comparison.difference("new")
    assert low < value < high < 0
    assert sentences(comparison)[0] == "No policy is clearly the best: rule and copy are level."


def test_the_interval_of_one_disaster_by_hand():
    close(jaxdaw.paired_difference([-100] * 39 + [-20_000], [-10] * 40), (-587.5, -2326, -90), 1e-3)


def test_many_small_gains_do_not_outvote_a_great_loss():
    assert comparison_of(rule=[0] * 100, new=[1] * 99 + [-1500]).outcome("new") == "unclear"


def test_level_is_shown_to_be_close(capsys):
    comparison = comparison_of(rule=100 + 10 * LUCK, new=100 + 10 * LUCK + NOISE)
    assert sentences(comparison)[0].startswith("new and rule are level: the difference is +0.00")
    assert all("level" in text for text in every_form(comparison, capsys))


@pytest.mark.parametrize(
    ("rule", "difference"),
    [(-1e6 + LUCK, 5 * NOISE), (1 + 50 * LUCK, NOISE), ((100 + 10 * LUCK)[:10], NOISE[45:55])],
    ids=["fixed cost", "shared luck", "few episodes"],
)
def test_nothing_else_is_level(rule, difference, capsys):
    comparison = comparison_of(rule=rule, new=rule + difference, other=rule - difference)
    assert comparison.outcome("new") == "unclear"
    assert all("level" not in text and "cannot tell" in text for text in every_form(comparison, capsys))


def test_the_episodes_that_would_tell_do_so_four_times_in_five(capsys):
    comparison = comparison_of(rule=np.zeros(100), new=0.1 + NOISE / NOISE.std())
    assert comparison.judgement("new") == ("unclear", 790)  # (2.8 / 0.1) ** 2 is 784.
    assert all("790 episodes" in text for text in every_form(comparison, capsys))
    assert comparison.rows()[1]["episodes_needed"] == 790
    close(stats.nct.sf(stats.t.ppf(0.975, 789), 789, 0.1 * 790**0.5), 0.8, 0.01)


@pytest.mark.parametrize("count", [6, 30])
@pytest.mark.parametrize("degrees", [3, 1000])
def test_equal_policies_are_seldom_told_apart(count, degrees):
    draws = np.random.default_rng(100).standard_t(degrees, (1500, count))
    intervals = [jaxdaw.paired_difference(each, np.zeros(count)) for each in draws]
    assert np.mean([not low <= 0 <= high for _, low, high in intervals]) < 0.065


def test_equal_methods_are_seldom_told_apart():
    draws = np.random.default_rng(100).normal(size=(200, 2, 8))
    outcomes = [judge_seeds(jaxdaw.probability_of_improvement(*pair), 8).outcome for pair in draws]
    assert outcomes.count("unclear") >= 186


def test_a_diverged_seed_is_named_in_every_form(capsys):
    comparison = comparison_of({"new": [0]}, rule=NOISE, new=NOISE + 1)
    assert all("seed 0" in text and "diverged" in text for text in every_form(comparison, capsys))
    assert [row["diverged_seeds"] for row in json.loads(comparison_json(comparison))["rows"][:2]] == [None, [0]]


def test_how_rare_an_event_may_have_been_missed():
    assert "one episode in 33 " in describe_unseen(100)
    assert stats.binom.pmf(0, 100, 1 / 33) < 0.05 < stats.binom.pmf(0, 100, 1 / 34)
