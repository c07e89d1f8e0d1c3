import numpy as np
import pytest
from helpers import close
from scipy import stats

from jaxdaw import InputError, interquartile_mean, performance_profile, probability_of_improvement
from jaxdaw.studies.statistics import curve_band

TRIALS = 300


def test_hand_worked_values():
    assert interquartile_mean([9, 1, 2, 100, 4, 3, 5, -50]).value == 3.5
    assert interquartile_mean([[0, 10], [1, 20], [2, 90]]).value == (1 + 2 + 10 + 20) / 4
    assert interquartile_mean({"a": [7], "b": [1, 4]}) == ((7 + 2.5) / 2, None, None)
    close([interquartile_mean({"easy": [1] * n, "hard": [0] * (13 - n)}).value for n in (3, 10)], 0.5)
    # In task a, 4 wins and a tie of 6. In task b, no win of 1.
    assert probability_of_improvement({"a": [1, 2, 5], "b": [0]}, {"b": [9], "a": [2, 0.5]}).value == (4.5 / 6 + 0) / 2
    profile = performance_profile({"a": [0.1, 0.5, 0.9, 1], "b": [0.5, 0.2]}, [0, 0.5, 0.95, 1])
    assert [each.value for each in profile] == [1, 0.25, 0.125, 0]


def test_values_agree_with_scipy():
    rng = np.random.default_rng(0)
    for count in range(1, 14):
        ours, theirs = rng.integers(5, size=count), rng.integers(5, size=6)
        close(interquartile_mean(ours).value, stats.trim_mean(ours, 0.25))
        close(probability_of_improvement(ours, theirs).value, stats.mannwhitneyu(ours, theirs).statistic / count / 6)


@pytest.mark.parametrize(("seeds", "tasks"), [(5, 1), (10, 1), (3, 5), (5, 3)])
def test_intervals_cover_the_truth_at_about_their_rate(monkeypatch, seeds, tasks):
    """The tasks lie evenly about 0, so the true IQM is 0 and half of all scores are above it."""
    monkeypatch.setattr("jaxdaw.studies.statistics.RESAMPLES", 1000)
    truths = 0, stats.norm.cdf(0.5 / 2**0.5), 0.5
    rng, centres, covered = np.random.default_rng(1), np.linspace(-0.5, 0.5, tasks) * (tasks > 1), []
    for _ in range(TRIALS):
        scores, rival = (rng.normal(centres + shift, size=(seeds, tasks)) for shift in (0, -0.5))
        estimates = (
            interquartile_mean(scores),
            probability_of_improvement(scores, rival),
            *performance_profile(scores, [0]),
        )
        covered.append([low <= truth <= high for (_, low, high), truth in zip(estimates, truths, strict=True)])
    rates = np.mean(covered, axis=0)
    # A share of five seeds is so coarse that an honest interval for it nearly always covers.
    assert rates.min() > 0.9 and rates[: 1 if seeds * tasks == 5 else 3].max() < 0.995, rates


def test_seeds_are_resampled_within_their_task():
    assert interquartile_mean([[0, 100]] * 4) == (50, 50, 50)


def test_few_seeds_give_no_interval_and_a_clean_sweep_no_tight_one():
    assert interquartile_mean([1, 2, 3, 4]).low is None and interquartile_mean(np.ones((2, 50))).low is None
    assert performance_profile([1, 2], [0])[0] == (1, None, None)
    assert interquartile_mean(range(5), confidence=0.99).low is None
    close(performance_profile(range(5), [-1])[0], [1, 0.025 ** (1 / 5), 1])
    close(probability_of_improvement(range(10, 15), range(5)), [1, 0.025 ** (1 / 5), 1])


def test_a_curves_band_is_that_of_each_point():
    scores = np.random.default_rng(0).normal(size=(4, 9))
    scores[1, :2], scores[2, 3:], scores[3] = np.nan, np.nan, np.nan
    expected = [interquartile_mean(row[np.isfinite(row)]) for row in scores[:3]] + [[None] * 3]
    close(curve_band(scores).T, np.array(expected, float))


@pytest.mark.parametrize("scores", [[], [1, np.nan], [1, None], [[1], [2, 3]], {"a": []}, "text"])
def test_bad_scores_are_refused(scores):
    with pytest.raises(InputError, match=r"[Ss]core"):
        interquartile_mean(scores)
