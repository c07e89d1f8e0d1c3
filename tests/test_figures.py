"""The docs quote the stored results, and a result that is no longer true of the code is noticed."""

import importlib
import subprocess
import sys

import pytest
from helpers import ROOT, SMALL_DQN

from jaxdaw.settings.sources import build_config

BENCHMARKS = ROOT / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_the_docs_agree_with_the_stored_results(script):
    tables = script("tables")
    assert [page.name for page in tables.PAGES if page.read_text() != tables.filled(page)] == []
    used = {block[2] for page in tables.PAGES for block in tables.BLOCK.finditer(page.read_text())}
    assert used == {template.name for template in tables.TEMPLATES.iterdir()}


def test_every_result_is_stored_and_has_a_command_whose_settings_are_as_they_were():
    command = [sys.executable, BENCHMARKS / "figures.py", "stale", "--quick"]
    done = subprocess.run(command, capture_output=True, text=True)
    stored = len(list((BENCHMARKS / "results").glob("*.json")))
    assert (done.stdout, done.stderr, done.returncode) == (f"{stored} of {stored} results are current.\n", "", 0)


def test_a_fingerprint_sees_other_settings_and_other_maths(script):
    fingerprints = script("fingerprints")
    config = build_config("dqn", {"env": "CartPole-v1", "steps": 600, "agent": SMALL_DQN})
    stored, other = fingerprints.basis_of([config]), build_config(config, {"agent.gamma": 0.1})
    assert fingerprints.change_since(stored, [config]) is None
    assert fingerprints.change_since(stored, [other]) == "agent.gamma"
    # As if the code had come to read the same settings differently.
    stored["settings"] = [fingerprints.settings_of(other)]
    assert fingerprints.change_since(stored, [other]).startswith("the fingerprint's")


def test_the_fingerprint_of_a_search_sees_its_trees_and_its_teacher(script):
    search = build_config("tree-search", {"env": "Pendulum-v1", "agent.teacher_share": 0.2})
    totals = script("fingerprints").fingerprint(search)
    assert totals["agent.search.champions.values"] > 0 and totals["value_loss"] > 0


def test_numbers_keep_three_digits_and_ranges_do_not_repeat_themselves(script):
    tables = script("tables")
    assert tables.each([3332.4, 99.96, -74.24, 0.9574, 0]) == "3,332, 100, -74.2, 0.957, 0"
    assert tables.spread([500, 500]) == "500" and tables.spread([-0.001, 1], 2) == "0.50 (0.00 to 1.00)"
    assert tables.median_spread([1, 2, 9], 1) == "2.0 (1.0 to 9.0)"
    assert tables.mean_and_error([1, 3, 5, 7], 2) == "4.00 ± 1.29"
    assert [tables.seeds(range(7, end)) for end in (8, 9, 10)] == ["7", "7, 8", "7 to 9"]
