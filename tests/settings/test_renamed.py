"""A renamed setting is refused with its new name, and what was stored under the old one goes on working."""

from pathlib import Path

import pytest

import jaxdaw
from jaxdaw.settings.sources import build_config, config_from_dict
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.studies.records import read_records

ADVICE = r"greed has been renamed\. Write (agent\.)?inverse_temperature"
STORED_RUN = Path(__file__).parent.parent / "promises/stored_runs/format-2/iql"


def sweep_of(text):
    Path("sweep.yaml").write_text(f"base: iql\n{text}")
    return read_sweep(Path("sweep.yaml"))


def test_the_old_name_is_refused_with_the_new_one(command):
    Path("mine.yaml").write_text("base: iql\nagent: {greed: 1}")
    for attempt in (
        lambda: jaxdaw.IQL(greed=1),
        lambda: build_config("iql", {"agent.greed": 1}),
        lambda: build_config("mine.yaml"),
        lambda: sweep_of("grid: {agent.greed: [1, 2]}").config({"agent.greed": 1}),
    ):
        with pytest.raises(jaxdaw.InputError, match=ADVICE):
            attempt()
    status, _, said = command("train", "iql", "--agent.greed", 1)
    assert status == 2 and "Write agent.inverse_temperature" in said
    with pytest.raises(jaxdaw.InputError, match="Unknown setting"):
        build_config("dqn", {"agent.greed": 1})


def test_a_stored_config_and_a_report_have_the_new_name():
    stored = {"format": 1, "agent": {"name": "iql", "greed": 7}, "on_host": {"agent.greed": 8}}
    config = config_from_dict(stored)
    assert config.agent.inverse_temperature == 7 and config.on_host == {"agent.inverse_temperature": 8}
    (record,), _ = read_records([STORED_RUN])
    assert record.settings["agent.inverse_temperature"] == 3 and "agent.greed" not in record.settings


@pytest.mark.parametrize("name", ["greed", "inverse_temperature"])
def test_a_sweep_keeps_the_name_that_it_began_with_whichever_its_file_has(name):
    empty = {"settings": {}, "grid": [], "search": {}}
    key = "agent.gamma,agent.greed"

    grid = sweep_of(f"grid: {{'agent.gamma,agent.{name}': [0.5]}}").continuing(empty | {"grid": [[[key, [0.5]]]]})
    assert list(grid.points()) == [{key: 0.5}] and grid.config({key: 0.5}).agent.inverse_temperature == 0.5

    stored = empty | {"search": {"agent.greed": {"low": 1, "high": 9, "log": False}}}
    search = sweep_of(f"search: {{agent.{name}: {{low: 1, high: 9}}}}").continuing(stored)
    assert list(search.search) == ["agent.greed"]
    assert search.setting_of("agent.greed", search.config({"agent.greed": 2})) == "agent.inverse_temperature"

    fixed = sweep_of(f"agent.{name}: 5\ngrid: {{seed: [1]}}").continuing(empty | {"settings": {"agent.greed": 5}})
    assert "agent.greed" in fixed.fixed and fixed.config({"seed": 1}).agent.inverse_temperature == 5
