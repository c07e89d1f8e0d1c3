import csv
import json
import shutil
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pandas as pd
import pytest
from fake_runs import fake_run
from helpers import SMALL_DQN, close, contents
from playwright.sync_api import sync_playwright

import jaxdaw

HOSTILE = """=1+1<img src=x onerror="window.broken=1"><script>window.broken=1$\\x$ %{y} <b>&amp;"""


def test_the_table_ranks_runs_and_says_what_is_uncertain(command):
    fake_run("runs/good", [100, 200, 300, 400, 9000])
    fake_run("runs/deep/few", [500, 700], **{"agent.gamma": 0.9})
    fake_run("runs/deep/young", [100] * 5, done=5)
    fake_run("runs/other/young", [10, 20, 30], failed=[2])
    fake_run("runs/unscored", [1], done=0)
    before = contents("runs")
    status, printed, said = command("report", "runs", "runs/good", "--csv", "table.csv")
    rows = pd.read_csv("table.csv").set_index("run")
    assert (status, said) == (0, "") and contents("runs") == before and Path("report.html").exists()
    assert rows.index.tolist() == ["few", "good", "deep/young", "other/young", "unscored"]
    assert rows.iqm.tolist()[:4] == pytest.approx([600, 300, 50, 31 / 3], abs=0.04)
    assert rows.seeds.tolist() == [2, 5, 5, 3, 0]
    assert rows.iqm_low.isna().tolist() == [True, False, False, True, True] and rows.beats_first["good"] == 0.2
    assert all(text in printed for text in ("too few seeds", "unfinished: 50%", "1 of 3 seeds diverged"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("summary.json", "{"),
        ("summary.json", '{"format": 99}'),
        ("config.yaml", "- a list"),
        ("config.yaml", "steps: 5"),
        ("config.yaml", "{steps: 0, seed: 0, seeds: 1, agent: {name: dqn}}"),
        ("metrics.csv", "\0\0\0"),
        ("metrics.csv", "step,seed,episode_return\n1,0,oops\n"),
        ("evaluations.csv", "step,seed,return_mean\n"),
        ("timing.csv", "step\n1\n"),
        ("config.yaml", None),
    ],
)
def test_a_damaged_run_is_named_and_left_out(name, content):
    fake_run("runs/whole", [1])
    path = fake_run("runs/spoilt", [2]) / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.warns(jaxdaw.RunWarning, match="The run spoilt is left out"):
        assert [row["run"] for row in jaxdaw.report("runs", out=None).rows()] == ["whole"]
    with pytest.raises(jaxdaw.InputError, match=r"No run can be read\. spoilt"):
        jaxdaw.report("runs/spoilt")


def test_tasks_are_joined_only_after_normalising():
    for env, scale in (("CartPole-v1", 500), ("Acrobot-v1", 2)):
        fake_run(f"runs/a-{env}", [scale * 0.8] * 3, env=env, **{"agent.batch_size": scale})
        fake_run(f"runs/b-{env}", [scale * 0.2] * 3, env=env, preset="ppo")
    fake_run("runs/option", [7], env="Acrobot-v1", env_options={"hard": True})
    findings = jaxdaw.report("runs", out=None, ranges={"CartPole-v1": (0, 500), "Acrobot-v1": (-2, 2)})
    assert list(findings.ranked) == ["Acrobot-v1", "Acrobot-v1 (hard=True)", "CartPole-v1"]
    assert {name: each.value for name, each in findings.overall.estimates.items()} == pytest.approx(
        {"dqn": 0.85, "ppo": 0.4}
    )
    assert (
        findings.overall.notes == ["Runs that are not counted here: 1."]
        and findings.overall.against_leader["ppo"].value == 0
    )
    close(jaxdaw.report("runs", out=None).overall.estimates["dqn"].value, 1)
    assert jaxdaw.report("runs/a-CartPole-v1", "runs/b-Acrobot-v1", out=None).overall is None


def test_divergence_is_named_where_tasks_are_joined():
    for env in ("a", "b", "c"):
        fake_run(f"runs/ppo-{env}", [5, 6], env=env, preset="ppo")
        fake_run(f"runs/dqn-{env}", [7, 8], env=env, failed={"a": [], "b": [1], "c": [0, 1]}[env])
    for env in ("x", "y"):
        fake_run(f"runs/{env}", [1], env=env, preset="r2d2")
    overall = jaxdaw.report("runs", out=None).overall
    assert list(overall.estimates) == ["ppo", "dqn"] and "3 diverged seeds of dqn" in overall.notes[0]
    assert overall.scores["dqn"]["b"] == [1, 0] and overall.scores["dqn"]["c"] == [0, 0]


