"""A report shows only what its runs show."""

from pathlib import Path

import pytest
from fake_runs import fake_run

import jaxdaw


def effects():
    return {chart.title: chart for chart in jaxdaw.report("runs", out=None).effects["CartPole-v1"]}


def lines(chart):
    return [{chart.ticks[x]: y for x, y in zip(line.x, line.y, strict=True)} for line in chart.series[1:]]


def runs(*points, preset="dqn"):
    for index, (score, settings) in enumerate(points):
        changes = {f"agent.{name}": value for name, value in settings.items()}
        fake_run(f"runs/trial-{index}", [score], preset=preset, **changes)


def test_other_grids_are_not_averaged_in():
    tied = [(100, {"tied_layers": layers}) for layers in (0, 1)]
    runs(*tied, (400, {"own_data_share": 0.1}), (500, {"own_data_share": 0.5}), preset="tandem/cartpole")
    charts = effects()
    assert lines(charts["agent.tied_layers"]) == [{"0": 100, "1": 100}]
    assert lines(charts["agent.own_data_share"]) == [{"null": 100, "0.1": 400, "0.5": 500}]


def test_a_missing_point_makes_no_effect():
    runs(*[(10 * n, {"gamma": gamma, "n_step": n}) for n in (1, 5) for gamma in (0.5, 0.7, 0.9)][:-1])
    assert lines(effects()["agent.gamma"]) == [{"0.5": 50, "0.7": 50}, {"0.5": 10, "0.7": 10, "0.9": 10}]


def test_an_effect_is_drawn_with_the_luck_of_its_seeds():
    for steps, lowest in ((120, 1), (40, 2), (None, 3)):
        fake_run(f"runs/{steps}", range(lowest, lowest + 8), preset="recurrent-dqn", **{"agent.segment_steps": steps})
    (chart,) = effects().values()
    _, line = chart.series
    assert chart.ticks == ["null", "40", "120"] and line.y == [6.5, 5.5, 4.5]
    assert max(line.low) < min(line.high)


def test_settings_that_change_together_share_the_credit():
    runs((1, {"gamma": 0.5, "n_step": 1}), (2, {"gamma": 0.9, "n_step": 5}))
    assert list(effects()) == ["agent.gamma and agent.n_step"]


def test_sizes_that_come_with_a_memory_are_not_varied():
    runs(*[(1, {"memory": kind}) for kind in ("gru", "lru", "s5", "ffm")], preset="recurrent-dqn")
    assert {title: chart.ticks for title, chart in effects().items()} == {
        "agent.memory.kind": ["ffm", "gru", "lru", "s5"]
    }
    jaxdaw.report("runs")
    page = Path("report.html").read_text()
    assert "agent.memory.size" not in page and "gru (size 64)" in page


def test_the_trials_of_a_search_get_no_line():
    runs(*[(n, {"gamma": n / 10, "n_step": n}) for n in (1, 2, 3)])
    Path("runs/study.db").touch()
    assert [[series.style for series in chart.series] for chart in effects().values()] == [["dots"], ["dots"]]


@pytest.mark.parametrize(("finals", "share"), [([(410, 110), (410, 110), (10.1, 40)], "29%"), ([(10.1, 40)], "-")])
def test_the_passive_share_is_a_ratio_of_means(finals, share):
    path = fake_run("run", [active for active, _ in finals], preset="tandem")
    rows = ["step,seed,return_mean,return_mean_passive"]
    rows += [f"0,{seed},10,10" for seed in range(len(finals))]
    rows += [f"10000,{seed},{active},{passive}" for seed, (active, passive) in enumerate(finals)]
    (path / "evaluations.csv").write_text("\n".join(rows) + "\n")
    jaxdaw.report("run")
    assert f'<th scope="row">run</th><td>{share}</td>' in Path("report.html").read_text()


def test_verdicts_over_seeds(command):
    fake_run("runs/first", range(100, 108))
    fake_run("runs/close", range(99, 107))
    fake_run("runs/far", range(8))
    rows = jaxdaw.report("runs", out=None).rows()
    # It wins 24.5 of the 64 pairs, and 2.8 ** 2 / (6 * (0.5 - 24.5 / 64) ** 2) is 95.1.
    assert [(row["outcome"], row["seeds_needed"]) for row in rows] == [(None, None), ("unclear", 96), ("worse", None)]
    assert "cannot tell: try 96 seeds" in command("report", "runs")[1]
    assert "cannot tell: try 96 seeds" in Path("report.html").read_text()


@pytest.mark.parametrize(("score", "outcome"), [(-5, "worse"), (-0.01, "unclear"), (0.01, "unclear"), (5, "worse")])
def test_seeds_must_clear_a_baselines_own_luck(score, outcome):
    baseline = jaxdaw.baseline("random", "decision_tasks:Stall", out="runs/noise")
    fake_run("runs/trained", [baseline.summary["eval_return"][0] + score] * 6, env="decision_tasks:Stall")
    assert jaxdaw.report("runs", out=None).rows()[1]["outcome"] == outcome


def test_a_diverged_seed_is_named_and_loses():
    fake_run("runs/lucky", [500] * 4, failed=[1, 2, 3])
    fake_run("runs/steady", [400] * 4)
    findings = jaxdaw.report("runs", out=None)
    _, lucky = findings.rows()
    assert "seeds 1, 2 and 3" in lucky["status"] and lucky["beats_first"] == 0.25
    assert 36 <= lucky["iqm"] == lucky["lowest"] <= 40
    assert findings.curves["CartPole-v1"]["evaluation-steps"].series[1].name == "lucky (seeds 1, 2 and 3 diverged)"


@pytest.mark.parametrize("csv", ["page.html", "runs/../page.html", "link.csv", "figures/cartpole-v1-training-time.svg"])
def test_one_output_never_replaces_another(csv):
    fake_run("runs/a", [1])
    Path("link.csv").symlink_to("page.html")
    with pytest.raises(jaxdaw.InputError, match="Choose another name"):
        jaxdaw.report("runs", out="page.html", csv=csv, figures="figures")
    assert not Path("page.html").exists()
