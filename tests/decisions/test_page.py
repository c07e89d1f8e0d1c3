"""The report for the person who decides, in a real browser."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from decision_tasks import HOSTILE
from helpers import close
from playwright.sync_api import sync_playwright

import jaxdaw

TINY_TREE = {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "actor.depth": 2}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_opens_with_the_decision_and_fits_a_phone():
    jaxdaw.train("sympol", env="decision_tasks:Pole", out="runs/tree", agent=TINY_TREE, steps=32, eval_episodes=1)
    jaxdaw.baseline(
        "decision_tasks:lean", "decision_tasks:Pole", out=f"runs/{HOSTILE}", episodes=1, env_info=[HOSTILE], seed=5
    )
    scenarios = {"Usual": {}, HOSTILE: {"prize": -1}}
    options = {"env": "decision_tasks:Pole", "episodes": 8, "episode_steps": 40, "csv": "table.csv"}
    comparison = jaxdaw.report("runs", scenarios=scenarios, limits=f"'{HOSTILE}' <= 1", **options).comparison
    margin = -comparison.difference("tree").value
    with Path("table.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["run"] for row in rows[:2]] == [f"'{HOSTILE}", "tree"] and rows[2]["scenario"] == f"'{HOSTILE}"
    close(float(rows[3]["difference"]), margin)

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page, troubles, address = browser.new_page(offline=True), [], Path("report.html").resolve().as_uri()
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.url != address and troubles.append(request.url))
        page.goto(address, timeout=120_000)
        assert page.inner_text("h1 + section h2") == "Do not ship tree"
        assert page.inner_text("#decision article p") == f"It is worse than {HOSTILE} in “Usual”."
        assert page.inner_text("#limits h3") == f"'{HOSTILE}' <= 1" and page.inner_text("#limits td span") == "kept"
        verdict = page.inner_text(".verdict")
        assert verdict.startswith(f"tree is better than {HOSTILE} in “{HOSTILE}” by {margin:.1f} an episode (95%")
        assert f"but worse in “Usual” by {margin:.1f}" in verdict
        assert page.inner_text("#return .worse span") == f"worse by {margin:.1f}"
        assert page.inner_text("#quantities h3").startswith(HOSTILE)
        worst = np.min(comparison.results["Usual"]["tree"].returns)
        assert f"the very worst: {worst:.0f}" in page.inner_text("#worst tbody tr:first-child td:last-child")
        assert page.eval_on_selector("#trees img", "image => image.naturalWidth") > 0

        second = page.locator("#episode > details").last
        second.locator("summary").first.click()
        second.locator(".main-svg").first.wait_for()
        totals = second.locator(".chart").nth(1).evaluate("chart => chart.data.map(line => line.y.at(-1))")
        episode = comparison.examples[HOSTILE].episode
        assert totals == [played.returns[0, episode] for played in comparison.results[HOSTILE].values()]

        page.set_viewport_size({"width": 375, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 375")
        edges = page.eval_on_selector_all(".paired td", "cells => cells.map(x => x.getBoundingClientRect().right)")
        assert max(edges) <= 375 and page.is_visible("#trees pre")
        assert page.evaluate("window.broken") is None and troubles == []