def test_curves_follow_the_logs_by_steps_and_by_time():
    fake_run("run", [10, 20, 30, 40, 50], points=400)
    views = jaxdaw.report("run", out=None).curves["CartPole-v1"]
    (by_steps,), (by_time,) = views["evaluation-steps"].series, views["evaluation-time"].series
    assert (by_steps.x[0], by_time.x[0], by_steps.y[0], by_steps.y[-1]) == (40_000, 43, 3, 30)
    assert by_steps.low[-1] < 30 < by_steps.high[-1]
    (training,) = views["training-steps"].series
    assert len(training.x) <= 150 and training.x[-1] == 400_000 and 27 < training.y[-1] < 30


def test_names_stay_text_in_figures_tables_and_the_terminal(command):
    fake_run(f"runs/{HOSTILE}\x1b[2J", [1, 2], failed=[1])
    status, printed, _ = command("report", "runs", "--figures", "figures", "--csv", "table.csv")
    assert status == 0 and f"{HOSTILE}\\x1b[2J" in printed and len(list(Path("figures").glob("*.svg"))) == 5
    with Path("table.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["run"].startswith("'=1+1")
    assert ElementTree.parse("figures/cartpole-v1-training-time.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("nowhere", "no folder nowhere"),
        ("empty", "no run in empty"),
        ("run --out page.pdf", "must end in .html"),
        ("run --format gif", "Unknown format"),
        ("run --plot episode_retrun", "Did you mean 'episode_return'"),
        ("run --panels gama", "Did you mean 'gamma'"),
        ("run --table table.txt", "must end in .md"),
        ("run --tidy run/evaluations.csv", "a run's own log"),
        ("run --range CartPole-v1=5", "must be such as"),
        ("run --range CartPole-v1=5,1", "must be finite and rise"),
        ("run --range CartPole=0,1", "Did you mean 'CartPole-v1'"),
        ("run --csv run/metrics.csv", "a run's own log"),
    ],
)
def test_refusals(command, flags, message):
    fake_run("run", [1]), Path("empty").mkdir()
    status, _, said = command("report", *flags.split())
    assert status == 2 and message in said and not Path("report.html").exists()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_offline_in_a_browser():
    options = {"steps": 400, "log_steps": 100, "eval_steps": 200, "eval_episodes": 1, "eval_episode_steps": 20}
    real = jaxdaw.train("dqn", env="Maze", agent=SMALL_DQN, out="runs/maze", **options)
    assert pd.DataFrame(real.metrics()).set_index("step").loss.index.tolist() == [100, 200, 300, 400]
    Path("runs/maze/outputs/evil-0.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" onload="top.broken=1"/>')
    for index in range(10):
        fake_run(f"runs/{HOSTILE}{index}", [index + seed for seed in range(5)], **{"agent.gamma": index / 10})
    fake_run("runs/z", [1], env="</script><script>window.broken=1</script>", env_options={"k": "<!--"})
    jaxdaw.report("runs", title=HOSTILE, plot="loss")

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page, troubles, address = browser.new_page(offline=True), [], Path("report.html").resolve().as_uri()
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.url != address and troubles.append(request.url))
        page.goto(address, timeout=120_000)
        section = page.locator("section", has=page.get_by_role("heading", name="CartPole-v1", exact=True))

        def lines():
            return json.loads(
                section.locator(".chart").first.evaluate("e => JSON.stringify(e.data.filter(t => t.name))")
            )

        assert page.inner_text("h1") == HOSTILE and section.locator("tbody th").first.inner_text() == f"{HOSTILE}9"
        assert len(lines()) == 8 and (lines()[0]["x"][-1], lines()[0]["y"][-1]) == (10_000, 11)
        section.get_by_role("button", name="Time").click()
        section.get_by_role("checkbox").last.check()
        assert len(lines()) == 9 and lines()[0]["x"][-1] == 13
        section.locator(".chart").first.evaluate("e => Plotly.Fx.hover(e, [{curveNumber: 18, pointNumber: 3}])")
        assert section.locator(".hovertext").text_content().startswith(f"{HOSTILE}9")
        assert "agent.gamma" in page.inner_text("table.settings") and section.locator(".small path.point").count() == 10
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)").count(500) == 2
        page.set_viewport_size({"width": 375, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 375")
        assert page.evaluate("window.broken") is None and troubles == []


def test_atari_runs_state_their_protocol_and_tandems_their_gap():
    path = fake_run("runs/pair", [14.6], preset="tandem", env="atari-fast/Pong", env_options={"sticky": True})
    scores = "step,seed,return_mean,return_mean_passive,human_normalised\n0,0,-20,-21,0\n10000,0,19,-11,1.125\n"
    (path / "evaluations.csv").write_text(scores)
    logged = "step,seed,episode_return,frac_diff_argmax,q_value_active,q_value_passive\n10000,0,9,0.6,1.5,2.75\n"
    (path / "metrics.csv").write_text(logged)
    jaxdaw.report("runs", out="report.html")
    page = Path("report.html").read_text()
    found = "sticky actions at 0.25, 42x42 frames in stacks of 4", "<td>112%</td><td>40,000</td>"
    assert [text in page for text in (*found, "<td>25%</td><td>60%</td><td>1.5</td><td>2.75</td>")] == [True] * 3
