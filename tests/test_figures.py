"""The docs quote the stored results, and a result that is no longer true of the code is noticed."""

import importlib
import json
import subprocess
import sys

import pytest
from helpers import ROOT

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


def test_every_stored_result_is_quoted(script, monkeypatch):
    tables, result_path, quoted = script("tables"), script("measurement").result_path, set()
    monkeypatch.setattr(tables, "result_path", lambda name: quoted.add(result_path(name)) or result_path(name))
    for template in tables.TEMPLATES.iterdir():
        tables.rendered(template.name)
    assert quoted == set((BENCHMARKS / "results").glob("*.json"))


def test_every_result_is_stored_and_has_a_command_whose_settings_are_as_they_were():
    command = [sys.executable, BENCHMARKS / "figures.py", "stale", "--quick"]
    done = subprocess.run(command, capture_output=True, text=True)
    stored = len(list((BENCHMARKS / "results").glob("*.json")))
    assert (done.stdout, done.stderr, done.returncode) == (f"{stored} of {stored} results are current.\n", "", 0)


def test_a_result_is_stale_with_other_settings_other_maths_or_another_task(script, monkeypatch):
    fingerprints = script("fingerprints")
    config = build_config("dqn/cartpole")
    stored = json.loads(json.dumps(fingerprints.basis_of([config])))
    assert fingerprints.changed_setting(stored, [config]) is None
    assert fingerprints.changed_setting(stored, [build_config(config, {"agent.gamma": 0.1})]) == "agent.gamma"

    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "combination_fingerprint", fingerprints.combination_fingerprint.__wrapped__)
        assert fingerprints.changed_fingerprint(stored, [config]) is None
        # As if the code had come to read the same settings differently.
        patch.setitem(fingerprints.TRAINING, "agent.gamma", 0.1)
        assert fingerprints.changed_fingerprint(stored, [config]).startswith("the fingerprint of dqn (")

    # As if the environment had come to be another one.
    other = fingerprints.Task("popgym/PositionOnlyCartPoleEasy", "{}", action_masks=True)
    stored["fingerprints"]["CartPole-v1"] = fingerprints.task_fingerprint(other)
    assert fingerprints.changed_fingerprint(stored, [config]).startswith("the fingerprint of CartPole-v1 (")


def test_results_share_a_fingerprint_unless_their_agent_memory_or_actor_differs(script):
    presets = ("ppo/cartpole", "ppo/pendulum", "sympol/cartpole", "recurrent-ppo/position-cartpole", "dqn/cartpole")
    first, second, *others = (script("fingerprints").combination_of(build_config(preset)) for preset in presets)
    assert first == second and len({first, *others}) == 4


@pytest.mark.filterwarnings("ignore::jaxdaw.RunWarning")
def test_the_fingerprint_of_a_search_sees_its_trees_and_its_teacher(script, tmp_path):
    fingerprints = script("fingerprints")
    search = fingerprints.combination_of(build_config("tree-search"))
    totals = fingerprints.training_totals(search, "Pendulum-v1", tmp_path)
    assert totals["weights"] > 0 and totals["value_loss"] > 0


def test_numbers_keep_three_digits_and_ranges_do_not_repeat_themselves(script):
    tables = script("tables")
    assert tables.each([3332.4, 99.96, -74.24, 0.9574, 0]) == "3,332, 100, -74.2, 0.957, 0"
    assert tables.spread([500, 500]) == "500" and tables.spread([-0.001, 1], 2) == "0.50 (0.00 to 1.00)"
    assert tables.median_spread([1, 2, 9], 1) == "2.0 (1.0 to 9.0)"
    assert tables.mean_and_error([1, 3, 5, 7], 2) == "4.00 ± 1.29"
    # The standard error is 1.29, and Student's t for three degrees of freedom is 3.18.
    assert tables.mean_and_interval([1, 3, 5, 7], 1) == "4.0 (-0.1 to 8.1)"
    assert tables.shortfalls([1, 6], [4, 4]) == [0.75, -0.5]
    assert [tables.seeds(range(7, end)) for end in (8, 9, 10)] == ["7", "7, 8", "7 to 9"]
